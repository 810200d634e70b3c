//! The folder of an export, in which only an earlier export's files are ever replaced.

use std::fs;
use std::path::Path;

use crate::error::{Error, Result};
use crate::files;

/// Lists the files that the last export wrote.
const MANIFEST: &str = ".warptune-export";

/// Writes `contents`, by name, and removes what is left of an earlier export.
pub(super) fn write_export(folder: &Path, contents: &[(String, Vec<u8>)]) -> Result<()> {
    let manifest = files::read_text(&folder.join(MANIFEST)).unwrap_or_default();
    let earlier: Vec<&str> = manifest.lines().filter(|name| !name.contains('/')).collect();
    let names: Vec<&str> = contents.iter().map(|(name, _)| name.as_str()).collect();
    if let Some(theirs) = names.iter().find(|name| !earlier.contains(name) && folder.join(name).exists()) {
        return Err(Error::input(format!("the export would replace {}", folder.join(theirs).display()))
            .note("name another folder with --out-dir"));
    }
    files::create_folder(folder)?;
    for stale in earlier.iter().filter(|name| !names.contains(name)) {
        let _ = fs::remove_file(folder.join(stale));
    }
    files::write_atomically(&folder.join(MANIFEST), names.join("\n").as_bytes())?;
    contents.iter().try_for_each(|(name, bytes)| files::write_atomically(&folder.join(name), bytes))
}
