//! Running one step, or taking its outputs from a cache.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use memchr::memmem;

use super::Cache;
use super::plan::{Kind, Plan, Step};
use crate::compile::{Arguments, Toolkit};
use crate::controls::{Control, Tool};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::sys::process::{self, Limits, Output};

/// Part of every key. Change it when entries or keys change their meaning.
const KEY_VERSION: &str = "warptune-step-1";
/// Stands for the work folder, which is different in every build, in keys and in stored text.
const WORK: &[u8] = b"/warptune-work-folder";

#[derive(Clone, Copy)]
pub(in crate::compile) struct Caches<'a> {
    /// For steps whose every input is in the key.
    pub lasting: Option<&'a Cache>,
    /// For steps that read headers, during one tuning run. Each run preprocesses afresh, and that
    /// is how a changed, new or shadowing header reaches the keys of all later steps.
    pub snapshot: Option<&'a Cache>,
}

/// How many of the steps are run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::compile) enum Until {
    Ptx,
    Cubins,
    Done,
}

/// One command line of nvcc or ptxas, with controls to apply.
#[derive(Clone, Copy)]
pub(in crate::compile) struct Compilation<'a> {
    pub toolkit: &'a Toolkit,
    /// The folder that the command line is relative to.
    pub folder: &'a Path,
    /// An empty folder, which ends up holding every intermediate file.
    pub work: &'a Path,
    /// Those that are flags must be among the arguments already.
    pub controls: &'a [Control],
    pub limits: &'a Limits,
    pub caches: Caches<'a>,
    pub until: Until,
}

/// What a compilation printed and did.
pub(in crate::compile) struct Compiled {
    pub output: Output,
    /// The names of the controls that found their sites.
    pub found: HashSet<String>,
    /// A warning for each of those that would have overruled the kernel's author.
    pub withheld: Vec<String>,
    /// The steps that were really run.
    pub ran: Vec<&'static str>,
    /// The arguments of ptxas, where the plan has that.
    pub assembling: Option<Arguments>,
    pub is_whole_program: bool,
}

impl Compiled {
    fn append(&mut self, stdout: &str, stderr: &str) {
        self.output.stdout += stdout;
        self.output.stderr += stderr;
    }
}

pub(super) enum Stop {
    /// A step failed, as the output shows.
    Failed,
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Compilation<'_> {
    /// Writes out the NVIDIA controls file that is meant for `stage`, and gives its option.
    pub fn control_file(&self, stage: Tool) -> Result<Option<String>> {
        for control in self.controls {
            if let Control::Acf { stage: its, bytes, .. } = control
                && *its == stage
            {
                let path = self.work.join("controls.acf");
                files::write(&path, bytes)?;
                return Ok(Some(format!("--apply-controls={}", path.display())));
            }
        }
        Ok(None)
    }

    pub fn in_place(&self, mut command: Command) -> Command {
        command.current_dir(self.folder).env("TMPDIR", self.work);
        command
    }
}

pub(super) struct StepRunner<'a> {
    pub compilation: &'a Compilation<'a>,
    pub plan: &'a Plan,
    pub compiled: &'a mut Compiled,
}

impl StepRunner<'_> {
    pub fn run(&mut self, step: &Step) -> Result<(), Stop> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &step.line]).envs(self.plan.environment.iter().cloned());
        self.compiled.ran.push(step.kind.name());
        self.run_command(shell)
    }

    pub fn run_command(&mut self, command: Command) -> Result<(), Stop> {
        let output = process::run(&mut self.compilation.in_place(command), self.compilation.limits)?;
        self.compiled.append(&output.stdout, &output.stderr);
        self.compiled.output.end = output.end;
        if output.succeeded() { Ok(()) } else { Err(Stop::Failed) }
    }

    /// Like [`run`](Self::run), through `cache`. `also_reads` is the content of inputs that the step does not name.
    pub fn run_cached(&mut self, step: &Step, cache: Option<&Cache>, also_reads: &[u8]) -> Result<(), Stop> {
        let is_private = !step.outputs.is_empty()
            && step.outputs.iter().all(|output| output.starts_with(self.compilation.work));
        let Some(cache) = cache.filter(|_| is_private) else { return self.run(step) };
        let key = self.key(step, also_reads);
        let turn = cache.turn_for(key);
        let _turn = turn.lock();
        let work = self.compilation.work.as_os_str().as_bytes();

        if let Some([stdout, stderr, contents @ ..]) =
            cache.get(key).as_deref().filter(|parts| parts.len() == 2 + step.outputs.len())
        {
            for (path, bytes) in step.outputs.iter().zip(contents) {
                files::write(path, rename_folder(bytes.into(), WORK, work))?;
            }
            self.compiled.append(&String::from_utf8_lossy(stdout), &String::from_utf8_lossy(stderr));
            return Ok(());
        }
        let before = [self.compiled.output.stdout.len(), self.compiled.output.stderr.len()];
        self.run(step)?;
        let said = [&self.compiled.output.stdout[before[0]..], &self.compiled.output.stderr[before[1]..]]
            .map(|text| Some(text.as_bytes().to_vec()));
        let read = |path| Some(rename_folder(fs::read(path).ok()?.into(), work, WORK).into_owned());
        let made = step.outputs.iter().map(read);
        if let Some(parts) = said.into_iter().chain(made).collect::<Option<Vec<_>>>() {
            cache.put(key, &parts);
        }
        Ok(())
    }

    /// A hash of the tool, its arguments, and the contents of every file that they name.
    fn key(&self, step: &Step, also_reads: &[u8]) -> blake3::Hash {
        let Compilation { toolkit, folder, work, .. } = *self.compilation;
        let mut hasher = blake3::Hasher::new();
        let mut add = |bytes: &[u8]| {
            let bytes = rename_folder(bytes.into(), work.as_os_str().as_bytes(), WORK);
            hasher.update(&bytes.len().to_le_bytes()).update(&bytes);
        };
        let program = self.plan.program(step).and_then(|program| program.canonicalize().ok());
        let stamp = program.as_deref().map(files::stamp);
        add(format!("{KEY_VERSION} {} {stamp:?} {folder:?}", toolkit.build()).as_bytes());

        let mut words = step.words.iter().skip(1);
        while let Some(word) = words.next() {
            // The user's macros reach a plain source only through its preprocessed form, which is
            // in `also_reads`. Leaving them out spares the sources that do not read them.
            if step.kind == Kind::PlainCompile && (word == "-D" || word == "-U") {
                words.next();
                continue;
            }
            add(word.as_bytes());
            let option = word.rsplit_once('=').filter(|_| word.starts_with('-'));
            let file = folder.join(option.map_or(word.as_str(), |(_, value)| value));
            if !step.outputs.contains(&file) {
                add(&if file.is_file() { fs::read(file).unwrap_or_default() } else { Vec::new() });
            }
        }
        add(also_reads);
        hasher.finalize()
    }
}

/// Text with one folder in place of another. Objects are left alone, since their offsets would move.
fn rename_folder<'a>(bytes: Cow<'a, [u8]>, old: &[u8], new: &[u8]) -> Cow<'a, [u8]> {
    if bytes.starts_with(b"\x7fELF") || memmem::find(&bytes, old).is_none() {
        return bytes;
    }
    let (mut renamed, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    for place in memmem::find_iter(&bytes, old) {
        renamed.extend_from_slice(&bytes[copied..place]);
        renamed.extend_from_slice(new);
        copied = place + old.len();
    }
    renamed.extend_from_slice(&bytes[copied..]);
    renamed.into()
}
