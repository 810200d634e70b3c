//! Spaces as people write them: JSON files, and `NAME = a, b, c`.

use std::fmt;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Parameter, SpaceBuilder, Value};
use crate::error::{Error, Result};
use crate::files;
use crate::text::{excerpt, regex};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"parameters\" and \"constraints\"")]
struct SpaceFile {
    #[serde(default)]
    parameters: Parameters,
    #[serde(default)]
    constraints: Vec<String>,
}

/// Read entry by entry, so that a repeated name is seen and a fault gets its line.
#[derive(Default)]
struct Parameters(Vec<Parameter>);

enum Values {
    List(Vec<Value>),
    Range(Range),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    range: [i64; 2],
    step: Option<u32>,
}

impl<'de> Deserialize<'de> for Parameters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Parameters {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object such as {\"BLOCK\": [128, 256]}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, values)) = entries.next_entry::<String, Values>()? {
            if self.0.iter().any(|earlier| earlier.name == name) {
                return Err(serde::de::Error::custom(format!("the parameter {name} is declared twice")));
            }
            let parameter = match values {
                Values::List(values) => Parameter::choice(name, values),
                Values::Range(Range { range: [low, high], step }) => {
                    Parameter::range(name, low..=high, step.unwrap_or(1))
                }
            };
            parameter.check().map_err(serde::de::Error::custom)?;
            self.0.push(parameter);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListOrRange;

        impl<'de> Visitor<'de> for ListOrRange {
            type Value = Values;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of values, or {\"range\": [low, high], \"step\": n}")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Values, A::Error> {
                Deserialize::deserialize(SeqAccessDeserializer::new(items)).map(Values::List)
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Values, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(entries)).map(Values::Range)
            }
        }

        deserializer.deserialize_any(ListOrRange)
    }
}

impl SpaceBuilder {
    /// Starts from a JSON space file, such as
    /// `{"parameters": {"N": [1, 2], "M": {"range": [1, 16]}}, "constraints": ["N <= M"]}`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file: SpaceFile = serde_json::from_str(&files::read_text(path)?).map_err(|cause| {
            Error::input(format!(
                "{} is not a valid space file: {}",
                path.display(),
                excerpt(&cause.to_string())
            ))
        })?;
        let builder = file.parameters.0.into_iter().fold(Self::default(), Self::parameter);
        Ok(file.constraints.iter().fold(builder, |builder, text| builder.constraint_at(text, path.display())))
    }
}

impl Parameter {
    /// Reads `NAME = a, b, c`, where `low..high` stands for each whole number from one to the other.
    pub(crate) fn from_declaration(text: &str) -> Result<Self> {
        let Some((name, items)) = text.split_once('=') else {
            return Err(Error::input(format!(
                "`{}` declares no values; write NAME = 1, 2, 4",
                excerpt(text)
            )));
        };
        let (name, items) = (name.trim(), items.trim().trim_end_matches(','));
        let mut values = Vec::new();
        for item in items.split(',').map(str::trim).filter(|_| !items.is_empty()) {
            let bounds = regex!(r"^(-?\d+) *\.\.=? *(-?\d+)$")
                .captures(item)
                .and_then(|found| Some(found[1].parse().ok()?..=found[2].parse().ok()?));
            if let Some(bounds) = bounds {
                let range = Self::range(name, bounds, 1);
                range.check()?;
                values.extend(range.values);
            } else if item.is_empty() {
                return Err(Error::input(format!(
                    "the parameter {name} has an empty value between two commas"
                )));
            } else if regex!(r"^[-+.\d]\S*\s|^[-+.\d]*\.\.").is_match(item) {
                return Err(Error::input(format!("the parameter {name} has the value `{}`", excerpt(item)))
                    .note("separate values with commas, and write a range as 1..8"));
            } else {
                values.push(Value::from_typed(item));
            }
        }
        let parameter = Self::choice(name, values);
        parameter.check()?;
        Ok(parameter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(json: &str) -> Result<crate::Space> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("space.json");
        std::fs::write(&path, json).unwrap();
        SpaceBuilder::from_file(path)?.build()
    }

    #[test]
    fn a_space_file_gives_lists_ranges_and_constraints() {
        let space = load("\u{feff}{\"parameters\": {\"B\": [128, \"x\"],\r\n\"I\": {\"range\": [1, 7], \"step\": 3}}, \"constraints\": [\"I > 1\"]}").unwrap();
        assert_eq!(space.parameters()[0].values, [128.into(), "x".into()]);
        assert_eq!(space.parameters()[1].values, [1.into(), 4.into(), 7.into()]);
        assert!(!space.allows(&[Some(0), Some(0)]));
    }

    #[test]
    fn a_bad_space_file_is_named_with_the_cause() {
        for (json, cause) in [
            ("", "EOF"),
            ("{\"parameters\": {\n\"A\": [1,]}}", "trailing comma at line 2"),
            (r#"{"params": {}}"#, "unknown field `params`"),
            (r#"{"parameters": {"A": 4}}"#, "expected a list of values"),
            (r#"{"parameters": {"A": [null]}}"#, "a number, a string"),
            (r#"{"parameters": {"A": [1], "A": [2]}}"#, "declared twice"),
            (r#"{"parameters": {"A": {"range": [1, 4], "stride": 2}}}"#, "unknown field `stride`"),
            (r#"{"parameters": {"A": [1]}, "constraints": ["B > 1"]}"#, "B is not a parameter"),
        ] {
            let error = load(json).unwrap_err().to_string();
            assert!(error.contains("space.json") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn declarations_take_lists_and_ranges() {
        let parameter = Parameter::from_declaration(" N = 1..3, 8,unsigned int, ").unwrap();
        assert_eq!(parameter.values, [1.into(), 2.into(), 3.into(), 8.into(), "unsigned int".into()]);
        for text in ["N", "N=", "N=1,,2", "N=1 2 4", "N=4..1", "N=1...4", "=1"] {
            assert!(Parameter::from_declaration(text).is_err(), "{text}");
        }
    }
}
