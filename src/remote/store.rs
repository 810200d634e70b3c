//! A worker's own folder: the files that it was sent, and its copy of the client's tree.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::protocol::{Placed, from_base64, misunderstood};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::excerpt;

pub(super) struct Store {
    folder: PathBuf,
    /// The file that is coming in, and its hash so far.
    coming: Option<(File, blake3::Hasher)>,
    placed: Vec<Placed>,
}

impl Store {
    pub fn new(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(|cause| Error::unwritable(folder, &cause))?;
        files::create_folder(&folder.join("sent"))?;
        Ok(Self { folder, coming: None, placed: Vec::new() })
    }

    /// What stands for the client's `/`.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub fn add_part(&mut self, hash: &str, base64: &str, is_last: bool) -> Result<()> {
        let (partial, whole, bytes) = (self.folder.join("coming"), self.sent(hash)?, from_base64(base64)?);
        let unwritable = |cause| Error::unwritable(&partial, &cause);
        let start = || File::create(&partial).map(|file| (file, blake3::Hasher::new()));
        let (mut file, mut hasher) = self.coming.take().map_or_else(start, Ok).map_err(unwritable)?;
        file.write_all(&bytes).map_err(unwritable)?;
        hasher.update(&bytes);
        if !is_last {
            self.coming = Some((file, hasher));
            return Ok(());
        }
        if !whole.ends_with(hasher.finalize().to_string()) {
            return Err(Error::failed(
                "a file does not have the hash that it was sent under: it changed meanwhile, or on its way",
            ));
        }
        fs::rename(&partial, whole).map_err(unwritable)
    }

    /// Each is a copy, since a program may write to it. Gives the folder to work in.
    pub fn place(&mut self, files: Vec<Placed>, folders: &[String], folder: &str) -> Result<PathBuf> {
        for path in folders.iter().map(String::as_str).chain([folder]) {
            files::create_folder(&self.inside(path)?)?;
        }
        for Placed { path, hash, is_program } in files.iter().filter(|file| !self.placed.contains(file)) {
            let (target, draft) = (self.inside(path)?, self.folder.join("draft"));
            files::create_folder(files::folder_of(&target))?;
            let mode = Permissions::from_mode(if *is_program { 0o755 } else { 0o644 });
            fs::copy(self.sent(hash)?, &draft)
                .and_then(|_| fs::set_permissions(&draft, mode))
                .and_then(|()| fs::rename(&draft, &target))
                .map_err(|cause| Error::unwritable(&target, &cause))?;
        }
        self.placed = files;
        self.inside(folder)
    }

    fn sent(&self, hash: &str) -> Result<PathBuf> {
        let hash = blake3::Hash::from_hex(hash).map_err(|cause| misunderstood(&cause))?;
        Ok(self.folder.join("sent").join(hash.to_string()))
    }

    /// Nothing is sent as a link, but a program that has run here may have made one.
    fn inside(&self, path: &str) -> Result<PathBuf> {
        let full = self.root().join(path);
        let is_plain = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let nearest = full.ancestors().find_map(|part| part.canonicalize().ok());
        if is_plain && nearest.is_some_and(|real| real.starts_with(&self.folder)) {
            return Ok(full);
        }
        Err(Error::input(format!("the path {} leads out of the worker's folder", excerpt(path))))
    }
}
