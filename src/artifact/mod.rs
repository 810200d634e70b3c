//! What users store: blobs, run folders and exports, and whose each file in those is.

mod acf;
mod blob;
mod export_folder;
mod manifest;
mod merge;
mod origin;
pub(crate) mod run_folder;
mod text_form;
mod winner;

pub(crate) use acf::read_control_files;
pub use blob::Blob;
pub(crate) use blob::{ControlsFile, default_file_name};
pub(crate) use export_folder::write_export;
pub(crate) use merge::merge;
pub(crate) use origin::{CAPTURE_INDEX, Origin, SourceFile};
pub(crate) use winner::{
    Code, Guard, Measured, Shape, SharedVariable, Sharing, Variant, Winner, from_base64, to_base64,
};
