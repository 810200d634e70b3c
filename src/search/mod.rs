//! A seeded search of any space for any objective. Knows no CUDA.

mod attempt;
mod driver;
mod earlier;
mod engine;
mod failures;
mod journal;
mod objective;
mod pareto;
mod results;
mod settings;
mod stopping;
mod study;

pub use attempt::Invalid;
pub(crate) use attempt::{Attempt, Failure, if_valid};
pub(crate) use failures::Failures;
pub use objective::{Candidate, Direction, Evaluation, INVALID_SCORE, Objective};
pub(crate) use pareto::front;
pub use results::{SearchResult, StopReason, Trial};
pub(crate) use settings::{DEFAULT_GENERATIONS, DEFAULT_POOL_SIZE};
pub use settings::{Search, Strategy};
pub(crate) use settings::{TERMS, Term};
pub(crate) use stopping::Patience;
pub use study::Study;
