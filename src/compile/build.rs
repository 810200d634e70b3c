//! A finished build, and what can be learnt from its files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::cubin::{Fingerprint, Fingerprinter, unreadable};
use super::staged::HOST_CODE;
use super::{Arguments, DeviceModule, Figures, KernelId, figures, preprocessed};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::ptx::{Module, kernel_name, largest_block};
use crate::search::{Attempt, Invalid};
use crate::sys::files;
use crate::text::{list, regex};

/// What is known of a build without its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BuildInfo {
    pub controls: Vec<Control>,
    pub fingerprint: Fingerprint,
    /// The fingerprint of the device code alone.
    pub device_code: Fingerprint,
    pub figures: Figures,
    /// For each kernel's mangled name, the largest block that it can be launched with.
    pub largest_blocks: BTreeMap<String, u64>,
    /// As [`Origin`](crate::artifact::Origin) records them.
    pub kernel_parameters: BTreeMap<String, BTreeSet<String>>,
    /// How long the compilers worked on it.
    pub duration: Duration,
    /// The steps that were run, and not taken from a cache.
    pub steps: Vec<String>,
}

impl BuildInfo {
    /// Each kernel that takes smaller blocks than it did in `base`, with its largest then and now.
    pub fn smaller_blocks_than(&self, base: &Self) -> BTreeSet<(String, u64, u64)> {
        let smaller = |(mangled, &threads): (&String, &u64)| {
            let name = kernel_name(mangled);
            // A macro can change a template's arguments, and so its mangled name.
            let gone =
                base.largest_blocks.iter().filter(|(other, _)| !self.largest_blocks.contains_key(*other));
            let alike = || gone.filter(|(other, _)| kernel_name(other) == name).map(|(_, most)| most).max();
            let before = *base.largest_blocks.get(mangled).or_else(alike)?;
            (before > threads).then_some((name, before, threads))
        };
        self.largest_blocks.iter().filter_map(smaller).collect()
    }
}

/// Its files go when it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Build {
    pub info: BuildInfo,
    _folder: Option<TempDir>,
    /// The program, if that is what was built.
    pub executable: PathBuf,
    pub(super) notes: Notes,
    /// Read when they are first asked for.
    modules: OnceLock<Result<Vec<DeviceModule>>>,
}

/// What was gathered while the units were compiled.
#[derive(Debug, Default)]
pub(super) struct Notes {
    /// The work folder of each unit that was compiled, by its place in the builder's list.
    pub units: Vec<(usize, PathBuf)>,
    pub log: String,
    pub found: HashSet<String>,
    /// Why each control that would have overruled the author was left out.
    pub withheld: BTreeSet<String>,
    pub ran: Vec<&'static str>,
    pub is_whole_program: HashMap<usize, bool>,
    /// The arguments that nvcc gives ptxas for each unit.
    pub assembling: HashMap<usize, Arguments>,
    /// What is linked into the program.
    pub objects: Vec<String>,
    /// Why plain nvcc had to be used, if it had to.
    pub unstaged: Option<String>,
    pub linked: Option<Linked>,
}

/// The device code of the relocatable units, together.
#[derive(Debug)]
pub(super) struct Linked {
    pub units: HashSet<usize>,
    pub cubin: PathBuf,
    pub ptx: PathBuf,
}

impl Notes {
    /// Those of every unit.
    pub fn files_ending(&self, ending: &str) -> impl Iterator<Item = PathBuf> {
        self.units.iter().flat_map(move |(_, work)| files_ending(work, ending))
    }
}

