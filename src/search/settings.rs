//! What the user asks of a search.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::objective::Encoder;
use super::{Direction, Patience, SearchResult};
use crate::error::{Error, Result};
use crate::space::{Config, Space};
use crate::sys::cancel::CancelToken;

pub(crate) const DEFAULT_GENERATIONS: usize = 10;
pub(crate) const DEFAULT_POOL_SIZE: usize = 15;
const DEFAULT_MUTATION_RATE: f64 = 0.4;
const MAX_POOL_SIZE: usize = 100_000;

/// How candidates are proposed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Children of the best configs, of which a model picks the most promising.
    #[default]
    Genetic,
    /// At random, as a control.
    Random,
}

/// A genetic search in which a model chooses the children that are scored. It tries no config twice,
/// so a space that is smaller than the budget is searched in full.
///
/// For an objective that always gives a config the same score, a seed gives the same trials with
/// any number of workers.
///
/// ```
/// use warptune::{Candidate, Parameter, Search, Space};
///
/// let space = Space::builder().parameter(Parameter::range("x", -500..=500, 1)).build()?;
/// let result = Search::new(space)
///     .seed(7)
///     .run(&|candidate: &Candidate| (candidate["x"].as_f64().unwrap() - 12.0).abs())?;
/// assert_eq!(result.best().unwrap().config()["x"].as_i64(), Some(12));
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    pub(crate) space: Space,
    pub(crate) objectives: Vec<(String, Direction)>,
    pub(super) strategy: Strategy,
    generations: usize,
    evaluations: Option<usize>,
    pub(super) pool_size: usize,
    pub(super) mutation_rate: f64,
    pub(super) seed: u64,
    pub(super) workers: usize,
    pub(super) is_eager: bool,
    pub(super) costly: Vec<String>,
    pub(super) terms: Vec<Term>,
    pub(super) baseline: Option<Config>,
    pub(super) starts: Vec<Config>,
    pub(super) earlier: Option<SearchResult>,
    pub(super) target: Option<f64>,
    pub(super) patience: Option<Patience>,
    pub(super) time_budget: Option<Duration>,
    /// What is taken off that for the work that follows. It may change while the search runs.
    pub(super) reserved: Arc<Mutex<Duration>>,
    pub(crate) cancel: CancelToken,
    pub(super) encoder: Encoder,
    pub(super) journal: Option<PathBuf>,
    pub(super) is_resumed: bool,
    pub(super) subject: serde_json::Value,
}

impl Search {
    /// A search for the lowest score: 10 generations of 15, with seed 0 and one worker.
    pub fn new(space: Space) -> Self {
        Self {
            space,
            objectives: vec![("score".into(), Direction::Minimize)],
            strategy: Strategy::Genetic,
            generations: DEFAULT_GENERATIONS,
            evaluations: None,
            pool_size: DEFAULT_POOL_SIZE,
            mutation_rate: DEFAULT_MUTATION_RATE,
            seed: 0,
            workers: 1,
            is_eager: false,
            costly: Vec::new(),
            terms: Vec::new(),
            baseline: None,
            starts: Vec::new(),
            earlier: None,
            target: None,
            patience: None,
            time_budget: None,
            reserved: Arc::default(),
            cancel: CancelToken::new(),
            encoder: Encoder(Arc::new(|config| json!(config).to_string().into_bytes())),
            journal: None,
            is_resumed: false,
            subject: serde_json::Value::Null,
        }
    }

    /// Looks for the lowest score, in every objective.
    pub fn minimize(self) -> Self {
        self.towards(Direction::Minimize)
    }

    /// Looks for the highest score, in every objective.
    pub fn maximize(self) -> Self {
        self.towards(Direction::Maximize)
    }

    fn towards(mut self, direction: Direction) -> Self {
        self.objectives.iter_mut().for_each(|objective| objective.1 = direction);
        self
    }

    /// Names the scores that the objective returns, in their order. With several, the search looks for
    /// the whole [front](SearchResult::front) of trade-offs.
    ///
    /// ```
    /// use warptune::Direction::{Maximize, Minimize};
    /// use warptune::{Candidate, Parameter, Search, Space};
    ///
    /// let space = Space::builder().parameter(Parameter::range("unroll", 1..=16, 1)).build()?;
    /// let result = Search::new(space).objectives([("speed", Maximize), ("size", Minimize)]).run(
    ///     &|candidate: &Candidate| {
    ///         let unroll = candidate["unroll"].as_f64().unwrap();
    ///         [unroll.min(3.0), 100.0 * unroll]
    ///     },
    /// )?;
    /// let front: Vec<_> = result.front().iter().map(|trial| trial.scores()).collect();
    /// assert_eq!(front, [[3.0, 300.0], [2.0, 200.0], [1.0, 100.0]]);
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn objectives(self, objectives: impl IntoIterator<Item = (impl Into<String>, Direction)>) -> Self {
        Self { objectives: objectives.into_iter().map(|(name, way)| (name.into(), way)).collect(), ..self }
    }

