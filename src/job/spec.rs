//! A job as the user gave it, in code or in a file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{DataType, Generator};
use crate::space::{Portable, Value};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobSpec {
    /// The job file, if it came from one.
    pub file: Option<PathBuf>,
    pub source: PathBuf,
    pub kernel: String,
    pub constants: Vec<(String, Value)>,
    pub arguments: Vec<ArgumentSpec>,
    pub grid: Vec<Value>,
    pub block: Vec<Value>,
    pub shared_memory: Option<Value>,
    pub space: Portable,
    pub defaults: Vec<(String, Value)>,
    /// Its `rtol` and `atol`.
    pub tolerance: Option<[f64; 2]>,
    pub includes: Vec<PathBuf>,
    pub options: Vec<String>,
    /// What an input becomes if the baseline writes it. With none, that is an error.
    pub undeclared: Option<Role>,
    /// With one, `source` is the baseline's PTX.
    #[serde(skip)]
    pub generator: Option<Generator>,
}

impl JobSpec {
    /// Whether, with no `tolerance`, each float may differ by what rounding explains in its type. That goes with outputs
    /// that need no declaring, as in a job of Python's.
    pub fn allows_rounding(&self) -> bool {
        self.undeclared.is_some()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ArgumentSpec {
    pub name: String,
    pub kind: DataType,
    pub is_buffer: bool,
    /// Only a buffer from a file can go without.
    pub count: Option<Value>,
    pub contents: Contents,
    pub role: Role,
    pub reference: Option<PathBuf>,
    pub is_symbol: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Contents {
    Constant(Value),
    Random([Value; 2]),
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Input,
    Output,
    Scratch,
}

impl JobSpec {
    /// The .npy files that it names.
    pub fn arrays(&self) -> impl Iterator<Item = &PathBuf> {
        self.arguments.iter().flat_map(|argument| {
            let file = if let Contents::File(path) = &argument.contents { Some(path) } else { None };
            argument.reference.iter().chain(file)
        })
    }
}
