//! Small programs that are part of this library, and run from memory.
//!
//! A library cannot start another copy of itself, and the temporary folder may forbid running a file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{Error, Result};

pub(crate) struct Embedded {
    name: &'static str,
    bytes: &'static [u8],
    file: OnceLock<io::Result<File>>,
}

/// The program that build.rs makes under this name.
macro_rules! embedded {
    ($name:literal) => {{
        static PROGRAM: $crate::sys::process::Embedded =
            $crate::sys::process::Embedded::new($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)));
        PROGRAM.path()
    }};
}
pub(crate) use embedded;

impl Embedded {
    pub const fn new(name: &'static str, bytes: &'static [u8]) -> Self {
        Self { name, bytes, file: OnceLock::new() }
    }

    /// A path by which this process can run it.
    pub fn path(&self) -> Result<PathBuf> {
        let create = || {
            // Kernels before 6.3 refuse the flag that later ones may insist on.
            let memory = memfd_create(self.name, MemfdFlags::CLOEXEC | MemfdFlags::EXEC)
                .or_else(|_| memfd_create(self.name, MemfdFlags::CLOEXEC))?;
            let mut file = File::from(memory);
            file.write_all(self.bytes).map(|()| file)
        };
        match self.file.get_or_init(create) {
            Ok(file) => Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into()),
            Err(cause) => Err(Error::failed(format!("cannot put {} in memory: {cause}", self.name))),
        }
    }
}
