//! Scoring a config by running the user's command with it.

use std::time::Duration;

use regex::Captures;

use super::{Invocation, Scale};
use crate::error::Result;
use crate::log::Log;
use crate::measure::output::Score;
use crate::remote::{Pool, Remote, RemoteWorker, decode};
use crate::search::{Attempt, Candidate, Evaluation, Objective, SearchResult, Study, Trial};
use crate::space::{Config, Space};
use crate::sys::cancel::CancelToken;
use crate::text::{placeholders, regex, shell_line};

/// A worker that is this much over a run's time limit has stalled.
const STALL_MARGIN: Duration = Duration::from_secs(60);

pub(crate) struct CommandRunner {
    /// The program and its arguments, with their `{NAME}`s.
    pub words: Vec<String>,
    pub space: Space,
    pub objectives: Vec<String>,
    pub timeout: Duration,
    /// With none, the command runs here.
    pub pool: Option<Pool>,
    pub scale: Scale,
}

impl CommandRunner {
    /// Likely slips in the placeholders.
    pub fn warnings(&self) -> Vec<String> {
        let found = self.words.iter().flat_map(|word| placeholders().captures_iter(word));
        let is_slip = |name| regex!(r"^[A-Za-z_][\w.]*$").is_match(name) && !self.space.has_parameter(name);
        let names = found.map(|found| found.extract().1);
        let unknown = names
            .filter(|&[dollar, name]| dollar.is_empty() && is_slip(name))
            .map(|[_, name]| format!("{name} is not a parameter, so {{{name}}} is passed on as it is"));
        let may_go = |word: &str| {
            let mut absent = self.space.parameters().iter().filter(|parameter| parameter.can_be_absent());
            absent.any(|parameter| word == format!("{{{}}}", parameter.name))
        };
        let strands =
            |pair: &&[String]| pair[0].starts_with('-') && !pair[0].contains('=') && may_go(&pair[1]);
        let stranded = self.words.windows(2).filter(strands).map(|pair| {
            format!("{1} can be left out, and {0} would stay; to drop both, write {0}={1}", pair[0], pair[1])
        });
        unknown.chain(stranded).collect()
    }

    /// A parameter that is left out takes its whole argument with it, unless that is a script.
    fn words_for(&self, config: &Config) -> Vec<String> {
        let fill = |word: &String| {
            let mut is_missing = false;
            let filled =
                placeholders().replace_all(word, |found: &Captures<'_>| match config.get(&found[2]) {
                    _ if !found[1].is_empty() => found[0].into(),
                    Some(value) => value.to_string(),
                    None if self.space.has_parameter(&found[2]) => {
                        is_missing = true;
                        String::new()
                    }
                    None => found[0].into(),
                });
            (!is_missing || word.contains(char::is_whitespace)).then(|| filled.into_owned())
        };
        self.words.iter().filter_map(fill).collect()
    }

    /// The shell line that runs `config` as the search did.
    pub fn line(&self, config: &Config) -> String {
        let params = shell_line([serde_json::json!(config).to_string()]);
        format!("TUNE_PARAMS={params} {}", shell_line(self.words_for(config)))
    }

    /// Has the command run on these workers from now on, each with `jobs` runs at once. It waits for the first, so
    /// that time in a queue is not taken from the search.
    pub fn move_to(
        &mut self,
        remote: &Remote,
        jobs: usize,
        log: Log<'static>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let mut bundle = remote.bundle()?;
        let values = self.space.parameters().iter().flat_map(|parameter| parameter.values.iter());
        let words = self.words.iter().map(String::as_str);
        bundle.add_named(words.chain(values.filter_map(|value| value.as_str())))?;
        self.pool.insert(Pool::start(remote, bundle, jobs, log)?).first(cancel).map(drop)
    }

    pub fn search(&self, study: Study, observe: impl FnMut(&Trial, &SearchResult)) -> Result<SearchResult> {
        self.scale.recall(study.result().trials());
        study.run_within(self, || self.pool.as_ref().map_or(usize::MAX, |pool| pool.capacity()[1]), observe)
    }

    /// One run of a trial again, on `worker` if there is one.
    pub fn run_again(
        &self,
        trial: &Trial,
        worker: Option<&RemoteWorker>,
        cancel: &CancelToken,
    ) -> Attempt<Vec<f64>> {
        let scores = self.run(trial.config(), trial.index(), 0, worker, cancel)?;
        self.scale.place(trial.index()).measure(scores)
    }

    /// `slot` numbers the runs that go on here at once.
    fn run(
        &self,
        config: &Config,
        trial: usize,
        slot: usize,
        worker: Option<&RemoteWorker>,
        cancel: &CancelToken,
    ) -> Attempt<Vec<Score>> {
        let words = self.words_for(config);
        let environment = [
            ("TUNE_PARAMS", serde_json::json!(config).to_string()),
            ("TUNE_TRIAL", trial.to_string()),
            ("TUNE_WORKER", worker.map_or(slot, |worker| worker.number - 1).to_string()),
        ];
        let mut invocation = Invocation {
            is_program_tuned: words.first() != self.words.first(),
            words,
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
            objectives: self.objectives.clone(),
            timeout: self.timeout,
        };
        let Some((worker, pool)) = worker.zip(self.pool.as_ref()) else { return invocation.run(cancel) };
        invocation.words.iter_mut().for_each(|word| *word = pool.bundle().translate(word));
        worker.expect_answers_every(self.timeout.saturating_add(STALL_MARGIN));
        Ok(decode(worker.call(Invocation::KIND, invocation, cancel, drop)?)?)
    }
}

impl Objective for CommandRunner {
    fn evaluate(&self, candidate: &Candidate) -> Evaluation {
        let (index, cancel) = (candidate.index(), candidate.cancel_token());
        let run = |worker: Option<&_>| self.run(candidate.config(), index, candidate.slot, worker, cancel);
        let place = self.scale.place(index);
        let (scores, worker) = match &self.pool {
            Some(pool) => pool.run(index, cancel, true, |worker| run(Some(worker))),
            None => (run(None), None),
        };
        let evaluation =
            scores.and_then(|scores| place.measure(scores)).map_or_else(Evaluation::failed, Evaluation::from);
        let noted = self.scale.noted(evaluation);
        worker.into_iter().fold(noted, |noted, number| noted.with("worker", number))
    }
}
