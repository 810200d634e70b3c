//! The workers of one run, and the sharing out of tasks among them. Each task ends with one result.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::connection::Binary;
use super::roster::{Place, Roster};
use super::supervisor::{Shared, Supervisor};
use super::{Bundle, Remote, RemoteWorker};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::log::Log;
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;

/// A task is to blame once so many workers have been lost with it.
const MOST_LOSSES: usize = 3;
/// A worker is left out once so many tasks have failed there, and then succeeded elsewhere.
const MOST_STRIKES: usize = 2;
const TICK: Duration = Duration::from_millis(50);
/// Sending more than this is worth a line.
const MANY_BYTES: u64 = 20 << 20;

/// Every worker is ended when this is dropped.
pub(crate) struct Pool(Arc<Shared>);

impl Pool {
    /// Starts the workers, and waits for none. Each takes `slots` tasks at once, until it is told otherwise.
    pub fn start(remote: &Remote, bundle: Bundle, slots: usize, log: Log<'static>) -> Result<Self> {
        remote.check()?;
        if bundle.bytes() > MANY_BYTES {
            log.note(format!("Sending {} to each worker", bytesize::ByteSize(bundle.bytes())));
        }
        let shared = Arc::new(Shared {
            remote: remote.clone(),
            bundle,
            binary: remote.binary.as_deref().and_then(Binary::at),
            log,
            stop: CancelToken::new(),
            roster: Mutex::new(Roster { slots, ..Roster::default() }),
            changed: Condvar::new(),
        });
        let places = Vec::from_iter(remote.launcher_of_each());
        // Held throughout, so that one place that fails at once is not taken for the last.
        let mut roster = shared.roster.lock();
        for (place, launcher) in places.iter().enumerate() {
            let earlier = places[..place].iter().filter(|other| *other == launcher).count();
            // The first brings a worker for each of the machine's GPUs.
            if earlier == 0 || remote.workers.is_some() || !launcher.is_one_machine() {
                Supervisor::add(&shared, &mut roster, launcher, earlier);
            }
        }
        drop(roster);
        Ok(Self(shared))
    }

    pub fn bundle(&self) -> &Bundle {
        &self.0.bundle
    }

    /// Those that are there now.
    pub fn workers(&self) -> Vec<Arc<RemoteWorker>> {
        let roster = self.0.roster.lock();
        roster.live().map(|member| Arc::clone(&member.worker)).collect()
    }

    pub fn has(&self, worker: &Arc<RemoteWorker>) -> bool {
        self.workers().iter().any(|live| Arc::ptr_eq(live, worker))
    }

    /// Waits for a worker, and prefers one that has done well.
    pub fn first(&self, cancel: &CancelToken) -> Result<Arc<RemoteWorker>> {
        self.wait(cancel, |roster| {
            let live = roster.places.iter().filter_map(|place| Some((place.live()?, place.is_proven)));
            live.min_by_key(|(member, is_proven)| (member.fault.is_some(), !is_proven))
                .map(|(member, _)| Arc::clone(&member.worker))
        })
    }

    /// How many workers can take tasks now, and how many tasks.
    pub fn capacity(&self) -> [usize; 2] {
        let roster = self.0.roster.lock();
        let able = || roster.places.iter().filter_map(Place::able);
        [able().count(), able().map(|member| member.slots).fold(0, usize::saturating_add)]
    }

    /// Sets how many tasks a worker takes at once, or why it can take none. If every worker has such a fault, it is
    /// the run's. If another does well, it is this one's, which is then ended.
    pub fn employ(&self, worker: &Arc<RemoteWorker>, slots: Result<usize>) {
        self.0.change(|roster| {
            if let Some(member) = roster.member(worker) {
                (member.slots, member.fault) = (*slots.as_ref().unwrap_or(&0), slots.err());
            }
        });
    }

    pub fn leave_out(&self, worker: &RemoteWorker, why: Error) {
        self.0.give_up(worker.number, why.at(format!("{worker} is left out")));
    }

    /// Ends every other worker, and gives up their places.
    pub fn keep_only(&self, kept: &RemoteWorker) {
        self.0.change(|roster| {
            roster.is_complete = true;
            let others = (1..).zip(&roster.places).filter(|(number, _)| *number != kept.number);
            others.for_each(|(_, place)| place.stop.cancel());
        });
    }

    pub fn start_no_more(&self) {
        self.0.change(|roster| roster.is_closed = true);
    }

