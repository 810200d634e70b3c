//! The options that say where workers are, which several commands share.

use std::path::PathBuf;
use std::time::Duration;

use super::values::{at_least_one, duration};
use crate::error::Result;
use crate::remote::Remote;
use crate::target::GpuName;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Other machines")]
pub(super) struct WorkerOptions {
    /// Where to run: ssh://HOST, slurm[=OPTIONS], ray[=ADDRESS], modal[=IMAGE], exec:COMMAND or local (repeatable)
    #[arg(long, value_name = "PLACE")]
    pub remote: Vec<String>,
    /// How many workers to start in all [default: one for each GPU here, on an SSH host or in Ray; else 1]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub workers: Option<usize>,
    /// A file or folder that workers need, beside the sources and the files that arguments name (repeatable)
    #[arg(long, value_name = "PATH")]
    send: Vec<PathBuf>,
    /// Send nothing: the workers see this folder at the same path
    #[arg(long, conflicts_with = "send")]
    shared_folder: bool,
    /// Replace a worker that has been silent for this long [default: 30]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    worker_timeout: Option<Duration>,
    /// The longest that a Modal sandbox may live [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    sandbox_timeout: Option<Duration>,
}

impl WorkerOptions {
    /// What `--remote` asks for, if it is given.
    pub fn asked(&self, gpu: Option<&GpuName>) -> Result<Option<Remote>> {
        (!self.remote.is_empty()).then(|| Ok(self.adjust(Remote::new(&self.remote)?, gpu))).transpose()
    }

    pub fn adjust(&self, usual: Remote, gpu: Option<&GpuName>) -> Remote {
        Remote {
            workers: self.workers,
            gpu: gpu.cloned(),
            sent: self.send.clone(),
            is_shared: self.shared_folder || usual.is_shared,
            longest_silence: self.worker_timeout.unwrap_or(usual.longest_silence).max(Duration::from_secs(2)),
            sandbox_limit: self.sandbox_timeout.unwrap_or(usual.sandbox_limit),
            ..usual
        }
    }
}
