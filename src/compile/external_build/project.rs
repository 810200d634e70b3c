//! A project with a build of its own, driven through the wrappers.
//!
//! The first build shows what is compiled, and candidates are compiled from that, in private and in
//! parallel. The project itself is built only for a candidate that is about to be run.

use std::collections::BTreeSet;
use std::fs::File;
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
use crate::sys::process::{self, End, Limits, Output};
use crate::text::{list, tail};

const BLOB: &str = "controls.bin";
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
    /// Locked against other tuners. It is last, so that it outlasts the outputs.
    _folder: Option<File>,
}

struct State {
    /// The controls that the project is built with now.
    installed: Option<Vec<Control>>,
    outputs: Outputs,
    /// The [sources](Invocation::sources) that each build has to compile.
    sources: Vec<Option<PathBuf>>,
    compiles_when_run: bool,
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
        let (folder, once) = (File::open(".").ok().filter(|_| build_command.is_some()), Once::new());
        match folder.as_ref().map(|folder| files::lock(folder, cancel, || once.call_once(&on_wait))) {
            // Closing the folder lets go.
            Some(Ok(held)) => std::mem::forget(held),
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
            // Some file systems have no locks. Another build still shows in the outputs' stamps.
            _ => {}
        }
        let scratch = shell::scratch_folder()?;
        let records = Records::create(scratch.path(), &scratch.path().join(BLOB), true)?;
        let mut environment = through_links(toolkit)?;
        // Triton gets a cache of its own, so that no candidate is left in the user's.
        environment.push(("TRITON_CACHE_DIR".into(), scratch.path().join("triton").display().to_string()));
        environment.extend([records.variable(), (IGNORE_VARIABLE.into(), "1".into())]);
        let outputs = Outputs::new(build_command.as_deref(), scratch.path())?;
        let state = State { installed: None, outputs, sources: Vec::new(), compiles_when_run: false };
        let (state, files) = (Mutex::new(state), RwLock::default());
        Ok(Self { build_command, timeout, environment, records, state, files, scratch, _folder: folder })
    }

    /// The environment of the command that runs the program.
    pub fn environment(&self) -> Variables {
        self.environment.clone()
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
        state.sources = invocations.iter().flat_map(Invocation::sources).collect();
        let folders = invocations.iter().map(|call| call.folder.clone()).chain([here.clone()]).collect();
        state.outputs.add_linked(&self.records.device_code(), &folders, (&here, &archives))?;
        Ok(invocations)
    }

    /// Runs the program once, for the PTX that it compiles as it runs.
    pub fn first_run(&self, command: &str, limits: &Limits) -> Result<Vec<Invocation>> {
        let output = self.shell(command, Vec::new(), limits)?;
        if !output.succeeded() {
            let error =
                Error::input(format!("the --run command {}", output.end)).note(tail(&output.text(), 10));
            return Err(match output.text().contains(OLD_TRITON) {
                true => error
                    .note("it is given this toolkit's ptxas, and Triton before 3.5 refuses that of CUDA 13")
                    .note("update Triton, or name a CUDA 12 compiler with --nvcc"),
                false => error,
            });
        }
        let invocations = self.records.collect()?;
        if invocations.iter().any(|invocation| invocation.tool == Tool::Nvcc) {
            return Err(Error::input("the --run command calls nvcc")
                .note("put the building into --build, and only the running into --run"));
        }
        self.state.lock().compiles_when_run = !invocations.is_empty();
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

    /// Fails if something else has built the project since we did.
    pub fn check_build(&self) -> Result<()> {
        self.state.lock().outputs.check_unchanged()
    }

    /// Fails if a program that compiles as it runs did not do so in the run that just passed.
    pub fn check_run(&self) -> Result<()> {
        if self.records.collect()?.is_empty() && self.state.lock().compiles_when_run {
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
        let Some(command) = &self.build_command else {
            state.installed = Some(controls.into());
            return Ok(Vec::new());
        };
        state.outputs.remove();
        // Those of the last build are of no more use.
        let _ = (self.records.collect()?, self.records.device_code());
        let output = self.shell(command, through_hook()?, &Limits::new(self.timeout, cancel));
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

    fn shell(&self, command: &str, more: Variables, limits: &Limits) -> Result<Output> {
        let mut shell = Command::new("/bin/sh");
        process::run(shell.args(["-c", command]).envs(self.environment()).envs(more), limits)
    }
}
