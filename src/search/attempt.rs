//! How work on a candidate fails: by its own fault, which a run outlives, or otherwise.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Why a candidate has no score. Each variant holds the detail, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Invalid {
    /// It did not compile.
    Build(String),
    /// The compiler was stopped at its time limit.
    BuildTimeout(String),
    /// It was killed by a signal, or exited with a failure status.
    Crash(String),
    /// It was stopped at its time limit.
    Timeout(String),
    /// It ran, and failed its check.
    WrongResult(String),
    /// It gave no usable number.
    NoScore(String),
    /// The objective panicked.
    Panic(String),
}

impl Invalid {
    /// Says where the failure was, before its detail.
    pub(crate) fn at(mut self, place: &str) -> Self {
        let (Self::Build(detail)
        | Self::BuildTimeout(detail)
        | Self::Crash(detail)
        | Self::Timeout(detail)
        | Self::WrongResult(detail)
        | Self::NoScore(detail)
        | Self::Panic(detail)) = &mut self;
        *detail = format!("{place}, {detail}");
        self
    }

    /// The first line of the detail.
    pub(crate) fn headline(&self) -> &str {
        self.parts().1.lines().next().unwrap_or("").trim()
    }

    /// The kind of failure in words, and the detail.
    pub(crate) fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Build(detail) => ("did not build", detail),
            Self::BuildTimeout(detail) => ("took too long to build", detail),
            Self::Crash(detail) => ("crashed", detail),
            Self::Timeout(detail) => ("ran too long", detail),
            Self::WrongResult(detail) => ("failed the check", detail),
            Self::NoScore(detail) => ("gave no usable score", detail),
            Self::Panic(detail) => ("made the objective panic", detail),
        }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, detail) = self.parts();
        write!(f, "{kind}: {detail}")
    }
}

impl std::error::Error for Invalid {}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The candidate is at fault, and the run goes on.
    Invalid(Invalid),
    /// The run cannot go on.
    Error(Error),
}

/// The result of any work on a candidate.
pub(crate) type Attempt<T> = Result<T, Failure>;

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Failure {
    /// The candidate's fault, or else the error that ends the run.
    pub fn invalid(self) -> Result<Invalid> {
        match self {
            Self::Invalid(invalid) => Ok(invalid),
            Self::Error(error) => Err(error),
        }
    }

    /// For work that must not fail, such as the baseline's.
    pub fn fatal(self, describe: impl FnOnce(Invalid) -> Error) -> Error {
        self.invalid().map_or_else(|error| error, describe)
    }

    /// For work where no candidate is on trial.
    pub fn into_error(self) -> Error {
        self.fatal(|invalid| Error::failed(format!("the program {invalid}")))
    }

    /// A full disk is no fault of the candidate, and would fail all the others too.
    pub fn unless_disk_is_full(self) -> Self {
        let Self::Invalid(invalid) = &self else { return self };
        crate::sys::disk::check_complaint(invalid.parts().1, None).map_or_else(Self::Error, |()| self)
    }
}

/// What an attempt gave, or nothing if the candidate was invalid.
pub(crate) fn if_valid<T>(attempt: Attempt<T>) -> Result<Option<T>> {
    attempt.map(Some).or_else(|failure| failure.invalid().map(|_| None))
}
