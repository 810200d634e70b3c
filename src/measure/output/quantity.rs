//! The quantities on a line: each a number or a duration of several, with its unit of time and its spread.

use std::ops::Range;

use super::number::{self, MINUS, Mark, Value};
use super::unit::{self, DAY, HOUR, MINUTE, SECOND};
use super::{just_before, last_word};
use crate::text::{composed_regex, regex};

const PLUS_MINUS: &str = r"±|∓|plus or minus|\+\s?/\s?[-−]|\+[-−]|\\pm";
const SPREAD: &str = r"(?i:\b(?:std\.?[ _]?(?:dev(?:iation)?|err(?:or)?)?|stdev|s\.?d|sigma|σ|sem|standard deviation|variance|jitter)\b\.?)";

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
    /// Where the number of its own spread starts.
    spread: Option<usize>,
    /// Whether a bare number stands right before it, and right after.
    pub follows_number: bool,
    pub precedes_number: bool,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// `1 100`, `1:12.5` and `block 32 min 2 s` may each be one number or two.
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
    Either { point: Value, comma: Value },
    /// It is no number with either mark.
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

    /// Whether it comes right after such as `Time:`, `Time (mean):` or `took`.
    pub fn is_called_time(&self, line: &str) -> bool {
        let before = just_before(line, self.span.start);
        let bare = regex!(r"\([^()0-9]*\)\s*[:=]\s*$").replace(before, "");
        (is_time_word(last_word(before)) || is_time_word(last_word(&bare)))
            && !regex!(r"[0-9]\W*$").is_match(&bare)
    }

    /// The spread that it took in, as a quantity of its own.
    pub fn spread(&self, line: &'a str) -> Option<Self> {
        Self::within(line, self.spread?..line.len())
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
            is_spread: composed_regex!(format!(r"(?:{PLUS_MINUS}|{SPREAD})(?:\s*\(\pL+\))?[\s:=(]*$"))
                .is_match(just_before(line, digits)),
            spread: None,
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
        let (name, next) = (&line[self.span.end..end], self.next_part(&line[end..], unit));
        if name == "d" && next.is_none() && number::digits(&line[end..]) == 0 {
            return;
        }
        if regex!(r"^\s+(?:[smhd]|(?i:min))$").is_match(name) {
            let is_name = match next {
                Some((_, smaller, _)) => !self.may_join(line, unit, smaller, &line[end..]),
                None => unit >= MINUTE && self.is_before_name(line, name.trim(), &line[end..]),
            };
            if is_name {
                return;
            }
        }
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

    /// Whether the word in `1 min 2 s` may be a unit, and not the next number's name as in `N=256 min 900 us`.
    /// If it may be either, that is noted.
    fn may_join(&mut self, line: &str, unit: f64, smaller: f64, rest: &str) -> bool {
        // Only the last part of a duration has decimals.
        let Ok(count) = self.parts[0].0.parse::<u64>() else { return false };
        let before = just_before(line, self.span.start).trim_end();
        let is_next = [24.0, 60.0, 1000.0].contains(&(unit / smaller));
        let is_set_off = count < 60 && regex!(r"(?:^|:|\b(?:in|after))$").is_match(before);
        let is_time = is_set_off || self.is_called_time(line);
        let may_be_time = match is_next {
            _ if unit == SECOND => true,
            // As in `w 64 h 32 m 128`.
            true if regex!(r"^\s+[0-9]+\s+[mh]\s+[0-9]").is_match(rest) => false,
            true => count < 60 || !before.ends_with('='),
            false => is_set_off && smaller >= unit::MILLISECOND || self.is_called_time(line),
        };
        if may_be_time && !(is_time && is_next) {
            self.doubt = Some(Doubt::OneOrTwo);
        }
        may_be_time || is_time && is_next
    }

    /// Whether the `name` after it, with the `rest` of the line after that, is a variable as in `1.5 m 1024`.
    fn is_before_name(&self, line: &str, name: &str, rest: &str) -> bool {
        let is_letter = name.len() == 1;
        let is_whole = self.parts[0].0.parse::<u64>().is_ok();
        // A duration that was not understood, as in `Time: 1 min 30` and `1 min 2.5 ± 0.4 s`.
        let lacks_last_unit = is_whole
            && regex!(r"^\s+[0-9][0-9.,]*").find(rest).is_some_and(|number| {
                let rest = &rest[number.end()..];
                !is_letter && self.is_called_time(line) && unit::after(rest).is_none()
                    || composed_regex!(format!(r"^\s*(?:{PLUS_MINUS})\s*[0-9.,]+\)?\s*s")).is_match(rest)
            });
        regex!(r"^(?:\s+|:)\.?[0-9]").is_match(rest) && !lacks_last_unit
            || is_letter && unit::before(just_before(line, self.span.start)).is_some()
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
            Some(_) => composed_regex!(format!(r"^[)\]]?\s*[(\[]?\s*(?:{PLUS_MINUS})\s*[.0-9]")).find(rest),
            None => composed_regex!(format!(
                r"^(?:[\s,;]*[(\[]?\s*(?:{PLUS_MINUS}|{SPREAD})[\s:=]*[.0-9]|\([0-9])"
            ))
            .find(rest),
        };
        let Some(start) = opening.map(|opening| opening.end() - 1) else { return };
        // Only a time shares its unit with its jitter; a rate of frames does not.
        if rest[..start].to_lowercase().contains("jitter") && !self.is_called_time(line) {
            return;
        }
        let mut end = start + number::length(&rest[start..], true);
        if start == 1 && rest.starts_with('(') && !rest[end..].starts_with(')') {
            return;
        }
        let closing = regex!(r"^(?:\s?%)?(?:\s*[)\]])?").find(&rest[end..]).map_or(0, |found| found.end());
        if let Some((unit, length)) = unit::after(&rest[end + closing..]) {
            end += closing + length;
            self.unit = self.unit.or(Some((unit, last_word(&rest[..end]))));
        }
        self.spread = Some(self.span.end + start);
        self.span.end += end;
    }

    /// Notes what two neighbours say of each other.
    fn meet(&mut self, next: &mut Self, line: &str) {
        let between = &line[self.span.end..next.span.start];
        let (is_bare, before) = (self.unit.is_none(), just_before(line, self.span.start));
        let is_called_time = next.unit.is_some()
            && (self.is_called_time(line)
                || composed_regex!(format!(r"(?i:mean|avg|average|median)\W+{SPREAD}\W*$")).is_match(before));
        if self.is_in_word {
            return;
        }
        // As in `Time: 2.0 (range 0.4 ms)`, where the time is the first number.
        if is_bare
            && is_called_time
            && before.trim_end().ends_with([':', '='])
            && regex!(r"^\s*[(\[][^)\]]*$").is_match(between)
            && !next.is_called_time(line)
        {
            next.doubt = next.doubt.or(Some(Doubt::Last));
        }
        if between.len() > 12 {
            return;
        }
        if is_bare && (between == ":" || !between.is_empty() && between.trim().is_empty()) {
            (self.precedes_number, next.follows_number) = (true, true);
        }
        let has_decimals = |quantity: &Self| quantity.parts[0].0.contains(['.', ',']);
        let decimals =
            |quantity: &Self| quantity.parts[0].0.rsplit_once(['.', ',']).map(|(_, end)| end.len());
        let is_range = match between.trim() {
            _ if !is_bare && next.unit.is_none() => false,
            "-" | "–" | "—" | "−" | "/" if between == between.trim() => true,
            ".." | "..." | "…" | "~" | "to" => true,
            "and" => self.label(line).eq_ignore_ascii_case("between"),
            "-" | "–" | "—" | "−" | "/" if next.unit.is_none() => {
                has_decimals(self) && has_decimals(next)
            }
            "/" => has_decimals(self) || is_called_time || before.ends_with(": "),
            // A dash between spaces also parts fields, as in `Size: 1024 - 3.25 ms`.
            "-" | "–" | "—" | "−" => {
                is_called_time
                    || has_decimals(self) && decimals(self) == decimals(next)
                    || before.ends_with(": ") && may_name_time(self.label(line))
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
            // As in `1 day, 0:00:02`.
            Some((unit, _)) if unit >= MINUTE && regex!(r"^[\s,]*$").is_match(between) => {
                let doubt = if next.is_clock { Doubt::Unreadable } else { Doubt::Last };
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
            // As in `Time 2d 1.5 ms`.
            None if between.trim_end().eq_ignore_ascii_case("d") && !before.ends_with(": ") => {}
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

/// Whether a number with this label is likely a time, if the line has a unit of time.
pub(super) fn may_name_time(label: &str) -> bool {
    is_time_word(label) || regex!(r"(?i)^(?:kernel|gpu|range|mean|avg|average|max|score)$").is_match(label)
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
