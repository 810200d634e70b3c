//! One run of `tune search`: the search, its confirmation and its files.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use super::CommandRunner;
use crate::artifact::run_folder::{JOURNALS, NO_RETRY, RESUME, RunFolder, Saved, check_output};
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::remote::RemoteWorker;
use crate::search::{Direction, Failures, Search, SearchResult, StopReason, Trial};
use crate::space::Config;
use crate::stats::{self, Comparison, Side};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

const BEST_CONFIG: &str = "best_config.json";
const MOST_CONFIRMATIONS: usize = 3;
const UNCONFIRMED: &str = "unconfirmed_config.json";

/// What the user asks of one run.
pub(crate) struct CommandSearch {
    pub search: Search,
    pub runner: CommandRunner,
    /// How many pairs of runs then compare the best with the baseline.
    pub confirm: Option<usize>,
    pub run_folder: RunFolder,
    pub is_resumed: bool,
    pub output: Option<PathBuf>,
    /// Gets the run folder, if the run fails once its search has begun.
    pub on_failure: fn(&Path, &Error),
    pub cancel: CancelToken,
}

pub(crate) struct Findings {
    pub result: SearchResult,
    /// In the first objective, with its sides such that a gain is a speedup above 1.
    pub comparison: Option<Comparison>,
    /// The best, or the baseline if that was not shown to be worse when it was asked for.
    pub winner: Option<Trial>,
    /// Why a confirmation that was asked for gave no comparison.
    pub doubt: Option<String>,
    pub is_interrupted: bool,
    pub duration: Duration,
    pub run_dir: PathBuf,
    /// The file with the best config, and the line that runs it.
    pub saved: Option<(Saved, String)>,
}

impl CommandSearch {
    /// Calls `on_end` when the search is over, and before any confirmation.
    pub fn run(
        mut self,
        observe: impl FnMut(&Trial, &SearchResult),
        on_end: impl FnOnce(),
    ) -> Result<Findings> {
        if let Some(output) = &self.output {
            check_output(output, Some(self.run_folder.path()), || self.objection(output))?;
        }
        self.run_folder.check_free(BEST_CONFIG)?;
        let (run_dir, start) = (self.run_folder.open()?.to_owned(), Instant::now());
        let search = self.search.clone().journal(run_dir.join(JOURNALS[0])).cancel_token(self.cancel.clone());
        let study =
            search.resumed(self.is_resumed).subject(json!({"command": self.runner.words})).prepare()?;
        self.run_folder.hold(&run_dir.join(JOURNALS[0]));
        let (before, result) = (study.elapsed(), self.runner.search(study, observe));
        let duration = before + start.elapsed();
        on_end();
        let record =
            |error: &Error| drop(self.run_folder.restore().map(|()| (self.on_failure)(&run_dir, error)));
        let advise =
            |error: Error| if error.kind() == ErrorKind::Failed { error.note(RESUME) } else { error };
        let result = result.map_err(advise).inspect_err(record)?;

        if result.best().is_none() && result.stop_reason() != StopReason::Cancelled {
            let error = self.nothing_worked(&result);
            return Err(if self.is_resumed { error.note(NO_RETRY) } else { error }).inspect_err(record);
        }
        let (comparison, doubt) = match self.compare(&result) {
            Ok(comparison) => (comparison, None),
            Err(error) => (None, Some(error.to_string()).filter(|_| error.kind() != ErrorKind::Interrupted)),
        };
        let is_interrupted = self.cancel.is_cancelled();
        let is_unproved = self.confirm.is_some()
            && !is_interrupted
            && !comparison.as_ref().is_some_and(Comparison::proves_gain);
        let winner = result.baseline().filter(|_| is_unproved).or(result.best()).cloned();
        let save = |config| Ok::<_, Error>((self.save(config, is_interrupted)?, self.runner.line(config)));
        let saved = winner.as_ref().map(Trial::config).map(save).transpose()?;
        Ok(Findings { result, comparison, winner, doubt, is_interrupted, duration, run_dir, saved })
    }

    /// What a result saved as `output` would harm.
    fn objection(&self, output: &Path) -> Result<Option<&'static str>> {
        let is_ours = |config: Config| config.iter().all(|(name, _)| self.runner.space.has_parameter(name));
        let is_foreign = output.exists()
            && !(output.is_file() && serde_json::from_slice(&files::read(output)?).is_ok_and(is_ours));
        Ok(is_foreign.then_some("that would replace a file that is not a config of this space"))
    }

    /// An interrupted run replaces no earlier result.
    fn save(&self, config: &Config, is_interrupted: bool) -> Result<Saved> {
        let text = format!("{:#}\n", json!(config));
        let (name, output) =
            if is_interrupted { (UNCONFIRMED, None) } else { (BEST_CONFIG, self.output.as_deref()) };
        self.run_folder.save(name, text.as_bytes(), output, |_| true)
    }

    fn nothing_worked(&self, result: &SearchResult) -> Error {
        let failures = Failures::group(result.trials());
        let Some(commonest) = failures.first() else {
            return Error::failed("the time budget ran out before any candidate was scored")
                .note("allow longer with --time-budget");
        };
        let mut error = Error::failed("every candidate failed");
        for group in &failures {
            error = error.note(group.to_string());
            error = group.detail().lines().skip(1).map(|line| format!("  {line}")).fold(error, Error::note);
        }
        let trial = &commonest.first;
        error.note(format!("to repeat trial {}: {}", trial.index(), self.runner.line(trial.config())))
    }

    fn compare(&self, result: &SearchResult) -> Result<Option<Comparison>> {
        let Some((pairs, best)) = self.confirm.zip(result.best()) else { return Ok(None) };
        self.cancel.check()?;
        let unscored = || Error::failed("the search ended before the baseline was scored");
        let baseline = result.baseline().ok_or_else(unscored)?;
        if baseline.index() == best.index() {
            return Ok(None);
        }
        let is_lower_better = result.objectives()[0].1 == Direction::Minimize;
        let score = |worker: Option<&RemoteWorker>, side: Side| {
            let is_baseline = (side == Side::Baseline) == is_lower_better;
            let (name, trial) = if is_baseline { ("baseline", baseline) } else { ("best", best) };
            let fatal = |invalid| Error::failed(format!("when it was run again, the {name} {invalid}"));
            let score = self.runner.run_again(trial, worker, &self.cancel).map_err(|it| it.fatal(fatal))?[0];
            let no_ratio =
                || Error::input(format!("--confirm compares ratios, and the {name} scored {score}"));
            if score > 0.0 { Ok(score) } else { Err(no_ratio()) }
        };
        // Every pair is from one worker, so it all starts again if that is lost.
        for _ in 0..MOST_CONFIRMATIONS {
            let worker = self.runner.pool.as_ref().map(|pool| pool.first(&self.cancel)).transpose()?;
            self.runner.pool.iter().zip(&worker).for_each(|(pool, worker)| pool.keep_only(worker));
            match stats::compare(pairs, 0.0, |side| score(worker.as_deref(), side)) {
                Err(error) if *error.cause() == Cause::WorkerLost => {}
                compared => return compared.map(Some),
            }
        }
        Err(Error::failed(format!("the worker was lost in each of {MOST_CONFIRMATIONS} tries")))
    }
}
