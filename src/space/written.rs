//! Constraints and conditions before they are parsed.

use std::fmt;
use std::sync::Arc;

use super::{Config, Value};
use crate::error::Error;
use crate::text::{excerpt, list};

/// The user's closure.
#[derive(Clone)]
pub(super) struct Test(pub Arc<dyn Fn(&Config) -> bool + Send + Sync>);

impl fmt::Debug for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Test")
    }
}

/// A constraint or a condition as the user gave it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Written {
    pub form: Form,
    /// The groups around it, the outermost first.
    pub groups: Vec<String>,
    pub place: Option<String>,
    pub constants: indexmap::IndexMap<String, Value>,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) enum Form {
    Text(String),
    /// From a C++ source, where `//` may divide or start a comment.
    Commented(String),
    #[serde(skip)]
    Closure(Vec<String>, Test),
}

impl Written {
    pub fn new(text: impl Into<String>) -> Self {
        Self { form: Form::Text(text.into()), groups: Vec::new(), place: None, constants: Default::default() }
    }

    pub fn commented(text: &str, place: String) -> Self {
        Self { form: Form::Commented(text.into()), place: Some(place), ..Self::new("") }
    }

    pub fn closure(names: Vec<String>, test: Test) -> Self {
        Self { form: Form::Closure(names, test), ..Self::new("") }
    }

    pub fn within(mut self, group: &str) -> Self {
        self.groups.insert(0, group.into());
        self
    }

    pub fn fault(&self, cause: String) -> Error {
        self.place.iter().fold(Error::input(format!("in {self}: {cause}")), Error::at)
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.form {
            Form::Text(text) | Form::Commented(text) => write!(f, "`{}`", excerpt(text)),
            Form::Closure(names, _) => write!(f, "the closure over {}", excerpt(&list(names))),
        }
    }
}
