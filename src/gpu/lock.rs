//! One GPU times one thing at a time, across processes.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use super::Gpu;
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

/// A process that finds another waiting holds back for this long, in which that one looks several times.
const RIGHT_OF_WAY: Duration = Duration::from_millis(20);

pub(super) struct GpuLock {
    gpu: File,
    /// Those that wait hold it together. Without that, one that times without a pause would keep the GPU.
    /// It bars nobody, since one that waits may have been suspended.
    waiting: File,
}

impl GpuLock {
    pub fn of(gpu: &Gpu) -> Result<Self> {
        // Not TMPDIR, which differs between the users and jobs that share a GPU.
        Self::open(format!("/tmp/warptune-gpu-{}", gpu.uuid).as_ref())
    }

    fn open(stem: &Path) -> Result<Self> {
        let open = |extension: &str| {
            let path = stem.with_extension(extension);
            if let Ok(created) = File::create_new(&path) {
                let _ = created.set_permissions(Permissions::from_mode(0o644));
            }
            File::open(&path).map_err(|cause| Error::unwritable(&path, &cause))
        };
        Ok(Self { gpu: open("lock")?, waiting: open("waiting")? })
    }

    /// `on_wait` is called for as long as another process has it.
    pub fn lock(&self, cancel: &CancelToken, on_wait: impl Fn()) -> Result<files::Lock<'_>> {
        match self.waiting.try_lock() {
            Err(TryLockError::WouldBlock) => thread::sleep(RIGHT_OF_WAY),
            _ => drop(self.waiting.unlock()),
        }
        let lock = files::lock(&self.gpu, cancel, || {
            let _ = self.waiting.try_lock_shared();
            on_wait();
        });
        let _ = self.waiting.unlock();
        lock
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn one_that_never_pauses_still_takes_turns_and_a_suspended_one_stops_nobody() {
        let (folder, cancel) = (tempfile::tempdir().unwrap(), CancelToken::new());
        let [greedy, other] = [(); 2].map(|()| GpuLock::open(&folder.path().join("gpu")).unwrap());
        let (turns, most) = (AtomicUsize::new(0), 200);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !cancel.is_cancelled() && turns.fetch_add(1, Ordering::SeqCst) < most {
                    let _lock = greedy.lock(&CancelToken::new(), || {}).unwrap();
                    thread::sleep(Duration::from_millis(20));
                }
            });
            for _ in 0..10 {
                let before = turns.load(Ordering::SeqCst);
                while turns.load(Ordering::SeqCst) < most.min(before + 2) {
                    thread::sleep(Duration::from_millis(1));
                }
                drop(other.lock(&cancel, || {}).unwrap());
            }
            cancel.cancel();
        });
        assert!(turns.into_inner() < most);

        other.waiting.lock_shared().unwrap();
        greedy.lock(&CancelToken::new(), || panic!("the GPU is free")).unwrap();
    }
}
