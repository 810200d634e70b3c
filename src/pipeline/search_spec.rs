//! How long a search may go on, and how its candidates are proposed.

use std::time::Duration;

use super::level::Level;
use super::run::Scorer;
use super::terms::is_at_limit;
use crate::compile::ControlSpace;
use crate::search::{DEFAULT_GENERATIONS, DEFAULT_POOL_SIZE, Direction, Patience, Search, Strategy};

/// For each level of a run that times in place, unless the user sets a budget.
pub(super) const DEFAULT_BUDGET: Duration = Duration::from_secs(60);
const PATIENCE: Patience = Patience { trials: 2000, smallest_gain: 0.005, grows: true };
/// For kernels that all run near the bandwidth of the memory.
const PATIENCE_AT_LIMIT: Patience = Patience { trials: 400, ..PATIENCE };

pub(super) struct SearchSpec {
    pub search: Search,
    /// The most candidates, and the longest time.
    pub candidates: Option<usize>,
    pub budget: Option<Duration>,
}

impl SearchSpec {
    /// The run's earlier searches have `spent` so much of its time.
    pub fn new(scorer: &Scorer<'_>, level: Level, space: &ControlSpace, spent: Duration) -> Self {
        let (run, spec, timed) = (scorer.run, scorer.run.spec, &scorer.opened.timed);
        let (asked, pool_size) = (spec.time_budget, spec.pool_size.unwrap_or(DEFAULT_POOL_SIZE));
        let by_default = Some(DEFAULT_BUDGET).filter(|_| spec.generations.is_none());
        let counted = Some(spec.generations.unwrap_or(DEFAULT_GENERATIONS));
        let left = asked.map(|budget| budget.saturating_sub(spent).max(budget / 2));
        let (generations, budget) = match level {
            Level::Whole => (counted, left),
            Level::Macros => (counted, asked.map(|budget| budget / 2).or(by_default)),
            Level::InPlace => (spec.generations, left.or(by_default)),
        };
        let mut search = space
            .search()
            .generations(generations.unwrap_or(usize::MAX))
            .pool_size(pool_size)
            .objectives(run.goals().into_iter().map(|goal| (goal.name(), Direction::Minimize)))
            .seed(spec.seed)
            .strategy(spec.strategy)
            .workers(level.in_flight(spec.jobs()))
            .resumed(spec.is_resumed)
            .cancel_token(run.cancel.clone());
        if level == Level::InPlace {
            search = search.costly(space.before_front_end()).eager();
        }
        if run.workers.are_remote() {
            search = search.eager().workers(usize::MAX);
        }
        if generations.is_none() && spec.strategy != Strategy::Random {
            search = search.patience_of(if !timed.is_empty() && is_at_limit(timed.iter()) {
                PATIENCE_AT_LIMIT
            } else {
                PATIENCE
            });
        }
        let candidates = generations.map(|generations| generations.saturating_mul(pool_size));
        Self { search: budget.into_iter().fold(search, Search::time_budget), candidates, budget }
    }
}
