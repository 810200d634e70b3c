//! Where nvcc is looked for.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Toolkit;
use crate::error::{Cause, Error, Result};
use crate::sys::files::{cache_folder, path_from_env};
use crate::sys::process::{self, Limits};
use crate::sys::tune_program;
use crate::target::ToolkitVersion;
use crate::text::regex;

impl Toolkit {
    /// Finds nvcc through `CUDACXX`, `CUDA_HOME`, `PATH`, the usual folders, conda, pip, and last
    /// among those that [`fetch`](Self::fetch) installed.
    pub fn find() -> Result<Self> {
        Self::search(|| None)
    }

    /// Like [`find`](Self::find), but passes over fetched toolkits that are too new for the driver.
    pub(crate) fn search(driver: impl FnOnce() -> Option<ToolkitVersion>) -> Result<Self> {
        if let Some(named) = named_by_variable().filter(|named| !is_stand_in(named)) {
            return Self::at(&named).map_err(|error| error.note("it was named by CUDACXX"));
        }
        let later: [Box<dyn FnOnce() -> Vec<PathBuf>>; 4] =
            [Box::new(usual), Box::new(conda), Box::new(pip), Box::new(|| fetched_for(driver()))];
        let mut error = Error::failed("no CUDA compiler was found")
            .because(Cause::NoCompiler)
            .note("looked at CUDACXX, CUDA_HOME, PATH, /usr/local/cuda*, /opt/cuda*, conda and pip");
        let all = chosen().chain(later.into_iter().flat_map(|look| look()));
        for nvcc in all.filter(|nvcc| nvcc.is_file() && !is_stand_in(nvcc)) {
            let cause = match Self::at(&nvcc) {
                Ok(toolkit) => return Ok(toolkit),
                Err(cause) => cause.to_string(),
            };
            error = error.note(format!("passed over: {}", cause.lines().next().unwrap_or("")));
        }
        Err(error.note("name one with CUDACXX, or tune with --fetch-toolkit to install one from PyPI"))
    }

    /// The compiler that a wrapper stands for: the one that it was `launched` with, if that is not
    /// a wrapper too.
    pub(crate) fn behind(
        launched: Option<&Path>,
        driver: impl FnOnce() -> Option<ToolkitVersion>,
    ) -> Result<Self> {
        launched.filter(|nvcc| !is_stand_in(nvcc)).map_or_else(|| Self::search(driver), Self::at)
    }

    /// The nvcc that a user named, by its path or as a command on `PATH`.
    pub(crate) fn named(name: &Path) -> Result<Self> {
        Self::at(resolve(name))
    }
}

/// Those that the environment points to.
fn chosen() -> impl Iterator<Item = PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path_from_env);
    roots.map(|root| root.join("bin/nvcc")).chain(which::which_all("nvcc").into_iter().flatten())
}

/// The folders that may hold a toolkit, in the order of the search, as far as they are known without running anything.
pub(crate) fn likely_roots() -> Vec<PathBuf> {
    let compilers = named_by_variable().into_iter().chain(chosen()).chain(usual()).chain(conda());
    let root = |nvcc: PathBuf| Some(nvcc.canonicalize().unwrap_or(nvcc).ancestors().nth(2)?.into());
    compilers.filter_map(root).collect()
}

fn named_by_variable() -> Option<PathBuf> {
    path_from_env("CUDACXX").map(|named| resolve(&named))
}

fn resolve(name: &Path) -> PathBuf {
    let mut found = which::which_all(name).into_iter().flatten();
    found.find(|file| !is_stand_in(file)).unwrap_or_else(|| name.into())
}

/// Whether a file called nvcc is a link to this program or to a compiler cache.
fn is_stand_in(file: &Path) -> bool {
    file.canonicalize().is_ok_and(|real| {
        ["tune", "ccache", "sccache"].iter().any(|name| real.ends_with(name))
            || env::current_exe().is_ok_and(|this| this == real)
    })
}

fn usual() -> Vec<PathBuf> {
    let mut roots = vec![PathBuf::from("/usr/local/cuda"), PathBuf::from("/opt/cuda")];
    roots.extend(["/usr/local", "/opt"].iter().flat_map(|parent| newest_first(parent.as_ref(), "cuda-")));
    roots.push("/usr/lib/cuda".into());
    roots.iter().map(|root| root.join("bin/nvcc")).collect()
}

fn conda() -> Vec<PathBuf> {
    let names = ["miniforge3", "miniconda3", "anaconda3", "micromamba"];
    let bases = env::home_dir().into_iter().flat_map(|home| names.map(|name| home.join(name)));
    path_from_env("CONDA_PREFIX").into_iter().chain(bases).map(|root| root.join("bin/nvcc")).collect()
}

fn pip() -> Vec<PathBuf> {
    // The first entry is the current folder, from which nothing should be run unasked.
    let script = "import sys; print(*filter(None, sys.path), sep='\\n')";
    let listing = process::run(Command::new("python3").args(["-c", script]), &Limits::brief());
    let folders = listing.map(|output| output.stdout).unwrap_or_default();
    // A wheel's tune lies in a virtual environment, which need not be active.
    let prefix = tune_program::own().and_then(|program| Some(program.parent()?.parent()?.join("lib")));
    let beside = prefix.iter().flat_map(|lib| newest_first(lib, "python")).map(|it| it.join("site-packages"));
    folders.lines().map(PathBuf::from).chain(beside).flat_map(|folder| in_packages(&folder)).collect()
}

/// The compilers that pip may have put in a folder of Python packages.
pub(super) fn in_packages(folder: &Path) -> Vec<PathBuf> {
    let roots = newest_first(&folder.join("nvidia"), "cu");
    roots.iter().map(|root| root.join("bin/nvcc")).filter(|nvcc| nvcc.is_file()).collect()
}

/// The entries of `parent` whose names start with `prefix`, by the numbers in their names.
pub(super) fn newest_first(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| name.starts_with(prefix)).collect();
    let number = |digits: regex::Match<'_>| digits.as_str().parse::<u64>().unwrap_or(0);
    names.sort_by_cached_key(|name| Vec::from_iter(regex!(r"\d+").find_iter(name).map(number)));
    names.iter().rev().map(|name| parent.join(name)).collect()
}

/// Where [`Toolkit::fetch`] installs.
pub(super) fn fetched_folder() -> Result<PathBuf> {
    Ok(cache_folder()?.join("toolkits"))
}

/// Each fetched release and its nvcc, newest first.
pub(super) fn fetched() -> Vec<(ToolkitVersion, PathBuf)> {
    let entry = |root: PathBuf| {
        let release = root.file_name()?.to_str()?.strip_prefix("cuda-")?.parse().ok()?;
        Some((release, in_packages(&root).into_iter().next()?))
    };
    fetched_folder().iter().flat_map(|home| newest_first(home, "cuda-")).filter_map(entry).collect()
}

/// The folder above `bin` of each fetched toolkit, oldest first, since those suit the most drivers.
pub(super) fn fetched_roots() -> Vec<PathBuf> {
    fetched().iter().rev().filter_map(|(_, nvcc)| Some(nvcc.ancestors().nth(2)?.into())).collect()
}

/// The fetched compilers whose programs `driver` can run, those that it supports in full first.
fn fetched_for(driver: Option<ToolkitVersion>) -> Vec<PathBuf> {
    let mut usable = fetched();
    usable.retain(|(release, _)| driver.is_none_or(|driver| release.major() <= driver.major()));
    usable.sort_by_key(|(release, _)| driver.is_some_and(|driver| *release > driver));
    usable.into_iter().map(|(_, nvcc)| nvcc).collect()
}
