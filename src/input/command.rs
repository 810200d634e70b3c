//! Capturing the command of `tune -- CMD`, which is then tuned as its capture is, and run again for the proof.

use super::RunSpec;
use crate::capture::{CaptureSpec, Captured, capture};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::measure::LocalCommand;
use crate::sys::cancel::CancelToken;

impl RunSpec {
    /// Captures its command, and becomes the spec for that capture.
    pub fn capture_command<'a>(&mut self, log: &Log<'a>, cancel: &CancelToken) -> Result<LocalCommand<'a>> {
        if self.is_resumed {
            return Err(Error::input("--resume goes back to a capture, and makes none")
                .note("name its folder, which is in warptune-captures, in place of the command"));
        }
        let rules = self.rules()?;
        (self.time_regex, self.pass_regex, self.sums_times) = Default::default();
        self.check_for_capture()?;
        let wanted = CaptureSpec {
            command: &self.command,
            folder: None,
            kernels: &self.kernels,
            time_limit: self.run_timeout(),
        };
        let Captured { capture, command, gpu, recording } = capture(&wanted, log, cancel)?;
        self.sources = vec![capture.folder];
        LocalCommand::new(command, gpu, recording, rules, log)
    }
}
