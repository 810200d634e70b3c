//! Finding nvcc, and building programs with it under controls.

mod arguments;
mod assembler;
mod build;
mod builder;
mod changes;
mod compiler;
mod complaint;
mod control_space;
mod cubin;
mod device_link;
mod discovery;
mod external_build;
mod fetch;
mod figures;
mod find;
mod identity;
mod kernels;
mod macros;
mod modules;
pub(crate) mod nvrtc;
mod preprocessed;
mod project;
mod shell;
mod sources;
mod staged;
#[cfg(test)]
mod tests;
mod toolkit;
mod unit;
mod valued_options;
mod winner_code;
mod wrapper;

pub(crate) use arguments::{Arguments, is_source};
pub(crate) use assembler::Assembler;
pub(crate) use build::{Build, BuildInfo};
pub(crate) use builder::{Builder, Product};
pub(crate) use compiler::{Compiler, JobCompiler, KernelCompiler, ProgramCompiler};
pub(crate) use complaint::{complaint, has_other_target, lacks_main};
pub(crate) use control_space::Offer;
pub use control_space::{ControlSet, ControlSpace};
pub(crate) use cubin::Fingerprint;
pub(crate) use figures::Figures;
pub(crate) use find::likely_roots;
pub(crate) use identity::Identity;
pub(crate) use macros::check_macros;
pub(crate) use modules::{DeviceModule, KernelId, machine_code};
pub(crate) use project::Project;

pub(crate) use external_build::{ExternalBuild, Invocation, Records, build_with_blob};
pub(crate) use shell::scratch_folder;
pub(crate) use sources::Sources;
pub(crate) use staged::Cache;
pub use toolkit::Toolkit;
pub(crate) use unit::Unit;
pub(crate) use wrapper::{CONTROLS_VARIABLE, Wrapped, Wrapper, check_missing_sites, ignores_missing_sites};
