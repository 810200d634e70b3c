//! Where a run's results go. This is settled before the search, so that none is lost after it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::level::Level;
use super::run::Context;
use crate::artifact::run_folder::{JOURNALS, RunFolder, Saved, check_output};
use crate::artifact::{Blob, Origin, Winner, default_file_name};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::search::SearchResult;
use crate::sys::files;
use crate::text::excerpt;
use crate::worker::{Described, Description};

pub(super) struct RunStore {
    winner: PathBuf,
    pub run_folder: RunFolder,
    /// The name of the winner's copy in the run folder.
    copy: String,
    /// What decides the meaning of a score, beyond the conditions that a blob records.
    pub method: Value,
    /// Whether it goes on with a search by whole runs.
    pub goes_on_whole: bool,
    /// Whether it goes on with a run of the first release. That keeps its space, or its trials would be lost: sites cover
    /// every instance of a template, and no macro that whole runs settled is searched again.
    pub is_of_first_release: bool,
}

impl RunStore {
    /// Checks that results can be written and will harm nothing, and that a run can be resumed. Nothing is left on disk.
    pub fn plan(Context { spec, workers, .. }: &Context<'_>, input: &Description) -> Result<Self> {
        if !input.blob.is_empty() {
            return Err(Error::input("a search starts from the program as written, not from a blob")
                .note("add --benchmark-only to measure the blob"));
        } else if input.stem.contains(['/', '\0']) {
            // A worker names the results, and must not be able to put them elsewhere.
            return Err(Error::failed(format!("a worker named the run {}", excerpt(&input.stem))));
        }
        let timed = input.origin.is_timed();
        let copy = default_file_name(&input.stem, timed);
        let winner = spec.output.clone().unwrap_or_else(|| copy.clone().into());
        check_output(&winner, spec.run_dir.as_deref(), || objection(&winner, timed))?;
        let run_folder = RunFolder::plan(spec.run_dir.as_deref(), &input.stem, spec.is_resumed)?;
        let method = json!({
            "--build": spec.build_command,
            "--run": spec.run_command,
            "--time-regex": spec.time_regex,
            "--sum-times": spec.sums_times,
            "--pass-regex": spec.pass_regex,
            "--no-check": spec.no_check,
            "--compare-file": Vec::from_iter(spec.compared_files.iter().map(|path| path.to_string_lossy())),
            "--kernel": spec.kernels,
            "--shape": (!spec.shapes.are_all()).then_some(&spec.shapes),
            "--rtol and --atol": spec.conditions.tolerance,
            "--cold-cache": spec.conditions.cold_cache,
            "the job": if let Described::Job { digest } = &input.input { Some(digest) } else { None },
        });
        let mut store =
            Self { winner, run_folder, copy, method, goes_on_whole: false, is_of_first_release: false };
        if spec.is_resumed {
            store.check_resumable(&input.origin, &workers.as_sent(store.method.clone()))?;
        }
        Ok(store)
    }

    /// Fails if the run folder holds trials that were measured under other conditions. A journal that the first
    /// release wrote for workers has the method `as_sent` to them.
    fn check_resumable(&mut self, now: &Origin, as_sent: &Value) -> Result<()> {
        let method = &self.method;
        for journal in JOURNALS {
            let Some(earlier) = SearchResult::from_stopped(&self.run_dir().join(journal))? else { continue };
            self.goes_on_whole |= journal == JOURNALS[Level::Whole as usize];
            self.is_of_first_release |= earlier.subject["by_instance"] != true;
            let mut differences = match serde_json::from_value::<Origin>(earlier.subject.clone()) {
                Ok(then) if then.objective != now.objective => {
                    vec![format!("the objective: {} then, {} now", then.objective, now.objective)]
                }
                Ok(then) => then.differences(now),
                Err(_) => vec!["it is not the run of a CUDA program".into()],
            };
            let mut options = earlier.subject["method"].as_object().cloned().unwrap_or_default();
            // The first release had no such option.
            options.entry("--shape").or_insert(Value::Null);
            let changed =
                options.iter().filter(|(option, then)| method[option] != **then && as_sent[option] != **then);
            let describe =
                |(option, then)| excerpt(&format!("{option}: {then} then, {} now", method[option]));
            differences.extend(changed.map(describe));
            if !differences.is_empty() {
                let fault = format!("the run in {} cannot be resumed", self.run_dir().display());
                let error = differences.iter().fold(Error::input(fault), Error::note);
                return Err(error.note("leave out --resume to start afresh, in a new folder"));
            }
        }
        Ok(())
    }

    /// Makes the run folder, and gives the path of a journal in it.
    pub fn open(&mut self, level: Level) -> Result<PathBuf> {
        Ok(self.run_folder.open()?.join(JOURNALS[level as usize]))
    }

    pub fn run_dir(&self) -> &Path {
        self.run_folder.path()
    }

    /// What the file for the winner holds now, if that is a sound blob.
    fn earlier(&self) -> Option<Blob> {
        Blob::read(&self.winner).ok()
    }

    /// The lists of controls that have won before.
    pub fn known(&self) -> Vec<Vec<Control>> {
        let Some(earlier) = self.earlier() else { return Vec::new() };
        let of_kernels = earlier.winners().iter().map(|winner| winner.controls.clone());
        earlier
            .each_gpu()
            .map(|it| it.controls().to_vec())
            .chain(of_kernels)
            .filter(|list| !list.is_empty())
            .collect()
    }

    /// Adds it to what the file has for other GPUs, kernels and shapes. The run folder keeps a copy that no other run replaces.
    pub fn save_winner(&self, blob: &Blob, refuted: &[Vec<Control>], log: &Log<'_>) -> Result<Saved> {
        let earlier = self.earlier().unwrap_or_default();
        let is_outdated = |old: &Winner| {
            let same =
                || blob.winners().iter().filter(|new| (&new.kernel, &new.gpu) == (&old.kernel, &old.gpu));
            // A program that compiles as it runs has many kernels of one name.
            let is_only_one = blob.origin().is_some_and(|origin| !origin.is_of_capture());
            is_only_one && same().next().is_some() && same().all(|new| new.original != old.original)
        };
        let (wrong, mut current): (Vec<_>, Vec<_>) =
            earlier.winners().iter().cloned().partition(|old| refuted.contains(&old.controls));
        wrong.iter().for_each(|old| {
            log.warn(format!(
                "the earlier winner for {} has failed in this run, so it is taken out of the blob",
                excerpt(old.name())
            ))
        });
        current.retain(|old| !is_outdated(old));
        let all = [blob.clone().merged_over(earlier.with_winners(current)), blob.clone()];
        let Some(fitting) = all.iter().find(|it| it.fits_in_a_file()) else {
            log.warn(
                "the code of the winners is too large to be saved, so they can be applied only by a build",
            );
            return self.save(&self.copy, Some(&self.winner), &blob.clone().with_winners(Vec::new()));
        };
        self.save(&self.copy, Some(&self.winner), fitting)
    }

    /// Saves a blob that must not take the place of an earlier result.
    pub fn save_aside(&self, name: &str, blob: &Blob) -> Result<PathBuf> {
        self.save(name, None, blob).map(|saved| saved.path)
    }

    fn save(&self, name: &str, output: Option<&Path>, blob: &Blob) -> Result<Saved> {
        let has_other_controls = |bytes: &[u8]| match Blob::from_bytes(bytes) {
            Ok(earlier) => earlier.has_more_than(blob),
            Err(_) => !bytes.is_empty(),
        };

        self.run_folder.save(name, &blob.to_bytes(), output, has_other_controls)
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
