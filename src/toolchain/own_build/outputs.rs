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
use object::{Object, ObjectSection};
use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::files;
use crate::process::remove_files_if_killed;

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
    /// Starts with those that an earlier run of `command` in this folder could not remove.
    pub fn new(command: Option<&str>, scratch: &Path) -> Result<Self> {
        let folder = files::cache_folder()?.join("projects");
        files::create_folder(&folder)?;
        let key = format!("{:?} {command:?}", files::current_folder()?);
        let list = folder.join(blake3::hash(key.as_bytes()).to_hex().as_str());
        let left = files::read_text(&list).unwrap_or_default();
        Ok(Self {
            files: left.lines().map(|path| (path.into(), None)).collect(),
            list,
            scratch: scratch.into(),
        })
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

    /// Adds the programs and libraries in `folders` that the build has just made of nvcc's objects. They are
    /// known by being no older than those, and by holding their device code.
    pub fn add_linked(&mut self, folders: BTreeSet<PathBuf>) -> Result<()> {
        let Some(oldest) = self.files.keys().filter_map(|path| modified(path)).min() else { return Ok(()) };
        // An installed copy may have the time in whole seconds.
        let is_fresh =
            |path: &Path| modified(path).is_some_and(|time| time + Duration::from_secs(1) >= oldest);
        let code: Vec<Vec<u8>> = self.files.keys().filter_map(|path| device_code(&binary(path)?)).collect();
        let holds_code = |bytes: Vec<u8>| code.iter().any(|code| memmem::find(&bytes, code).is_some());
        let outermost =
            folders.iter().filter(|folder| !folder.ancestors().skip(1).any(|above| folders.contains(above)));
        let entries = outermost
            .flat_map(|folder| WalkDir::new(folder).same_file_system(true).into_iter().take(MOST_ENTRIES));
        let candidates =
            entries.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
        let linked = candidates.filter(|path| {
            !self.files.contains_key(path) && is_fresh(path) && binary(path).is_some_and(holds_code)
        });
        self.add(linked.collect::<Vec<_>>())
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

/// The contents of an object, a program, a library or an archive.
fn binary(path: &Path) -> Option<Vec<u8>> {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).ok()?;
    [b"\x7fELF", b"!<ar"].contains(&&magic).then(|| fs::read(path).ok())?
}

/// The linker copies this section as it is.
fn device_code(object: &[u8]) -> Option<Vec<u8>> {
    let object = object::File::parse(object).ok()?;
    let section =
        [".nv_fatbin", "__nv_relfatbin"].into_iter().find_map(|name| object.section_by_name(name))?;
    section.data().ok().filter(|code| !code.is_empty()).map(Into::into)
}
