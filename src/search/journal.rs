//! The record of a search: a header, then a line of JSON for each trial as it finishes.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Direction, Invalid, Search, SearchResult, Trial};
use crate::error::{Error, Result};
use crate::space::Config;
use crate::sys::files;
use crate::text::excerpt;

const FORMAT: &str = "warptune-journal";
const FORMAT_VERSION: u64 = 1;
const NOT_A_JOURNAL: &str = "this is not a warptune journal";
const MOST_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Named {
    name: String,
    direction: Direction,
}

#[derive(Serialize, Deserialize)]
struct Line {
    trial: usize,
    generation: usize,
    params: Config,
    score: Option<f64>,
    /// Only with several objectives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scores: Vec<f64>,
    invalid: Option<Invalid>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    baseline: bool,
    seconds: f64,
    #[serde(default)]
    at: f64,
    details: Map<String, Value>,
}

#[derive(Debug)]
pub(super) struct Journal {
    file: File,
    path: PathBuf,
    /// After a write has failed, a further line would be joined to the part that was written.
    is_broken: bool,
}

impl Drop for Journal {
    /// A child that is being started shares the file for a moment, so closing it may not be enough.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Journal {
    /// Starts a journal, refusing to replace a file. A resumed search goes on with one, and gets its trials.
    pub fn open(path: &Path, search: &Search) -> Result<(Self, Option<SearchResult>)> {
        let unwritable = |cause| Error::unwritable(path, &cause);
        let file = File::options().append(true).create(true).create_new(!search.is_resumed).open(path);
        let mut journal = Self { file: file.map_err(unwritable)?, path: path.into(), is_broken: false };
        if let Err(TryLockError::WouldBlock) = journal.file.try_lock() {
            return Err(Error::input(format!("another run is writing {}", path.display())));
        }
        let (kept, length) = read_whole_lines(path)?;
        journal.file.set_len(length as u64).map_err(unwritable)?;
        if kept.is_some() {
            return Ok((journal, kept));
        }
        let objectives = search.objectives.iter().cloned().map(|(name, direction)| Named { name, direction });
        let settings = json!({
            "seed": search.seed,
            "strategy": search.strategy,
            "evaluations": Some(search.budget()).filter(|budget| *budget < usize::MAX),
            "pool_size": search.pool_size,
            "mutation_rate": search.mutation_rate,
            "eager": search.is_eager,
            "objectives": objectives.collect::<Vec<_>>(),
        });
        journal.append(&json!({"format": FORMAT, "version": FORMAT_VERSION, "search": settings, "subject": search.subject}))?;
        Ok((journal, None))
    }

    pub fn record(&mut self, trial: &Trial, is_baseline: bool) -> Result<()> {
        self.append(&json!(Line {
            trial: trial.index,
            generation: trial.generation,
            params: trial.config.clone(),
            score: trial.scores().first().copied(),
            scores: Some(trial.scores()).filter(|scores| scores.len() > 1).unwrap_or_default().into(),
            invalid: trial.invalid().cloned(),
            baseline: is_baseline,
            seconds: trial.duration.as_secs_f64(),
            at: trial.at.as_secs_f64(),
            details: trial.details.clone(),
        }))
    }

    /// One unbuffered write a line, so that a killed process loses at most the line in hand.
    fn append(&mut self, line: &Value) -> Result<()> {
        let written = match self.is_broken {
            true => Err(std::io::Error::other("an earlier write failed")),
            false => self.file.write_all(format!("{line}\n").as_bytes()),
        };
        self.is_broken = written.is_err();
        written.map_err(|cause| Error::unwritable(&self.path, &cause))
    }
}

/// What the whole lines of a journal hold, if it has any, and how many bytes they are.
fn read_whole_lines(path: &Path) -> Result<(Option<SearchResult>, usize)> {
    let bytes = if path.exists() { files::read_up_to(path, MOST_BYTES)? } else { Vec::new() };
    let Some(end) = memchr::memrchr(b'\n', &bytes) else {
        // Only the start of a header may be written over.
        let is_ours =
            bytes.iter().zip(format!(r#"{{"format":"{FORMAT}""#).bytes()).all(|(held, ours)| *held == ours);
        return if is_ours { Ok((None, 0)) } else { Err(Error::input(NOT_A_JOURNAL).at(path.display())) };
    };
    Ok((Some(SearchResult::parse(path, &String::from_utf8_lossy(&bytes[..=end]))?), end + 1))
}

impl SearchResult {
    /// Reads the trials of a [journal](Search::journal). A last line that was cut short is passed over.
    pub fn from_journal(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(path.as_ref(), &String::from_utf8_lossy(&files::read_up_to(path.as_ref(), MOST_BYTES)?))
    }

    /// The same for a run that may have been stopped before its journal had a header, or was made.
    pub(crate) fn from_stopped(path: &Path) -> Result<Option<Self>> {
        Ok(read_whole_lines(path)?.0)
    }

    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        let fault = |number: usize, cause: String| {
            Error::input(excerpt(&cause)).at(format!("{}:{number}", path.display()))
        };
        let mut lines = (1..).zip(text.split_inclusive('\n'));
        let mut result =
            read_header(lines.next().map_or("", |(_, line)| line)).map_err(|cause| fault(1, cause))?;
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            match serde_json::from_str(line) {
                Err(_) if !line.ends_with('\n') => Ok(()),
                Err(cause) => Err(format!("this is not a trial: {cause}")),
                Ok(line) => add_trial(&mut result, line),
            }
            .map_err(|cause| fault(number, cause))?;
        }
        Ok(result)
    }
}

fn read_header(line: &str) -> Result<SearchResult, String> {
    let header: Value = serde_json::from_str(line).unwrap_or_default();
    if header["format"] != FORMAT {
        return Err(NOT_A_JOURNAL.into());
    }
    if header["version"] != FORMAT_VERSION {
        return Err(format!("the journal has version {}, which needs a later warptune", header["version"]));
    }
    let objectives =
        Vec::<Named>::deserialize(&header["search"]["objectives"]).ok().filter(|all| !all.is_empty());
    let objectives = objectives.ok_or("the journal names no objectives")?;
    let mut result =
        SearchResult::new(objectives.into_iter().map(|named| (named.name, named.direction)).collect());
    result.subject = header["subject"].clone();
    Ok(result)
}

fn add_trial(result: &mut SearchResult, line: Line) -> Result<(), String> {
    let scores = if line.scores.is_empty() { Vec::from_iter(line.score) } else { line.scores };
    if line.invalid.is_none() && scores.len() != result.objectives.len() {
        return Err("the trial does not have a score for each objective".into());
    }
    if result.trial(line.trial).is_some() {
        return Err(format!("trial {} is there twice", line.trial));
    }
    result.baseline = line.baseline.then_some(line.trial).or(result.baseline);
    result.insert(Trial {
        index: line.trial,
        generation: line.generation,
        config: line.params,
        scores: line.invalid.map_or(Ok(scores), Err),
        duration: Duration::try_from_secs_f64(line.seconds).unwrap_or_default(),
        at: Duration::try_from_secs_f64(line.at).unwrap_or_default(),
        details: line.details,
    });
    Ok(())
}
