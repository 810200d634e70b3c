//! One source, and how it is compiled.

use std::path::{Path, PathBuf};

use super::Arguments;

#[derive(Clone, Debug)]
pub(crate) struct Unit {
    /// What `source` and `options` are relative to.
    pub folder: PathBuf,
    pub source: String,
    /// With no input, output or mode among them.
    pub options: Arguments,
    /// Whether the source is our copy of PTX that a program generated as it ran.
    pub is_generated: bool,
}

impl Unit {
    pub fn generated(folder: &Path, ptx: &Path, options: Arguments) -> Self {
        Self { folder: folder.into(), source: ptx.display().to_string(), options, is_generated: true }
    }

    /// Has ptxas assemble only the kernels of these mangled names, if there are any. It is for generated PTX.
    pub fn keep_only_kernels<'a>(&mut self, kernels: impl IntoIterator<Item = &'a str>) {
        let kernels = Vec::from_iter(std::collections::BTreeSet::from_iter(kernels));
        if !kernels.is_empty() {
            self.options.take(&["e", "entry"]);
            self.options.extend([format!("--entry={}", kernels.join(","))]);
        }
    }

    pub fn is_ptx(&self) -> bool {
        self.source.ends_with(".ptx")
    }

    /// Whether it can hold device code.
    pub fn is_cuda(&self) -> bool {
        let language = self.options.value(&["x"]);
        self.is_ptx() || language.map_or(self.source.ends_with(".cu"), |language| language == "cu")
    }

    /// The name by which a blob says that a site must be found in this source.
    pub fn name(&self) -> Option<String> {
        (!self.is_generated).then(|| file_name(&self.source))
    }
}

pub(super) fn file_name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into_owned()
}
