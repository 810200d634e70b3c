//! The value of an expression for a config.

use std::cmp::Ordering;

use super::grammar::{self, Expression, Operator};
use super::{Gene, Parameter, Value};

/// An expression has no truth if it divides by zero, overflows, or needs a parameter that is left out.
pub(super) fn is_true(expression: &Expression, parameters: &[Parameter], point: &[Gene]) -> bool {
    let value_of = |place: usize| Some(&parameters[place].values[point[place]? as usize]);
    evaluate(expression, &value_of).and_then(Operand::truth) == Some(true)
}

/// The number that an expression comes to.
pub(super) fn value<'a>(
    expression: &'a Expression,
    value_of: &impl Fn(usize) -> Option<&'a Value>,
) -> Option<Value> {
    match evaluate(expression, value_of)? {
        Operand::Int(number) => Some(number.into()),
        other => other.float().map(Value::Float),
    }
}

/// The number that a value stands for in an expression.
pub(super) fn number(value: &Value) -> Option<f64> {
    Operand::of(value).float()
}

/// Floats that differ only by rounding are equal, so that 0.1 + 0.2 is at most 0.3.
pub(super) fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-14 * a.abs().max(b.abs())
}

/// Whether the expression is always text. Fails where text is used as a number.
pub(super) fn is_text(expression: &Expression, parameters: &[Parameter]) -> Result<bool, String> {
    let textual = |value: &Value| matches!(Operand::of(value), Operand::Text(_));
    let numeric = |operand: &Expression| match is_text(operand, parameters)? {
        true => Err("text can only be compared with `==` and `!=`".to_owned()),
        false => Ok(false),
    };
    match expression {
        Expression::Literal(value) => Ok(textual(value)),
        Expression::Parameter(index) => Ok(parameters[*index].all_values().all(textual)),
        Expression::Defined(_) => Ok(false),
        Expression::Not(operand) => numeric(operand),
        Expression::Binary(_, operands) => numeric(&operands[0]).and(numeric(&operands[1])),
        Expression::Chain(first, links) => {
            let ordered =
                links.iter().any(|(operator, _)| !matches!(operator, Operator::Equal | Operator::Unequal));
            let (mut has_text, mut has_number) = (false, false);
            for operand in links.iter().map(|(_, operand)| operand).chain([&**first]) {
                let is_text = if ordered { numeric(operand) } else { is_text(operand, parameters) }?;
                let is_mixed = matches!(operand, Expression::Parameter(index) if parameters[*index].all_values().any(textual));
                (has_text, has_number) = (has_text || is_text, has_number || !is_text && !is_mixed);
            }
            if has_text && has_number {
                return Err(
                    "it compares text with a number; quote a word that is also a parameter's name".into()
                );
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
            _ if are_close(self.float()?, other.float()?) => Some(Ordering::Equal),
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
        Expression::Defined(index) => Some(value_of(*index).is_some().into()),
        Expression::Not(operand) => Some((!truth(operand)?).into()),
        Expression::Binary(Operator::And, sides) => Some((truth(&sides[0])? && truth(&sides[1])?).into()),
        Expression::Binary(Operator::Or, sides) => match truth(&sides[0]) {
            Some(left) => Some((left || truth(&sides[1])?).into()),
            None => truth(&sides[1]).filter(|right| *right).map(Operand::from),
        },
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
            Operator::CeilDivide => a.checked_div(b)? + i64::from(a % b != 0 && (a < 0) == (b < 0)),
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
        Operator::CeilDivide => (a / b).ceil(),
        Operator::Remainder => a % b,
        Operator::Min => a.min(b),
        Operator::Max => a.max(b),
        _ => return None,
    };
    result.is_finite().then_some(Operand::Float(result))
}
