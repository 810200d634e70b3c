//! Timing and verifying a kernel inside its own program, paused at one of its launches.
//!
//! A small probe is linked into the program. It copies, compares, loads and launches as it is told,
//! and everything that is decided is decided here. A job, a capture and a program that the probe cannot serve get
//! the same server in a process of ours.

mod captured;
mod channel;
mod code;
mod coverage;
mod error;
mod job;
mod kernel_profile;
mod measurer;
mod memory;
mod paused_launch;
mod probe;
mod profile;
mod reference;
mod replay;
mod server;
mod tolerance;
mod watched;

use captured::CapturedLaunch;

pub(crate) use coverage::{Coverage, InPlaceSummary};
pub(crate) use error::MeasureError;
pub(crate) use job::JobLaunch;
pub(crate) use kernel_profile::KernelProfile;
pub(crate) use measurer::{InPlace, Launched, ScoredLaunch};
pub(crate) use paused_launch::{Conditions, PausedLaunch};
pub(crate) use probe::{Probe, ProbedProgram};
pub(crate) use profile::Profile;
pub(crate) use reference::VerificationCoverage;
pub(crate) use replay::{Replayed, Replayer};
pub(crate) use server::ReplayServer;
pub(crate) use tolerance::Tolerance;
pub(crate) use watched::WatchedProgram;
