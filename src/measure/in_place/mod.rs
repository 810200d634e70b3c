//! Timing and verifying a kernel inside its own program, paused at one of its launches.
//!
//! A small probe is linked into the program. It copies, compares, loads and launches as it is told,
//! and everything that is decided is decided here. A kernel with no program gets the same server in
//! a process of ours.

mod channel;
mod coverage;
mod error;
mod job;
mod kernel_profile;
mod launch;
mod measurer;
mod memory;
mod paused_launch;
mod picks;
mod probe;
mod profile;
mod reference;
mod tolerance;

pub(crate) use coverage::{Coverage, InPlaceSummary};
pub(crate) use error::MeasureError;
pub(crate) use job::ReplayServer;
pub(crate) use kernel_profile::KernelProfile;
pub(crate) use measurer::{InPlace, Launched, ScoredLaunch};
pub(crate) use paused_launch::{Conditions, PausedLaunch};
pub(crate) use probe::{Probe, ProbedProgram};
pub(crate) use profile::Profile;
pub(crate) use reference::VerificationCoverage;
pub(crate) use tolerance::Tolerance;
