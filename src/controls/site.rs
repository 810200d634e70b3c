//! Places in a program that can be controlled one by one, and what can be set at them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::options::{LOAD_OPTIONS, REGISTER_OPTIONS, STORE_OPTIONS};
use crate::space::Value;
use crate::target::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Setting {
    /// `#pragma unroll` on a loop.
    Unroll,
    /// `.maxnreg` on a kernel.
    Registers,
    /// `.minnctapersm` on a kernel.
    MinBlocks,
    /// `.pragma "enable_smem_spilling"` in a kernel.
    SmemSpilling,
    /// `.L2::64B` and the like on a group of loads.
    Prefetch,
    /// A cache operator or an eviction priority on a group of loads.
    LoadCache,
    /// The same on a group of stores.
    StoreCache,
    /// `prefetch` instructions for a group of loads in loops, so many iterations ahead.
    Lookahead,
}

const EVICTION_PRIORITIES: &[&str] = &["evict_first", "evict_last", "no_allocate"];

impl Setting {
    /// Those whose sites are groups of loads or stores.
    pub const OF_ACCESSES: [Self; 4] = [Self::Prefetch, Self::LoadCache, Self::StoreCache, Self::Lookahead];

    /// The long names of the options that it would defeat at its site.
    pub fn overrides(self) -> &'static [&'static str] {
        match self {
            Self::Registers | Self::MinBlocks => &REGISTER_OPTIONS,
            Self::LoadCache => &LOAD_OPTIONS,
            Self::StoreCache => &STORE_OPTIONS,
            _ => &[],
        }
    }

    pub fn accepts(self, value: &Value) -> bool {
        let is_in = |low, high| value.as_i64().is_some_and(|number| (low..=high).contains(&number));
        let is_one_of = |words: &[&str]| value.as_str().is_some_and(|word| words.contains(&word));
        match self {
            Self::Unroll | Self::Lookahead => is_in(1, 1024),
            Self::Registers => is_in(16, 255),
            Self::MinBlocks => is_in(1, 32),
            Self::SmemSpilling => value.as_bool() == Some(true),
            Self::Prefetch => is_one_of(&["64B", "128B", "256B"]),
            Self::LoadCache => is_one_of(&["ca", "cg", "cs"]) || is_eviction_priority(value),
            Self::StoreCache => is_one_of(&["cg", "cs", "wt"]) || is_eviction_priority(value),
        }
    }

    /// Whether the PTX ISA has this value for `arch`.
    pub fn suits(self, value: &Value, arch: Arch) -> bool {
        let oldest = match self {
            Self::Prefetch if value.as_str() == Some("256B") => Arch::new(8, 0),
            Self::Prefetch | Self::SmemSpilling => Arch::new(7, 5),
            _ if is_eviction_priority(value) => Arch::new(7, 0),
            _ => return true,
        };
        arch >= oldest
    }

    pub fn describe(self, site: &str, value: &Value) -> String {
        let hint = if is_eviction_priority(value) { format!(".L1::{value}") } else { format!(".{value}") };
        match self {
            Self::Unroll if value.as_i64() == Some(1) => format!("do not unroll {site}"),
            Self::Unroll => format!("unroll {site} by {value}"),
            Self::Registers => format!("give the kernel {site} at most {value} registers a thread"),
            Self::MinBlocks => format!("fit at least {value} blocks of the kernel {site} on an SM"),
            Self::SmemSpilling => format!("let the kernel {site} spill to shared memory"),
            Self::Prefetch => format!("prefetch {value} into L2 at the loads of {site}"),
            Self::LoadCache => format!("mark the loads of {site} {hint}"),
            Self::StoreCache => format!("mark the stores of {site} {hint}"),
            Self::Lookahead if value.as_i64() == Some(1) => {
                format!("prefetch the loads of {site} an iteration ahead")
            }
            Self::Lookahead => format!("prefetch the loads of {site} {value} iterations ahead"),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(super) fn is_eviction_priority(value: &Value) -> bool {
    value.as_str().is_some_and(|word| EVICTION_PRIORITIES.contains(&word))
}

/// A setting that a program offers at one place.
#[derive(Clone, Debug)]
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
    pub(super) fn new(setting: Setting, name: impl Into<String>, arch: Arch) -> Self {
        Self { setting, name: name.into(), unit: None, arch, weight: 1.0, ceiling: None }
    }

    pub fn takes(&self, value: &Value) -> bool {
        self.setting.suits(value, self.arch)
            && self.ceiling.zip(value.as_i64()).is_none_or(|(ceiling, number)| number <= ceiling)
    }
}
