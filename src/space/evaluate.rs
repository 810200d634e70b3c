//! The value of an expression for a config.

use std::cmp::Ordering;

use super::grammar::{self, Expression, Function, Operator};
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

/// Python's `//`, which rounds the exact quotient down.
pub(super) fn floor_divide(a: f64, b: f64) -> f64 {
    let rest = a % b;
    ((a - rest) / b).round() - f64::from(rest != 0.0 && (rest < 0.0) != (b < 0.0))
}

/// Whether the expression is always text. Fails where text is used as a number.
pub(super) fn is_text(expression: &Expression, parameters: &[Parameter]) -> Result<bool, String> {
    let textual = |value: &Value| matches!(Operand::of(value), Operand::Text(_));
    let numeric = |operand: &Expression| match is_text(operand, parameters)? {
        true => Err("text can only be compared, with `==`, `!=` and `in`".to_owned()),
        false => Ok(false),
    };
    let comparable = |operands: Vec<&Expression>| {
        let (mut has_text, mut has_number) = (false, false);
        for operand in operands {
            let is_text = is_text(operand, parameters)?;
            let is_mixed = matches!(operand, Expression::Parameter(index) if parameters[*index].all_values().any(textual));
            (has_text, has_number) = (has_text || is_text, has_number || !is_text && !is_mixed);
        }
        if has_text && has_number {
            return Err("it compares text with a number; quote a word that is also a parameter's name".into());
        }
        Ok(false)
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
            let mut operands = links.iter().map(|(_, operand)| operand).chain([&**first]);
            if ordered {
                operands.try_fold(false, |_, it| numeric(it))
            } else {
                comparable(operands.collect())
            }
        }
        Expression::Call(Function::InList, arguments) => match &arguments[0] {
            // One that has values of both kinds can be looked for among both.
            Expression::Parameter(index)
                if parameters[*index].all_values().any(textual) && !is_text(&arguments[0], parameters)? =>
            {
                arguments.iter().try_for_each(|it| is_text(it, parameters).map(drop)).map(|()| false)
            }
            _ => comparable(arguments.iter().collect()),
        },
        Expression::Call(Function::Choose, arguments) => {
            numeric(&arguments[0])?;
            Ok(is_text(&arguments[1], parameters)? & is_text(&arguments[2], parameters)?)
        }
        Expression::Call(_, arguments) => arguments.iter().try_fold(false, |_, it| numeric(it)),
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

    /// Wide enough for any sum of two.
    fn whole(self) -> Option<i128> {
        match self {
            Self::Int(number) => Some(number.into()),
            _ => self.float().filter(|it| it.fract() == 0.0 && it.abs() < 1e19).map(|it| it as i128),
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
        Expression::Call(function, arguments) => {
            let argument = |place: usize| evaluate(&arguments[place], value_of);
            let first = argument(0)?;
            match (function, first) {
                (Function::Abs, Operand::Int(number)) => number.checked_abs().map(Operand::Int),
                (Function::Abs, _) => Some(Operand::Float(first.float()?.abs())),
                (Function::Choose, _) => argument(if first.truth()? { 1 } else { 2 }),
                (Function::InList, _) => (1..arguments.len())
                    .try_fold(false, |is_found, place| {
                        Some(is_found | (first.compare(argument(place)?) == Some(Ordering::Equal)))
                    })
                    .map(Operand::from),
                (Function::InRange, _) => {
                    let [start, stop, step] = [1, 2, 3].map(|place| argument(place)?.whole());
                    let (start, stop, step) = (start?, stop?, step.filter(|step| *step != 0)?);
                    let span = if step > 0 { start..stop } else { stop + 1..start + 1 };
                    let is_in = |number| span.contains(&number) && (number - start) % step == 0;
                    Some(first.whole().is_some_and(is_in).into())
                }
            }
        }
    }
}

fn calculate<'a>(operator: Operator, left: Operand<'a>, right: Operand<'a>) -> Option<Operand<'a>> {
    if let (Operand::Int(a), Operand::Int(b)) = (left, right)
        && (operator != Operator::Power || b >= 0)
    {
        return Some(Operand::Int(match operator {
            Operator::Add => a.checked_add(b)?,
            Operator::Subtract => a.checked_sub(b)?,
            Operator::Multiply => a.checked_mul(b)?,
            Operator::Divide => a.checked_div(b)?,
            Operator::CeilDivide => a.checked_div(b)? + i64::from(a % b != 0 && (a < 0) == (b < 0)),
            Operator::FloorDivide => a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)),
            Operator::Remainder => a.checked_rem(b)?,
            Operator::Power => a.checked_pow(b.try_into().ok()?)?,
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
        Operator::FloorDivide => floor_divide(a, b),
        Operator::Remainder => a % b,
        Operator::Power => a.powf(b),
        Operator::Min => a.min(b),
        Operator::Max => a.max(b),
        _ => return None,
    };
    result.is_finite().then_some(Operand::Float(result))
}
