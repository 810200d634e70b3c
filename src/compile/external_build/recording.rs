//! How the wrappers tell the tuner what a user's own build compiles.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use crate::compile::arguments::DEPENDENCY_MODES;
use crate::compile::build::files_ending;
use crate::compile::{Arguments, Sources, Toolkit, Unit};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::sys::files;

/// Names the folder of the [`Records`].
const VARIABLE: &str = "WARPTUNE_RECORD";
/// A folder among the records that only a tuner makes. It holds copies of the sources, under their whole paths.
const COPIES: &str = "copies";

/// A link among the records to the blob, which a project's own `TUNE_CONTROLS` cannot displace.
const BLOB: &str = "blob";

/// A file among the records that says that nvcc has been called.
const COMPILING: &str = "compiling";

/// The folder in which each wrapper says what it did.
#[derive(Clone)]
pub(crate) struct Records(PathBuf);

/// One call of a wrapper that compiled something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(super) tool: Tool,
    pub(super) nvcc: PathBuf,
    pub(super) folder: PathBuf,
    words: Vec<String>,
    /// Our copy of the input of ptxas, which a JIT compiler removes at once.
    ptx: Option<PathBuf>,
    /// The sources and headers of which there are copies, since a build may generate them and then delete them.
    copied: Vec<PathBuf>,
}

/// Whether CMake is only trying out its compiler, whose output it reads.
pub(crate) fn is_cmake_probe(arguments: &Arguments) -> bool {
    let here = files::current_folder().unwrap_or_default();
    let is_scratch = here.iter().any(|part| part == "CMakeScratch" || part == "CMakeTmp");
    is_scratch || arguments.inputs().any(|input| input.contains("CMakeCUDACompiler"))
}

impl Records {
    pub(super) fn create(parent: &Path, blob: &Path, is_for_tuning: bool) -> Result<Self> {
        let folder = parent.join("records");
        files::create_folder(&folder.join(if is_for_tuning { COPIES } else { "" }))?;
        symlink(blob, folder.join(BLOB)).map_err(|cause| Error::unwritable(&folder, &cause))?;
        Ok(Self(folder))
    }

    /// The blob that takes the place of any that the project names.
    pub fn blob(&self) -> Option<PathBuf> {
        fs::read_link(self.0.join(BLOB)).ok()
    }

    /// Those that a wrapper is to keep, if any.
    pub fn from_environment() -> Option<Self> {
        files::path_from_env(VARIABLE).map(Self)
    }

    pub(super) fn variable(&self) -> (String, String) {
        (VARIABLE.into(), self.0.display().to_string())
    }

    /// It is there from a call of nvcc until the invocations are next collected.
    pub(super) fn sign_of_nvcc(&self) -> PathBuf {
        self.0.join(COMPILING)
    }

    /// Whether the blob is a candidate, whose file will soon be gone.
    pub fn are_for_tuning(&self) -> bool {
        self.0.join(COPIES).exists()
    }

    /// Leaves a record, unless the call only asks a question or preprocesses.
    pub fn add(&self, toolkit: &Toolkit, arguments: &Arguments) -> Result<Option<Invocation>> {
        let asks = arguments.has(&["E", "preprocess", "dryrun"]) || arguments.has(DEPENDENCY_MODES);
        let makes_nothing = arguments.tool() == Tool::Nvcc && asks;
        let Some(input) = arguments.inputs().next().filter(|_| !makes_nothing) else { return Ok(None) };
        let (mut ptx, mut copied) = (None, Vec::new());
        if arguments.tool() == Tool::Ptxas {
            let text = files::read(Path::new(input))?;
            let copy = ptx.insert(self.0.join(format!("{}.ptx", &blake3::hash(&text).to_hex()[..16])));
            files::write_atomically(copy, &text)?;
        } else if self.are_for_tuning() {
            files::write(&self.sign_of_nvcc(), "")?;
            for sources in arguments.sources().flat_map(|source| Sources::read(source.as_ref(), arguments)) {
                copied.extend(sources.names().flat_map(std::path::absolute));
            }
            copied.iter().try_for_each(|file| self.copy(file))?;
        }
        let (nvcc, folder) = (toolkit.path().into(), files::current_folder()?);
        let invocation =
            Invocation { tool: arguments.tool(), nvcc, folder, words: arguments.words(), ptx, copied };
        self.write("json", &invocation).map(|()| Some(invocation))
    }

    /// Keeps the device code of what nvcc has just made, which the build may link and then delete.
    pub fn add_device_code(&self, invocation: &Invocation) -> Result<()> {
        for output in invocation.outputs().iter().filter(|it| invocation.tool == Tool::Nvcc && it.is_file()) {
            let Some(code) = fs::read(output).ok().as_deref().and_then(device_code) else { continue };
            let copy = self.0.join(format!("{}.fatbin", blake3::hash(&code)));
            files::write(&copy, code)?;
            let _ = output.metadata().and_then(|made| File::open(copy)?.set_modified(made.modified()?));
        }
        Ok(())
    }

    /// Takes that code out, each with the time of its output.
    pub(super) fn device_code(&self) -> Vec<(SystemTime, Vec<u8>)> {
        let take = |path: PathBuf| {
            let found = path.metadata().and_then(|about| Ok((about.modified()?, fs::read(&path)?)));
            fs::remove_file(path).and(found).ok()
        };
        files_ending(&self.0, ".fatbin").into_iter().filter_map(take).collect()
    }

