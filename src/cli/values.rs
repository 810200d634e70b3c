//! Reading the values of options.

use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::search::Strategy;
use crate::space::{Parameter, SpaceBuilder};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum StrategyName {
    Genetic,
    Random,
}

impl From<StrategyName> for Strategy {
    fn from(name: StrategyName) -> Self {
        match name {
            StrategyName::Genetic => Self::Genetic,
            StrategyName::Random => Self::Random,
        }
    }
}

/// The parameters of `--space`, with those of `--param` over them. Each must pass `check`.
pub(super) fn parameters(
    file: Option<&Path>,
    declarations: &[String],
    check: fn(&Parameter) -> Result<()>,
) -> Result<SpaceBuilder> {
    let mut from_file = SpaceBuilder::default();
    if let Some(path) = file {
        from_file = SpaceBuilder::from_file(path)?;
        from_file.parameters().iter().try_for_each(check).map_err(|error| error.at(path.display()))?;
    }
    let declare = |space: SpaceBuilder, text: &String| {
        let parameter = Parameter::from_declaration(text)?;
        check(&parameter).map(|()| space.parameter(parameter))
    };
    let from_flags = declarations.iter().try_fold(SpaceBuilder::default(), declare);
    Ok(from_file.overridden_by(from_flags.map_err(|error| error.at("--param"))?))
}

/// The words of each of an option's lines.
pub(super) fn split(option: &str, lines: &[String]) -> Result<Vec<Vec<String>>> {
    let unclosed = |line| Error::input(format!("{option} has a quote that is not closed: {line}"));
    lines.iter().map(|line| shlex::split(line).ok_or_else(|| unclosed(line))).collect()
}

pub(super) fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZero::get).map_err(|_| "expected a whole number, 1 or more")
}

pub(super) fn not_negative(text: &str) -> Result<f64, &'static str> {
    let number = text.parse::<f64>().ok();
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("expected a number, 0 or more")
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|time| !time.is_zero())
        .ok_or("expected a positive number of seconds, or a duration such as 2m")
}

/// As in `1.2` or `1.2x`.
pub(super) fn speedup(text: &str) -> Result<f64, String> {
    let number =
        text.trim().trim_end_matches(['x', 'X']).parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
    number.ok_or("a speedup is a factor above 0, such as 1.2 for 20% faster".into())
}
