//! The files that workers are sent. Each lands at its own path, under a root in the worker's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::protocol::{Placed, ToWorker};
use crate::error::{Error, Result};
use crate::files;
use crate::text::regex;

/// What a folder is sent without.
const LEFT_OUT: [&str; 3] = [".git", "warptune-runs", "__pycache__"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bundle {
    folder: PathBuf,
    /// Whether workers see these very files, so that none is sent.
    is_shared: bool,
    /// By its path on the worker: each file, and where it is here.
    files: BTreeMap<String, (Placed, PathBuf)>,
    folders: BTreeSet<String>,
    /// The absolute paths that were named, which mean nothing there.
    absolute: BTreeSet<String>,
}

impl Bundle {
    pub fn new(is_shared: bool) -> Result<Self> {
        let folder = files::current_folder()?;
        Ok(Self {
            folder,
            is_shared,
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            absolute: BTreeSet::new(),
        })
    }

    /// Adds a file, or a folder with all that is in it.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let about = path.metadata().map_err(|cause| Error::unreadable(path, &cause))?;
        if self.is_shared {
            return Ok(());
        }
        if about.is_dir() {
            self.add_empty_folder(path)?;
            for entry in fs::read_dir(path).map_err(|cause| Error::unreadable(path, &cause))?.flatten() {
                // A link to a folder may lead back here.
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if (is_folder || entry.path().is_file())
                    && !LEFT_OUT.iter().any(|name| entry.file_name() == *name)
                {
                    self.add(&entry.path())?;
                }
            }
        } else if !about.is_file() {
            return Err(Error::input(format!(
                "{} is not a plain file, so it cannot be sent to workers",
                path.display()
            )));
        } else if let there = self.note(path)?
            && !self.files.contains_key(&there)
        {
            let (hash, is_program) =
                (files::hash(path)?.to_string(), about.permissions().mode() & 0o100 != 0);
            self.files.insert(there.clone(), (Placed { path: there, hash, is_program }, path.into()));
        }
        Ok(())
    }

    pub fn add_empty_folder(&mut self, path: &Path) -> Result<()> {
        if !self.is_shared {
            let there = self.note(path)?;
            self.folders.insert(there);
        }
        Ok(())
    }

    /// Adds the files that a command's words name from the current folder, as in `train.py` or `--data=x.bin`.
    pub fn add_named<'a>(&mut self, words: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let pieces = words
            .into_iter()
            .flat_map(|word| [word.as_str()].into_iter().chain(regex!(r#"[\s=;|&<>'"]+"#).split(word)));
        pieces
            .map(Path::new)
            .filter(|path| path.is_relative() && path.is_file())
            .try_for_each(|path| self.add(path))
    }

    /// `words`, with each absolute path that was added made relative.
    pub fn translate(&self, words: &[String]) -> Vec<String> {
        let up = "../".repeat(self.folder.components().count() - 1);
        let translate = |word: &String| {
            let found = regex!(r#"(?:^|[\s=,'"]|-I)/"#).find_iter(word).map(|found| found.end() - 1);
            let starts: Vec<usize> =
                found.filter(|&start| self.absolute.iter().any(|path| names(&word[start..], path))).collect();
            let mut word = word.clone();
            for start in starts.into_iter().rev() {
                let here = format!("{}/", self.folder.display());
                let (length, new) =
                    if word[start..].starts_with(&here) { (here.len(), "./") } else { (1, up.as_str()) };
                word.replace_range(start..start + length, if new.is_empty() { "./" } else { new });
            }
            word
        };
        words.iter().map(translate).collect()
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.files.values().map(|(placed, here)| (placed.hash.as_str(), here.as_path()))
    }

    pub(super) fn placing(&self) -> ToWorker {
        ToWorker::Place {
            files: self.files.values().map(|(placed, _)| placed.clone()).collect(),
            folders: self.folders.iter().cloned().collect(),
            folder: self.folder.to_string_lossy().trim_start_matches('/').into(),
            is_shared: self.is_shared,
        }
    }

    /// Gives its path on the worker. There are no links there, so `..` can be worked out from the names alone.
    fn note(&mut self, path: &Path) -> Result<String> {
        let text = |path: &Path| {
            path.to_str().map(String::from).ok_or_else(|| {
                Error::input(format!("the name of {} is not UTF-8, so it cannot be sent", path.display()))
            })
        };
        if path.is_absolute() {
            self.absolute.insert(text(path)?);
        }
        let mut there = PathBuf::new();
        for part in self.folder.join(path).components() {
            match part {
                Component::Normal(name) => there.push(name),
                Component::ParentDir => {
                    self.folders.insert(text(&there)?);
                    there.pop();
                }
                _ => {}
            }
        }
        text(&there)
    }
}

/// Whether `text` starts with all of `path`, and no longer name.
fn names(text: &str, path: &str) -> bool {
    text.strip_prefix(path)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ',', '\'', '"', '/']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_absolute_paths_that_were_sent_are_rewritten() {
        let mut bundle = Bundle { folder: "/home/me".into(), ..Bundle::new(false).unwrap() };
        ["/opt/inc", "/home/me/my inc", "../you/../x"]
            .iter()
            .for_each(|path| bundle.add_empty_folder(path.as_ref()).unwrap());
        let words = ["-I/opt/inc", "--flags=-I/opt/include -I /opt/inc", "/home/me/my inc", "a/opt/inc"]
            .map(String::from);
        assert_eq!(
            bundle.translate(&words),
            ["-I../../opt/inc", "--flags=-I/opt/include -I ../../opt/inc", "./my inc", "a/opt/inc"]
        );
        assert_eq!(
            Vec::from_iter(bundle.folders),
            ["home/me", "home/me/my inc", "home/x", "home/you", "opt/inc"]
        );
    }
}
