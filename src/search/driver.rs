//! The loop that keeps workers supplied with a study's candidates, and feeds their scores back.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use super::{Candidate, Evaluation, Failure, Invalid, Objective, SearchResult, Study, Trial};
use crate::error::{Error, Result};

/// Each is a thread.
const MOST_WORKERS: usize = 4096;

/// How soon a larger capacity is noticed.
const TICK: Duration = Duration::from_millis(50);

/// A candidate back from a worker. It has no evaluation if the search was stopped under it.
type Finished = (Candidate, Option<Evaluation>, Duration);

impl Study {
    pub(crate) fn run(
        self,
        objective: &impl Objective,
        observe: impl FnMut(&Trial, &SearchResult),
    ) -> Result<SearchResult> {
        self.run_within(objective, || usize::MAX, observe)
    }

    /// The same with no more candidates out than `capacity` allows at the time, or else one.
    pub(crate) fn run_within(
        mut self,
        objective: &impl Objective,
        capacity: impl Fn() -> usize,
        mut observe: impl FnMut(&Trial, &SearchResult),
    ) -> Result<SearchResult> {
        let workers = self.workers().min(MOST_WORKERS);
        // Each candidate has a thread, numbered with the lowest that is free.
        let mut numbers = BTreeMap::new();
        let (sender, receiver) = crossbeam_channel::unbounded::<Finished>();
        let mut fault = None;

        thread::scope(|scope| {
            loop {
                while numbers.len() < workers.min(capacity().max(1))
                    && let Some(candidate) = self.ask()
                {
                    let (sender, index) = (sender.clone(), candidate.index);
                    let taken: BTreeSet<usize> = numbers.values().copied().collect();
                    let slot = (0..).find(|slot| !taken.contains(slot)).unwrap_or(0);
                    let work =
                        move || drop(sender.send(evaluate(objective, Candidate { slot, ..candidate })));
                    match thread::Builder::new().spawn_scoped(scope, work) {
                        Ok(_) => drop(numbers.insert(index, slot)),
                        Err(cause) => {
                            fault.get_or_insert(Error::failed(format!(
                                "cannot start {workers} workers: {cause}"
                            )));
                            self.halt();
                        }
                    }
                }
                if numbers.is_empty() {
                    break;
                }
                let Ok((candidate, evaluation, duration)) = receiver.recv_timeout(self.time_left().min(TICK))
                else {
                    continue;
                };
                numbers.remove(&candidate.index);
                let Some(evaluation) = evaluation else { continue };
                if let Err(error) = self.record(&candidate, evaluation, Some(duration)) {
                    fault.get_or_insert(error);
                    self.halt();
                } else if let Some(trial) = self.result().trial(candidate.index) {
                    observe(trial, self.result());
                }
            }
        });
        fault.map_or(Ok(self.finish()), Err)
    }
}

fn evaluate(objective: &impl Objective, candidate: Candidate) -> Finished {
    let start = Instant::now();
    let evaluation = (!candidate.cancel.is_cancelled()).then(|| {
        catch_unwind(AssertUnwindSafe(|| objective.evaluate(&candidate)))
            .unwrap_or_else(|panic| Invalid::Panic(message_of(&*panic)).into())
    });
    // A failure while the search was being stopped says nothing about the candidate.
    let cut_short = |evaluation: &Evaluation| {
        matches!(evaluation.scores, Err(Failure::Invalid(_))) && candidate.cancel.is_cancelled()
    };
    let evaluation = evaluation.filter(|evaluation| !cut_short(evaluation));
    (candidate, evaluation, start.elapsed())
}

fn message_of(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").into()
}
