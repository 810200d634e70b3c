//! Timing and checking a build.

mod command;
mod few_runs;
mod goal;
pub(crate) mod in_place;
mod measurer;
pub(crate) mod output;
mod output_file;
mod rules;
mod whole;
pub(crate) mod workloads;

pub(crate) use command::{LocalCommand, run_swapped, winners_of};
pub(crate) use few_runs::{FewRuns, lost_line};
pub use goal::Goal;
pub(crate) use measurer::{Effort, Measurer, failed_again};
pub(crate) use rules::{Rules, Sample};
pub(crate) use whole::{ProgramRunner, WholeProgram, shell_command};
