//! `tune export`

use std::path::PathBuf;
use std::process::ExitCode;

use super::compiler::CompilerOptions;
use super::progress::Progress;
use crate::controls::Blob;
use crate::error::Result;
use crate::report;
use crate::tuner::{self, Tuner};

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
    let blob = Blob::read(&options.blob)?;
    let settings =
        options.compiler.configure(Tuner::new(options.sources))?.cancel_token(super::cancel_on_signals()?);
    let progress = Progress::new(&settings);
    let export = tuner::export(&blob, settings.clone(), &options.out_dir, &|event| progress.show(event))?;
    super::print(&report::export::render(&export))?;
    Ok(ExitCode::SUCCESS)
}
