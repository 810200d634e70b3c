//! The workers of one run, and the sharing out of tasks among them. Each task ends with one result.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use super::connection::Binary;
use super::seat::Seat;
use super::{Bundle, Lost, Remote, Task, Worker};
use crate::cancel::CancelToken;
use crate::error::{Error, ErrorKind, Result};
use crate::search::Invalid;
use crate::turns::lock;

/// A task is to blame once so many workers have been lost with it. After the first, it runs alone.
const MOST_LOSSES: usize = 3;
const TICK: Duration = Duration::from_millis(50);

/// Gets lines for the user, each with whether it is a warning.
pub(crate) type Say = Box<dyn Fn(bool, &str) + Send + Sync>;

/// Every worker is ended when this is dropped.
pub(crate) struct Pool(Arc<Shared>);

pub(super) struct Shared {
    pub remote: Remote,
    pub bundle: Bundle,
    pub binary: Option<Binary>,
    pub say: Say,
    pub stop: CancelToken,
    pub state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub members: Vec<Member>,
    /// How many places have a worker, or may yet get one.
    pub seats: usize,
    /// For each place, what ends it, and its thread.
    pub threads: Vec<(CancelToken, Option<JoinHandle<()>>)>,
    /// How many tasks a new worker takes at once.
    pub slots: usize,
    /// That of the first worker, which all the others must have.
    pub gpu: Option<String>,
    /// How many tasks have had their result.
    pub settled: usize,
    pub last_loss: Option<Error>,
    /// The one place that is still wanted, once the others are not.
    pub only: Option<usize>,
    /// Whether a worker that is lost stays so.
    pub is_closed: bool,
    /// The tasks that wait. The lowest ticket goes first.
    waiting: BTreeSet<usize>,
}

pub(super) struct Member {
    pub worker: Arc<Worker>,
    slots: usize,
    busy: usize,
    /// The ticket of a task that is to have it to itself.
    kept_for: Option<usize>,
    /// Why it cannot do these tasks, though it lives.
    fault: Option<Error>,
}

impl Member {
    pub fn new(worker: Arc<Worker>, slots: usize) -> Self {
        Self { worker, slots, busy: 0, kept_for: None, fault: None }
    }

    fn is_able(&self) -> bool {
        self.slots > 0 && self.fault.is_none() && !self.worker.is_lost()
    }
}

impl Shared {
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }
}

impl State {
    fn member(&mut self, worker: &Arc<Worker>) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| Arc::ptr_eq(&member.worker, worker))
    }

    /// Why there is no point in waiting.
    fn dead_end(&self) -> Option<Error> {
        if self.seats == 0 {
            return Some(self.last_loss.clone().unwrap_or_else(Error::interrupted));
        }
        self.members.iter().map(|member| member.fault.clone()).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Takes a place on the worker that has least to do.
    fn assign(&mut self, ticket: usize, is_alone: bool) -> Option<Arc<Worker>> {
        let is_next = self.waiting.first().is_none_or(|first| *first >= ticket);
        let able = self.members.iter_mut().filter(|member| member.is_able());
        let open = able.filter(|member| member.kept_for.map_or(is_next, |kept| kept == ticket));
        let member = open
            .filter(|member| is_alone || member.busy < member.slots)
            .min_by_key(|member| (member.kept_for.is_none(), member.busy))?;
        self.waiting.remove(&ticket);
        member.kept_for = is_alone.then_some(ticket);
        (!is_alone || member.busy == 0).then(|| {
            member.busy += 1;
            Arc::clone(&member.worker)
        })
    }
}

impl Pool {
    /// Starts the workers, and waits for none. Each takes `slots` tasks at once, until it is told otherwise.
    pub fn start(remote: &Remote, bundle: Bundle, slots: usize, say: Say) -> Result<Self> {
        remote.check()?;
        let shared = Arc::new(Shared {
            remote: remote.clone(),
            bundle,
            binary: remote.binary.as_deref().and_then(Binary::at),
            say,
            stop: CancelToken::new(),
            state: Mutex::new(State { slots, ..State::default() }),
            changed: Condvar::new(),
        });
        let launchers = &remote.launchers;
        for place in 0..remote.workers.unwrap_or(launchers.len()) {
            let launcher = &launchers[place % launchers.len()];
            let earlier = (0..place).filter(|other| launchers[other % launchers.len()] == *launcher).count();
            Seat::add(&shared, launcher, earlier);
        }
        Ok(Self(shared))
    }

    pub fn bundle(&self) -> &Bundle {
        &self.0.bundle
    }

