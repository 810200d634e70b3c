//! The files that workers are sent. Each lands at its own path, under a root in the worker's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::protocol::{Placed, ToWorker};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::regex;

/// What a folder is sent without.
const LEFT_OUT: [&str; 2] = [".git", "__pycache__"];
const PART_BYTES: u64 = 1 << 18;
/// Files are kept in memory, so that a worker that comes late gets the same, up to so many bytes each and in all.
const MOST_KEPT: [u64; 2] = [16 << 20, 512 << 20];

/// What a file held when it was added.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    pub hash: String,
    path: PathBuf,
    kept: Option<Arc<[u8]>>,
    is_program: bool,
}

impl Content {
    /// Each part, and whether it is the last.
    pub fn parts(&self) -> impl Iterator<Item = Result<(Vec<u8>, bool)>> {
        let mut source = Some(match &self.kept {
            Some(bytes) => Ok(Box::new(Cursor::new(Arc::clone(bytes))) as Box<dyn Read>),
            None => File::open(&self.path).map(|file| Box::new(file) as _),
        });
        let mut hasher = blake3::Hasher::new();
        std::iter::from_fn(move || {
            let mut bytes = Vec::new();
            let read = source.take()?.and_then(|mut reader| {
                reader.by_ref().take(PART_BYTES).read_to_end(&mut bytes).map(|_| reader)
            });
            let is_last = (bytes.len() as u64) < PART_BYTES;
            hasher.update(&bytes);
            Some(match read {
                Err(cause) => Err(Error::unreadable(&self.path, &cause)),
                Ok(_) if is_last && hasher.finalize().to_string() != self.hash => {
                    Err(Error::input(format!("{} has changed since the run began", self.path.display())))
                }
                Ok(reader) => {
                    source = (!is_last).then_some(Ok(reader));
                    Ok((bytes, is_last))
                }
            })
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bundle {
    folder: PathBuf,
    /// Whether workers see these very files, so that none is sent.
    is_shared: bool,
    /// By their paths on the worker.
    files: BTreeMap<String, Content>,
    bytes: u64,
    folders: BTreeSet<String>,
    /// The absolute paths that were named, which mean nothing there.
    absolute: BTreeSet<String>,
}

impl Bundle {
    pub fn new(is_shared: bool) -> Result<Self> {
        Ok(Self { folder: files::current_folder()?, is_shared, ..Self::default() })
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
                // A link may lead back to a folder that this is in.
                let (inner, real) = (entry.path(), entry.path().canonicalize().ok());
                let leads_back =
                    || self.folder.join(path).ancestors().any(|outer| outer.canonicalize().ok() == real);
                let is_wanted = inner.is_file()
                    || inner.is_dir() && !leads_back() && !crate::artifact::run_folder::holds_run(&inner);
                if is_wanted && !LEFT_OUT.iter().any(|name| entry.file_name() == *name) {
                    self.add(&entry.path())?;
                }
            }
        } else if !about.is_file() {
            let path = path.display();
            return Err(Error::input(format!("{path} is not a plain file, so it cannot be sent to workers")));
        } else if let there = self.note(path)?
            && !self.files.contains_key(&there)
        {
            self.bytes += about.len();
            let is_kept = about.len() <= MOST_KEPT[0] && self.bytes <= MOST_KEPT[1];
            let kept: Option<Arc<[u8]>> = is_kept.then(|| files::read(path)).transpose()?.map(Into::into);
            let hash = kept.as_deref().map_or_else(|| files::hash(path), |bytes| Ok(blake3::hash(bytes)))?;
            let is_program = about.permissions().mode() & 0o100 != 0;
            self.files.insert(there, Content { hash: hash.to_string(), path: path.into(), kept, is_program });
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
    pub fn add_named<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let pieces = |word: &'a str| [word].into_iter().chain(regex!(r#"[\s=;|&<>'"]+"#).split(word));
        let paths = words.into_iter().flat_map(pieces).map(Path::new);
        paths.filter(|path| path.is_relative() && path.is_file()).try_for_each(|path| self.add(path))
    }

    /// `word`, with each absolute path that was added made relative.
    pub fn translate(&self, word: &str) -> String {
        let up = "../".repeat(self.folder.components().count() - 1);

        let found = regex!(r#"(?:^|[\s=,'"]|-I)/"#).find_iter(word).map(|found| found.end() - 1);
        let starts: Vec<usize> =
            found.filter(|&start| self.absolute.iter().any(|path| names(&word[start..], path))).collect();
        let mut word = word.to_owned();
        for start in starts.into_iter().rev() {
            let here = format!("{}/", self.folder.display());
            let (length, new) =
                if word[start..].starts_with(&here) { (here.len(), "./") } else { (1, up.as_str()) };
            word.replace_range(start..start + length, if new.is_empty() { "./" } else { new });
        }
        word
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.files.values()
    }

    pub(super) fn placing(&self) -> ToWorker {
        let placed = |(path, file): (&String, &Content)| Placed {
            path: path.clone(),
            hash: file.hash.clone(),
            is_program: file.is_program,
        };
        ToWorker::Place {
            files: self.files.iter().map(placed).collect(),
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
        for path in ["/opt/inc", "/home/me/my inc", "../you/../x"] {
            bundle.add_empty_folder(path.as_ref()).unwrap();
        }
        let words = ["-I/opt/inc", "--flags=-I/opt/include -I /opt/inc", "/home/me/my inc", "a/opt/inc"];
        let there = ["-I../../opt/inc", "--flags=-I/opt/include -I ../../opt/inc", "./my inc", "a/opt/inc"];
        assert_eq!(words.map(|word| bundle.translate(word)), there);
        let folders = ["home/me", "home/me/my inc", "home/x", "home/you", "opt/inc"];
        assert_eq!(Vec::from_iter(bundle.folders), folders);
    }
}
