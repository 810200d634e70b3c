//! `tune nvcc`

use std::ffi::OsString;
use std::process::ExitCode;

use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::gpu::Survey;
use crate::process;
use crate::toolchain::{Arguments, Toolkit};

pub(super) fn run(words: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let words = words.map(|word| {
        word.into_string()
            .map_err(|word| Error::input(format!("the argument {} is not UTF-8", word.display())))
    });
    let arguments = Arguments::parse(Tool::Nvcc, words.collect::<Result<Vec<_>>>()?);
    let toolkit = Toolkit::search(Survey::driver_release)??;
    Err(process::replace_with(&mut toolkit.wrapped(arguments)?))
}
