//! The searches of one run: their budgets, their journals, and what they have found so far.

use std::time::{Duration, Instant};

use serde_json::json;

use super::destination::{Destination, Level};
use super::objective::{Contender, CudaObjective};
use super::session::Session;
use super::stopwatch::Stopwatch;
use super::{Event, commands};
use crate::controls::{ControlSpace, Origin};
use crate::error::{Error, Result};
use crate::run_folder::{NO_RETRY, RESUME};
use crate::search::{
    DEFAULT_GENERATIONS, DEFAULT_POOL_SIZE, Direction, Failures, Invalid, Patience, Search, Strategy, Trial,
};
use crate::text::count;

/// Beyond the compiling ones, this many programs may wait for the GPU.
const READY_CANDIDATES: usize = 16;
/// For each level of a run that times in place, unless the user sets a budget.
const DEFAULT_BUDGET: Duration = Duration::from_secs(60);
/// In place, this keeps the cores busy while others wait for the GPU. More would only delay what is learnt.
const IN_FLIGHT_PER_JOB: usize = 2;
const MOST_IN_FLIGHT: usize = 256;
const PATIENCE: Patience = Patience { trials: 2000, smallest_gain: 0.005, grows: true };

pub(super) struct Searches<'a> {
    session: &'a Session<'a>,
    origin: &'a Origin,
    pub destination: Destination,
    pub trials: Vec<Trial>,
    /// How many different programs were measured without failing, the baseline aside.
    pub distinct: usize,
    pub duration: Duration,
    /// How much of that was before the run was resumed.
    pub earlier: Duration,
    pub first_start: Option<Instant>,
    pub leader: Option<Leader>,
    /// The speedup that the base of the next search already has over the baseline.
    pub head_start: f64,
}

/// The best of the latest search, which is not confirmed.
pub(super) struct Leader {
    pub contender: Contender,
    pub baseline_score: f64,
    pub level: Level,
}

impl<'a> Searches<'a> {
    pub fn new(session: &'a Session<'a>, origin: &'a Origin, destination: Destination) -> Self {
        Self {
            session,
            origin,
            destination,
            trials: Vec::new(),
            distinct: 0,
            duration: Duration::ZERO,
            earlier: Duration::ZERO,
            first_start: None,
            leader: None,
            head_start: 1.0,
        }
    }

    /// Every program that got a score, the base among them, best first.
    pub fn run(
        &mut self,
        level: Level,
        space: &ControlSpace,
        watch: &dyn Stopwatch,
    ) -> Result<Vec<Contender>> {
        let (session, observe) = (self.session, self.session.observe);
        let objective = CudaObjective::new(session, watch)?;
        let (search, candidates, budget) = self.configure(level, space);
        let mut subject = json!(self.origin);
        subject["method"] = session.method();
        subject["baseline_score"] = objective.best_score().into();
        let search = search.journal(self.destination.open(level)?).subject(subject);
        self.first_start.get_or_insert_with(Instant::now);

        let (study, baseline) =
            (search.resumed(session.settings.is_resumed).prepare()?, objective.best_score());
        let done = study.result().trials();
        if !done.is_empty() {
            session.note(format!(
                "Going on from {} in {}",
                count(done.len(), "trial"),
                self.destination.run_dir().display()
            ));
            objective.recall(done, space);
        }
        let (before, start) = (study.elapsed(), Instant::now());
        let candidates = candidates.map(|candidates| candidates.saturating_sub(done.len()));
        let budget = budget.map(|budget| budget.saturating_sub(before));
        observe(Event::SearchStarted { goal: session.goal, baseline, candidates, budget });
        let result = study.run(&objective, |trial, _| observe(Event::Trial(trial)));
        self.duration += before + start.elapsed();
        self.earlier += before;
        observe(Event::SearchEnded);

        let contenders = objective.contenders();
        self.distinct += contenders.len() - 1;
        self.leader = Some(Leader {
            contender: contenders[0].clone(),
            baseline_score: baseline * self.head_start,
            level,
        });
        let result = result.map_err(|error| error.note(RESUME))?;
        self.trials.extend_from_slice(result.trials());
        session.settings.cancel.check()?;
        if result.best().is_none() {
            return Err(self.nothing_worked(level, &Failures::group(result.trials()), space)?);
        }
        let differed = result
            .trials()
            .iter()
            .filter(|trial| matches!(trial.invalid(), Some(Invalid::WrongResult(_))))
            .count();
        if level == Level::InPlace && differed > 0 {
            let advice = self.looser_checks();
            session.warn(format!(
                "the output of {} differed from the baseline's\n  {advice}",
                count(differed, "candidate")
            ));
        }
        Ok(contenders)
    }

    fn looser_checks(&self) -> &'static str {
        match self.session.subject.job() {
            Some(_) => {
                "--rtol and --atol let floats differ; a constraint can rule out parameters that the kernel cannot take"
            }
            None => "--rtol and --atol let floats differ, and --timing whole goes by the program's own check",
        }
    }

    /// A search, and the number of candidates and the time that it is allowed.
    fn configure(&self, level: Level, space: &ControlSpace) -> (Search, Option<usize>, Option<Duration>) {
        let settings = self.session.settings;
        let (asked, pool_size) = (settings.time_budget, settings.pool_size.unwrap_or(DEFAULT_POOL_SIZE));
        let by_default = Some(DEFAULT_BUDGET).filter(|_| settings.generations.is_none());
        let counted = Some(settings.generations.unwrap_or(DEFAULT_GENERATIONS));
        let left = asked.map(|budget| budget.saturating_sub(self.duration).max(budget / 2));
        let (generations, budget) = match level {
            Level::Whole => (counted, left),
            Level::Macros => (counted, asked.map(|budget| budget / 2).or(by_default)),
            Level::InPlace => (settings.generations, left.or(by_default)),
        };
        let mut search = space.search().generations(generations.unwrap_or(usize::MAX)).pool_size(pool_size);
        search = search
            .objectives(self.session.goals().into_iter().map(|goal| (goal.name(), Direction::Minimize)))
            .seed(settings.seed)
            .strategy(settings.strategy)
            .workers(settings.jobs.saturating_add(READY_CANDIDATES))
            .cancel_token(settings.cancel.clone());
        if level == Level::InPlace {
            let in_flight = settings.jobs.saturating_mul(IN_FLIGHT_PER_JOB).min(MOST_IN_FLIGHT);
            search = search.costly(space.before_front_end()).eager().workers(in_flight);
        }
        if generations.is_none() && settings.strategy != Strategy::Random {
            search = search.patience_of(PATIENCE);
        }
        let candidates = generations.map(|generations| generations.saturating_mul(pool_size));
        (budget.into_iter().fold(search, Search::time_budget), candidates, budget)
    }

    fn nothing_worked(&self, level: Level, failures: &[Failures], space: &ControlSpace) -> Result<Error> {
        let Some(commonest) = failures.first() else {
            return Ok(Error::failed("the time budget ran out before any candidate was measured")
                .note("allow longer with --time-budget"));
        };

        let error = failures
            .iter()
            .fold(Error::failed("every candidate failed, though the baseline works"), |error, group| {
                error.note(group.to_string())
            });
        let error = if self.session.settings.is_resumed { error.note(NO_RETRY) } else { error };
        if level == Level::InPlace {
            return Ok(error.note(self.looser_checks()));
        }
        let path = self.destination.save_aside("failed_config.bin", &space.blob(commonest.first.config()))?;
        Ok(error.note(format!(
            "to repeat trial {}: {}",
            commonest.first.index(),
            commands::replay(self.session, &path)
        )))
    }
}
