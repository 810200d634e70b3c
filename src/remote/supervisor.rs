//! Keeping one place filled with a worker: starting it, admitting it, and starting another if it is lost.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::connection::{Binary, Connection, Progress};
use super::roster::{Member, Place, Roster};
use super::{Bundle, Hello, Launcher, Remote, RemoteWorker};
use crate::error::{Error, ErrorKind, Result};
use crate::log::Log;
use crate::sys::cancel::CancelToken;
use crate::text::{count, excerpt, list};

/// A place is given up when so many workers in a row come to nothing there.
const MOST_VAIN_STARTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);

/// What a pool and its supervisors have in common.
pub(super) struct Shared {
    pub remote: Remote,
    pub bundle: Bundle,
    pub binary: Option<Binary>,
    pub log: Log<'static>,
    pub stop: CancelToken,
    pub roster: Mutex<Roster>,
    pub changed: Condvar,
}

impl Shared {
    pub fn change<T>(&self, change: impl FnOnce(&mut Roster) -> T) -> T {
        let result = change(&mut self.roster.lock());
        self.changed.notify_all();
        result
    }

    /// Ends a place for good. The last loss of all is the run's own error, and no warning.
    pub fn give_up(&self, number: usize, why: Error) {
        let is_news = self.change(|roster| {
            let was_open = !roster.place(number).stop.is_cancelled();
            roster.place(number).stop.cancel();
            roster.last_loss = Some(why.clone()).filter(|_| was_open).or(roster.last_loss.take());
            was_open && roster.open_places() > 0
        });
        if is_news {
            self.log.warn(why.to_string());
        }
    }
}

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    launcher: Launcher,
    /// Which of its launcher's it is, from 0.
    index: usize,
    number: usize,
    stop: CancelToken,
}

impl Supervisor {
    pub fn add(shared: &Arc<Shared>, roster: &mut Roster, launcher: &Launcher, index: usize) {
        if roster.is_complete {
            return;
        }
        let (number, stop) = (roster.places.len() + 1, shared.stop.child());
        let (shared, launcher) = (Arc::clone(shared), launcher.clone());
        let supervisor = Self { shared, launcher, index, number, stop: stop.clone() };
        let thread = Some(thread::spawn(move || supervisor.keep_filled()));
        let since = Instant::now();
        let place = Place { stop, thread, member: None, since, vain_starts: 0, is_proven: false, strikes: 0 };
        roster.places.push(place);
    }

    fn keep_filled(self) {
        let (shared, mut has_started) = (&self.shared, false);
        loop {
            // The connection is ended only after the user has been told, since that can take a while.
            let (why, connection) = match self.start(has_started) {
                Ok((worker, mut connection)) => {
                    has_started = true;
                    let admit = || self.admit(&worker);
                    let why =
                        worker.listen(&mut connection, shared.remote.longest_silence, &self.stop, admit);
                    (why.at(format!("{worker} is lost")), Some(connection))
                }
                Err(why) => {
                    (why.at(format!("worker {} did not start on {}", self.number, self.launcher)), None)
                }
            };
            let has_hope = shared.change(|roster| {
                let place = roster.place(self.number);
                (place.member, place.since) = (None, Instant::now());
                place.vain_starts += 1;
                place.vain_starts < MOST_VAIN_STARTS && !roster.is_closed
            });
            // What is wrong with the files or the machine holds for the next one too.
            if self.stop.is_cancelled() || !has_started || !has_hope || why.kind() == ErrorKind::Input {
                return shared.give_up(self.number, why);
            }
            shared.log.warn(why.note("another is being started").to_string());
            drop(connection);
            thread::sleep(PAUSE);
        }
    }

    fn start(&self, is_again: bool) -> Result<(Arc<RemoteWorker>, Connection)> {
        let (shared, remote) = (&self.shared, &self.shared.remote);
        let mut arguments = vec!["--index".into(), self.index.to_string()];
        // What Modal calls an A10 may be an A10G.
        let wanted = remote.gpu.as_ref().filter(|_| !matches!(self.launcher, Launcher::Modal { .. }));
        arguments.extend(wanted.into_iter().flat_map(|gpu| ["--gpu".into(), gpu.as_option()]));
        let command = remote.command(&self.launcher)?;
        let mut connection = Connection::open(&self.launcher, command, &arguments, shared.binary.as_ref())?;

        let fill = |places: usize| {
            if self.index == 0 && !is_again && remote.workers.is_none() {
                let mut roster = shared.roster.lock();
                (1..places.min(super::MOST_WORKERS))
                    .for_each(|index| Self::add(shared, &mut roster, &self.launcher, index));
            }
        };
        let hello = connection.greet(shared.binary.as_ref(), &self.stop, |progress| match progress {
            Progress::Places(places) => fill(places),
            Progress::Waiting(said) if self.index == 0 => {
                let said = said.map_or(String::new(), |said| format!(": {said}"));
                shared.log.note(format!("Waiting for {}{said}", self.launcher));
            }
            Progress::Waiting(_) => {}
        })?;
        self.check(&hello)?;
        if self.launcher.is_one_machine() {
            fill(hello.gpus);
            if self.index == hello.gpus && self.index > 0 && !is_again {
                let has = format!("{} has {}", self.launcher, count(hello.gpus, "such GPU"));
                shared.log.warn(format!("{has}, so some workers share one, which can disturb times"));
            }
        }
        let worker = Arc::new(RemoteWorker::new(self.number, hello, &connection));
        worker.place(&shared.bundle);
        Ok((worker, connection))
    }

    fn check(&self, hello: &Hello) -> Result<()> {
        let remote = &self.shared.remote;
        if let Some(advice) = remote.needs_gpu.filter(|_| hello.gpu.is_none()) {
            return Err(Error::input("it has no GPU").note(advice));
        } else if remote.needs_toolkit && hello.toolkit.is_none() {
            return Err(Error::input("it has no nvcc")
                .note("give its path there with --nvcc, or add --fetch-toolkit"));
        }
        let gpu = hello.gpu.as_deref().map_or("no GPU".into(), excerpt);
        match self.shared.roster.lock().gpu.get_or_insert(gpu.clone()) {
            first if *first == gpu => Ok(()),
            first => Err(Error::input(format!("it has {gpu}, and the first worker has {first}"))
                .note("times from different models cannot be compared; choose one with --gpu")),
        }
    }

    /// Once it has its files, which may take long.
    fn admit(&self, worker: &Arc<RemoteWorker>) {
        let Hello { gpu, driver, toolkit, cores, .. } = &worker.hello;
        let about = [
            Some(gpu.clone().unwrap_or("no GPU".into())),
            driver.as_ref().map(|driver| format!("driver {driver}")),
            toolkit.as_ref().map(|build| format!("nvcc {build}")),
            Some(count(*cores, "core")),
        ];
        self.shared.log.note(format!("Started {worker}: {}", excerpt(&list(about.into_iter().flatten()))));
        let worker = Arc::clone(worker);
        self.shared.change(|roster| {
            let member = Member { worker, slots: roster.slots, busy: 0, kept_for: None, fault: None };
            roster.place(self.number).member = Some(member);
        });
    }
}
