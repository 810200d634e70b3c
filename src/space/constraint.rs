//! What a constraint means for a config.

use std::cmp::Ordering;

use super::grammar::{self, Expression, Operator};
use super::{Gene, Parameter, Value};
use crate::error::{Error, Result};
use crate::text::{excerpt, list};

#[derive(Clone, Debug)]
pub(super) struct Constraint {
    expression: Expression,
    reads: Vec<usize>,
}

impl Constraint {
    pub fn parse(text: &str, parameters: &[Parameter]) -> Result<Self> {
        let mut reads = Vec::new();
        let resolve = |name: &str| {
            let is_a_value =
                |parameter: &Parameter| parameter.values.iter().any(|value| value.as_str() == Some(name));
            if let Some(index) = parameters.iter().position(|parameter| parameter.name == name) {
                reads.push(index);
                Ok(Expression::Parameter(index))
            } else if parameters.iter().any(is_a_value) {
                Ok(Expression::Literal(name.into()))
            } else if parameters.is_empty() {
                Err(format!("{name} is not a parameter, and none is declared"))
            } else {
                Err(format!(
                    "{name} is not a parameter; there are {}",
                    list(parameters.iter().take(12).map(|parameter| &parameter.name))
                ))
            }
        };
        let fault = |cause: String| Error::input(format!("in the constraint `{}`: {cause}", excerpt(text)));
        let expression = grammar::parse(text, resolve).map_err(fault)?;
        if reads.is_empty() {
            return Err(fault("it reads no parameter".into()));
        }
        if is_text(&expression, parameters).map_err(fault)? {
            return Err(fault("it is text, not a condition".into()));
        }
        Ok(Self { expression, reads })
    }

    /// The places of the parameters that it reads.
    pub fn reads(&self) -> &[usize] {
        &self.reads
    }

    /// A config for which the expression has no value, as when it divides by zero, is not allowed.
    pub fn holds(&self, parameters: &[Parameter], point: &[Gene]) -> bool {
        let value_of = |index: usize| Some(&parameters[index].values[point[index]? as usize]);
        self.reads.iter().any(|&index| point[index].is_none())
            || evaluate(&self.expression, &value_of).and_then(Operand::truth) == Some(true)
    }
}

/// Whether the expression is always text. Fails where text is used as a number.
fn is_text(expression: &Expression, parameters: &[Parameter]) -> Result<bool, String> {
    let textual = |value: &Value| matches!(Operand::of(value), Operand::Text(_));
    let numeric = |operand: &Expression| match is_text(operand, parameters)? {
        true => Err("text can only be compared with `==` and `!=`".to_owned()),
        false => Ok(false),
    };
    match expression {
        Expression::Literal(value) => Ok(textual(value)),
        Expression::Parameter(index) => Ok(parameters[*index].values.iter().all(textual)),
        Expression::Not(operand) => numeric(operand),
        Expression::Binary(_, operands) => numeric(&operands[0]).and(numeric(&operands[1])),
        Expression::Chain(first, links) => {
            let ordered =
                links.iter().any(|(operator, _)| !matches!(operator, Operator::Equal | Operator::Unequal));
            for operand in links.iter().map(|(_, operand)| operand).chain([&**first]) {
                if ordered { numeric(operand) } else { is_text(operand, parameters) }?;
            }
            Ok(false)
        }
    }
}

#[derive(Clone, Copy)]
enum Operand<'a> {
    Int(i64),
    Float(f64),
    Text(&'a str),
}

impl<'a> Operand<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Bool(truth) => Self::from(*truth),
            Value::Int(number) => Self::Int(*number),
            Value::Float(number) => Self::Float(*number),
            Value::Text(text) => match grammar::number(text) {
                Some(Value::Int(number)) => Self::Int(number),
                Some(Value::Float(number)) => Self::Float(number),
                _ => Self::Text(text),
            },
        }
    }

    fn float(self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    fn truth(self) -> Option<bool> {
        Some(self.float()? != 0.0)
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }
}

impl From<bool> for Operand<'_> {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

