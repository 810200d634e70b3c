//! The files that a run leaves beside its journals: result.json, trials.csv and report.html.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{page, trials};
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::run_folder::{JOURNALS, PAGE, RESULT, TRIALS, holds_run};
use crate::search::SearchResult;
use crate::tuner::{Event, Outcome, Tuner};

/// One search of a run, named as its journal is.
pub(super) struct Searched {
    pub name: &'static str,
    pub result: SearchResult,
}

impl Tuner {
    /// Searches, confirms the winner and saves it, telling `observe` how it goes. The run folder gets the
    /// journal and the report.
    pub fn run(&self, observe: impl Fn(Event<'_>) + Sync) -> Result<Outcome> {
        let outcome = crate::tuner::tune(self, &observe, write_failure, None)?;
        let written = outcome
            .search
            .iter()
            .try_for_each(|search| write(&search.run_dir, &super::json::outcome(&outcome)));
        written.unwrap_or_else(|error| observe(Event::Warning(&error.to_string())));
        Ok(outcome)
    }
}

/// Writes all three. `result` is what `--json` prints.
pub(crate) fn write(folder: &Path, result: &Value) -> Result<()> {
    files::write_atomically(&folder.join(RESULT), format!("{result:#}\n").as_bytes())?;
    write_again(folder).map(drop)
}

/// The same for a run that ended in an error, as far as that can be done.
pub(crate) fn write_failure(folder: &Path, error: &Error) {
    if error.kind() != ErrorKind::Interrupted && holds_run(folder) {
        let _ = write(folder, &serde_json::json!({"verdict": "failed", "error": error.to_string()}));
    }
}

/// Writes the table and the page from what is in the folder, and gives the page's path.
pub(crate) fn write_again(folder: &Path) -> Result<PathBuf> {
    let mut searches = Vec::new();
    // The macros go first, and whole runs last, since they may be what timing in place fell back to.
    for journal in JOURNALS.iter().cycle().skip(1).take(JOURNALS.len()) {
        let name = journal.trim_end_matches(".jsonl");
        searches.extend(
            SearchResult::from_stopped(&folder.join(journal))?.map(|result| Searched { name, result }),
        );
    }
    if searches.is_empty() {
        return Err(Error::input(format!("{} holds no run", folder.display()))
            .note("name the folder of one run, such as one of those inside warptune-runs"));
    }
    files::write_atomically(&folder.join(TRIALS), &trials::table(&searches)?)?;
    let path = folder.join(RESULT);
    let damaged = |cause: String| {
        Error::input(format!("{} is not as warptune writes it: {cause}", path.display()))
            .note("move it away to make the report from the journal alone")
    };
    let result = match path.exists().then(|| files::read(&path)).transpose()? {
        Some(bytes) => serde_json::from_slice(&bytes).map_err(|cause| damaged(cause.to_string()))?,
        None => Value::Null,
    };
    let page = page::render(&result, &searches)
        .map_err(|cause| damaged(cause.detail().unwrap_or("a field is amiss").into()))?;
    files::write_atomically(&folder.join(PAGE), page.as_bytes())?;
    Ok(folder.join(PAGE))
}
