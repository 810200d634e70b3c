//! The quantities on a line: each a number or a duration of several, with its unit of time and its spread.

use std::ops::Range;

use super::number::{self, MINUS, Mark, Value};
use super::unit::{self, DAY, HOUR, MINUTE, SECOND};
use super::{just_before, last_word};
use crate::text::regex;

const PLUS_MINUS: &str = r"±|∓|plus or minus|\+\s?/\s?[-−]|\+[-−]|\\pm";
const SPREAD: &str = r"(?i:\b(?:std\.?[ _]?(?:dev(?:iation)?|err(?:or)?)?|stdev|s\.?d|sigma|σ|sem|standard deviation|jitter)\b\.?)";

#[derive(Clone, Debug)]
pub(super) struct Quantity<'a> {
    /// From its sign to the end of its unit or spread.
    pub span: Range<usize>,
    /// Each number, and its unit as a multiple of `unit`.
    parts: Vec<(&'a str, f64)>,
    /// Of the last part, if it is a time, and the name that was printed.
    pub unit: Option<(f64, &'a str)>,
    /// As `1:02.5` is.
    pub is_clock: bool,
    /// As the numbers of `sm_90` and `run-3` are.
    pub is_in_word: bool,
    /// Whether it is called the spread of another.
    pub is_spread: bool,
    /// Whether a bare number stands right before it, and right after.
    pub follows_number: bool,
    pub precedes_number: bool,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// `1 100` and `1:12.5` may each be one number or two.
    OneOrTwo,
    /// The start of a range.
    First,
    /// The end of a range, or of a duration whose start was not understood.
    Last,
    /// A bound, a power, or hours and minutes that may be minutes and seconds.
    Unreadable,
}

impl Doubt {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::OneOrTwo => "could be one number or two",
            Self::First | Self::Last => "is only one end of a range, or one part of a duration",
            Self::Unreadable => "does not have one plain value",
        }
    }
}

/// What a quantity is worth, in its unit.
pub(super) enum Worth {
    /// With the decimal mark that it shows, if it shows one.
    Sure(Value, Option<Mark>),
    /// `1,234` or `1.234`, if the point marks decimals and if the comma does.
    Either {
        point: Value,
        comma: Value,
    },
    Malformed,
}

impl<'a> Quantity<'a> {
    pub fn worth(&self) -> Worth {
        let read = |mark| {
            self.parts.iter().try_fold(Value { value: 0.0, step: 0.0 }, |sum, (text, size)| {
                let part = number::read(text, mark)?;
                let sign = if sum.value.is_sign_negative() { -1.0 } else { 1.0 };
                Some(Value { value: sum.value + sign * part.value * size, step: part.step })
            })
        };
        match (read(Mark::Point), read(Mark::Comma)) {
            (Some(point), Some(comma)) if point.value.is_finite() && point.value != comma.value => {
                Worth::Either { point, comma }
            }
            (Some(value), Some(_)) => Worth::Sure(value, None),
            (Some(value), None) => Worth::Sure(value, Some(Mark::Point)),
            (None, Some(value)) => Worth::Sure(value, Some(Mark::Comma)),
            (None, None) => Worth::Malformed,
        }
    }

    pub fn has_comma(&self) -> bool {
        self.parts.iter().any(|(text, _)| text.contains(','))
    }

    /// Its first number, or all the fields of a clock.
    pub fn lead(&self) -> Range<usize> {
        let fields = if self.is_clock { &self.parts[..] } else { &self.parts[..1] };
        let length = fields.iter().map(|(text, _)| text.len() + 1).sum::<usize>() - 1;
        self.span.start..self.span.start + length
    }

