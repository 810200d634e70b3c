//! Telling a disk that is full from a program that only says so.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::{excerpt, regex};

/// A program that ran out of room has often removed what it wrote, so a full disk may have this much left.
const LITTLE_ROOM: u64 = 64 << 20;
const FEW_FILES: u64 = 16;
const MOST_NAMED: usize = 32;

/// Fails if a program's `output` complains of a full disk and one is full: that of `folder`, of a path in the
/// complaint, or of the current, the temporary or the cache folder.
pub(crate) fn check_complaint(output: &str, folder: Option<&Path>) -> Result<()> {
    let complaint = regex!("No space left on device|Disk quota exceeded");
    let Some(line) = output.lines().find(|line| complaint.is_match(line)) else { return Ok(()) };
    // A path may have spaces, so it is tried both with them and up to the first.
    let named = [regex!(r#"[^\s'"`‘’:]+"#), regex!(r#"[^\s'"`‘’:][^'"`‘’:]*"#)]
        .into_iter()
        .flat_map(|path| path.find_iter(line).filter(|path| path.as_str().contains('/')).take(MOST_NAMED))
        .map(|path| PathBuf::from(path.as_str()));
    let usual = [files::current_folder().ok(), Some(std::env::temp_dir()), files::cache_folder().ok()];
    let mut places = folder.map(PathBuf::from).into_iter().chain(named).chain(usual.into_iter().flatten());
    let full = places.find_map(|place| {
        place.ancestors().find(|folder| folder.is_dir()).filter(|folder| is_full(folder)).map(PathBuf::from)
    });
    full.map_or(Ok(()), |folder| {
        let place = format!("it is the one that holds {}", folder.display());
        Err(Error::failed("a disk is full").note(excerpt(line.trim())).note(place))
    })
}

fn is_full(folder: &Path) -> bool {
    let Ok(disk) = statvfs(folder) else { return false };
    if disk.f_blocks == 0 || disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return false;
    }
    let [room, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    let enough = LITTLE_ROOM.min(size / 4);
    // A quota shows only when something is written.
    let write = || {
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(&vec![1; enough.min(1 << 20) as usize]).and_then(|()| file.sync_data())
    };
    room < enough
        || disk.f_files > 0 && disk.f_favail < FEW_FILES
        || write()
            .is_err_and(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
