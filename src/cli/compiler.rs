//! The options that say how sources are built, which several commands share.

use std::path::PathBuf;
use std::time::Duration;

use super::values::{duration, split};
use crate::compile::ignores_missing_sites;
use crate::error::Result;
use crate::input::{Fetch, RunSpec};
use crate::target::{Arch, ToolkitVersion};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Building")]
pub(super) struct CompilerOptions {
    /// The architecture, such as sm_90 or 100a [default: the GPU's, else sm_100]
    #[arg(long)]
    arch: Option<Arch>,
    /// A folder of headers (repeatable)
    #[arg(short = 'I', long = "include-dir", value_name = "DIR")]
    includes: Vec<PathBuf>,
    /// A macro to define in every build (repeatable)
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// More arguments for nvcc, split as a shell would (repeatable). The usual ones, such as -O3, can also stand alone
    #[arg(long, visible_alias = "nvcc-flags", value_name = "OPTIONS", allow_hyphen_values = true)]
    nvcc_options: Vec<String>,
    /// The compiler to use
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// Install nvcc from PyPI if none is found; with =X.Y, install and use that release
    #[arg(long, value_name = "X.Y", num_args = 0..=1, require_equals = true)]
    fetch_toolkit: Option<Option<ToolkitVersion>>,
    /// The longest that one build may take [default: 120]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    compile_timeout: Option<Duration>,
    /// Go on when a blob names a loop, kernel or load that is no longer there
    #[arg(long)]
    ignore_missing_sites: bool,
}

impl CompilerOptions {
    pub fn configure(self, sources: Vec<PathBuf>) -> Result<RunSpec> {
        Ok(RunSpec {
            sources,
            arch: self.arch,
            includes: self.includes,
            defines: self.defines,
            nvcc_options: split("--nvcc-options", &self.nvcc_options)?.concat(),
            nvcc: self.nvcc,
            fetch: self.fetch_toolkit.map_or(Fetch::Never, |it| it.map_or(Fetch::IfMissing, Fetch::Release)),
            compile_timeout: self.compile_timeout,
            ignore_missing_sites: self.ignore_missing_sites || ignores_missing_sites(),
            ..RunSpec::default()
        })
    }
}
