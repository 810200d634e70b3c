//! Compiled kernels, ready for the driver.

use std::fmt;

use crate::diagnostic::Diagnostic;
use crate::error::Result;
use crate::ptx::find_kernel;

/// What [`Jit`](super::Jit) makes: a cubin or PTX, and the names of its kernels.
#[derive(Clone)]
pub struct Module {
    pub(super) bytes: Vec<u8>,
    pub(super) is_ptx: bool,
    pub(super) kernels: Vec<String>,
    pub(super) instances: Vec<String>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) was_cached: bool,
}

impl Module {
    /// What `cuModuleLoadData` takes, and cudarc's `Ptx::from_binary`. PTX ends in a zero byte.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The text, if [PTX was asked for](super::Jit::ptx).
    pub fn ptx(&self) -> Option<&str> {
        str::from_utf8(self.bytes.strip_suffix(&[0]).filter(|_| self.is_ptx)?).ok()
    }

    /// The name by which the driver knows a kernel, so that it need not be `extern "C"`. Give its name in
    /// the source, with its template arguments if it has several instances.
    pub fn kernel(&self, name: &str) -> Result<&str> {
        let is_instance = self.instances.iter().any(|instance| instance == name);
        find_kernel(self.kernels.iter().map(String::as_str), name, is_instance)
    }

    /// The compiler's, and one for each control of the blob that was not applied.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// Whether it came from the cache, with no compiler run.
    pub fn was_cached(&self) -> bool {
        self.was_cached
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("kernels", &self.kernels).finish_non_exhaustive()
    }
}
