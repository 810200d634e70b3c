//! The one error type: what failed, then the cause and the next step.

use std::io;
use std::path::Path;

use crate::diagnostic::Diagnostic;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, a file or the program to be tuned is at fault.
    Input,
    /// The input was sound, but the work could not be done.
    Failed,
    /// A [`CancelToken`](crate::CancelToken) stopped the work.
    Interrupted,
}

/// Why something failed, where a caller can do something about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    Other,
    /// The program cannot be timed in place, for this reason. Whole runs may still work.
    Unfit(String),
    /// The worker went away before it had answered.
    WorkerLost,
    NoCompiler,
    NoGpu,
}

/// A failure. It displays as a headline, followed by indented lines with the cause and advice.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
    text: String,
    diagnostics: Vec<Diagnostic>,
}

impl Error {
    /// Whose fault this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the compiler said, from its first error on, if a [`Jit`](crate::Jit) failed to compile.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    fn new(kind: ErrorKind, headline: impl Into<String>) -> Self {
        Self { kind, cause: Cause::Other, text: headline.into(), diagnostics: Vec::new() }
    }

    pub(crate) fn input(headline: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, headline)
    }

    pub(crate) fn failed(headline: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, headline)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    pub(crate) fn unfit(why: impl Into<String>) -> Self {
        let why = why.into();
        Self::failed(&why).because(Cause::Unfit(why))
    }

    pub(crate) fn is_unfit(&self) -> bool {
        matches!(self.cause, Cause::Unfit(_))
    }

    /// For a failure that whole runs would not meet.
    pub(crate) fn into_unfit(self) -> Self {
        if self.kind == ErrorKind::Interrupted { self } else { Self::unfit(self.text) }
    }

    /// Where nothing else can be tried, an input that is unfit is at fault.
    pub(crate) fn without_fallback(self) -> Self {
        if self.is_unfit() { Self { kind: ErrorKind::Input, cause: Cause::Other, ..self } } else { self }
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.cause
    }

    pub(crate) fn with_diagnostics(self, diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics, ..self }
    }

    /// A file that the user named cannot be read.
    pub(crate) fn unreadable(path: &Path, cause: &io::Error) -> Self {
        Self::input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn unwritable(path: &Path, cause: &io::Error) -> Self {
        Self::failed(format!("cannot write {}: {cause}", path.display()))
    }

    /// Adds indented lines under the headline.
    pub(crate) fn note(mut self, note: impl AsRef<str>) -> Self {
        for line in note.as_ref().lines() {
            self.text.push_str("\n  ");
            self.text.push_str(line);
        }
        self
    }

    /// Says where the fault lies, such as `space.json` or `kernel.cu:12`.
    pub(crate) fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.text = format!("{place}: {}", self.text);
        self
    }
}
