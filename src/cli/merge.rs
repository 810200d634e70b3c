//! `tune merge`

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::log;
use super::this_process::print;
use crate::artifact::{Blob, merge};
use crate::error::Result;
use crate::text::count;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The blobs. Where two have a winner for one kernel, GPU and shape, the later is kept
    #[arg(required = true, num_args = 2.., value_name = "BLOB")]
    blobs: Vec<PathBuf>,
    /// Where to save the result. It may be one of them
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(super) fn run(Options { blobs, output }: &Options) -> Result<ExitCode> {
    let merged: Blob = merge(blobs, output, &log())?;
    let (winners, gpus) = (count(merged.winners().len(), "winner"), count(merged.each_gpu().count(), "GPU"));
    print(&format!("{} has {winners}, and controls for {gpus}", output.display()))
}
