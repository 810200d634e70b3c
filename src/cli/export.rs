//! `tune export`

use std::path::PathBuf;
use std::process::ExitCode;

use super::compiler::CompilerOptions;
use super::progress::log;
use super::this_process::{cancel_on_signals, print};
use crate::artifact::Blob;
use crate::error::Result;
use crate::export::export;
use crate::report;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The blob, such as reduction_best_config.bin
    blob: PathBuf,
    /// The program's sources [default: those that the blob was tuned for]
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Where to write the options, the patch, the PTX and the cubins
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    #[command(flatten)]
    compiler: CompilerOptions,
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let spec = options.compiler.configure(options.sources)?;
    let blob = Blob::read(&options.blob)?.for_build(spec.arch.as_slice());
    let export = export(&blob, spec, &options.out_dir, &log(), &cancel_on_signals()?)?;
    print(&report::export::render(&export))
}
