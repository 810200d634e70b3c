//! The folder that keeps a run's journals and results.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::manifest::{Manifest, OF_RUN, name_for_earlier};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::{regex, shell_line};

const RUNS_FOLDER: &str = "warptune-runs";
/// For a run's only search, for its macros before the rest, and for its search in place.
pub(crate) const JOURNALS: [&str; 3] = ["journal.jsonl", "macros.jsonl", "in-place.jsonl"];

pub(crate) const RESULT: &str = "result.json";
pub(crate) const TRIALS: &str = "trials.csv";
pub(crate) const PAGE: &str = "report.html";
const REPORT: [&str; 3] = [RESULT, TRIALS, PAGE];

pub(crate) const RESUME: &str = "once that is mended, the same command with --resume goes on from here";
pub(crate) const NO_RETRY: &str = "--resume tries no failure again; to do that, start a new run";

pub(crate) struct RunFolder {
    path: PathBuf,
    /// Whether the path is the one to use, whether or not it exists.
    is_settled: bool,
    /// Held open, so that they can be put back if the folder is deleted.
    journals: Vec<(PathBuf, File)>,
}

/// Where a result is, and where the one that it replaced is kept.
#[derive(Clone, Debug)]
pub(crate) struct Saved {
    pub path: PathBuf,
    pub earlier: Option<PathBuf>,
}

impl Saved {
    pub fn warning(&self) -> Option<String> {
        let earlier = self.earlier.as_ref()?;
        Some(format!(
            "{} held an earlier result, which may be the better one, and is kept as {}\n  to go back to it: {}",
            self.path.display(),
            earlier.display(),
            shell_line([Path::new("cp"), earlier, &self.path]),
        ))
    }
}

impl RunFolder {
    /// The folder that was asked for, unless it holds a run, or else a new one. Nothing is made yet.
    /// To `resume`, it may hold a run, and the latest of this `stem` is taken before a new one.
    pub fn plan(asked: Option<&Path>, stem: &str, resume: bool) -> Result<Self> {
        let latest = resume.then(|| latest(stem)).flatten();
        let Some(path) = asked.or(latest.as_deref()) else {
            let now =
                humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
            let path = Path::new(RUNS_FOLDER).join(format!("{stem}-{now}"));
            return Ok(Self { path, is_settled: false, journals: Vec::new() });
        };
        if path.is_file() || !resume && holds_run(path) {
            let what = if path.is_file() { "is a file" } else { "already holds a run" };
            return Err(Error::input(format!("{} {what}", path.display()))
                .note("name a new folder with --run-dir, or go on with a run by adding --resume"));
        }
        let folder = Self { path: path.into(), is_settled: true, journals: Vec::new() };
        REPORT.iter().try_for_each(|name| folder.check_free(name)).map(|()| folder)
    }

    /// Fails if the run would put a file of this name in the place of the user's.
    pub fn check_free(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if holds_run(&self.path) || !Manifest::of(&self.path, OF_RUN).is_users(name) {
            return Ok(());
        }
        Err(Error::input(format!("the run would replace {}", path.display()))
            .note("move it away, or name another folder with --run-dir"))
    }

