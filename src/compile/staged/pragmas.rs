//! Unroll factors, written into the preprocessed device code.
//!
//! That is a private copy of the source and all its headers, whose line markers keep diagnostics
//! pointing at the user's own files. The host's copy is not touched, so it is not compiled again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use crate::compile::preprocessed::marker;
use crate::compile::unit::file_name;
use crate::controls::unroll::{match_loops, unrolls_in};
use crate::controls::{Control, Loop};
use crate::error::Result;
use crate::sys::files;
use crate::text::{ascii_only, regex};

/// A loop's keyword in the preprocessed code.
struct Keyword<'a> {
    file: &'a str,
    line: usize,
    word: &'a str,
    offset: usize,
    column: usize,
    /// The unroll pragma that stands just before it.
    pragma: Option<Range<usize>>,
}

/// `code` with the unroll controls applied. Each whose loop exists goes into `found`, also where
/// the preprocessor left that loop out.
pub(super) fn unroll(
    code: &[u8],
    folder: &Path,
    controls: &[Control],
    found: &mut HashSet<String>,
) -> Result<Vec<u8>> {
    let mut loops_of: HashMap<&str, Vec<(Loop, &Control)>> = HashMap::new();
    for (file, ..) in code.split(|byte| *byte == b'\n').filter_map(marker_in) {
        if !loops_of.contains_key(file) {
            let (name, path) = (file_name(file), folder.join(file));
            let is_wanted = unrolls_in(&name, controls).next().is_some() && path.is_file();
            let loops = if is_wanted { match_loops(&name, &files::read(&path)?, controls)? } else { vec![] };
            loops_of.insert(file, loops);
        }
    }
    loops_of.retain(|_, loops| !loops.is_empty());
    found.extend(loops_of.values().flatten().map(|(_, control)| control.name()));

    let (mut edited, mut copied) = (Vec::with_capacity(code.len()), 0);
    let keywords = keywords(code, |file| loops_of.contains_key(file));
    for on_line in keywords.chunk_by(|a, b| (a.file, a.line) == (b.file, b.line)) {
        let Keyword { file, line, .. } = on_line[0];
        let wanted = loops_of[file].iter().filter(|(found, _)| *found.lines.start() == line);
        let alike = |found: &Loop| Vec::from_iter(on_line.iter().filter(|it| it.word == found.keyword));
        let locate = |found: &Loop| found.among(&alike(found)).copied();
        let mut targets: Vec<_> =
            wanted.filter_map(|(found, control)| Some((locate(found)?, control.value()))).collect();
        targets.sort_by_key(|(keyword, _)| keyword.offset);
        for (Keyword { offset, column, pragma, .. }, factor) in targets {
            if let Some(pragma) = pragma.as_ref().filter(|pragma| pragma.start >= copied) {
                edited.extend_from_slice(&code[copied..pragma.start]);
                copied = pragma.end;
            }
            edited.extend_from_slice(&code[copied..*offset]);
            let indent = " ".repeat(*column);
            edited.extend(format!("\n#pragma unroll {factor}\n# {line} \"{file}\"\n{indent}").bytes());
            copied = *offset;
        }
    }
    edited.extend_from_slice(&code[copied..]);
    Ok(edited)
}

fn marker_in(line: &[u8]) -> Option<(&str, usize, bool)> {
    line.starts_with(b"# ").then(|| marker(str::from_utf8(line).ok()?)).flatten()
}

/// Every loop keyword that came from a wanted file.
fn keywords(code: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<Keyword<'_>> {
    let (mut keywords, mut place, mut pragma, mut start) = (Vec::new(), None, None, 0);
    for text in code.split_inclusive(|byte| *byte == b'\n') {
        if let Some((file, line, _)) = marker_in(text) {
            place = is_wanted(file).then_some((file, line));
        } else if let Some((file, line)) = place {
            if text.starts_with(b"#pragma unroll") {
                pragma = Some(start..start + text.trim_ascii_end().len());
            } else if !text.starts_with(b"#") && !text.trim_ascii().is_empty() {
                let tokens = regex!(r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|\b(?:for|while|do)\b"#);
                for found in tokens.find_iter(&ascii_only(text)) {
                    let (column, word) = (found.start(), str::from_utf8(&text[found.range()]).unwrap_or(""));
                    let pragma = pragma.take().filter(|_| text[..column].trim_ascii().is_empty());
                    keywords.push(Keyword { file, line, word, offset: start + column, column, pragma });
                }
                pragma = None;
            }
            place = Some((file, line + 1));
        }
        start += text.len();
    }
    keywords
}
