//! Workers on other machines, or on this one's GPUs: the protocol, the ways to start one, and a pool of them.
//! It knows nothing of what they are asked to do.

mod bundle;
mod connection;
mod launcher;
mod pool;
mod protocol;
mod remote_worker;
mod roster;
mod serve;
mod slurm;
mod store;
mod supervisor;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::tune_program;
use crate::target::GpuName;
pub(crate) use bundle::Bundle;
pub(crate) use launcher::{Launcher, check_modal};
pub(crate) use pool::Pool;
pub(crate) use protocol::{Hello, decode, encode, from_base64, to_base64};
pub(crate) use remote_worker::RemoteWorker;
pub(crate) use serve::{Caller, serve};

const MOST_WORKERS: usize = 1024;
const LONGEST_SANDBOX: Duration = Duration::from_secs(24 * 3600);

/// Workers on which to [tune](crate::Tuner::workers), or to [search](Self::search) with a command, as `--remote` does. A
/// machine that lacks `tune` is sent the one on this `PATH`, which has to be of this library's release.
///
/// ```no_run
/// use warptune::{Parameter, Remote, Search, Space};
///
/// let space = Space::builder().parameter(Parameter::range("layers", 1..=16, 1)).build()?;
/// let remote = Remote::new(["slurm=--partition gpu"])?.workers(8).send("data");
/// let result = remote.search(Search::new(space), ["python3", "train.py", "{layers}"], |_event| {})?;
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Remote {
    /// As the user wrote them.
    pub(crate) places: Vec<String>,
    pub(crate) launchers: Vec<Launcher>,
    pub(crate) workers: Option<usize>,
    pub(crate) gpu: Option<GpuName>,
    pub(crate) sent: Vec<PathBuf>,
    pub(crate) is_shared: bool,
    pub(crate) longest_silence: Duration,
    pub(crate) sandbox_limit: Duration,
    pub(crate) run_timeout: Duration,
    /// If a worker with no GPU is of no use, what to tell the user.
    pub(crate) needs_gpu: Option<&'static str>,
    pub(crate) needs_toolkit: bool,
    /// Whether the workers build CUDA programs, and so need several cores.
    pub(crate) compiles: bool,
    /// The `tune` to send along.
    pub(crate) binary: Option<PathBuf>,
}

impl Remote {
    /// Each place is as `--remote` takes it: `ssh://HOST`, `slurm`, `ray`, `modal`, `exec:COMMAND` or `local`.
    pub fn new(places: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let places: Vec<String> = places.into_iter().map(|place| place.as_ref().into()).collect();
        let launchers = places.iter().map(|place| place.parse()).collect::<Result<_>>()?;
        Ok(Self { places, ..Self::of(launchers) })
    }

    pub(crate) fn of(launchers: Vec<Launcher>) -> Self {
        Self {
            places: Vec::new(),
            is_shared: launchers.iter().all(|launcher| *launcher == Launcher::Local),
            launchers,
            needs_gpu: None,
            needs_toolkit: false,
            compiles: false,
            workers: None,
            gpu: None,
            sent: Vec::new(),
            longest_silence: Duration::from_secs(30),
            sandbox_limit: Duration::from_secs(3600),
            run_timeout: Duration::from_secs(60),
            binary: tune_program::find(),
        }
    }

    /// Starts this many in all, in place of one for each GPU of an SSH host or of Ray, and one elsewhere.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Takes only GPUs of this name or architecture, and asks Modal for those.
    pub fn gpu(self, name: &str) -> Result<Self> {
        Ok(Self { gpu: Some(name.parse()?), ..self })
    }

    /// Sends a file or a folder, beside the files that the command names.
    pub fn send(mut self, path: impl Into<PathBuf>) -> Self {
        self.sent.push(path.into());
        self
    }

    /// Sends nothing, since the workers see the current folder at the same path.
    pub fn shared_folder(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Sets the longest that one run of the command may take, in place of a minute.
    pub fn run_timeout(self, run_timeout: Duration) -> Self {
        Self { run_timeout, ..self }
    }

    /// Sets the longest that a Modal sandbox may live, in place of an hour.
    pub fn sandbox_timeout(self, sandbox_limit: Duration) -> Self {
        Self { sandbox_limit, ..self }
    }

    /// The options that take a later command to one such worker.
    pub(crate) fn options(&self) -> Vec<String> {
        let Some(place) = self.places.first() else { return Vec::new() };
        let mut options = vec!["--remote".into(), place.clone()];
        options.extend(self.sent.iter().flat_map(|path| ["--send".into(), path.display().to_string()]));
        let is_said = self.is_shared && self.launchers[0] != Launcher::Local;
        options.extend(is_said.then(|| "--shared-folder".into()));
        options
    }

    /// What was asked to be sent.
    pub(crate) fn bundle(&self) -> Result<Bundle> {
        let mut bundle = Bundle::new(self.is_shared)?;
        self.sent.iter().try_for_each(|path| bundle.add(path)).map(|()| bundle)
    }

    /// For each worker that is asked for.
    fn launcher_of_each(&self) -> impl Iterator<Item = &Launcher> {
        self.launchers.iter().cycle().take(self.workers.unwrap_or(self.launchers.len()))
    }

    fn command(&self, launcher: &Launcher) -> Result<Command> {
        let on_slurm = self.launcher_of_each().filter(|each| matches!(each, Launcher::Slurm(_))).count();
        launcher.command(self.gpu.as_ref(), self.sandbox_limit, on_slurm, self.compiles)
    }

    fn check(&self) -> Result<()> {
        if self.launchers.is_empty() || !(1..=MOST_WORKERS).contains(&self.workers.unwrap_or(1)) {
            let need = format!("a run needs a place for its workers, and from 1 to {MOST_WORKERS} of those");
            return Err(Error::input(need));
        }
        if !(Duration::from_secs(10)..=LONGEST_SANDBOX).contains(&self.sandbox_limit) {
            return Err(Error::input("a sandbox can live from 10 s to 24 h"));
        }
        self.launchers.iter().try_for_each(|launcher| self.command(launcher).map(drop))
    }
}
