//! Capturing the command of `tune -- CMD`, which is then tuned as its capture is, and run again for the proof.

use super::RunSpec;
use crate::capture::{CaptureSpec, Captured, capture};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::measure::LocalCommand;
use crate::sys::cancel::CancelToken;

impl RunSpec {
    /// Without what says how the command's output is read, which is done only where the user is.
    fn for_replay(&self) -> Self {
        Self { time_regex: None, pass_regex: None, sums_times: false, ..self.clone() }
    }

    pub fn check_for_command(&self) -> Result<()> {
        self.for_replay().check_for_capture()
    }

    /// Captures its command, and becomes the spec for that capture.
    pub fn capture_command<'a>(&mut self, log: &Log<'a>, cancel: &CancelToken) -> Result<LocalCommand<'a>> {
        if self.is_resumed {
            return Err(Error::input("--resume goes back to a capture, and makes none")
                .note("name its folder, which is in warptune-captures, in place of the command"));
        }
        let rules = self.rules()?;
        self.check_for_command()?;
        *self = self.for_replay();
        let wanted = CaptureSpec {
            command: &self.command,
            folder: None,
            kernels: &self.kernels,
            shapes: &self.shapes,
            time_limit: self.run_timeout(),
        };
        let Captured { capture, command, gpu, recording } = capture(&wanted, log, cancel)?;
        self.sources = vec![capture.folder];
        LocalCommand::new(command, gpu, recording, rules, log)
    }
}
