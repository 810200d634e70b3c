//! Telling whether two builds are the same program.
//!
//! A cubin also records the options that made it, so equal programs are seldom equal files.

use std::fmt;

use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

use crate::error::{Error, Result};
use crate::text::regex;

/// The record of the register cap that was asked for. The count that was used is in another.
const REGISTER_CAP: [u8; 2] = [3, 0x1b];
/// The records of a kernel's metadata that hold numbers of symbols, which an edit elsewhere changes.
pub(super) const WITH_SYMBOLS: [[u8; 2]; 2] = [[4, 0x0a], [4, 0x0f]];

/// Equal for builds with the same instructions, data, launch metadata and host code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Fingerprint(#[serde(with = "hex")] [u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0[..8]))
    }
}

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// One for a whole list.
    pub fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut print = Fingerprinter::default();
        parts.into_iter().for_each(|part| print.add(&part.0));
        print.finish()
    }
}

pub(super) fn unreadable(cause: object::Error) -> Error {
    Error::failed(format!("cannot read a cubin that the compiler made: {cause}"))
}

/// Memory that starts empty has no bytes in the file, though in a relocatable cubin its section's type does not say so.
pub(super) fn contents<'a>(section: &impl ObjectSection<'a>) -> object::Result<&'a [u8]> {
    let is_empty =
        regex!(r"^(?:\.nv\.merc)?\.nv[._](?:(?:debug\.)?shared|local|global$)").is_match(section.name()?);
    if is_empty { Ok(&[]) } else { section.data() }
}

/// Collects the parts of a build.
#[derive(Default)]
pub(super) struct Fingerprinter {
    hasher: blake3::Hasher,
    /// The size of the machine code seen so far.
    pub code_bytes: u64,
}

impl Fingerprinter {
    pub fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(&bytes.len().to_le_bytes()).update(bytes);
    }

    /// Adds what a cubin makes the GPU do. The names of what it defines are left out: those in an
    /// anonymous namespace can change from build to build, and the host code holds the rest.
    pub fn add_cubin(&mut self, bytes: &[u8]) -> Result<()> {
        self.add_elf(bytes).map_err(unreadable)
    }

    fn add_elf(&mut self, bytes: &[u8]) -> object::Result<()> {
        let elf = ElfFile64::<Endianness>::parse(bytes)?;
        // These hold names, the tools' own arguments, or places in the source.
        let left_out = regex!(
            r"^(?:\.nv\.merc)?(?:\.rela?)?\.(?:note|debug|nv_debug|(?:sh)?strtab|symtab|nv\.prototype)"
        );
        for section in elf.sections() {
            let name = section.name()?;
            let kind = regex!(r"\.(?:_Z|__nv_static_)").split(name).next().unwrap_or(name);
            if left_out.is_match(kind) {
                continue;
            }
            self.add(kind.as_bytes());
            self.add(&section.size().to_le_bytes());
            self.add(&section.elf_section_header().sh_info(elf.endian()).to_le_bytes());
            self.add_contents(name, contents(&section)?);
            if name.starts_with(".text.") {
                self.code_bytes += section.size();
            }
        }
        for symbol in elf.symbols() {
            self.add(if symbol.is_undefined() { symbol.name_bytes()? } else { b"" });
            self.add(&[symbol.address().to_le_bytes(), symbol.size().to_le_bytes()].concat());
        }
        Ok(())
    }

    /// Adds what the section of this name holds.
    pub fn add_contents(&mut self, name: &str, data: &[u8]) {
        if name.starts_with(".nv.info") || name.starts_with(".nv.merc.nv.info") {
            self.add(&without_records(data, &[REGISTER_CAP]));
        } else {
            self.add(data);
        }
    }

    pub fn finish(&self) -> Fingerprint {
        Fingerprint(self.hasher.finalize().into())
    }
}

/// Launch metadata, less the records of these formats and attributes.
///
/// The section is a run of records: a format, an attribute, and two bytes that are a value or a
/// length. Anything unexpected is kept, which can only make two builds look different.
pub(super) fn without_records(mut records: &[u8], left_out: &[[u8; 2]]) -> Vec<u8> {
    const SIZED_FORMAT: u8 = 4;
    let mut kept = Vec::new();
    while let [format, attribute, low, high, ..] = *records {
        let length =
            4 + if format == SIZED_FORMAT { usize::from(u16::from_le_bytes([low, high])) } else { 0 };
        let Some((record, rest)) = records.split_at_checked(length) else { break };
        if !left_out.contains(&[format, attribute]) {
            kept.extend(record);
        }
        records = rest;
    }
    kept.extend(records);
    kept
}
