//! Typed compiler controls, the blob that carries them, and the spaces that they make.

mod annotations;
mod blob;
mod catalog;
mod control;
mod options;
mod origin;
mod space;

pub(crate) use annotations::{code_only, read_annotations};
pub use blob::Blob;
pub(crate) use blob::{ControlsFile, default_file_name};
pub(crate) use catalog::Catalog;
pub(crate) use control::{Control, as_config};
pub(crate) use options::{FileOption, Tool};
pub(crate) use origin::{Origin, SourceFile};
pub use space::{ControlSet, ControlSpace};
