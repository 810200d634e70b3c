//! What the Python package calls. Most of what crosses is JSON, in the forms that the command reads and prints.

mod study;
mod tuning;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::artifact::Blob;
use crate::error::Result;
use crate::gpu::Survey;
use crate::input::{Fetch, RunSpec};
use crate::log::Log;
use crate::report;
use crate::search::{SearchResult, Trial};
use crate::space::{Config, SpaceBuilder};
use crate::sys::cancel::CancelToken;
pub use study::JsonStudy;
pub use tuning::{Finished, Generate, Kernel, Tuning};

/// Says whether a config, as JSON, is allowed.
pub type Constraint = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Says where the `tune` program of this release is, for a process that is not that program.
pub fn declare_program(path: PathBuf) {
    crate::sys::tune_program::declare(path);
}

/// The folder in which warptune keeps what it can make again.
pub fn cache_folder() -> Result<PathBuf> {
    crate::sys::files::cache_folder()
}

/// The CUDA release of this `nvcc`, or else of the one that a run would find, or with `fetches` install.
pub fn toolkit_release(nvcc: Option<PathBuf>, fetches: bool) -> Result<String> {
    let spec =
        RunSpec { nvcc, fetch: if fetches { Fetch::IfMissing } else { Fetch::Never }, ..RunSpec::default() };
    Ok(spec.toolkit(Survey::driver_release(), &Log::new(|_| {}), &CancelToken::new())?.version().to_string())
}

/// A blob as `tune show --json` prints it, and as `tune show` does.
pub fn show(path: &Path) -> Result<(String, String)> {
    let blob = Blob::read(path)?;
    Ok((report::json::blob(&blob).to_string(), report::describe_blob(&blob)))
}

fn constrained(space: SpaceBuilder, constraint: Option<Constraint>) -> SpaceBuilder {
    let Some(allows) = constraint else { return space };
    let names = Vec::from_iter(space.parameters().iter().map(|it| it.name.clone()));
    space.constraint_fn(names, move |config: &Config| allows(&json!(config).to_string()))
}

fn record(trial: &Trial, result: &SearchResult) -> Value {
    let scores =
        result.objectives().iter().zip(trial.scores()).map(|((name, _), it)| (name.clone(), json!(it)));
    json!({
        "index": trial.index(),
        "params": trial.config(),
        "scores": serde_json::Map::from_iter(scores),
        "invalid": trial.invalid().map(ToString::to_string),
        "seconds": trial.duration().as_secs_f64(),
        "figures": trial.details.get("figures"),
    })
}
