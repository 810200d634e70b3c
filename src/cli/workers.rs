//! The options that say where workers are, which several commands share.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::values::{at_least_one, duration};
use crate::error::{Error, Result};
use crate::remote::{Launcher, Remote};
use crate::target::GpuName;
use crate::tuner::{Fetch, Tuner};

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
        let launchers: Vec<Launcher> =
            self.remote.iter().map(|place| place.parse()).collect::<Result<_>>()?;
        Ok((!launchers.is_empty()).then(|| self.at(launchers, gpu)))
    }

    pub fn at(&self, launchers: Vec<Launcher>, gpu: Option<&GpuName>) -> Remote {
        let usual = Remote::of(launchers, env::current_exe().ok());
        Remote {
            workers: self.workers,
            gpu: gpu.cloned(),
            sent: self.send.clone(),
            is_shared: self.shared_folder || usual.is_shared,
            longest_silence: self
                .worker_timeout
                .map_or(usual.longest_silence, |time| time.max(Duration::from_secs(2))),
            sandbox_limit: self.sandbox_timeout.unwrap_or(usual.sandbox_limit),
            ..usual
        }
    }

    /// The words that take a later command to one such worker.
    pub fn words(&self) -> Vec<String> {
        let places = self.remote.iter().take(1).flat_map(|place| ["--remote".into(), place.clone()]);
        let sent = self.send.iter().flat_map(|path| ["--send".into(), path.display().to_string()]);
        places.chain(sent).chain(self.shared_folder.then(|| "--shared-folder".into())).collect()
    }
}

/// Has workers turned away that could not build the program, or if there is `advice` for that case, have no GPU.
pub(super) fn for_cuda(remote: Remote, settings: &Tuner, advice: Option<&'static str>) -> Remote {
    Remote {
        needs_gpu: advice,
        compiles: true,
        needs_toolkit: settings.nvcc.is_none() && settings.fetch == Fetch::Never,
        ..remote
    }
}

/// Modal has to be told which GPU, and a program for one needs it.
pub(super) fn check_gpu_is_named(remote: &Remote) -> Result<()> {
    if remote.gpu.is_none()
        && remote.launchers.iter().any(|launcher| matches!(launcher, Launcher::Modal { .. }))
    {
        return Err(Error::input("--remote modal needs to know which GPU to pay for")
            .note("name one, as in --gpu H100"));
    }
    Ok(())
}

/// This process's arguments, for a worker to read as its own.
pub(super) fn own_words() -> Result<Vec<String>> {
    let word = |word: std::ffi::OsString| {
        word.into_string().map_err(|word| {
            Error::input(format!("the argument {} is not UTF-8, so no worker can get it", word.display()))
        })
    };
    super::plain_words()?.into_iter().skip(1).map(word).collect()
}