    /// Keeps a warning that the caller of ptxas may never show, as Triton does not.
    pub fn add_warning(&self, text: &str) {
        let _ = self.write("warning", &text);
    }

    pub(super) fn warnings(&self) -> Result<BTreeSet<String>> {
        Ok(self.take(".warning")?.into_iter().collect())
    }

    /// Says which of the blob's files a compile read, and which of its sites it found.
    pub fn add_reached<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        self.write("reached", &names.collect::<Vec<_>>())
    }

    fn write(&self, ending: &str, record: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(record)
            .map_err(|cause| Error::failed(format!("cannot record a compile: {cause}")))?;
        files::write_atomically(&self.0.join(format!("{}.{ending}", blake3::hash(&json))), &json)
    }

    fn take<T: serde::de::DeserializeOwned>(&self, ending: &str) -> Result<Vec<T>> {
        let take = |path: PathBuf| {
            let record = serde_json::from_slice(&files::read(&path)?);
            let _ = fs::remove_file(path);
            record.map_err(|cause| Error::failed(format!("cannot read a compile's record: {cause}")))
        };
        files_ending(&self.0, ending).into_iter().map(take).collect()
    }

    /// Takes every invocation out, in an order that does not depend on the build's.
    pub(super) fn collect(&self) -> Result<Vec<Invocation>> {
        let _ = fs::remove_file(self.sign_of_nvcc());
        let mut invocations: Vec<Invocation> = self.take(".json")?;
        invocations.sort_by(|a, b| (&a.ptx, &a.folder, &a.words).cmp(&(&b.ptx, &b.folder, &b.words)));
        Ok(invocations)
    }

    pub(super) fn reached(&self) -> Result<BTreeSet<String>> {
        Ok(self.take::<Vec<String>>(".reached")?.into_iter().flatten().collect())
    }

    fn copy_of(&self, whole_path: &Path) -> PathBuf {
        self.0.join(COPIES).join(whole_path.strip_prefix("/").unwrap_or(whole_path))
    }

    /// The first copy stands, so that no later build changes what candidates are compiled from.
    fn copy(&self, file: &Path) -> Result<()> {
        let copy = self.copy_of(file);
        if copy.exists() {
            return Ok(());
        }
        files::create_folder(files::folder_of(&copy))?;
        files::write(&copy, files::read(file)?)
    }

    /// What an invocation compiled. Where the build has since deleted a file of that, it is read from the copies.
    pub(super) fn units(&self, invocation: &Invocation) -> Vec<Unit> {
        let (arguments, folder) = (invocation.arguments(), &invocation.folder);
        let mut options = arguments.clone();
        options.keep_only_options();
        if let Some(ptx) = &invocation.ptx {
            return vec![Unit::generated(files::folder_of(ptx), ptx, options)];
        }
        if invocation.has_lost_files() {
            let folders = arguments.include_folders().map(|included| self.copy_of(&folder.join(included)));
            let first = folders.map(|copies| format!("-I{}", copies.display()));
            options = Arguments::parse(Tool::Nvcc, first.chain(options.words()));
        }
        let unit = |source: &str| {
            let source = match invocation.has_lost_files() {
                true => self.copy_of(&folder.join(source)).display().to_string(),
                false => source.into(),
            };
            let folder = if folder.is_dir() { folder.clone() } else { self.0.clone() };
            let unit = Unit { folder, source, options: options.clone(), is_generated: false };
            unit.folder.join(&unit.source).is_file().then_some(unit)
        };
        arguments.sources().filter_map(unit).collect()
    }
}

impl Invocation {
    fn arguments(&self) -> Arguments {
        Arguments::parse(self.tool, &self.words)
    }

    pub(super) fn has_lost_files(&self) -> bool {
        self.copied.iter().any(|file| !file.exists())
    }

    /// Each source that nvcc compiled. One that is gone has no path, since it may get another in each build.
    pub(super) fn sources(&self) -> Vec<Option<PathBuf>> {
        let arguments = self.arguments();
        let paths = arguments.sources().filter(|_| self.ptx.is_none()).map(|source| self.folder.join(source));
        paths.map(|path| path.is_file().then_some(path)).collect()
    }

    /// The files that it made.
    pub(super) fn outputs(&self) -> Vec<PathBuf> {
        let arguments = self.arguments();
        if let Some(named) = arguments.output() {
            return vec![self.folder.join(named)];
        }
        if self.tool == Tool::Ptxas || arguments.builds_program() {
            let name = if self.tool == Tool::Ptxas { "elf.o" } else { "a.out" };
            return vec![self.folder.join(arguments.output_folder()).join(name)];
        }
        let ending = ["ptx", "cubin", "fatbin"].into_iter().find(|it| arguments.has(&[it])).unwrap_or("o");
        arguments.sources().map(|source| self.folder.join(arguments.output_for(source, ending))).collect()
    }
}

/// The linker copies this section as it is.
fn device_code(object: &[u8]) -> Option<Vec<u8>> {
    let object = object::File::parse(object).ok()?;
    let section =
        ["__nv_relfatbin", ".nv_fatbin"].into_iter().find_map(|name| object.section_by_name(name))?;
    section.data().ok().filter(|code| !code.is_empty()).map(Into::into)
}
