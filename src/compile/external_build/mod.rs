//! Projects with a build of their own, whose compiles are sent through the wrappers.

mod apply;
mod environment;
mod outputs;
mod project;
mod recording;

pub(crate) use apply::build_with_blob;
pub(super) use environment::IGNORE_VARIABLE;
pub(crate) use project::ExternalBuild;
pub(crate) use recording::{Invocation, Records, is_cmake_probe};
