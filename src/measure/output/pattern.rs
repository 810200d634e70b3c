//! A pattern that the user gave.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// `^` and `$` match at each line. It is stored as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pattern(pub Regex);

impl Pattern {
    pub fn new(option: &str, text: &str) -> Result<Self> {
        let regex = RegexBuilder::new(text).multi_line(true).build();
        regex
            .map(Self)
            .map_err(|cause| Error::input(format!("{option} is not a valid pattern")).note(cause.to_string()))
    }
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new("a stored pattern", &text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().into()
    }
}
