//! A value for each parameter that is set.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::Value;

/// The place of a parameter's value in its list, or `None` if it is left out.
pub(crate) type Gene = Option<u32>;
/// A gene for each parameter: the compact form of a [`Config`].
pub(crate) type Point = Vec<Gene>;

/// What a config has to know of a parameter.
#[derive(Debug)]
pub(super) struct Column {
    pub values: Arc<[Value]>,
    /// How many groups its name starts with.
    pub depth: usize,
}

impl Column {
    pub fn literal(value: impl Into<Value>, depth: usize) -> Self {
        Self { values: [value.into()].into(), depth }
    }
}

/// By the parameters' names. All the configs of a space share them.
pub(super) type Columns = Arc<IndexMap<String, Column>>;

/// A value for each parameter that is set, by name. Indexing by a name that is not set panics;
/// use [`get`](Self::get) for optional and conditional parameters.
///
/// A parameter in a group is named `group.parameter`. As JSON, a group is an object of its own.
///
/// ```
/// use warptune::Config;
///
/// let config: Config = serde_json::from_str(r#"{"tile": {"m": 64}, "stages": 3}"#).unwrap();
/// assert_eq!(config, Config::from_iter([("stages", 3), ("tile.m", 64)]));
/// assert_eq!(config["tile.m"].as_i64(), Some(64));
/// assert_eq!(config.get("hint"), None);
/// ```
#[derive(Clone, Default)]
pub struct Config {
    pub(super) columns: Columns,
    pub(super) genes: Point,
}

impl Config {
    /// The value of a parameter, unless it was left out.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let (place, _, column) = self.columns.get_full(name)?;
        Some(&column.values[self.genes[place]? as usize])
    }

    /// The names and values, in the order of the space.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        let pairs = self.columns.iter().zip(&self.genes);
        pairs.filter_map(|((name, column), gene)| Some((name.as_str(), &column.values[(*gene)? as usize])))
    }

    pub(super) fn of_literals(literals: impl IntoIterator<Item = (String, Column)>) -> Self {
        let columns: Columns = Arc::new(literals.into_iter().collect());
        Self { genes: vec![Some(0); columns.len()], columns }
    }
}

impl<N: Into<String>, V: Into<Value>> FromIterator<(N, V)> for Config {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(values: I) -> Self {
        Self::of_literals(values.into_iter().map(|(name, value)| (name.into(), Column::literal(value, 0))))
    }
}

impl Index<&str> for Config {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        self.get(name).unwrap_or_else(|| panic!("the parameter {name:?} is not set"))
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.iter().count() == other.iter().count()
            && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::list(self.iter().map(|(name, value)| format!("{name}={value}"))).fmt(f)
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut root = Json::Object(Map::new());
        for (name, value) in self.iter() {
            let path = name.splitn(self.columns[name].depth + 1, '.');
            // No name is both a group's and a parameter's, so each step finds an object or makes one.
            *path.fold(&mut root, |group, step| &mut group[step]) = serde_json::json!(value);
        }
        root.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        literals(Map::deserialize(deserializer)?).map(Self::of_literals).map_err(D::Error::custom)
    }
}

fn literals(object: Map<String, Json>) -> Result<Vec<(String, Column)>, String> {
    let mut found = Vec::new();
    for (name, value) in object {
        match value {
            Json::Null => {}
            Json::Object(_) if name.contains('.') => {
                return Err(format!("the group {name} has a dot in its name"));
            }
            Json::Object(group) => {
                for (inner, column) in literals(group)? {
                    found.push((format!("{name}.{inner}"), Column { depth: column.depth + 1, ..column }));
                }
            }
            value => {
                let value = Value::deserialize(value).map_err(|cause| format!("{name}: {cause}"))?;
                found.push((name, Column::literal(value, 0)));
            }
        }
    }
    Ok(found)
}
