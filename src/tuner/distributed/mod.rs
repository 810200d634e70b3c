//! A tuning run on several workers.
//!
//! One worker leads: it goes through the whole run, as a local tuner does, but asks its client for each search and
//! to keep each file. The client runs the search and has the journal. The other workers set themselves up for that
//! search, and all of them score candidates. So the client needs no compiler, and any worker can take over the lead.

mod coordinator;
mod files;
mod run_store;
mod worker_session;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::destination::Level;
use super::search_spec::{SearchSpec, Spent};
use crate::controls::{Control, Origin, PortableSpace};
use crate::error::{Error, Result};
use crate::remote::Fault;
pub(crate) use coordinator::Coordinator;
pub(crate) use files::bundle;
pub(super) use run_store::RunStore;
pub(crate) use worker_session::WorkerSession;

/// The kinds of call.
pub(crate) const TUNE: &str = "tune";
pub(crate) const SCORE: &str = "score";

fn check_compiler(own: &str, first: &str) -> Result<()> {
    if own == first {
        return Ok(());
    }
    Err(Error::input(format!("it has nvcc {own}, and the first worker has {first}"))
        .note("they would make different code; give all of them one with --fetch-toolkit=X.Y"))
}

/// What a call to tune holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct TuneRequest {
    /// The client's command line, with its paths as the worker has them.
    pub words: Vec<String>,
    /// As the user typed it.
    pub command_line: Option<String>,
    /// None for the lead.
    stage: Option<Stage>,
}

/// What candidates are measured against, and how.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stage {
    level: Level,
    base: Vec<Control>,
    compiler: String,
}

/// From a worker that is at a request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WorkerMessage {
    Note(String),
    Warning(String),
    /// The request is not stuck, which a worker's own heartbeat does not show.
    Busy,
    /// It can take so many candidates at once.
    Ready(usize),
    /// The rest are the lead's questions.
    Plan {
        stem: String,
        origin: Box<Origin>,
        method: serde_json::Value,
    },
    Search {
        stage: Stage,
        spec: Box<SearchSpec>,
        space: PortableSpace,
        slots: usize,
    },
    /// The winner has no name.
    Save {
        name: Option<String>,
        hex: String,
    },
}

/// The answer to [`WorkerMessage::Search`].
#[derive(Clone, Serialize, Deserialize)]
struct Conclusion {
    journal: String,
    /// The base's score, in the terms of the journal's.
    reference: f64,
    spent: Spent,
    fault: Option<Fault>,
    is_interrupted: bool,
    run_dir: PathBuf,
}

/// What a call to score holds.
#[derive(Serialize, Deserialize)]
struct ScoreRequest {
    index: usize,
    controls: Vec<Control>,
    /// The worker's own baseline counts as this.
    reference: f64,
    /// So far, on any worker.
    best: f64,
}
