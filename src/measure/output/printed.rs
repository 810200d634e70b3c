//! One printed time: what counts as one, and its value in the light of the baseline's.

use super::number::{Mark, Value};
use super::quantity::{Doubt, Quantity, Worth, quantities};
use super::unit::{self, MILLISECOND, MINUTE, SECOND};
use super::{just_before, widen};
use crate::text::{excerpt, regex};

/// How the baseline printed a time, which settles what a candidate's leaves in doubt.
#[derive(Clone, Debug)]
pub(super) struct Form {
    ms: f64,
    pub label: String,
    follows_number: bool,
    precedes_number: bool,
    unknown_unit: Option<String>,
}

/// A time, as printed.
pub(super) struct Printed<'a> {
    pub quantity: Quantity<'a>,
    pub line: &'a str,
    /// With none, it is taken for seconds.
    pub unit: Option<f64>,
    /// Which of the times on its line this is.
    pub nth: usize,
}

/// The times on one line, with the unit after the number or else in its label.
pub(super) fn times_on(line: &str) -> Vec<Printed<'_>> {
    // This is far quicker, and passes over most lines of a long output.
    let mut words = line.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    if !words.any(|word| unit::of_time(word).is_some()) && !regex!("[0-9]:[0-9]").is_match(line) {
        return Vec::new();
    }
    let mut all = quantities(line);
    all.retain(|quantity| !quantity.is_in_word && !quantity.is_spread);
    let own = |quantity: &Quantity<'_>| {
        let (unit, _) = quantity.unit?;
        let is_time = match (quantity.is_clock, unit >= MINUTE) {
            (true, _) => is_duration(quantity, line),
            // `5 m` and `2 h` are often something else.
            (_, true) => quantity.is_called_time(line),
            _ => true,
        };
        is_time.then_some(unit)
    };
    let labelled = |quantity: &Quantity<'_>| {
        let label = just_before(line, quantity.span.start);
        let unit = unit::before(label).filter(|_| label.trim_end().ends_with([':', '=']))?;
        Some(quantity.unit.map_or(unit, |(own, _)| own))
    };
    // The `2h` of `Time (2h): 1.5 ms` is part of the label.
    let is_letter = |quantity: &Quantity<'_>| {
        matches!(quantity.unit, Some((_, "m" | "h")))
            && !just_before(line, quantity.span.start).trim_end().ends_with([':', '='])
    };
    if all.iter().any(|quantity| !is_letter(quantity) && own(quantity).or(labelled(quantity)).is_some()) {
        all.retain(|quantity| !is_letter(quantity));
    }
    let has_own = all.iter().any(|quantity| own(quantity).is_some());
    let unit_of = |quantity: &Quantity<'_>| if has_own { own(quantity) } else { labelled(quantity) };
    let times = all.into_iter().filter_map(|quantity| Some((unit_of(&quantity)?, quantity))).enumerate();
    times.map(|(nth, (unit, quantity))| Printed { quantity, line, unit: Some(unit), nth }).collect()
}

/// Whether a clock tells how long something took, and not the time of day.
fn is_duration(clock: &Quantity<'_>, line: &str) -> bool {
    let (text, before) = (&line[clock.span.clone()], just_before(line, clock.span.start));
    let is_short = text.starts_with("0:") || text.starts_with("00:") || text.matches(':').count() == 1;
    let is_of_day = regex!(r"(?i)start|\bend|finish|current|local|date|stamp").is_match(before);
    text.ends_with(char::is_alphabetic)
        || regex!(r"(?i)\b(?:elapsed|took|duration|wall|run ?time)\b[^0-9]*$").is_match(before)
        || clock.is_called_time(line) && is_short && !is_of_day && clock.doubt.is_none()
}

