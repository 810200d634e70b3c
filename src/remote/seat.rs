//! Keeping one place filled with a worker: starting it, admitting it, and starting another if it is lost.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::connection::{Connection, Progress};
use super::pool::{Member, Shared};
use super::{Launcher, Worker};
use crate::cancel::CancelToken;
use crate::error::{Error, ErrorKind, Result};
use crate::text::{count, excerpt};
use crate::turns::lock;

/// A place is given up when so many workers in a row come to nothing there.
const MOST_VAIN_STARTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Seat {
    pub shared: Arc<Shared>,
    pub launcher: Launcher,
    /// Which of its launcher's it is, from 0.
    pub index: usize,
    pub number: usize,
    stop: CancelToken,
}

impl Seat {
    pub fn add(shared: &Arc<Shared>, launcher: &Launcher, index: usize) {
        let mut state = lock(&shared.state);
        if state.only.is_some() {
            return;
        }
        let (number, stop) = (state.threads.len() + 1, shared.stop.child());
        let seat = Self {
            shared: Arc::clone(shared),
            launcher: launcher.clone(),
            index,
            number,
            stop: stop.clone(),
        };
        state.seats += 1;
        state.threads.push((stop, Some(thread::spawn(move || seat.keep_filled()))));
    }

    fn keep_filled(self) {
        let (shared, mut vain_starts, mut has_worked) = (&self.shared, 0, false);
        let last = loop {
            let settled = lock(&shared.state).settled;
            // It is ended only after the user has been told, since that can take a while.
            let mut ending = None;
            let (why, may_return) = match self.start(has_worked) {
                Ok((worker, connection)) => {
                    let connection = ending.insert(connection);
                    has_worked = true;
                    let why = worker.listen(connection, shared.remote.longest_silence, &self.stop);
                    shared
                        .change(|state| state.members.retain(|member| !Arc::ptr_eq(&member.worker, &worker)));
                    // What is wrong with the files holds for the next one too.
                    let may_return = why.kind() == ErrorKind::Failed;
                    (why.at(format!("{worker} is lost")), may_return)
                }
                Err(why) => {
                    (why.at(format!("worker {} did not start on {}", self.number, self.launcher)), has_worked)
                }
            };
            vain_starts = if lock(&shared.state).settled > settled { 0 } else { vain_starts + 1 };
            if self.stop.is_cancelled() {
                break None;
            } else if !may_return || vain_starts >= MOST_VAIN_STARTS || lock(&shared.state).is_closed {
                break Some(why);
            }
            (shared.say)(true, &why.note("another is being started").to_string());
            drop(ending);
            thread::sleep(PAUSE);
        };
        let is_last = shared.change(|state| {
            state.seats -= 1;
            state.last_loss = last.clone().or(state.last_loss.take());
            state.seats == 0
        });
        // The last loss of all is the run's own error.
        last.filter(|_| !is_last).inspect(|why| (shared.say)(true, &why.to_string()));
    }

    fn start(&self, is_again: bool) -> Result<(Arc<Worker>, Connection)> {
        let (shared, remote) = (&self.shared, &self.shared.remote);
        let mut arguments = vec!["--index".into(), self.index.to_string()];
        // What Modal calls an A10 may be an A10G.
        let wanted = remote.gpu.as_ref().filter(|_| !matches!(self.launcher, Launcher::Modal { .. }));
        arguments.extend(wanted.into_iter().flat_map(|gpu| ["--gpu".into(), gpu.as_option()]));
        let command = self.launcher.command(remote.gpu.as_ref(), remote.sandbox_limit)?;
        let mut connection = Connection::open(&self.launcher, command, &arguments, shared.binary.as_ref())?;

        let fill = |places: usize| {
            if self.index == 0 && !is_again && remote.workers.is_none() {
                (1..places.min(super::MOST_WORKERS))
                    .for_each(|index| Self::add(shared, &self.launcher, index));
            }
        };
        let hello = connection.greet(shared.binary.as_ref(), &self.stop, |progress| match progress {
            Progress::Places(places) => fill(places),
            Progress::Waiting(said) if self.index == 0 => {
                (shared.say)(
                    false,
                    &format!(
                        "Waiting for {}{}",
                        self.launcher,
                        said.map_or(String::new(), |said| format!(": {said}"))
                    ),
                );
            }
            Progress::Waiting(_) => {}
        })?;

        let gpu = hello.gpu.as_deref().map_or("no GPU".into(), excerpt);
        let toolkit =
            hello.toolkit.as_deref().map_or("no nvcc".into(), |build| format!("nvcc {}", excerpt(build)));
        let first = lock(&shared.state).gpu.get_or_insert(gpu.clone()).clone();
        if first != gpu {
            return Err(Error::input(format!("it has {gpu}, and the first worker has {first}"))
                .note("times from different models cannot be compared; choose one with --gpu"));
        }
        if self.launcher.is_one_machine() {
            fill(hello.gpus);
        }
        let driver =
            hello.driver.as_deref().map_or(String::new(), |driver| format!(", driver {}", excerpt(driver)));
        let about = format!("{gpu}{driver}, {toolkit}, {}", count(hello.cores, "core"));
        let worker = Arc::new(Worker::new(self.number, hello, &connection));
        (shared.say)(false, &format!("Started {worker}: {about}"));
        worker.place(&shared.bundle);
        shared.change(|state| state.members.push(Member::new(Arc::clone(&worker), state.slots)));
        Ok((worker, connection))
    }
}
