//! The option values worth trying, for each compiler release.

use indexmap::IndexMap;
use serde::Deserialize;

use super::FileOption;
use crate::error::{Error, Result};
use crate::space::Value;
use crate::target::ToolkitVersion;

const CATALOGS: &[&str] =
    &[include_str!("../../search_spaces/cuda-12.0.json"), include_str!("../../search_spaces/cuda-12.4.json")];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    /// The first release that this describes.
    pub release: ToolkitVersion,
    options: IndexMap<String, Vec<Value>>,
}

impl Catalog {
    fn all() -> impl Iterator<Item = Self> {
        CATALOGS.iter().map(|json| serde_json::from_str(json).expect("an embedded catalog is valid"))
    }

    /// The newest catalog that is not above `release`.
    pub fn for_release(release: ToolkitVersion) -> Result<Self> {
        Self::all()
            .filter(|catalog| catalog.release <= release)
            .max_by_key(|catalog| catalog.release)
            .ok_or_else(|| {
                Error::input(format!("CUDA {release} is too old: warptune needs 12.0 or later"))
                    .note("name another compiler with --nvcc, or use --fetch-toolkit=13.0")
            })
    }

    /// The first release that has `option`.
    pub fn first_with(option: &FileOption) -> Option<ToolkitVersion> {
        Self::all().filter(|catalog| catalog.has(option)).map(|catalog| catalog.release).min()
    }

    pub fn has(&self, option: &FileOption) -> bool {
        self.options.contains_key(option.name)
    }

    pub fn options(&self) -> impl Iterator<Item = (&'static FileOption, &[Value])> {
        self.options.iter().filter_map(|(name, values)| Some((FileOption::named(name)?, &values[..])))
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
            ("12.4", "12.4"),
            ("12.8", "12.4"),
            ("12.10", "12.4"),
            ("13.10", "12.4"),
        ] {
            assert_eq!(Catalog::for_release(release.parse().unwrap()).unwrap().release.to_string(), picked);
        }
        assert!(Catalog::for_release(ToolkitVersion::new(11, 8)).is_err());
    }

    #[test]
    fn catalogs_hold_only_known_options_and_values_that_they_accept() {
        for catalog in Catalog::all() {
            assert_eq!(catalog.options().count(), catalog.options.len());
            for (option, values) in catalog.options() {
                assert!(values.iter().all(|value| option.accepts(value)), "{}", option.name);
            }
        }
        assert!(FileOption::all().iter().all(|option| Catalog::first_with(option).is_some()));
    }
}
