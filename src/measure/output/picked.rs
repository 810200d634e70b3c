//! The times that the user's pattern picks. Its group points at a quantity, and all of that is read.

use std::ops::Range;

use regex::{Captures, Regex};

use super::printed::Printed;
use super::quantity::{Doubt, Quantity, Worth, quantities};
use super::{just_before, unit, widen};
use crate::text::{excerpt, regex};

/// A line of the output, with its quantities.
#[derive(Default)]
struct Line<'a> {
    start: usize,
    text: &'a str,
    quantities: Vec<Quantity<'a>>,
}

pub(super) fn times<'a>(pattern: &Regex, output: &'a str) -> Result<Vec<Printed<'a>>, String> {
    let (mut line, mut times) = (Line::default(), Vec::<Printed<'a>>::new());
    for found in pattern.captures_iter(output) {
        let Some(group) = found.get(1) else { continue };
        let start = group.end() - group.as_str().trim_start().len();
        let group = start..start + group.as_str().trim().len();
        let is_new = line.text.is_empty() || start > line.start + line.text.len();
        if is_new {
            let start = output[..start].rfind('\n').map_or(0, |end| end + 1);
            let text = output[start..].lines().next().unwrap_or("");
            line = Line { start, text, quantities: quantities(text) };
        }
        let time = line.pick(pattern, output, &found, group)?;
        // `([0-9.]+) ms` matches `2 ms ± 1 ms` twice.
        if is_new || times.last().is_none_or(|last| last.quantity.span != time.quantity.span) {
            times.push(time);
        }
    }
    if !times.iter().all(|time| time.quantity.is_spread) {
        times.retain(|time| !time.quantity.is_spread);
    }
    Ok(times)
}

impl<'a> Line<'a> {
    fn pick(
        &self,
        pattern: &Regex,
        output: &str,
        found: &Captures<'_>,
        group: Range<usize>,
    ) -> Result<Printed<'a>, String> {
        let (line, whole) = (self.text, found.get_match().range());
        let picked = group.start - self.start..group.end - self.start;
        let first = self.quantities.partition_point(|quantity| quantity.span.end <= picked.start);
        let mut touched =
            self.quantities[first..].iter().take_while(|quantity| quantity.span.start < picked.end);
        let (Some(quantity), None, true) = (touched.next(), touched.next(), picked.end <= line.len()) else {
            let line = excerpt(line.trim());
            return Err(format!(
                "in \"{line}\", the group of --time-regex is not around one positive number"
            ));
        };

        // Whether the pattern matches only with the rest of `part` around its group, and so says that it is no
        // part of the time.
        let needs_all = |part: Range<usize>| {
            let part = self.start + part.start..self.start + part.end;
            let near = widen(output, whole.start.min(part.start)..whole.end.max(part.end));
            let from = output[near.start..whole.start.min(part.start)].rfind('\n').map_or(0, |end| end + 1);
            let to = output[whole.end.max(part.end)..near.end].find('\n');
            let to = to.map_or(near.end, |end| whole.end.max(part.end) + end);
            let without =
                [&output[near.start + from..part.start], &output[group.clone()], &output[part.end..to]];
            !pattern.is_match(&without.concat())
        };
        let lead = quantity.lead();
        let mut quantity = quantity.clone();
        let is_inside = lead.start <= picked.start && picked.end <= lead.end;
        if picked.start <= lead.start && lead.end <= picked.end {
            quantity.doubt.take_if(|doubt| *doubt == Doubt::OneOrTwo);
            // `time (\S+) min \d+` says that `min` names the next number.
            let past = output.get(self.start + quantity.span.end..whole.end).unwrap_or("");
            if quantity.doubt == Some(Doubt::Unreadable)
                && line[picked.end.min(quantity.span.end)..quantity.span.end].trim() == "min"
                && regex!(r"^\s+[0-9]").is_match(past)
                && let Some(alone) = Quantity::within(line, picked.clone())
            {
                quantity = alone;
            }
        } else if is_inside && is_field(&quantity, line, &picked) {
            let is_list = line[..lead.start].ends_with(',')
                || matches!(quantity.worth(), Worth::Malformed) && line[picked.clone()].contains('.');
            let is_after_comma = lead.start < picked.start && line[..picked.start].ends_with(',');
            if is_list && quantity.doubt.is_none() || needs_all(lead.clone()) {
                let end = if picked.end == lead.end { line.len() } else { picked.end };
                quantity = Quantity::within(line, picked.start..end).unwrap_or(quantity);
                quantity.follows_number |= is_after_comma;
            } else if is_after_comma {
                quantity.doubt = quantity.doubt.or(Some(Doubt::OneOrTwo));
            }
        } else if lead.end < picked.start
            && regex!(r"(?i)\s(?:[smhd]|min)[\s:,]+$").is_match(&line[lead.end..picked.start])
            && needs_all(lead.start..picked.end)
        {
            quantity = Quantity::within(line, picked.start..line.len()).unwrap_or(quantity);
        }
        let is_led_to = whole.start < self.start + quantity.span.start;
        quantity.doubt.take_if(|doubt| *doubt == Doubt::First || *doubt == Doubt::Last && is_led_to);

        let alone_on_next_line = || {
            let found = regex!(r"^[ \t]*\n[ \t]*(\pL+)[ \t]*(?:\n|$)").captures(&output[group.end..])?;
            unit::of_time(&found[1])
        };
        let named = found.get(2).map(|name| unit::of_time(name.as_str().trim()));
        let unit = quantity.unit.map(|(unit, _)| unit).or(named.flatten());
        let unit =
            unit.or_else(|| unit::before(just_before(line, quantity.span.start))).or_else(alone_on_next_line);
        let time = Printed { quantity, line, unit, nth: 0 };
        if unit.is_none() && named.is_some() { Err(time.unusable()) } else { Ok(time) }
    }
}

/// Whether `picked` could be a number of its own among those that `quantity` joins, as in a row of a table.
fn is_field(quantity: &Quantity<'_>, line: &str, picked: &Range<usize>) -> bool {
    let (lead, may_be_two) = (quantity.lead(), quantity.doubt.is_some());
    let parts = |c: char| c == ',' || may_be_two && (c == ' ' || c == ':');
    let has_unit = quantity.unit.is_some() && !quantity.is_clock;
    (picked.start == lead.start || line[..picked.start].ends_with(parts))
        && (picked.end == lead.end || !has_unit && line[picked.end..].starts_with(parts))
}
