//! The files that a run leaves beside its journals: result.json, trials.csv and report.html.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::page;
use super::trials::{self, Searched};
use crate::artifact::run_folder::{JOURNALS, PAGE, RESULT, TRIALS, holds_run, manifest};
use crate::error::{Error, ErrorKind, Result};
use crate::search::SearchResult;
use crate::sys::files;

/// Writes all three, or with no search, only the first. `result` is what `--json` prints. That is safe by now, so a failure is only a warning.
pub(crate) fn write(folder: &Path, result: &Value, warn: &dyn Fn(&str)) {
    let write = || manifest(folder)?.write(RESULT, format!("{result:#}\n").as_bytes(), warn);
    if let Err(error) =
        write().and_then(|()| holds_run(folder).then(|| write_again(folder, warn)).transpose())
    {
        warn(&error.to_string());
    }
}

/// The same for a run that ended in an error, as far as that can be done.
pub(crate) fn write_failure(folder: &Path, error: &Error) {
    if error.kind() != ErrorKind::Interrupted && holds_run(folder) {
        write(folder, &serde_json::json!({"verdict": "failed", "error": error.to_string()}), &|_| {});
    }
}

/// Writes the table and the page from what is in the folder, and gives the page's path.
pub(crate) fn write_again(folder: &Path, warn: &dyn Fn(&str)) -> Result<PathBuf> {
    let mut searches = Vec::new();
    // The macros go first, and whole runs last, since they may be what timing in place fell back to.
    for journal in JOURNALS.iter().cycle().skip(1).take(JOURNALS.len()) {
        let name = journal.trim_end_matches(".jsonl");
        let result = SearchResult::from_stopped(&folder.join(journal))?;
        searches.extend(result.map(|result| Searched { name, result }));
    }
    if searches.is_empty() {
        return Err(Error::input(format!("{} holds no run", folder.display()))
            .note("name the folder of one run, such as one of those inside warptune-runs"));
    }
    let mut manifest = manifest(folder)?;
    manifest.write(TRIALS, &trials::table(&searches)?, warn)?;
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
    manifest.write(PAGE, page.as_bytes(), warn)?;
    Ok(folder.join(PAGE))
}
