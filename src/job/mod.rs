//! A kernel with no `main`: its arguments, its launch, and the space to tune it over.

mod builder;
mod element;
mod file;
mod generator;
mod npy;
mod plan;
mod spec;

pub use builder::{Argument, Job};
pub use element::DataType;
pub(crate) use generator::Generator;
pub(crate) use npy::Array;
pub(crate) use plan::{Datum, Fill, Plan, Shape};
pub(crate) use spec::{JobSpec, Role};
