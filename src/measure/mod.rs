//! Timing and checking a build.

mod goal;
pub(crate) mod in_place;
mod measurer;
pub(crate) mod output;
mod output_file;
mod rules;
mod whole;
pub(crate) mod workloads;

pub use goal::Goal;
pub(crate) use measurer::{Effort, Measurer, failed_again};
pub(crate) use rules::{Rules, Sample};
pub(crate) use whole::{ProgramRunner, WholeProgram, shell_command};
