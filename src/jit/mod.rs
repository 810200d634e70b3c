//! Loading a .cu file at run time, as an application would a shader.

mod compile;
mod module;

use std::path::PathBuf;
use std::time::Duration;

use crate::artifact::Blob;
use crate::target::Arch;
pub use module::Module;

/// Compiles a file of kernels when it is asked to, through a cache on disk. It uses NVRTC where that is
/// installed and takes the file, and otherwise nvcc.
///
/// ```no_run
/// use cudarc::{driver::CudaContext, nvrtc::Ptx};
///
/// let module = warptune::Jit::new("blur.cu").define("RADIUS", 3).compile()?;
/// let loaded = CudaContext::new(0)?.load_module(Ptx::from_binary(module.bytes().to_vec()))?;
/// let blur = loaded.load_function(module.kernel("blur")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Jit {
    source: PathBuf,
    arch: Option<Arch>,
    includes: Vec<PathBuf>,
    defines: Vec<String>,
    options: Vec<String>,
    instances: Vec<String>,
    blob: Blob,
    is_ptx: bool,
    timeout: Duration,
    /// A hash of the files and the settings, as the last reload saw them.
    seen: Option<blake3::Hash>,
}

impl Jit {
    /// Starts from the path of a .cu file, which is not read yet.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            arch: None,
            includes: Vec::new(),
            defines: Vec::new(),
            options: Vec::new(),
            instances: Vec::new(),
            blob: Blob::default(),
            is_ptx: false,
            timeout: Duration::from_secs(120),
            seen: None,
        }
    }

    /// Compiles for this architecture, in place of the first GPU's. No driver is needed then.
    pub fn arch(self, arch: Arch) -> Self {
        Self { arch: Some(arch), ..self }
    }

    /// Adds a folder of headers.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.includes.push(folder.into());
        self
    }

    /// Defines a macro, unless the [`blob`](Self::blob) does.
    pub fn define(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.defines.push(format!("{name}={value}"));
        self
    }

    /// Adds options as nvcc spells them, such as `--use_fast_math`.
    pub fn options(mut self, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// Has a kernel template compiled with these arguments, as in `blur<float, 3>`.
    pub fn instantiate(mut self, kernel: impl Into<String>) -> Self {
        self.instances.push(kernel.into());
        self
    }

    /// Applies what a tuning run found. A loop, kernel or load that an edit has removed gets a
    /// [warning](Module::warnings), and the rest still applies.
    pub fn blob(self, blob: Blob) -> Self {
        Self { blob, ..self }
    }

    /// Gives PTX for the driver to compile, in place of a cubin. That loses the options of ptxas.
    pub fn ptx(self) -> Self {
        Self { is_ptx: true, ..self }
    }

    /// Stops a compile that takes longer than this, in place of two minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
