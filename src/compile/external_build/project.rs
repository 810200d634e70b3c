//! A project with a build of its own, driven through the wrappers.
//!
//! The first build shows what is compiled, and candidates are compiled from that, in private and in
//! parallel. The project itself is built only for a candidate that is about to be run.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tempfile::TempDir;

use super::environment::{IGNORE_VARIABLE, Variables, through_hook, through_links};
use super::outputs::{Outputs, archives_below};
use super::recording::{Invocation, Records};
use crate::artifact::Blob;
use crate::compile::{Toolkit, Unit, complaint, shell};
use crate::controls::{Control, Tool};
use crate::error::{Error, ErrorKind, Result};
use crate::search::{Attempt, Failure, Invalid, if_valid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, End, Limits, Output, UserCommand};
use crate::text::{list, tail};

const BLOB: &str = "controls.bin";
/// Names the folder in which PyTorch builds extensions, and the one that it is given.
const TORCH_VARIABLE: &str = "TORCH_EXTENSIONS_DIR";
const TORCH: &str = "torch";
/// What Triton says, up to 3.4, of a ptxas from CUDA 13.
const OLD_TRITON: &str = "Triton only support CUDA 10.0 or higher";

pub(crate) struct ExternalBuild {
    build_command: Option<String>,
    timeout: Duration,
    /// That of the user's commands.
    environment: Variables,
    records: Records,
    state: Mutex<State>,
    /// Written while the project builds, which may remove folders and headers for a while.
    files: RwLock<()>,
    scratch: TempDir,
    /// Locked against other tuners, if anything is built in it. It is last, so that it outlasts the outputs.
    folder: Option<File>,
}

struct State {
    /// The controls that the project is built with now.
    installed: Option<Vec<Control>>,
    outputs: Outputs,
    /// The [sources](Invocation::sources) that each build has to compile.
    sources: Vec<Option<PathBuf>>,
    /// Whether the program calls ptxas in each run, as it does through Triton.
    compiles_when_run: bool,
    /// The program, if it calls nvcc for what is out of date, as it does for a PyTorch extension. A run of it then ends each build.
    builds_when_run: Option<UserCommand>,
}

impl ExternalBuild {
    /// `on_wait` is called once if another tuner is building in this folder.
    pub fn new(
        toolkit: &Toolkit,
        build_command: Option<String>,
        timeout: Duration,
        cancel: &CancelToken,
        on_wait: impl Fn(),
    ) -> Result<Self> {
        let (folder, once) = (File::open(".").ok(), Once::new());
        match folder
            .as_ref()
            .filter(|_| build_command.is_some())
            .map(|folder| files::lock(folder, cancel, || once.call_once(&on_wait)))
        {
            // Closing the folder lets go.
            Some(Ok(held)) => std::mem::forget(held),
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
            // Some file systems have no locks. Another build still shows in the outputs' stamps.
            _ => {}
        }
        let scratch = shell::scratch_folder()?;
        let records = Records::create(scratch.path(), &scratch.path().join(BLOB), true)?;
        let mut environment = through_links(toolkit)?;
        // Each gets a cache of its own, so that no candidate is left in the user's.
        for (name, folder) in [("TRITON_CACHE_DIR", "triton"), (TORCH_VARIABLE, TORCH)] {
            environment.push((name.into(), scratch.path().join(folder).display().to_string()));
        }
        environment.extend([records.variable(), (IGNORE_VARIABLE.into(), "1".into())]);
        let outputs = Outputs::new(build_command.as_deref(), scratch.path())?;
        let state = State {
            installed: None,
            outputs,
            sources: Vec::new(),
            compiles_when_run: false,
            builds_when_run: None,
        };
        let (state, files) = (Mutex::new(state), RwLock::default());
        Ok(Self { build_command, timeout, environment, records, state, files, scratch, folder })
    }

    /// `plain` is the command that runs the program. In its first run, and in a build, it may also call nvcc.
    pub fn command(&self, plain: UserCommand, may_build: bool) -> Result<UserCommand> {
        let may_build = may_build || self.state.lock().builds_when_run.is_some();
        let hook = if may_build { through_hook()? } else { Vec::new() };
        let extension = may_build.then(|| (self.timeout, self.records.sign_of_nvcc()));
        let mut environment = [self.environment.clone(), hook].concat();
        // The extensions that a project's build does not make are others', and stay as the user has them.
        if self.build_command.is_some() && !self.scratch.path().join(TORCH).exists() {
            environment.retain(|(name, _)| name != TORCH_VARIABLE);
        }
        Ok(UserCommand { environment, extension, ..plain })
    }

