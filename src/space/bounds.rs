//! The least and the most that an expression can be, while its parameters are still undecided.

use super::evaluate::{are_close, floor_divide, number};
use super::grammar::{Expression, Function, Operator};

/// Beyond this a float no longer holds every whole number, so nothing is claimed.
const LARGEST: f64 = (1_u64 << 53) as f64;

/// `None` stands for anything, text included.
pub(super) type Bounds = Option<[f64; 2]>;

/// Whether the expression is true throughout, false throughout, or neither is known. Where it has
/// no value, as when it divides by zero, either may be claimed.
pub(super) fn truth(expression: &Expression, of: &impl Fn(usize) -> Bounds) -> Option<bool> {
    let [low, high] = bounds(expression, of)?;
    if low > 0.0 || high < 0.0 { Some(true) } else { (low == high).then_some(false) }
}

fn bounds(expression: &Expression, of: &impl Fn(usize) -> Bounds) -> Bounds {
    let of_truth = |truth: Option<bool>| Some(truth.map_or([0.0, 1.0], |truth| [f64::from(truth); 2]));
    let found = match expression {
        Expression::Literal(value) => number(value).map(|number| [number; 2]),
        Expression::Parameter(place) => of(*place),
        Expression::Defined(_) => of_truth(None),
        Expression::Not(operand) => of_truth(truth(operand, of).map(|truth| !truth)),
        Expression::Binary(Operator::And, sides) => of_truth(all(sides.iter().map(|side| truth(side, of)))),
        Expression::Binary(Operator::Or, sides) => of_truth(
            all(sides.iter().map(|side| truth(side, of).map(|truth| !truth))).map(|neither| !neither),
        ),
        Expression::Binary(operator, sides) => {
            calculate(*operator, bounds(&sides[0], of)?, bounds(&sides[1], of)?)
        }
        Expression::Chain(first, links) => {
            let mut left = bounds(first, of);
            of_truth(all(links.iter().map(|(operator, right)| {
                let right = bounds(right, of);
                compare(*operator, std::mem::replace(&mut left, right)?, right?)
            })))
        }
        Expression::Call(Function::Abs, arguments) => {
            bounds(&arguments[0], of).map(|[low, high]| [low.max(-high).max(0.0), high.max(-low)])
        }
        Expression::Call(Function::Choose, arguments) => match truth(&arguments[0], of) {
            Some(truth) => bounds(&arguments[if truth { 1 } else { 2 }], of),
            None => {
                let ([a, b], [c, d]) = (bounds(&arguments[1], of)?, bounds(&arguments[2], of)?);
                Some([a.min(c), b.max(d)])
            }
        },
        Expression::Call(Function::InList, arguments) => {
            let item = bounds(&arguments[0], of);
            let differs = |member| compare(Operator::Unequal, item?, bounds(member, of)?);
            of_truth(all(arguments[1..].iter().map(differs)).map(|is_absent| !is_absent))
        }
        Expression::Call(Function::InRange, arguments) => {
            let ends = [0, 1, 2].map(|place| bounds(&arguments[place], of));
            let is_outside = matches!(ends, [Some([low, high]), Some([a, b]), Some([c, d])] if high < a.min(c) || low > b.max(d));
            of_truth(is_outside.then_some(false))
        }
    };
    found.filter(|ends| ends.iter().all(|end| end.abs() < LARGEST))
}

fn all(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut is_certain = true;
    for truth in truths {
        match truth {
            Some(false) => return Some(false),
            truth => is_certain &= truth.is_some(),
        }
    }
    is_certain.then_some(true)
}

fn compare(operator: Operator, left: [f64; 2], right: [f64; 2]) -> Option<bool> {
    let less = |[a, b]: [f64; 2], [c, d]: [f64; 2]| {
        if b < c && !are_close(b, c) { Some(true) } else { (a >= d).then_some(false) }
    };
    let at_most = |left, right| less(right, left).map(|truth| !truth);
    let equal = || all([at_most(left, right), at_most(right, left)].into_iter());
    match operator {
        Operator::Less => less(left, right),
        Operator::Greater => less(right, left),
        Operator::AtMost => at_most(left, right),
        Operator::AtLeast => at_most(right, left),
        Operator::Equal => equal(),
        _ => equal().map(|truth| !truth),
    }
}

fn calculate(operator: Operator, [a, b]: [f64; 2], [c, d]: [f64; 2]) -> Bounds {
    let spread = |corners: [f64; 4]| {
        [corners.into_iter().fold(f64::MAX, f64::min), corners.into_iter().fold(f64::MIN, f64::max)]
    };
    let (is_one_pair, corners) = (a == b && c == d, [(a, c), (a, d), (b, c), (b, d)]);
    Some(match operator {
        Operator::Add => [a + c, b + d],
        Operator::Subtract => [a - d, b - c],
        Operator::Multiply => spread([a * c, a * d, b * c, b * d]),
        Operator::Divide | Operator::CeilDivide if c > 0.0 || d < 0.0 => {
            // Whole numbers round towards zero, and floats do not.
            let [low, high] = spread([a / c, a / d, b / c, b / d]);
            [low.floor(), high.ceil()]
        }
        Operator::FloorDivide if c > 0.0 || d < 0.0 => spread(corners.map(|(x, y)| floor_divide(x, y))),
        Operator::Power if is_one_pair => [a.powf(c); 2],
        Operator::Power if a > 0.0 || a == 0.0 && c >= 0.0 => spread(corners.map(|(x, y)| x.powf(y))),
        Operator::Remainder if is_one_pair && c != 0.0 => [a % c; 2],
        Operator::Remainder if a >= 0.0 && b < c => [a, b],
        Operator::Remainder if a >= 0.0 && c == d && b - a < c / 2.0 && a % c <= b % c => [a % c, b % c],
        Operator::Remainder if a >= 0.0 => [0.0, b],
        Operator::BitAnd if is_one_pair => [(a as i64 & c as i64) as f64; 2],
        Operator::BitOr if is_one_pair => [(a as i64 | c as i64) as f64; 2],
        Operator::ShiftLeft if c >= 0.0 && d < 64.0 => {
            return calculate(Operator::Multiply, [a, b], [c, d].map(|bits| (1_u64 << bits as u32) as f64));
        }
        Operator::Min => [a.min(c), b.min(d)],
        Operator::Max => [a.max(c), b.max(d)],
        _ => return None,
    })
}
