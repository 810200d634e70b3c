//! What a kernel's code may assume of a launch. Blobs and captures hold these as text, so the spelling never changes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::regex;

pub(crate) const AXES: [&str; 3] = ["x", "y", "z"];
const LARGEST_FACTOR: u64 = 4096;

/// A number that is the same for all the threads of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// An argument's position, and an offset inside it.
    Argument(usize, usize),
    /// The size of a block along an axis, and that of the grid.
    Block(usize),
    Grid(usize),
}

/// What is said of so many bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Claim {
    /// They are read as a signed number.
    Equals { bits: u32, value: i64 },
    /// The factor is a power of two.
    MultipleOf { bits: u32, factor: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Fact {
    pub subject: Subject,
    pub claim: Claim,
}

impl Fact {
    pub fn is_of_argument(&self) -> bool {
        matches!(self.subject, Subject::Argument(..))
    }
}

/// The function that a site is in, and the part of it that the site is, if it is only a part.
pub(crate) fn split_site(site: &str) -> (&str, Option<Subject>) {
    let parts = site.rsplit_once(':').filter(|(function, _)| !function.ends_with(':'));
    parts.and_then(|(function, part)| Some((function, Some(Subject::parse(part)?)))).unwrap_or((site, None))
}

/// Whether a site is the kernel of this name, an instance of it, or a part of either.
pub(crate) fn is_site_of(site: &str, kernel: &str) -> bool {
    site.strip_prefix(kernel)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@']) && !rest.starts_with("::"))
}

impl Subject {
    fn parse(text: &str) -> Option<Self> {
        let axis = |name: &str| AXES.iter().position(|axis| *axis == name);
        match text.split_once('.') {
            Some(("blockDim", name)) => axis(name).map(Self::Block),
            Some(("gridDim", name)) => axis(name).map(Self::Grid),
            _ => {
                let numbers = text.strip_prefix("arg")?;
                let (position, offset) = numbers.split_once('+').unwrap_or((numbers, "0"));
                Some(Self::Argument(position.parse().ok()?, offset.parse().ok()?))
            }
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Argument(position, 0) => write!(f, "arg{position}"),
            Self::Argument(position, offset) => write!(f, "arg{position}+{offset}"),
            Self::Block(axis) => write!(f, "blockDim.{}", AXES[axis]),
            Self::Grid(axis) => write!(f, "gridDim.{}", AXES[axis]),
        }
    }
}

impl Claim {
    pub fn parse(text: &str) -> Option<Self> {
        let (_, [bits, sign, number]) =
            regex!(r"^b(8|16|32|64) (==|%) (-?[0-9]+)$").captures(text)?.extract();
        let bits: u32 = bits.parse().ok()?;
        if sign == "==" {
            let value: i64 = number.parse().ok()?;
            return matches!(value >> (bits - 1), 0 | -1).then_some(Self::Equals { bits, value });
        }
        let factor: u64 = number.parse().ok().filter(|it| (2..=LARGEST_FACTOR).contains(it))?;
        (factor.is_power_of_two() && factor.ilog2() < bits).then_some(Self::MultipleOf { bits, factor })
    }

    pub fn bits(self) -> u32 {
        let (Self::Equals { bits, .. } | Self::MultipleOf { bits, .. }) = self;
        bits
    }

    /// The bits that it fixes, and what those are.
    pub fn mask_and_value(self) -> (u64, u64) {
        let all = u64::MAX >> (64 - self.bits());
        match self {
            Self::Equals { value, .. } => (all, value.cast_unsigned() & all),
            Self::MultipleOf { factor, .. } => (factor - 1, 0),
        }
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Equals { .. })
    }

    /// Whether `other` holds wherever this does.
    pub fn implies(self, other: Self) -> bool {
        let ((own_mask, own), (mask, value)) = (self.mask_and_value(), other.mask_and_value());
        own_mask & mask == mask && own & mask == value
    }

    /// The float that has its bits, in the fewest digits that tell it.
    pub fn as_float(self) -> Option<String> {
        match self {
            Self::Equals { bits: 32, value } => Some(format!("{:?}", f32::from_bits(value as u32))),
            Self::Equals { bits: 64, value } => Some(format!("{:?}", f64::from_bits(value.cast_unsigned()))),
            _ => None,
        }
    }

    /// What follows "is".
    pub fn in_words(self) -> String {
        match self {
            Self::Equals { value, .. } => value.to_string(),
            Self::MultipleOf { factor, .. } => format!("a multiple of {factor}"),
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equals { bits, value } => write!(f, "b{bits} == {value}"),
            Self::MultipleOf { bits, factor } => write!(f, "b{bits} % {factor}"),
        }
    }
}

impl TryFrom<String> for Fact {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read =
            |(subject, claim)| Some(Self { subject: Subject::parse(subject)?, claim: Claim::parse(claim)? });
        text.split_once(": ").and_then(read).ok_or_else(|| format!("`{text}` is not a fact"))
    }
}

impl From<Fact> for String {
    fn from(Fact { subject, claim }: Fact) -> Self {
        format!("{subject}: {claim}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_reads_back_as_it_was_written() {
        for text in ["arg2: b32 == 1024", "arg0+8: b64 % 16", "arg1: b8 == -128", "gridDim.y: b32 == 1"] {
            assert_eq!(String::from(Fact::try_from(text.to_owned()).unwrap()), text);
        }
        for text in ["b8 == 128", "b32 % 12", "b32 % 1", "b8 % 256", "b24 == 1", "b32 == 1; exit", "b32 % -4"]
        {
            assert_eq!(Claim::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_site_is_split_only_before_a_subject() {
        assert_eq!(split_site("img::k@1f:arg2+8"), ("img::k@1f", Some(Subject::Argument(2, 8))));
        assert_eq!(split_site("k:blockDim.z"), ("k", Some(Subject::Block(2))));
        assert_eq!([split_site("img::arg2").1, split_site("k:argmax").1], [None, None]);
    }

    #[test]
    fn a_value_implies_its_factors() {
        let implies = |a, b| Claim::parse(a).unwrap().implies(Claim::parse(b).unwrap());
        assert!(implies("b32 == -48", "b32 % 16") && implies("b32 % 16", "b32 % 4"));
        assert!(!implies("b32 == 24", "b32 % 16") && !implies("b32 % 16", "b32 == 0"));
    }
}
