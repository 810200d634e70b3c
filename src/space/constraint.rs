//! What a constraint or a condition means for a config.

use std::fmt;
use std::sync::Arc;

use super::config::{Column, Columns};
use super::evaluate::{is_text, is_true, number};
use super::grammar::{self, Expression};
use super::written::{Form, Test, Written};
use super::{Config, Gene, Parameter, Value, bounds, comment};
use crate::error::Result;
use crate::text::{excerpt, list};

/// What a parameter may still be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    /// Left out if it can be, or else as `Span`.
    Open(u32, u32),
    LeftOut,
    /// From one place in its list to another, with both.
    Span(u32, u32),
}

impl Domain {
    pub fn is_decided(self) -> bool {
        self == Self::LeftOut || self.gene().is_some()
    }

    pub fn gene(self) -> Gene {
        match self {
            Self::Span(low, high) if low == high => Some(low),
            _ => None,
        }
    }
}

impl Written {
    /// The same, with any comment at its end cut off.
    fn without_comment(&self, parameters: &[Parameter]) -> Result<Self> {
        let Form::Commented(text) = &self.form else { return Ok(self.clone()) };
        let with = |text: &str| Self { form: Form::Text(text.into()), ..self.clone() };
        let read = |text: &str| {
            let meaning = Meaning::of(&with(text), parameters, &mut Vec::new());
            meaning.map(|it| matches!(it, Meaning::Expression(expression, _) if expression.ends_in_test()))
        };
        comment::cut_off(text, read).map(with).map_err(|cause| self.fault(cause))
    }

