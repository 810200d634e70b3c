//! The syntax of constraints: C expressions, with Python's `and`, `or`, `not` and chained
//! comparisons, which people bring from other tuners.

use super::Value;
use crate::text::regex;

/// These bound the recursion of parsing, evaluating and dropping an expression.
const MAX_TOKENS: usize = 1000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    BitOr,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Division that rounds up.
    CeilDivide,
    Remainder,
    Min,
    Max,
}

const NOT_LEVEL: u8 = 3;
const COMPARISON_LEVEL: u8 = 4;
const UNARY_LEVEL: u8 = 10;

/// An infix operator, and how tightly it binds.
fn infix(token: &str) -> Option<(Operator, u8)> {
    Some(match token {
        "||" | "or" => (Operator::Or, 1),
        "&&" | "and" => (Operator::And, 2),
        "==" => (Operator::Equal, COMPARISON_LEVEL),
        "!=" => (Operator::Unequal, COMPARISON_LEVEL),
        "<" => (Operator::Less, COMPARISON_LEVEL),
        "<=" => (Operator::AtMost, COMPARISON_LEVEL),
        ">" => (Operator::Greater, COMPARISON_LEVEL),
        ">=" => (Operator::AtLeast, COMPARISON_LEVEL),
        "|" => (Operator::BitOr, 5),
        "&" => (Operator::BitAnd, 6),
        "<<" => (Operator::ShiftLeft, 7),
        ">>" => (Operator::ShiftRight, 7),
        "+" => (Operator::Add, 8),
        "-" => (Operator::Subtract, 8),
        "*" => (Operator::Multiply, 9),
        "/" => (Operator::Divide, 9),
        "%" => (Operator::Remainder, 9),
        _ => return None,
    })
}

#[derive(Clone, Debug)]
pub(super) enum Expression {
    Literal(Value),
    /// The parameter at this place in the space.
    Parameter(usize),
    /// Whether that parameter is set.
    Defined(usize),
    Not(Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    /// `a < b <= c`: each neighbouring pair must hold.
    Chain(Box<Expression>, Vec<(Operator, Expression)>),
}

impl Expression {
    /// Calls `visit` with the expression and everything in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Literal(_) | Self::Parameter(_) | Self::Defined(_) => {}
            Self::Not(operand) => operand.walk(visit),
            Self::Binary(_, sides) => sides.iter().for_each(|side| side.walk(visit)),
            Self::Chain(first, links) => {
                first.walk(visit);
                links.iter().for_each(|(_, operand)| operand.walk(visit));
            }
        }
    }
}

/// Parses `text`, asking `resolve` what each name stands for. The error is the cause alone.
pub(super) fn parse(
    text: &str,
    resolve: impl FnMut(&str) -> Result<Expression, String>,
) -> Result<Expression, String> {
    let pattern = regex!(r#"[0-9.]+[eE][-+][0-9]+|[\w.]+|"[^"]*"|'[^']*'|\|\||&&|[=!<>]=|<<|>>|\S"#);
    let mut tokens: Vec<&str> =
        pattern.find_iter(text).take(MAX_TOKENS + 1).map(|token| token.as_str()).collect();
    if tokens.len() > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} names, numbers and operators"));
    }
    tokens.reverse();
    let mut parser = Parser { tokens, resolve, depth: 0 };
    let expression = parser.expression(0)?;
    match parser.tokens.pop() {
        None => Ok(expression),
        Some("=") => Err("write `==` to compare".into()),
        Some(token) => Err(format!("expected an operator, found `{token}`")),
    }
}

struct Parser<'a, R> {
    /// The tokens still to be read, last first.
    tokens: Vec<&'a str>,
    resolve: R,
    depth: usize,
}

impl<R: FnMut(&str) -> Result<Expression, String>> Parser<'_, R> {
    /// Reads an operand, and every operator after it that binds tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<Expression, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH}"));
        }
        let mut left = self.operand()?;
        let mut in_chain = false;
        while let Some((operator, level)) =
            self.tokens.last().and_then(|token| infix(token)).filter(|(_, level)| *level > floor)
        {
            self.tokens.pop();
            let right = self.expression(level)?;
            match &mut left {
                Expression::Chain(_, links) if in_chain && level == COMPARISON_LEVEL => {
                    links.push((operator, right))
                }
                _ if level == COMPARISON_LEVEL => {
                    left = Expression::Chain(Box::new(left), vec![(operator, right)])
                }
                _ => left = Expression::Binary(operator, Box::new([left, right])),
            }
            in_chain = level == COMPARISON_LEVEL;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression, String> {
        let token = self.tokens.pop().ok_or("it ends where a value should follow")?;
        let is_call = self.tokens.last() == Some(&"(");
        Ok(match token {
            "(" => self.closed_by(")")?,
            "!" => Expression::Not(Box::new(self.expression(UNARY_LEVEL)?)),
            "not" => Expression::Not(Box::new(self.expression(NOT_LEVEL)?)),
            "-" => Expression::Binary(
                Operator::Subtract,
                Box::new([Expression::Literal(0.into()), self.expression(UNARY_LEVEL)?]),
            ),
            "min" | "max" | "ceil_div" if is_call => {
                self.tokens.pop();
                let operator = match token {
                    "min" => Operator::Min,
                    "max" => Operator::Max,
                    _ => Operator::CeilDivide,
                };
                Expression::Binary(operator, Box::new([self.closed_by(",")?, self.closed_by(")")?]))
            }
            "defined" if is_call => {
                self.tokens.pop();
                match self.closed_by(")")? {
                    Expression::Parameter(place) => Expression::Defined(place),
                    _ => return Err("`defined` takes the name of a parameter".into()),
                }
            }
            "true" | "True" => Expression::Literal(true.into()),
            "false" | "False" => Expression::Literal(false.into()),
            _ if token.len() > 1 && token.starts_with(['"', '\'']) => {
                Expression::Literal(token[1..token.len() - 1].into())
            }
            _ if token.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                Expression::Literal(number(token).ok_or(format!("`{token}` is not a number"))?)
            }
            _ if token.starts_with(|c: char| c.is_alphabetic() || c == '_') && is_call => {
                return Err(format!("`{token}` is not a function; there are min, max, ceil_div and defined"));
            }
            _ if token.starts_with(|c: char| c.is_alphabetic() || c == '_') => (self.resolve)(token)?,
            _ => return Err(format!("expected a value, found `{token}`")),
        })
    }

    fn closed_by(&mut self, closer: &str) -> Result<Expression, String> {
        let expression = self.expression(0)?;
        if self.tokens.pop() == Some(closer) {
            Ok(expression)
        } else {
            Err(format!("a `{closer}` is missing"))
        }
    }
}

/// The value of a C number, such as `16`, `0x10`, `16u` or `0.5f`.
pub(super) fn number(text: &str) -> Option<Value> {
    if !text.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let whole = text.trim_end_matches(['u', 'U', 'l', 'L']);
    let integer = match whole.strip_prefix("0x").or(whole.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => whole.parse(),
    };
    integer.ok().map(Value::Int).or_else(|| text.trim_end_matches(['f', 'F']).parse().ok().map(Value::Float))
}
