//! Architectures, GPU names and toolkit releases, as plain values.

mod names;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::regex;
pub(crate) use names::GpuName;

/// A GPU architecture that code is compiled for.
///
/// ```
/// let arch: warptune::Arch = "100a".parse()?;
/// assert_eq!(arch.to_string(), "sm_100a");
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arch {
    major: u32,
    minor: u32,
    features: Features,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Features {
    Common,
    /// The `f` suffix: instructions that the whole family has.
    Family,
    /// The `a` suffix: instructions that only this chip has.
    Exact,
}

impl Arch {
    /// What is compiled for when there is no GPU to ask.
    pub(crate) const DEFAULT: Self = Self::new(10, 0);

    pub(crate) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, features: Features::Common }
    }

    /// The same architecture with no suffix.
    pub(crate) fn plain(self) -> Self {
        Self::new(self.major, self.minor)
    }

    /// The one of its family that `-arch=all-major` builds for. That of Turing is the oldest that CUDA 13 has.
    pub(crate) fn first_of_major(self) -> Self {
        Self::new(self.major, if self.major == 7 { self.minor } else { 0 })
    }

    /// Whether machine code for this architecture runs on a GPU of architecture `gpu`.
    pub(crate) fn runs_on(self, gpu: Self) -> bool {
        self.major == gpu.major
            && (self.minor == gpu.minor || self.minor < gpu.minor && self.features != Features::Exact)
    }

    /// The nvcc option that gives machine code for this architecture, and no PTX to fall back on.
    pub(crate) fn gencode(self) -> String {
        format!("-gencode=arch={},code={self}", self.to_string().replace("sm_", "compute_"))
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let parse = || {
            let pattern = regex!(r"^(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])([af]?)$");
            let (_, [major, minor, suffix]) = pattern.captures(&lower)?.extract();
            let features = match suffix {
                "a" => Features::Exact,
                "f" => Features::Family,
                _ => Features::Common,
            };
            Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()?, features })
        };
        parse().ok_or_else(|| {
            Error::input(format!("{text:?} is not an architecture; write one like sm_90, 100 or 100a"))
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.features {
            Features::Common => "",
            Features::Family => "f",
            Features::Exact => "a",
        };
        write!(f, "sm_{}{}{suffix}", self.major, self.minor)
    }
}

/// A CUDA release. Releases compare as numbers.
///
/// ```
/// use warptune::ToolkitVersion;
/// assert!("13.10".parse::<ToolkitVersion>()? > ToolkitVersion::new(13, 3));
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ToolkitVersion {
    major: u32,
    minor: u32,
}

impl ToolkitVersion {
    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    pub(crate) fn major(self) -> u32 {
        self.major
    }

    pub(crate) fn next_minor(self) -> Self {
        Self::new(self.major, self.minor.saturating_add(1))
    }

    /// The release in what `nvcc --version` or `ptxas --version` prints.
    pub(crate) fn from_banner(banner: &str) -> Option<Self> {
        regex!(r"release (\d+\.\d+),").captures(banner)?[1].parse().ok()
    }
}

impl FromStr for ToolkitVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_once('.')
            .and_then(|(major, minor)| Some(Self::new(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| Error::input(format!("{text:?} is not a CUDA release; write one like 13.0")))
    }
}

impl fmt::Display for ToolkitVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Lets serde store a type as the text that it parses from and displays as.
macro_rules! stored_as_text {
    ($($kind:ty),*) => {$(
        impl TryFrom<String> for $kind {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl From<$kind> for String {
            fn from(value: $kind) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Arch, ToolkitVersion);

#[cfg(test)]
mod tests {
    use super::*;

    fn arch(text: &str) -> Arch {
        text.parse().unwrap()
    }

    #[test]
    fn architectures_parse_in_every_usual_spelling() {
        for (text, name) in [
            ("sm_100", "sm_100"),
            ("100a", "sm_100a"),
            ("90", "sm_90"),
            ("8.6", "sm_86"),
            ("SM_120f", "sm_120f"),
        ] {
            assert_eq!(arch(text).to_string(), name);
        }
        for text in ["", "9", "sm_", "sm_90x", "hopper", "sm_90 -G", "sm_1000"] {
            assert!(text.parse::<Arch>().is_err(), "{text}");
        }
    }

    #[test]
    fn machine_code_runs_only_within_its_family() {
        for (built, gpu, runs) in [
            ("80", "86", true),
            ("86", "80", false),
            ("80", "90", false),
            ("90a", "90", true),
            ("100a", "103", false),
            ("100f", "103", true),
        ] {
            assert_eq!(arch(built).runs_on(arch(gpu)), runs, "{built} on {gpu}");
        }
    }

    #[test]
    fn the_release_comes_from_the_banner() {
        let banner = "Cuda compilation tools, release 13.10, V13.10.4";
        assert_eq!(ToolkitVersion::from_banner(banner), Some(ToolkitVersion::new(13, 10)));
        assert_eq!(ToolkitVersion::from_banner("gcc 12.2"), None);
    }
}
