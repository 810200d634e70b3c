//! The record of a search: a header, then a line of JSON for each trial as it finishes.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Trial;
use crate::error::{Error, Result};

const FORMAT_VERSION: u32 = 1;

pub(super) struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    /// Starts a journal, refusing to replace one.
    pub fn create(path: &Path, search: Value, subject: &Value) -> Result<Self> {
        let file = File::create_new(path).map_err(|cause| Error::unwritable(path, &cause))?;
        let mut journal = Self { file, path: path.into() };
        journal.append(&json!({"format": "warptune-journal", "version": FORMAT_VERSION, "search": search, "subject": subject}))?;
        Ok(journal)
    }

    pub fn record(&mut self, trial: &Trial) -> Result<()> {
        self.append(&json!({
            "trial": trial.index,
            "generation": trial.generation,
            "params": trial.config,
            "score": trial.score.as_ref().ok(),
            "invalid": trial.invalid(),
            "seconds": trial.duration.as_secs_f64(),
            "details": trial.details,
        }))
    }

    /// One unbuffered write a line, so that a killed process loses at most the line in hand.
    fn append(&mut self, line: &Value) -> Result<()> {
        self.file
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|cause| Error::unwritable(&self.path, &cause))
    }
}
