//! Unroll factors: which loops can take one, and how one is written into the code.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::loops::{find_in_one_piece, find_loops};
use super::{Control, Loop, Setting, Site};
use crate::error::Result;
use crate::ptx::LineUse;
use crate::space::Value;
use crate::target::Arch;

/// A loop that the compiler already unrolled in full is this much less likely to matter.
const UNROLLED_WEIGHT: f64 = 0.2;

/// A site for each of a file's loops that became device code.
pub(crate) fn loop_sites(loops: &[Loop], lines: &LineUse, arch: Arch) -> Vec<Site> {
    let innermost = |line: &usize| loops.iter().rposition(|found| found.lines.contains(line));
    let rolled: Vec<usize> = lines.branching_back.iter().filter_map(innermost).collect();
    let is_live = |found: &Loop| lines.compiled.range(found.lines.clone()).next().is_some();
    let live = loops.iter().enumerate().filter(|(_, found)| is_live(found));
    let site = |(index, found): (usize, &Loop)| Site {
        weight: if rolled.contains(&index) { 1.0 } else { UNROLLED_WEIGHT },
        ..Site::new(Setting::Unroll, &found.name, arch)
    };
    live.map(site).collect()
}

/// The unroll controls that name a loop of this file.
pub(crate) fn unrolls_in<'a>(file_name: &str, controls: &'a [Control]) -> impl Iterator<Item = &'a Control> {
    let prefix = format!("{file_name}:");
    let is_here =
        move |control: &Control| control.site().is_some_and(|(_, site, _)| site.starts_with(&prefix));
    controls.iter().filter(move |control| control.is_unroll() && is_here(control))
}

/// Each loop of a source that a control names, with that control.
pub(crate) fn match_loops<'a>(
    file_name: &str,
    source: &[u8],
    controls: &'a [Control],
) -> Result<Vec<(Loop, &'a Control)>> {
    let control_for = |found: &Loop| {
        unrolls_in(file_name, controls)
            .find(|control| control.site().is_some_and(|(_, site, _)| site == found.name))
    };
    let matched = |loops: Vec<Loop>| -> Vec<_> {
        loops.into_iter().filter_map(|found| control_for(&found).map(|control| (found, control))).collect()
    };
    let usual = matched(find_loops(file_name, source)?);
    if usual.len() == unrolls_in(file_name, controls).count() {
        return Ok(usual);
    }
    // Release 0.1.0 parsed even a large source in one piece, which can give a loop another name.
    let whole = matched(find_in_one_piece(file_name, source)?);
    Ok(if whole.len() > usual.len() { whole } else { usual })
}

/// A source with the unroll controls applied. The name of each whose loop is there goes into `found`.
pub(crate) fn unroll_source(
    file_name: &str,
    source: &[u8],
    controls: &[Control],
    found: &mut HashSet<String>,
) -> Result<Vec<u8>> {
    let loops = match_loops(file_name, source, controls)?;
    found.extend(loops.iter().map(|(_, control)| control.name()));
    Ok(with_factors(source, loops.into_iter().map(|(at, control)| (at, control.value())).collect()))
}

/// A source file with the factors written in. No line moves, so `__LINE__`, and with it the code
/// of an `assert`, stays as it was when the program was timed.
fn with_factors(source: &[u8], mut factors: Vec<(Loop, Value)>) -> Vec<u8> {
    let existing = lazy_regex::bytes_regex!(
        r"(?-u)[\r\n][ \t]*(#[ \t]*pragma[ \t]+unroll\b[^\r\n/\\]*?)[ \t]*(?://[^\r\n]*)?[\r\n]\s*\z"
    );
    factors.sort_by_key(|(found, _)| Reverse(found.offset));
    let mut edited = source.to_vec();
    for (found, factor) in factors {
        match existing.captures(&source[..found.offset]).and_then(|pragma| pragma.get(1)) {
            Some(pragma) => edited.splice(pragma.range(), format!("#pragma unroll {factor}").into_bytes()),
            None => edited
                .splice(found.offset..found.offset, format!("_Pragma(\"unroll {factor}\") ").into_bytes()),
        };
    }
    edited
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_replaces_the_old_one_or_joins_the_line() {
        let source =
            b"// caf\xe9\r\nvoid f() {\r\n  #pragma unroll 2  // why\r\n  for (;;) while (a) {}\r\n}";
        let factors = find_loops("k.cu", source).unwrap().into_iter().zip([8.into(), 4.into()]).collect();
        let expected = b"// caf\xe9\r\nvoid f() {\r\n  #pragma unroll 8  // why\r\n  for (;;) _Pragma(\"unroll 4\") while (a) {}\r\n}";
        assert_eq!(with_factors(source, factors), expected);
    }

    proptest::proptest! {
        #[test]
        fn no_edit_moves_a_line_or_touches_other_code(
            body in r#"(for \(;;\) |while \(a\) |do |\{|\}|x;|\r?\n|\n#pragma unroll 2\n|\n#if A\n|\n#endif\n|/\*|\*/|//|"|\\|é|\n#define M ){0,16}"#,
        ) {
            let source = format!("void f() {{ {body} }}");
            let loops = find_loops("k.cu", source.as_bytes()).unwrap_or_default();
            let edited = with_factors(source.as_bytes(), loops.into_iter().map(|found| (found, 8.into())).collect());
            let undone = String::from_utf8(edited).unwrap().replace("_Pragma(\"unroll 8\") ", "").replace("unroll 8", "unroll 2");
            proptest::prop_assert_eq!(undone, source);
        }
    }
}