    /// Sets how candidates are proposed.
    ///
    /// ```
    /// # use warptune::{Candidate, Parameter, Search, Space, Strategy};
    /// # let space = Space::builder().parameter(Parameter::range("x", 0..=9999, 1)).build()?;
    /// # let objective = |candidate: &Candidate| (candidate["x"].as_f64().unwrap() - 4321.0).abs();
    /// let search = Search::new(space);
    /// let control = search.clone().strategy(Strategy::Random).run(&objective)?;
    /// assert!(search.run(&objective)?.best().unwrap().score() < control.best().unwrap().score());
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Sets the budget to this many pools of candidates.
    pub fn generations(self, generations: usize) -> Self {
        Self { generations, evaluations: None, ..self }
    }

    /// Sets the budget to this many candidates, failures included. With `usize::MAX` the search ends only
    /// on its time, its target, a stall or the end of its space.
    pub fn evaluations(self, evaluations: usize) -> Self {
        Self { evaluations: Some(evaluations), ..self }
    }

    /// Sets how many candidates make a generation. As many are kept as parents, and at most as
    /// many are scored at once.
    pub fn pool_size(self, pool_size: usize) -> Self {
        Self { pool_size, ..self }
    }

    /// Sets the chance, from 0 to 1, that a child mutates once more, and then again. The default is 0.4.
    pub fn mutation_rate(self, mutation_rate: f64) -> Self {
        Self { mutation_rate, ..self }
    }

    /// Sets the seed of every random choice.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets how many threads call the objective.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Learns from each score as soon as it comes, and not in the order of proposal. A slow candidate
    /// then holds up no other, there may be more workers than a pool, and a short search
    /// does a little better. But a seed repeats only with one worker.
    pub fn eager(self) -> Self {
        Self { is_eager: true, ..self }
    }

    /// Scores this config first, and lets other scores be given [relative](SearchResult::relative) to it.
    /// It need not be in the space. If it fails, so does the search.
    ///
    /// ```
    /// use warptune::{Candidate, Config, Parameter, Search, Space};
    ///
    /// let space = Space::builder().parameter(Parameter::choice("threads", [2, 4, 8])).build()?;
    /// let result = Search::new(space)
    ///     .baseline(Config::from_iter([("threads", 1)]))
    ///     .run(&|candidate: &Candidate| 10.0 / candidate["threads"].as_f64().unwrap())?;
    /// assert_eq!(result.relative(result.best().unwrap()), Some(vec![0.125]));
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn baseline(self, config: Config) -> Self {
        Self { baseline: Some(config), ..self }
    }

    /// Adds configs that are scored before any of the search's own, and out of its budget. Each must be in
    /// the space.
    ///
    /// ```
    /// # use warptune::{Candidate, Config, Parameter, Search, Space};
    /// # let space = Space::builder().parameter(Parameter::range("x", 0..=9999, 1)).build()?;
    /// # let objective = |candidate: &Candidate| (candidate["x"].as_f64().unwrap() - 4321.0).abs();
    /// let known = Config::from_iter([("x", 4320)]);
    /// let result = Search::new(space).start_from([known.clone()]).evaluations(20).run(&objective)?;
    /// assert_eq!(result.trials()[0].config(), &known);
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn start_from(mut self, configs: impl IntoIterator<Item = Config>) -> Self {
        self.starts.extend(configs);
        self
    }

    /// Takes over the valid trials of an earlier search with the same objectives, as far as they are in this
    /// space. They are not scored again, and use up none of the budget. Its failures may be tried again.
    ///
    /// ```
    /// # use warptune::{Candidate, Parameter, Search, SearchResult, Space};
    /// # let space = Space::builder().parameter(Parameter::range("x", 0..=9999, 1)).build()?;
    /// # let objective = |candidate: &Candidate| (candidate["x"].as_f64().unwrap() - 4321.0).abs();
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("journal.jsonl");
    /// let search = Search::new(space).evaluations(20);
    /// search.clone().journal(&path).run(&objective)?;
    /// let result = search.continue_from(SearchResult::from_journal(&path)?).run(&objective)?;
    /// assert_eq!(result.trials().len(), 40);
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn continue_from(self, earlier: SearchResult) -> Self {
        Self { earlier: Some(earlier), ..self }
    }

