//! Knowing a kernel again in another run: by all that it does, and by nothing of where it was built.
//!
//! Files of winners hold these hashes, so the way to make one never changes.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

use super::cubin::{WITH_SYMBOLS, contents, without_records};
use crate::ptx::{Module, portable_name};

pub(crate) struct Identity {
    pub hash: String,
    /// Among them are the names of its variables.
    names: Vec<String>,
}

#[derive(Default)]
struct Hasher(blake3::Hasher);

impl Hasher {
    fn add(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(&(bytes.as_ref().len() as u64).to_le_bytes()).update(bytes.as_ref());
    }

    fn finish(self, names: Vec<String>) -> Identity {
        Identity { hash: self.0.finalize().to_hex()[..32].into(), names }
    }
}

impl Identity {
    /// By the cubin, or if the driver makes that, by the PTX.
    pub fn of(cubin: Option<&[u8]>, ptx: Option<&[u8]>, mangled: &str) -> Option<Self> {
        if let Some(cubin) = cubin {
            return Self::of_cubin(cubin, mangled);
        }
        let (words, mut hasher) = (Module::parse(ptx?).words_of(mangled)?, Hasher::default());
        words.iter().for_each(|word| hasher.add(&*portable_name(word)));
        let names = indexmap::IndexSet::<&str>::from_iter(words)
            .into_iter()
            .filter(|word| !word.starts_with(['%', '.']));
        Some(hasher.finish(names.map(Into::into).collect()))
    }

    /// All the module's data counts, since a winner may have any of it folded in.
    fn of_cubin(cubin: &[u8], mangled: &str) -> Option<Self> {
        let elf = ElfFile64::<Endianness>::parse(cubin).ok()?;
        let (mut hasher, mut names) = (Hasher::default(), Vec::new());
        elf.section_by_name(&format!(".text.{mangled}"))?;
        const IS_KERNEL: u8 = 0x10;
        let kernels = elf
            .symbols()
            .filter(|it| it.kind() == SymbolKind::Text && it.elf_symbol().st_other.0 & IS_KERNEL != 0);
        let others = std::collections::HashSet::<&str>::from_iter(
            kernels.filter_map(|it| it.name().ok()).filter(|name| *name != mangled),
        );
        for section in elf.sections() {
            let name = section.name().ok()?;
            let (kind, owner) = name.rsplit_once('.').unwrap_or_default();
            let is_data = name.starts_with(".nv.global") || name.starts_with(".nv.constant");
            let is_code = [".text", ".nv.info", ".nv.shared", ".nv.local"].contains(&kind);
            if !(is_data || is_code) || others.contains(owner) {
                continue;
            }
            let data = contents(&section).ok()?;
            hasher.add(format!("{kind} {} {}", portable_name(owner), section.size()));
            hasher.add(if kind == ".nv.info" { without_records(data, &WITH_SYMBOLS) } else { data.into() });
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let symbol = portable_name(elf.symbol_by_index(index).ok()?.name().ok()?);
                hasher.add(format!("{offset} {symbol} {}", relocation.addend()));
            }
        }
        for symbol in
            elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && !symbol.is_undefined())
        {
            let (name, section) = (symbol.name().ok()?, elf.section_by_index(symbol.section_index()?).ok()?);
            if [".nv.global", ".nv.global.init", ".nv.constant3"].contains(&section.name().ok()?) {
                hasher.add(format!("{} {} {}", portable_name(name), symbol.address(), symbol.size()));
                names.push(name.into());
            }
        }
        Some(hasher.finish(names))
    }

    /// What it calls the variable that has this name in a build from another folder.
    pub fn variable<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let wanted = portable_name(name);
        let mut alike = self.names.iter().filter(|own| wanted != name && portable_name(own) == wanted);
        if self.names.iter().any(|own| own == name) {
            Some(name)
        } else {
            alike.next().filter(|_| alike.next().is_none()).map(String::as_str)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::compile::Toolkit;

    #[test]
    fn a_kernel_is_known_in_another_folder_and_beside_an_edit_but_not_after_one() {
        let source = "namespace { __device__ int a = 1, b = 1; __global__ void k(int* p) { a = *p; b = 2; } }
            __global__ void other(int* p) { *p = 7; } void* used = (void*)k;";
        let toolkit = &Toolkit::for_tests()[0];
        let identities = |file: &str, source: String| {
            let folder = tempfile::tempdir().unwrap();
            let [path, ptx, cubin] =
                [file, "k.ptx", "k.cubin"].map(|name| folder.path().join(name).display().to_string());
            fs::write(&path, source).unwrap();
            for words in [["-ptx", &path, "-o", &ptx], ["-cubin", &ptx, "-o", &cubin]] {
                toolkit.compile(&[&words[..], &["-arch=sm_90"]].concat(), std::time::Duration::MAX).unwrap();
            }
            let [ptx, cubin] = [ptx, cubin].map(|path| fs::read(path).unwrap());
            let kernel = Module::parse(&ptx).kernels().find(|name| name.contains("1kE")).unwrap();
            [Some(&*cubin), None].map(|cubin| Identity::of(cubin, Some(&ptx), kernel).unwrap())
        };
        let (first, moved) =
            (identities("k.cu", source.into()), identities("moved.cu", source.replace('7', "*p * 9")));
        for (first, moved) in first.iter().zip(&moved) {
            assert_eq!(first.hash, moved.hash);
            let name = first.names.iter().find(|name| name.ends_with("1aE")).unwrap();
            assert!(moved.variable(name).is_some_and(|own| own != name && own.ends_with("1aE")));
        }
        for (from, to) in [("b = 2", "b = 3"), ("a = *p; b = 2", "b = *p; a = 2"), ("a = 1", "a = 5")] {
            let edited = identities("k.cu", source.replace(from, to));
            assert!(first.iter().zip(&edited).all(|(first, edited)| first.hash != edited.hash), "{to}");
        }
    }
}
