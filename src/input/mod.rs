//! What the user asked for, and its sources, job, capture or project made ready to build.

mod capture;
mod command;
mod job;
mod open;
mod setup;
mod spec;

pub(crate) use capture::OpenCapture;
pub(crate) use job::OpenJob;
pub(crate) use open::{TuningInput, failed_with_blob};
pub use spec::TimingMode;
pub(crate) use spec::{Energy, Fetch, RunSpec};