    /// Makes the folder, if that has not been done.
    pub fn open(&mut self) -> Result<&Path> {
        if std::mem::replace(&mut self.is_settled, true) {
            self.restore()?;
            if holds_run(&self.path) && self.path.join(RESULT).exists() {
                // Programs look for the latest under this name.
                let earlier = self.path.join(format!("earlier_{RESULT}"));
                let _ = fs::rename(&earlier, name_for_earlier(&self.path, RESULT));
                let _ = fs::rename(self.path.join(RESULT), earlier);
            }
            return manifest(&self.path).map(|_| &*self.path);
        }
        files::create_folder(Path::new(RUNS_FOLDER))?;
        // Another run may have started in the same second.
        let name = self.path.display().to_string();
        for attempt in 2.. {
            match fs::create_dir(&self.path) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                    self.path = format!("{name}-{attempt}").into()
                }
                Err(cause) => return Err(Error::unwritable(&self.path, &cause)),
                Ok(()) => break,
            }
        }
        manifest(&self.path).map(|_| &*self.path)
    }

    /// To be called once a search has opened its journal.
    pub fn hold(&mut self, journal: &Path) {
        self.journals.retain(|(path, _)| path != journal);
        self.journals.extend(File::open(journal).map(|file| (journal.into(), file)));
    }

    /// Makes the folder and the journals again, if they were deleted. No search may be writing.
    pub fn restore(&self) -> Result<()> {
        files::create_folder(&self.path)?;
        for (path, held) in self.journals.iter().filter(|(path, _)| !path.exists()) {
            let mut held: &File = held;
            let copy = held.rewind().and_then(|()| io::copy(&mut held, &mut File::create_new(path)?));
            copy.map_err(|cause| Error::unwritable(path, &cause))?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Saves a file in the folder, and as `output` if there is one. What either held is kept in the folder, if it
    /// differs and `is_worth_keeping` says so.
    pub fn save(
        &self,
        name: &str,
        bytes: &[u8],
        output: Option<&Path>,
        is_worth_keeping: impl Fn(&[u8]) -> bool,
    ) -> Result<Saved> {
        let save_as = |path: &Path| {
            let held = path.is_file().then(|| files::read(path)).transpose()?;
            let keep = |held: Vec<u8>| {
                let kept = name_for_earlier(&self.path, name);
                files::write_atomically(&kept, &held).map(|()| kept)
            };
            let earlier =
                held.filter(|held| held != bytes && is_worth_keeping(held)).map(keep).transpose()?;
            files::write_atomically(path, bytes).map(|()| Saved { path: path.into(), earlier })
        };
        let copy = self.restore().and_then(|()| save_as(&self.path.join(name)));
        let Some(output) = output else { return copy };
        match (save_as(output), copy.ok()) {
            // The output may be that very copy.
            (Ok(saved), copy) => Ok(Saved { earlier: saved.earlier.or_else(|| copy?.earlier), ..saved }),
            (Err(error), Some(copy)) => {
                Err(error.note(format!("the result is safe in {}", copy.path.display())))
            }
            (Err(error), None) => Err(error),
        }
    }
}

/// Which of a run folder's files are ours. A run of release 0.1.0 has no manifest, and its report is taken as it is.
pub(crate) fn manifest(folder: &Path) -> Result<Manifest> {
    let mut manifest = Manifest::of(folder, OF_RUN);
    if !manifest.exists() {
        manifest.adopt(if holds_run(folder) { &REPORT } else { &[] })?;
    }
    Ok(manifest)
}

pub(crate) fn holds_run(folder: &Path) -> bool {
    JOURNALS.iter().any(|journal| folder.join(journal).exists())
}

/// Checks that a result can be saved as `output`, which may lie in a `run_dir` that is yet to be made.
/// `objection` says what it would harm, if anything.
pub(crate) fn check_output(
    output: &Path,
    run_dir: Option<&Path>,
    objection: impl FnOnce() -> Result<Option<&'static str>>,
) -> Result<()> {
    let refuse = |why: &str| {
        Error::input(format!("the result cannot be saved as {}: {why}", output.display()))
            .note("name another file with -o")
    };
    if output.is_dir() || output.to_string_lossy().ends_with('/') {
        return Err(refuse("it is a folder"));
    }
    if let Some(why) = objection()? {
        return Err(refuse(why));
    }
    let target = files::link_target(output).map_err(|cause| refuse(&cause.to_string()))?;
    let folder = files::folder_of(&target);
    if run_dir != Some(folder) {
        tempfile::tempfile_in(folder).map_err(|cause| refuse(&cause.kind().to_string()))?;
    } else if JOURNALS.iter().chain(&REPORT).any(|name| target.ends_with(name)) {
        return Err(refuse("the run has a file of that name"));
    }
    Ok(())
}

fn latest(stem: &str) -> Option<PathBuf> {
    let stamp = |entry: &fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let found = regex!(r"^-(\d{8}T\d{6})Z(?:-(\d+))?$").captures(name.strip_prefix(stem)?)?;
        Some((found[1].to_owned(), found.get(2).and_then(|attempt| attempt.as_str().parse::<u32>().ok())))
    };
    let runs =
        fs::read_dir(RUNS_FOLDER).ok()?.flatten().filter_map(|entry| Some((stamp(&entry)?, entry.path())));
    runs.max().map(|(_, path)| path)
}
