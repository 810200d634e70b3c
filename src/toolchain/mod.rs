//! Finding nvcc, and building programs with it under controls.

mod arguments;
mod build;
mod cubin;
mod fetch;
mod figures;
mod find;
mod macros;
mod preprocessed;
mod project;
mod shell;
mod toolkit;
mod wrapper;

pub(crate) use arguments::Arguments;
pub(crate) use build::{Build, Builder, Product};
pub(crate) use cubin::Fingerprint;
pub(crate) use figures::Figures;
pub(crate) use macros::check_macros;
pub(crate) use project::Project;
pub use toolkit::Toolkit;
