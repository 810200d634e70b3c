//! One dimension of a space.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rand::{Rng, RngExt};

use super::config::Column;
use super::written::Written;
use super::{Gene, Value};
use crate::error::{Error, Result};

pub(super) const MAX_VALUES: usize = 100_000;

/// A name and the values that it may take, of which there are at most 100,000.
///
/// ```
/// use warptune::{Parameter, Space};
///
/// let space = Space::builder()
///     .parameter(Parameter::choice("method", ["sgd", "adam"]))
///     .parameter(Parameter::range("layers", 1..=16, 1))
///     .parameter(Parameter::log_range("width", 32..=1024, 6))
///     .parameter(Parameter::log_float_range("rate", 1e-5..=1e-1, 9))
///     .parameter(Parameter::float_range("momentum", 0.5..=0.95, 0.05).when("method == sgd"))
///     .parameter(Parameter::choice("clip", [true]).optional(0.8))
///     .parameter(Parameter::literal("device", "cuda"))
///     .build()?;
/// for config in space.sample(20, 0) {
///     assert_eq!(config.get("momentum").is_some(), config["method"].as_str() == Some("sgd"));
/// }
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) values: Arc<[Value]>,
    /// The chance of being left out of a random config.
    pub(crate) omit: f64,
    /// It exists only where all of these are met.
    pub(super) conditions: Vec<Written>,
    /// The values that it had before it was overridden, which expressions may still name.
    pub(super) former: Vec<Value>,
    /// How many groups its name starts with. Any dot after those is part of its own name.
    pub(super) depth: usize,
    /// Kept for [`check`](Self::check), so that the constructors need not fail.
    pub(super) fault: Option<String>,
}

impl Parameter {
    /// One of the given values. List numbers in order: the search takes those side by side to be alike.
    pub fn choice<T: Into<Value>>(name: impl Into<String>, values: impl IntoIterator<Item = T>) -> Self {
        let name = name.into();
        let values = values.into_iter().take(MAX_VALUES + 1).map(Into::into).collect();
        Self { name, values, omit: 0.0, conditions: Vec::new(), former: Vec::new(), depth: 0, fault: None }
    }

    /// Always this value.
    pub fn literal(name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self::choice(name, [value])
    }

    /// Every `step`th whole number of `range`, from its start.
    pub fn range(name: impl Into<String>, range: RangeInclusive<i64>, step: u64) -> Self {
        let fault = backwards(&range).or_else(|| (step == 0).then(|| "has a step of 0".into()));
        Self { fault, ..Self::choice(name, range.step_by(step.max(1).try_into().unwrap_or(usize::MAX))) }
    }

    /// The start of `range`, and each `step` from there that is within it.
    pub fn float_range(name: impl Into<String>, range: RangeInclusive<f64>, step: f64) -> Self {
        let (low, high) = (*range.start(), *range.end());
        let is_step = step > 0.0 && step.is_finite();
        let fault = backwards(&range).or_else(|| (!is_step).then(|| format!("has a step of {step}")));
        let steps = if fault.is_some() { 0 } else { ((high - low) / step + 1e-9) as usize };
        let scale = low.abs().max(high.abs());
        Self { fault, ..Self::choice(name, (0..=steps).map(|count| tidy(low + count as f64 * step, scale))) }
    }

    /// Up to `count` whole numbers, evenly spread over `range` on a log scale, with both its ends.
    pub fn log_range(name: impl Into<String>, range: RangeInclusive<i64>, count: usize) -> Self {
        let (low, high) = range.into_inner();
        let spread = Self::log_float_range(name, low as f64..=high as f64, count);
        let floats = spread.values.iter().filter_map(Value::as_f64);
        let mut whole: Vec<i64> = floats.map(|number| (number.round() as i64).min(high).max(low)).collect();
        whole.dedup();
        Self { values: whole.into_iter().map(Value::Int).collect(), ..spread }
    }

    /// `count` numbers, evenly spread over `range` on a log scale, with both its ends.
    pub fn log_float_range(name: impl Into<String>, range: RangeInclusive<f64>, count: usize) -> Self {
        let (low, high) = (*range.start(), *range.end());
        let fault = backwards(&range)
            .or_else(|| (low <= 0.0).then(|| format!("has a log scale from {low}, which is not above 0")))
            .or_else(|| (count < 2).then(|| "has a log scale with a count under 2".into()))
            .or_else(|| (count > MAX_VALUES).then(|| format!("has more than {MAX_VALUES} values")));
        let last = if low < high { count.saturating_sub(1) } else { 0 };
        let number = |place: usize| match place {
            0 => low,
            _ if place == last => high,
            _ => {
                let number = (low.ln() + (high.ln() - low.ln()) * place as f64 / last as f64).exp();
                tidy(number, number)
            }
        };
        Self { fault, ..Self::choice(name, (0..=last).map(number)) }
    }

    /// Lets the parameter be left out, as it is in a random config with this probability.
    #[must_use]
    pub fn optional(mut self, probability: f64) -> Self {
        if !(0.0..1.0).contains(&probability) {
            self.fault =
                Some(format!("is left out with probability {probability}, which is not from 0 to under 1"));
        }
        self.omit = probability;
        self
    }

