//! Space files. docs/parameters.md defines them.

use std::fmt;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Parameter, SpaceBuilder, Value};
use crate::error::{Error, Result};
use crate::sys::files;

const MOST_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"parameters\" and \"constraints\"")]
struct SpaceFile {
    #[serde(default)]
    parameters: Members,
    #[serde(default)]
    constraints: Vec<String>,
}

/// Read entry by entry, so that a repeated name is seen and a fault gets its line.
#[derive(Default)]
pub(crate) struct Members(SpaceBuilder);

/// A parameter or a group. A list is short for `values`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    values: Option<Vec<Value>>,
    value: Option<Value>,
    range: Option<[Value; 2]>,
    step: Option<Value>,
    log: Option<Value>,
    omit: Option<f64>,
    when: Option<String>,
    parameters: Option<Members>,
    constraints: Option<Vec<String>>,
}

struct ListOrEntry(Entry);

impl Entry {
    fn into_builder(self, name: &str) -> Result<SpaceBuilder, String> {
        let kinds =
            [self.values.is_some(), self.value.is_some(), self.range.is_some(), self.parameters.is_some()];
        if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(format!(
                r#"{name} needs exactly one of "values", "value", "range" and "parameters""#
            ));
        }
        let is_stepless_range = self.range.is_some() && self.step.is_none();
        for (is_misplaced, key, home) in [
            (self.step.is_some() && self.range.is_none(), "step", "a range"),
            (self.log.is_some() && !is_stepless_range, "log", "a range with no step"),
            (self.constraints.is_some() && self.parameters.is_none(), "constraints", "a group"),
            (self.omit.is_some() && self.parameters.is_some(), "omit", "a single parameter"),
        ] {
            if is_misplaced {
                return Err(format!("{name} has {key:?}, which belongs to {home}"));
            }
        }
        let when = |builder| self.when.iter().fold(builder, |builder: SpaceBuilder, when| builder.when(when));
        if let Some(Members(members)) = self.parameters {
            let members = self.constraints.into_iter().flatten().fold(members, SpaceBuilder::constraint);
            return Ok(SpaceBuilder::default().group(name, when(members)));
        }
        let parameter = match self.range {
            Some(ends) => range(name, ends, self.step, self.log)?,
            None => Parameter::choice(name, self.values.into_iter().flatten().chain(self.value)),
        };
        let parameter = self.omit.into_iter().fold(parameter, Parameter::optional);
        parameter.check().map_err(|error| error.to_string())?;
        Ok(when(SpaceBuilder::default().parameter(parameter)))
    }
}

