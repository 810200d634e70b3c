//! Compiler controls as a space that can be searched.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::LaunchFacts;
use super::portfolio::portfolio;
use crate::artifact::Blob;
use crate::controls::{Catalog, Choices, Control, FileOption, Setting, Site};
use crate::error::Result;
use crate::ptx::Pass;
use crate::search::Search;
use crate::space::{Config, Parameter, Space, SpaceBuilder, Value};
use crate::target::ToolkitVersion;

/// No control is set in more than this share of random candidates.
const MOST_OFTEN: f64 = 0.6;
/// How many facts a random candidate assumes, on average. The search starts from lists that have them all.
const USUAL_FACTS: f64 = 0.3;

/// Which compiler controls are searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ControlSet {
    /// None: only the user's macros.
    None,
    /// Those of `Default` that stock nvcc can be given, as options and a patch.
    Portable,
    /// Those of `Default` that need only ptxas to be run again, and so are the quickest to try.
    Ptx,
    /// Those that do not change what a program computes.
    #[default]
    Default,
    /// Also those that can, such as fast maths and `--restrict`.
    Aggressive,
}

impl ControlSet {
    fn includes(self, control: &Control) -> bool {
        let changes_results = control.option().is_some_and(|(option, _)| option.changes_results);
        match self {
            Self::None => false,
            Self::Portable => !changes_results && !control.edits_ptx(),
            Self::Ptx => !changes_results && control.follows_front_end(),
            Self::Default => !changes_results,
            Self::Aggressive => true,
        }
    }
}

/// What one program offers beyond its macros.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// The names of the whole-file options that its author has left open.
    pub options: Vec<String>,
    pub sites: Vec<Site>,
    /// The alternatives for the one controls file that a build can take.
    pub control_files: Vec<Control>,
    pub facts: LaunchFacts,
    /// Which of its parameters are no macros.
    pub choices: Choices,
    /// Whether there is no source, and so no front end to run.
    pub is_ptx: bool,
}

impl Offer {
    /// The options that are free, and nothing else.
    pub fn of(is_free: impl Fn(&FileOption) -> bool) -> Self {
        let free = FileOption::all().iter().filter(|option| is_free(option));
        Self { options: free.map(|option| option.name.into()).collect(), ..Self::default() }
    }
}

/// How many controls of a kind a random candidate sets, on average, however many the program has.
/// Most controls hurt most programs, so the search starts near the baseline. `None` is the options.
fn usual_count(kind: Option<Setting>) -> f64 {
    kind.and_then(Setting::pass).map_or(1.3, Pass::usual_count)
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
    /// What that was built from.
    builder: SpaceBuilder,
    /// For each parameter, the control behind each of its values.
    choices: Arc<IndexMap<String, Vec<Control>>>,
    facts: Arc<LaunchFacts>,
    portfolio: Arc<[Vec<Control>]>,
    is_ptx: bool,
}

impl ControlSpace {
    /// Combines the whole-file options of `release` with `macros`, each of whose parameters names a
    /// macro. The controls for single loops, kernels and loads come with [`Tuner`](crate::Tuner).
    pub fn new(release: ToolkitVersion, set: ControlSet, macros: SpaceBuilder) -> Result<Self> {
        let offer = Offer::of(|_| true);
        Self::for_offer(Catalog::for_release(release)?, set, macros, offer)
    }

    /// With no control of the compiler's.
    pub(crate) fn of_parameters(parameters: SpaceBuilder, choices: &Choices) -> Result<Self> {
        let offer = Offer { choices: choices.clone(), ..Offer::default() };
        Self::for_offer(Catalog::oldest(), ControlSet::None, parameters, offer)
    }

    pub(crate) fn for_offer(
        catalog: &Catalog,
        set: ControlSet,
        mut builder: SpaceBuilder,
        offer: Offer,
    ) -> Result<Self> {
        let mut choices = IndexMap::new();
        for parameter in builder.parameters() {
            let controls = Vec::from_iter(offer.choices.controls(parameter));
            controls.iter().try_for_each(Control::check)?;
            choices.insert(parameter.name.clone(), controls);
        }

        let mut optional: Vec<(Option<Setting>, f64, Vec<Control>)> = Vec::new();
        for site in &offer.sites {
            let values = catalog.values(site.setting);
            let controls =
                values.iter().filter(|value| site.takes(value)).map(|it| Control::at(site, it)).collect();
            optional.push((Some(site.setting), site.weight, controls));
        }
        let is_offered = |option: &FileOption| offer.options.iter().any(|offered| offered == option.name);
        for (option, values) in catalog.options().filter(|(option, _)| is_offered(option)) {
            let set_to = |value: &Value| Control::Option { name: option.name.into(), value: value.clone() };
            optional.push((None, option.weight, values.iter().map(set_to).collect()));
        }
        optional.retain(|(_, _, controls)| controls.first().is_some_and(|control| set.includes(control)));

        let mut totals: HashMap<Option<Setting>, f64> = HashMap::new();
        optional.iter().for_each(|(kind, weight, _)| *totals.entry(*kind).or_default() += weight);
        let chance = |(kind, weight, controls)| (usual_count(kind) * weight / totals[&kind], controls);
        let subjects = offer.facts.choices();
        let each = USUAL_FACTS / subjects.len() as f64;
        let facts = subjects.map(|controls| (each, controls));
        let chances =
            optional.into_iter().map(chance).chain([(MOST_OFTEN, offer.control_files)]).chain(facts);
        for (chance, controls) in chances.filter(|(_, controls)| !controls.is_empty()) {
            let parameter = Parameter::choice(controls[0].name(), controls.iter().map(Control::value));
            builder = builder.parameter(parameter.optional(1.0 - chance.min(MOST_OFTEN)));
            choices.insert(controls[0].name(), controls);
        }
        let (choices, facts) = (Arc::new(choices), Arc::new(offer.facts));
        let portfolio = portfolio(&offer.sites).into();
        Ok(Self { space: builder.clone().build()?, builder, choices, facts, portfolio, is_ptx: offer.is_ptx })
    }

