//! Timing and verifying a kernel inside its own program, paused at one of its launches.
//!
//! A small probe is linked into the program. It copies, compares, loads and launches as it is told,
//! and everything that is decided is decided here. A kernel with no program gets the same server in
//! a process of ours.

mod channel;
mod job;
mod memory;
mod paused_launch;
mod picks;
mod probe;
mod profile;
mod reference;
mod tolerance;

use crate::error::Error;
use crate::search::Invalid;
pub(crate) use job::Launcher;
pub(crate) use paused_launch::{Code, Conditions, Effort, PausedLaunch, verify_in_turn};
pub(crate) use picks::{Pick, picks};
pub(crate) use probe::{Probe, Target};
pub(crate) use profile::{Launch, Profile};
pub(crate) use reference::VerificationCoverage;
pub(crate) use tolerance::Tolerance;

/// Why there is no measurement.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum MeasureError {
    /// This program cannot be measured in place, for this reason.
    #[error("{0}")]
    Unfit(String),
    /// The driver refused a call, and nothing was harmed.
    #[error("{0}")]
    Refused(String),
    /// Code ran, and crashed, hung or left the wrong values.
    #[error("{}", .0.parts().1)]
    Failed(Invalid),
    #[error(transparent)]
    Error(#[from] Error),
}

impl MeasureError {
    /// The failure, when no candidate is to blame because it came of `doing` something else.
    fn during(self, doing: &str) -> Self {
        match self {
            Self::Refused(_) | Self::Failed(_) => Self::Unfit(format!("{doing} failed: {self}")),
            other => other,
        }
    }
}
