//! What the pipeline needs of a way to score builds.

use super::Goal;
use crate::compile::Build;
use crate::error::Error;
use crate::gpu::Monitor;
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Enough to tell a loser. In place, that is a few launches with the outputs compared.
    Quick,
    /// With every check made. In place, that is more launches, and then all of memory compared.
    Thorough,
}

pub(crate) trait Measurer: Send + Sync {
    /// Checks a build, and gives a fresh score for each workload. The caller has the GPU to itself.
    fn measure(&self, build: &Build, effort: Effort, cancel: &CancelToken) -> Attempt<Vec<f64>>;

    /// Checks a build, and measures the energy of what its score times.
    fn joules(&self, _: &Build, _: &Monitor) -> Attempt<f64> {
        Err(Error::input("energy is measured only at launches that are replayed").into())
    }

    /// What each replayed launch adds to the score of a build that has just been measured.
    fn launches_ms(&self, _: &Build) -> Vec<f64> {
        Vec::new()
    }

    /// What it means that the base, which passed at first, has failed.
    fn base_failed(&self, invalid: Invalid) -> Error {
        failed_again(invalid)
    }

    /// Frees what it holds on the GPU, until it is next asked to measure.
    fn rest(&self) {}
}

pub(crate) fn failed_again(invalid: Invalid) -> Error {
    Error::input("the baseline passed once, but not when it was run again")
        .note(invalid.parts().1)
        .note("a program must pass every time in order to be tuned")
}

/// A goal other than time scores a build by the compiler's figures, and runs nothing.
impl Measurer for Goal {
    fn measure(&self, build: &Build, _: Effort, _: &CancelToken) -> Attempt<Vec<f64>> {
        Ok(vec![self.score(build.info.figures)])
    }
}
