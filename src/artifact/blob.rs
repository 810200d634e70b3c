//! The controls blob: our own format, which docs/formats.md defines.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Origin, Winner, text_form};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::space::Config;
use crate::sys::files;
use crate::target::Arch;
use crate::text::excerpt;

const MAGIC: &[u8; 8] = b"WARPTUNE";
/// A blob that holds nothing new in this version is written as version 1.
const FORMAT_VERSION: u32 = 2;
const SETTINGS_OF_VERSION_1: [&str; 8] = [
    "unroll",
    "registers",
    "min-blocks",
    "smem-spilling",
    "prefetch",
    "load-cache",
    "store-cache",
    "lookahead",
];
const MOST_BYTES: u64 = 64 << 20;

/// A list of compiler controls, and what they were tuned for. It displays as the controls in words.
///
/// ```
/// use warptune::Blob;
///
/// let bytes = Blob::default().to_bytes();
/// assert!(Blob::from_bytes(&bytes)?.params().iter().next().is_none());
/// assert!(Blob::from_bytes(&bytes[..bytes.len() - 1]).is_err());
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blob(Contents);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Contents {
    /// Those of the latest run.
    #[serde(flatten)]
    build: BuildControls,
    /// Those of earlier runs on other GPUs, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_gpus: Vec<BuildControls>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    winners: Vec<Winner>,
}

/// What a compiler is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct BuildControls {
    controls: Vec<Control>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tuned_for: Option<Origin>,
    /// For each control's name, the time without it over the time with it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    slowdowns: BTreeMap<String, f64>,
}

/// What a file given to `--apply-controls` turns out to be.
pub(crate) enum ControlsFile {
    Ours(Box<Blob>),
    /// Not ours, so it is for the compiler to judge.
    Foreign,
}

impl ControlsFile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = files::read_up_to(path, MOST_BYTES).map_err(|error| point_to_untimed(error, path))?;
        if let Some(digits) = hex_digits(&bytes) {
            bytes = hex::decode(digits)
                .map_err(|cause| damaged(&format!("its hex does not decode ({cause})")).at(path.display()))?;
        }
        if bytes.is_empty() {
            return Err(Error::input(format!("the controls file {} is empty", path.display())));
        }
        let blob = if Blob::resembles(&bytes) {
            Blob::from_bytes(&bytes)
        } else if let Some(contents) = text_form::read(&bytes) {
            contents.and_then(|contents| Blob::checked(serde_json::from_value(contents)))
        } else {
            return Ok(Self::Foreign);
        };
        Ok(Self::Ours(Box::new(blob.map_err(|error| error.at(path.display()))?)))
    }
}

impl Blob {
    pub(crate) fn new(controls: Vec<Control>, tuned_for: Option<Origin>) -> Self {
        Self(Contents {
            build: BuildControls { controls, tuned_for, slowdowns: BTreeMap::new() },
            ..Contents::default()
        })
    }

    pub(crate) fn with_slowdowns(mut self, slowdowns: BTreeMap<String, f64>) -> Self {
        self.0.build.slowdowns = slowdowns;
        self
    }

    pub(crate) fn slowdowns(&self) -> &BTreeMap<String, f64> {
        &self.0.build.slowdowns
    }

    pub(crate) fn with_winners(self, winners: Vec<Winner>) -> Self {
        Self(Contents { winners, ..self.0 })
    }

    pub(crate) fn winners(&self) -> &[Winner] {
        &self.0.winners
    }

    /// Fails unless it has winners, with their code.
    pub(crate) fn runnable_winners(&self) -> Result<&[Winner]> {
        let (fault, advice) = match self.winners() {
            [] if self.controls().is_empty() => ("the blob has no winner", "its run found no gain"),
            [] => (
                "the blob has controls for a build, and no code to swap in",
                "apply it with tune build, or tune again in place",
            ),
            all if all.iter().any(|it| it.code.is_none()) => (
                "the text form of a blob has no code to swap in",
                "apply it with tune build, or name the blob itself",
            ),
            all => return Ok(all),
        };
        Err(Error::input(fault).note(advice))
    }

    /// One for each GPU that it has controls for, the latest first.
    pub(crate) fn each_gpu(&self) -> impl Iterator<Item = Self> {
        let all = [&self.0.build].into_iter().chain(&self.0.other_gpus);
        all.map(|build| Self(Contents { build: build.clone(), ..Contents::default() }))
    }

    /// Has the controls of the latest run that `suits` come first, if there is one.
    pub(crate) fn preferring(mut self, suits: impl Fn(&Origin) -> bool) -> Self {
        let is_it = |build: &BuildControls| build.tuned_for.as_ref().is_some_and(&suits);
        if let Some(other) =
            self.0.other_gpus.iter_mut().find(|it| is_it(it)).filter(|_| !is_it(&self.0.build))
        {
            std::mem::swap(other, &mut self.0.build);
        }
        self
    }

    /// The same for a compile with these `architectures`.
    pub(crate) fn for_build(self, architectures: &[Arch]) -> Self {
        self.preferring(|origin| architectures.iter().any(|arch| arch.plain() == origin.arch.plain()))
    }

