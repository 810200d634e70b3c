//! Running one step, or taking its outputs from a cache.

use std::borrow::Cow;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use memchr::memmem;

use super::plan::{Kind, Plan, Step};
use super::{Cache, Compilation, Compiled, Stop};
use crate::sys::files;
use crate::sys::process;

/// Part of every key. Change it when entries or keys change their meaning.
const KEY_VERSION: &str = "warptune-step-1";
/// Stands for the work folder, which is different in every build, in keys and in stored text.
const WORK: &[u8] = b"/warptune-work-folder";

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
        let made = step.outputs.iter().map(|path| {
            fs::read(path).ok().map(|bytes| rename_folder(bytes.into(), work, WORK).into_owned())
        });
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
            let file = folder.join(
                word.rsplit_once('=')
                    .filter(|_| word.starts_with('-'))
                    .map_or(word.as_str(), |(_, value)| value),
            );
            if !step.outputs.contains(&file) {
                add(&contents(&file));
            }
        }
        add(also_reads);
        hasher.finalize()
    }
}

fn contents(file: &Path) -> Vec<u8> {
    if file.is_file() { fs::read(file).unwrap_or_default() } else { Vec::new() }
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
