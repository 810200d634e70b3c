//! Places in a program that can be controlled one by one, and what can be set at them.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::ptx::{Claim, PASSES, Pass};
use crate::space::Value;
use crate::target::Arch;

/// It is stored, and compared, by its name.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Setting {
    /// `#pragma unroll` on a loop.
    Unroll,
    /// A kernel that the unroll factors are for. Where a blob names any, all others keep their loops as they are.
    UnrollIn,
    /// A fact about a launch, which the second body of a kernel assumes.
    Assume,
    /// A rewrite of the PTX.
    Pass(&'static dyn Pass),
}

impl Setting {
    pub fn pass(self) -> Option<&'static dyn Pass> {
        if let Self::Pass(pass) = self { Some(pass) } else { None }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Unroll => "unroll",
            Self::UnrollIn => "unroll-in",
            Self::Assume => "assume",
            Self::Pass(pass) => pass.name(),
        }
    }

    /// The long names of the options that it would defeat at its site.
    pub fn overrides(self) -> &'static [&'static str] {
        self.pass().map_or(&[], Pass::overrides)
    }

    pub fn accepts(self, value: &Value) -> bool {
        match self {
            Self::Unroll => value.as_i64().is_some_and(|factor| (1..=1024).contains(&factor)),
            Self::UnrollIn => value.as_bool() == Some(true),
            Self::Assume => value.as_str().and_then(Claim::parse).is_some(),
            Self::Pass(pass) => pass.accepts(value),
        }
    }

    pub fn describe(self, site: &str, value: &Value) -> String {
        match self {
            Self::Unroll if value.as_i64() == Some(1) => format!("do not unroll {site}"),
            Self::Unroll => format!("unroll {site} by {value}"),
            Self::UnrollIn => {
                format!("let the unroll factors change the kernel {site}, and none that is not named so")
            }
            Self::Assume => {
                let claim = value.as_str().and_then(Claim::parse).map_or(value.to_string(), Claim::in_words);
                format!("specialise for launches where {site} is {claim}")
            }
            Self::Pass(pass) => pass.describe(site, value),
        }
    }
}

impl TryFrom<String> for Setting {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let mut all =
            PASSES.iter().copied().map(Self::Pass).chain([Self::Unroll, Self::UnrollIn, Self::Assume]);
        all.find(|setting| setting.name() == name).ok_or_else(|| format!("there is no setting `{name}`"))
    }
}

impl From<Setting> for String {
    fn from(setting: Setting) -> Self {
        setting.name().into()
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Setting {}

impl Hash for Setting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A setting that a program offers at one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    pub setting: Setting,
    /// It says what the place is, not where, so that it survives edits elsewhere.
    pub name: String,
    /// The name of the source whose build holds it, unless that is a temporary file.
    pub unit: Option<String>,
    pub arch: Arch,
    /// How likely it is to matter, beside others with the same setting.
    pub weight: f64,
    /// The largest number that the place can take.
    pub ceiling: Option<i64>,
}

impl Site {
    pub fn new(setting: Setting, name: impl Into<String>, arch: Arch) -> Self {
        Self { setting, name: name.into(), unit: None, arch, weight: 1.0, ceiling: None }
    }

    pub fn takes(&self, value: &Value) -> bool {
        self.setting.pass().is_none_or(|pass| pass.suits(value, self.arch))
            && self.ceiling.zip(value.as_i64()).is_none_or(|(ceiling, number)| number <= ceiling)
    }
}
