//! `tune report`

use std::path::PathBuf;
use std::process::ExitCode;

use super::this_process::print;
use crate::error::Result;
use crate::report::folder;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The run's folder, such as one in warptune-runs. The run need not have finished
    #[arg(value_name = "RUN_DIR")]
    folder: PathBuf,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    let page = folder::write_again(&options.folder, &|text| super::progress::log().warn(text))?;
    print(&page.to_string_lossy())
}
