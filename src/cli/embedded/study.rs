//! A search whose loop is Python's.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::{Constraint, constrained, record};
use crate::cli::limits::Limits;
use crate::compile::{ControlSet, ControlSpace, Toolkit};
use crate::error::{Error, Result};
use crate::search::{Candidate, Direction, Evaluation, Invalid, Search, Strategy, Study, Trial};
use crate::space::{Config, SpaceBuilder};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    compiler: Option<Compiler>,
    objectives: Vec<(String, Direction)>,
    strategy: Strategy,
    seed: u64,
    evaluations: Option<usize>,
    time_budget: Option<f64>,
    patience: Option<usize>,
    target: Option<f64>,
    start_from: Vec<Config>,
    journal: Option<PathBuf>,
    resume: bool,
}

#[derive(Deserialize)]
struct Compiler {
    release: Option<String>,
    controls: ControlSet,
}

/// A [`Study`] whose candidates go by their indices.
pub struct JsonStudy {
    study: Study,
    out: HashMap<usize, Candidate>,
    controls: Option<ControlSpace>,
}

impl JsonStudy {
    /// `space` is the text of a space file.
    pub fn new(space: &str, constraint: Option<Constraint>, settings: &str) -> Result<Self> {
        let settings: Settings = serde_json::from_value(crate::sys::files::parse_json(settings)?)
            .map_err(|cause| Error::input(format!("a setting of the search is wrong: {cause}")))?;
        let space = constrained(SpaceBuilder::from_json(space)?, constraint);
        let with_controls = |Compiler { release, controls }| {
            let release = release.map_or_else(|| Toolkit::find().map(|it| it.version()), |it| it.parse())?;
            ControlSpace::new(release, controls, space.clone())
        };
        let controls = settings.compiler.map(with_controls).transpose()?;
        let mut search = match &controls {
            Some(controls) => controls.search(),
            None if space.parameters().is_empty() => {
                return Err(Error::input("there is nothing to search: the space has no parameters"));
            }
            None => Search::new(space.build()?),
        };
        let Settings { evaluations, patience, target, .. } = settings;
        let time_budget = settings.time_budget.map(Duration::try_from_secs_f64).transpose();
        let time_budget =
            time_budget.map_err(|_| Error::input("time_budget has to be a number of seconds, 0 or more"))?;
        search = Limits { generations: None, evaluations, time_budget, patience, target }
            .set_on(search)
            .objectives(settings.objectives)
            .strategy(settings.strategy)
            .seed(settings.seed)
            .start_from(settings.start_from)
            .resumed(settings.resume);
        search = settings.journal.into_iter().fold(search, Search::journal);
        Ok(Self { study: search.start()?, out: HashMap::new(), controls })
    }

    /// The next candidate's index, its config, and in a compiler's space its blob as hex.
    pub fn ask(&mut self) -> Option<(usize, String, Option<String>)> {
        let candidate = self.study.ask()?;
        let asked = (candidate.index(), json!(candidate.config()).to_string(), self.hex(candidate.config()));
        self.out.insert(candidate.index(), candidate);
        Some(asked)
    }

    /// Records the scores of a candidate, or why it has none.
    pub fn tell(&mut self, index: usize, scores: Result<Vec<f64>, Invalid>) -> Result<()> {
        let candidate = self.out.remove(&index);
        let candidate =
            candidate.ok_or_else(|| Error::input(format!("candidate {index} was told before")))?;
        self.study.tell(&candidate, Evaluation::from(scores))
    }

    /// Whether the time budget has run out.
    pub fn is_out_of_time(&mut self) -> bool {
        self.study.time_left();
        self.study.result().stop_reason() == crate::search::StopReason::OutOfTime
    }

    /// How many trials there are, and the scores of the best.
    pub fn progress(&self) -> (usize, Option<Vec<f64>>) {
        (self.study.result().trials().len(), self.study.result().best().map(|best| best.scores().into()))
    }

    /// The trials so far, the indices of the best and of the front, and why the search has stopped.
    pub fn result(&self) -> String {
        let result = self.study.result();
        let result = json!({
            "trials": Vec::from_iter(result.trials().iter().map(|trial| self.record(trial))),
            "best": result.best().map(Trial::index),
            "front": Vec::from_iter(result.front().into_iter().map(Trial::index)),
            "stop_reason": result.stop_reason(),
        });
        result.to_string()
    }

    fn hex(&self, config: &Config) -> Option<String> {
        self.controls.as_ref().map(|controls| hex::encode(controls.blob(config).to_bytes()))
    }

    fn record(&self, trial: &Trial) -> serde_json::Value {
        let mut record = record(trial, self.study.result());
        record["hex"] = json!(self.hex(trial.config()));
        record
    }
}
