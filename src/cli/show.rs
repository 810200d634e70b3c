//! `tune show`

use std::path::PathBuf;
use std::process::ExitCode;

use super::this_process::print;
use crate::artifact::Blob;
use crate::error::Result;
use crate::report;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The blob, such as reduction_best_config.bin
    blob: PathBuf,
    /// Print it as one JSON object
    #[arg(long)]
    json: bool,
    /// Print its text form, which diffs well and which tune nvcc takes in its place
    #[arg(long, conflicts_with = "json")]
    text: bool,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    let blob = Blob::read(&options.blob)?;
    print(&match options.json {
        true => format!("{:#}", report::json::blob(&blob)),
        false if options.text => blob.to_text(),
        false => report::describe_blob(&blob),
    })
}