impl Printed<'_> {
    fn fault(&self, what: &str) -> String {
        let around = widen(self.line, self.quantity.span.clone());
        let quoted = if around.start < 200 { self.line } else { &self.line[around] };
        format!("the time in \"{}\" {what}", excerpt(quoted.trim()))
    }

    pub fn unusable(&self) -> String {
        self.fault("is not a positive number with a known unit")
    }

    /// Whether it is in minutes or more, or a clock with no unit. Such a time is seldom the kernel's.
    pub fn is_coarse(&self) -> bool {
        let has_name = self.line[self.quantity.span.clone()].ends_with(char::is_alphabetic);
        self.unit.is_some_and(|unit| unit >= MINUTE) || self.quantity.is_clock && !has_name
    }

    /// If it has no known unit, the word after it that may be one, or else nothing.
    fn unknown_unit(&self) -> Option<String> {
        let word = regex!(r"^\s*[(\[]?([\pL\u{fffd}]+)").captures(&self.line[self.quantity.span.end..]);
        let word = word.map(|found| found[1].to_owned()).filter(|word| unit::may_be_of_time(word));
        self.unit.is_none().then(|| word.unwrap_or_default())
    }

    pub fn form(&self, ms: f64) -> Form {
        Form {
            ms,
            label: self.quantity.label(self.line).into(),
            follows_number: self.quantity.follows_number,
            precedes_number: self.quantity.precedes_number,
            unknown_unit: self.unknown_unit(),
        }
    }

    /// This time with no doubt left. `1 100 us` is one number where the baseline had one, and two where it had two.
    pub fn settled(self, first: Option<&Form>) -> Result<Self, String> {
        let Self { quantity, line, .. } = &self;
        // A baseline with no unit at all was in seconds, which a known unit can be compared with.
        let is_comparable = |first: &Form| match self.unknown_unit() {
            None => first.unknown_unit.as_ref().is_none_or(String::is_empty),
            own => first.unknown_unit == own,
        };
        if !first.is_none_or(is_comparable) {
            return Err(self.fault("has another unit than the baseline's, and one of the two is not known"));
        }
        let Some(doubt) = quantity.doubt else { return Ok(self) };
        let first = first.filter(|first| {
            doubt == Doubt::OneOrTwo && first.label == quantity.label(line) && !quantity.follows_number
        });
        let lead = &line[quantity.lead()];
        let joints: &[char] = if lead.contains([' ', ':']) { &[' ', ':'] } else { &[','] };
        match (first, lead.split(joints).collect::<Vec<_>>().as_slice()) {
            (Some(Form { follows_number: false, precedes_number: false, .. }), _) => Ok(self),
            (Some(Form { follows_number: true, .. }), [other, _]) if quantity.unit.is_some() => {
                let quantity = Quantity::within(line, quantity.span.start + other.len() + 1..line.len());
                quantity.map(|quantity| Self { quantity, ..self }).ok_or_else(|| self.unusable())
            }
            _ if doubt == Doubt::Unreadable => Err(self.fault(doubt.in_words())),
            _ => Err(self.fault(&format!(
                "{}; give --time-regex a group around all of the time, and have the rest of it match the number beside that",
                doubt.in_words()
            ))),
        }
    }

    /// A wrong guess at the decimal `mark` would make a candidate look a thousand times faster.
    pub fn ms(&self, mark: &mut Option<Mark>, first: Option<&Form>) -> Result<Value, String> {
        let unit_ms = self.unit.unwrap_or(SECOND) / MILLISECOND;
        let value = match (self.quantity.worth(), *mark) {
            (Worth::Sure(value, _), _)
            | (Worth::Either { point: value, .. }, Some(Mark::Point))
            | (Worth::Either { comma: value, .. }, Some(Mark::Comma)) => value,
            (Worth::Either { point, comma }, None) => {
                let distance = |value: Value, first: &Form| (value.value * unit_ms / first.ms).ln().abs();
                let is_usual = first.map_or(!self.quantity.has_comma(), |first| {
                    first.ms == 0.0 || distance(point, first) < distance(comma, first)
                });
                if !is_usual {
                    return Err(self.fault(
                        "has a mark that could be for decimals or thousands; say which by the name of the group of \
                         --time-regex, as in '(?<decimal_point>[0-9.,]+)' or '(?<decimal_comma>[0-9.,]+)'",
                    ));
                }
                *mark = Some(Mark::Point);
                point
            }
            (Worth::Malformed, _) => return Err(self.unusable()),
        };
        match value.value >= 0.0 {
            true => Ok(Value { value: value.value * unit_ms, step: value.step * unit_ms }),
            false => Err(self.unusable()),
        }
    }
}
