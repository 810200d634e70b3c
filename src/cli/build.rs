//! `tune build`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::this_process::{cancel_on_signals, cancel_on_termination, exit_code};
use crate::compile::{Toolkit, build_with_blob};
use crate::error::{Error, Result};
use crate::gpu::Survey;
use crate::sys::process::End;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The blob to apply to all that the command compiles
    #[arg(long, value_name = "FILE")]
    apply_controls: PathBuf,
    /// The compiler to use where the command names none
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// The command, such as make or python3 app.py
    #[arg(trailing_var_arg = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    let toolkit =
        options.nvcc.as_deref().map_or_else(|| Toolkit::search(Survey::driver_release), Toolkit::named)?;
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let (_, stop) = (cancel_on_signals()?, cancel_on_termination()?);
    let warn = |text: &str| super::progress::log().warn(text);
    match build_with_blob(&toolkit, &options.apply_controls, &mut command, &stop, warn)? {
        End::Exited(status) => Ok(exit_code(status)),
        End::Signalled(signal) => Ok(exit_code(128 + signal)),
        end => Err(Error::failed(format!("the command {end}"))),
    }
}
