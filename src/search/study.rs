//! A search in progress: who is proposed next, what is learnt when, and when it ends.
//!
//! Unless the search is eager, candidate `n` is proposed knowing exactly the scores up to `n` minus the
//! pool size, whatever the order of finishing. So the number of workers cannot change what is proposed,
//! and workers never drain at the end of a generation.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::earlier::Earlier;
use super::engine::Engine;
use super::journal::Journal;
use super::stopping::Stopping;
use super::{Candidate, Evaluation, Failure, Invalid, Search, SearchResult, StopReason, TERMS, Trial};
use crate::error::{Error, ErrorKind, Result};
use crate::space::{Config, Point};
use crate::sys::cancel::CancelToken;
use crate::text::{count, excerpt};

/// A search whose loop is the caller's: [`ask`](Self::ask) for candidates, score them anywhere and in
/// any order, and [`tell`](Self::tell) the scores. The same calls give the same candidates.
///
/// ```
/// use warptune::{Parameter, Search, Space};
///
/// let space = Space::builder().parameter(Parameter::range("x", 0..=99, 1)).build()?;
/// let mut study = Search::new(space).evaluations(40).start()?;
/// loop {
///     let batch: Vec<_> = std::iter::from_fn(|| study.ask()).take(4).collect();
///     if batch.is_empty() {
///         break;
///     }
///     for candidate in batch {
///         study.tell(&candidate, (candidate["x"].as_f64().unwrap() - 42.0).abs())?;
///     }
/// }
/// assert_eq!(study.finish().best().unwrap().score(), 0.0);
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Debug)]
pub struct Study {
    search: Search,
    engine: Engine,
    journal: Option<Journal>,
    stopping: Stopping,
    /// When it started, and how long it had run before that, if it was resumed.
    started: (Instant, Duration),
    /// Stops the candidates that are out.
    stop: CancelToken,
    /// What goes before the engine's own. A baseline may have no point.
    queue: VecDeque<(Config, Option<Point>)>,
    /// The candidates that the engine has not learnt from yet.
    window: BTreeMap<usize, Proposal>,
    next_index: usize,
    budget_left: usize,
    /// The first trial that the stopping rules have not seen, when they go in order.
    judged: usize,
    /// Whether those have drawn a line there, so that later trials are no part of the result.
    is_cut: bool,
    result: SearchResult,
}

#[derive(Debug)]
struct Proposal {
    point: Option<Point>,
    since: Instant,
    is_told: bool,
}

impl Study {
    pub(super) fn new(search: Search) -> Result<Self> {
        search.check()?;
        let mut earlier = Earlier::of(&search)?;
        let starts =
            search.starts.iter().map(|config| start_point(&search, config)).collect::<Result<Vec<_>>>()?;
        let (journal, kept) =
            search.journal.as_ref().map(|path| Journal::open(path, &search)).transpose()?.unzip();
        let kept = kept.flatten().filter(|kept| !kept.trials.is_empty());
        let is_resumed = kept.is_some();
        if let Some(kept) = kept {
            earlier = Earlier::resumed(&search, kept, earlier.trials.len())?;
        }
        let target = search.target.map(|score| search.objectives[0].1.cost(score));
        let mut study = Self {
            engine: Engine::new(&search),
            journal,
            stopping: Stopping::new(target, search.patience),
            started: (Instant::now(), earlier.time),
            stop: search.cancel.child(),
            queue: VecDeque::new(),
            window: BTreeMap::new(),
            next_index: earlier.end,
            budget_left: search.budget().saturating_sub(earlier.spent),
            judged: earlier.end,
            is_cut: false,
            result: SearchResult::new(search.objectives.clone()),
            search,
        };
        study.result.baseline = earlier.baseline;
        if study.budget_left == 0 {
            study.result.stop_reason = StopReason::Completed;
        }
        for (trial, point) in earlier.trials {
            let costs = study.result.costs(&trial);
            let take_in = if is_resumed { Stopping::judge } else { Stopping::recall };
            study.end_for(|stopping| take_in(stopping, costs.as_deref()));
            if let Some(point) = point.filter(|point| study.engine.reserve(point)) {
                study.engine.tell(trial.index, &point, costs, &costs_of_terms(&trial));
            }
            if is_resumed { study.result.insert(trial) } else { study.keep(trial)? }
        }
        study.fill_queue(starts);
        Ok(study)
    }

