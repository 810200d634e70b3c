//! Telling the files that warptune wrote in a folder from the user's own, and from those that the user has since edited.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::sys::files;

/// A run and an export may share a folder, so each has its own.
pub(crate) const OF_RUN: &str = ".warptune-run.json";
pub(crate) const OF_EXPORT: &str = ".warptune-export.json";
const FORMAT: &str = "warptune-files";
const FORMAT_VERSION: u64 = 1;

/// The hash of each file as it was written, by its name.
pub(crate) struct Manifest {
    folder: PathBuf,
    path: PathBuf,
    hashes: BTreeMap<String, String>,
}

impl Manifest {
    /// One that is missing or cannot be read lists nothing, so every file then counts as the user's.
    pub fn of(folder: &Path, name: &str) -> Self {
        let path = folder.join(name);
        let read = || {
            let mut json: Value = serde_json::from_slice(&files::read(&path).ok()?).ok()?;
            (json["version"] == FORMAT_VERSION).then(|| serde_json::from_value(json["files"].take()).ok())?
        };
        let mut hashes: BTreeMap<String, String> = read().unwrap_or_default();
        hashes.retain(|name, _| !name.contains('/'));
        Self { folder: folder.into(), path, hashes }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn names(&self) -> Vec<String> {
        self.hashes.keys().cloned().collect()
    }

    /// Whether there is a file of this name that is not as we wrote it.
    pub fn is_users(&self, name: &str) -> bool {
        self.folder.join(name).exists()
            && self.hash_of(name).is_none_or(|hash| self.hashes.get(name) != Some(&hash))
    }

    fn hash_of(&self, name: &str) -> Option<String> {
        let path = Some(self.folder.join(name)).filter(|path| path.is_file())?;
        Some(files::hash(&path).ok()?.to_string())
    }

    /// Counts these files as ours, as they are now.
    pub fn adopt(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            self.hash_of(name).map(|hash| self.hashes.insert((*name).into(), hash));
        }
        self.save()
    }

    /// A file of the user's that is in the way gets another name first, which `warn` hears of.
    pub fn write(&mut self, name: &str, bytes: &[u8], warn: &dyn Fn(&str)) -> Result<()> {
        let (path, hash) = (self.folder.join(name), blake3::hash(bytes).to_string());
        if self.is_users(name) && self.hash_of(name).as_ref() != Some(&hash) {
            let kept = name_for_earlier(&self.folder, name);
            fs::rename(&path, &kept).map_err(|cause| Error::unwritable(&kept, &cause))?;
            warn(&format!("{} may hold your own work, so it is kept as {}", path.display(), kept.display()));
        }
        files::write_atomically(&path, bytes)?;
        self.hashes.insert(name.into(), hash);
        self.save()
    }

    /// Removes the file, unless it is the user's by now.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        if !self.is_users(name) {
            let _ = fs::remove_file(self.folder.join(name));
        }
        self.hashes.remove(name);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let json = json!({"format": FORMAT, "version": FORMAT_VERSION, "files": self.hashes});
        files::write_atomically(&self.path, format!("{json:#}\n").as_bytes())
    }
}

/// A path in `folder` that is free, for what a file called `name` used to hold.
pub(crate) fn name_for_earlier(folder: &Path, name: &str) -> PathBuf {
    let numbered = (2..).map(|number| format!("earlier_{number}_{name}"));
    let mut paths = [format!("earlier_{name}")].into_iter().chain(numbered).map(|name| folder.join(name));
    paths.find(|path| path.symlink_metadata().is_err()).expect("the numbers have no end")
}
