//! Where a run's results go. This is settled before the search, so that none is lost after it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::Tuner;
use crate::controls::{Blob, default_file_name};
use crate::error::{Error, Result};
use crate::files;

const RUNS_FOLDER: &str = "warptune-runs";

/// Which search of a run is meant. Each has a journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    /// Everything, by whole programs.
    Whole,
    /// The macros by whole programs, before the rest is searched in place.
    Macros,
    InPlace,
}

const JOURNALS: [&str; 3] = ["journal.jsonl", "macros.jsonl", "in-place.jsonl"];

pub(super) struct Destination {
    winner: PathBuf,
    run_dir: PathBuf,
    /// The name of the winner's copy in the run folder.
    copy: String,
    /// Whether the run folder is the one to use, whether or not it exists.
    is_settled: bool,
}

impl Destination {
    /// Checks that results can be written and will harm nothing. Nothing is left on disk.
    pub fn plan(settings: &Tuner, stem: &str, timed: bool) -> Result<Self> {
        let copy = default_file_name(stem, timed);
        let winner = settings.output.clone().unwrap_or_else(|| copy.clone().into());
        let refuse = |why: &str| {
            Err(Error::input(format!("the result cannot be saved as {}: {why}", winner.display()))
                .note("name another file with -o"))
        };
        if winner.is_dir() || winner.to_string_lossy().ends_with('/') {
            return refuse("it is a folder");
        }
        if winner.exists() {
            let earlier = if winner.is_file() { Some(files::read(&winner)?) } else { None };
            if !earlier.as_deref().is_some_and(Blob::resembles) {
                return refuse("that would replace a file that is not a blob");
            }
            let earlier = earlier.and_then(|bytes| Blob::from_bytes(&bytes).ok()).unwrap_or_default();
            if !timed && earlier.origin().is_some_and(|origin| origin.is_timed()) {
                return refuse("that would replace a timed result with an untimed one");
            }
        }
        let folder = files::folder_of(&winner);
        if settings.run_dir.as_deref() != Some(folder)
            && let Err(cause) = tempfile::tempfile_in(folder)
        {
            return refuse(&cause.kind().to_string());
        }

        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
        let run_dir =
            settings.run_dir.clone().unwrap_or_else(|| Path::new(RUNS_FOLDER).join(format!("{stem}-{now}")));
        if settings.run_dir.is_some()
            && (JOURNALS.iter().any(|journal| run_dir.join(journal).exists()) || run_dir.is_file())
        {
            let what = if run_dir.is_file() { "is a file" } else { "already holds a run" };
            return Err(Error::input(format!("{} {what}", run_dir.display()))
                .note("name a new folder with --run-dir"));
        }
        Ok(Self { winner, run_dir, copy, is_settled: settings.run_dir.is_some() })
    }

    /// Makes the run folder, and gives the path of a journal in it.
    pub fn open(&mut self, level: Level) -> Result<PathBuf> {
        if std::mem::replace(&mut self.is_settled, true) {
            files::create_folder(&self.run_dir)?;
        } else {
            files::create_folder(Path::new(RUNS_FOLDER))?;
            // Another run may have started in the same second.
            let name = self.run_dir.display().to_string();
            for attempt in 2.. {
                match fs::create_dir(&self.run_dir) {
                    Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                        self.run_dir = format!("{name}-{attempt}").into()
                    }
                    Err(cause) => return Err(Error::unwritable(&self.run_dir, &cause)),
                    Ok(()) => break,
                }
            }
        }
        Ok(self.run_dir.join(JOURNALS[level as usize]))
    }

    pub fn run_dir(&self) -> &Path {
        &self.run_dir
    }

    /// Saves the result. The run folder keeps a copy, which no later run replaces.
    pub fn save_winner(&self, blob: &Blob) -> Result<PathBuf> {
        let copy = self.save_aside(&self.copy, blob)?;
        files::write_atomically(&self.winner, &blob.to_bytes())
            .map_err(|error| error.note(format!("the result is safe in {}", copy.display())))?;
        Ok(self.winner.clone())
    }

    /// Saves a blob that must not take the place of an earlier result.
    pub fn save_aside(&self, name: &str, blob: &Blob) -> Result<PathBuf> {
        let path = self.run_dir.join(name);
        files::write_atomically(&path, &blob.to_bytes())?;
        Ok(path)
    }
}