/// Of whole numbers if its ends and its step all are.
fn range(name: &str, ends: [Value; 2], step: Option<Value>, log: Option<Value>) -> Result<Parameter, String> {
    let count = |log: Value| {
        let count = log.as_i64().and_then(|count| count.try_into().ok());
        count.ok_or(format!(r#"the "log" of {name} is how many values it has, so it cannot be {log}"#))
    };
    let log = log.map(count).transpose()?;
    let whole_step = step.as_ref().map_or(Some(1), Value::as_i64);
    if let (Some(low), Some(high), Some(step)) = (ends[0].as_i64(), ends[1].as_i64(), whole_step) {
        let step = step.try_into().map_err(|_| format!("the parameter {name} has a step of {step}"))?;
        return Ok(match log {
            Some(count) => Parameter::log_range(name, low..=high, count),
            None => Parameter::range(name, low..=high, step),
        });
    }
    let float =
        |value: &Value| value.as_f64().ok_or(format!("the range of {name} has \"{value}\" for a number"));
    let ends = float(&ends[0])?..=float(&ends[1])?;
    match (log, step) {
        (Some(count), _) => Ok(Parameter::log_float_range(name, ends, count)),
        (None, Some(step)) => Ok(Parameter::float_range(name, ends, float(&step)?)),
        (None, None) => Err(format!(r#"{name} is a range of floats, so it needs a "step" or a "log""#)),
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object such as {\"BLOCK\": [128, 256]}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut names = std::collections::HashSet::new();
        while let Some((name, ListOrEntry(entry))) = entries.next_entry::<String, _>()? {
            self.0 = self.0.joined_with(entry.into_builder(&name).map_err(A::Error::custom)?);
            self.0.check_size().map_err(A::Error::custom)?;
            if let Some(name) = names.replace(name) {
                return Err(A::Error::custom(format!("the parameter {name} is declared twice")));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for ListOrEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Entry::default()))
    }
}

impl<'de> Visitor<'de> for ListOrEntry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a list of values, or an object such as {"range": [1, 16]} or {"value": 4}"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        let values = Some(Vec::deserialize(SeqAccessDeserializer::new(items))?);
        Ok(Self(Entry { values, ..self.0 }))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(entries)).map(Self)
    }
}

impl SpaceBuilder {
    /// Starts from a JSON space file, such as
    /// `{"parameters": {"N": [1, 2], "M": {"range": [1, 16]}}, "constraints": ["N <= M"]}`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let file: SpaceFile = read_json(path.as_ref(), "space")?;
        file.parameters.into_builder(file.constraints, path.as_ref())
    }

    /// The same from the text of one.
    pub(crate) fn from_json(text: &str) -> Result<Self> {
        let file: SpaceFile = serde_json::from_value(files::parse_json(text)?)
            .map_err(|cause| Error::input(format!("the space is not valid: {cause}")))?;
        file.parameters.into_builder(file.constraints, "the space".as_ref())
    }
}

impl Members {
    pub fn into_builder(self, constraints: Vec<String>, path: &Path) -> Result<SpaceBuilder> {
        let builder = constraints.into_iter().fold(self.0, SpaceBuilder::constraint);
        builder.check_size().map_err(|error| error.at(path.display()))?;
        Ok(builder.written_at(path.display()))
    }
}

/// Reads a file of this `kind` that a person wrote.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<T> {
    let what = format!("{} is not a valid {kind} file", path.display());
    files::parse_json(&files::read_text_up_to(path, MOST_BYTES)?).map_err(|error| error.at(what))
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
        assert_eq!(*space.parameters()[0].values, [128.into(), "x".into()]);
        assert_eq!(*space.parameters()[1].values, [1.into(), 4.into(), 7.into()]);
        assert!(!space.allows(&[Some(0), Some(0)]));
    }

    #[test]
    fn a_bad_space_file_is_named_with_the_cause() {
        for (json, cause) in [
            ("", "EOF"),
            ("{\"parameters\": {\n\"A\": /* a\nb */ [1 2]}}", "at line 3"),
            (r#"{"params": {}}"#, "unknown field `params`"),
            (r#"{"parameters": {"A": 4}}"#, "expected a list of values"),
            (r#"{"parameters": {"A": [null]}}"#, "a number, a string"),
            (r#"{"parameters": {"A": [1], "A": [2]}}"#, "declared twice"),
            (r#"{"parameters": {"A": {"range": [1, 4], "stride": 2}}}"#, "unknown field `stride`"),
            (r#"{"parameters": {"A": {"range": [0.5, 4]}}}"#, r#"needs a "step" or a "log""#),
            (r#"{"parameters": {"A": {"range": [1, 4], "step": -1}}}"#, "a step of -1"),
            (r#"{"parameters": {"A": {"range": [1, "4"], "step": 1}}}"#, r#""4" for a number"#),
            (r#"{"parameters": {"A": {"range": [1, 4], "step": 1, "log": 3}}}"#, "a range with no step"),
            (r#"{"parameters": {"A": {"range": [1, 4], "value": 1}}}"#, "exactly one of"),
            (r#"{"parameters": {"A": {"value": 1, "omit": 1}}}"#, "probability 1"),
            (r#"{"parameters": {"A": {"value": 1, "when": "B"}}}"#, "B is not a parameter"),
            (r#"{"parameters": {"A": [1]}, "constraints": ["B > 1"]}"#, "B is not a parameter"),
        ] {
            let error = load(json).unwrap_err().to_string();
            assert!(error.contains("space.json") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_space_file_gives_every_kind_of_parameter() {
        let space = load(
            r#"{"parameters": {
                "tile": {"parameters": {"m": {"range": [8, 64], "log": 4}, "n": {"value": 32, "omit": 0.5}},
                         "constraints": ["m > 32"], "when": "rate > 0.4"},
                "rate": {"range": [0, 0.5], "step": 0.25},
                "mode": {"value": "fast"}},
                "constraints": ["rate > 0"]}"#,
        );
        let all = space.unwrap().sample(99, 0);
        let mut configs: Vec<_> = all.iter().map(|config| serde_json::to_string(config).unwrap()).collect();
        configs.sort();
        assert_eq!(
            configs,
            [
                r#"{"rate":0.25,"mode":"fast"}"#,
                r#"{"tile":{"m":64,"n":32},"rate":0.5,"mode":"fast"}"#,
                r#"{"tile":{"m":64},"rate":0.5,"mode":"fast"}"#
            ]
        );
    }

    proptest::proptest! {
        #[test]
        fn any_entry_is_refused_or_gives_configs_that_its_space_contains(
            fields in proptest::collection::vec(
                r#""(values|range)": \[(-?[0-9]|0\.5|1e300|-9223372036854775808|true|"x"), (9|2\.5|1e-320|9223372036854775807)\]|"(value|step|log|omit)": (-1|0|0\.25|3|1e308)|"when": "(B|A|!defined\(B\))"|"parameters": \{"B": \[1\]\}"#,
                0..4,
            ),
        ) {
            if let Ok(space) = load(&format!(r#"{{"parameters": {{"B": [0, 1], "A": {{{}}}}}}}"#, fields.join(","))) {
                for config in space.sample(3, 0) {
                    proptest::prop_assert!(space.contains(&serde_json::from_value(serde_json::json!(config)).unwrap()));
                }
            }
        }
    }
}
