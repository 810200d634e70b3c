//! How a conversation with the replay server fails.

use crate::error::Error;
use crate::search::{Failure, Invalid};

/// Why there is no measurement.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum MeasureError {
    /// This program cannot be measured in place, for this reason.
    #[error("{0}")]
    Unfit(String),
    /// The driver refused a call, and nothing was harmed.
    #[error("{0}")]
    Refused(String),
    /// Code ran, and crashed, hung or left the wrong values.
    #[error("{}", .0.parts().1)]
    Failed(Invalid),
    #[error(transparent)]
    Error(#[from] Error),
}

impl MeasureError {
    /// For when only the program's own code was running.
    pub fn into_error(self) -> Error {
        match self {
            Self::Error(error) => error,
            other => Error::unfit(other.to_string()),
        }
    }

    /// The failure, when no candidate is to blame because it came of `doing` something else.
    pub(super) fn during(self, doing: &str) -> Self {
        match self {
            Self::Refused(_) | Self::Failed(_) => Self::Unfit(format!("{doing} failed: {self}")),
            other => other,
        }
    }
}

/// For when a candidate was running.
impl From<MeasureError> for Failure {
    fn from(failure: MeasureError) -> Self {
        match failure {
            MeasureError::Failed(invalid) => invalid.into(),
            MeasureError::Refused(why) => Invalid::Crash(format!("the driver refused it: {why}")).into(),
            other => Self::Error(other.into_error()),
        }
    }
}
