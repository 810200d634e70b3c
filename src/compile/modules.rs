//! A build's cubins, as things that can be loaded into a running program.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::cubin::{Fingerprint, Fingerprinter, WITH_SYMBOLS, contents, without_records};
use crate::error::{Error, Result};
use crate::ptx::{Entry, Module, kernel_name};
use crate::sys::files;
use crate::text::{list, regex};

/// The device code of one unit. Its files last as long as its build.
#[derive(Clone, Debug)]
pub(crate) struct DeviceModule {
    /// The unit's place in the builder's list.
    pub unit: usize,
    pub cubin: PathBuf,
    pub ptx: Option<PathBuf>,
    /// By mangled name. A kernel's fingerprint does not depend on the others' code.
    pub kernels: HashMap<String, Fingerprint>,
    pub variables: Vec<Variable>,
    /// Whether its cubin also has the code of other units.
    pub is_linked: bool,
}

/// A `__device__`, `__managed__` or `__constant__` variable.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub is_constant: bool,
    pub(super) size: u64,
    pub(super) initial: blake3::Hash,
}

/// A kernel of a program. Two sources may each have a static kernel of one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelId {
    /// Its unit's place in the builder's list.
    pub unit: usize,
    pub mangled: String,
}

/// The instructions of one kernel of a cubin.
pub(crate) fn machine_code<'a>(cubin: &'a [u8], mangled: &str) -> Option<&'a [u8]> {
    ElfFile64::<Endianness>::parse(cubin).ok()?.section_by_name(&format!(".text.{mangled}"))?.data().ok()
}

impl DeviceModule {
    pub(super) fn read(
        unit: usize,
        cubin: PathBuf,
        ptx: Option<PathBuf>,
        bytes: &[u8],
        registers: &[(&str, u64)],
    ) -> object::Result<Self> {
        let elf = ElfFile64::<Endianness>::parse(bytes)?;
        let mut variables = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
            let Some(section) = symbol.section_index() else { continue };
            let (section, name) = (elf.section_by_index(section)?, symbol.name()?);
            let is_constant = section.name()? == ".nv.constant3";
            // The compiler's own strings and tables never change, and Thrust leaves dozens of empty objects.
            let is_empty = symbol.size() == 1 && regex!(r"^_ZN.*(?:6thrust|4cuda|3cub)").is_match(name);
            let is_users = !is_empty && !regex!(r"^(?:\$|__cudart_|__unnamed_)").is_match(name);
            if is_users && (is_constant || section.name()?.starts_with(".nv.global")) {
                let start = usize::try_from(symbol.address()).unwrap_or(usize::MAX);
                let initial = blake3::hash(
                    contents(&section)?
                        .get(start..start.saturating_add(symbol.size() as usize))
                        .unwrap_or_default(),
                );
                variables.push(Variable { name: name.into(), is_constant, size: symbol.size(), initial });
            }
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));

        let mut prints: HashMap<&str, Fingerprinter> = HashMap::new();
        for (kernel, count) in registers {
            prints.entry(kernel).or_default().add(&count.to_le_bytes());
        }
        let mut kernels = Vec::new();
        for section in elf.sections() {
            let name = section.name()?;
            let Some((kind, owner)) = name.rsplit_once('.') else { continue };
            let Some(print) = prints.get_mut(owner).filter(|_| !kind.contains("debug")) else { continue };
            print.add(&section.size().to_le_bytes());
            match contents(&section)? {
                records if kind.ends_with(".nv.info") => {
                    print.add_contents(name, &without_records(records, &WITH_SYMBOLS))
                }
                data => print.add_contents(name, data),
            }
            kernels.extend((kind == ".text").then_some(owner));
        }
        let kernels = kernels.into_iter().map(|name| (name.into(), prints[name].finish())).collect();
        Ok(Self { unit, cubin, ptx, kernels, variables, is_linked: false })
    }

    /// Its kernels, as they are in the `cubin` that it was linked into. Any function there may be one that they call.
    pub(super) fn linked(
        self,
        cubin: &Path,
        ptx: &Path,
        bytes: &[u8],
        registers: &[(&str, u64)],
    ) -> object::Result<Self> {
        let mut whole = Self::read(self.unit, cubin.into(), Some(ptx.into()), bytes, registers)?;
        let mut callees = Fingerprinter::default();
        for section in ElfFile64::<Endianness>::parse(bytes)?.sections() {
            if section.name()?.strip_prefix(".text.").is_some_and(|name| !whole.kernels.contains_key(name)) {
                callees.add(section.data()?);
            }
        }
        whole.kernels.retain(|name, _| self.kernels.contains_key(name));
        whole.kernels.values_mut().for_each(|print| *print = Fingerprint::of_all([*print, callees.finish()]));
        Ok(Self { is_linked: true, ..whole })
    }

    /// The variable that has this name in the source.
    pub fn variable(&self, name: &str) -> Result<&Variable> {
        let names = || self.variables.iter().map(|variable| kernel_name(&variable.name));
        let place = names().position(|own| own == name).ok_or_else(|| {
            Error::input(format!("the source has no __constant__ or __device__ variable {name}"))
                .note(list(names().map(|own| format!("it has {own}"))))
        })?;
        Ok(&self.variables[place])
    }

    /// What the PTX says of one of its kernels.
    pub fn entry(&self, mangled: &str) -> Result<Option<Entry>> {
        let Some(ptx) = &self.ptx else { return Ok(None) };
        Ok(Module::parse(&files::read(ptx)?).entry(mangled))
    }
}