    /// The place of the parameter that `name` means here: the one in the nearest group.
    fn resolve(&self, name: &str, parameters: &[Parameter]) -> Result<usize, String> {
        let mut prefixes = (0..=self.groups.len()).rev().map(|depth| &self.groups[..depth]);
        let found = prefixes.find_map(|groups| {
            let full = [groups, &[name.into()]].concat().join(".");
            parameters.iter().position(|parameter| parameter.name == full)
        });
        let names = || list(parameters.iter().take(12).map(|parameter| &parameter.name));
        found.ok_or_else(|| match parameters {
            [] => format!("{name} is not a parameter, and none is declared"),
            _ => format!("{name} is not a parameter; there are {}", names()),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Constraint {
    written: Written,
    reads: Vec<usize>,
    /// Those of them that it does not test with `defined`.
    needs: Vec<usize>,
    meaning: Meaning,
}

#[derive(Clone, Debug)]
enum Meaning {
    /// With the places of the parameters whose values are numbers in order.
    Expression(Expression, Vec<usize>),
    /// With the parameters that it reads, under its own names for them.
    Closure(Test, Columns),
}

impl Constraint {
    pub fn parse(written: &Written, parameters: &[Parameter]) -> Result<Self> {
        let (written, mut reads) = (written.without_comment(parameters)?, Vec::new());
        let meaning = Meaning::of(&written, parameters, &mut reads).map_err(|cause| written.fault(cause))?;
        let mut needs = reads.clone();
        meaning.walk(|part| {
            needs.retain(|place| !matches!(part, Expression::Defined(tested) if tested == place))
        });
        Ok(Self { written, reads, needs, meaning })
    }

    /// Also fails on a word that no parameter has, since that would silently keep one out of the search.
    pub fn parse_condition(written: &Written, parameters: &[Parameter]) -> Result<Self> {
        let (condition, mut unknown) = (Self::parse(written, parameters)?, None);
        condition.meaning.walk(|part| match part {
            Expression::Literal(word) if number(word).is_none() && !is_a_value(word, parameters) => {
                unknown = Some(word)
            }
            _ => {}
        });
        let Some(word) = unknown else { return Ok(condition) };
        Err(written.fault(format!("no parameter has the value {}", excerpt(&word.to_string()))))
    }

    pub fn is_closure(&self) -> bool {
        matches!(self.meaning, Meaning::Closure(..))
    }

    /// The places of the parameters that it reads, of which there is at least one.
    pub fn reads(&self) -> &[usize] {
        &self.reads
    }

    /// As a constraint, which does not apply if one that it needs is left out.
    pub fn holds(&self, parameters: &[Parameter], point: &[Gene]) -> bool {
        self.needs.iter().any(|&place| point[place].is_none()) || self.is_met(parameters, point)
    }

    /// As a condition.
    pub fn is_met(&self, parameters: &[Parameter], point: &[Gene]) -> bool {
        match &self.meaning {
            Meaning::Expression(expression, _) => is_true(expression, parameters, point),
            Meaning::Closure(test, columns) => {
                let genes = self.reads.iter().map(|&place| point[place]).collect();
                test.0(&Config { columns: Arc::clone(columns), genes })
            }
        }
    }

    /// False only if it holds nowhere in `domains`, whose decided genes are in `point`.
    pub fn may_hold(&self, parameters: &[Parameter], point: &[Gene], domains: &[Domain]) -> bool {
        if self.reads.iter().all(|&place| domains[place].is_decided()) {
            return self.holds(parameters, point);
        }
        let Meaning::Expression(expression, ordered) = &self.meaning else { return true };
        let may_be_absent = |&place: &usize| match domains[place] {
            Domain::Open(..) => parameters[place].can_be_absent(),
            domain => domain == Domain::LeftOut,
        };
        let of = |place: usize| {
            let values = &parameters[place].values;
            let (first, last) = match domains[place] {
                Domain::Open(first, last) | Domain::Span(first, last) => (first as usize, last as usize),
                Domain::LeftOut => return None,
            };
            let (a, b) = (number(&values[first])?, number(&values[last])?);
            (first == last || ordered.contains(&place)).then_some([a.min(b), a.max(b)])
        };
        self.needs.iter().any(may_be_absent) || bounds::truth(expression, &of) != Some(false)
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl Meaning {
    fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Expression)) {
        if let Self::Expression(expression, _) = self {
            expression.walk(&mut visit);
        }
    }

    fn of(written: &Written, parameters: &[Parameter], reads: &mut Vec<usize>) -> Result<Self, String> {
        let mut read = |place: usize| reads.extend((!reads.contains(&place)).then_some(place));
        let meaning = match &written.form {
            Form::Text(text) | Form::Commented(text) => {
                let expression = grammar::parse(text, |name| match written.resolve(name, parameters) {
                    Err(_) if written.constants.contains_key(name) => {
                        Ok(Expression::Literal(written.constants[name].clone()))
                    }
                    Err(_) if is_a_value(&name.into(), parameters) => Ok(Expression::Literal(name.into())),
                    place => place.inspect(|place| read(*place)).map(Expression::Parameter),
                })?;
                if is_text(&expression, parameters)? {
                    return Err("it is text, not a condition".into());
                }
                let ordered = reads.iter().copied().filter(|&place| is_ordered(&parameters[place]));
                Self::Expression(expression, ordered.collect())
            }
            Form::Closure(names, test) => {
                let renamed = |name: &String| {
                    let place = written.resolve(name, parameters)?;
                    if reads.contains(&place) {
                        return Err(format!("{name} is named twice"));
                    }
                    reads.push(place);
                    Ok((name.clone(), Column { depth: 0, ..parameters[place].column() }))
                };
                Self::Closure(test.clone(), Arc::new(names.iter().map(renamed).collect::<Result<_, _>>()?))
            }
        };
        if reads.is_empty() { Err("it reads no parameter".into()) } else { Ok(meaning) }
    }
}

fn is_a_value(word: &Value, parameters: &[Parameter]) -> bool {
    parameters.iter().flat_map(Parameter::all_values).any(|value| value == word)
}

fn is_ordered(parameter: &Parameter) -> bool {
    let numbers: Option<Vec<f64>> = parameter.values.iter().map(number).collect();
    numbers.is_some_and(|numbers| numbers.is_sorted() || numbers.iter().rev().is_sorted())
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
        Ok(Constraint::parse(&Written::new(text), &parameters)?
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
            "!defined(gone) && defined(A)",
            "-A // 100 == -3 and A // -100 == -3 and -A / 100 == -2 and (Z + 1) // 0.1 == 9",
            "-A ** 2 == -65536 and 2 ** 3 ** 2 == 2 * A and A ** -1 * A == 1 and A ** 0.5 == 16",
            "A in [1, 256] and A not in (1,) and T in {float4, 'x'} and not Z + 1 in [] and H in [16.0]",
            "A in range(257) and A not in range(1, 256) and A in range(260, 0, -4) and A not in range(1, 999, 2)",
            "min(A, 5, 6) == 5 and max([Z, A, 1]) == A and abs(Z - A) == +A",
            "(1 / Z if Z else 2 if A else 3) == 2 and T == ('float4' if A > 1 else 'int')",
            "A * 0.1 + 0.2 == 25.8 && 0.1 + 0.2 <= 0.3",
        ] {
            assert!(check(text).unwrap(), "{text}");
        }
        for text in ["A > 256", "Z", "A / Z > 0", "A << 62 > 0", "0 < A < 10", "defined(gone) && gone > 0"] {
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
            ("T != A", "compares text with a number"),
            ("defined(A + 1)", "takes the name"),
            ("sizeof(T) > 1", "not a function"),
            ("A in 4", "needs a list"),
            ("1 < A in [2]", "join it to others"),
            ("A in [2] == 1", "join it to others"),
            ("A in ['x']", "compares text with a number"),
            ("(A, Z) in [(1, 2)]", "a tuple can only"),
            ("A if Z", "needs its `else`"),
            ("min(A)", "two numbers or more"),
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
        fn any_text_is_a_constraint_or_a_quoted_error(text in r#"(A|Z|T|[0-9]{1,20}|min|not| in | if | else |range|é|[-+*/%<>=!&|(),.'" \[\]]){0,24}"#) {
            if let Err(error) = check(&text) {
                prop_assert!(error.to_string().starts_with("in `"));
            }
        }
    }
}