    /// Stops when the first objective's score is at least as good as this.
    ///
    /// ```
    /// # use warptune::{Candidate, Parameter, Search, Space, StopReason};
    /// # let space = Space::builder().parameter(Parameter::range("x", 0..=9999, 1)).build()?;
    /// # let objective = |candidate: &Candidate| (candidate["x"].as_f64().unwrap() - 4321.0).abs();
    /// let endless = Search::new(space).evaluations(usize::MAX);
    /// assert_eq!(endless.clone().target(50.0).run(&objective)?.stop_reason(), StopReason::ReachedTarget);
    /// assert_eq!(endless.patience(40).run(&objective)?.stop_reason(), StopReason::Stalled);
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn target(self, score: f64) -> Self {
        Self { target: Some(score), ..self }
    }

    /// Stops after this many trials in a row with no new best, or with several objectives, nothing
    /// new on the front.
    pub fn patience(self, trials: usize) -> Self {
        self.patience_of(Patience { trials, smallest_gain: 0.0, grows: false })
    }

    /// Stops early when this much time has passed.
    pub fn time_budget(self, budget: Duration) -> Self {
        Self { time_budget: Some(budget), ..self }
    }

    /// Stops early when the token is cancelled. The trials so far are still returned.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }

    /// Writes each trial to this new file as it finishes, as a line of JSON.
    pub fn journal(self, path: impl Into<PathBuf>) -> Self {
        Self { journal: Some(path.into()), ..self }
    }

    pub(crate) fn reserving(self, reserved: &Arc<Mutex<Duration>>) -> Self {
        Self { reserved: Arc::clone(reserved), ..self }
    }

    pub(crate) fn patience_of(self, patience: Patience) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Changes these parameters seldom, and tries each setting of them with many of the rest.
    pub(crate) fn costly<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { costly: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Searches these side by side. Each evaluation then gives their costs, as its detail [`TERMS`].
    pub(crate) fn terms(self, terms: Vec<Term>) -> Self {
        Self { terms, ..self }
    }

    /// Whether a journal that exists is gone on with. Its trials then count against the budgets.
    pub(crate) fn resumed(self, is_resumed: bool) -> Self {
        Self { is_resumed, ..self }
    }

    /// Says in the journal's header what is being tuned.
    pub(crate) fn subject(self, subject: serde_json::Value) -> Self {
        Self { subject, ..self }
    }

    pub(crate) fn encoder(self, encode: impl Fn(&Config) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self { encoder: Encoder(Arc::new(encode)), ..self }
    }

    /// How many candidates may be proposed.
    pub(crate) fn budget(&self) -> usize {
        self.evaluations.unwrap_or(self.generations.saturating_mul(self.pool_size))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |what: String| Err(Error::input(what));
        for (name, number) in [
            ("generations", self.generations),
            ("pool size", self.pool_size),
            ("evaluations", self.budget()),
            ("workers", self.workers),
            ("number of objectives", self.objectives.len()),
            ("patience", self.patience.map_or(1, |patience| patience.trials)),
        ] {
            if number == 0 {
                return refuse(format!("the search's {name} must be at least 1"));
            }
        }
        let mut names = std::collections::HashSet::new();
        if self.pool_size > MAX_POOL_SIZE {
            refuse(format!("the search's pool size must be at most {MAX_POOL_SIZE}"))
        } else if !(0.0..=1.0).contains(&self.mutation_rate) {
            refuse(format!("the mutation rate must be from 0 to 1, not {}", self.mutation_rate))
        } else if let Some(target) = self.target.filter(|target| !target.is_finite()) {
            refuse(format!("the target must be a finite number, not {target}"))
        } else if let Some((name, _)) = self.objectives.iter().find(|(name, _)| !names.insert(name)) {
            refuse(format!("the objective {name} is named twice"))
        } else {
            Ok(())
        }
    }
}

pub(crate) const TERMS: &str = "terms";

/// One of the costs that add up to a score.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    /// The optional parameters that bear on it and on no other.
    pub parameters: Vec<String>,
    /// How much of it can be gained, beside the others.
    pub headroom: f64,
}
