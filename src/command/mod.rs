//! Tuning any command that prints a score. Knows no CUDA.

mod invocation;
mod runner;
mod scale;
mod search;

pub(crate) use invocation::Invocation;
pub(crate) use runner::CommandRunner;
pub(crate) use scale::Scale;
pub(crate) use search::{CommandSearch, Findings};
