//! The names that people give GPUs, and the architecture of each.

use std::fmt;
use std::str::FromStr;

use super::Arch;
use crate::error::{Error, Result};
use crate::text::{excerpt, regex};

/// Each is in capitals, with nothing between its words.
#[rustfmt::skip]
const MODELS: &[(&str, &[&str])] = &[
    ("70", &["V100", "V100S", "TITANV"]),
    ("75", &["T4", "TITANRTX", "RTX2060", "RTX2070", "RTX2080"]),
    ("80", &["A30", "A100", "A800"]),
    ("86", &[
        "A2", "A10", "A10G", "A16", "A40", "RTXA2000", "RTXA4000", "RTXA4500", "RTXA5000", "RTXA6000",
        "RTX3050", "RTX3060", "RTX3070", "RTX3080", "RTX3090",
    ]),
    ("87", &["ORIN"]),
    ("89", &[
        "L4", "L20", "L40", "L40S", "RTX2000ADA", "RTX4000ADA", "RTX5000ADA", "RTX6000ADA",
        "RTX4050", "RTX4060", "RTX4070", "RTX4080", "RTX4090",
    ]),
    ("90", &["H20", "H100", "H200", "H800", "GH200"]),
    ("100a", &["B100", "B200", "GB200"]),
    ("103a", &["B300", "GB300"]),
    ("110", &["THOR"]),
    ("120", &[
        "RTXPRO4000", "RTXPRO4500", "RTXPRO5000", "RTXPRO6000", "RTX5050", "RTX5060", "RTX5070", "RTX5080", "RTX5090",
    ]),
    ("121", &["GB10"]),
];
/// Words that say nothing of which card is meant.
const BRANDS: [&str; 3] = ["NVIDIA", "GEFORCE", "TESLA"];

/// The GPU that a user asks for: a model, or any that runs an architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GpuName {
    pub arch: Arch,
    /// As the table spells it.
    pub model: Option<&'static str>,
    /// What follows the model, such as `TI` or `80GB`.
    pub details: Vec<String>,
}

/// The model that a name starts with, its architecture, and the words after it.
fn split(name: &str) -> Option<(&'static str, Arch, Vec<String>)> {
    let name = name.to_uppercase();
    let words = regex!(r"([A-Z0-9]+?)(TI|SUPER|PCIE|NVL|SXM[0-9]?)?\b").captures_iter(&name);
    let words: Vec<&str> = words
        .flat_map(|found| [found.get(1), found.get(2)])
        .filter_map(|word| Some(word?.as_str()))
        .filter(|word| !BRANDS.contains(word))
        .collect();
    (1..=words.len().min(4)).rev().find_map(|length| {
        let joined = words[..length].concat();
        let is_meant = |model: &&&str| **model == joined || model.strip_prefix("RTX") == Some(&joined);
        let (arch, model) =
            MODELS.iter().find_map(|(arch, models)| Some((arch, models.iter().find(is_meant)?)))?;
        Some((*model, arch.parse().ok()?, words[length..].iter().map(|word| (*word).into()).collect()))
    })
}

impl GpuName {
    pub fn any_for(arch: Arch) -> Self {
        Self { arch, model: None, details: Vec::new() }
    }

    /// What `--gpu` and `--arch` ask for together, if either is given.
    pub fn asked_for(gpu: Option<&Self>, arch: Option<Arch>) -> Result<Option<Self>> {
        match (gpu, arch) {
            (Some(gpu), Some(arch)) if !arch.runs_on(gpu.arch) => Err(Error::input(format!(
                "code for {arch} cannot run on the {gpu}, which is {}",
                gpu.arch.plain()
            ))
            .note("leave out --arch")),
            _ => Ok(gpu.cloned().or(arch.map(Self::any_for))),
        }
    }

    /// As `--gpu` takes it.
    pub fn as_option(&self) -> String {
        self.model.map_or(self.arch.to_string(), |_| self.to_string())
    }

    /// Whether the GPU that the driver calls `name` is one of these.
    pub fn matches(&self, name: &str, arch: Arch) -> bool {
        // The driver names the H100's SXM form by its memory.
        let is_same = |word: &str, its: &str| {
            word == its || word.starts_with("SXM") && (its.starts_with("SXM") || its == "HBM3")
        };
        let is_model = |wanted| {
            split(name).is_some_and(|(model, _, details)| {
                model == wanted
                    && self.details.iter().all(|word| details.iter().any(|its| is_same(word, its)))
            })
        };
        self.arch.runs_on(arch) && self.model.is_none_or(is_model)
    }
}

impl FromStr for GpuName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((model, arch, details)) = split(text).filter(|_| !text.contains(',')) {
            return Ok(Self { arch, model: Some(model), details });
        }
        text.parse().map(Self::any_for).map_err(|_| {
            let error = Error::input(format!("{} is not a GPU that is known here", excerpt(text)));
            let lines = MODELS.iter().map(|(arch, models)| format!("sm_{arch}: {}", models.join(" ")));
            lines.fold(error.note("give an architecture, such as sm_90, or one of these:"), Error::note)
        })
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.model {
            Some(model) => f.write_str(&[&[model.to_owned()], &self.details[..]].concat().join("-")),
            None => write!(f, "GPU for {}", self.arch),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_their_architectures_in_every_usual_spelling() {
        for (arch, names) in [
            ("sm_75", &["NVIDIA Tesla T4"][..]),
            ("sm_80", &["A100-80GB"]),
            ("sm_86", &["A10", "RTX3080Ti", "A6000"]),
            ("sm_89", &["L4", "L40S", "4090"]),
            ("sm_90", &["h100", "H200"]),
            ("sm_100a", &["B200", "100a"]),
            ("sm_103a", &["B300"]),
            ("sm_120", &["rtx 5090", "RTX-PRO-6000"]),
        ] {
            for name in names {
                assert_eq!(name.parse::<GpuName>().unwrap().arch.to_string(), arch, "{name}");
            }
        }
        for name in ["", "A1", "H1000", "hopper", "H100,A100"] {
            assert!(name.parse::<GpuName>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_name_matches_its_own_card_and_no_other() {
        let cards = [
            ("NVIDIA A100-SXM4-80GB", "80"),
            ("NVIDIA A10", "86"),
            ("NVIDIA A10G", "86"),
            ("NVIDIA L40S", "89"),
            ("NVIDIA GeForce RTX 3080 Ti", "86"),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "120"),
            ("NVIDIA H100 80GB HBM3", "90"),
            ("NVIDIA GH200 480GB", "90"),
        ];
        let matching = |name: &str| -> Vec<usize> {
            let wanted: GpuName = name.parse().unwrap();
            (0..cards.len()).filter(|&at| wanted.matches(cards[at].0, cards[at].1.parse().unwrap())).collect()
        };
        for (name, expected) in [
            ("A10", &[1][..]),
            ("A100", &[0]),
            ("A100-80GB", &[0]),
            ("A100-40GB", &[]),
            ("L4", &[]),
            ("L40", &[]),
            ("RTX3080", &[4]),
            ("RTX3080Ti", &[4]),
            ("RTX-PRO-6000", &[5]),
            ("H200", &[]),
            ("H100SXM", &[6]),
            ("H100PCIe", &[]),
            ("sm_90a", &[6, 7]),
            ("sm_86", &[1, 2, 3, 4]),
        ] {
            assert_eq!(matching(name), expected, "{name}");
        }
    }
}
