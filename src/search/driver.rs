//! The loop that keeps workers supplied with a study's candidates, and feeds their scores back.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use super::{Candidate, Evaluation, Failure, Invalid, Objective, Search, SearchResult, Study, Trial};
use crate::error::{Error, Result};

/// Each is a thread.
const MOST_WORKERS: usize = 4096;

/// How soon a larger capacity is noticed.
const TICK: Duration = Duration::from_millis(50);

/// A candidate back from a worker. It has no evaluation if the search was stopped under it.
type Finished = (Candidate, Option<Evaluation>, Duration);

impl Search {
    /// Runs the search. It fails only on a bad setting, a baseline that fails, or a journal that cannot
    /// be written.
    pub fn run(&self, objective: &impl Objective) -> Result<SearchResult> {
        self.run_observed(objective, |_, _| {})
    }

    /// Runs the search, and calls `observe` on this thread with each trial as it finishes, and with the
    /// result so far.
    ///
    /// ```
    /// # use warptune::{Candidate, Parameter, Search, Space};
    /// # let space = Space::builder().parameter(Parameter::range("x", 0..=9, 1)).build()?;
    /// # let objective = |candidate: &Candidate| candidate["x"].as_f64().unwrap();
    /// let mut curve = Vec::new();
    /// Search::new(space).run_observed(&objective, |trial, so_far| {
    ///     println!("{} scored {}", trial.config(), trial.score());
    ///     curve.extend(so_far.best().map(|best| best.score()));
    /// })?;
    /// assert!(curve.len() == 10 && curve.iter().rev().is_sorted());
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn run_observed(
        &self,
        objective: &impl Objective,
        observe: impl FnMut(&Trial, &SearchResult),
    ) -> Result<SearchResult> {
        self.prepare()?.run(objective, observe)
    }

    /// The search before its first candidate, with the trials that it has taken over.
    pub(crate) fn prepare(&self) -> Result<Study> {
        Study::new(self.clone())
    }

    /// Starts the search for a caller that runs the loop itself.
    pub fn start(&self) -> Result<Study> {
        Study::new(self.clone().eager())
    }
}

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
                            let error = Error::failed(format!("cannot start {workers} workers: {cause}"));
                            fault.get_or_insert(error);
                            self.halt();
                        }
                    }
                }
                if numbers.is_empty() {
                    break;
                }
                let wait = self.time_left().min(TICK);
                let Ok((candidate, evaluation, duration)) = receiver.recv_timeout(wait) else { continue };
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
