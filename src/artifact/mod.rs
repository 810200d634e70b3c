//! The folders that users keep, and whose each file in them is.

pub(crate) mod manifest;

pub(crate) mod run_folder;