    /// Adds what an `earlier` blob has for other GPUs, kernels and shapes.
    pub(crate) fn merged_over(mut self, Self(earlier): Self) -> Self {
        let gpu = |build: &BuildControls| build.tuned_for.as_ref().and_then(|origin| origin.gpu.clone());
        for build in [earlier.build].into_iter().chain(earlier.other_gpus) {
            let is_new =
                [&self.0.build].into_iter().chain(&self.0.other_gpus).all(|own| gpu(own) != gpu(&build));
            self.0
                .other_gpus
                .extend((is_new && gpu(&build).is_some() && !build.controls.is_empty()).then_some(build));
        }
        let left =
            Vec::from_iter(earlier.winners.into_iter().filter_map(|winner| winner.beside(&self.0.winners)));
        self.0.winners.extend(left);
        self
    }

    /// Whether it has controls or a winner's code that `other` lacks.
    pub(crate) fn has_more_than(&self, other: &Self) -> bool {
        let is_lost = |own: Self| {
            !own.controls().is_empty() && other.each_gpu().all(|it| it.controls() != own.controls())
        };
        self.each_gpu().any(is_lost)
            || self.winners().iter().any(|own| other.winners().iter().all(|it| it.code != own.code))
    }

    /// Whether it could be read again.
    pub(crate) fn fits_in_a_file(&self) -> bool {
        self.to_bytes().len() as u64 <= MOST_BYTES
    }

    /// Its text form, which has no code.
    pub(crate) fn to_text(&self) -> String {
        let winners = self.winners().iter().map(|winner| Winner { code: None, ..winner.clone() }).collect();
        text_form::write(serde_json::json!(self.clone().with_winners(winners).0))
    }

