//! A file that the program writes, which every run must write as the baseline did.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Debug)]
pub(super) struct OutputFile {
    path: PathBuf,
    /// The hash of the baseline's, once that has run.
    expected: Option<String>,
}

/// The time that a file had before it was [marked](OutputFile::mark), which it gets back if no run wrote it.
pub(crate) struct Mark(PathBuf, SystemTime);

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

fn set_modified(path: &Path, time: SystemTime) {
    let _ = File::open(path).and_then(|file| file.set_modified(time));
}

impl Drop for Mark {
    fn drop(&mut self) {
        if modified(&self.0) == Some(SystemTime::UNIX_EPOCH) {
            set_modified(&self.0, self.1);
        }
    }
}

impl OutputFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), expected: None }
    }

    /// Dates the file back, so that what an earlier run left cannot pass for the next one's. Removing it
    /// would do the same, but would lose a file that was named by mistake.
    pub fn mark(&self) -> Option<Mark> {
        let before = modified(&self.path).filter(|_| self.path.is_file())?;
        set_modified(&self.path, SystemTime::UNIX_EPOCH);
        Some(Mark(self.path.clone(), before))
    }

    /// Gives the file with its contents learnt, or what is wrong with it.
    pub fn judge(&self) -> Result<Self, String> {
        let name = self.path.display();
        if !self.path.is_file() || modified(&self.path) == Some(SystemTime::UNIX_EPOCH) {
            let advice =
                "\n--compare-file needs the path at which the program writes it, from the current folder";
            let advice = if self.expected.is_none() { advice } else { "" };
            return Err(format!("it did not write the file {name}{advice}"));
        }
        let hash = crate::sys::files::hash(&self.path).map_err(|error| error.to_string())?.to_string();
        match &self.expected {
            Some(expected) if *expected != hash => Err(format!("its {name} differs from the baseline's")),
            _ => Ok(Self { path: self.path.clone(), expected: Some(hash) }),
        }
    }
}