    /// Builds the project as it is written.
    pub fn first_build(&self, cancel: &CancelToken) -> Result<Vec<Invocation>> {
        let mut state = self.state.lock();
        let here = files::current_folder()?;
        let archives = self.build_command.as_ref().map(|_| archives_below(&here)).unwrap_or_default();
        let mut invocations = self.build(&mut state, &[], cancel).map_err(|failure| {
            failure.fatal(|invalid| Error::input("the project does not build").note(invalid.parts().1))
        })?;
        // A configure step's tests leave neither a source nor an output.
        let is_lasting =
            |call: &Invocation| !call.has_lost_files() || call.outputs().iter().any(|file| file.is_file());
        let has_cuda = |call: &Invocation| self.records.units(call).iter().any(Unit::is_cuda);
        if invocations.iter().any(|call| is_lasting(call) && has_cuda(call)) {
            invocations.retain(is_lasting);
        }
        self.learn(&mut state, &invocations, &archives).map(|()| invocations)
    }

    /// Notes what each later build has to compile again, and what is linked from that.
    fn learn(
        &self,
        state: &mut State,
        invocations: &[Invocation],
        archives: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        let here = files::current_folder()?;
        state.sources.extend(invocations.iter().flat_map(Invocation::sources));
        let folders = invocations.iter().map(|call| call.folder.clone()).chain([here.clone()]).collect();
        state.outputs.add_linked(&self.records.device_code(), &folders, (&here, archives))
    }

