//! `tune run` on a worker: that runs the same command, and its streams and its program are passed on as they come.

mod client;
mod host;

use serde::{Deserialize, Serialize};

pub(super) use client::run;
pub(super) use host::Host;

/// The kinds of call. One for input holds the next bytes in base64, or null at their end. Its result says whether
/// more can be taken, and the client waits for that, so that input which is not read does not pile up.
pub(super) const RUN: &str = "run";
pub(super) const INPUT: &str = "input";

const PART_BYTES: usize = 1 << 18;

/// What a call to run holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunRequest {
    /// What follows `tune run`.
    words: Vec<String>,
    wants_program: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HostMessage {
    /// Input can be sent from now on.
    Started,
    /// The next bytes of stdout, or of stderr.
    Output { base64: String, is_error: bool },
    /// The next part of a program that has been built.
    Program { base64: String, is_last: bool },
}
