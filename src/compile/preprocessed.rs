//! Reading the preprocessor's output, whose line markers say where each line came from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::Toolkit;
use crate::text::regex;

/// A line that came from one of the user's own files.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line<'a> {
    pub file: &'a str,
    pub number: usize,
    pub text: &'a str,
}

/// The file and line that a marker such as `# 12 "a.cu" 2` names, and whether it is a system header.
pub(super) fn marker(text: &str) -> Option<(&str, usize, bool)> {
    if !text.starts_with("# ") {
        return None;
    }
    let [number, file, flags] = regex!(r#"^# ([0-9]+) "(.*)"((?: [1-4])*)\s*$"#).captures(text)?.extract().1;
    Some((file, number.parse().ok()?, flags.contains('3')))
}

/// Every line, markers too, that is from neither the system nor the toolkit. A marker has no text.
pub(super) fn user_lines<'a>(
    output: &'a str,
    folder: &Path,
    toolkit: &Toolkit,
) -> impl Iterator<Item = Line<'a>> {
    let headers = [toolkit.root().join("include"), toolkit.root().join("targets")];
    let is_own = move |real: &Path| real.is_file() && !headers.iter().any(|theirs| real.starts_with(theirs));
    // A file's first marker decides: later ones flag the user's file while a system macro expands.
    let mut is_users: HashMap<&str, bool> = HashMap::new();
    let mut place = None;
    output.lines().filter_map(move |text| {
        if let Some((file, number, is_system)) = marker(text) {
            let judge = || !is_system && folder.join(file).canonicalize().is_ok_and(|real| is_own(&real));
            place = is_users.entry(file).or_insert_with(judge).then_some((file, number));
            return place.map(|(file, number)| Line { file, number, text: "" });
        }
        let (file, number) = place?;
        place = Some((file, number + 1));
        Some(Line { file, number, text })
    })
}

/// The user's files, in the order in which they were first read.
pub(super) fn user_files(output: &str, folder: &Path, toolkit: &Toolkit) -> IndexSet<PathBuf> {
    let names: IndexSet<&str> = user_lines(output, folder, toolkit).map(|line| line.file).collect();
    names.into_iter().map(|name| folder.join(name)).collect()
}

/// A hash of the code, whatever lines it stands on.
pub(super) fn code_hash(output: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for line in output.lines().filter(|line| !line.starts_with("# ") && !line.trim().is_empty()) {
        hasher.update(line.as_bytes()).update(b"\n");
    }
    hasher.finalize()
}

/// The same for the output of cudafe++, which keeps the bodies of device functions under `#if 0`.
pub(super) fn host_code_hash(output: &str) -> blake3::Hash {
    code_hash(&regex!(r"(?ms)^#if 0$.*?^#endif$").replace_all(output, ""))
}
