//! Typed compiler controls, the blob that carries them, the places in a program that they apply
//! to, and the spaces that they make.

mod acf;
mod annotations;
mod blob;
mod catalog;
mod control;
mod loops;
mod options;
mod origin;
mod ptx_controls;
mod site;
mod space;
pub(crate) mod unroll;

pub(crate) use acf::read_control_files;
pub(crate) use annotations::{code_only, read_annotations};
pub use blob::Blob;
pub(crate) use blob::{ControlsFile, default_file_name};
pub(crate) use catalog::Catalog;
pub(crate) use control::{Control, as_config};
pub(crate) use loops::{Loop, find_loops};
pub(crate) use options::{FileOption, Tool};
pub(crate) use origin::{Origin, SourceFile};
pub(crate) use ptx_controls::{ptx_sites, rewrite_ptx};
pub(crate) use site::{Setting, Site};
pub use space::{ControlSet, ControlSpace};
pub(crate) use space::{Offer, PortableSpace, macro_controls};
