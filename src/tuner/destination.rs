//! Where a run's results go. This is settled before the search, so that none is lost after it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Tuner;
use crate::artifact::run_folder::{JOURNALS, RunFolder, Saved, check_output};
use crate::controls::{Blob, Origin, default_file_name};
use crate::error::{Error, Result};
use crate::search::SearchResult;
use crate::sys::files;
use crate::text::excerpt;

/// The best so far of a run that did not end.
pub(super) const UNCONFIRMED: &str = "unconfirmed_config.bin";

/// Which search of a run is meant. Each has a journal.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Level {
    /// Everything, by whole programs.
    Whole,
    /// The macros by whole programs, before the rest is searched in place.
    Macros,
    InPlace,
}

pub(super) struct Destination {
    winner: PathBuf,
    run_folder: RunFolder,
    /// The name of the winner's copy in the run folder.
    copy: String,
}

impl Destination {
    /// Checks that results can be written and will harm nothing, and that a run can be resumed. Nothing is left on disk.
    pub fn plan(settings: &Tuner, stem: &str, origin: &Origin, method: &Value) -> Result<Self> {
        let timed = origin.is_timed();
        let copy = default_file_name(stem, timed);
        let winner = settings.output.clone().unwrap_or_else(|| copy.clone().into());
        check_output(&winner, settings.run_dir.as_deref(), || objection(&winner, timed))?;
        let run_folder = RunFolder::plan(settings.run_dir.as_deref(), stem, settings.is_resumed)?;
        let destination = Self { winner, run_folder, copy };
        if settings.is_resumed {
            destination.check_resumable(origin, method)?;
        }
        Ok(destination)
    }

    /// Fails if the run folder holds trials that were measured under other conditions.
    fn check_resumable(&self, now: &Origin, method: &Value) -> Result<()> {
        for journal in JOURNALS {
            let Some(earlier) = SearchResult::from_stopped(&self.run_dir().join(journal))? else { continue };
            let mut differences = match serde_json::from_value::<Origin>(earlier.subject.clone()) {
                Ok(then) if then.objective != now.objective => {
                    vec![format!("the objective: {} then, {} now", then.objective, now.objective)]
                }
                Ok(then) => then.differences(now),
                Err(_) => vec!["it is not the run of a CUDA program".into()],
            };
            let options = earlier.subject["method"].as_object().into_iter().flatten();
            let changed = options.filter(|(option, then)| method[option] != **then);
            differences
                .extend(changed.map(|(option, then)| {
                    excerpt(&format!("{option}: {then} then, {} now", method[option]))
                }));
            if !differences.is_empty() {
                let error =
                    Error::input(format!("the run in {} cannot be resumed", self.run_dir().display()));
                return Err(differences
                    .iter()
                    .fold(error, Error::note)
                    .note("leave out --resume to start afresh, in a new folder"));
            }
        }
        Ok(())
    }

    /// Makes the run folder, and gives the path of a journal in it.
    pub fn open(&mut self, level: Level) -> Result<PathBuf> {
        Ok(self.run_folder.open()?.join(JOURNALS[level as usize]))
    }

    pub fn run_folder(&mut self) -> &mut RunFolder {
        &mut self.run_folder
    }

    pub fn run_dir(&self) -> &Path {
        self.run_folder.path()
    }

    /// With no name it is the result, of which the run folder keeps a copy that no other run replaces.
    pub fn save(&self, name: Option<&str>, blob: &Blob) -> Result<Saved> {
        let has_other_controls = |bytes: &[u8]| match Blob::from_bytes(bytes) {
            Ok(earlier) => !earlier.controls().is_empty() && earlier.controls() != blob.controls(),
            Err(_) => !bytes.is_empty(),
        };
        let output = name.is_none().then_some(&*self.winner);
        self.run_folder.save(name.unwrap_or(&self.copy), &blob.to_bytes(), output, has_other_controls)
    }
}

/// What a result saved as `winner` would harm.
fn objection(winner: &Path, timed: bool) -> Result<Option<&'static str>> {
    if !winner.exists() {
        return Ok(None);
    }
    let earlier = if winner.is_file() { Some(files::read(winner)?) } else { None };
    if !earlier.as_deref().is_some_and(Blob::resembles) {
        return Ok(Some("that would replace a file that is not a blob"));
    }
    let earlier = earlier.and_then(|bytes| Blob::from_bytes(&bytes).ok()).unwrap_or_default();
    let loses_times = !timed && earlier.origin().is_some_and(|origin| origin.is_timed());
    Ok(loses_times.then_some("that would replace a timed result with an untimed one"))
}
