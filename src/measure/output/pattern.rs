//! A pattern that the user gave.

use regex::{Regex, RegexBuilder};

use crate::error::{Error, Result};

/// `^` and `$` match at each line.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(pub Regex);

impl Pattern {
    pub fn new(option: &str, text: &str) -> Result<Self> {
        let regex = RegexBuilder::new(text).multi_line(true).build();
        regex
            .map(Self)
            .map_err(|cause| Error::input(format!("{option} is not a valid pattern")).note(cause.to_string()))
    }
}
