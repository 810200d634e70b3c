//! Where NVRTC is looked for. No program is run, so that a cached load stays quick.

use std::env;
use std::path::{Path, PathBuf};

use crate::compile::Toolkit;
use crate::compile::find::{fetched_roots, likely_roots, newest_first};
use crate::error::{Error, Result};
use crate::sys::files::path_from_env;

/// Names the library, or is `none` to have nvcc used.
const VARIABLE: &str = "WARPTUNE_NVRTC";

/// With a toolkit, only its own will do, since its ptxas has to read the PTX.
pub(super) fn library(toolkit: Option<&Toolkit>) -> Result<Option<PathBuf>> {
    if let Some(named) = path_from_env(VARIABLE) {
        let missing = |cause| Error::unreadable(&named, &cause).note(format!("it was named by {VARIABLE}"));
        return (named != Path::new("none")).then(|| named.canonicalize().map_err(missing)).transpose();
    }
    let in_root = |root: PathBuf| {
        let system = format!("lib/{}-linux-gnu", env::consts::ARCH);
        ["lib64", "lib", &system].map(|name| root.join(name))
    };
    let folders: Vec<PathBuf> = match toolkit {
        Some(toolkit) => in_root(toolkit.root().into()).into(),
        None => {
            let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
            let listed = env::split_paths(&listed).filter(|folder| folder.is_absolute());
            let roots = [likely_roots(), in_python(), fetched_roots(), vec!["/usr".into()]].concat();
            roots.into_iter().flat_map(in_root).chain(listed).collect()
        }
    };
    let is_supported = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.split('.').nth(2).is_some_and(|major| matches!(major.parse::<u32>(), Ok(12..100)))
    };
    let files = folders.iter().flat_map(|folder| newest_first(folder, "libnvrtc.so."));
    Ok(files.filter(is_supported).find_map(|file| file.canonicalize().ok()))
}

/// The folders in which pip would put it, for the Python that is in use.
fn in_python() -> Vec<PathBuf> {
    let python = which::which("python3").ok();
    let prefix = python.and_then(|python| Some(python.parent()?.parent()?.to_owned()));
    let of_user = env::home_dir().map(|home| home.join(".local"));
    let prefixes = [prefix, of_user, Some("/usr/local".into())].into_iter().flatten();
    let versions = prefixes.flat_map(|prefix| newest_first(&prefix.join("lib"), "python3"));
    let packages =
        versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)));
    packages.flat_map(|folder| newest_first(&folder.join("nvidia"), "cu")).collect()
}
