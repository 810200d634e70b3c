//! Processes, files, locks and cancelling.

pub(crate) mod cancel;
pub(crate) mod queue;
pub(crate) mod tune_program;

pub(crate) mod files;

pub(crate) mod disk;
pub(crate) mod process;
