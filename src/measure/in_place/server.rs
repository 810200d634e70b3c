//! The replay server: a process of ours that launches a kernel with no program around it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::MeasureError;
use super::channel::Channel;
use crate::compile::Builder;
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::embedded;
use crate::target::Arch;

/// All that it takes to start one.
#[derive(Clone)]
pub(crate) struct ReplayServer {
    pub(super) timeout: Duration,
    pub(super) cancel: CancelToken,
    folder: Arc<TempDir>,
}

impl ReplayServer {
    pub fn new(builder: &Builder, timeout: Duration, cancel: &CancelToken) -> Result<Self> {
        Ok(Self { timeout, cancel: cancel.clone(), folder: Arc::new(builder.scratch_folder()?) })
    }

    /// The cubin of the kernels that compare outputs.
    pub fn helpers(&self) -> PathBuf {
        self.folder.path().join("helpers.cubin")
    }

    /// A server can start before this, and is then told to load them.
    pub fn build_helpers(&self, builder: &Builder, arch: Arch) -> Result<()> {
        let source = self.helpers().with_extension("cu");
        files::write(&source, include_str!("server/helpers.cu"))?;
        let unbuilt = Error::failed("the kernels that compare outputs do not build");
        let built = builder.compile_own_kernels(&source, &self.helpers(), arch, &self.cancel);
        built.map_err(|failure| failure.fatal(|invalid| unbuilt.note(invalid.parts().1)))
    }

    /// `reserved` has the start and the size of each range of addresses that it is to hold.
    pub(super) fn start(&self, reserved: &[[u64; 2]]) -> Result<Channel, MeasureError> {
        let mut command = Command::new(embedded!("warptune-server")?);
        command.args(reserved.as_flattened().iter().map(u64::to_string));
        Channel::start(command, self.timeout, &self.cancel)
    }
}