    fn fill_queue(&mut self, starts: Vec<Point>) {
        let space = &self.search.space;
        if let Some(config) = self.search.baseline.as_ref().filter(|_| self.result.baseline.is_none()) {
            let point = space.point(config).ok().filter(|point| self.engine.reserve(point));
            self.queue.push_back((space.complete(config), point));
            self.result.baseline = Some(self.next_index);
        }
        let new = starts.into_iter().filter(|point| self.engine.reserve(point));
        self.queue.extend(new.map(|point| (space.config(&point), Some(point))));
    }

    /// The next candidate, or `None` once the search has [ended](SearchResult::stop_reason). Those that
    /// are out can still be told then.
    pub fn ask(&mut self) -> Option<Candidate> {
        self.time_left();
        if self.result.stop_reason != StopReason::Unfinished || self.stop.is_cancelled() {
            return None;
        }
        if !self.search.is_eager && self.window.len() == self.search.pool_size {
            let (&oldest, _) = self.window.first_key_value().filter(|(_, proposal)| proposal.is_told)?;
            self.learn(oldest);
        }
        let proposed = || self.engine.ask().map(|point| (self.search.space.config(&point), Some(point)));
        let Some((config, point)) = self.queue.pop_front().or_else(proposed) else {
            self.result.stop_reason = StopReason::Exhausted;
            return None;
        };
        let index = self.next_index;
        point.iter().for_each(|point| self.engine.expect(index, point));
        self.window.insert(index, Proposal { point, since: Instant::now(), is_told: false });
        (self.next_index, self.budget_left) = (index + 1, self.budget_left - 1);
        if self.budget_left == 0 {
            self.result.stop_reason = StopReason::Completed;
        }
        let encoder = self.search.encoder.clone();
        Some(Candidate { index, slot: 0, config, encoder, cancel: self.stop.clone() })
    }

    /// Records what an [`Objective`](super::Objective) would return for a candidate from
    /// [`ask`](Self::ask). It fails if that was told before, if it is a baseline with no score, or if the
    /// journal cannot be written.
    pub fn tell(&mut self, candidate: &Candidate, evaluation: impl Into<Evaluation>) -> Result<()> {
        self.record(candidate, evaluation.into(), None)
    }

    /// The trials so far.
    pub fn result(&self) -> &SearchResult {
        &self.result
    }

    /// Ends the search, and cancels the token of any candidate that is still out.
    pub fn finish(mut self) -> SearchResult {
        self.time_left();
        self.halt();
        self.result
    }

    pub(super) fn record(
        &mut self,
        candidate: &Candidate,
        Evaluation { scores, details }: Evaluation,
        duration: Option<Duration>,
    ) -> Result<()> {
        let (index, wanted) = (candidate.index, self.search.objectives.len());
        let is_ours = candidate.cancel.is_same(&self.stop);
        let Some(proposal) = self.window.get_mut(&index).filter(|proposal| is_ours && !proposal.is_told)
        else {
            let why = if is_ours { "was told before" } else { "is from another search" };
            return Err(Error::input(format!("candidate {index} {why}")));
        };
        let scores = match scores {
            Err(Failure::Error(error)) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            Err(failure) => Err(failure.invalid()?),
            Ok(scores) if scores.len() == wanted => Ok(scores),
            Ok(scores) => {
                let (given, wanted) = (count(scores.len(), "score"), count(wanted, "objective"));
                Err(Invalid::NoScore(format!("it gave {given}, and the search has {wanted}")))
            }
        };
        proposal.is_told = true;
        let duration = duration.unwrap_or_else(|| proposal.since.elapsed());
        let failure = scores.clone().err().filter(|_| self.result.baseline == Some(index));
        let (generation, config) = (index / self.search.pool_size, candidate.config.clone());
        self.keep(Trial { index, generation, config, scores, duration, at: self.elapsed(), details })?;
        if let Some(invalid) = failure {
            return Err(Error::input(format!("the baseline {invalid}")));
        }
        self.advance(index);
        Ok(())
    }

