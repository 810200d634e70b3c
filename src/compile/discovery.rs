//! Finding the loops, kernels, loads and stores that a program offers for control.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::build::{Notes, files_ending};
use super::unit::file_name;
use super::{Build, Builder, Product, Unit};
use crate::controls::unroll::loop_sites;
use crate::controls::{Control, Site, find_loops, ptx_sites};
use crate::ptx::{Module, kernel_name};
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

impl Builder {
    /// The sites of the program under `macros`, or why it has none to offer. Those of a kernel are
    /// left out unless `is_wanted` accepts its mangled name. They are for that instance alone if another of its name is
    /// not wanted, or if `may_have_others` says that there may be some elsewhere.
    ///
    /// The C++ grammar finds the loops, and the compiler's line information says which of them
    /// became device code. That sees through templates, lambdas and macros for `__device__`.
    pub fn sites(
        &self,
        user_files: &[impl AsRef<Path>],
        macros: &[Control],
        is_wanted: impl Fn(&str) -> bool,
        may_have_others: impl Fn(&str) -> bool,
        cancel: &CancelToken,
    ) -> Attempt<Vec<Site>> {
        let build = match self.build(macros, Product::AnnotatedPtx, cancel) {
            Ok(Build { notes: Notes { unstaged: Some(why), .. }, .. }) => Err(why),
            Ok(build) => Ok(build),
            Err(failure) => Err(format!("with -lineinfo, the program {}", failure.invalid()?)),
        };
        let build = build.map_err(Invalid::Build)?;
        let for_nvrtc = self.front_ends.values().flat_map(|front_end| front_end.sources.paths());
        let user_files = user_files.iter().map(AsRef::as_ref).chain(for_nvrtc);
        let user_files = Vec::from_iter(user_files.filter_map(|file| file.canonicalize().ok()));
        let mut shared_names = HashSet::new();
        for ptx in build.notes.files_ending(".ptx") {
            let text = files::read(&ptx)?;
            shared_names.extend(Module::parse(&text).kernels().filter(|it| !is_wanted(it)).map(kernel_name));
        }
        let is_named_alone =
            |mangled: &str| may_have_others(mangled) || shared_names.contains(&kernel_name(mangled));
        let mut sites: IndexMap<_, (Site, HashSet<usize>)> = IndexMap::new();
        for (index, work) in &build.notes.units {
            let unit = &self.units()[*index];
            for ptx in files_ending(work, ".ptx") {
                let text = files::read(&ptx)?;
                let module = Module::parse(&text).with_kernels(&is_wanted);
                let mut found = Vec::new();
                for (path, lines) in module.line_use().into_iter().filter(|_| !unit.is_ptx()) {
                    let real = unit.folder.join(&path).canonicalize().ok();
                    let Some(file) = real.filter(|file| user_files.contains(file)) else { continue };
                    let loops = find_loops(&file_name(&path), &files::read(&file)?)?;
                    found.extend(loop_sites(&loops, &lines, module.arch));
                }
                found.extend(ptx_sites(
                    &module,
                    build.notes.is_whole_program.get(index) == Some(&true),
                    is_named_alone,
                ));
                found.retain(|site| unit.options.setting_of(site.setting.overrides()).is_none());
                // One name may cover several instances of a template, and covers each architecture.
                for site in found {
                    let key = (site.setting, site.name.clone());
                    let (known, holders) = sites.entry(key).or_insert_with(|| (site.clone(), HashSet::new()));
                    holders.insert(*index);
                    (known.arch, known.weight) = (known.arch.max(site.arch), known.weight.max(site.weight));
                }
            }
        }
        // A build is held to a site by its source's name, so every source of that name must have it.
        let names: Vec<_> = self.units().iter().map(Unit::name).collect();
        let unit = |holders: &HashSet<usize>| {
            let lacking = || (0..names.len()).filter(|index| !holders.contains(index));
            names.iter().flatten().find(|name| lacking().all(|it| names[it].as_ref() != Some(name))).cloned()
        };
        Ok(sites.into_values().map(|(site, holders)| Site { unit: unit(&holders), ..site }).collect())
    }
}
