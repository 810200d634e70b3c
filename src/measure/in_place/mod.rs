//! Timing and verifying a kernel inside its own program, paused at one of its launches.
//!
//! A small probe is linked into the program. It copies, compares, loads and launches as it is told,
//! and everything that is decided is decided here. A job or a capture, which has no program, gets the same
//! server in a process of ours.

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
mod server;
mod tolerance;

pub(crate) use captured::CapturedLaunch;
pub(crate) use code::Code;
pub(crate) use coverage::{Coverage, InPlaceSummary};
pub(crate) use error::MeasureError;
pub(crate) use job::JobLaunch;
pub(crate) use kernel_profile::KernelProfile;
pub(crate) use measurer::{InPlace, Launched, ScoredLaunch};
pub(crate) use paused_launch::{Conditions, PausedLaunch};
pub(crate) use probe::{Probe, ProbedProgram};
pub(crate) use profile::Profile;
pub(crate) use reference::VerificationCoverage;
pub(crate) use server::ReplayServer;
pub(crate) use tolerance::Tolerance;
