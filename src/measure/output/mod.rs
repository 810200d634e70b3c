//! Reading what a program printed: its numbers, times, scores and verdict. Knows no CUDA.
//!
//! A value is read whole or not at all. What could be read in two ways is refused, with the line.

mod number;
mod pattern;
mod picked;
mod printed;
mod quantity;
mod scores;
mod tally;
mod time;
mod unit;
mod verdict;

#[cfg(test)]
mod properties;

use std::ops::Range;

use regex::Captures;

use crate::text::regex;
pub(crate) use pattern::Pattern;
pub(crate) use scores::{Score, read_scores};
pub(crate) use time::{Reading, TimeRule};
pub(crate) use unit::{Unit, may_differ_in_size};
pub(crate) use verdict::{Check, ending, failures};

/// The text without escape codes or invisible marks, and with `\n` for each end of a line. A move of the cursor
/// parts what it stands between, or the `50` of a progress line would join the number that replaces it.
pub(crate) fn plain(output: &str) -> String {
    let codes = regex!(
        r"(?x)(?<line> \r\n? | \x08 | \x1b\[ (?:[01]?G | [0-9;]*[ABDEFHfu]) | \x1b8)
        | (?<gap> \x1b\[[0-9]*[CG])
        | \x1b\[[0-?]*[\x20-/]*[@-~] | \x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\) | \x1b[\x20-/]*[0-~]
        | [\x00\x07\x0e\x0f\u{200b}\u{200e}\u{200f}\u{2060}\u{feff}]"
    );
    let replacement = |found: &Captures<'_>| match (found.name("line"), found.name("gap")) {
        (Some(_), _) => "\n",
        (_, Some(_)) => "  ",
        _ => "",
    };
    codes.replace_all(output, replacement).into_owned()
}

/// `range` with a few words on each side. To look no further keeps a long line from taking quadratic time.
fn widen(text: &str, range: Range<usize>) -> Range<usize> {
    const REACH: usize = 80;
    let start = (0..=range.start.saturating_sub(REACH)).rfind(|&at| text.is_char_boundary(at));
    let end = (range.end + REACH..text.len()).find(|&at| text.is_char_boundary(at));
    start.unwrap_or(0)..end.unwrap_or(text.len())
}

fn just_before(text: &str, at: usize) -> &str {
    &text[widen(text, at..at).start..at]
}

fn last_word(text: &str) -> &str {
    let is_other = |c: char| !c.is_alphabetic();
    text.trim_end_matches(is_other).rsplit(is_other).next().unwrap_or("")
}
