//! `tune run`: building a program through the cache, and running it as its user would.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use object::Object;

use crate::compile::{Product, Project, Sources, lacks_main};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::gpu::{Survey, VISIBLE_DEVICES};
use crate::input::{RunSpec, TuningInput};
use crate::log::Log;
use crate::measure::Goal;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{Attached, End};
use crate::target::{Arch, GpuName};

/// How often a watch looks at the files.
const LOOK_EVERY: Duration = Duration::from_millis(150);

pub(crate) struct Execution {
    /// Its output is where the program is kept, if it is.
    pub spec: RunSpec,
    pub cancel: CancelToken,
    pub gpu: Option<GpuName>,
    pub compile_only: bool,
    /// Where each program that is built is put as well, for a worker to send on.
    pub copy: Option<PathBuf>,
}

/// The GPUs that the program is shown.
pub(crate) struct Placement {
    arch: Option<Arch>,
    visible: Option<String>,
}

/// The program's file goes when this does.
struct Built {
    program: PathBuf,
    _folder: Option<tempfile::TempDir>,
}

impl Execution {
    /// Checks the sources. If this machine has no GPU for the program, that is the error's cause.
    pub fn place(&self) -> Result<Placement> {
        if Project::check_sources(&self.spec.sources)?[0].ends_with(".ptx") {
            return Err(Error::input("a .ptx file is not a program, so it cannot be run"));
        }
        let arch = self.spec.arch.or(self.gpu.as_ref().map(|gpu| gpu.arch));
        if self.compile_only {
            return Ok(Placement { arch, visible: None });
        }
        let survey = Survey::of_this_machine();
        let placement = match (GpuName::asked_for(self.gpu.as_ref(), self.spec.arch)?, &survey.gpu) {
            (Some(wanted), _) => survey
                .matching(&wanted)
                .map(|places| Placement { arch, visible: survey.showing_only(&places) }),
            (None, Ok(_)) => Ok(Placement { arch, visible: None }),
            (None, Err(why)) => Err(Error::input(format!("this machine has no GPU: {why}"))),
        };
        placement.map_err(|error| error.because(Cause::NoGpu))
    }

    /// Gives how the program ended, if it was run. Once it runs, Ctrl-C is its own business, and only `stop` ends it.
    pub fn once(&self, placement: &Placement, log: &Log<'_>, stop: &CancelToken) -> Result<Option<End>> {
        let built = self.build(placement, log)?;
        let Some(mut program) = self.start(&built, placement)? else { return Ok(None) };
        loop {
            match program.wait(LOOK_EVERY) {
                None => stop.check()?,
                end => return Ok(end),
            }
        }
    }

    /// Builds and runs again whenever a file changes, until it is cancelled.
    pub fn watch(&self, placement: &Placement, log: &Log<'_>) -> Error {
        const WAITING: &str = "waiting for a change";
        // No edit would mend these.
        let toolkit = self.spec.toolkit(Survey::driver_release(), log, &self.cancel);
        let is_sound = toolkit.and_then(|it| placement.arch.map_or(Ok(()), |arch| it.check_arch(arch)));
        if let Err(error) = is_sound.and_then(|()| self.check_output()) {
            return error;
        }
        loop {
            let seen = self.look();
            let started =
                self.build(placement, log).and_then(|built| Ok((self.start(&built, placement)?, built)));
            let (mut program, _built) = match started {
                Ok((program, built)) => (program, Some(built)),
                Err(error) if error.kind() == ErrorKind::Interrupted => return error,
                Err(error) => {
                    log.note(format!("error: {error}"));
                    (None, None)
                }
            };
            if program.is_none() {
                log.note(format!("Now {WAITING}"));
            }
            // An editor may save in steps, so a change has to hold for one more look.
            let (mut last, mut is_running) = (seen.clone(), program.is_some());
            while !self.cancel.is_cancelled() {
                match program.as_mut().filter(|_| is_running).map(|program| program.wait(LOOK_EVERY)) {
                    Some(Some(end)) => {
                        log.note(format!("It {end}; {WAITING}"));
                        is_running = false;
                    }
                    Some(None) => {}
                    None => std::thread::sleep(LOOK_EVERY),
                }
                let now = self.look();
                if std::mem::replace(&mut last, now) == last && last != seen {
                    break;
                }
            }
            program.into_iter().for_each(Attached::end_all);
            if let Err(error) = self.cancel.check() {
                return error;
            }
        }
    }

