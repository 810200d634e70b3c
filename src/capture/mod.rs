//! Watching any command at the CUDA driver, and saving some of its launches so that they can be replayed without it.

mod choice;
mod folder;
mod image;
mod launch;
mod memory;
mod picks;
mod process;
mod profile;
mod save;
mod session;

use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::gpu::{GpuAccess, Survey};
use crate::log::Log;
use crate::sys::cancel::CancelToken;
use crate::text::count;
pub(crate) use choice::{KernelShare, choose_tuned, describe_shares, scored};
pub(crate) use folder::{Buffer, Capture, SavedLaunch};
pub(crate) use launch::{Launch, as_ms};
pub(crate) use picks::{Pick, picks};
use profile::Profile;
use session::Session;

/// What the user asks of a capture.
pub(crate) struct CaptureSpec<'a> {
    pub command: &'a [String],
    /// With none, a new one in `warptune-captures`.
    pub folder: Option<&'a Path>,
    /// With none, those that take enough of the time.
    pub kernels: &'a [String],
    /// A command that still runs after this long is stopped.
    pub time_limit: Duration,
}

/// Runs the command once to learn where its time goes, and once more to save the launches that stand for that.
pub(crate) fn capture(spec: &CaptureSpec<'_>, log: &Log<'_>, cancel: &CancelToken) -> Result<Capture> {
    let gpu = Survey::of_this_machine().gpu.map_err(|why| {
        Error::input(format!("a command can be captured only on a GPU, and there is none: {why}"))
    })?;
    let folder = folder::plan(spec.folder, spec.command)?;
    let session = Session { command: spec.command, arch: gpu.arch, time_limit: spec.time_limit };
    let access = GpuAccess::new(Some(&gpu), log.clone())?;

    log.note("Running the command, to see where the GPU's time goes");
    let mut profile = access.alone(0, cancel, || Profile::take(&session, cancel))?;
    if profile.was_stopped {
        let limit = humantime::format_duration(spec.time_limit);
        log.note(format!(
            "It was stopped after {limit}, so the shares are of that time; --run-timeout changes it"
        ));
    }
    let chosen = profile.choose(spec.kernels);
    log.note(describe_shares(&profile.shares));
    let wanted = chosen?;

    log.note(format!("Running it again, to save {}", count(wanted.len(), "launch")));
    let capture =
        access.alone(0, cancel, || save::save(&session, profile, wanted, &folder, &gpu.name, log, cancel))?;
    log.note(format!("The capture is in {}, and holds the program's data", capture.folder.display()));
    Ok(capture)
}
