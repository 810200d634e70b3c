//! Collecting the parts of a space, and checking that they fit together.

use std::collections::HashSet;
use std::sync::Arc;

use super::constraint::Constraint;
use super::part::Part;
use super::written::{Test, Written};
use super::{Config, Parameter, Space, Value};
use crate::error::{Error, Result};

const MOST_PARAMETERS: usize = 10_000;
const MOST_CONSTRAINTS: usize = 10_000;
const MOST_VALUES: usize = 2_000_000;

/// Collects the parts of a [`Space`]. Faults are reported by [`build`](Self::build).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpaceBuilder {
    pub(super) parameters: Vec<Parameter>,
    pub(super) constraints: Vec<Written>,
    /// Those of every parameter, for the ones still to come.
    pub(super) conditions: Vec<String>,
    /// The first group whose name cannot be used.
    pub(super) bad_group: Option<String>,
}

impl Space {
    /// Starts an empty space.
    pub fn builder() -> SpaceBuilder {
        SpaceBuilder::default()
    }
}

impl SpaceBuilder {
    /// Adds a parameter.
    pub fn parameter(mut self, parameter: Parameter) -> Self {
        self.parameters.push(self.conditions.iter().fold(parameter, Parameter::when));
        self
    }

    /// Adds a condition that every config must meet, as a C or Python expression over the parameters' names.
    /// It does not apply to a config that leaves one of them out, unless it tests that one with `defined(NAME)`.
    pub fn constraint(mut self, expression: impl Into<String>) -> Self {
        self.constraints.push(Written::new(expression));
        self
    }

