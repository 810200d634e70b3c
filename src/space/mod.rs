//! Parameters, the constraints between them, and the configs that they allow. Knows no CUDA.

mod constraint;
mod file;
mod grammar;
mod parameter;
mod sample;
mod value;

use std::collections::HashSet;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::error::{Error, Result};
use crate::text::list;
use constraint::Constraint;
pub use parameter::Parameter;
pub use value::{Config, Value};

/// The place of a parameter's value in its list, or `None` if it is left out.
pub(crate) type Gene = Option<u32>;
/// A gene for each parameter: the compact form of a [`Config`].
pub(crate) type Point = Vec<Gene>;

/// What a search may choose from.
///
/// ```
/// use warptune::{Parameter, Space};
///
/// let space = Space::builder()
///     .parameter(Parameter::choice("BLOCK", [128, 256, 512]))
///     .parameter(Parameter::range("ITEMS", 1..=16, 1))
///     .constraint("BLOCK * ITEMS <= 4096")
///     .build()?;
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Space {
    parameters: Vec<Parameter>,
    constraints: Vec<Constraint>,
}

impl Space {
    /// Starts an empty space.
    pub fn builder() -> SpaceBuilder {
        SpaceBuilder::default()
    }

    pub(crate) fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub(crate) fn allows(&self, point: &[Gene]) -> bool {
        self.constraints.iter().all(|constraint| constraint.holds(&self.parameters, point))
    }

    pub(crate) fn config(&self, point: &[Gene]) -> Config {
        let pairs = self.parameters.iter().zip(point);
        Config::new(pairs.filter_map(|(parameter, gene)| {
            Some((parameter.name.clone(), parameter.values[(*gene)? as usize].clone()))
        }))
    }
}

/// Collects the parts of a [`Space`]. Faults are reported by [`build`](Self::build).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpaceBuilder {
    parameters: Vec<Parameter>,
    /// Each constraint's text, and where it was written if that is known.
    constraints: Vec<(String, Option<String>)>,
}

impl SpaceBuilder {
    /// Adds a parameter.
    pub fn parameter(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }

    /// Adds a condition that every config must meet, as a C expression over the parameters' names.
    /// It does not apply to a config that leaves one of them out.
    pub fn constraint(mut self, expression: impl Into<String>) -> Self {
        self.constraints.push((expression.into(), None));
        self
    }

    /// Checks the parameters and constraints, and that at least one config is allowed.
    pub fn build(self) -> Result<Space> {
        let mut names = HashSet::new();
        for parameter in &self.parameters {
            parameter.check()?;
            if !names.insert(&parameter.name) {
                return Err(Error::input(format!("the parameter {} is declared twice", parameter.name)));
            }
        }
        let parse = |(text, place): &(String, Option<String>)| {
            Constraint::parse(text, &self.parameters).map_err(|error| place.iter().fold(error, Error::at))
        };
        let constraints = self.constraints.iter().map(parse).collect::<Result<_>>()?;
        let space = Space { parameters: self.parameters, constraints };
        if space.sample(&mut ChaCha8Rng::seed_from_u64(0), |_| true).is_none() {
            let texts = list(self.constraints.iter().map(|(text, _)| format!("`{text}`")));
            return Err(Error::input("no config was found that meets every constraint")
                .note(format!("they are: {texts}")));
        }
        Ok(space)
    }

    pub(crate) fn constraint_at(mut self, expression: &str, place: impl ToString) -> Self {
        self.constraints.push((expression.into(), Some(place.to_string())));
        self
    }

    /// Adds all of `other`, whose parameters take the place of those with the same names.
    pub(crate) fn overridden_by(mut self, other: Self) -> Self {
        self.parameters.retain(|old| other.parameters.iter().all(|new| new.name != old.name));
        self.parameters.extend(other.parameters);
        self.constraints.extend(other.constraints);
        self
    }

    pub(crate) fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faulty_parameters_are_named() {
        #[expect(clippy::reversed_empty_ranges)]
        let cases = [
            (Parameter::choice("A", [1, 2, 1]), "lists 1 twice"),
            (Parameter::choice("A", [0; 0]), "has no values"),
            (Parameter::choice("A", [f64::NAN]), "finite"),
            (Parameter::range("A", 0..=i64::MAX, 1), "more than 100000"),
            (Parameter::range("A", 4..=1, 1), "backwards"),
            (Parameter::range("A", 1..=4, 0), "step of 0"),
            (Parameter::range("A", 1..=4, 1).optional(1.5), "probability"),
            (Parameter::range("B", 1..=4, 1), "B is declared twice"),
        ];
        for (parameter, cause) in cases {
            let error = Space::builder()
                .parameter(Parameter::choice("B", [1]))
                .parameter(parameter)
                .build()
                .unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn an_empty_space_is_an_error() {
        let error = Space::builder()
            .parameter(Parameter::range("A", 1..=9, 1))
            .constraint("A > 9")
            .build()
            .unwrap_err();
        assert!(error.to_string().contains("`A > 9`"), "{error}");
    }
}