    /// Reads a blob from a file that holds its bytes, their hex, or its text form.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        match ControlsFile::read(path.as_ref())? {
            ControlsFile::Ours(blob) => Ok(*blob),
            ControlsFile::Foreign => Err(not_ours().at(path.as_ref().display())),
        }
    }

    /// Decodes a blob, and checks its checksum and every control in it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let cut_short = || damaged("it is cut short");
        let rest = bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| if MAGIC.starts_with(bytes) { cut_short() } else { not_ours() })?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (payload, checksum) = rest.split_last_chunk::<{ blake3::OUT_LEN }>().ok_or_else(cut_short)?;
        if blake3::hash(&bytes[..bytes.len() - checksum.len()]) != *checksum {
            return Err(damaged("its checksum does not match"));
        }
        let version = u32::from_le_bytes(*version);
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(Error::input(format!(
                "the blob has format version {version}, and this warptune reads up to version {FORMAT_VERSION}"
            ))
            .note("update warptune"));
        }
        Self::checked(serde_json::from_slice(payload))
    }

    fn checked(contents: serde_json::Result<Contents>) -> Result<Self> {
        let contents = contents.map_err(|cause| {
            let cause = excerpt(&cause.to_string());
            Error::input(format!("the blob holds something that this warptune cannot read: {cause}"))
        })?;
        for build in [&contents.build].into_iter().chain(&contents.other_gpus) {
            let mut names = HashSet::new();
            for control in &build.controls {
                control.check()?;
                if !names.insert(control.name()) {
                    return Err(Error::input(format!("the blob sets {} twice", control.name())));
                }
            }
        }
        contents.winners.iter().try_for_each(Winner::check)?;
        Ok(Self(contents))
    }

    /// The bytes of the file that `--apply-controls` takes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let is_new = |control: &Control| match control.site() {
            Some((setting, ..)) => !SETTINGS_OF_VERSION_1.contains(&&*setting.to_string()),
            None => control.is_choice(),
        };
        let has_new_kind = self.controls().iter().any(is_new);
        let is_plain = self.0.winners.is_empty() && self.0.other_gpus.is_empty() && !has_new_kind;
        seal(serde_json::json!(self.0).to_string().as_bytes(), if is_plain { 1 } else { FORMAT_VERSION })
    }

    /// Each control's name and value.
    pub fn params(&self) -> Config {
        crate::controls::as_config(self.controls())
    }

    pub(crate) fn controls(&self) -> &[Control] {
        &self.0.build.controls
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.0.build.tuned_for.as_ref()
    }

    /// Whether `bytes` are a blob or what is left of one.
    pub(crate) fn resembles(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC) || MAGIC.starts_with(bytes)
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.controls().is_empty() {
            return f.write_str("no controls: the program is built as written");
        }
        let line = |control: &Control| match self.slowdowns().get(&control.name()) {
            Some(slowdown) => format!("{control}  [{:+.1}% time without it]", 100.0 * (slowdown - 1.0)),
            None => control.to_string(),
        };
        f.write_str(&self.controls().iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

/// The digits of a blob that is written as hex, in any number of lines.
fn hex_digits(bytes: &[u8]) -> Option<String> {
    let digits: String = files::decode(bytes).split_whitespace().collect();
    let magic = hex::encode(MAGIC);
    digits.get(..magic.len())?.eq_ignore_ascii_case(&magic).then_some(digits)
}

/// The default name of the blob that is saved for a source with this stem.
pub(crate) fn default_file_name(stem: &str, timed: bool) -> String {
    format!("{stem}_{}_config.bin", if timed { "best" } else { "untimed" })
}

fn point_to_untimed(error: Error, missing: &Path) -> Error {
    let stem = missing.to_str().and_then(|path| path.strip_suffix(&default_file_name("", true)));
    let untimed = stem.map(|stem| default_file_name(stem, false));
    let Some(untimed) = untimed.filter(|it| !missing.exists() && Path::new(it).exists()) else {
        return error;
    };
    error.note(format!("only a timed search writes that file; an untimed one wrote {untimed}"))
}

fn seal(payload: &[u8], version: u32) -> Vec<u8> {
    let mut bytes = [MAGIC, &version.to_le_bytes()[..], payload].concat();
    bytes.extend(blake3::hash(&bytes).as_bytes());
    bytes
}

fn damaged(how: &str) -> Error {
    Error::input(format!("the blob is damaged: {how}"))
        .note("each run folder keeps a copy of the blob that its run saved")
}

fn not_ours() -> Error {
    Error::input("this is not a warptune blob")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn sample() -> Blob {
        let define = |name: &str, value: Value| Control::Macro { name: name.into(), value };
        let option = Control::Option { name: "maxrregcount".into(), value: 64.into() };
        let text = define("T", "unsigned int".into());
        Blob::new(vec![define("N", 4.into()), define("F", 2.0.into()), text, option], None)
    }

    #[test]
    fn a_blob_survives_the_round_trip() {
        assert_eq!(Blob::from_bytes(&sample().to_bytes()).unwrap(), sample());
    }

    #[test]
    fn a_setting_that_the_first_release_lacks_takes_version_2() {
        let version = |name: &str| {
            let setting = name.to_owned().try_into().unwrap();
            let control = Control::Site { setting, site: "k".into(), unit: None, value: 2.into() };
            Blob::new(vec![control], None).to_bytes()[MAGIC.len()]
        };
        assert_eq!(["lookahead", "division", "peel"].map(version), [1, 2, 2]);
    }

    proptest::proptest! {
        #[test]
        fn any_sealed_payload_is_refused_or_survives_the_round_trip(
            cut in 0..200_usize,
            length in 0..12_usize,
            junk in r#"([\[\]{}",:]|null|-?[0-9]{1,21}|1e999|\.5|"kind":"(site|acf)"|\\u0000|é){0,3}"#,
        ) {
            let mut payload = serde_json::json!(sample().0).to_string();
            payload.replace_range(cut.min(payload.len())..(cut + length).min(payload.len()), &junk);
            if let Ok(blob) = Blob::from_bytes(&seal(payload.as_bytes(), FORMAT_VERSION)) {
                proptest::prop_assert_eq!(Blob::from_bytes(&blob.to_bytes()).unwrap().to_string(), blob.to_string());
            }
        }
    }

    #[test]
    fn every_flipped_byte_and_every_cut_is_noticed() {
        let bytes = sample().to_bytes();
        for place in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[place] ^= 1;
            assert!(Blob::from_bytes(&flipped).is_err(), "flip at {place}");
            let error = Blob::from_bytes(&bytes[..place]).unwrap_err();
            assert!(error.to_string().contains("damaged"), "cut at {place}");
        }
    }

    #[test]
    fn a_sound_checksum_does_not_excuse_a_hostile_control() {
        for control in [
            r#"{"kind":"macro","name":"N","value":"$(touch f)"}"#,
            r#"{"kind":"macro","name":"N","value":"`touch f`"}"#,
            r#"{"kind":"macro","name":"N","value":"1\" -o \"f"}"#,
            r#"{"kind":"macro","name":"N","value":"1,M=2"}"#,
            r#"{"kind":"macro","name":"N","value":"1\n"}"#,
            r#"{"kind":"macro","name":"N -G","value":1}"#,
            r#"{"kind":"option","name":"compiler-bindir","value":"evil"}"#,
            r#"{"kind":"option","name":"def-load-cache","value":"cg -o f"}"#,
            r#"{"kind":"option","name":"maxrregcount","value":"64"}"#,
            r#"{"kind":"site","setting":"prefetch","site":"k","unit":null,"value":"64B; trap"}"#,
            r#"{"kind":"site","setting":"unroll","site":"k","unit":null,"value":"1\n#include <x>"}"#,
            r#"{"kind":"flag","text":"-G"}"#,
            r#"{"kind":"macro","name":"N","value":1},{"kind":"macro","name":"N","value":2}"#,
        ] {
            let bytes = seal(format!(r#"{{"controls":[{control}]}}"#).as_bytes(), FORMAT_VERSION);
            assert!(Blob::from_bytes(&bytes).is_err(), "{control}");
        }
    }

    #[test]
    fn a_newer_format_asks_for_an_update() {
        assert!(Blob::from_bytes(&seal(b"{}", 3)).unwrap_err().to_string().contains("update warptune"));
    }
}
