//! Reading files that people saved, and writing files that must never be left half-done.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::text::regex;

/// The most that is read of a source, or of a file that a compiler made.
const MAX_INPUT_BYTES: u64 = 256 << 20;

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    read_up_to(path, MAX_INPUT_BYTES)
}

pub(crate) fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // A pipe has no length until it is read.
    let read = |file: File| match file.metadata()?.len() {
        length if length > limit => Ok(length),
        _ => file.take(limit + 1).read_to_end(&mut bytes).map(|length| length as u64),
    };
    if File::open(path).and_then(read).map_err(|cause| Error::unreadable(path, &cause))? > limit {
        return Err(Error::input(format!(
            "{} is larger than the limit of {} MiB",
            path.display(),
            limit >> 20
        )));
    }
    Ok(bytes)
}

/// Reads a file and [decodes](decode) it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, MAX_INPUT_BYTES)
}

pub(crate) fn read_text_up_to(path: &Path, limit: u64) -> Result<String> {
    read_up_to(path, limit).map(|bytes| decode(&bytes))
}

/// The text in a file's bytes, with `\n` for any line end. It is UTF-8 unless a byte-order mark says otherwise.
pub(crate) fn decode(bytes: &[u8]) -> String {
    regex!(r"\r\n?").replace_all(&encoding_rs::UTF_8.decode(bytes).0, "\n").into_owned()
}

/// Of a file of any size.
pub(crate) fn hash(path: &Path) -> Result<blake3::Hash> {
    let hash = File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    hash.map_err(|cause| Error::unreadable(path, &cause))
}

/// Each place on `PATH` where a command of this name could be.
pub(crate) fn on_path(name: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(name)).collect::<Vec<_>>().into_iter()
}

/// Text that changes when a tool is replaced, and takes no reading of it.
pub(crate) fn stamp(tool: &Path) -> String {
    format!("{tool:?} {:?}", tool.metadata().ok().map(|about| (about.len(), about.modified().ok())))
}

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a scratch file, which nothing reads if this fails.
pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, bytes).map_err(|cause| Error::unwritable(path, &cause))
}

/// Writes beside `path` and then renames, so that a failure leaves the old file whole.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, Permissions::from_mode(0o666))
}

/// The same, with these permissions less the user's mask. A symbolic link stays, and its target is written.
pub(crate) fn replace(path: &Path, bytes: &[u8], permissions: Permissions) -> Result<()> {
    let attempt = || {
        let path = &link_target(path)?;
        let mut file = tempfile::Builder::new()
            .prefix(".warptune-")
            .permissions(permissions)
            .tempfile_in(folder_of(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    attempt().map_err(|cause| Error::unwritable(path, &cause))
}

/// The file that writing to `path` reaches, which need not exist.
pub(crate) fn link_target(path: &Path) -> io::Result<PathBuf> {
    // As many links as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::unwritable(path, &cause))
}

/// A folder inside `parent` that is removed when dropped.
pub(crate) fn scratch_folder(parent: &Path) -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("warptune-")
        .tempdir_in(parent)
        .map_err(|cause| Error::unwritable(parent, &cause))
}

pub(crate) fn current_folder() -> Result<PathBuf> {
    env::current_dir().map_err(|cause| Error::failed(format!("cannot read the current folder: {cause}")))
}

/// `path` from the current folder, if it is inside that.
pub(crate) fn from_here(path: &Path) -> PathBuf {
    env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).into()
}

/// A path from the environment, where an empty value counts as none.
pub(crate) fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The user's cache folder for this program. It may not exist yet.
pub(crate) fn cache_folder() -> Result<PathBuf> {
    path_from_env("WARPTUNE_CACHE")
        .or_else(|| Some(path_from_env("XDG_CACHE_HOME")?.join("warptune")))
        .or_else(|| Some(env::home_dir()?.join(".cache/warptune")))
        .and_then(|folder| std::path::absolute(folder).ok())
        .ok_or_else(|| Error::failed("there is no cache folder").note("set WARPTUNE_CACHE or HOME"))
}

/// An exclusive lock on a file, which other processes respect. Dropping it lets go.
pub(crate) struct Lock<'a>(&'a File);

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Waits for the lock, calling `on_wait` each time that another process has it.
pub(crate) fn lock<'a>(file: &'a File, cancel: &CancelToken, on_wait: impl Fn()) -> Result<Lock<'a>> {
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::Error(cause)) => {
                return Err(Error::failed(format!("cannot lock a file: {cause}")));
            }
            Err(TryLockError::WouldBlock) => on_wait(),
        }
        cancel.check()?;
        thread::sleep(Duration::from_millis(5));
    }
}
