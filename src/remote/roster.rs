//! What a pool knows of its places and their workers, and the rules by which tasks go to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::RemoteWorker;
use crate::error::Error;
use crate::sys::cancel::CancelToken;

/// For so long a worker that is starting is worth waiting for. After that it may be in a queue for hours.
const SOON: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Roster {
    /// In the order of their numbers, from 1.
    pub places: Vec<Place>,
    /// How many tasks a new worker takes at once.
    pub slots: usize,
    /// That of the first worker, which all the others must have.
    pub gpu: Option<String>,
    pub last_loss: Option<Error>,
    /// Whether no place is to be added.
    pub is_complete: bool,
    /// Whether a worker that is lost stays so.
    pub is_closed: bool,
    /// The new tasks that wait. The lowest ticket goes first.
    pub waiting: BTreeSet<usize>,
}

pub(super) struct Place {
    /// Cancelled once it is given up.
    pub stop: CancelToken,
    pub thread: Option<JoinHandle<()>>,
    pub member: Option<Member>,
    /// When its latest worker was started.
    pub since: Instant,
    /// How many workers in a row have come to nothing here.
    pub vain_starts: usize,
    /// Whether a task has ever succeeded here.
    pub is_proven: bool,
    /// How many tasks have failed here, and then succeeded elsewhere.
    pub strikes: usize,
}

pub(super) struct Member {
    pub worker: Arc<RemoteWorker>,
    pub slots: usize,
    pub busy: usize,
    /// The ticket of a task that is to have it to itself.
    pub kept_for: Option<usize>,
    /// Why it cannot do these tasks, though it lives.
    pub fault: Option<Error>,
}

impl Place {
    pub fn live(&self) -> Option<&Member> {
        self.member.as_ref().filter(|member| !self.stop.is_cancelled() && !member.worker.is_lost())
    }

    pub fn able(&self) -> Option<&Member> {
        self.live().filter(|member| member.slots > 0 && member.fault.is_none())
    }

    /// Whether it has a worker with no fault, or should soon.
    fn is_promising(&self) -> bool {
        match self.live() {
            Some(member) => member.fault.is_none(),
            None => !self.stop.is_cancelled() && (self.member.is_some() || self.since.elapsed() < SOON),
        }
    }
}

impl Roster {
    pub fn place(&mut self, number: usize) -> &mut Place {
        &mut self.places[number - 1]
    }

    /// There is none once the worker has been replaced.
    pub fn member(&mut self, worker: &Arc<RemoteWorker>) -> Option<&mut Member> {
        self.place(worker.number).member.as_mut().filter(|member| Arc::ptr_eq(&member.worker, worker))
    }

    pub fn live(&self) -> impl Iterator<Item = &Member> {
        self.places.iter().filter_map(Place::live)
    }

    pub fn open_places(&self) -> usize {
        self.places.iter().filter(|place| !place.stop.is_cancelled()).count()
    }

    /// Whether a task could go to a place whose number is not among these.
    pub fn has_other_than(&self, numbers: &[usize]) -> bool {
        (1..).zip(&self.places).any(|(number, place)| !numbers.contains(&number) && place.is_promising())
    }

    /// Why there is no point in waiting.
    pub fn dead_end(&self) -> Option<Error> {
        if self.open_places() == 0 {
            return Some(self.last_loss.clone().unwrap_or_else(Error::interrupted));
        }
        self.live().find_map(|member| member.fault.clone()).filter(|_| !self.has_other_than(&[]))
    }

    /// Takes a slot on the worker that has least to do. A task that has been `tried` at some places goes to
    /// another if it can, and runs alone.
    pub fn assign(&mut self, ticket: usize, tried: &[usize]) -> Option<Arc<RemoteWorker>> {
        let (is_alone, avoided) = (!tried.is_empty(), if self.has_other_than(tried) { tried } else { &[] });
        if !is_alone {
            self.waiting.insert(ticket);
            self.waiting.first().filter(|first| **first == ticket)?;
        }
        let is_open = |member: &&Member| match member.kept_for {
            Some(kept) => kept == ticket,
            None => !avoided.contains(&member.worker.number) && (is_alone || member.busy < member.slots),
        };
        let open = self.places.iter().filter_map(Place::able).filter(is_open);
        let worker = Arc::clone(&open.min_by_key(|member| (member.kept_for.is_none(), member.busy))?.worker);
        self.waiting.remove(&ticket);
        let member = self.member(&worker)?;
        member.kept_for = is_alone.then_some(ticket);
        (!is_alone || member.busy == 0).then(|| {
            member.busy += 1;
            worker
        })
    }

    /// Undoes [`assign`](Self::assign), however far that got.
    pub fn release(&mut self, ticket: usize, worker: Option<&Arc<RemoteWorker>>) {
        self.waiting.remove(&ticket);
        for member in self.places.iter_mut().filter_map(|place| place.member.as_mut()) {
            member.kept_for.take_if(|kept| *kept == ticket);
            member.busy -= usize::from(worker.is_some_and(|worker| Arc::ptr_eq(worker, &member.worker)));
        }
    }
}
