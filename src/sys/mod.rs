//! Processes, files, locks and cancelling.

pub(crate) mod cancel;
pub(crate) mod disk;
pub(crate) mod files;
pub(crate) mod process;
pub(crate) mod queue;
pub(crate) mod tune_program;
