//! The folder of an export, in which only an earlier export's unedited files are ever replaced.

use std::fs;
use std::path::Path;

use super::manifest::{Manifest, OF_EXPORT};
use crate::error::{Error, Result};
use crate::sys::files;

/// Where release 0.1.0 listed the files of an export. It has no hashes, so any of them may have been edited.
const LIST_OF_NAMES: &str = ".warptune-export";

/// Writes `contents`, by name, and removes what is left of an earlier export.
pub(crate) fn write_export(folder: &Path, contents: &[(String, Vec<u8>)], warn: &dyn Fn(&str)) -> Result<()> {
    let (mut manifest, listed) =
        (Manifest::of(folder, OF_EXPORT), files::read_text(&folder.join(LIST_OF_NAMES)).unwrap_or_default());
    let earlier = manifest.names();
    let is_in_the_way = |(name, bytes): &&(String, Vec<u8>)| {
        manifest.is_users(name)
            && listed.lines().all(|line| line != name)
            && !files::read(&folder.join(name)).is_ok_and(|held| held == *bytes)
    };
    if let Some((name, _)) = contents.iter().find(is_in_the_way) {
        let why = if earlier.contains(name) { "has been edited" } else { "no export wrote" };
        let path = folder.join(name);
        return Err(Error::input(format!("the export would replace {}, which {why}", path.display()))
            .note("move it away, or name another folder with --out-dir"));
    }
    files::create_folder(folder)?;
    contents.iter().try_for_each(|(name, bytes)| manifest.write(name, bytes, warn))?;
    let stale = earlier.iter().map(String::as_str).chain(listed.lines().filter(|name| !name.contains('/')));
    for name in stale.filter(|name| contents.iter().all(|(fresh, _)| fresh != name)) {
        if manifest.is_users(name) {
            warn(&format!("{} is no part of this export, and stays", folder.join(name).display()));
        }
        manifest.remove(name)?;
    }
    let _ = fs::remove_file(folder.join(LIST_OF_NAMES));
    Ok(())
}
