//! Finding the uses of macros that no C++ grammar can read before they are expanded.

use std::ops::Range;

use crate::text::regex;

/// Where those uses are. With them the parser would lose the loop after one, and could misread every function that
/// follows. `code` has no comments, literals or directives.
pub(super) fn macro_statements(code: &str) -> Vec<Range<usize>> {
    [around_statements(code), before_loops(code)].concat()
}

/// What stands between the start of a statement and a loop's keyword, as `UNROLL(4)` does.
fn before_loops(code: &str) -> Vec<Range<usize>> {
    let pattern = regex!(r"\b([A-Za-z_]\w*)(\s*\((?:[^();]|\([^();]*\))*\)|)\s*\b(?:for|while|do)\b");
    let is_keyword = |word: &str| ["if", "else", "for", "while", "do", "switch", "constexpr"].contains(&word);
    let uses = pattern.captures_iter(code).filter(|found| !is_keyword(&found[1]));
    uses.filter_map(|found| Some(found.get(1)?.start()..found.get(2)?.end())).collect()
}

/// The insides of calls whose arguments hold statements, as those of `TIME(a(); b();)` do.
fn around_statements(code: &str) -> Vec<Range<usize>> {
    // Each open bracket: where its inside starts, whether it is a call, and whether it held a `;`.
    let mut open: Vec<(usize, bool, bool)> = Vec::new();
    let mut ranges = Vec::new();
    for token in regex!(r"\b(?:for|if|switch|constexpr)\s*\(|[(){};]").find_iter(code) {
        match token.as_str() {
            ";" => open.last_mut().into_iter().for_each(|(_, _, has_statement)| *has_statement = true),
            "}" => drop(open.pop()),
            ")" => {
                if let Some((start, true, true)) = open.pop() {
                    ranges.push(start..token.start());
                }
            }
            opener => open.push((token.end(), opener == "(", false)),
        }
    }
    ranges
}
