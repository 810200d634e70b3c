//! The syntax of constraints: C expressions, with the operators of Python that people bring from other tuners.

use super::Value;
use crate::text::{excerpt, regex};

/// These bound the recursion of parsing, evaluating and dropping an expression.
pub(super) const MAX_TOKENS: usize = 1000;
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
    /// Division that rounds down.
    FloorDivide,
    Remainder,
    Power,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Abs,
    /// The second argument if the first is true, and otherwise the third.
    Choose,
    /// Whether the first argument equals any of the others.
    InList,
    /// Whether the first is in Python's `range` of the other three.
    InRange,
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
        "//" => (Operator::FloorDivide, 9),
        "%" => (Operator::Remainder, 9),
        "**" => (Operator::Power, UNARY_LEVEL + 1),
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
    Call(Function, Vec<Expression>),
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
            Self::Call(_, arguments) => arguments.iter().for_each(|argument| argument.walk(visit)),
        }
    }

    /// Whether its last part is a comparison or a test, and not a bare number.
    pub fn ends_in_test(&self) -> bool {
        match self {
            Self::Defined(_) | Self::Chain(..) | Self::Call(Function::InList | Function::InRange, _) => true,
            Self::Not(last) => last.ends_in_test(),
            Self::Binary(Operator::And | Operator::Or, sides) => sides[1].ends_in_test(),
            Self::Call(Function::Choose, arguments) => arguments[2].ends_in_test(),
            _ => false,
        }
    }
}

/// Parses `text`, asking `resolve` what each name stands for. The error is the cause alone.
pub(super) fn parse(
    text: &str,
    resolve: impl FnMut(&str) -> Result<Expression, String>,
) -> Result<Expression, String> {
    let pattern = regex!(r#"[0-9.]+[eE][-+][0-9]+|[\w.]+|"[^"]*"|'[^']*'|\|\||&&|[=!<>]=|<<|>>|//|\*\*|\S"#);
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
        Some(token) => Err(format!("expected an operator, found `{}`", excerpt(token))),
    }
}

struct Parser<'a, R> {
    /// The tokens still to be read, last first.
    tokens: Vec<&'a str>,
    resolve: R,
    depth: usize,
}

