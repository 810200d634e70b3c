//! A project with a build of its own, driven through the wrappers.
//!
//! The first build shows what is compiled, and candidates are compiled from that, in private and in
//! parallel. The project itself is built only for a candidate that is about to be run.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;
use std::{env, fs, io};

use tempfile::TempDir;

use super::builder::complaint;
use super::recording::{Invocation, RECORD_VARIABLE};
use super::wrapper::{CONTROLS_VARIABLE, IGNORE_VARIABLE};
use super::{Toolkit, Unit, shell};
use crate::cancel::CancelToken;
use crate::controls::{Blob, Control, Tool};
use crate::error::{Error, Result};
use crate::files;
use crate::process::{self, End, Limits, Output};
use crate::search::Invalid;
use crate::text::{list, tail};
use crate::turns::lock;

pub(crate) struct Tree {
    build_command: Option<String>,
    timeout: Duration,
    /// What makes a build use the wrappers.
    wrapping: Vec<(String, String)>,
    state: Mutex<State>,
    /// Written while the project builds, which may remove folders and headers for a while.
    files: RwLock<()>,
    scratch: TempDir,
}

#[derive(Default)]
struct State {
    /// The controls that the project is built with now.
    installed: Option<Vec<Control>>,
    /// Every file that a wrapper made. A build system sees no reason to make one again under other
    /// controls, so they are removed before each build.
    outputs: BTreeSet<PathBuf>,
    /// The sources that each build has to compile.
    sources: BTreeSet<PathBuf>,
    compiles_when_run: bool,
}

impl Tree {
    pub fn new(toolkit: &Toolkit, build_command: Option<String>, timeout: Duration) -> Result<Self> {
        let this = env::current_exe()
            .map_err(|cause| Error::failed(format!("cannot find the tune program: {cause}")))?;
        let links = links_to(&this)?;
        let text = |path: &Path| path.display().to_string();
        let wrapping = [
            ("PATH", format!("{}:{}", links.display(), env::var("PATH").unwrap_or_default())),
            ("NVCC", text(&links.join("nvcc"))),
            // The real compiler, for the wrappers and for CMake, which needs to know its folder.
            ("CUDACXX", text(toolkit.path())),
            ("CMAKE_CUDA_COMPILER_LAUNCHER", text(&this)),
            ("TRITON_PTXAS_PATH", text(&links.join("ptxas"))),
            ("TRITON_PTXAS_BLACKWELL_PATH", text(&links.join("ptxas"))),
            ("TRITON_ALWAYS_COMPILE", "1".into()),
        ];
        let tree = Self {
            build_command,
            timeout,
            wrapping: wrapping.map(|(name, value)| (name.into(), value)).into(),
            state: Mutex::default(),
            files: RwLock::default(),
            scratch: shell::scratch_folder()?,
        };
        files::create_folder(&tree.records())?;
        Ok(tree)
    }

    fn records(&self) -> PathBuf {
        self.scratch.path().join("records")
    }

    fn blob_path(&self) -> PathBuf {
        self.scratch.path().join("controls.bin")
    }

    /// The environment of the user's commands. Triton gets a cache of its own, so that no candidate
    /// is left in the user's.
    pub fn environment(&self) -> Vec<(String, String)> {
        let private = [
            (CONTROLS_VARIABLE, self.blob_path()),
            (RECORD_VARIABLE, self.records()),
            ("TRITON_CACHE_DIR", self.scratch.path().join("triton")),
        ];
        let private = private.map(|(name, path)| (name.into(), path.display().to_string()));
        [
            &self.wrapping[..],
            &private,
            &[(IGNORE_VARIABLE.into(), "1".into()), ("CCACHE_DISABLE".into(), "1".into())],
        ]
        .concat()
    }

    /// The part of the environment that the user's own command needs in order to apply a blob.
    pub fn lasting_environment(&self) -> Vec<(String, String)> {
        let is_jit = lock(&self.state).compiles_when_run;
        let is_needed = |name: &str| {
            name == "CUDACXX"
                || if name.starts_with("TRITON") { is_jit } else { self.build_command.is_some() }
        };
        self.wrapping.iter().filter(|(name, _)| is_needed(name)).cloned().collect()
    }

    /// Builds the project as it is written.
    pub fn first_build(&self, cancel: &CancelToken) -> Result<Vec<Invocation>> {
        let mut state = lock(&self.state);
        // A run that was killed leaves a candidate's objects behind, and this list of them.
        state
            .outputs
            .extend(files::read_text(&self.list_path()?).unwrap_or_default().lines().map(PathBuf::from));
        let invocations = self
            .build(&mut state, &[], cancel)?
            .map_err(|invalid| Error::input("the project does not build").note(invalid.parts().1))?;
        state.sources = sources_of(&invocations);
        Ok(invocations)
    }

    /// Runs the program once, for the PTX that it compiles as it runs.
    pub fn first_run(&self, command: &str, limits: &Limits) -> Result<Vec<Invocation>> {
        let output = self.shell(command, limits)?;
        if !output.succeeded() {
            return Err(
                Error::input(format!("the --run command {}", output.end)).note(tail(&output.text(), 10))
            );
        }
        let invocations = Invocation::collect(&self.records())?;
        if invocations.iter().any(|invocation| invocation.tool == Tool::Nvcc) {
            return Err(Error::input("the --run command calls nvcc")
                .note("put the building into --build, and only the running into --run"));
        }
        lock(&self.state).compiles_when_run = !invocations.is_empty();
        Ok(invocations)
    }

