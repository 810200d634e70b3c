//! One dimension of a space.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use rand::{Rng, RngExt};

use super::{Gene, Value};
use crate::error::{Error, Result};

const MAX_VALUES: usize = 100_000;

/// A name and the values that it may take.
///
/// ```
/// use warptune::Parameter;
/// let block = Parameter::choice("BLOCK", [128, 256, 512]);
/// let items = Parameter::range("ITEMS", 1..=16, 1);
/// let hint = Parameter::choice("HINT", ["ca", "cg"]).optional(0.8);
/// ```
#[derive(Clone, Debug)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) values: Vec<Value>,
    /// The chance of being left out of a random config.
    pub(crate) omit: f64,
    /// Kept for [`check`](Self::check), so that the constructors need not fail.
    fault: Option<String>,
}

impl Parameter {
    /// One of the given values. List numbers in order: the search tries neighbours first.
    pub fn choice<T: Into<Value>>(name: impl Into<String>, values: impl IntoIterator<Item = T>) -> Self {
        let values = values.into_iter().take(MAX_VALUES + 1).map(Into::into).collect();
        Self { name: name.into(), values, omit: 0.0, fault: None }
    }

    /// Every `step`th whole number of `range`, from its start.
    pub fn range(name: impl Into<String>, range: RangeInclusive<i64>, step: u32) -> Self {
        let fault = if step == 0 {
            Some("has a step of 0".into())
        } else {
            range.is_empty().then(|| {
                format!("has a range that runs backwards, from {} to {}", range.start(), range.end())
            })
        };
        Self { fault, ..Self::choice(name, range.step_by(step.max(1) as usize)) }
    }

    /// Lets the parameter be left out, as it is in a random config with this probability.
    #[must_use]
    pub fn optional(mut self, probability: f64) -> Self {
        if !(probability > 0.0 && probability < 1.0) {
            self.fault =
                Some(format!("is left out with probability {probability}, which is not between 0 and 1"));
        }
        self.omit = probability;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = |what: &str| Err(Error::input(format!("the parameter {} {what}", self.name)));
        let mut seen = HashSet::new();
        if self.name.is_empty() {
            Err(Error::input("a parameter has no name"))
        } else if let Some(what) = &self.fault {
            fault(what)
        } else if self.values.is_empty() {
            fault("has no values")
        } else if self.values.len() > MAX_VALUES {
            fault(&format!("has more than {MAX_VALUES} values"))
        } else if self.values.iter().any(|value| value.as_f64().is_some_and(|number| !number.is_finite())) {
            fault("has a value that is not a finite number")
        } else if let Some(value) = self.values.iter().find(|value| !seen.insert(value.to_string())) {
            fault(&format!("lists {value} twice"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.omit > 0.0
    }

    /// Every state of the parameter, being left out among them.
    pub(crate) fn genes(&self) -> impl Iterator<Item = Gene> {
        self.is_optional().then_some(None).into_iter().chain((0..self.values.len() as u32).map(Some))
    }

    pub(crate) fn sample(&self, rng: &mut impl Rng) -> Gene {
        (!rng.random_bool(self.omit)).then(|| self.sample_value(rng))
    }

    pub(crate) fn sample_value(&self, rng: &mut impl Rng) -> u32 {
        rng.random_range(0..self.values.len() as u32)
    }
}