    /// Those that are there now, the longest-serving first.
    pub fn workers(&self) -> Vec<Arc<Worker>> {
        lock(&self.0.state)
            .members
            .iter()
            .map(|member| Arc::clone(&member.worker))
            .filter(|worker| !worker.is_lost())
            .collect()
    }

    /// Waits for a worker.
    pub fn first(&self, cancel: &CancelToken) -> Result<Arc<Worker>> {
        self.wait(cancel, |state| {
            let live = state.members.iter().filter(|member| !member.worker.is_lost());
            live.min_by_key(|member| member.fault.is_some()).map(|member| Arc::clone(&member.worker))
        })
    }

    /// How many workers can take tasks now, and how many tasks.
    pub fn capacity(&self) -> [usize; 2] {
        let state = lock(&self.0.state);
        let able = || state.members.iter().filter(|member| member.is_able());
        [able().count(), able().map(|member| member.slots).sum()]
    }

    /// Sets how many tasks a worker takes at once, or why it can take none.
    pub fn employ(&self, worker: &Arc<Worker>, slots: Result<usize>) {
        let (is_news, others) = self.0.change(|state| {
            let member = state.member(worker);
            let is_news = member.is_some_and(|member| {
                member.slots = *slots.as_ref().unwrap_or(&0);
                std::mem::replace(&mut member.fault, slots.clone().err()).is_none()
            });
            (is_news, state.dead_end().is_none())
        });
        // If there is no other, this is the run's own error.
        slots
            .err()
            .filter(|_| is_news && others)
            .inspect(|why| (self.0.say)(true, &format!("{worker} is left out: {why}")));
    }

    /// Ends every other worker, and gives up their places.
    pub fn keep_only(&self, kept: &Worker) {
        let mut state = lock(&self.0.state);
        state.only = Some(kept.number);
        (1..)
            .zip(&state.threads)
            .filter(|(number, _)| *number != kept.number)
            .for_each(|(_, (stop, _))| stop.cancel());
    }

    pub fn start_no_more(&self) {
        self.0.change(|state| state.is_closed = true);
    }

    /// Has a worker do what `task` makes for it, and another if that one fails or is lost. No two calls that
    /// are under way may share a `ticket`.
    pub fn run(
        &self,
        ticket: usize,
        cancel: &CancelToken,
        task: impl Fn(&Arc<Worker>) -> Task,
    ) -> Result<Result<(Value, Arc<Worker>), Invalid>> {
        let mut losses = 0;
        let result = loop {
            let assigned = self.wait(cancel, |state| {
                if state.members.iter().all(|member| member.kept_for != Some(ticket) || !member.is_able()) {
                    state.waiting.insert(ticket);
                }
                state.assign(ticket, losses > 0)
            });
            let called = assigned.map(|worker| {
                self.0.changed.notify_all();
                (worker.call(&task(&worker), cancel, |_| Ok(Value::Null)), worker)
            });
            if let Ok((Ok(Err(fault)), worker)) = &called
                && !cancel.is_cancelled()
            {
                let is_ours = fault.kind() != ErrorKind::Interrupted;
                self.employ(
                    worker,
                    Err(if is_ours { fault.clone() } else { Error::failed("it stopped its work") }),
                );
            }
            self.0.change(|state| {
                state.waiting.remove(&ticket);
                state
                    .members
                    .iter_mut()
                    .for_each(|member| member.kept_for = member.kept_for.filter(|kept| *kept != ticket));
                called.iter().for_each(|(_, worker)| {
                    state.member(worker).into_iter().for_each(|member| member.busy -= 1)
                });
            });
            match called? {
                (Ok(Ok(value)), worker) => break Ok((value, worker)),
                (Ok(Err(_)), _) => {}
                (Err(Lost), _) => losses += 1,
            }
            if losses == MOST_LOSSES {
                break Err(Invalid::Crash(format!("its worker was lost {MOST_LOSSES} times in a row")));
            }
        };
        lock(&self.0.state).settled += 1;
        Ok(result)
    }

    fn wait<T>(&self, cancel: &CancelToken, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut state = lock(&self.0.state);
        loop {
            cancel.check()?;
            if let Some(found) = attempt(&mut state) {
                return Ok(found);
            }
            state.dead_end().map_or(Ok(()), Err)?;
            state = self.0.changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.stop.cancel();
        // A seat may add others until it ends.
        while let Some(thread) =
            { lock(&self.0.state).threads.iter_mut().find_map(|(_, thread)| thread.take()) }
        {
            let _ = thread.join();
        }
    }
}
