//! Compiler controls as a space that can be searched.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Blob, Catalog, Control, FileOption};
use crate::error::Result;
use crate::search::Search;
use crate::space::{Config, Parameter, Space, SpaceBuilder, Value};
use crate::target::ToolkitVersion;

/// Most controls hurt most programs, so a random candidate sets only about this many.
const OPTIONS_AT_ONCE: f64 = 1.5;

/// Which compiler controls are searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlSet {
    /// None: only the user's macros.
    None,
    /// Those of `Default` that stock nvcc can be given.
    Portable,
    /// Those that do not change what a program computes.
    #[default]
    Default,
    /// Also those that can, such as fast maths and `--restrict`.
    Aggressive,
}

impl ControlSet {
    fn includes(self, option: &FileOption) -> bool {
        self != Self::None && (self == Self::Aggressive || !option.changes_results)
    }
}

/// The controls of one compiler release, together with a program's macros.
///
/// ```
/// use warptune::{Blob, Candidate, ControlSet, ControlSpace, Parameter, Space, ToolkitVersion};
///
/// let macros = Space::builder().parameter(Parameter::choice("BLOCK", [128, 256]));
/// let controls = ControlSpace::new(ToolkitVersion::new(13, 0), ControlSet::Default, macros)?;
/// let result = controls.search().run(&|candidate: &Candidate| {
///     let blob = Blob::from_bytes(&hex::decode(candidate.hex()).unwrap()).unwrap();
///     blob.params().iter().count() as f64
/// })?;
/// assert!(controls.blob(result.best().unwrap().config()).to_string().starts_with("BLOCK = "));
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ControlSpace {
    space: Space,
    /// For each parameter, the control behind each of its values.
    choices: Arc<HashMap<String, Vec<Control>>>,
}

impl ControlSpace {
    /// Combines the catalog for `release` with `macros`, each of whose parameters names a macro.
    pub fn new(release: ToolkitVersion, set: ControlSet, macros: SpaceBuilder) -> Result<Self> {
        Self::with_options(&Catalog::for_release(release)?, set, macros, |_| true)
    }

    /// Like [`new`](Self::new), with only the options that are `free` to be set.
    pub(crate) fn with_options(
        catalog: &Catalog,
        set: ControlSet,
        mut macros: SpaceBuilder,
        free: impl Fn(&FileOption) -> bool,
    ) -> Result<Self> {
        let mut choices = HashMap::new();
        for parameter in macros.parameters() {
            Self::check_macro(parameter)?;
            choices.insert(parameter.name.clone(), macro_controls(parameter).collect());
        }
        let options: Vec<_> =
            catalog.options().filter(|(option, _)| set.includes(option) && free(option)).collect();
        let omit = (1.0 - OPTIONS_AT_ONCE / options.len() as f64).max(0.5);
        for (option, values) in options {
            let set_to = |value: &Value| Control::Option { name: option.name.into(), value: value.clone() };
            let controls: Vec<_> = values.iter().map(set_to).collect();
            macros = macros
                .parameter(Parameter::choice(controls[0].name(), values.iter().cloned()).optional(omit));
            choices.insert(controls[0].name(), controls);
        }
        Ok(Self { space: macros.build()?, choices: Arc::new(choices) })
    }

    /// A search of this space, in which [`Candidate::hex`](crate::Candidate::hex) gives a blob.
    pub fn search(&self) -> Search {
        let this = self.clone();
        Search::new(self.space.clone()).encoder(move |config| this.blob(config).to_bytes())
    }

    /// The blob for a config from this space.
    pub fn blob(&self, config: &Config) -> Blob {
        let control = |(name, value): (&str, &Value)| {
            self.choices.get(name)?.iter().find(|control| control.value() == *value).cloned()
        };
        Blob::new(config.iter().filter_map(control).collect(), None)
    }

    pub(crate) fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn check_macro(parameter: &Parameter) -> Result<()> {
        macro_controls(parameter).try_for_each(|control| control.check())
    }
}

fn macro_controls(parameter: &Parameter) -> impl Iterator<Item = Control> {
    parameter.values.iter().map(|value| Control::Macro { name: parameter.name.clone(), value: value.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_aggressive_set_can_change_results() {
        let has = |set, name: &str| {
            let controls = ControlSpace::new(ToolkitVersion::new(13, 0), set, Space::builder()).unwrap();
            controls.choices.contains_key(&format!("option:{name}"))
        };
        for name in ["use_fast_math", "restrict", "fmad", "ftz", "prec-div", "prec-sqrt"] {
            assert!(
                has(ControlSet::Aggressive, name)
                    && !has(ControlSet::Default, name)
                    && !has(ControlSet::Portable, name),
                "{name}"
            );
        }
        assert!(has(ControlSet::Default, "maxrregcount") && !has(ControlSet::None, "maxrregcount"));
    }
}