    /// The last word before it.
    pub fn label(&self, line: &'a str) -> &'a str {
        last_word(just_before(line, self.span.start))
    }

    /// Whether it comes right after such as `Time:` or `took`.
    pub fn is_called_time(&self, line: &str) -> bool {
        is_time_word(self.label(line)) && !regex!(r"[0-9]\W*$").is_match(just_before(line, self.span.start))
    }

    /// The quantity that this part of `line` starts with, whatever stands around the part.
    pub fn within(line: &'a str, part: Range<usize>) -> Option<Self> {
        let near = part.start..part.end.min(super::widen(line, part.start..part.start).end);
        let quantity = quantities(&line[near]).into_iter().next()?;
        let span = part.start + quantity.span.start..part.start + quantity.span.end;
        Some(Self { span, doubt: None, ..quantity })
    }

    /// Reads from `start`, where the sign is, with the digits at `digits`.
    fn at(line: &'a str, start: usize, digits: usize, is_in_word: bool) -> Self {
        let end = digits + number::length(&line[digits..], !is_in_word);
        let mut quantity = Self {
            span: start..end,
            parts: vec![(&line[start..end], 1.0)],
            unit: None,
            is_clock: false,
            is_in_word,
            is_spread: regex!(&format!(r"(?:{PLUS_MINUS}|{SPREAD})(?:\s*\(\pL+\))?[\s:=(]*$"))
                .is_match(just_before(line, digits)),
            follows_number: false,
            precedes_number: false,
            doubt: line[start..end].contains(' ').then_some(Doubt::OneOrTwo),
        };
        if is_in_word || quantity.take_clock(line).is_none() {
            quantity.take_units(line);
        }
        quantity.take_spread(line);
        let is_bound = regex!(r"(?:[<≤≥^]|[:=] >|[0-9]\*\*)[ ({]?$").is_match(just_before(line, start));
        if is_bound || regex!(r"^(?:\^|\s*[x×*]\s*10[\^⁻⁰¹²³⁴-⁹])").is_match(&line[quantity.span.end..])
        {
            quantity.doubt = Some(Doubt::Unreadable);
        }
        quantity
    }

    /// Takes in the rest of `1:02.5` or `00:01:02`.
    fn take_clock(&mut self, line: &'a str) -> Option<()> {
        let rest = &line[self.span.end..];
        let found = regex!(r"^(?::([0-5][0-9]))?:([0-5][0-9](?:[.,][0-9]+)?)").captures(rest)?;
        let (first, last, rest) = (self.parts[0].0, found.get(2)?.as_str(), &rest[found[0].len()..]);
        let named = unit::after(rest);
        let goes_on = regex!(r"^[:.,]?[0-9]").is_match(rest);
        if goes_on || first.contains(['.', ',']) || named.is_some_and(|(unit, _)| unit < SECOND) {
            return None;
        }
        let middle = found.get(1).map(|minutes| minutes.as_str());
        self.parts = match middle {
            Some(minutes) => vec![(first, 3600.0), (minutes, 60.0), (last, 1.0)],
            None => vec![(first, 60.0), (last, 1.0)],
        };
        let is_of_hours = middle.is_none() && named.is_some_and(|(unit, _)| unit == HOUR);
        self.unit = Some(if is_of_hours { (MINUTE, "min") } else { (SECOND, "s") });
        self.span.end += found[0].len() + named.map_or(0, |(_, end)| end);
        self.is_clock = true;
        if middle.is_none() && named.is_none() && last.len() == 2 {
            self.doubt = Some(Doubt::Unreadable);
        } else if middle.is_none() && !last.starts_with('0') && !self.is_called_time(line) {
            self.doubt = Some(Doubt::OneOrTwo);
        }
        Some(())
    }

    /// Takes in the unit, and the further parts of `1h2m3s` or `1 min 2.5 s`.
    fn take_units(&mut self, line: &'a str) {
        let Some((mut unit, length)) = unit::after(&line[self.span.end..]) else { return };
        let mut end = self.span.end + length;
        while let Some((number, smaller, length)) = self.next_part(&line[end..], unit) {
            self.parts.iter_mut().for_each(|(_, size)| *size *= unit / smaller);
            self.parts.push((number, 1.0));
            (unit, end) = (smaller, end + length);
        }
        // `1m30` leaves out its last unit, and `2s3` is a name.
        if number::digits(&line[end..]) == 0 {
            (self.span.end, self.unit) = (end, Some((unit, last_word(just_before(line, end)))));
        } else {
            (self.span.end, self.doubt) =
                (end + number::length(&line[end..], false), Some(Doubt::Unreadable));
        }
    }

    /// The number at the start of `rest` that goes on with a duration, its unit, and where that ends.
    fn next_part(&self, rest: &'a str, unit: f64) -> Option<(&'a str, f64, usize)> {
        let joint =
            if unit >= MINUTE { regex!(r"^(?::|[.,]?\s*(?:and\s+)?)[0-9]") } else { regex!(r"^\s?[0-9]") };
        let start = joint.find(rest)?.end() - 1;
        let number = &rest[start..start + number::length(&rest[start..], false)];
        let (smaller, length) = unit::after(&rest[start + number.len()..])?;
        let is_whole = |text: &str| !text.contains(['.', ',']);
        let fits = match unit {
            DAY => smaller == HOUR || rest.starts_with(|c: char| c.is_ascii_digit()) && smaller < DAY,
            MINUTE | HOUR => smaller == unit / 60.0 || smaller < unit && is_whole(number),
            _ => {
                let value = number::read(number, Mark::Point).or(number::read(number, Mark::Comma))?.value;
                smaller < unit && is_whole(self.parts.last()?.0) && value * smaller < unit
            }
        };
        fits.then_some((number, smaller, start + number.len() + length))
    }

    /// Takes in `± 0.4`, and the unit after it if that is the only one.
    fn take_spread(&mut self, line: &'a str) {
        let rest = &line[self.span.end..];
        let opening = match self.unit {
            Some(_) => regex!(&format!(r"^[)\]]?\s*[(\[]?\s*(?:{PLUS_MINUS})\s*[.0-9]")).find(rest),
            None => regex!(&format!(r"^(?:[\s,;]*[(\[]?\s*(?:{PLUS_MINUS}|{SPREAD})[\s:=]*[.0-9]|\([0-9])"))
                .find(rest),
        };
        let Some(start) = opening.map(|opening| opening.end() - 1) else { return };
        let mut end = start + number::length(&rest[start..], true);
        if start == 1 && rest.starts_with('(') && !rest[end..].starts_with(')') {
            return;
        }
        let closing = regex!(r"^(?:\s?%)?(?:\s*[)\]])?").find(&rest[end..]).map_or(0, |found| found.end());
        if let Some((unit, length)) = unit::after(&rest[end + closing..]) {
            end += closing + length;
            self.unit = self.unit.or(Some((unit, last_word(&rest[..end]))));
        }
        self.span.end += end;
    }

    /// Notes what two neighbours say of each other.
    fn meet(&mut self, next: &mut Self, line: &str) {
        let between = &line[self.span.end..next.span.start];
        if self.is_in_word || between.len() > 12 {
            return;
        }
        let is_bare = self.unit.is_none();
        if is_bare && (between == ":" || !between.is_empty() && between.trim().is_empty()) {
            (self.precedes_number, next.follows_number) = (true, true);
        }
        let has_decimals = |quantity: &Self| quantity.parts[0].0.contains(['.', ',']);
        let is_called_time = next.unit.is_some() && self.is_called_time(line);
        let is_range = match between.trim() {
            _ if !is_bare && next.unit.is_none() => false,
            "-" | "–" | "—" | "−" | "/" if between == between.trim() => true,
            ".." | "..." | "…" | "~" | "to" => true,
            "and" => self.label(line).eq_ignore_ascii_case("between"),
            "-" | "–" | "—" | "−" | "/" if next.unit.is_none() => {
                has_decimals(self) && has_decimals(next)
            }
            "-" | "–" | "—" | "−" | "/" => {
                has_decimals(self) || is_called_time || line[..self.span.start].ends_with(": ")
            }
            ":" => between == ":" && is_bare && is_called_time,
            "," | "+" => is_bare && is_called_time,
            _ => false,
        };
        if is_range {
            self.doubt = self.doubt.or(Some(Doubt::First));
            (next.doubt, next.is_in_word) = (next.doubt.or(Some(Doubt::Last)), false);
        }
        match self.unit {
            // As in `1 day, 0:00:02`. Only `min` may be a label instead.
            Some((unit, name)) if unit >= MINUTE && name != "d" && regex!(r"^[\s,]*$").is_match(between) => {
                let doubt = if name == "min" { Doubt::Last } else { Doubt::Unreadable };
                (self.doubt, next.doubt) = (Some(Doubt::Unreadable), Some(doubt));
            }
            // A mark that was not UTF-8 may have grouped digits, or stood for `±`.
            None if between.trim() == "\u{fffd}" => {
                (self.doubt, next.doubt) = (Some(Doubt::Unreadable), Some(Doubt::Unreadable));
            }
            // As in `Time: 12 34 us`, where the label belongs to the first number.
            None if is_called_time
                && regex!(r"^[\s'′]+$").is_match(between)
                && line[..self.span.start].trim_end().ends_with([':', '=']) =>
            {
                next.doubt = next.doubt.or(Some(Doubt::Last));
            }
            // The minutes of a language that is not known here.
            None if is_called_time && regex!(r"^\s?[\pL--x]{1,3}\.?\s*$").is_match(between)
                || regex!(r"(?i)^\s?minut\pL*\s*$").is_match(between) =>
            {
                next.doubt = next.doubt.or(Some(Doubt::Last));
            }
            _ => {}
        }
    }
}

pub(super) fn is_time_word(word: &str) -> bool {
    regex!(r"(?i)time$|^(?:timing|elapsed|took|taken|duration|latency|real|wall|total)$").is_match(word)
}

pub(super) fn quantities(line: &str) -> Vec<Quantity<'_>> {
    let (mut all, mut from) = (Vec::<Quantity<'_>>::new(), 0);
    while let Some(found) = regex!(r"\.?[0-9]|(?i-u:\b(?:nan|inf)\b)").find_at(line, from) {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let is_full_stop = found.as_str().starts_with('.')
            && line[..found.start()].ends_with(|c: char| c == '.' || is_word(c));
        let digits = found.start() + usize::from(is_full_stop);
        let before = &line[..digits];
        let stem = before.strip_suffix(|c: char| c == '+' || c == '.' || MINUS.contains(&c));
        let is_in_word = stem.unwrap_or(before).ends_with(is_word);
        let sign = stem.filter(|stem| !is_in_word && !is_full_stop && stem.len() >= from);
        let mut next = Quantity::at(line, sign.map_or(digits, str::len), digits, is_in_word);
        if let Some(last) = all.last_mut() {
            last.meet(&mut next, line);
        }
        from = next.span.end;
        all.push(next);
    }
    // A range has its unit at its end.
    for place in (1..all.len()).rev() {
        if all[place].doubt == Some(Doubt::Last) && all[place - 1].doubt.is_some() {
            all[place - 1].unit = all[place - 1].unit.or(all[place].unit);
        }
    }
    all
}

/// A line without its quantities or its spacing, all of which may differ between runs.
pub(super) fn wording(line: &str) -> String {
    let (mut kept, mut from) = (String::new(), 0);
    for span in quantities(line).into_iter().map(|quantity| quantity.span) {
        kept.extend(line[from..span.start].split_whitespace());
        from = span.end;
    }
    kept.extend(line[from..].split_whitespace());
    kept
}
