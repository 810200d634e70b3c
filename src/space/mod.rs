//! Parameters, the constraints between them, and the configs that they allow. Knows no CUDA.

mod bounds;
mod builder;
mod comment;
mod config;
mod constraint;
mod declaration;
mod descent;
mod evaluate;
mod file;
mod formula;
mod grammar;
mod parameter;
mod part;
mod portable;
mod sample;
mod value;
mod written;

use std::collections::HashSet;
use std::sync::Arc;

use rand::Rng;

pub use builder::SpaceBuilder;
pub use config::Config;
use config::{Column, Columns};
pub(crate) use config::{Gene, Point};
use constraint::Constraint;
pub(crate) use file::{Members, read_json};
pub(crate) use formula::Formula;
pub use parameter::Parameter;
use part::Part;
pub(crate) use portable::Portable;
pub(crate) use sample::Sampler;
pub use value::Value;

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
/// assert_eq!(space.sample(5, 0).len(), 5);
/// assert_eq!(space.sample(1000, 0).len(), 40);
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Space {
    parameters: Arc<[Parameter]>,
    columns: Columns,
    /// Those of each parameter.
    conditions: Arc<[Vec<Constraint>]>,
    parts: Arc<[Part]>,
}

impl Space {
    /// Whether the space allows `config`, which need not mention a parameter that has only one value.
    pub fn contains(&self, config: &Config) -> bool {
        self.point(config).is_ok()
    }

    pub(crate) fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Whether the conditions of the parameter at `place` are met.
    pub(crate) fn has(&self, place: usize, point: &[Gene]) -> bool {
        self.conditions[place].iter().all(|condition| condition.is_met(&self.parameters, point))
    }

    /// Leaves out what has lost its condition, and draws a value for what has gained it.
    pub(crate) fn settle(&self, point: &mut [Gene], rng: &mut impl Rng) {
        self.tied_parts().for_each(|part| self.settle_part(part, point, rng));
    }

    fn settle_part(&self, part: &Part, point: &mut [Gene], rng: &mut impl Rng) {
        for &place in &part.places {
            let parameter = &self.parameters[place];
            if !self.has(place, point) {
                point[place] = None;
            } else if point[place].is_none() && !parameter.is_optional() {
                point[place] = parameter.sample(rng);
            }
        }
    }

    /// Whether a settled point meets the constraints.
    pub(crate) fn allows(&self, point: &[Gene]) -> bool {
        self.tied_parts().all(|part| part.allows(&self.parameters, point))
    }

    fn tied_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().take_while(|part| part.is_tied())
    }

    pub(crate) fn config(&self, point: &[Gene]) -> Config {
        Config { columns: Arc::clone(&self.columns), genes: point.into() }
    }

    /// `config` as the space's own would be: in their groups, and with the literals that they all have.
    pub(crate) fn complete(&self, config: &Config) -> Config {
        if let Ok(point) = self.point(config) {
            return self.config(&point);
        }
        let known = self.parameters.iter().filter_map(|parameter| {
            let is_literal = parameter.values.len() == 1 && !parameter.can_be_absent();
            let value = config.get(&parameter.name).or(parameter.values.first().filter(|_| is_literal))?;
            Some((parameter.name.clone(), Column::literal(value.clone(), parameter.depth)))
        });
        // One that has the name of a group could not stand beside that in JSON.
        let roots: HashSet<_> =
            self.parameters.iter().filter_map(|parameter| parameter.path().next()).collect();
        let is_foreign = |name: &str| !self.has_parameter(name) && !roots.contains(name);
        let foreign = config.iter().filter(|(name, _)| is_foreign(name));
        Config::of_literals(
            known.chain(foreign.map(|(name, value)| (name.into(), Column::literal(value.clone(), 0)))),
        )
    }

    /// The point of a config that this space allows, or why it does not. A literal may go unsaid.
    pub(crate) fn point(&self, config: &Config) -> Result<Point, String> {
        let mut point = vec![None; self.parameters.len()];
        for (name, value) in config.iter() {
            let place =
                self.columns.get_index_of(name).ok_or_else(|| format!("{name} is not a parameter"))?;
            let gene = self.parameters[place].find(value);
            point[place] = Some(gene.ok_or_else(|| format!("{value} is not a value of {name}"))?);
        }
        for &place in self.parts.iter().flat_map(|part| &part.places) {
            let Parameter { name, values, .. } = &self.parameters[place];
            match (self.has(place, &point), point[place]) {
                (false, Some(_)) => return Err(format!("{name} is set, though its condition is not met")),
                (true, None) if self.parameters[place].is_optional() => {}
                (true, None) if values.len() == 1 => point[place] = Some(0),
                (true, None) => return Err(format!("{name} has no value")),
                _ => {}
            }
        }
        let mut constraints = self.parts.iter().flat_map(|part| &part.constraints);
        match constraints.find(|constraint| !constraint.holds(&self.parameters, &point)) {
            Some(broken) => Err(format!("it does not meet {broken}")),
            None => Ok(point),
        }
    }
}
