//! Timing and checking a build.

mod goal;
pub(crate) mod in_place;
pub(crate) mod output;
mod output_file;
mod program;

pub use goal::Goal;
pub(crate) use program::{Request, Rules, Sample};
