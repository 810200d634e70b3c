//! nvcc with our `--apply-controls`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Arguments, Toolkit, shell};
use crate::cancel::CancelToken;
use crate::controls::{Blob, ControlsFile, Tool};
use crate::error::{Error, Result};
use crate::process::{self, Limits};
use crate::target::ToolkitVersion;
use crate::text::tail;

/// The first release whose tools have an `--apply-controls` of their own.
const NATIVE_CONTROLS: ToolkitVersion = ToolkitVersion::new(13, 3);

impl Toolkit {
    /// Runs nvcc as `tune nvcc` does, expanding a blob given with `--apply-controls FILE`.
    /// If the build fails or outlasts `timeout`, the error holds the compiler's message.
    pub fn compile(&self, arguments: &[&str], timeout: Duration) -> Result<()> {
        let mut command = self.wrapped(Arguments::parse(Tool::Nvcc, arguments.iter().copied()))?;
        let output = process::run(&mut command, &Limits::new(timeout, &CancelToken::new()))?;
        if output.succeeded() {
            Ok(())
        } else {
            Err(Error::failed(format!("nvcc {}", output.end)).note(tail(&output.text(), 20)))
        }
    }

    /// The real nvcc command for these arguments.
    pub(crate) fn wrapped(&self, mut arguments: Arguments) -> Result<Command> {
        if let Some(blob) = self.take_blob(&mut arguments)? {
            arguments.apply(blob.controls());
        }
        shell::check_paths_in(&arguments)?;
        Ok(self.command(&arguments.words()))
    }

    /// Removes our blob from a command line. Any other controls file stays, for the compiler.
    pub(crate) fn take_blob(&self, arguments: &mut Arguments) -> Result<Option<Blob>> {
        let mut without = arguments.clone();
        let files = without.take_controls_files();
        let mut ours = None;
        for file in &files {
            let path = Path::new(
                file.as_deref().ok_or_else(|| Error::input("--apply-controls needs the name of a file"))?,
            );
            match ControlsFile::read(path)? {
                ControlsFile::Ours(_) if files.len() > 1 => {
                    return Err(Error::input("--apply-controls is given more than once"));
                }
                ControlsFile::Ours(blob) => ours = Some(*blob),
                ControlsFile::Foreign => self.check_foreign(path)?,
            }
        }
        if let Some(blob) = &ours {
            self.check_controls(blob.controls())?;
            *arguments = without;
        }
        Ok(ours)
    }

    fn check_foreign(&self, path: &Path) -> Result<()> {
        if self.version() < NATIVE_CONTROLS {
            return Err(Error::input(format!("{} is not a warptune blob", path.display())).note(format!(
                "NVIDIA's own controls files need CUDA {NATIVE_CONTROLS} or later, and this is CUDA {}",
                self.version()
            )));
        }
        // nvcc hands the name on without quotes.
        if !crate::text::regex!(r"^[\w./+=@%:-]+$").is_match(&path.to_string_lossy()) {
            return Err(Error::input(format!(
                "nvcc cannot safely be given a controls file at {}",
                path.display()
            ))
            .note("use a path of letters, digits and . _ - /"));
        }
        Ok(())
    }
}
