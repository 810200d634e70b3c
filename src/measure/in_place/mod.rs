//! Timing and verifying a kernel at single launches, replayed in a process of ours: the replay server.
//!
//! The server copies, compares, loads and launches as it is told, and everything that is decided is decided here.

mod captured;
mod channel;
mod code;
mod confine;
mod coverage;
mod error;
mod job;
mod measurer;
mod memory;
mod reference;
mod replay;
mod replayed_launch;
mod server;
mod tolerance;
mod watched;

use captured::CapturedLaunch;

pub(crate) use coverage::{Coverage, InPlaceSummary};
pub(crate) use error::MeasureError;
pub(crate) use job::JobLaunch;
pub(crate) use measurer::{InPlace, Launched, ScoredLaunch};
pub(crate) use reference::VerificationCoverage;
pub(crate) use replay::{Replayed, Replayer};
pub(crate) use replayed_launch::{Conditions, ReplayedLaunch};
pub(crate) use server::ReplayServer;
pub(crate) use tolerance::Tolerance;
pub(crate) use watched::WatchedProgram;
