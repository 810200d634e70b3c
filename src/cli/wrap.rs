//! `tune nvcc` and `tune ptxas`, by whichever name they are called.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::this_process::{cancel_on_signals, exit_code};
use crate::compile::{
    Arguments, CONTROLS_VARIABLE, Records, Toolkit, Wrapped, Wrapper, ignores_missing_sites,
};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::gpu::Survey;
use crate::sys::files::path_from_env;
use crate::sys::process::{self, End, Limits};

/// A command line that is meant for a wrapped tool.
pub(super) struct Call<'a> {
    tool: Tool,
    /// The real nvcc, when a build system put us in front of it.
    launched: Option<PathBuf>,
    words: Vec<&'a OsString>,
}

impl<'a> Call<'a> {
    /// Recognises a link named `nvcc ...`, `tune nvcc ...`, and as a launcher `tune /path/nvcc ...`
    /// or `tune nvcc [--apply-controls=FILE] /path/nvcc ...`. Every other word is the tool's, `--help` too.
    pub fn recognise(words: &'a [OsString]) -> Option<Self> {
        let tool_of = |word: &OsString| {
            [Tool::Nvcc, Tool::Ptxas].into_iter().find(|tool| Path::new(word).ends_with(tool.name()))
        };
        let is_compiler = |word: &&OsString| {
            tool_of(word) == Some(Tool::Nvcc) && *word != "nvcc" && Path::new(word).is_file()
        };
        if let Some(tool) = tool_of(words.first()?) {
            return Some(Self { tool, launched: None, words: words[1..].iter().collect() });
        }
        let tool = tool_of(words.get(1)?)?;
        let is_blob = |word: &&OsString| word.to_string_lossy().starts_with("--apply-controls=");
        let launched = words[2..].iter().find(|word| !is_blob(word)).filter(is_compiler);
        let rest =
            words[2..].iter().filter(|word| launched.is_none_or(|launched| !std::ptr::eq(*word, launched)));
        let launched = launched.or(words.get(1).filter(is_compiler)).map(PathBuf::from);
        Some(Self { tool, launched, words: rest.collect() })
    }

    pub fn run(self) -> Result<ExitCode> {
        let words = self.words.iter().map(|word| {
            word.to_str().ok_or_else(|| Error::input(format!("the argument {} is not UTF-8", word.display())))
        });
        let arguments = Arguments::parse(self.tool, words.collect::<Result<Vec<_>>>()?);
        let toolkit = Toolkit::behind(self.launched.as_deref(), Survey::driver_release)?;

        let wrapper = Wrapper {
            toolkit: &toolkit,
            arguments,
            default_controls: path_from_env(CONTROLS_VARIABLE),
            ignore_missing_sites: ignores_missing_sites(),
            records: Records::from_environment(),
        };
        let limits = || Ok(Limits::new(Duration::MAX, &cancel_on_signals()?));
        match wrapper.run(limits, |warning| drop(writeln!(io::stderr(), "tune: warning: {warning}")))? {
            Wrapped::Real(mut command) => Err(process::replace_with(&mut command)),
            Wrapped::Ran(output) => {
                let _ = io::stdout().write_all(output.stdout.as_bytes());
                let _ = io::stderr().write_all(output.stderr.as_bytes());
                match output.end {
                    End::Exited(status) => Ok(exit_code(status)),
                    end => Err(Error::failed(format!("a step of {} {end}", self.tool.name()))),
                }
            }
        }
    }
}
