//! One typed instruction to the compiler.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FileOption, Setting, Site, Tool};
use crate::error::{Error, Result};
use crate::ptx::{Claim, Fact, MissGuard, split_site};
use crate::space::{Config, Parameter, Value};
use crate::text::{excerpt, regex};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Control {
    /// Defines one of the user's macros.
    Macro { name: String, value: Value },
    /// Fills `{name}` in the program's command line, which has another value there in the `baseline`.
    Choice { name: String, value: Value, baseline: Value },
    /// Sets a [`FileOption`].
    Option { name: String, value: Value },
    /// Sets something at one [`Site`](super::Site). The site's name is only ever compared.
    Site { setting: Setting, site: String, unit: Option<String>, value: Value },
    /// Hands one of NVIDIA's own controls files to a tool, unread.
    Acf {
        stage: Tool,
        name: String,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
}

impl Control {
    pub fn at(site: &Site, value: &Value) -> Self {
        Self::Site {
            setting: site.setting,
            site: site.name.clone(),
            unit: site.unit.clone(),
            value: value.clone(),
        }
    }

    /// For the kernel of this `instance` name, which is built from the source named `unit`.
    pub fn assuming(instance: &str, unit: Option<String>, Fact { subject, claim }: Fact) -> Self {
        let (site, value) = (format!("{instance}:{subject}"), claim.to_string().into());
        Self::Site { setting: Setting::Assume, site, unit, value }
    }

    /// What the control sets. It names the parameter in a search, and no two in a blob share it.
    pub fn name(&self) -> String {
        match self {
            Self::Macro { name, .. } | Self::Choice { name, .. } => name.clone(),
            Self::Option { name, .. } => format!("option:{name}"),
            Self::Site { setting, site, .. } => format!("{setting}:{site}"),
            Self::Acf { .. } => "option:apply-controls".into(),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Macro { value, .. }
            | Self::Choice { value, .. }
            | Self::Option { value, .. }
            | Self::Site { value, .. } => value.clone(),
            Self::Acf { stage, name, .. } => format!("{}:{name}", stage.name()).into(),
        }
    }

    /// The option that this sets, if it sets one.
    pub fn option(&self) -> Option<(&'static FileOption, &Value)> {
        let Self::Option { name, value } = self else { return None };
        Some((FileOption::named(name)?, value))
    }

    /// What this sets and where, if it is for one site.
    pub fn site(&self) -> Option<(Setting, &str, &Value)> {
        let Self::Site { setting, site, value, .. } = self else { return None };
        Some((*setting, site, value))
    }

    /// The name of an instance and what it assumes there, if it assumes anything.
    pub fn fact(&self) -> Option<(&str, Fact)> {
        let (_, site, value) = self.site().filter(|_| self.is_fact())?;
        let (instance, subject) = split_site(site);
        Some((instance, Fact { subject: subject?, claim: Claim::parse(value.as_str()?)? }))
    }

    /// Whether both assume something of one subject, and the `other` holds wherever this does.
    pub fn implies(&self, other: &Self) -> bool {
        let is_alike = self.site().zip(other.site()).is_some_and(|(own, other)| own.1 == other.1);
        is_alike
            && self.fact().zip(other.fact()).is_some_and(|(own, other)| own.1.claim.implies(other.1.claim))
    }

    /// The long names of the options that it would replace or defeat.
    pub fn overrides(&self) -> Vec<&'static str> {
        let of_site = || self.site().map_or(Vec::new(), |(setting, ..)| setting.overrides().into());
        self.option().map_or_else(of_site, |(option, _)| option.overrides())
    }

    /// Whether it is one of the user's own parameters: a macro or a run-time choice.
    pub fn is_parameter(&self) -> bool {
        matches!(self, Self::Macro { .. } | Self::Choice { .. })
    }

    pub fn is_macro(&self) -> bool {
        matches!(self, Self::Macro { .. })
    }

    pub fn is_choice(&self) -> bool {
        matches!(self, Self::Choice { .. })
    }

    /// Whether the program is run otherwise than the baseline is.
    pub fn changes_command(&self) -> bool {
        matches!(self, Self::Choice { value, baseline, .. } if value != baseline)
    }

    pub fn is_unroll(&self) -> bool {
        matches!(self, Self::Site { setting: Setting::Unroll, .. })
    }

    pub fn is_fact(&self) -> bool {
        matches!(self, Self::Site { setting: Setting::Assume, .. })
    }

    pub fn misses_guard(&self) -> bool {
        self.site().is_some_and(|(setting, ..)| setting == Setting::Pass(&MissGuard))
    }

    /// Whether it is for one site, and is not among those that were `found` by name.
    pub fn lacks_site(&self, found: &HashSet<String>) -> bool {
        self.site().is_some() && !found.contains(&self.name())
    }

    /// Whether it is an edit of the PTX, which stock nvcc has no way to make.
    pub fn edits_ptx(&self) -> bool {
        self.is_fact() || self.site().is_some_and(|(setting, ..)| setting.pass().is_some())
    }

    /// Whether it takes more than nvcc's command line.
    pub fn needs_stages(&self) -> bool {
        matches!(self, Self::Site { .. } | Self::Acf { stage: Tool::Ptxas, .. })
    }

    /// Whether it can be applied once the source has become PTX.
    pub fn applies_to_ptx(&self) -> bool {
        self.edits_ptx()
            || self.is_choice()
            || self.argument(Tool::Ptxas).is_some()
            || matches!(self, Self::Acf { stage: Tool::Ptxas, .. })
    }

    /// Whether it leaves the front end's output as it is. nvcc gives a register cap to that too.
    pub fn follows_front_end(&self) -> bool {
        self.edits_ptx() && !self.is_fact()
            || self.option().is_some_and(|(option, _)| option.tools == [Tool::Ptxas])
    }

    /// Checks that the control is one we know, and that nothing in it can reach the shell through
    /// which nvcc runs its steps, or split into a second argument.
    pub fn check(&self) -> Result<()> {
        let (name, value) = (self.name(), self.value());
        let refuse = |what: &str| {
            let (name, value) = (excerpt(&name), excerpt(&value.to_string()));
            Error::input(format!("{what} {name} cannot have the value `{value}`"))
        };
        match self {
            Self::Macro { .. } if !regex!(r"^[A-Za-z_][A-Za-z0-9_]{0,199}$").is_match(&name) => Err(Error::input(format!("`{}` is not the name of a macro", excerpt(&name)))),
            Self::Macro { .. } if !regex!(r"^[A-Za-z0-9_.+\-:<>* ]{1,200}$").is_match(&value.to_string()) => Err(refuse("the macro")
                .note("nvcc passes values through a shell, so they may hold only letters, digits, spaces and _ . + - : < > *")
                .note("tune a number instead, and pick the text with #if in the source")),
            Self::Choice { baseline, .. } if ![&value, baseline].iter().all(|it| regex!(r"^[A-Za-z0-9_.+\-:]{1,200}$").is_match(&it.to_string())) => Err(refuse("the choice")
                .note("it may go into a shell's command, so its values may hold only letters, digits and _ . + - :")),
            Self::Option { .. } if self.option().is_none() => Err(Error::input(format!("`{}` is not a control that this version knows", excerpt(&name)))),
            Self::Option { .. } if !self.option().is_some_and(|(option, value)| option.accepts(value)) => Err(refuse("the control")),
            Self::Site { setting, .. } if !setting.accepts(&value) => Err(refuse("the control")),
            _ if format!("{name}{value}").contains(char::is_control) => Err(Error::input(format!("the control {} has a control character in it", excerpt(&name)))),
            _ => Ok(()),
        }
    }

    /// The argument that applies the control on the command line of `tool`, if there is one.
    pub fn argument(&self, tool: Tool) -> Option<String> {
        match self {
            Self::Macro { name, value } => (tool == Tool::Nvcc).then(|| format!("-D{name}={value}")),
            _ => self.option().and_then(|(option, value)| option.argument(value, tool)),
        }
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.option().zip(self.argument(Tool::Nvcc))) {
            (_, Some(((option, value), argument))) => write!(f, "{} ({argument})", option.describe(value)),
            (Self::Site { setting, site, value, .. }, _) => f.write_str(&setting.describe(site, value)),
            (Self::Acf { stage, name, .. }, _) => write!(f, "give {} the controls file {name}", stage.name()),
            (Self::Choice { name, value, .. }, _) => write!(f, "{{{name}}} = {value}"),
            _ => write!(f, "{} = {}", self.name(), self.value()),
        }
    }
}

/// Each control's name and value, for JSON.
pub(crate) fn as_config(controls: &[Control]) -> Config {
    controls.iter().map(|control| (control.name(), control.value())).collect()
}

pub(crate) fn macro_controls(parameter: &Parameter) -> impl Iterator<Item = Control> {
    parameter.values.iter().map(|value| Control::Macro { name: parameter.name.clone(), value: value.clone() })
}

pub(crate) fn check_macro(parameter: &Parameter) -> Result<()> {
    macro_controls(parameter).try_for_each(|control| control.check())
}
