//! The outputs of build steps, stored by a hash of everything that went into them.
//!
//! An entry is one file, written and then renamed, with a checksum. So any number of processes can
//! share the folder with no lock, and an entry that is damaged or just evicted is only a miss.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use bytesize::ByteSize;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::sys::files;

const DEFAULT_LIMIT: ByteSize = ByteSize::gib(1);
/// The folder is measured each time this process has added a tenth of the limit, and then cut back
/// far enough for the next tenth to fit.
const TRIM_SHARE: u64 = 10;

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
    added_since_trim: AtomicU64,
    /// A lock for each key that a thread of this process is working on.
    busy: Mutex<HashMap<blake3::Hash, Weak<Mutex<()>>>>,
}

impl Cache {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, added_since_trim: AtomicU64::new(limit), busy: Mutex::default() }
    }

    /// The size that the user allows a cache.
    pub fn limit() -> Result<u64> {
        let Some(text) = env::var("WARPTUNE_CACHE_SIZE").ok().filter(|text| !text.is_empty()) else {
            return Ok(DEFAULT_LIMIT.as_u64());
        };
        text.parse().map(|size: ByteSize| size.as_u64()).map_err(|_| {
            Error::input(format!("WARPTUNE_CACHE_SIZE is {text:?}; write a size such as 500MB or 4GiB"))
        })
    }

    /// The cache that lasts from run to run, if its folder can be written.
    pub fn lasting(limit: u64) -> Option<Self> {
        let folder = files::cache_folder().ok()?.join("builds");
        (fs::create_dir_all(&folder).is_ok() && tempfile::tempfile_in(&folder).is_ok())
            .then(|| Self::new(folder, limit))
    }

    /// A lock that threads with the same key share, so that only the first does the work.
    pub fn turn_for(&self, key: blake3::Hash) -> Arc<Mutex<()>> {
        let mut busy = self.busy.lock();
        busy.retain(|_, turn| turn.strong_count() > 0);
        let turn = busy.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        busy.insert(key, Arc::downgrade(&turn));
        turn
    }

    pub fn get(&self, key: blake3::Hash) -> Option<Vec<Vec<u8>>> {
        let path = self.folder.join(key.to_hex().as_str());
        let bytes = fs::read(&path).ok()?;
        let (mut rest, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        if blake3::hash(rest) != *checksum {
            return None;
        }
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        let mut parts = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk() {
            let (part, after) = after.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            parts.push(part.to_vec());
            rest = after;
        }
        Some(parts)
    }

    /// Stores an entry if it can. A build does not fail for want of a cache.
    pub fn put(&self, key: blake3::Hash, parts: &[Vec<u8>]) {
        let mut entry = Vec::new();
        for part in parts {
            entry.extend((part.len() as u64).to_le_bytes());
            entry.extend(part);
        }
        entry.extend(blake3::hash(&entry).as_bytes());
        let write = || -> io::Result<File> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&entry)?;
            Ok(file.persist(self.folder.join(key.to_hex().as_str()))?)
        };
        let size = entry.len() as u64;
        let added = || self.added_since_trim.fetch_add(size, Ordering::Relaxed).saturating_add(size);
        if size <= self.limit && write().is_ok() && added() > self.limit / TRIM_SHARE {
            self.added_since_trim.store(0, Ordering::Relaxed);
            self.trim();
        }
    }

    /// Removes the entries that were used longest ago.
    fn trim(&self) {
        let describe = |entry: fs::DirEntry| {
            entry.metadata().ok().and_then(|about| Some((about.modified().ok()?, about.len(), entry.path())))
        };
        let mut entries: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect();
        entries.sort();
        let mut kept = 0;
        for (_, size, path) in entries.into_iter().rev() {
            kept += size;
            if kept > self.limit - self.limit / TRIM_SHARE {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    fn key(number: u8) -> blake3::Hash {
        blake3::hash(&[number])
    }

    #[test]
    fn the_limit_holds_and_what_is_in_use_stays() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into(), 10_000);
        for number in 0..40 {
            cache.put(key(number), &[vec![number; 700], Vec::new()]);
            thread::sleep(Duration::from_millis(5));
            assert_eq!(cache.get(key(0)), Some(vec![vec![0; 700], Vec::new()]));
            let sizes = fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
            assert!(sizes.sum::<u64>() <= 10_000);
        }
        assert!(cache.get(key(1)).is_none() && cache.get(key(39)).is_some());
    }

    #[test]
    fn a_damaged_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into(), 10_000);
        cache.put(key(0), &[vec![7; 100]]);
        let entry = folder.path().join(key(0).to_hex().as_str());
        File::options().write(true).open(entry).unwrap().set_len(90).unwrap();
        assert_eq!(cache.get(key(0)), None);
    }

    #[test]
    fn caches_that_share_a_folder_never_see_half_an_entry() {
        let folder = tempfile::tempdir().unwrap();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let cache = Cache::new(folder.path().into(), 200_000);
                    for number in (0..20).cycle().take(300) {
                        let entry = vec![vec![number; 30_000]];
                        assert!(cache.get(key(number)).is_none_or(|found| found == entry));
                        cache.put(key(number), &entry);
                    }
                });
            }
        });
    }
}
