//! One typed instruction to the compiler.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::options::{FileOption, Tool};
use crate::error::{Error, Result};
use crate::space::Value;
use crate::text::{excerpt, regex};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Control {
    /// Defines one of the user's macros.
    Macro { name: String, value: Value },
    /// Sets a [`FileOption`].
    Option { name: String, value: Value },
}

impl Control {
    /// What the control sets. It names the parameter in a search, and no two in a blob share it.
    pub fn name(&self) -> String {
        match self {
            Self::Macro { name, .. } => name.clone(),
            Self::Option { name, .. } => format!("option:{name}"),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Macro { value, .. } | Self::Option { value, .. } => value.clone(),
        }
    }

    /// The option that this sets, if it sets one.
    pub fn option(&self) -> Option<(&'static FileOption, &Value)> {
        match self {
            Self::Option { name, value } => Some((FileOption::named(name)?, value)),
            Self::Macro { .. } => None,
        }
    }

    /// Checks that the control is one we know, and that nothing in it can reach the shell through
    /// which nvcc runs its steps, or split into a second argument.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Macro { name, value } => {
                if !regex!(r"^[A-Za-z_][A-Za-z0-9_]{0,199}$").is_match(name) {
                    return Err(Error::input(format!("`{}` is not the name of a macro", excerpt(name))));
                }
                if !regex!(r"^[A-Za-z0-9_.+\-:<>* ]{1,200}$").is_match(&value.to_string()) {
                    return Err(Error::input(format!("the macro {name} cannot have the value `{}`", excerpt(&value.to_string())))
                        .note("nvcc passes values through a shell, so they may hold only letters, digits, spaces and _ . + - : < > *")
                        .note("tune a number instead, and pick the text with #if in the source"));
                }
            }
            Self::Option { name, value } => {
                let option = FileOption::named(name).ok_or_else(|| {
                    Error::input(format!("`{}` is not an option that this version knows", excerpt(name)))
                })?;
                if !option.accepts(value) {
                    return Err(Error::input(format!(
                        "the option {name} cannot be `{}`",
                        excerpt(&value.to_string())
                    )));
                }
            }
        }
        Ok(())
    }

    /// The argument that applies the control on the command line of `tool`, if there is one.
    pub fn argument(&self, tool: Tool) -> Option<String> {
        match self {
            Self::Macro { name, value } => (tool == Tool::Nvcc).then(|| format!("-D{name}={value}")),
            Self::Option { .. } => self.option().and_then(|(option, value)| option.argument(value, tool)),
        }
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.option(), self.argument(Tool::Nvcc)) {
            (Some((option, value)), Some(argument)) => write!(f, "{} ({argument})", option.describe(value)),
            _ => write!(f, "{} = {}", self.name(), self.value()),
        }
    }
}

/// Each control's name and value, for JSON.
pub(crate) fn as_config(controls: &[Control]) -> crate::space::Config {
    crate::space::Config::new(controls.iter().map(|control| (control.name(), control.value())))
}
