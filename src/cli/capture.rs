//! `tune capture`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::progress::log;
use super::this_process::{cancel_on_signals, print};
use super::values::duration;
use crate::capture::{CaptureSpec, CountedShapes, ShapePattern, capture};
use crate::error::Result;
use crate::input::RunSpec;
use crate::text::shell_line;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Where to save the capture [default: a new folder in warptune-captures]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// A kernel to save (repeatable) [default: each with 5% of the GPU's time]
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// Save only launches of this shape, such as '*,256' or 64x64,16x16 (repeatable) [default: all]
    #[arg(long, value_name = "GRID,BLOCK")]
    shape: Vec<ShapePattern>,
    /// Stop the command if it still runs after this long [default: 60]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    run_timeout: Option<Duration>,
    /// The command, such as ./app or python3 train.py
    #[arg(trailing_var_arg = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

pub(super) fn run(Options { output, kernel, shape, run_timeout, command }: &Options) -> Result<ExitCode> {
    let time_limit = RunSpec { run_timeout: *run_timeout, ..RunSpec::default() }.run_timeout();
    let spec = CaptureSpec {
        command,
        folder: output.as_deref(),
        kernels: kernel,
        shapes: &CountedShapes(shape.clone()),
        time_limit,
    };
    let folder = capture(&spec, &log(), &cancel_on_signals()?)?.capture.folder;
    print(&format!("To tune it:\n  {}", shell_line(["tune".as_ref(), folder.as_os_str()])))
}
