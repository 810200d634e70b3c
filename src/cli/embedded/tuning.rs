//! A run of `tune`, from its command line, inside another program.

use std::ffi::OsString;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use serde_json::{Value, json};

use super::{Constraint, constrained, record};
use crate::artifact::run_folder::JOURNALS;
use crate::artifact::{Blob, Shape};
use crate::cli::progress::{Lines, Progress};
use crate::cli::{Cli, words};
use crate::compile::{Compiler, JobCompiler};
use crate::error::{Error, Result};
use crate::input::{RunSpec, TuningInput, failed_with_blob};
use crate::job::{Generator, Role};
use crate::log::Log;
use crate::measure::Goal;
use crate::measure::in_place::Launched;
use crate::pipeline::Outcome;
use crate::report;
use crate::search::SearchResult;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::text::shell_line;
use crate::tuner::Tuner;

/// Gives the PTX and the launch for a config as JSON, or else why there is none.
pub type Generate = Box<dyn Fn(&str) -> Result<(String, Shape), String> + Send + Sync>;

/// What a job of Python's has that a job file cannot say. Its outputs are found by running it, and floats may differ by rounding.
#[derive(Default)]
pub struct Kernel {
    /// Beside those of the file.
    pub constraint: Option<Constraint>,
    /// It takes the place of the source and the launch.
    pub generate: Option<Generate>,
    /// A JSON list of the configs to try first.
    pub starts: String,
}

/// All that a run is given.
pub struct Tuning {
    /// The command's arguments.
    pub words: Vec<OsString>,
    /// For a job file.
    pub kernel: Option<Kernel>,
    /// It gets the progress line by line, in place of a bar on standard error.
    pub lines: Option<Lines>,
    /// Ends the run with its best so far.
    pub cancel: CancelToken,
}

/// What a run found.
pub struct Finished {
    /// What `--json` prints, with the `records` of the trials and, for a job, the `launch` of the winner.
    pub json: String,
    /// What is printed without that option.
    pub text: String,
    /// That of a job's winner.
    pub cubin: Vec<u8>,
}

impl Tuning {
    /// Searches, or with `--benchmark-only` measures.
    pub fn run(self) -> Result<Finished> {
        let typed = [vec!["tune".into()], self.words].concat();
        let cli = Cli::try_parse_from(words::normalise(Cli::command(), &typed)?).map_err(|error| {
            let text = error.to_string();
            Error::input(text.trim_start_matches("error: ").split("\nUsage:").next().unwrap_or("").trim_end())
        })?;
        if cli.command.is_some() {
            return Err(Error::input("only a run that tunes can be made from here"));
        }
        let mut spec = RunSpec { command_line: Some(shell_line(&typed)), ..cli.tune.clone().into_spec()? };
        let progress = Progress::new(spec.pool_size, self.lines);
        let is_job = self.kernel.is_some();
        let calls_back =
            self.kernel.as_ref().is_some_and(|it| it.constraint.is_some() || it.generate.is_some());
        self.kernel.into_iter().try_for_each(|kernel| kernel.add_to(&mut spec))?;
        let remote = cli.tune.place_embedded(&spec, calls_back)?;
        let tuner = Tuner { spec, remote, cancel: self.cancel };
        let outcome = cli.tune.finish(&tuner, progress)?;
        cli.tune.check_speedup(&outcome)?;

        let (mut json, mut cubin) = (report::json::outcome(&outcome), Vec::new());
        json["records"] = records(&outcome)?.into();
        if is_job {
            let spec = RunSpec { arch: Some(outcome.origin.arch), ..tuner.spec };
            (json["launch"], cubin) = winner(spec, outcome.blob())?;
        }
        Ok(Finished { json: json.to_string(), text: report::terminal::render(&outcome), cubin })
    }
}

impl Kernel {
    fn add_to(self, spec: &mut RunSpec) -> Result<()> {
        let mut job = spec.read_job()?.ok_or_else(|| Error::input("a kernel needs a job file"))?;
        let has_references = job.arguments.iter().any(|argument| argument.reference.is_some());
        job.undeclared = Some(if has_references { Role::Scratch } else { Role::Output });
        job.space.0 = constrained(job.space.0, self.constraint);
        job.generator = self
            .generate
            .map(|generate| Generator::new(move |config| generate(&json!(config).to_string()).map(Arc::new)));
        (spec.starts, spec.job) = (files::parse_json(&self.starts)?, Some(job));
        Ok(())
    }
}

fn records(outcome: &Outcome) -> Result<Vec<Value>> {
    let mut records = Vec::new();
    for journal in outcome.search.iter().flat_map(|search| JOURNALS.map(|name| search.run_dir.join(name))) {
        let Some(result) = SearchResult::from_stopped(&journal)? else { continue };
        records.extend(result.trials().iter().map(|trial| record(trial, &result)));
    }
    Ok(records)
}

/// How a job's kernel is launched under a blob, and its cubin. It is wanted after an interruption too.
fn winner(spec: RunSpec, blob: &Blob) -> Result<(Value, Vec<u8>)> {
    let spec = RunSpec {
        goals: vec![Goal::Spills],
        energy: None,
        timing: None,
        conditions: Default::default(),
        ..spec
    };
    let input = TuningInput::open(spec, Log::new(|_| {}), CancelToken::new())?;
    let plan = &input.job().ok_or_else(|| Error::input("a kernel needs a job file"))?.plan;
    let compiler = JobCompiler::new(Arc::clone(&input.builder), Arc::clone(plan), input.arch);
    let build = compiler.compile(blob.controls(), 0, &input.cancel).map_err(failed_with_blob)?;
    let launched = Launched::Job(Arc::clone(plan));
    let (code, _) = launched.code(&build).map_err(failed_with_blob)?;
    Ok((json!({"entry": code.mangled, "shape": code.shape}), files::read(code.cubin)?))
}
