//! Job files. docs/jobs.md defines them.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::DataType;
use super::spec::{ArgumentSpec, Contents, JobSpec, Role};
use crate::error::{Error, Result};
use crate::space::{Members, Portable, SpaceBuilder, Value, read_json};

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with \"source\", \"kernel\", \"arguments\", \"grid\" and \"block\""
)]
struct JobFile {
    source: PathBuf,
    kernel: String,
    #[serde(default)]
    constants: IndexMap<String, Value>,
    arguments: Vec<Entry>,
    grid: Sizes,
    block: Sizes,
    shared_memory: Option<Value>,
    #[serde(default)]
    parameters: Members,
    #[serde(default)]
    constraints: Vec<String>,
    #[serde(default)]
    defaults: IndexMap<String, Value>,
    rtol: Option<f64>,
    atol: Option<f64>,
    #[serde(default)]
    includes: Vec<PathBuf>,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a size, or a list of up to three")]
enum Sizes {
    Several(Vec<Value>),
    One(Value),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true, or a range such as [-1, 1]")]
enum Random {
    Usual(bool),
    Between([Value; 2]),
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an argument such as {\"name\": \"x\", \"type\": \"f32\", \"count\": 1024}"
)]
struct Entry {
    name: String,
    #[serde(rename = "type")]
    kind: DataType,
    count: Option<Value>,
    value: Option<Value>,
    random: Option<Random>,
    file: Option<PathBuf>,
    #[serde(default)]
    output: bool,
    reference: Option<PathBuf>,
    #[serde(default)]
    scratch: bool,
    #[serde(default)]
    symbol: bool,
}

impl Entry {
    fn into_argument(self, folder: &Path) -> Result<ArgumentSpec> {
        let refuse = |what: &str| Err(Error::input(format!("the argument {} {what}", self.name)));
        let range = match self.random {
            Some(Random::Between(ends)) => Some(ends),
            Some(Random::Usual(true)) => {
                Some([0, if self.kind.fraction_bits() > 0 { 1 } else { 100 }].map(Value::from))
            }
            _ => None,
        };
        let is_buffer = self.count.is_some() || self.file.is_some();
        let contents = match (self.value, range, self.file) {
            (None, None, None) if !is_buffer && self.reference.is_none() => {
                return refuse(r#"needs a "value", or as a buffer, a "count" or a "file""#);
            }
            (None, Some(_), None) if !is_buffer => return refuse(r#"is random, so it needs a "count""#),
            (value, None, None) => Contents::Constant(value.unwrap_or(0.into())),
            (None, Some(ends), None) => Contents::Random(ends),
            (None, None, Some(file)) => Contents::File(folder.join(file)),
            _ => return refuse(r#"can have only one of "value", "random" and "file""#),
        };
        let role = match (self.output || self.reference.is_some(), self.scratch) {
            (true, true) => return refuse("cannot be both an output and scratch"),
            (true, _) => Role::Output,
            (_, true) => Role::Scratch,
            _ => Role::Input,
        };
        let (is_buffer, reference) =
            (is_buffer || self.reference.is_some(), self.reference.map(|file| folder.join(file)));
        let Self { name, kind, count, symbol: is_symbol, .. } = self;
        Ok(ArgumentSpec { name, kind, is_buffer, count, contents, role, reference, is_symbol })
    }
}

impl From<Sizes> for Vec<Value> {
    fn from(sizes: Sizes) -> Self {
        match sizes {
            Sizes::Several(sizes) => sizes,
            Sizes::One(size) => vec![size],
        }
    }
}

pub(super) fn read(path: &Path) -> Result<JobSpec> {
    let file: JobFile = read_json(path, "job").map_err(|error| match SpaceBuilder::from_file(path) {
        Ok(_) => error.note("it is a space file, which goes after --space"),
        Err(_) => error,
    })?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let arguments = file.arguments.into_iter().map(|entry| entry.into_argument(folder));
    Ok(JobSpec {
        file: Some(path.into()),
        source: folder.join(file.source),
        kernel: file.kernel,
        constants: file.constants.into_iter().collect(),
        arguments: arguments.collect::<Result<_>>().map_err(|error| error.at(path.display()))?,
        grid: file.grid.into(),
        block: file.block.into(),
        shared_memory: file.shared_memory,
        space: Portable(file.parameters.into_builder(file.constraints, path)?),
        defaults: file.defaults.into_iter().collect(),
        tolerance: file.rtol.or(file.atol).map(|_| [file.rtol, file.atol].map(Option::unwrap_or_default)),
        includes: file.includes.iter().map(|include| folder.join(include)).collect(),
        options: file.options,
        ..JobSpec::default()
    })
}