    /// The compiler that the project uses, and what it compiles.
    pub fn survey(invocations: &[Invocation]) -> Result<(Toolkit, Vec<Unit>)> {
        let mut units: Vec<Unit> = invocations.iter().flat_map(Invocation::units).collect();
        units.dedup_by(|a, b| a.is_generated && a.source == b.source);
        let compilers: BTreeSet<&PathBuf> = invocations.iter().map(|invocation| &invocation.nvcc).collect();
        match compilers.first().filter(|_| units.iter().any(Unit::is_cuda)) {
            Some(nvcc) if compilers.len() == 1 => Ok((Toolkit::at(nvcc)?, units)),
            Some(_) => Err(Error::input(format!(
                "the project uses several compilers: {}",
                list(compilers.iter().map(|nvcc| nvcc.display()))
            ))),
            None => Err(Error::input(
                "no CUDA compile went through tune's wrappers, so there is nothing to tune",
            )
            .note("if the project was built already, clean it first")
            .note("a Makefile has to call `nvcc` from PATH, or $(NVCC)")
            .note("CMake has to be configured within --build, or with -DCMAKE_CUDA_COMPILER_LAUNCHER=tune")),
        }
    }

    /// Keeps the project from being built, while a private compile reads its files.
    pub fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.files.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Builds the project with `controls`, unless that is how it stands.
    pub fn install(&self, controls: &[Control], cancel: &CancelToken) -> Result<Result<(), Invalid>> {
        let mut state = lock(&self.state);
        if state.installed.as_deref() == Some(controls) {
            return Ok(Ok(()));
        }
        let _changing = self.files.write().unwrap_or_else(PoisonError::into_inner);
        let compiled = match self.build(&mut state, controls, cancel)? {
            Ok(invocations) => sources_of(&invocations),
            // A build that stopped halfway may have left out what the next private compile needs.
            Err(invalid) => return self.build(&mut state, &[], cancel).map(|_| Err(invalid)),
        };
        match state.sources.difference(&compiled).next() {
            Some(stale) => Err(Error::failed(format!(
                "the build did not compile {} again, so its object would be stale",
                stale.display()
            ))
            .note("turn off any compiler cache, or make --build start from clean")),
            None => Ok(Ok(())),
        }
    }

    /// Fails if a program that compiles as it runs did not do so in the run that just passed.
    pub fn check_run(&self) -> Result<()> {
        if Invocation::collect(&self.records())?.is_empty() && lock(&self.state).compiles_when_run {
            return Err(Error::failed("the program called ptxas in its first run, but not in a later one, so its code would be stale").note("turn off its own cache of compiled kernels"));
        }
        Ok(())
    }

    fn build(
        &self,
        state: &mut State,
        controls: &[Control],
        cancel: &CancelToken,
    ) -> Result<Result<Vec<Invocation>, Invalid>> {
        state.installed = None;
        files::write(&self.blob_path(), Blob::new(controls.into(), None).to_bytes())?;
        let Some(command) = &self.build_command else {
            state.installed = Some(controls.into());
            return Ok(Ok(Vec::new()));
        };
        remove_all(&state.outputs);
        Invocation::collect(&self.records())?;
        let output = self.shell(command, &Limits::new(self.timeout, cancel));
        let invocations = Invocation::collect(&self.records())?;
        state.outputs.extend(invocations.iter().flat_map(Invocation::outputs));
        let lines: Vec<_> = state.outputs.iter().map(|path| path.to_string_lossy()).collect();
        files::write_atomically(&self.list_path()?, lines.join("\n").as_bytes())?;

        let output = output?;
        state.installed = output.succeeded().then(|| controls.into());
        Ok(match output.end {
            End::Exited(0) => Ok(invocations),
            End::TimedOut(_) => Err(Invalid::BuildTimeout(format!(
                "the --build command {}; allow longer with --compile-timeout",
                output.end
            ))),
            _ => Err(Invalid::Build(complaint(&output))),
        })
    }

    fn shell(&self, command: &str, limits: &Limits) -> Result<Output> {
        process::run(Command::new("/bin/sh").args(["-c", command]).envs(self.environment()), limits)
    }

    /// Where the list of outputs is kept while this project is being tuned.
    fn list_path(&self) -> Result<PathBuf> {
        let folder = files::cache_folder()?.join("projects");
        files::create_folder(&folder)?;
        Ok(folder.join(
            blake3::hash(format!("{:?} {:?}", files::current_folder()?, self.build_command).as_bytes())
                .to_hex()
                .as_str(),
        ))
    }
}

impl Drop for Tree {
    /// Leaves no candidate's object for the user's next build to take as its own.
    fn drop(&mut self) {
        remove_all(&lock(&self.state).outputs);
        let _ = self.list_path().map(fs::remove_file);
    }
}

fn sources_of(invocations: &[Invocation]) -> BTreeSet<PathBuf> {
    invocations
        .iter()
        .flat_map(Invocation::units)
        .filter(|unit| !unit.is_generated)
        .map(|unit| unit.folder.join(unit.source))
        .collect()
}

fn remove_all(outputs: &BTreeSet<PathBuf>) {
    // An output may be a device, as in `-o /dev/null`.
    for output in outputs.iter().filter(|output| output.is_file()) {
        let _ = fs::remove_file(output);
    }
}

/// A folder with links named nvcc and ptxas to `program`. It lasts, since builds remember paths.
fn links_to(program: &Path) -> Result<PathBuf> {
    let folder = files::cache_folder()?
        .join("wrappers")
        .join(&blake3::hash(program.as_os_str().as_encoded_bytes()).to_hex()[..12]);
    files::create_folder(&folder)?;
    for link in [Tool::Nvcc, Tool::Ptxas].map(|tool| folder.join(tool.name())) {
        match symlink(program, &link) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::unwritable(&link, &cause));
            }
            _ => {}
        }
    }
    Ok(folder)
}
