//! A space as plain data, for a process of the same release. The public types promise no such form.

use serde::{Deserialize, Serialize};

use super::written::Written;
use super::{Parameter, SpaceBuilder, Value};

/// One with a constraint that is a closure cannot be written out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Parts", into = "Parts")]
pub(crate) struct Portable(pub SpaceBuilder);

#[derive(Serialize, Deserialize)]
struct Parts(Vec<ParameterParts>, Vec<Written>, Option<String>);

#[derive(Serialize, Deserialize)]
struct ParameterParts(String, Vec<Value>, f64, Vec<Written>, Vec<Value>, usize, Option<String>);

impl From<Portable> for Parts {
    fn from(Portable(SpaceBuilder { parameters, constraints, bad_group, .. }): Portable) -> Self {
        let parts = |Parameter { name, values, omit, conditions, former, depth, fault }| {
            ParameterParts(name, values.to_vec(), omit, conditions, former, depth, fault)
        };
        Self(parameters.into_iter().map(parts).collect(), constraints, bad_group)
    }
}

impl From<Parts> for Portable {
    fn from(Parts(parameters, constraints, bad_group): Parts) -> Self {
        let mut builder = SpaceBuilder { constraints, bad_group, ..SpaceBuilder::default() };
        for ParameterParts(name, values, omit, conditions, former, depth, fault) in parameters {
            let values = values.into();
            builder.parameters.push(Parameter { name, values, omit, conditions, former, depth, fault });
        }
        Self(builder)
    }
}
