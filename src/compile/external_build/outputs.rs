//! The files of a user's build that hold a candidate's code while the project is being tuned.
//!
//! A build system sees no reason to make one again under other controls. So they are removed before each build, and
//! at the end, however that comes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memchr::memmem;
use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::sys::files;
use crate::sys::process::remove_files_if_killed;

/// No more of a folder is looked through for what the host's linker made.
const MOST_ENTRIES: usize = 1_000_000;

pub(super) struct Outputs {
    /// Each with its stamp after the last build, if that left it.
    files: BTreeMap<PathBuf, Option<String>>,
    /// Lists them for the next run, in case the machine goes down.
    list: PathBuf,
    scratch: PathBuf,
}

impl Outputs {
    /// Starts with those that an earlier run of the build's `command` in this folder could not remove. With no command the
    /// folder is not locked, so nothing is taken over: it may be that of a run that is still going.
    pub fn new(command: Option<&str>, scratch: &Path) -> Result<Self> {
        let folder = files::cache_folder()?.join("projects");
        files::create_folder(&folder)?;
        let place = if command.is_some() { files::current_folder()? } else { scratch.into() };
        let key = format!("{place:?} {command:?}");
        let list = folder.join(blake3::hash(key.as_bytes()).to_hex().as_str());
        let left = files::read_text(&list).unwrap_or_default();
        let files = left.lines().map(|path| (path.into(), None)).collect();
        Ok(Self { files, list, scratch: scratch.into() })
    }

    /// To be called after each build.
    pub fn add(&mut self, made: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        // An output may be a device, as in `-o /dev/null`.
        let made = made.into_iter().filter(|path| path.is_file() || !path.exists());
        self.files.extend(made.map(|path| (path, None)));
        for (path, stamp) in &mut self.files {
            *stamp = path.is_file().then(|| files::stamp(path));
        }
        remove_files_if_killed(&self.scratch, self.files.keys())?;
        let lines: Vec<_> = self.files.keys().map(|path| path.to_string_lossy()).collect();
        files::write_atomically(&self.list, lines.join("\n").as_bytes())
    }

    /// Adds the programs and libraries in `folders` that the build has just made of nvcc's device `code`. They are known
    /// by holding that, and by being no older. An archive can also hold what the build only adds to, so it has to be
    /// below `here`, and not among those that were there `before`.
    pub fn add_linked(
        &mut self,
        code: &[(SystemTime, Vec<u8>)],
        folders: &BTreeSet<PathBuf>,
        (here, before): (&Path, &BTreeSet<PathBuf>),
    ) -> Result<()> {
        let Some(oldest) = code.iter().map(|(time, _)| *time).min() else { return Ok(()) };
        // An installed copy may have the time in whole seconds.
        let is_fresh =
            |path: &Path| modified(path).is_some_and(|time| time + Duration::from_secs(1) >= oldest);
        let holds_code = |bytes: Vec<u8>| code.iter().any(|(_, code)| memmem::find(&bytes, code).is_some());
        let is_linked = |path: &PathBuf| {
            let is_new_archive = is_archive(path) && path.starts_with(here) && !before.contains(path);
            (starts_with(path, b"\x7fELF") || is_new_archive) && fs::read(path).is_ok_and(holds_code)
        };
        let outermost =
            folders.iter().filter(|folder| !folder.ancestors().skip(1).any(|above| folders.contains(above)));
        let all = outermost.flat_map(|folder| files_below(folder));
        let fresh = all.filter(|path| !self.files.contains_key(path) && is_fresh(path));
        self.add(fresh.filter(is_linked).collect::<Vec<_>>())
    }

    /// Fails if one is not as the last build left it.
    pub fn check_unchanged(&self) -> Result<()> {
        let mut built = self.files.iter().filter_map(|(path, stamp)| Some((path, stamp.as_ref()?)));
        built.find(|(path, stamp)| files::stamp(path) != **stamp).map_or(Ok(()), |(path, _)| {
            Err(Error::failed(format!("{} changed after the build, so another program may have been timed", path.display()))
                .note("nothing else may build the project while it is being tuned, and --run may not change what --build makes"))
        })
    }

    pub fn remove(&self) {
        for path in self.files.keys().filter(|path| path.is_file()) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        self.remove();
        let _ = fs::remove_file(&self.list);
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|about| about.modified()).ok()
}

fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).same_file_system(true).into_iter().take(MOST_ENTRIES).flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

pub(super) fn archives_below(folder: &Path) -> BTreeSet<PathBuf> {
    files_below(folder).filter(|path| is_archive(path)).collect()
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "a")
}

fn starts_with(path: &Path, magic: &[u8; 4]) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *magic
}
