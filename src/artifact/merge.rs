//! Making one file of several blobs.

use std::path::{Path, PathBuf};

use super::Blob;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::sys::files;

/// Each blob comes before those that are earlier in the list. `output` has to be new, or one of them.
pub(crate) fn merge(blobs: &[PathBuf], output: &Path, log: &Log<'_>) -> Result<Blob> {
    if output.exists() && !blobs.iter().any(|blob| blob.canonicalize().ok() == output.canonicalize().ok()) {
        let error = Error::input(format!("the result would replace {}", output.display()));
        return Err(error.note("name it among the blobs too, or name another file with -o"));
    }
    let (mut merged, mut texts, mut inputs) = (Blob::default(), 0, Vec::new());
    for path in blobs {
        let blob = Blob::read(path)?;
        texts += usize::from(
            !Blob::resembles(&files::read(path)?) && blob.winners().iter().all(|it| it.code.is_none()),
        );
        inputs.push(blob.clone());
        // That of a run which found no gain adds nothing.
        merged = if blob.has_more_than(&Blob::default()) { blob.merged_over(merged) } else { merged };
    }
    let winners = || inputs.iter().flat_map(Blob::winners);
    let has_code = winners().any(|winner| winner.code.is_some());
    if has_code && winners().any(|winner| winner.code.is_none()) {
        return Err(Error::input(
            "the text form of a blob has no code, so it cannot be merged with a blob that has",
        ));
    } else if !merged.fits_in_a_file() {
        return Err(Error::input("the result would be larger than a blob may be"));
    }
    for (path, _) in blobs.iter().zip(&inputs).filter(|(_, blob)| blob.has_more_than(&merged)) {
        log.warn(format!("some of {} gives way to a later blob, since a build takes one list of controls for each GPU, and a launch one winner", path.display()));
    }
    files::write_atomically(
        output,
        &if texts == blobs.len() { merged.to_text().into() } else { merged.to_bytes() },
    )
    .map(|()| merged)
}
