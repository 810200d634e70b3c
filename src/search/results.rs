//! What a search found.

use std::time::Duration;

use super::{INVALID_SCORE, Invalid};
use crate::space::Config;

/// One candidate, and how it did.
#[derive(Clone, Debug)]
pub struct Trial {
    pub(super) index: usize,
    pub(super) generation: usize,
    pub(super) config: Config,
    pub(super) score: Result<f64, Invalid>,
    pub(super) duration: Duration,
    pub(super) details: serde_json::Map<String, serde_json::Value>,
}

impl Trial {
    /// How many candidates were proposed before this one.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its generation, from 0.
    pub fn generation(&self) -> usize {
        self.generation
    }

    /// The parameters' values.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The objective's score, or [`INVALID_SCORE`].
    pub fn score(&self) -> f64 {
        *self.score.as_ref().unwrap_or(&INVALID_SCORE)
    }

    /// Why it has no score, if it has none.
    pub fn invalid(&self) -> Option<&Invalid> {
        self.score.as_ref().err()
    }

    /// How long the objective took.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// Every generation was run.
    Completed,
    /// Every allowed config was tried.
    Exhausted,
    /// The time budget ran out.
    OutOfTime,
    /// Nothing better had been found for long.
    Stalled,
    /// The cancel token was set.
    Cancelled,
}

/// Every trial of a search, and the best of them.
#[derive(Clone, Debug)]
pub struct SearchResult {
    pub(super) trials: Vec<Trial>,
    pub(super) best: Option<Trial>,
    pub(super) stop_reason: StopReason,
}

impl SearchResult {
    /// The trials, in the order in which they were proposed.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// The valid trial with the best score, and the earliest of equals.
    pub fn best(&self) -> Option<&Trial> {
        self.best.as_ref()
    }

    /// Why the search ended.
    pub fn stop_reason(&self) -> StopReason {
        self.stop_reason
    }
}
