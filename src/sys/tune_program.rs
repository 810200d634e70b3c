//! Finding the `tune` program of this release, which workers and the compiler's wrappers are.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::process::{self, Limits};

/// Requests carry a release's own options and results, so a client and its workers have to be of one release.
pub(crate) const IDENTITY: &str = concat!("warptune worker, protocol 2, release ", env!("CARGO_PKG_VERSION"));

static OWN: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Says that it is this process, and not one that only uses the library.
pub(crate) fn declare_own() {
    OWN.get_or_init(|| env::current_exe().ok());
}

/// Says that it is this file, which came with the library.
pub(crate) fn declare(path: PathBuf) {
    OWN.get_or_init(|| Some(path));
}

/// The one that has been declared.
pub(crate) fn own() -> Option<PathBuf> {
    OWN.get().cloned().flatten()
}

pub(crate) fn find() -> Option<PathBuf> {
    // Other programs have that name too.
    let is_ours = |file: &PathBuf| {
        let answer = process::run(Command::new(file).args(["worker", "--identify"]), &Limits::brief());
        answer.is_ok_and(|output| output.stdout.trim() == IDENTITY)
    };
    OWN.get().cloned().unwrap_or_else(|| which::which_all("tune").into_iter().flatten().find(is_ours))
}