    /// Adds parameters that are no business of the compiler's, so they are in each config and in no blob.
    /// Their constraints and conditions can read the macros, and a closure can read the controls.
    ///
    /// ```
    /// use warptune::{ControlSet, ControlSpace, Parameter, Space, ToolkitVersion};
    ///
    /// let macros = Space::builder().parameter(Parameter::choice("BLOCK", [128, 256]));
    /// let launch = Space::builder()
    ///     .parameter(Parameter::log_range("batch", 64..=4096, 7))
    ///     .constraint("batch >= BLOCK");
    /// let mixed = ControlSpace::new(ToolkitVersion::new(13, 0), ControlSet::Default, macros)?
    ///     .with(Space::builder().group("launch", launch))?;
    /// for config in mixed.space().sample(10, 0) {
    ///     assert!(config["launch.batch"].as_i64() >= config["BLOCK"].as_i64());
    ///     assert_eq!(mixed.blob(&config).params().get("launch.batch"), None);
    /// }
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn with(self, parameters: SpaceBuilder) -> Result<Self> {
        let builder = self.builder.joined_with(parameters);
        Ok(Self { space: builder.clone().build()?, builder, ..self })
    }

    /// Every parameter, the controls among them.
    pub fn space(&self) -> &Space {
        &self.space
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
        let mut controls = config.iter().filter_map(control).collect();
        self.facts.keep_together(&mut controls);
        Blob::new(controls, None)
    }

    pub(crate) fn facts(&self) -> &LaunchFacts {
        &self.facts
    }

    /// The lists that are likeliest to gain: those of facts, and then those that have won on other programs.
    pub(crate) fn starts(&self) -> Vec<Vec<Control>> {
        let portfolio = self.portfolio.iter().map(|list| self.offered(list));
        self.facts.starts().into_iter().chain(portfolio).filter(|list| !list.is_empty()).collect()
    }

    /// Those of these controls that it can choose.
    pub(crate) fn offered(&self, controls: &[Control]) -> Vec<Control> {
        let is_offered = |it: &&Control| self.choices.get(&it.name()).is_some_and(|own| own.contains(it));
        controls.iter().filter(is_offered).cloned().collect()
    }

    /// For each parameter, the controls that it chooses between.
    pub(crate) fn choices(&self) -> impl Iterator<Item = &[Control]> {
        self.choices.values().map(Vec::as_slice)
    }

    /// The parameters whose every change runs the front end again.
    pub(crate) fn before_front_end(&self) -> impl Iterator<Item = &str> {
        let early =
            self.choices.iter().filter(|(_, controls)| !self.is_ptx && !controls[0].follows_front_end());
        early.map(|(name, _)| name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(release: &str, set: ControlSet) -> Vec<String> {
        let sites = ["unroll", "registers", "smem-spilling"]
            .map(|name| Site::new(name.to_owned().try_into().unwrap(), "k", crate::Arch::DEFAULT));
        let offer = Offer { sites: sites.into(), ..Offer::of(|_| true) };
        let catalog = Catalog::for_release(release.parse().unwrap()).unwrap();
        let space = ControlSpace::for_offer(catalog, set, Space::builder(), offer).unwrap();
        space.choices.keys().cloned().collect()
    }

    #[test]
    fn each_set_holds_what_it_promises() {
        let sets = [ControlSet::None, ControlSet::Portable, ControlSet::Default, ControlSet::Aggressive];
        let first_set =
            |name: &str| sets.into_iter().find(|set| names("13.0", *set).contains(&name.into())).unwrap();
        for name in ["use_fast_math", "restrict", "fmad", "ftz", "prec-div", "prec-sqrt"] {
            assert_eq!(first_set(&format!("option:{name}")), ControlSet::Aggressive);
        }
        let expected = [ControlSet::Portable, ControlSet::Portable, ControlSet::Default];
        assert_eq!(["option:maxrregcount", "unroll:k", "registers:k"].map(first_set), expected);
    }

    #[test]
    fn a_setting_waits_for_its_release() {
        let has_it = |release| names(release, ControlSet::Default).contains(&"smem-spilling:k".into());
        assert_eq!(["12.9", "13.0"].map(has_it), [false, true]);
    }
}
