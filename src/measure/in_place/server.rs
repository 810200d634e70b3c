//! The replay server: a process of ours that launches a kernel with no program around it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::ProbedProgram;
use crate::compile::Builder;
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::embedded;
use crate::target::Arch;

/// All that it takes to start one.
#[derive(Clone)]
pub(crate) struct ReplayServer {
    pub(super) target: ProbedProgram,
    folder: Arc<TempDir>,
}

impl ReplayServer {
    pub fn new(builder: &Builder, timeout: Duration, cancel: &CancelToken) -> Result<Self> {
        let folder = Arc::new(builder.scratch_folder()?);
        let (executable, helpers) = (embedded!("warptune-launcher")?, folder.path().join("helpers.cubin"));
        let target = ProbedProgram {
            executable,
            helpers,
            arguments: Vec::new(),
            timeout,
            cancel: cancel.clone(),
            starts: Default::default(),
        };
        Ok(Self { target, folder })
    }

    /// Builds the kernels that compare outputs. A server can start before that, and is then told to load them.
    pub fn build_helpers(&self, builder: &Builder, arch: Arch) -> Result<()> {
        let source: PathBuf = self.folder.path().join("helpers.cu");
        files::write(&source, super::probe::HELPERS)?;
        let unbuilt = Error::failed("the kernels that compare outputs do not build");
        let built = builder.compile_own_kernels(&source, &self.target.helpers, arch, &self.target.cancel);
        built.map_err(|failure| failure.fatal(|invalid| unbuilt.note(invalid.parts().1)))
    }
}
