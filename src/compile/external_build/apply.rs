//! `tune build`: one run of a user's command with a blob applied to all that it compiles.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::environment::{through_hook, through_links};
use super::recording::Records;
use crate::artifact::Blob;
use crate::compile::{Toolkit, shell};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{Attached, End};
use crate::text::{excerpt, list};

/// The command shares our streams. `warn` hears of whatever part of the blob reached no compile.
pub(crate) fn build_with_blob(
    toolkit: &Toolkit,
    file: &Path,
    command: &mut Command,
    stop: &CancelToken,
    warn: impl Fn(&str),
) -> Result<End> {
    let (blob, scratch) = (Blob::read(file)?, shell::scratch_folder()?);
    let file = std::path::absolute(file).map_err(|cause| Error::unreadable(file, &cause))?;
    let records = Records::create(scratch.path(), &file, false)?;
    command.envs(through_links(toolkit)?).envs(through_hook()?).envs([records.variable()]);
    let mut child = Attached::start(command)?;
    let end = loop {
        match child.wait(Duration::from_millis(50)) {
            Some(end) => break end,
            None => stop.check()?,
        }
    };
    records.warnings()?.iter().for_each(|warning| warn(warning));
    if end != End::Exited(0) || blob.controls().is_empty() {
        return Ok(end);
    }
    const ADVICE: &str = "if that was built earlier without the blob, clean it and run this again";
    if records.collect()?.is_empty() {
        warn(&format!("the command compiled no CUDA code, so the blob was not applied\n  {ADVICE}"));
        return Ok(end);
    }
    let reached = records.reached()?;
    let sources = blob.origin().into_iter().flat_map(|origin| &origin.files).map(|file| file.path.clone());
    // A site that belongs to a source fails that source's compile if it is gone.
    let sites = blob.controls().iter().filter(|control| matches!(control, Control::Site { unit: None, .. }));
    let wanted = sources.filter(|path| path.to_lowercase().ends_with(".cu")).chain(sites.map(Control::name));
    let missed = list(wanted.filter(|name| !reached.contains(name)).map(|name| excerpt(&name)));
    if !missed.is_empty() {
        warn(&format!("the blob was not applied to {missed}, which the command did not compile\n  {ADVICE}"));
    }
    Ok(end)
}
