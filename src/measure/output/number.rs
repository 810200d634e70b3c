//! One printed number: where it ends, and what it is worth.

use super::unit;
use crate::text::regex;

pub(super) const MINUS: [char; 3] = ['-', '−', '–'];
/// What groups digits, and nothing else.
const GROUPERS: [char; 8] = ['_', '\'', '’', '٬', '\u{a0}', '\u{2007}', '\u{2009}', '\u{202f}'];
/// What may mark decimals. A number with one of the last two is refused, and so not taken for two.
const MARKS: [char; 4] = ['.', ',', '·', '٫'];

/// What stands before the decimals. The other one may group digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    pub value: f64,
    /// One step of the last printed digit.
    pub step: f64,
}

pub(super) fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// The length of the number that `text` starts with, after its sign. It takes in all that may belong to it,
/// groups after a plain space too if it `may_have_spaces`.
pub(super) fn length(text: &str, may_have_spaces: bool) -> usize {
    let mut end = digits(text);
    if end == 0 && !text.starts_with('.') {
        return text.bytes().take_while(u8::is_ascii_alphabetic).count();
    }
    if may_have_spaces && (1..=3).contains(&end) && !text.starts_with('0') {
        while text[end..].strip_prefix(' ').is_some_and(|rest| digits(rest) == 3) {
            end += 4;
        }
    }
    let is_inner = |c: char| MARKS.contains(&c) || GROUPERS.contains(&c);
    while let Some(rest) = text[end..].strip_prefix(is_inner).filter(|rest| digits(rest) > 0) {
        end = text.len() - rest.len() + digits(rest);
    }
    // Decimals may be grouped too, as in `0.123 45 s`.
    if may_have_spaces
        && text[end..].starts_with(' ')
        && regex!(r"[.,][0-9]{3}$").is_match(&text[..end])
        && let Some(more) = regex!(r"^(?: [0-9]{3}){0,4} [0-9]{1,3}").find(&text[end..])
        && unit::after(&text[end + more.end()..]).is_some()
    {
        end += more.end();
    }
    if text[end..].starts_with('.') && !text[end..].starts_with("..") && end == digits(text) {
        end += 1;
    }
    end + regex!(r"^(?:[eE][-+−]?|[dD][-+])[0-9]+").find(&text[end..]).map_or(0, |exponent| exponent.end())
}

/// What a number with its sign is worth, if it is well formed with that `mark`.
pub(super) fn read(text: &str, mark: Mark) -> Option<Value> {
    let sign = if text.starts_with(MINUS) { "-" } else { "" };
    let text = text.trim_start_matches(MINUS).trim_start_matches('+');
    if text.starts_with(char::is_alphabetic) {
        return Some(Value { value: text.parse().ok()?, step: 0.0 });
    }
    let (text, exponent) = text.split_once(['e', 'E', 'd', 'D']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.replace('−', "-").parse().ok()?;
    let (decimal, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let is_grouper = |c: char| c == ' ' || GROUPERS.contains(&c);
    let fraction = fraction.replace(is_grouper, "");
    let whole = match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => whole.into(),
        Some(grouper) if grouper == other || is_grouper(grouper) => ungrouped(whole, grouper)?,
        Some(_) => return None,
    };
    Some(Value {
        value: format!("{sign}{whole}.{fraction}e{exponent}").parse().ok()?,
        step: 10_f64.powf(f64::from(exponent) - fraction.len() as f64),
    })
}

/// The digits of `1,234,567`, or of the Indian `12,34,567`.
fn ungrouped(text: &str, grouper: char) -> Option<String> {
    let groups: Vec<&str> = text.split(grouper).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    let are_of = |size| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    let is_regular = !first.starts_with('0') && last.len() == 3 && (are_of(3) || are_of(2));
    (is_regular && groups.iter().all(|group| digits(group) == group.len())).then(|| groups.concat())
}
