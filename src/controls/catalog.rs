//! The values worth trying for each control, by compiler release.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Control, FileOption, Setting};
use crate::error::{Error, Result};
use crate::space::Value;
use crate::target::ToolkitVersion;

/// Oldest first. Each file adds to those before it.
const FILES: &[&str] = &[
    include_str!("../../search_spaces/cuda-12.0.json"),
    include_str!("../../search_spaces/cuda-12.4.json"),
    include_str!("../../search_spaces/cuda-13.0.json"),
    include_str!("../../search_spaces/cuda-13.3.json"),
];

static CATALOGS: LazyLock<Vec<Catalog>> = LazyLock::new(|| {
    let mut catalogs: Vec<Catalog> = Vec::new();
    for json in FILES {
        let added: Catalog = serde_json::from_str(json).expect("an embedded catalog is valid");
        let mut whole = Catalog { release: added.release, ..catalogs.last().unwrap_or(&added).clone() };
        whole.options.extend(added.options);
        whole.control_files |= added.control_files;
        catalogs.push(whole);
    }
    catalogs
});

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    /// The first release that this describes.
    pub release: ToolkitVersion,
    #[serde(default)]
    options: IndexMap<String, Vec<Value>>,
    #[serde(default)]
    unroll: Vec<Value>,
    /// Whether the tools take NVIDIA's own controls files.
    #[serde(default)]
    control_files: bool,
}

impl Catalog {
    /// The newest catalog that is not above `release`.
    pub fn for_release(release: ToolkitVersion) -> Result<&'static Self> {
        CATALOGS.iter().rfind(|catalog| catalog.release <= release).ok_or_else(|| {
            Error::input(format!("CUDA {release} is too old: warptune needs 12.0 or later"))
                .note("name another compiler with --nvcc, or use --fetch-toolkit=13.0")
        })
    }

    pub fn oldest() -> &'static Self {
        &CATALOGS[0]
    }

    /// The first release that can apply `control`.
    pub fn first_with(control: &Control) -> Option<ToolkitVersion> {
        let has = |catalog: &&Self| match control {
            Control::Macro { .. }
            | Control::Choice { .. }
            | Control::Site { setting: Setting::Assume, .. } => true,
            Control::Option { name, .. } => catalog.options.contains_key(name),
            Control::Site { setting, .. } => !catalog.values(*setting).is_empty(),
            Control::Acf { .. } => catalog.control_files,
        };
        CATALOGS.iter().find(has).map(|catalog| catalog.release)
    }

    pub fn takes_control_files(&self) -> bool {
        self.control_files
    }

    pub fn options(&self) -> impl Iterator<Item = (&'static FileOption, &[Value])> {
        self.options.iter().filter_map(|(name, values)| Some((FileOption::named(name)?, &values[..])))
    }

    /// The values for a setting: none, if this release does not have it.
    pub fn values(&self, setting: Setting) -> Vec<Value> {
        match setting {
            Setting::UnrollIn | Setting::Assume => Vec::new(),
            Setting::Unroll => self.unroll.clone(),
            Setting::Pass(pass) if pass.since() <= self.release => pass.values(),
            Setting::Pass(_) => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_catalog_not_above_the_release_is_picked() {
        for (release, picked) in [
            ("12.0", "12.0"),
            ("12.3", "12.0"),
            ("12.10", "12.4"),
            ("13.2", "13.0"),
            ("13.10", "13.3"),
            ("14.0", "13.3"),
        ] {
            assert_eq!(Catalog::for_release(release.parse().unwrap()).unwrap().release.to_string(), picked);
        }
        assert!(Catalog::for_release(ToolkitVersion::new(11, 8)).is_err());
    }

    #[test]
    fn catalogs_hold_only_known_controls_and_values_that_they_accept() {
        for catalog in &*CATALOGS {
            assert_eq!(catalog.options().count(), catalog.options.len());
            assert!(catalog.options().all(|(option, values)| values.iter().all(|it| option.accepts(it))));
            assert!(catalog.unroll.iter().all(|value| Setting::Unroll.accepts(value)));
        }
        let has_catalog = |release| CATALOGS.iter().any(|catalog| catalog.release == release);
        assert!(crate::ptx::PASSES.iter().all(|pass| has_catalog(pass.since())));
        assert_eq!(CATALOGS.last().unwrap().options.len(), FileOption::all().len());
    }
}
