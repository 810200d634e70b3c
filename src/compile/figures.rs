//! The compiler's own figures for a build.

use std::fmt;

use serde::Serialize;

use crate::text::regex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
pub(crate) struct Figures {
    /// Bytes of spill stores and spill loads, over all functions.
    pub spill_bytes: u64,
    /// The most registers that a thread of any kernel uses.
    pub registers: u64,
    /// Bytes of machine code, over all functions.
    pub code_bytes: u64,
}

impl Figures {
    /// Reads what `ptxas --verbose` printed.
    pub(super) fn from_log(log: &str, code_bytes: u64) -> Self {
        let numbers = |pattern: &'static regex::Regex| {
            pattern.captures_iter(log).filter_map(|found| found[1].parse::<u64>().ok())
        };
        Self {
            spill_bytes: numbers(regex!(r" (\d+) bytes spill (?:stores|loads)")).sum(),
            registers: numbers(regex!(r"[Uu]sed (\d+) registers")).max().unwrap_or(0),
            code_bytes,
        }
    }
}

/// The mangled name and the registers of each kernel in what `ptxas --verbose` printed.
pub(super) fn registers_by_kernel(log: &str) -> impl Iterator<Item = (&str, u64)> {
    let kernel = regex!(r"Compiling entry function '([^']+)'(?s:.*?)Used (\d+) registers");
    kernel.captures_iter(log).filter_map(|found| Some((found.get(1)?.as_str(), found[2].parse().ok()?)))
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spill_bytes, registers, code_bytes } = self;
        write!(f, "{spill_bytes} spill bytes, {registers} registers, {code_bytes} code bytes")
    }
}
