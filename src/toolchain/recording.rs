//! How the wrappers tell the tuner what a user's own build compiles.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::build::files_ending;
use super::unit::is_source;
use super::{Arguments, Toolkit, Unit};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::files;

/// Names the folder in which each wrapper leaves an [`Invocation`].
pub(crate) const RECORD_VARIABLE: &str = "WARPTUNE_RECORD";

/// One call of a wrapper that compiled something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(super) tool: Tool,
    pub(super) nvcc: PathBuf,
    folder: PathBuf,
    words: Vec<String>,
    /// Our copy of the input of ptxas, which a JIT compiler removes at once.
    ptx: Option<PathBuf>,
}

impl Invocation {
    /// Leaves a record in `records`, unless the call only asks a question or preprocesses.
    pub fn record(records: &Path, toolkit: &Toolkit, arguments: &Arguments) -> Result<()> {
        let arguments = arguments.clone().expanded();
        let makes_nothing = arguments.tool() == Tool::Nvcc
            && arguments
                .find(&[
                    "E",
                    "preprocess",
                    "M",
                    "MM",
                    "generate-dependencies",
                    "generate-nonsystem-dependencies",
                    "dryrun",
                ])
                .is_some();
        let Some(input) = arguments.inputs().next().filter(|_| !makes_nothing) else { return Ok(()) };
        let mut ptx = None;
        if arguments.tool() == Tool::Ptxas {
            let text = files::read(Path::new(input))?;
            let copy = ptx.insert(records.join(format!("{}.ptx", &blake3::hash(&text).to_hex()[..16])));
            files::write_atomically(copy, &text)?;
        }
        let invocation = Self {
            tool: arguments.tool(),
            nvcc: toolkit.path().into(),
            folder: files::current_folder()?,
            words: arguments.words(),
            ptx,
        };
        let json = serde_json::to_vec(&invocation)
            .map_err(|cause| Error::failed(format!("cannot record a compile: {cause}")))?;
        files::write_atomically(&records.join(format!("{}.json", blake3::hash(&json))), &json)
    }

    /// Takes every record out of `records`, in an order that does not depend on the build's.
    pub(super) fn collect(records: &Path) -> Result<Vec<Self>> {
        let mut invocations = Vec::new();
        for path in files_ending(records, ".json") {
            invocations.push(
                serde_json::from_slice::<Self>(&files::read(&path)?)
                    .map_err(|cause| Error::failed(format!("cannot read a compile's record: {cause}")))?,
            );
            let _ = fs::remove_file(path);
        }
        invocations.sort_by(|a, b| (&a.ptx, &a.folder, &a.words).cmp(&(&b.ptx, &b.folder, &b.words)));
        Ok(invocations)
    }

    fn arguments(&self) -> Arguments {
        Arguments::parse(self.tool, &self.words)
    }

    /// What it compiled. A build system's own probes are gone by now, and so are left out.
    pub(super) fn units(&self) -> Vec<Unit> {
        let arguments = self.arguments();
        let mut options = arguments.clone();
        options.keep_only_options();
        let unit = |source: String| Unit {
            folder: self.folder.clone(),
            source,
            options: options.clone(),
            is_generated: self.ptx.is_some(),
        };
        if let Some(ptx) = &self.ptx {
            return vec![Unit { folder: files::folder_of(ptx).into(), ..unit(ptx.display().to_string()) }];
        }
        let is_probe =
            |source: &str| source.contains("CMakeCUDACompiler") || !self.folder.join(source).is_file();
        let has_language = arguments.find(&["x"]).is_some();
        arguments
            .inputs()
            .filter(|input| (has_language || is_source(input)) && !is_probe(input))
            .map(|source| unit(source.into()))
            .collect()
    }

    /// The files that it made.
    pub(super) fn outputs(&self) -> Vec<PathBuf> {
        let arguments = self.arguments();
        let folder = self.folder.join(arguments.values(&["odir", "output-directory"]).last().unwrap_or(""));
        if let Some(named) = arguments.values(&["o", "output-file"]).last() {
            return vec![folder.join(named)];
        }
        if self.tool == Tool::Ptxas || arguments.builds_program() {
            return vec![folder.join(if self.tool == Tool::Ptxas { "elf.o" } else { "a.out" })];
        }
        let ending = ["ptx", "cubin", "fatbin"]
            .into_iter()
            .find(|mode| arguments.find(&[mode]).is_some())
            .unwrap_or("o");
        arguments
            .inputs()
            .filter(|input| is_source(input))
            .map(|source| folder.join(super::unit::file_name(source)).with_extension(ending))
            .collect()
    }
}
