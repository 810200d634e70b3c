//! The controls blob: our own format, which docs/formats.md defines.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Origin;
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::space::Config;
use crate::sys::files;
use crate::text::excerpt;

const MAGIC: &[u8; 8] = b"WARPTUNE";
const FORMAT_VERSION: u32 = 1;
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
        if !Blob::resembles(&bytes) {
            return Ok(Self::Foreign);
        }
        Ok(Self::Ours(Box::new(Blob::from_bytes(&bytes).map_err(|error| error.at(path.display()))?)))
    }
}

impl Blob {
    pub(crate) fn new(controls: Vec<Control>, tuned_for: Option<Origin>) -> Self {
        Self(Contents { controls, tuned_for, slowdowns: BTreeMap::new() })
    }

    pub(crate) fn with_slowdowns(self, slowdowns: BTreeMap<String, f64>) -> Self {
        Self(Contents { slowdowns, ..self.0 })
    }

    pub(crate) fn slowdowns(&self) -> &BTreeMap<String, f64> {
        &self.0.slowdowns
    }

    /// Reads a blob from a file that holds its bytes, or their hex.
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
        if version != FORMAT_VERSION {
            return Err(Error::input(format!(
                "the blob has format version {version}, and this warptune reads version {FORMAT_VERSION}"
            ))
            .note("update warptune"));
        }
        let contents: Contents = serde_json::from_slice(payload).map_err(|cause| {
            let cause = excerpt(&cause.to_string());
            Error::input(format!("the blob holds something that this warptune cannot read: {cause}"))
        })?;
        let mut names = HashSet::new();
        for control in &contents.controls {
            control.check()?;
            if !names.insert(control.name()) {
                return Err(Error::input(format!("the blob sets {} twice", control.name())));
            }
        }
        Ok(Self(contents))
    }

    /// The bytes of the file that `--apply-controls` takes.
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(serde_json::json!(self.0).to_string().as_bytes(), FORMAT_VERSION)
    }

    /// Each control's name and value.
    pub fn params(&self) -> Config {
        crate::controls::as_config(self.controls())
    }

    pub(crate) fn controls(&self) -> &[Control] {
        &self.0.controls
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.0.tuned_for.as_ref()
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
        assert!(Blob::from_bytes(&seal(b"{}", 2)).unwrap_err().to_string().contains("update warptune"));
    }
}