    /// The same, as a closure. It gets a config of the named parameters alone, and is not called if
    /// one of them is left out. Several closures that name few parameters each are quicker to
    /// satisfy than one that names them all.
    ///
    /// ```
    /// use warptune::{Parameter, Space};
    ///
    /// let space = Space::builder()
    ///     .parameter(Parameter::range("threads", 1..=1024, 1))
    ///     .constraint_fn(["threads"], |config| config["threads"].as_i64().unwrap().count_ones() == 1)
    ///     .build()?;
    /// assert_eq!(space.sample(100, 0).len(), 11);
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn constraint_fn(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
        allows: impl Fn(&Config) -> bool + Send + Sync + 'static,
    ) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        self.constraints.push(Written::closure(names, Test(Arc::new(allows))));
        self
    }

    /// Adds all of `members`, whose parameters are then named `name.parameter`. Their own constraints
    /// and conditions keep the short names, and can also read what lies outside the group.
    ///
    /// ```
    /// use warptune::{Parameter, Space};
    ///
    /// let tile = Space::builder()
    ///     .parameter(Parameter::choice("m", [16, 32, 64]))
    ///     .parameter(Parameter::choice("n", [16, 32, 64]))
    ///     .constraint("m * n <= 1024");
    /// let space = Space::builder()
    ///     .parameter(Parameter::choice("split", [false, true]))
    ///     .group("block", tile.clone())
    ///     .group("warp", tile.when("split"))
    ///     .constraint("warp.m <= block.m")
    ///     .build()?;
    /// for config in space.sample(10, 0) {
    ///     assert_eq!(config.get("warp.n").is_some(), config["split"].as_bool().unwrap());
    /// }
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn group(mut self, name: &str, members: Self) -> Self {
        let is_bad = name.is_empty() || name.contains('.');
        self.bad_group = self.bad_group.or(members.bad_group).or(is_bad.then(|| name.into()));
        self.constraints.extend(members.constraints.into_iter().map(|constraint| constraint.within(name)));
        members.parameters.into_iter().map(|parameter| parameter.within(name)).fold(self, Self::parameter)
    }

    /// Leaves out each of its parameters unless `condition` is met, as [`Parameter::when`] does for
    /// one. This is for the members of a [`group`](Self::group).
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        let condition = condition.into();
        self.parameters = self.parameters.into_iter().map(|parameter| parameter.when(&condition)).collect();
        self.conditions.push(condition);
        self
    }

    /// Checks the parameters and constraints, and that at least one config is allowed.
    pub fn build(self) -> Result<Space> {
        self.check_size()?;
        self.check_names()?;
        let Self { parameters, constraints, .. } = self;
        let constraints = constraints.iter().map(|written| Constraint::parse(written, &parameters));
        let constraints = constraints.collect::<Result<_>>()?;
        let conditions_of = |Parameter { name, conditions, .. }: &Parameter| {
            let parsed = conditions.iter().map(|written| Constraint::parse_condition(written, &parameters));
            parsed.collect::<Result<_>>().map_err(|error| error.at(format!("the parameter {name}")))
        };
        let conditions: Arc<[_]> = parameters.iter().map(conditions_of).collect::<Result<_>>()?;
        let parts = Part::split(&parameters, constraints, &conditions)?.into();
        let columns = Arc::new(parameters.iter().map(|it| (it.name.clone(), it.column())).collect());
        let space = Space { parameters: parameters.into(), columns, conditions, parts };
        space.parts.iter().try_for_each(|part| part.find_witness(&space))?;
        Ok(space)
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        let values = self.parameters.iter().map(|parameter| parameter.values.len()).sum();
        let sizes = [
            (self.parameters.len(), MOST_PARAMETERS, "parameters"),
            (self.constraints.len(), MOST_CONSTRAINTS, "constraints"),
            (values, MOST_VALUES, "values in all"),
        ];
        let excess = sizes.into_iter().find(|(size, limit, _)| size > limit);
        excess.map_or(Ok(()), |(_, limit, what)| {
            Err(Error::input(format!("the space has more than the limit of {limit} {what}")))
        })
    }

    fn check_names(&self) -> Result<()> {
        if let Some(name) = &self.bad_group {
            return Err(Error::input(format!("a group needs a name with no dot in it, not {name:?}")));
        }
        let mut names = HashSet::new();
        for parameter in &self.parameters {
            parameter.check()?;
            if !names.insert(parameter.name.as_str()) {
                return Err(Error::input(format!("the parameter {} is declared twice", parameter.name)));
            }
        }
        for parameter in &self.parameters {
            let path: Vec<&str> = parameter.path().collect();
            let mut groups = (1..path.len()).map(|depth| path[..depth].join("."));
            if let Some(name) = groups.find(|group| names.contains(group.as_str())) {
                return Err(Error::input(format!("{name} is both a group and a parameter")));
            }
        }
        Ok(())
    }

    /// Adds a constraint from a line of C++, which may end in a `//` comment.
    pub(crate) fn commented_constraint(mut self, line: &str, place: impl ToString) -> Self {
        self.constraints.push(Written::commented(line, place.to_string()));
        self
    }

    /// Says that every constraint and condition so far was written at `place`.
    pub(super) fn written_at(self, place: impl ToString) -> Self {
        self.with_each_rule(|written| written.place = Some(place.to_string()))
    }

    /// Lets the constraints and conditions so far read these by their names.
    pub(crate) fn with_constants(self, constants: &indexmap::IndexMap<String, Value>) -> Self {
        self.with_each_rule(|written| written.constants = constants.clone())
    }

    fn with_each_rule(mut self, change: impl Fn(&mut Written)) -> Self {
        let conditions = self.parameters.iter_mut().flat_map(|parameter| &mut parameter.conditions);
        conditions.chain(&mut self.constraints).for_each(change);
        self
    }

    /// Adds all of `other`.
    pub(crate) fn joined_with(mut self, other: Self) -> Self {
        self.parameters.extend(other.parameters);
        self.constraints.extend(other.constraints);
        Self { bad_group: self.bad_group.or(other.bad_group), ..self }
    }

    /// Adds all of `other`, whose parameters take the place of those with the same names.
    pub(crate) fn overridden_by(mut self, mut other: Self) -> Self {
        for old in &mut self.parameters {
            if let Some(place) = other.parameters.iter().position(|new| new.name == old.name) {
                *old = other.parameters.remove(place).instead_of(old);
            }
        }
        self.joined_with(other)
    }

    /// The parameters that are wanted and need no others, with their constraints. It gives nothing if one of those also
    /// reads a parameter that is not wanted.
    pub(crate) fn only(mut self, is_wanted: impl Fn(&Parameter) -> bool) -> Option<Self> {
        let is_kept = |parameter: &Parameter| is_wanted(parameter) && parameter.conditions.is_empty();
        for written in std::mem::take(&mut self.constraints) {
            let constraint = Constraint::parse(&written, &self.parameters).ok()?;
            match constraint.reads().iter().filter(|place| is_kept(&self.parameters[**place])).count() {
                0 => {}
                kept if kept == constraint.reads().len() => self.constraints.push(written),
                _ => return None,
            }
        }
        self.parameters.retain(is_kept);
        Some(self)
    }

    pub(crate) fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_keeps_its_group_its_condition_and_the_words_that_others_use() {
        let members = Space::builder().when("mode == fast").parameter(Parameter::range("m", 1..=9, 1));
        let whole =
            Space::builder().parameter(Parameter::choice("mode", ["fast", "safe"])).group("tile", members);
        let only = |name: &str, value: Value| {
            let literal = Space::builder().parameter(Parameter::literal(name, value));
            let all = whole.clone().overridden_by(literal).build().unwrap().sample(99, 0);
            let mut configs: Vec<_> = all.iter().map(|it| serde_json::json!(it).to_string()).collect();
            configs.sort();
            configs
        };
        assert_eq!(only("tile.m", 20.into()), [r#"{"mode":"fast","tile":{"m":20}}"#, r#"{"mode":"safe"}"#]);
        assert_eq!(only("mode", "safe".into()), [r#"{"mode":"safe"}"#]);
    }

    #[test]
    fn parts_that_do_not_fit_together_are_named() {
        let with = |name: &str| Space::builder().parameter(Parameter::range(name, 1..=9, 1));
        let needing = |name: &str, other: &str| Parameter::literal(name, 1).when(other);
        for (builder, cause) in [
            (with("A").joined_with(with("A")), "A is declared twice"),
            (with("g.A").group("g", with("A")), "g.A is declared twice"),
            (with("g").group("g", with("A")), "g is both a group and a parameter"),
            (with("A").group("g", with("B").group("a.b", with("C"))), "no dot"),
            (with("A").parameter(needing("B", "C > 1")), "the parameter B: in `C > 1`: C is not a parameter"),
            (with("A").parameter(needing("B", "C")).parameter(needing("C", "B")), "go in a circle"),
            (
                with("A").parameter(Parameter::literal("T", "x")).parameter(needing("B", "T == 'X'")),
                "no parameter has the value X",
            ),
            (with("A").when("A > 1"), "go in a circle"),
            (with("A").constraint_fn(["B"], |_| true), "B is not a parameter"),
            (with("A").joined_with(with("B")).constraint("B > 1").constraint("A > 9"), "meets `A > 9`"),
            (with("A").constraint_fn(["A"], |_| false), "meets the closure over A"),
        ] {
            let error = builder.build().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