    fn keep(&mut self, trial: Trial) -> Result<()> {
        if let Some(journal) = &mut self.journal {
            journal.record(&trial, self.result.baseline == Some(trial.index))?;
        }
        if !self.is_cut {
            self.result.insert(trial);
        }
        Ok(())
    }

    /// Applies the stopping rules, now that trial `index` is in.
    fn advance(&mut self, index: usize) {
        if self.search.is_eager {
            self.judge(index);
            return self.learn(index);
        }
        while !self.is_cut && self.result.trial(self.judged).is_some() {
            self.is_cut = self.judge(self.judged);
            self.judged += 1;
            // Which later trials have finished depends on the workers, so none of them counts.
            if self.is_cut {
                self.result.truncate(self.judged);
                self.halt();
            }
        }
    }

    fn costs(&self, index: usize) -> Option<Vec<f64>> {
        self.result.costs(self.result.trial(index)?)
    }

    fn judge(&mut self, index: usize) -> bool {
        let costs = self.costs(index);
        self.end_for(|stopping| stopping.judge(costs.as_deref()))
    }

    fn end_for(&mut self, rule: impl FnOnce(&mut Stopping) -> Option<StopReason>) -> bool {
        let reason =
            rule(&mut self.stopping).filter(|_| self.result.stop_reason != StopReason::ReachedTarget);
        reason.inspect(|reason| self.result.stop_reason = *reason).is_some()
    }

    fn learn(&mut self, index: usize) {
        if let Some(Proposal { point: Some(point), .. }) = self.window.remove(&index) {
            let of_terms = self.result.trial(index).map(costs_of_terms).unwrap_or_default();
            self.engine.tell(index, &point, self.costs(index), &of_terms);
        }
    }

    /// How long until the search has to be looked at again. This is also what notices its end.
    pub(crate) fn time_left(&mut self) -> Duration {
        let taken = self.elapsed().saturating_add(*self.search.reserved.lock());
        let left = self.search.time_budget.map_or(Duration::MAX, |budget| budget.saturating_sub(taken));
        let is_over =
            self.result.stop_reason != StopReason::Unfinished && self.window.values().all(|out| out.is_told);
        if self.search.cancel.is_cancelled() {
            self.result.stop_reason = StopReason::Cancelled;
        } else if left.is_zero() && !self.stop.is_cancelled() && !is_over {
            self.result.stop_reason = StopReason::OutOfTime;
            self.halt();
        }
        if self.stop.is_cancelled() { Duration::MAX } else { left }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.0.elapsed().saturating_add(self.started.1)
    }

    pub(super) fn workers(&self) -> usize {
        let Search { workers, pool_size, is_eager, .. } = self.search;
        if is_eager { workers } else { workers.min(pool_size) }
    }

    pub(super) fn halt(&self) {
        self.stop.cancel();
    }
}

fn costs_of_terms(trial: &Trial) -> Vec<f64> {
    trial.details.get(TERMS).and_then(|it| serde_json::from_value(it.clone()).ok()).unwrap_or_default()
}

fn start_point(search: &Search, config: &Config) -> Result<Point> {
    search.space.point(config).map_err(|cause| {
        Error::input(format!("the search cannot start from {{{}}}: {cause}", excerpt(&config.to_string())))
    })
}
