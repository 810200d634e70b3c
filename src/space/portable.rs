//! A space as plain data, for a process of the same release. The public types promise no such form.

use serde::{Deserialize, Serialize};

use super::constraint::Written;
use super::{Parameter, SpaceBuilder, Value};

/// A constraint that is a closure cannot be written out.
#[derive(Serialize, Deserialize)]
pub(crate) struct Portable {
    parameters: Vec<PortableParameter>,
    constraints: Vec<Written>,
}

#[derive(Serialize, Deserialize)]
struct PortableParameter {
    name: String,
    values: Vec<Value>,
    omit: f64,
    conditions: Vec<Written>,
    former: Vec<Value>,
    depth: usize,
}

impl Portable {
    /// `space` is one that builds.
    pub fn of(space: &SpaceBuilder) -> Self {
        let parameter = |Parameter { name, values, omit, conditions, former, depth, fault: _ }| {
            PortableParameter { name, values: values.to_vec(), omit, conditions, former, depth }
        };
        Self {
            parameters: space.parameters.iter().cloned().map(parameter).collect(),
            constraints: space.constraints.clone(),
        }
    }

    pub fn into_builder(self) -> SpaceBuilder {
        let parameter = |PortableParameter { name, values, omit, conditions, former, depth }| Parameter {
            name,
            values: values.into(),
            omit,
            conditions,
            former,
            depth,
            fault: None,
        };
        let mut builder =
            self.parameters.into_iter().map(parameter).fold(SpaceBuilder::default(), SpaceBuilder::parameter);
        builder.constraints = self.constraints;
        builder
    }
}