    /// What the program compiled in its first run, which was `command`. One that `was_stopped` need not have succeeded.
    pub fn first_run(
        &self,
        command: UserCommand,
        output: &Output,
        was_stopped: bool,
    ) -> Result<Vec<Invocation>> {
        if !output.succeeded() && !was_stopped {
            let error =
                Error::input(format!("the --run command {}", output.end)).note(tail(&output.text(), 10));
            return Err(match output.text().contains(OLD_TRITON) {
                true => error
                    .note("it is given this toolkit's ptxas, and Triton before 3.5 refuses that of CUDA 13")
                    .note("update Triton, or name a CUDA 12 compiler with --nvcc"),
                false => error,
            });
        }
        let (invocations, mut state) = (self.records.collect()?, self.state.lock());
        let (of_nvcc, of_ptxas): (Vec<_>, Vec<_>) =
            invocations.iter().cloned().partition(|it| it.tool == Tool::Nvcc);
        state.compiles_when_run = !of_ptxas.is_empty();
        if !of_nvcc.is_empty() {
            let is_shared =
                of_nvcc.iter().flat_map(Invocation::outputs).any(|it| !it.starts_with(self.scratch.path()));
            let folder = self.folder.as_ref().filter(|_| is_shared && self.build_command.is_none());
            // To wait here would keep the GPU from that other one.
            if folder.is_some_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock))) {
                return Err(Error::failed(
                    "the --run command calls nvcc, and another tune is building in this folder",
                ));
            }
            state.builds_when_run = Some(command);
            state.outputs.add(of_nvcc.iter().flat_map(Invocation::outputs))?;
            // It is not known which archives were there before, so all count as that.
            self.learn(&mut state, &of_nvcc, &archives_below(&files::current_folder()?))?;
        }
        Ok(invocations)
    }

    /// The compiler that the project uses, and what it compiles.
    pub fn survey(&self, invocations: &[Invocation]) -> Result<(Toolkit, Vec<Unit>)> {
        let mut units: Vec<Unit> = invocations.iter().flat_map(|call| self.records.units(call)).collect();
        units.dedup_by(|a, b| a.is_generated && a.source == b.source);
        let compilers: BTreeSet<&PathBuf> = invocations.iter().map(|invocation| &invocation.nvcc).collect();
        match compilers.first().filter(|_| units.iter().any(Unit::is_cuda)) {
            Some(nvcc) if compilers.len() == 1 => Ok((Toolkit::at(nvcc)?, units)),
            Some(_) => Err(Error::input(format!(
                "the project uses several compilers: {}",
                list(compilers.iter().map(|nvcc| nvcc.display()))
            ))),
            None => Err(Error::input("no CUDA compile went through tune's wrappers, so there is nothing to tune")
                .note("if the project was built already, clean it first")
                .note("a compile is not seen if the build clears its environment, or hands it to sccache or a container")),
        }
    }

    /// Keeps the project from being built, while a private compile reads its files.
    pub fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.files.read()
    }

    /// Builds the project with `controls`, unless that is how it stands.
    pub fn install(&self, controls: &[Control], cancel: &CancelToken) -> Attempt<()> {
        let mut state = self.state.lock();
        if state.installed.as_deref() == Some(controls) {
            return Ok(());
        }
        let _changing = self.files.write();
        let mut compiled: Vec<_> = match self.build(&mut state, controls, cancel) {
            Ok(invocations) => invocations.iter().flat_map(Invocation::sources).collect(),
            // A build that stopped halfway may have left out what the next private compile needs.
            Err(Failure::Invalid(invalid)) => {
                return Err(if_valid(self.build(&mut state, &[], cancel)).map(|_| invalid)?.into());
            }
            Err(error) => return Err(error),
        };
        for source in &state.sources {
            let Some(place) = compiled.iter().position(|again| again == source) else {
                let name = source.as_deref().unwrap_or("a source that it generates".as_ref()).display();
                let why = format!("the build did not compile {name} again, so its object would be stale");
                let advice = "turn off any compiler cache, or make --build start from clean";
                return Err(Error::failed(why).note(advice).into());
            };
            if source.is_none() {
                compiled.swap_remove(place);
            }
        }
        Ok(())
    }

    /// To be called after each run. It fails if something else has built the project since we did, or if a program that
    /// compiles as it runs has `passed` without doing so.
    pub fn check_run(&self, passed: bool) -> Result<()> {
        let (invocations, mut state) = (self.records.collect()?, self.state.lock());
        let has_called = |tool| invocations.iter().any(|call| call.tool == tool);
        if has_called(Tool::Nvcc) && state.builds_when_run.is_some() {
            state.outputs.add([])?;
        }
        state.outputs.check_unchanged()?;
        if passed && state.compiles_when_run && !has_called(Tool::Ptxas) {
            return Err(Error::failed("the program called ptxas in its first run, but not in a later one, so its code would be stale").note("turn off its own cache of compiled kernels"));
        }
        Ok(())
    }

    fn build(
        &self,
        state: &mut State,
        controls: &[Control],
        cancel: &CancelToken,
    ) -> Attempt<Vec<Invocation>> {
        state.installed = None;
        files::write(&self.scratch.path().join(BLOB), Blob::new(controls.into(), None).to_bytes())?;
        state.outputs.remove();
        if self.build_command.is_none() && state.builds_when_run.is_none() {
            state.installed = Some(controls.into());
            return Ok(Vec::new());
        }
        // Those of the last build are of no more use.
        let _ = (self.records.collect()?, self.records.device_code());
        let output = self.run_build(state.builds_when_run.as_ref(), cancel);
        let invocations = self.records.collect()?;
        state.outputs.add(invocations.iter().flat_map(Invocation::outputs))?;

        let output = output?;
        state.installed = output.succeeded().then(|| controls.into());
        let advice = "allow longer with --compile-timeout";
        Err(Failure::Invalid(match output.end {
            End::Exited(0) => return Ok(invocations),
            end @ End::TimedOut(_) => Invalid::BuildTimeout(format!("the --build command {end}; {advice}")),
            _ => Invalid::Build(complaint(&output)),
        }))
    }

    /// Runs the build's command, and then the `program`. Gives the output of the last, or of one that failed.
    fn run_build(&self, program: Option<&UserCommand>, cancel: &CancelToken) -> Result<Output> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", self.build_command.as_deref().unwrap_or("")]);
        shell.envs(self.environment.clone()).envs(through_hook()?);
        let built = process::run(&mut shell, &Limits::new(self.timeout, cancel))?;
        program
            .filter(|_| built.succeeded())
            .map_or(Ok(built), |program| program.run(&program.limits(cancel)))
    }
}