    /// What each source with its headers, and the blob, now hold.
    fn look(&self) -> Vec<Option<blake3::Hash>> {
        let mut options = self.spec.compiler_options().expanded();
        let blobs = options.take_controls_files().into_iter().flatten();
        let blobs = blobs.map(|blob| files::read(blob.as_ref()).ok().map(|bytes| blake3::hash(&bytes)));
        let sources =
            self.spec.sources.iter().map(|source| Sources::read(source, &options).ok().map(|all| all.hash()));
        sources.chain(blobs).collect()
    }

    fn build(&self, placement: &Placement, log: &Log<'_>) -> Result<Built> {
        let spec = RunSpec { arch: placement.arch, goals: vec![Goal::Spills], ..self.spec.clone() };
        self.check_output()?;
        let input = TuningInput::open(spec, log.clone(), self.cancel.clone())?;
        let describe = |invalid: crate::Invalid| {
            let (kind, detail) = invalid.parts();
            let advice =
                "a kernel with no main can be tuned with a job file, or loaded with the library's Jit";
            let advice = if lacks_main(detail) { advice } else { "" };
            Error::input(format!("the program {kind}")).note(detail).note(advice)
        };
        let build = match &input.blob {
            Some(blob) => input.rebuild(blob, &input.user_files()?, Product::Program)?,
            None => {
                input.builder.build(&[], Product::Program, &self.cancel).map_err(|it| it.fatal(describe))?
            }
        };
        Some(build.warnings()).filter(|text| !text.is_empty()).into_iter().for_each(|text| log.note(text));

        let bytes = files::read_up_to(&build.executable, u64::MAX - 1)?;
        self.copy.iter().try_for_each(|copy| files::write_atomically(copy, &bytes))?;
        if let Some(path) = &self.spec.output {
            self.keep(&bytes, log)?;
            return Ok(Built { program: Path::new(".").join(path), _folder: None });
        }
        let folder = crate::compile::scratch_folder()?;
        let program = folder.path().join(input.stem()?);
        write_program(&program, &bytes).map(|()| Built { program, _folder: Some(folder) })
    }

    /// Fails if the program could not be kept where that is asked for.
    pub fn check_output(&self) -> Result<()> {
        self.spec.output.as_deref().map_or(Ok(()), check_replaceable)
    }

    /// Saves a program that was built, here or elsewhere, if it is to be kept.
    pub fn keep(&self, program: &[u8], log: &Log<'_>) -> Result<()> {
        let Some(path) = &self.spec.output else { return Ok(()) };
        check_replaceable(path).and_then(|()| write_program(path, program))?;
        log.note(format!("The program is {}", path.display()));
        Ok(())
    }

    fn start(&self, built: &Built, placement: &Placement) -> Result<Option<Attached>> {
        let mut command = Command::new(&built.program);
        command.args(&self.spec.workloads()[0]);
        command.envs(placement.visible.iter().map(|value| (VISIBLE_DEVICES, value)));
        (!self.compile_only).then(|| Attached::start(&mut command)).transpose()
    }
}

fn write_program(path: &Path, bytes: &[u8]) -> Result<()> {
    files::replace(path, bytes, Permissions::from_mode(0o777))
}

/// Only an earlier program may be replaced, so that a slip such as `-o kernel.cu` loses nothing.
fn check_replaceable(path: &Path) -> Result<()> {
    let is_program = |bytes: Vec<u8>| {
        let Ok(file) = object::File::parse(&*bytes) else { return false };
        let runs = file.kind() == object::ObjectKind::Executable || file.section_by_name(".interp").is_some();
        runs && file.architecture() != object::Architecture::Unknown
    };
    crate::artifact::run_folder::check_output(path, None, || {
        let is_foreign =
            path.exists() && !(path.is_file() && files::read_up_to(path, u64::MAX - 1).is_ok_and(is_program));
        Ok(is_foreign.then_some("that would replace a file that is not a program"))
    })
}
