//! Typed compiler controls, the catalogs that list them, and the places in a program that they apply to.

mod annotations;
mod arguments;
mod assume;
mod catalog;
mod choices;
mod control;
mod loops;
mod options;
mod ptx_controls;
mod site;
mod specialize;
pub(crate) mod unroll;

pub(crate) use annotations::{code_only, read_annotations};
pub(crate) use arguments::argument_names;
pub(crate) use assume::with_assumptions;
pub(crate) use catalog::Catalog;
pub(crate) use choices::Choices;
pub(crate) use control::{Control, as_config, check_macro, macro_controls};
pub(crate) use loops::{Loop, find_loops};
pub(crate) use options::{FileOption, Tool};
pub(crate) use ptx_controls::{ptx_sites, rewrite_ptx};
pub(crate) use site::{Setting, Site};
pub(crate) use specialize::specialize;
