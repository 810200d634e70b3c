//! Ending a search early where the work around it is slow, so that the whole run still ends in good time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::allowance::Allowance;
use super::run::Scorer;
use crate::search::Trial;

/// The work around a search may take half its budget, or else so long, before the search pays for it.
const LEAST_FREE: Duration = Duration::from_secs(10);
/// It never pays more than this share of its budget.
const MOST_TAKEN: f64 = 0.6;
/// After a search, the compiler is waited for about so often: three times in pruning, and twice for variants.
const BUILDS: u32 = 5;
/// Racing, pruning, confirming and the three steps of variants each have an allowance, and take about so many scores in all.
const STEPS: u32 = 6;
const SCORES: u32 = 300;
/// They take so many even if that is longer.
const FEWEST_SCORES: u32 = 60;

#[derive(Default)]
pub(super) struct Reserve {
    /// What is taken off the search's budget.
    pub time: Arc<Mutex<Duration>>,
    budget: Duration,
    /// For the set-up, and for the measurements after the search.
    fixed: Duration,
    /// The best score so far, and the longest build of any that has led. A later leader often finds its front end's work cached.
    leader: Mutex<(f64, Duration)>,
}

impl Reserve {
    /// Only a search of replayed launches that goes by time has one. The base has the score `base`, and a `score` takes so long.
    pub fn new(scorer: &Scorer<'_>, budget: Option<Duration>, base: f64, score: Duration) -> Self {
        let Some((step, budget)) = Allowance::time(scorer).zip(budget) else { return Self::default() };
        let fixed = scorer.setup + step.saturating_mul(STEPS).clamp(score * FEWEST_SCORES, score * SCORES);
        Self { time: Arc::default(), budget, fixed, leader: (base, Duration::ZERO).into() }
    }

    pub fn note(&self, trial: &Trial) {
        let seconds = trial.details.get("build").and_then(|build| build["seconds"].as_f64());
        if let (Some(Ok(build)), None) = (seconds.map(Duration::try_from_secs_f64), trial.invalid()) {
            self.note_build(trial.score(), build);
        }
    }

    pub fn slowest_build(&self) -> Duration {
        self.leader.lock().1
    }

    fn note_build(&self, score: f64, build: Duration) {
        let mut leader = self.leader.lock();
        if score < leader.0 {
            *leader = (score, leader.1.max(build));
        }
        let (needed, half) = (self.fixed.saturating_add(leader.1.saturating_mul(BUILDS)), self.budget / 2);
        *self.time.lock() = needed.saturating_sub(half.max(LEAST_FREE)).min(self.budget.mul_f64(MOST_TAKEN));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_leader_costs_the_search_time_and_never_all_of_it() {
        let seconds = Duration::from_secs;
        let reserve = Reserve {
            budget: seconds(20),
            fixed: seconds(2),
            leader: (5.5, seconds(0)).into(),
            ..Reserve::default()
        };
        let after = |score, build| {
            reserve.note_build(score, seconds(build));
            reserve.time.lock().as_secs()
        };
        assert_eq!(
            [after(6.0, 9), after(5.0, 1), after(4.0, 3), after(3.0, 1), after(2.0, 60)],
            [0, 0, 7, 7, 12]
        );
    }
}
