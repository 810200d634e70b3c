//! The variables that send the compiles of a user's command through the wrappers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::compile::toolkit::{HOOK_VARIABLE, Toolkit};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::sys::process::embedded;
use crate::sys::{files, tune_program};

/// Set to anything but 0, it means `--ignore-missing-sites`.
pub(in crate::compile) const IGNORE_VARIABLE: &str = "TUNE_IGNORE_MISSING_SITES";

pub(super) type Variables = Vec<(String, String)>;

fn tune_program() -> Result<PathBuf> {
    let why = "a project's own build goes through the tune program, and none of this release is on the PATH";
    tune_program::find().ok_or_else(|| Error::failed(why).note("install it with cargo install warptune"))
}

/// For commands that call nvcc or ptxas by name, and for Triton.
pub(super) fn through_links(toolkit: &Toolkit) -> Result<Variables> {
    let links = links_to(&tune_program()?, toolkit)?;
    let text = |path: &Path| path.display().to_string();
    let variables = [
        ("PATH", format!("{}:{}", links.display(), env::var("PATH").unwrap_or_default())),
        ("NVCC", text(&links.join("nvcc"))),
        // The real compiler, for the wrappers and for CMake, which remembers it.
        ("CUDACXX", text(toolkit.path())),
        ("TRITON_PTXAS_PATH", text(&links.join("ptxas"))),
        ("TRITON_PTXAS_BLACKWELL_PATH", text(&links.join("ptxas"))),
        ("TRITON_ALWAYS_COMPILE", "1".into()),
        ("CCACHE_DISABLE", "1".into()),
    ];
    Ok(variables.map(|(name, value)| (name.into(), value)).into())
}

/// For builds that reach the real nvcc in any other way. These hold while this process lives.
pub(super) fn through_hook() -> Result<Variables> {
    let hook =
        embedded!("warptune-hook.so")?.to_string_lossy().replace("self", &std::process::id().to_string());
    let append = |name: &str, item: &str| {
        (name.into(), env::var(name).map_or(item.into(), |list| format!("{list}:{item}")))
    };
    Ok(vec![
        (HOOK_VARIABLE.into(), tune_program()?.display().to_string()),
        append("LD_PRELOAD", &hook),
        // A tool that was built with AddressSanitizer would refuse to start after another library.
        append("ASAN_OPTIONS", "verify_asan_link_order=0"),
    ])
}

/// A folder with links named nvcc and ptxas to `program`. It lasts, since builds remember paths.
/// PyTorch and many Makefiles look for the toolkit above the nvcc on the PATH, so its folders are linked there.
fn links_to(program: &Path, toolkit: &Toolkit) -> Result<PathBuf> {
    let hash = blake3::hash(format!("{program:?} {:?}", toolkit.path()).as_bytes()).to_hex();
    let home = files::cache_folder()?.join("wrappers").join(&hash[..12]);
    let (folder, real_home) = (home.join("bin"), files::folder_of(files::folder_of(toolkit.path())));
    files::create_folder(&folder)?;
    let tools = [Tool::Nvcc, Tool::Ptxas].map(|tool| (program.to_owned(), folder.join(tool.name())));
    let parts = ["include", "lib", "lib64", "nvvm", "targets", "extras"]
        .map(|name| (real_home.join(name), home.join(name)));
    // The system's own are found anyway, and its headers break if they are named by another path.
    let parts = parts.into_iter().filter(|_| real_home != Path::new("/usr"));
    for (target, link) in tools.into_iter().chain(parts).filter(|(target, _)| target.exists()) {
        if let Err(cause) = symlink(target, &link)
            && cause.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(Error::unwritable(&link, &cause));
        }
    }
    Ok(folder)
}