    /// Leaves the parameter out unless `condition` is met. That is an expression, as a
    /// [constraint](crate::SpaceBuilder::constraint) is. A comparison with a parameter that is left
    /// out is not met.
    #[must_use]
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.conditions.push(Written::new(condition));
        self
    }

    pub(super) fn within(self, group: &str) -> Self {
        let conditions = self.conditions.into_iter().map(|condition| condition.within(group)).collect();
        Self { name: format!("{group}.{}", self.name), depth: self.depth + 1, conditions, ..self }
    }

    /// Takes the place of `old` in its group, and under its conditions unless it has some of its own.
    pub(super) fn instead_of(self, old: &Self) -> Self {
        let conditions = if self.conditions.is_empty() { old.conditions.clone() } else { self.conditions };
        let former = old.all_values().cloned().collect();
        Self { conditions, former, depth: self.depth.max(old.depth), ..self }
    }

    pub(super) fn column(&self) -> Column {
        Column { values: Arc::clone(&self.values), depth: self.depth }
    }

    pub(super) fn all_values(&self) -> impl Iterator<Item = &Value> {
        self.values.iter().chain(&self.former)
    }

    /// Its groups, the outermost first, and then its own name.
    pub(super) fn path(&self) -> impl Iterator<Item = &str> {
        self.name.splitn(self.depth + 1, '.')
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = |what: &str| Err(Error::input(format!("the parameter {} {what}", self.name)));
        let mut seen = HashSet::new();
        if self.path().last().is_none_or(str::is_empty) {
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

    pub(crate) fn can_be_absent(&self) -> bool {
        self.is_optional() || !self.conditions.is_empty()
    }

    /// The place of `value` in its list, where 2 and 2.0 are the same if only one is listed.
    pub(super) fn find(&self, value: &Value) -> Gene {
        let same_number = |other: &Value| value.as_f64().is_some_and(|number| other.as_f64() == Some(number));
        let place = self.values.iter().position(|other| other == value);
        place.or_else(|| self.values.iter().position(same_number)).map(|place| place as u32)
    }

    pub(crate) fn sample(&self, rng: &mut impl Rng) -> Gene {
        (!self.is_optional() || !rng.random_bool(self.omit)).then(|| self.sample_value(rng))
    }

    pub(crate) fn sample_value(&self, rng: &mut impl Rng) -> u32 {
        rng.random_range(0..self.values.len() as u32)
    }

    /// The chance that [`sample`](Self::sample) gives `gene`.
    pub(super) fn chance(&self, gene: Gene) -> f64 {
        gene.map_or(self.omit, |_| (1.0 - self.omit) / self.values.len() as f64)
    }
}

fn backwards<T: PartialOrd + std::fmt::Display>(range: &RangeInclusive<T>) -> Option<String> {
    let (start, end) = (range.start(), range.end());
    range.is_empty().then(|| format!("has a range that runs backwards, from {start} to {end}"))
}

/// `number` to 13 digits of `scale`, so that three steps of 0.1 are 0.3 as a person would write it.
fn tidy(number: f64, scale: f64) -> f64 {
    let decimals = 12.0 - scale.log10().floor();
    // Adding zero turns -0.0 into 0.0.
    format!("{number:.*}", decimals.clamp(0.0, 340.0) as usize).parse().unwrap_or(number) + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::list;

    #[test]
    fn ranges_hold_the_numbers_that_a_person_would_write() {
        for (parameter, values) in [
            (Parameter::float_range("x", -0.3..=0.3, 0.1), "-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3"),
            (Parameter::float_range("x", 0.0..=1.0, 0.4), "0.0, 0.4, 0.8"),
            (Parameter::float_range("x", 0.0..=0.0, 0.4), "0.0"),
            (Parameter::log_float_range("x", 1e-6..=1.0, 4), "1e-6, 0.0001, 0.01, 1.0"),
            (Parameter::log_range("x", 32..=1024, 6), "32, 64, 128, 256, 512, 1024"),
            (Parameter::log_range("x", 1..=4, 50), "1, 2, 3, 4"),
            (Parameter::log_range("x", 7..=7, 3), "7"),
        ] {
            parameter.check().unwrap();
            assert_eq!(list(parameter.values.iter()), values);
        }
    }

    #[test]
    fn faults_are_named() {
        #[expect(clippy::reversed_empty_ranges)]
        let cases = [
            (Parameter::choice("A", [1, 2, 1]), "lists 1 twice"),
            (Parameter::choice("A", [0; 0]), "has no values"),
            (Parameter::choice("A", [f64::NAN]), "finite"),
            (Parameter::range("A", 0..=i64::MAX, 1), "more than 100000"),
            (Parameter::range("A", 4..=1, 1), "backwards"),
            (Parameter::range("A", 1..=4, 0), "step of 0"),
            (Parameter::range("A", 1..=4, 1).optional(1.5), "probability"),
            (Parameter::float_range("A", 0.0..=1.0, f64::NAN), "step of NaN"),
            (Parameter::float_range("A", 0.0..=f64::INFINITY, 1.0), "more than 100000"),
            (Parameter::log_float_range("A", 0.0..=1.0, 5), "not above 0"),
            (Parameter::log_float_range("A", 1.0..=2.0, usize::MAX), "more than 100000"),
            (Parameter::log_range("A", 1..=9, usize::MAX), "more than 100000"),
            (Parameter::log_range("A", 1..=8, 0), "count under 2"),
            (Parameter::log_range("A", 8..=1, 3), "backwards"),
        ];
        for (parameter, cause) in cases {
            let error = parameter.check().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
