//! What a client and a worker say to each other: one JSON object a line. docs/formats.md defines it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Cause, Error, ErrorKind, Result};
use crate::search::{Failure, Invalid};

/// How often each end shows that it is alive.
pub(super) const BEAT: Duration = Duration::from_secs(1);
/// A request with a space of two million values is the longest.
pub(super) const MOST_LINE_BYTES: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToWorker {
    /// A worker that hears nothing for long exits.
    Alive {},
    /// The next part of a file.
    Part { hash: String, base64: String, is_last: bool },
    /// Puts files that were sent at their paths, and makes `folder` the current one.
    Place { files: Vec<Placed>, folders: Vec<String>, folder: String, is_shared: bool },
    /// Starts a task, which ends with one `Done` of this `id`.
    Call { id: u64, kind: String, task: Value },
    /// Asks a call to wind up.
    Cancel { id: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FromWorker {
    /// Its first message.
    Hello(Hello),
    /// It is busy if any call has moved since the last of these.
    Alive { is_busy: bool },
    /// The files are in their places.
    Placed {},
    /// From a call that is still going, or with no `id`, from work that calls share.
    News { id: Option<u64>, news: Value },
    /// The end of a call.
    Done { id: u64, result: Result<Value, Fault> },
    /// It cannot go on, and exits.
    Fatal(Fault),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Placed {
    /// From the root of the worker's copy of the client's files.
    pub path: String,
    pub hash: String,
    pub is_program: bool,
}

/// What a worker has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub identity: String,
    pub host: String,
    /// Its name and its architecture.
    pub gpu: Option<String>,
    /// How many such GPUs its machine has.
    pub gpus: usize,
    pub driver: Option<String>,
    pub toolkit: Option<String>,
    pub cores: usize,
}

/// A [`Failure`] on its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fault {
    Invalid(Invalid),
    Input(String),
    Failed(String),
    Unfit(String),
    Interrupted,
}

impl Fault {
    pub fn of(failure: impl Into<Failure>) -> Self {
        match failure.into() {
            Failure::Invalid(invalid) => Self::Invalid(invalid),
            Failure::Error(error) => match (error.cause(), error.kind()) {
                (Cause::Unfit(why), _) => Self::Unfit(why.clone()),
                (_, ErrorKind::Input) => Self::Input(error.to_string()),
                (_, ErrorKind::Failed) => Self::Failed(error.to_string()),
                (_, ErrorKind::Interrupted) => Self::Interrupted,
            },
        }
    }

    pub fn into_failure(self) -> Failure {
        Failure::Error(match self {
            Self::Invalid(invalid) => return invalid.into(),
            Self::Input(text) => Error::input(text),
            Self::Failed(text) => Error::failed(text),
            Self::Unfit(why) => Error::unfit(why),
            Self::Interrupted => Error::interrupted(),
        })
    }
}

pub(crate) fn encode(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

pub(crate) fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|cause| misunderstood(&cause))
}

pub(super) fn misunderstood(cause: &dyn std::fmt::Display) -> Error {
    let cause = crate::text::excerpt(&cause.to_string());
    Error::failed(format!("a message between the client and a worker cannot be read: {cause}"))
}

pub(crate) fn to_base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(crate) fn from_base64(text: &str) -> Result<Vec<u8>> {
    STANDARD.decode(text).map_err(|cause| misunderstood(&cause))
}

/// The lines of a stream, until it ends or one is too long.
pub(super) fn lines(stream: impl std::io::Read) -> impl Iterator<Item = String> {
    use std::io::{BufRead, BufReader, Read};
    let mut reader = BufReader::with_capacity(1 << 16, stream);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        reader.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line).ok()?;
        line.ends_with(b"\n").then(|| String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    })
}
