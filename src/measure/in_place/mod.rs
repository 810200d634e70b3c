//! Timing and verifying a kernel at single launches, replayed in a process of ours: the replay server. A winner is
//! then proved in the program itself, through the agent.
//!
//! The server and the agent copy, compare, load and launch as they are told, and everything that is decided is decided here.

mod bandwidth;
mod captured;
mod changed;
mod channel;
mod code;
mod confine;
mod coverage;
mod energy;
mod error;
mod held_launch;
mod job;
mod measurer;
mod memory;
mod reference;
mod regions;
mod replay;
mod replayed_launch;
mod server;
mod shadow;
mod tolerance;
mod watched;

use captured::CapturedLaunch;

pub(crate) use bandwidth::Bandwidth;
pub(crate) use changed::{Baseline, ChangedKernel, Changes};
pub(crate) use confine::confine;
pub(crate) use coverage::{Coverage, InPlaceSummary, KernelRow, names};
pub(crate) use error::MeasureError;
pub(crate) use job::JobLaunch;
pub(crate) use measurer::{InPlace, Launched, ScoredLaunch};
pub(crate) use reference::VerificationCoverage;
pub(crate) use replay::{Replayed, Replayer};
pub(crate) use replayed_launch::{Conditions, ReplayedLaunch};
pub(crate) use server::ReplayServer;
pub(crate) use shadow::{Checked, ProofSpec, Shadowed};
pub(crate) use tolerance::{Tolerance, Tolerances};
pub(crate) use watched::WatchedProgram;
