//! Timing and checking a build.

mod goal;
mod program;
mod time;
mod verdict;

pub use goal::Goal;
pub(crate) use program::{Request, Rules, Sample};
