//! One search as it is asked for: its budget, its journal and its events. Workers ask their client for theirs.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::destination::{Destination, Level};
use super::{Event, Observer, Tuner};
use crate::controls::ControlSpace;
use crate::error::Result;
use crate::measure::Goal;
use crate::search::{
    DEFAULT_GENERATIONS, DEFAULT_POOL_SIZE, Direction, Patience, Search, Strategy, Study, Trial,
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SearchSpec {
    pub level: Level,
    /// The first goal, by its name.
    pub goal: String,
    /// The score to beat.
    pub baseline: f64,
    /// Whether each score is a total over the launches of one run.
    pub is_total: bool,
    /// What the journal says was searched.
    pub subject: serde_json::Value,
    /// By the run's earlier searches.
    pub spent: Duration,
}

/// How long a search took.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Spent {
    /// Before it was resumed.
    pub earlier: Duration,
    pub in_all: Duration,
}

impl Level {
    /// How many candidates keep one machine busy.
    pub fn in_flight(self, settings: &Tuner) -> usize {
        match self {
            Self::InPlace => settings.jobs.saturating_mul(IN_FLIGHT_PER_JOB).min(MOST_IN_FLIGHT),
            _ => settings.jobs.saturating_add(READY_CANDIDATES),
        }
    }
}

impl SearchSpec {
    /// Sets the search up, as `adjust` has it, and lets `run` see it through.
    pub fn conduct<T>(
        &self,
        (settings, observe): (&Tuner, Observer<'_>),
        space: &ControlSpace,
        destination: &mut Destination,
        adjust: impl FnOnce(Search) -> Search,
        run: impl FnOnce(Study, &dyn Fn(&Trial)) -> T,
    ) -> Result<(T, Spent)> {
        let goal = Goal::named(&self.goal).unwrap_or(Goal::Time);
        let (search, candidates, budget) = self.configure(settings, goal, space);
        let journal = destination.open(self.level)?;
        let search = adjust(search).journal(&journal).subject(self.subject.clone());
        let study = search.resumed(settings.is_resumed).prepare()?;
        destination.run_folder().hold(&journal);
        let done = study.result().trials().len();
        if done > 0 {
            observe(Event::Note(&format!(
                "Going on from {} in {}",
                count(done, "trial"),
                destination.run_dir().display()
            )));
        }
        let (earlier, start) = (study.elapsed(), Instant::now());
        let candidates = candidates.map(|candidates| candidates.saturating_sub(done));
        let budget = budget.map(|budget| budget.saturating_sub(earlier));
        observe(Event::SearchStarted {
            goal,
            baseline: self.baseline,
            is_total: self.is_total,
            candidates,
            budget,
        });
        let result = run(study, &|trial| observe(Event::Trial(trial)));
        let in_all = earlier + start.elapsed();
        observe(Event::SearchEnded);
        destination.run_folder().restore()?;
        Ok((result, Spent { earlier, in_all }))
    }

    /// A search, and the number of candidates and the time that it is allowed.
    fn configure(
        &self,
        settings: &Tuner,
        goal: Goal,
        space: &ControlSpace,
    ) -> (Search, Option<usize>, Option<Duration>) {
        let (asked, pool_size) = (settings.time_budget, settings.pool_size.unwrap_or(DEFAULT_POOL_SIZE));
        let by_default = Some(DEFAULT_BUDGET).filter(|_| settings.generations.is_none());
        let counted = Some(settings.generations.unwrap_or(DEFAULT_GENERATIONS));
        let left = asked.map(|budget| budget.saturating_sub(self.spent).max(budget / 2));
        let (generations, budget) = match self.level {
            Level::Whole => (counted, left),
            Level::Macros => (counted, asked.map(|budget| budget / 2).or(by_default)),
            Level::InPlace => (settings.generations, left.or(by_default)),
        };
        let mut search = space.search().generations(generations.unwrap_or(usize::MAX)).pool_size(pool_size);
        search = search
            .objectives(settings.goals_after(goal).into_iter().map(|goal| (goal.name(), Direction::Minimize)))
            .seed(settings.seed)
            .strategy(settings.strategy)
            .workers(self.level.in_flight(settings))
            .cancel_token(settings.cancel.clone());
        if self.level == Level::InPlace {
            search = search.costly(space.before_front_end()).eager();
        }
        if generations.is_none() && settings.strategy != Strategy::Random {
            search = search.patience_of(PATIENCE);
        }
        let candidates = generations.map(|generations| generations.saturating_mul(pool_size));
        (budget.into_iter().fold(search, Search::time_budget), candidates, budget)
    }
}
