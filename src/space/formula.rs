//! A number that is worked out from a config, in the language of constraints.

use std::fmt;

use indexmap::IndexMap;

use super::grammar::{self, Expression};
use super::{Config, Parameter, Value, evaluate};
use crate::error::{Error, Result};
use crate::text::{excerpt, list};

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    text: String,
    expression: Expression,
    /// The parameters that it reads, by their places in the expression.
    names: Vec<String>,
}

impl Formula {
    /// Text is an expression, and any other value is itself.
    pub fn parse(
        value: &Value,
        constants: &IndexMap<String, Value>,
        parameters: &[Parameter],
    ) -> Result<Self> {
        let (text, mut names) = (excerpt(&value.to_string()), Vec::new());
        let resolve = |name: &str| {
            if let Some(value) = constants.get(name) {
                return Ok(Expression::Literal(value.clone()));
            }
            let known = || parameters.iter().map(|parameter| &parameter.name);
            if !known().any(|known| known == name) {
                let all = list(constants.keys().chain(known()).take(20));
                let all = if all.is_empty() { "no name" } else { &all };
                return Err(format!("{name} is not known; here it can read {all}"));
            }
            names.push(name.to_owned());
            Ok(Expression::Parameter(names.len() - 1))
        };
        let expression = match value.as_str() {
            Some(written) => grammar::parse(written, resolve)
                .map_err(|cause| Error::input(format!("in `{text}`: {cause}")))?,
            None => Expression::Literal(value.clone()),
        };
        Ok(Self { text, expression, names })
    }

    pub fn reads(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// There is none if it divides by zero, overflows, is text, or needs a parameter that is not set.
    pub fn value(&self, config: &Config) -> Option<Value> {
        evaluate::value(&self.expression, &|place| config.get(&self.names[place]))
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_and_parameters_are_read_and_division_can_round_up() {
        let (constants, parameters) = ([("N".into(), 1000.into())].into(), [Parameter::literal("B", 0)]);
        let parse = |text: &str| Formula::parse(&text.into(), &constants, &parameters);
        for (text, block, value) in [
            ("ceil_div(N, B)", 64, Some(16.into())),
            ("ceil_div(N, B)", 100, Some(10.into())),
            ("ceil_div(N, B)", 0, None),
            ("ceil_div(-7, B)", 2, Some((-3).into())),
            ("1.0 / B", 4, Some(0.25.into())),
        ] {
            assert_eq!(parse(text).unwrap().value(&Config::from_iter([("B", block)])), value, "{text}");
        }
        assert!(parse("M").unwrap_err().to_string().contains("N, B"));
    }
}