    /// Has a worker do `task`, and another if that one cannot, or is lost. Gives the last one's number too. If it
    /// `doubts_invalid`, that answer is believed only from a place that has succeeded before, or from two. No two calls
    /// under way may share a `ticket`.
    pub fn run<T>(
        &self,
        ticket: usize,
        cancel: &CancelToken,
        doubts_invalid: bool,
        task: impl Fn(&Arc<RemoteWorker>) -> Attempt<T>,
    ) -> (Attempt<T>, Option<usize>) {
        let (mut tried, mut losses, mut doubted) = (Vec::new(), 0, None::<Arc<RemoteWorker>>);
        loop {
            let assigned = self.wait(cancel, |roster| roster.assign(ticket, &tried));
            self.0.changed.notify_all();
            let called = assigned.map(|worker| (task(&worker), worker));
            if let Ok((Err(Failure::Error(fault)), worker)) = &called
                && *fault.cause() != Cause::WorkerLost
                && !cancel.is_cancelled()
            {
                let is_own = fault.kind() != ErrorKind::Interrupted;
                let why = if is_own { fault.clone() } else { Error::failed("it stopped its work") };
                self.employ(worker, Err(why));
            }
            self.0.change(|roster| roster.release(ticket, called.as_ref().ok().map(|(_, worker)| worker)));
            let (answer, worker) = match called {
                Ok(called) => called,
                Err(error) => return (Err(error.into()), None),
            };
            match &answer {
                Err(Failure::Invalid(_)) if doubts_invalid => {
                    let mut roster = self.0.roster.lock();
                    let place = roster.place(worker.number);
                    place.vain_starts = 0;
                    if doubted.is_some() || place.is_proven || !roster.has_other_than(&[worker.number]) {
                        return (answer, Some(worker.number));
                    }
                    tried.push(worker.number);
                    doubted = Some(worker);
                }
                Ok(_) | Err(Failure::Invalid(_)) => {
                    self.succeeded(&worker, doubted.as_deref());
                    return (answer, Some(worker.number));
                }
                Err(Failure::Error(fault)) if *fault.cause() != Cause::WorkerLost => {}
                Err(_) => {
                    tried.push(worker.number);
                    losses += 1;
                    // Until a place has shown that it works, its losses may be its own.
                    let mut roster = self.0.roster.lock();
                    let is_telling =
                        tried.iter().any(|&number| roster.place(number).is_proven || number != tried[0]);
                    if losses >= MOST_LOSSES && (is_telling || roster.open_places() <= 1) {
                        tried.iter().for_each(|&number| roster.place(number).vain_starts = 0);
                        let crash = Invalid::Crash(format!("its worker was lost {losses} times in a row"));
                        return (Err(crash.into()), None);
                    }
                }
            }
        }
    }

    /// Success here shows up the workers that have faults, and the one where this task has `failed`.
    fn succeeded(&self, worker: &RemoteWorker, failed: Option<&RemoteWorker>) {
        let mut roster = self.0.roster.lock();
        let place = roster.place(worker.number);
        (place.is_proven, place.vain_starts) = (true, 0);
        if let Some(place) = failed.map(|failed| roster.place(failed.number)).filter(|place| !place.is_proven)
        {
            place.strikes += 1;
            if let Some(member) = place.member.as_mut().filter(|_| place.strikes >= MOST_STRIKES) {
                member.fault = Some(Error::failed("what fails there succeeds elsewhere"));
            }
        }
        let live = roster.live().filter(|member| member.worker.number != worker.number);
        let faulty: Vec<_> =
            live.filter_map(|member| Some((Arc::clone(&member.worker), member.fault.clone()?))).collect();
        drop(roster);
        faulty.into_iter().for_each(|(worker, why)| self.leave_out(&worker, why));
    }

    fn wait<T>(&self, cancel: &CancelToken, mut attempt: impl FnMut(&mut Roster) -> Option<T>) -> Result<T> {
        let mut roster = self.0.roster.lock();
        loop {
            cancel.check()?;
            if let Some(found) = attempt(&mut roster) {
                return Ok(found);
            }
            roster.dead_end().map_or(Ok(()), Err)?;
            self.0.changed.wait_for(&mut roster, TICK);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.stop.cancel();
        // A supervisor may add others until it ends.
        let next = || self.0.roster.lock().places.iter_mut().find_map(|place| place.thread.take());
        while let Some(thread) = next() {
            let _ = thread.join();
        }
    }
}
