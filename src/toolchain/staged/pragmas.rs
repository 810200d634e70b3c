//! Unroll factors, written into the preprocessed device code.
//!
//! That is a private copy of the source and all its headers, whose line markers keep diagnostics
//! pointing at the user's own files. The host's copy is not touched, so it is not compiled again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use crate::controls::unroll::{match_loops, unrolls_in};
use crate::controls::{Control, Loop, find_loops};
use crate::error::Result;
use crate::files;
use crate::text::regex;
use crate::toolchain::preprocessed::marker;

/// `code` with the unroll controls applied. Each whose loop exists goes into `found`, also where
/// the preprocessor left that loop out.
pub(super) fn unroll(
    code: &[u8],
    folder: &Path,
    controls: &[Control],
    found: &mut HashSet<String>,
) -> Result<Vec<u8>> {
    let mut loops_of: HashMap<String, Vec<(Loop, &Control)>> = HashMap::new();
    let (mut file, mut number) = (String::new(), 0);
    // The loop keywords seen on this source line, which a macro may have spread over several.
    let (mut line_seen, mut keywords_seen) = ((String::new(), 0), Vec::new());
    // An unroll pragma that nothing has followed yet, as its place in `edited`.
    let mut earlier_pragma: Option<Range<usize>> = None;
    let mut edited = Vec::with_capacity(code.len());

    for line in code.split_inclusive(|byte| *byte == b'\n') {
        if let Some((named, at, _)) =
            line.starts_with(b"# ").then(|| str::from_utf8(line).ok().and_then(marker)).flatten()
        {
            (file, number) = (named.into(), at);
            if !loops_of.contains_key(named) {
                let name = Path::new(named).file_name().unwrap_or_default().to_string_lossy();
                let is_wanted = unrolls_in(&name, controls).next().is_some() && folder.join(named).is_file();
                let loops = if is_wanted {
                    match_loops(find_loops(&name, &files::read(&folder.join(named))?)?, controls)
                } else {
                    Vec::new()
                };
                found.extend(loops.iter().map(|(_, control)| control.name()));
                loops_of.insert(named.into(), loops);
            }
            edited.extend_from_slice(line);
            continue;
        }

        let loops = loops_of.get(&file).map_or(&[][..], Vec::as_slice);
        let mut copied = 0;
        if !loops.is_empty() && !line.trim_ascii().is_empty() && !line.starts_with(b"#") {
            if (&line_seen.0, line_seen.1) != (&file, number) {
                (line_seen, keywords_seen) = ((file.clone(), number), Vec::new());
            }
            let ascii: String =
                line.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '_' }).collect();
            for word in regex!(r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'|\b(?:for|while|do)\b"#).find_iter(&ascii)
            {
                let nth = keywords_seen.iter().filter(|seen| *seen == word.as_str()).count();
                keywords_seen.push(word.as_str().to_owned());
                let is_here = |found: &Loop| {
                    (*found.lines.start(), found.keyword, found.nth_on_line) == (number, word.as_str(), nth)
                };
                let Some((_, control)) = loops.iter().find(|(found, _)| is_here(found)) else { continue };
                if let Some(pragma) =
                    earlier_pragma.take().filter(|_| line[..word.start()].trim_ascii().is_empty())
                {
                    edited[pragma].fill(b' ');
                }
                edited.extend_from_slice(&line[copied..word.start()]);
                edited.extend(
                    format!(
                        "\n#pragma unroll {}\n# {number} \"{file}\"\n{:indent$}",
                        control.value(),
                        "",
                        indent = word.start().min(u16::MAX.into())
                    )
                    .bytes(),
                );
                copied = word.start();
            }
            earlier_pragma = None;
        } else if line.starts_with(b"#pragma unroll") {
            earlier_pragma =
                Some(edited.len()..edited.len() + line.trim_ascii_end().len()).filter(|_| !loops.is_empty());
        }
        edited.extend_from_slice(&line[copied..]);
        number += 1;
    }
    Ok(edited)
}