impl Build {
    /// Reads the files of a build. Its host code counts towards its fingerprint if it is to be run.
    pub(super) fn inspect(
        folder: TempDir,
        controls: &[Control],
        notes: Notes,
        with_host_code: bool,
    ) -> Result<Self> {
        let mut print = Fingerprinter::default();
        for cubin in notes.files_ending(".cubin") {
            print.add_cubin(&files::read(&cubin)?)?;
        }
        let device_code = print.finish();
        for host_code in notes.files_ending(HOST_CODE).filter(|_| with_host_code) {
            print.add(preprocessed::code_hash(&files::read_text(&host_code)?).as_bytes());
        }
        if with_host_code && controls.iter().any(Control::changes_command) {
            print.add(command_changes(controls).as_bytes());
        }
        if notes.unstaged.is_some() {
            // Steps that are not understood may make code that is not seen here.
            print.add(format!("{controls:?}").as_bytes());
        }

        let (mut bounds, mut kernel_parameters) = (HashMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let has_argument_site = |(kernel, _): &(String, String)| {
            let mut sites = controls.iter().filter_map(Control::site);
            sites.any(|(_, site, _)| site.starts_with(&format!("{kernel}:arg")))
        };
        for ptx in notes.files_ending(".ptx") {
            let text = files::read(&ptx)?;
            let module = Module::parse(&text);
            bounds.extend(module.launch_bounds().map(|(kernel, threads)| (kernel.to_owned(), threads)));
            for (kernel, types) in module.parameter_types().filter(has_argument_site) {
                kernel_parameters.entry(kernel).or_default().insert(types);
            }
        }
        let mut largest_blocks = BTreeMap::new();
        for (kernel, registers) in figures::registers_by_kernel(&notes.log) {
            let threads = largest_block(registers).min(bounds.get(kernel).copied().unwrap_or(u64::MAX));
            let least = largest_blocks.entry(kernel.to_owned()).or_insert(threads);
            *least = threads.min(*least);
        }
        let info = BuildInfo {
            controls: controls.into(),
            fingerprint: print.finish(),
            device_code,
            figures: Figures::from_log(&notes.log, print.code_bytes),
            largest_blocks,
            kernel_parameters,
            duration: Duration::ZERO,
            steps: notes.ran.iter().map(ToString::to_string).collect(),
        };
        let executable = executable_in(folder.path());
        Ok(Self { info, executable, _folder: Some(folder), notes, modules: OnceLock::new() })
    }

    /// What the compilers printed, less the figures of ptxas.
    pub fn warnings(&self) -> String {
        let is_news = |line: &&str| !regex!(r"^ptxas info|bytes stack frame").is_match(line);
        self.notes.log.lines().filter(is_news).collect::<Vec<_>>().join("\n").trim().into()
    }

    /// The names of the controls whose sites are in this build.
    pub fn found_sites(&self) -> &HashSet<String> {
        &self.notes.found
    }

    /// A warning for each control that was left out, since it would have overruled the author.
    pub fn withheld(&self) -> &BTreeSet<String> {
        &self.notes.withheld
    }

    /// The controls whose sites are not in this build.
    pub fn missing_sites(&self) -> Vec<&Control> {
        self.info.controls.iter().filter(|control| control.lacks_site(&self.notes.found)).collect()
    }

    /// The module that holds a kernel, and the kernel's fingerprint.
    pub fn kernel(&self, KernelId { unit, mangled }: &KernelId) -> Attempt<(&DeviceModule, Fingerprint)> {
        let module = self.modules()?.iter().find(|module| module.unit == *unit);
        let found = module.and_then(|module| Some((module, *module.kernels.get(mangled)?)));
        Ok(found.ok_or_else(|| Invalid::Build(format!("it has no kernel {}", kernel_name(mangled))))?)
    }

    /// The kernels whose code is not the same in `base`, or that it lacks.
    pub fn kernels_changed_from(&self, base: &Self) -> Result<Vec<KernelId>> {
        let mut changed = Vec::new();
        for DeviceModule { unit, kernels, .. } in self.modules()? {
            let before = base.modules()?.iter().find(|module| module.unit == *unit);
            let differs = |(name, print): &(&String, &Fingerprint)| {
                before.and_then(|it| it.kernels.get(*name)) != Some(print)
            };
            let names = BTreeSet::from_iter(kernels.iter().filter(differs).map(|(name, _)| name));
            changed.extend(names.into_iter().map(|name| KernelId { unit: *unit, mangled: name.clone() }));
        }
        Ok(changed)
    }

    /// Whether each cubin stands alone, with no device link to come.
    pub fn has_whole_modules(&self) -> bool {
        let is_linked = |unit| self.notes.linked.as_ref().is_some_and(|linked| linked.units.contains(unit));
        self.notes.unstaged.is_none()
            && self.notes.is_whole_program.iter().all(|(unit, is_whole)| *is_whole || is_linked(unit))
    }

    pub fn modules(&self) -> Result<&[DeviceModule]> {
        self.modules.get_or_init(|| self.read_modules()).as_deref().map_err(Error::clone)
    }

    fn read_modules(&self) -> Result<Vec<DeviceModule>> {
        let registers: Vec<(&str, u64)> = figures::registers_by_kernel(&self.notes.log).collect();
        let mut modules = Vec::new();
        for (unit, work) in &self.notes.units {
            let Some(cubin) = files_ending(work, ".cubin").pop() else { continue };
            let (bytes, ptx) = (files::read(&cubin)?, files_ending(work, ".ptx").into_iter().next());
            let mut module = DeviceModule::read(*unit, cubin, ptx, &bytes, &registers).map_err(unreadable)?;
            if let Some(Linked { cubin, ptx, .. }) =
                self.notes.linked.as_ref().filter(|it| it.units.contains(unit))
            {
                module = module.linked(cubin, ptx, &files::read(cubin)?, &registers).map_err(unreadable)?;
            }
            modules.push(module);
        }
        Ok(modules)
    }

    /// All that a program fixes before a launch: its host code, and how its variables start.
    pub fn surroundings(&self) -> Result<Fingerprint> {
        let mut print = Fingerprinter::default();
        for host_code in self.notes.files_ending(".cudafe1.cpp") {
            print.add(preprocessed::host_code_hash(&files::read_text(&host_code)?).as_bytes());
        }
        for plain in self.notes.files_ending(&format!(".o{HOST_CODE}")) {
            print.add(preprocessed::code_hash(&files::read_text(&plain)?).as_bytes());
        }
        for variable in self.modules()?.iter().flat_map(|module| &module.variables) {
            print.add(format!("{} {} {}", variable.name, variable.size, variable.initial).as_bytes());
        }
        print.add(command_changes(&self.info.controls).as_bytes());
        Ok(print.finish())
    }
}

/// How the program is run otherwise than the baseline is.
fn command_changes(controls: &[Control]) -> String {
    list(controls.iter().filter(|control| control.changes_command()))
}

pub(super) fn executable_in(folder: &Path) -> PathBuf {
    folder.join("program")
}

pub(super) fn files_ending(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    paths.sort();
    paths
}
