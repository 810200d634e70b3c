//! What is searched for: a candidate in, a score or a reason out.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attempt, Failure, Invalid};
use crate::space::{Config, Value};
use crate::sys::cancel::CancelToken;

/// The score of a candidate that failed. It never wins, whether minimising or maximising, and
/// neither does any other score that is not finite.
pub const INVALID_SCORE: f64 = f64::INFINITY;

/// Which way an objective's scores get better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Lower is better.
    Minimize,
    /// Higher is better.
    Maximize,
}

impl Direction {
    /// A score, turned so that lower is better.
    pub(crate) fn cost(self, score: f64) -> f64 {
        if self == Self::Maximize { -score } else { score }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Maximize { "maximize" } else { "minimize" })
    }
}

/// Scores candidates. With several workers it is called from several threads at once.
///
/// Closures that take a `&Candidate` and return anything that makes an [`Evaluation`] are objectives.
///
/// ```
/// use warptune::{Candidate, Evaluation, Objective};
///
/// struct Distance(f64);
///
/// impl Objective for Distance {
///     fn evaluate(&self, candidate: &Candidate) -> Evaluation {
///         (candidate["x"].as_f64().unwrap() - self.0).abs().into()
///     }
/// }
/// ```
pub trait Objective: Sync {
    /// Scores one candidate. A panic makes its trial invalid, and the search goes on.
    fn evaluate(&self, candidate: &Candidate) -> Evaluation;
}

impl<F, R> Objective for F
where
    F: Fn(&Candidate) -> R + Sync,
    R: Into<Evaluation>,
{
    fn evaluate(&self, candidate: &Candidate) -> Evaluation {
        self(candidate).into()
    }
}

type Encode = dyn Fn(&Config) -> Vec<u8> + Send + Sync;

/// Turns a config into the bytes behind [`Candidate::hex`].
#[derive(Clone)]
pub(super) struct Encoder(pub Arc<Encode>);

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Encoder")
    }
}

/// One config to be scored. Indexing by a parameter's name gives its value.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub(super) index: usize,
    /// No other candidate that is being scored has the same.
    pub(crate) slot: usize,
    pub(super) config: Config,
    pub(super) encoder: Encoder,
    pub(super) cancel: CancelToken,
}

impl Candidate {
    /// How many candidates were proposed before this one.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The parameters' values.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The candidate as hexadecimal text: a controls [`Blob`](crate::Blob) in a search from
    /// [`ControlSpace::search`](crate::ControlSpace::search), otherwise the config as JSON.
    pub fn hex(&self) -> String {
        hex::encode((self.encoder.0)(&self.config))
    }

    /// Cancelled when the search is, or when its time is up. A slow objective should watch it.
    pub fn cancel_token(&self) -> &CancelToken {
        &self.cancel
    }
}

impl Index<&str> for Candidate {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        &self.config[name]
    }
}

/// What an [`Objective`] answers. Make one from an `f64`, an array or `Vec` of them for several
/// objectives, an [`Invalid`], or a `Result` of those.
#[derive(Clone, Debug)]
pub struct Evaluation {
    pub(crate) scores: Attempt<Vec<f64>>,
    pub(crate) details: serde_json::Map<String, serde_json::Value>,
}

impl Evaluation {
    pub(crate) fn failed(failure: Failure) -> Self {
        Self { scores: Err(failure), details: serde_json::Map::new() }
    }

    /// Adds a fact to the trial's line in the journal.
    pub(crate) fn with(mut self, name: &str, detail: impl Serialize) -> Self {
        self.details.insert(name.into(), serde_json::to_value(detail).unwrap_or_default());
        self
    }
}

impl From<Vec<f64>> for Evaluation {
    fn from(scores: Vec<f64>) -> Self {
        match scores.iter().find(|score| !score.is_finite()) {
            None => Self { scores: Ok(scores), details: serde_json::Map::new() },
            Some(&INVALID_SCORE) => Invalid::NoScore("the objective returned INVALID_SCORE".into()).into(),
            Some(score) => Invalid::NoScore(format!("the objective returned {score}")).into(),
        }
    }
}

impl<const N: usize> From<[f64; N]> for Evaluation {
    fn from(scores: [f64; N]) -> Self {
        scores.to_vec().into()
    }
}

impl From<f64> for Evaluation {
    fn from(score: f64) -> Self {
        [score].into()
    }
}

impl From<Invalid> for Evaluation {
    fn from(invalid: Invalid) -> Self {
        Self::failed(invalid.into())
    }
}

impl<T: Into<Self>> From<Result<T, Invalid>> for Evaluation {
    fn from(scores: Result<T, Invalid>) -> Self {
        scores.map_or_else(Self::from, T::into)
    }
}
