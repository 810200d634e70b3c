//! Telling a comment from a division, in a constraint that is written in a C++ source.

use super::grammar::MAX_TOKENS;
use crate::text::regex;

const ADVICE: &str = "put a division in brackets, as in (A // 4), or write a comment as /* ... */";

/// `line` without its comment. `read` says why some text is no constraint, or else whether it ends in a test.
pub(super) fn cut_off(line: &str, read: impl Fn(&str) -> Result<bool, String>) -> Result<&str, String> {
    let ends = line.match_indices("//").map(|(start, _)| start).take(MAX_TOKENS / 2).chain([line.len()]);
    let before = |end: usize| line[..end].trim_end().trim_end_matches(';');
    let readings: Vec<_> = ends.map(|end| (end, read(before(end)))).collect();
    let ends_of = |is_test| readings.iter().filter(move |(_, it)| *it == Ok(is_test)).map(|(end, _)| *end);
    let (tests, numbers): (Vec<_>, Vec<_>) = (ends_of(true).collect(), ends_of(false).collect());
    match (&tests[..], &numbers[..]) {
        ([], []) => Ok(before(readings[0].0)),
        // A bare number before `// 4 == 1` is only the start of the test.
        ([end], _) if numbers.iter().all(|number| number < end) => Ok(before(*end)),
        ([], [end]) if !regex!(r"^//\s*[\d(]|[<>=]|\bin\s*[\[({]").is_match(&line[*end..]) => {
            Ok(before(*end))
        }
        _ => Err(match readings.iter().find(|(end, _)| numbers.last().is_some_and(|last| last < end)) {
            Some((_, Err(cause))) if tests.is_empty() => {
                format!("{cause}; if `//` starts a comment, write that as /* ... */")
            }
            _ => format!("`//` could divide or start a comment; {ADVICE}"),
        }),
    }
}