impl<R: FnMut(&str) -> Result<Expression, String>> Parser<'_, R> {
    /// Reads the next token if it is this one.
    fn takes(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    /// Reads an operand, and every operator after it that binds tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<Expression, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH}"));
        }
        let mut left = self.operand()?;
        let mut in_chain = false;
        loop {
            if floor < COMPARISON_LEVEL && self.is_at_membership() {
                left = self.membership(left)?;
                let next = self.tokens.last().and_then(|token| infix(token));
                if in_chain || self.is_at_membership() || next.is_some_and(|(_, it)| it >= COMPARISON_LEVEL) {
                    return Err("`in` is a comparison of its own; join it to others with `and`".into());
                }
            }
            let next = self.tokens.last().and_then(|token| infix(token));
            let Some((operator, level)) = next.filter(|(_, level)| *level > floor) else { break };
            self.tokens.pop();
            // `2 ** 3 ** 2` groups from the right.
            let right = self.expression(level.min(UNARY_LEVEL))?;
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
        if floor == 0 && self.takes("if") {
            let condition = self.closed_by("else")?;
            left = Expression::Call(Function::Choose, vec![condition, left, self.expression(0)?]);
        }
        self.depth -= 1;
        Ok(left)
    }

    fn is_at_membership(&self) -> bool {
        matches!(self.tokens[..], [.., "in"] | [.., "in", "not"])
    }

    /// Reads `in` or `not in`, and what `item` is looked for in.
    fn membership(&mut self, item: Expression) -> Result<Expression, String> {
        let is_negated = self.takes("not");
        self.tokens.pop();
        let (function, mut arguments) = match self.tokens.pop() {
            Some("[") => (Function::InList, self.list("]")?),
            Some("(") => (Function::InList, self.list(")")?),
            Some("{") => (Function::InList, self.list("}")?),
            Some("range") if self.takes("(") => {
                let mut arguments = self.list(")")?;
                if !(1..=3).contains(&arguments.len()) {
                    return Err("`range` takes one to three numbers".into());
                }
                if arguments.len() == 1 {
                    arguments.insert(0, Expression::Literal(0.into()));
                }
                arguments.resize(3, Expression::Literal(1.into()));
                (Function::InRange, arguments)
            }
            _ => return Err("`in` needs a list such as [2, 8], or a range such as range(1, 9)".into()),
        };
        arguments.insert(0, item);
        let test = Expression::Call(function, arguments);
        Ok(if is_negated { Expression::Not(Box::new(test)) } else { test })
    }

    /// Reads expressions with commas between them, and `closer`.
    fn list(&mut self, closer: &str) -> Result<Vec<Expression>, String> {
        let mut items = Vec::new();
        while !self.takes(closer) {
            items.push(self.expression(0)?);
            if !self.takes(",") && self.tokens.last() != Some(&closer) {
                return Err(self.missing(closer));
            }
        }
        Ok(items)
    }

    /// Reads the arguments of the function `name`.
    fn call(&mut self, name: &str) -> Result<Expression, String> {
        self.tokens.pop();
        let is_listed = matches!(name, "min" | "max") && self.takes("[");
        let mut arguments = self.list(if is_listed { "]" } else { ")" })?;
        if is_listed && !self.takes(")") {
            return Err(self.missing(")"));
        }
        let operator = match (name, &arguments[..]) {
            ("defined", [Expression::Parameter(place)]) => return Ok(Expression::Defined(*place)),
            ("defined", _) => return Err("`defined` takes the name of a parameter".into()),
            ("abs", [_]) => return Ok(Expression::Call(Function::Abs, arguments)),
            ("abs", _) => return Err("`abs` takes one number".into()),
            ("ceil_div", [_, _]) => Operator::CeilDivide,
            ("ceil_div", _) => return Err("`ceil_div` takes two numbers".into()),
            ("min", [_, _, ..]) => Operator::Min,
            ("max", [_, _, ..]) => Operator::Max,
            _ => return Err(format!("`{name}` takes two numbers or more")),
        };
        let first = arguments.remove(0);
        Ok(arguments.into_iter().fold(first, |a, b| Expression::Binary(operator, Box::new([a, b]))))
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
            "+" => self.expression(UNARY_LEVEL)?,
            "min" | "max" | "abs" | "ceil_div" | "defined" if is_call => self.call(token)?,
            "true" | "True" => Expression::Literal(true.into()),
            "false" | "False" => Expression::Literal(false.into()),
            _ if token.len() > 1 && token.starts_with(['"', '\'']) => {
                Expression::Literal(token[1..token.len() - 1].into())
            }
            _ if token.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                Expression::Literal(number(token).ok_or(format!("`{token}` is not a number"))?)
            }
            _ if token.starts_with(|c: char| c.is_alphabetic() || c == '_') && is_call => {
                return Err(format!(
                    "`{token}` is not a function; there are min, max, abs, ceil_div and defined"
                ));
            }
            _ if token.starts_with(|c: char| c.is_alphabetic() || c == '_') => (self.resolve)(token)?,
            _ => return Err(format!("expected a value, found `{}`", excerpt(token))),
        })
    }

    fn closed_by(&mut self, closer: &str) -> Result<Expression, String> {
        let expression = self.expression(0)?;
        if self.takes(closer) { Ok(expression) } else { Err(self.missing(closer)) }
    }

    fn missing(&self, closer: &str) -> String {
        match self.tokens.last() {
            Some(&",") => "a tuple can only follow `in`; compare one value at a time".into(),
            Some(&"for") => "`for` cannot be used; list the values".into(),
            _ if closer == "else" => "an `if` needs its `else`".into(),
            _ => format!("a `{closer}` is missing"),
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
