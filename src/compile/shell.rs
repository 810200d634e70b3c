//! Keeping names away from the shell through which nvcc runs its steps.
//!
//! nvcc puts each path in double quotes, so spaces and most punctuation are safe. What a shell
//! still acts on inside double quotes is not.

use std::path::Path;

use super::Arguments;
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::excerpt;

/// Refuses a path that a shell would act on, as given or once nvcc has resolved it.
pub(super) fn check_path(path: &Path) -> Result<()> {
    check_text(path)?;
    path.canonicalize().map_or(Ok(()), |resolved| check_text(&resolved))
}

fn check_text(path: &Path) -> Result<()> {
    let refuse = |what: &str| {
        Error::input(format!("the path {} holds {what}", excerpt(&path.to_string_lossy())))
            .note("nvcc passes paths through a shell, where that could run a command")
            .note("rename the file or folder, or work on a copy elsewhere")
    };
    let text = path.to_str().ok_or_else(|| refuse("bytes that are not UTF-8"))?;
    match text.chars().find(|c| c.is_control() || "$`\"\\".contains(*c)) {
        Some(character) => Err(refuse(&format!("the character {character:?}"))),
        None => Ok(()),
    }
}

/// Like [`check_path`], for a path that nvcc also splits at commas.
pub(super) fn check_list_item(path: &Path) -> Result<()> {
    check_path(path)?;
    let text = path.to_string_lossy();
    if text.contains(',') {
        return Err(Error::input(format!("the path {text} holds a comma, at which nvcc would split it"))
            .note("rename it, or reach it through a symbolic link"));
    }
    Ok(())
}

/// A temporary folder whose path is safe to give to nvcc.
pub(crate) fn scratch_folder() -> Result<tempfile::TempDir> {
    let parent = std::env::temp_dir();
    check_list_item(&parent)
        .map_err(|error| error.note("it is the folder for temporary files: set TMPDIR to another"))?;
    files::scratch_folder(&parent).inspect(|folder| crate::sys::process::remove_if_killed(folder.path()))
}

/// Refuses an option that would run a command.
pub(super) fn check_option(option: &str) -> Result<()> {
    if option.contains("$(") || option.contains(['`', '\n', '\0']) {
        let why = format!("the option {} would run a command in the shell that nvcc uses", excerpt(option));
        return Err(Error::input(why));
    }
    Ok(())
}

/// Checks every file and folder that a command line names.
pub(super) fn check_paths_in(arguments: &Arguments) -> Result<()> {
    #[rustfmt::skip]
    const PATH_OPTIONS: &[&str] = &[
        "o", "output-file", "odir", "output-directory", "keep-dir", "MF", "dependency-output", "ccbin", "compiler-bindir",
        "I", "include-path", "isystem", "system-include", "include", "pre-include", "L", "library-path", "apply-controls",
    ];
    arguments.inputs().try_for_each(|input| check_path(Path::new(input)))?;
    // nvcc does not resolve these, and it takes off quotes that a build system left around them.
    arguments.values(PATH_OPTIONS).try_for_each(|path| check_text(Path::new(path.trim_matches('"'))))
}
