//! The searches that a run can have.

/// Beyond the compiling ones, this many programs may wait for the GPU.
const READY_CANDIDATES: usize = 16;
/// In place, this keeps the cores busy while others wait for the GPU. More would only delay what is learnt.
const IN_FLIGHT_PER_JOB: usize = 2;
const MOST_IN_FLIGHT: usize = 256;

/// Which search of a run is meant. Each has a journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    /// Everything, by whole programs.
    Whole,
    /// The macros by whole programs, before the rest is searched in place.
    Macros,
    InPlace,
}

impl Level {
    /// How many candidates keep a worker busy that runs so many compilers at once.
    pub fn in_flight(self, jobs: usize) -> usize {
        match self {
            Self::InPlace => jobs.saturating_mul(IN_FLIGHT_PER_JOB).min(MOST_IN_FLIGHT),
            _ => jobs.saturating_add(READY_CANDIDATES),
        }
    }
}
