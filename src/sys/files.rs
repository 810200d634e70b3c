//! Reading files that people saved, and writing files that must never be left half-done.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use encoding_rs::{Encoding, UTF_8};
use etcetera::BaseStrategy;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::text::{excerpt, regex};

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
    let length = File::open(path).and_then(read).map_err(|cause| Error::unreadable(path, &cause))?;
    check_length(path, length, limit).map(|()| bytes)
}

fn check_length(path: &Path, length: u64, limit: u64) -> Result<()> {
    if length > limit {
        let (path, limit) = (path.display(), limit >> 20);
        return Err(Error::input(format!("{path} is larger than the limit of {limit} MiB")));
    }
    Ok(())
}

/// Fails if a source or a header is too large, without reading it.
pub(crate) fn check_source_size(path: &Path) -> Result<()> {
    let about = path.metadata().map_err(|cause| Error::unreadable(path, &cause))?;
    check_length(path, about.len(), MAX_INPUT_BYTES)
}

/// Fails if a source or a header is too large, or is saved in a way that no CUDA compiler reads.
pub(crate) fn check_source(path: &Path) -> Result<()> {
    check_source_size(path)?;
    let mut start = Vec::new();
    // What is read of a pipe would be lost to the compiler.
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut start));
        read.map_err(|cause| Error::unreadable(path, &cause))?;
    }
    if start.contains(&0) || Encoding::for_bom(&start).is_some_and(|(encoding, _)| encoding != UTF_8) {
        let what = format!("{} seems to be saved as UTF-16, which the compiler cannot read", path.display());
        return Err(Error::input(what).note("save it as UTF-8"));
    }
    Ok(())
}

/// The bytes that a compiler would read, whatever its strings are encoded in, less any byte-order mark.
pub(crate) fn read_source(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = check_source(path).and_then(|()| read(path))?;
    bytes.drain(..Encoding::for_bom(&bytes).map_or(0, |(_, length)| length));
    feed_lone_returns(&mut bytes);
    Ok(bytes)
}

/// Puts `\n` for each `\r` that ends a line by itself, as the host's preprocessor does. No byte moves.
pub(crate) fn feed_lone_returns(bytes: &mut [u8]) {
    let mut start = 0;
    while let Some(found) = memchr::memchr(b'\r', &bytes[start..]) {
        start += found + 1;
        if bytes.get(start) != Some(&b'\n') {
            bytes[start - 1] = b'\n';
        }
    }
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
    regex!(r"\r\n?").replace_all(&UTF_8.decode(bytes).0, "\n").into_owned()
}

/// Reads JSON that a person wrote, which may have comments and trailing commas.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json_lenient::from_str(text).map_err(|cause| {
        let said =
            cause.to_string().replace("recursion limit exceeded", "it nests deeper than the limit of 127");
        let line = text.lines().nth(cause.line().saturating_sub(1)).filter(|_| cause.is_syntax());
        Error::input(excerpt(&said)).note(excerpt(line.unwrap_or("").trim()))
    })
}

/// Of a file of any size.
pub(crate) fn hash(path: &Path) -> Result<blake3::Hash> {
    let hash = File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    hash.map_err(|cause| Error::unreadable(path, &cause))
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
        let mut builder = tempfile::Builder::new();
        let mut file = builder.prefix(".warptune-").permissions(permissions).tempfile_in(folder_of(path))?;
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

/// For a folder that only its owner can enter.
pub(crate) fn private() -> Permissions {
    Permissions::from_mode(0o700)
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|cause| Error::unwritable(path, &cause))
}

/// A folder inside `parent` that is removed when dropped.
pub(crate) fn scratch_folder(parent: &Path) -> Result<tempfile::TempDir> {
    tempfile::TempDir::with_prefix_in("warptune-", parent).map_err(|cause| Error::unwritable(parent, &cause))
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
        .or_else(|| Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("warptune")))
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
