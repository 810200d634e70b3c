//! Going through the allowed settings of some parameters, by halving each one's values in turn, and
//! dropping a half as soon as a constraint cannot hold in it.

use std::ops::ControlFlow;

use super::constraint::{Constraint, Domain};
use super::part::Part;
use super::{Gene, Space};

/// Calls `visit` with each allowed point, the nearest to `towards` first, in which only the places of
/// `order` are set. Says whether it reached them all within `steps`.
pub(super) fn descend(
    space: &Space,
    part: &Part,
    order: &[usize],
    towards: &[Gene],
    steps: usize,
    mut visit: impl FnMut(&[Gene]) -> ControlFlow<()>,
) -> bool {
    let readers: Vec<Vec<&Constraint>> = order.iter().map(|&place| part.readers(place).collect()).collect();
    let open = widest(space, order, &readers);
    let start = |depth: usize| (depth, order.get(depth).map_or(Domain::LeftOut, |&place| open[place]));
    let (mut point, mut domains) = (vec![None; open.len()], open.clone());
    let (mut stack, mut deepest) = (vec![start(0)], 0);
    for _ in 0..steps {
        let Some((depth, domain)) = stack.pop() else { return true };
        for &place in order.iter().take(deepest + 1).skip(depth) {
            (point[place], domains[place]) = (None, open[place]);
        }
        deepest = depth;
        let Some(&place) = order.get(depth) else {
            if visit(&point).is_break() {
                return false;
            }
            continue;
        };
        (point[place], domains[place]) = (domain.gene(), domain);
        let may_hold = |rule: &&Constraint| rule.may_hold(&space.parameters, &point, &domains);
        if !matches!(domain, Domain::Open(..)) && !readers[depth].iter().all(may_hold) {
            continue;
        }
        let mut fork = |first, second, is_swapped: bool| {
            let halves = if is_swapped { [first, second] } else { [second, first] };
            stack.extend(halves.map(|half| (depth, half)));
        };
        match domain {
            Domain::Open(..) if !space.has(place, &point) => stack.push((depth, Domain::LeftOut)),
            Domain::Open(low, high) if space.parameters[place].is_optional() => {
                fork(Domain::LeftOut, Domain::Span(low, high), towards[place].is_some())
            }
            Domain::Open(low, high) => stack.push((depth, Domain::Span(low, high))),
            Domain::Span(low, high) if low < high => {
                let middle = low.midpoint(high);
                let (lower, upper) = (Domain::Span(low, middle), Domain::Span(middle + 1, high));
                fork(lower, upper, towards[place] > Some(middle));
            }
            _ => stack.push(start(depth + 1)),
        }
    }
    false
}

/// Each parameter's values, less a first or last that is never allowed. That is mostly a zero, beside
/// which no factor of a product could be ruled out.
fn widest(space: &Space, order: &[usize], readers: &[Vec<&Constraint>]) -> Vec<Domain> {
    let last = |place: usize| space.parameters[place].values.len() as u32 - 1;
    let mut domains: Vec<Domain> =
        (0..space.parameters.len()).map(|place| Domain::Open(0, last(place))).collect();
    let mut point = vec![None; domains.len()];
    for (&place, readers) in order.iter().zip(readers).filter(|(place, _)| last(**place) > 1) {
        let [low, high] = [0, last(place)].map(|gene| {
            (point[place], domains[place]) = (Some(gene), Domain::Span(gene, gene));
            u32::from(!readers.iter().all(|rule| rule.may_hold(&space.parameters, &point, &domains)))
        });
        (point[place], domains[place]) = (None, Domain::Open(low, last(place) - high));
    }
    domains
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::written::Written;
    use super::*;
    use crate::Parameter;

    fn expression() -> impl Strategy<Value = String> {
        r"A|B|C|D|T|[0-7]|2\.5|0\.1|defined\(D\)".prop_recursive(4, 24, 2, |inner| {
            let operator = r"[-+*/%<>&|]|==|!=|<=|>=|&&|\|\||<<|>>|//|\*\*";
            prop_oneof![
                6 => (inner.clone(), operator, inner.clone()).prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
                1 => (inner.clone(), "min|max", inner.clone()).prop_map(|(a, name, b)| format!("{name}({a}, {b})")),
                2 => (inner.clone(), inner.clone(), inner.clone(), 0..5).prop_map(|(a, b, c, form)| match form {
                    0 => format!("({a} in [{b}, {c}])"),
                    1 => format!("({a} not in range({b}, {c}))"),
                    2 => format!("({a} in range({b}, {c}, -2))"),
                    3 => format!("({a} if {b} else {c})"),
                    _ => format!("abs({a})"),
                }),
                1 => ("[-!]", inner).prop_map(|(sign, a)| format!("{sign}{a}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]
        #[test]
        fn pruning_loses_no_allowed_point(text in expression()) {
            let parameters = [
                Parameter::range("A", -4..=4, 1),
                Parameter::choice("B", [3.5, 1.0, -0.5]),
                Parameter::choice("C", [2, 0, 7, -3]),
                Parameter::choice("D", [1, 1_i64 << 60]).optional(0.5),
                Parameter::choice("T", ["x", "4u"]),
            ];
            let rule = Constraint::parse(&Written::new(text), &parameters);
            let rules = Vec::from_iter(rule);
            let space = parameters.into_iter().fold(Space::builder(), |space, parameter| space.parameter(parameter));
            let space = space.build().unwrap();
            let all = |pruning: &[Constraint]| {
                let parts = Part::split(&space.parameters, pruning.into(), &space.conditions).unwrap();
                let mut points = Vec::new();
                descend(&space, &parts[0], &[3, 0, 1, 2, 4], &[None; 5], usize::MAX, |point| {
                    points.push(point.to_vec());
                    ControlFlow::Continue(())
                });
                points
            };
            let mut allowed = all(&[]);
            prop_assert_eq!(allowed.len(), 9 * 3 * 4 * 3 * 2);
            allowed.retain(|point| rules.iter().all(|rule| rule.holds(&space.parameters, point)));
            prop_assert_eq!(all(&rules), allowed);
        }
    }
}