fn evaluate<'a>(
    expression: &'a Expression,
    value_of: &impl Fn(usize) -> Option<&'a Value>,
) -> Option<Operand<'a>> {
    let truth = |operand: &'a Expression| evaluate(operand, value_of)?.truth();
    match expression {
        Expression::Literal(value) => Some(Operand::of(value)),
        Expression::Parameter(index) => value_of(*index).map(Operand::of),
        Expression::Not(operand) => Some((!truth(operand)?).into()),
        Expression::Binary(Operator::And, sides) => Some((truth(&sides[0])? && truth(&sides[1])?).into()),
        Expression::Binary(Operator::Or, sides) => Some((truth(&sides[0])? || truth(&sides[1])?).into()),
        Expression::Binary(operator, sides) => {
            calculate(*operator, evaluate(&sides[0], value_of)?, evaluate(&sides[1], value_of)?)
        }
        Expression::Chain(first, links) => {
            let mut left = evaluate(first, value_of)?;
            for (operator, right) in links {
                let right = evaluate(right, value_of)?;
                let order = left.compare(right);
                let holds = match operator {
                    Operator::Equal => order == Some(Ordering::Equal),
                    Operator::Unequal => order != Some(Ordering::Equal),
                    Operator::Less => order?.is_lt(),
                    Operator::AtMost => order?.is_le(),
                    Operator::Greater => order?.is_gt(),
                    _ => order?.is_ge(),
                };
                if !holds {
                    return Some(false.into());
                }
                left = right;
            }
            Some(true.into())
        }
    }
}

fn calculate<'a>(operator: Operator, left: Operand<'a>, right: Operand<'a>) -> Option<Operand<'a>> {
    if let (Operand::Int(a), Operand::Int(b)) = (left, right) {
        return Some(Operand::Int(match operator {
            Operator::Add => a.checked_add(b)?,
            Operator::Subtract => a.checked_sub(b)?,
            Operator::Multiply => a.checked_mul(b)?,
            Operator::Divide => a.checked_div(b)?,
            Operator::Remainder => a.checked_rem(b)?,
            Operator::BitAnd => a & b,
            Operator::BitOr => a | b,
            Operator::ShiftLeft => a.checked_mul(2_i64.checked_pow(b.try_into().ok()?)?)?,
            Operator::ShiftRight => a.checked_shr(b.try_into().ok()?)?,
            Operator::Min => a.min(b),
            Operator::Max => a.max(b),
            _ => return None,
        }));
    }
    let (a, b) = (left.float()?, right.float()?);
    let result = match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        Operator::Remainder => a % b,
        Operator::Min => a.min(b),
        Operator::Max => a.max(b),
        _ => return None,
    };
    result.is_finite().then_some(Operand::Float(result))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(text: &str) -> Result<bool> {
        let parameters = [
            Parameter::choice("A", [256]),
            Parameter::choice("Z", [0]),
            Parameter::choice("T", ["float4", "int"]),
            Parameter::choice("H", ["0x10"]),
            Parameter::choice("gone", [1]).optional(0.5),
        ];
        Ok(Constraint::parse(text, &parameters)?
            .holds(&parameters, &[Some(0), Some(0), Some(0), Some(0), None]))
    }

    #[test]
    fn expressions_mean_what_they_do_in_c_and_python() {
        for text in [
            "A * 16 <= 4096",
            "A - 6 - 250 == 0",
            "2 + A * 2 == 514",
            "A / 100 == 2 && A / 100.0 > 2.5",
            "A % 32 == 0 and not A > 300",
            "32 <= A <= 1024",
            "!(300 <= A <= 1024)",
            "(A < 0) == Z",
            "A & (A - 1) == 0",
            "A == 1 << 8",
            "Z == 0 || A / Z > 1",
            "T == 'float4' && T == float4 && T != \"int\"",
            "H * 16 == A",
            "min(A, 4) + max(Z, -1) == 4",
            "A < 1e+3",
            "gone > A",
        ] {
            assert!(check(text).unwrap(), "{text}");
        }
        for text in ["A > 256", "Z", "A / Z > 0", "A << 62 > 0", "0 < A < 10"] {
            assert!(!check(text).unwrap(), "{text}");
        }
    }

    #[test]
    fn faults_name_their_cause() {
        let deep = format!("{}A{}", "(".repeat(100), ")".repeat(100));
        let long = "A + ".repeat(5000) + "A";
        for (text, cause) in [
            ("B > 1", "B is not a parameter; there are A, Z"),
            ("A = 1", "write `==`"),
            ("A >", "ends where"),
            ("(A > 1", "`)` is missing"),
            ("A 1", "expected an operator"),
            ("T * 2 > 1", "text can only"),
            ("sizeof(T) > 1", "not a function"),
            ("1 < 2", "reads no parameter"),
            (&deep, "nests deeper"),
            (&long, "more than 1000"),
        ] {
            let error = check(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_a_constraint_or_a_quoted_error(text in r#"(A|Z|T|[0-9]{1,20}|min|not|é|[-+*/%<>=!&|(),.'" ]){0,24}"#) {
            if let Err(error) = check(&text) {
                prop_assert!(error.to_string().starts_with("in the constraint `"));
            }
        }
    }
}
