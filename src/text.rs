//! Small pieces of wording that messages share.

use std::ffi::OsStr;
use std::fmt::Display;

pub(crate) use lazy_regex::regex;

/// Like `regex!`, for a pattern that is put together from constants.
macro_rules! composed_regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(&$pattern).expect("a fixed pattern is valid"));
        &*COMPILED
    }};
}
pub(crate) use composed_regex;

pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `1 run`, `2 runs`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { plural })
}

/// One line of foreign text, made short and safe for a terminal.
pub(crate) fn excerpt(line: &str) -> String {
    const MAX_CHARS: usize = 300;
    let mut safe: String =
        line.trim_end().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_CHARS + 1).collect();
    if safe.chars().count() > MAX_CHARS {
        safe.pop();
        safe.push_str("...");
    }
    safe
}

/// The last `lines` lines of `text` that are not blank.
pub(crate) fn tail(text: &str, lines: usize) -> String {
    let mut last: Vec<_> =
        text.lines().rev().filter(|line| !line.trim().is_empty()).take(lines).map(excerpt).collect();
    last.reverse();
    last.join("\n")
}

/// Words as they would be typed into a shell.
pub(crate) fn shell_line<T: AsRef<OsStr>>(words: impl IntoIterator<Item = T>) -> String {
    let quote = |word: T| {
        let word = word.as_ref().to_string_lossy();
        if regex!(r"^[\w@%+=:,./-]+$").is_match(&word) {
            return word.into_owned();
        }
        shlex::try_quote(&word).map_or_else(|_| excerpt(&word), Into::into)
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The sizes of a grid or a block, such as `16x8`, less any at the end that are 1.
pub(crate) fn extents(all: &[u64]) -> String {
    let used = all.iter().rposition(|extent| *extent != 1).unwrap_or(0);
    Vec::from_iter(all[..=used].iter().map(u64::to_string)).join("x")
}

/// `{NAME}` in a command. The first group is a dollar sign, which makes it the shell's.
pub(crate) fn placeholders() -> &'static regex::Regex {
    regex!(r"(\$?)\{([^{}\s]+)\}")
}

/// Bytes as text at the same offsets, with `_` for each that is not ASCII.
pub(crate) fn ascii_only(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '_' }).collect()
}

/// Puts a space in place of each byte that `pattern` matches, with no copy of the text.
pub(crate) fn blank(text: &mut String, pattern: &regex::Regex) {
    let mut start = 0;
    while let Some(found) =
        pattern.find_at(text, start).map(|found| found.range()).filter(|it| !it.is_empty())
    {
        start = found.end;
        text.replace_range(found.clone(), &" ".repeat(found.len()));
    }
}

/// A number with four significant digits, and no exponent.
pub(crate) fn significant(number: f64) -> String {
    let magnitude = if number.is_normal() { number.abs().log10().floor() as i32 } else { 0 };
    format!("{number:.*}", (3 - magnitude).max(0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_four_digits() {
        assert_eq!([0.066_123, 1.5, 12_345.6].map(significant), ["0.06612", "1.500", "12346"]);
    }

    #[test]
    fn a_shell_line_splits_back_into_its_words() {
        let words = ["-DX=1", "a b", "$(touch f)", "it's"];
        assert_eq!(shlex::split(&shell_line(words)).unwrap(), words);
    }

    #[test]
    fn an_excerpt_holds_no_escape_codes() {
        assert_eq!(excerpt("a\x1b[2Jb\r\n"), "a [2Jb");
    }
}
