//! One GPU times one thing at a time, across threads and across processes.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::Gpu;
use crate::cancel::CancelToken;
use crate::error::{Error, Result};
use crate::files;
use crate::turns::Turns;

pub(crate) struct GpuLock {
    threads: Turns,
    /// Shared with other processes. With no GPU there is nothing to share.
    file: Option<File>,
}

impl GpuLock {
    pub fn new(gpu: Option<&Gpu>) -> Result<Self> {
        let open = |gpu: &Gpu| {
            // Not TMPDIR, which differs between the users and jobs that share a GPU.
            let path = PathBuf::from(format!("/tmp/warptune-gpu-{}.lock", gpu.uuid));
            if let Ok(created) = File::create_new(&path) {
                let _ = created.set_permissions(Permissions::from_mode(0o644));
            }
            File::open(&path).map_err(|cause| Error::unwritable(&path, &cause))
        };
        Ok(Self { threads: Turns::new(1), file: gpu.map(open).transpose()? })
    }

    /// Runs `work` with the GPU to itself. `on_wait` is called if another process has it.
    pub fn with<T>(
        &self,
        ticket: usize,
        cancel: &CancelToken,
        on_wait: impl FnOnce(),
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _turn = self.threads.wait(ticket);
        let _across_processes =
            self.file.as_ref().map(|file| files::lock(file, cancel, on_wait)).transpose()?;
        work()
    }
}
