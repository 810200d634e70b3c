//! How long each step between a search and its proof may take.

use std::time::{Duration, Instant};

use super::run::Scorer;
use super::search_spec::DEFAULT_BUDGET;
use crate::error::Result;

/// A step has this share of the search's time, or else so long.
const STEPS_IN_BUDGET: u32 = 12;
const FEWEST_BUILDS: usize = 16;
const SHORTEST: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    time: Duration,
    /// How many scores fit in that.
    pub scores: usize,
    /// How many builds do, side by side.
    pub builds: usize,
}

impl Allowance {
    /// Only a search of replayed launches that goes by time has any limit.
    pub fn time(scorer: &Scorer<'_>) -> Option<Duration> {
        let spec = scorer.run.spec;
        let budget = spec.time_budget.or(spec.generations.is_none().then_some(DEFAULT_BUDGET));
        budget
            .filter(|_| !scorer.opened.timed.is_empty())
            .map(|budget| SHORTEST.max(budget / STEPS_IN_BUDGET))
    }

    /// A `build` takes so long.
    pub fn of(scorer: &Scorer<'_>, build: Duration) -> Result<Self> {
        let Some(time) = Self::time(scorer) else {
            return Ok(Self { time: Duration::MAX, scores: usize::MAX, builds: usize::MAX });
        };
        let mut each = Duration::MAX;
        // The first may have to start a server.
        for _ in 0..2 {
            let start = Instant::now();
            scorer.measure_base(1)?;
            each = each.min(start.elapsed());
        }
        let builds =
            scorer.opened.jobs.saturating_mul(time.div_duration_f64(build) as usize).max(FEWEST_BUILDS);
        Ok(Self { time, scores: time.div_duration_f64(each) as usize, builds })
    }

    pub fn is_spent(self, since: Instant) -> bool {
        since.elapsed() > self.time
    }
}
