//! NVIDIA's own controls files, as opaque choices. Nothing here looks inside one.

use std::fs;
use std::path::{Path, PathBuf};

use super::Blob;
use crate::controls::{Control, Tool};
use crate::error::{Error, Result};
use crate::sys::files;

/// A control for each file in `paths`, and in the folders among them, at each of `stages`.
pub(crate) fn read_control_files(paths: &[PathBuf], stages: &[Tool]) -> Result<Vec<Control>> {
    let mut controls: Vec<Control> = Vec::new();
    for path in paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat() {
        let (name, bytes) = (path.display().to_string(), files::read(&path)?);
        if Blob::resembles(&bytes) {
            let what = if bytes.is_empty() { "is empty" } else { "is a warptune blob" };
            return Err(Error::input(format!("{name} {what}, and --acf takes NVIDIA's controls files")));
        }
        for &stage in stages {
            let control = Control::Acf { stage, name: name.clone(), bytes: bytes.clone() };
            control.check()?;
            if !controls.contains(&control) {
                controls.push(control);
            }
        }
    }
    Ok(controls)
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).map_err(|cause| Error::unreadable(path, &cause))?.flatten();
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    if paths.is_empty() {
        return Err(Error::input(format!("{} holds no controls files", path.display())));
    }
    Ok(paths)
}
