//! What a program gives the driver to load: a fatbin, a cubin or PTX.

use std::io::Read;
use std::path::PathBuf;
use std::{env, fs};

use crate::compile::Identity;
use crate::sys::files;
use crate::target::Arch;

const WRAPPER: u64 = 0x4662_43b1;
const FATBIN: u64 = 0xba55_ed50;
const ELF: u64 = 0x464c_457f;
/// The kinds of a fatbin's entries, and their flags.
const PTX: u64 = 1;
const CUBIN: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ONE_ARCH_ONLY: u64 = 0x10_0000;
const ENTRY_HEADER: u64 = 64;
/// Code that is larger is taken to be none that can be tuned.
const MOST_BYTES: u64 = 256 << 20;
/// One with no PTX beside it is then taken to be a library's.
const MOST_BYTES_ALONE: u64 = 8 << 20;

/// The code in it for one architecture.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Image {
    pub ptx: Option<Vec<u8>>,
    pub cubin: Option<Vec<u8>>,
    /// The file that it is part of, if it has no PTX and that is known.
    pub library: Option<PathBuf>,
}

/// Gives so many bytes at an address, or with no size, the text there.
pub(super) type Peek<'a> = dyn FnMut(u64, Option<u64>) -> Option<Vec<u8>> + 'a;

impl Image {
    /// Unless it `wants_ptx`, that is read only where the driver has to compile it.
    pub(super) fn read(peek: &mut Peek<'_>, start: u64, arch: Arch, wants_ptx: bool) -> Option<Self> {
        match number(&peek(start, Some(4))?, 0, 4) {
            WRAPPER => {
                let fatbin = number(&peek(start, Some(16))?, 8, 8);
                Self::of_fatbin(peek, fatbin, arch, wants_ptx)
            }
            FATBIN => Self::of_fatbin(peek, start, arch, wants_ptx),
            ELF => {
                // A cubin ends with its tables of sections and of segments.
                let header = peek(start, Some(64))?;
                let end = |offset, size| {
                    number(&header, offset, 8)
                        .checked_add(number(&header, size, 2) * number(&header, size + 2, 2))
                };
                let size = end(32, 54).max(end(40, 58)).filter(|size| *size <= MOST_BYTES)?;
                Some(Self { cubin: peek(start, Some(size)), ..Self::default() })
            }
            _ => Some(Self { ptx: peek(start, None), ..Self::default() }),
        }
    }

    /// That of the code which the GPU runs.
    pub fn hash(&self) -> blake3::Hash {
        blake3::hash(self.cubin.as_ref().or(self.ptx.as_ref()).map_or(&[], Vec::as_slice))
    }

    pub fn identity(&self, mangled: &str) -> Option<Identity> {
        Identity::of(self.cubin.as_deref(), self.ptx.as_deref(), mangled)
    }

    pub fn of_bytes(bytes: &[u8], arch: Arch) -> Option<Self> {
        let mut peek = |start: u64, size: Option<u64>| {
            let rest = bytes.get(usize::try_from(start).ok()?..)?;
            size.map_or(Some(rest), |size| rest.get(..usize::try_from(size).ok()?)).map(Into::into)
        };
        Self::read(&mut peek, 0, arch, true)
    }

    fn of_fatbin(peek: &mut Peek<'_>, start: u64, arch: Arch, wants_ptx: bool) -> Option<Self> {
        let entries = entries(peek, start)?;
        let (ptx, cubin) = (best(&entries, PTX, arch), best(&entries, CUBIN, arch));
        let size = |(header, _): &(Vec<u8>, u64)| number(header, 8, 8).max(number(header, 56, 8));
        ptx.or(cubin.filter(|cubin| size(cubin) <= MOST_BYTES_ALONE))?;
        // A part that cannot be read would leave the baseline unknown.
        let mut read = |entry: Option<_>| entry.map_or(Some(None), |entry| unpack(peek, entry).map(Some));
        let (mut ptx, cubin) = (read(ptx.filter(|_| wants_ptx || cubin.is_none()))?, read(cubin)?);
        ptx.iter_mut().for_each(|ptx| ptx.truncate(memchr::memchr(0, ptx).unwrap_or(ptx.len())));
        Some(Self { ptx, cubin, library: None })
    }

    /// Its own PTX, or else what Triton has kept beside this very cubin, which is all that it gives the driver.
    pub fn find_ptx(&self, kernel: &str) -> Option<Vec<u8>> {
        let in_triton = || {
            let home = files::path_from_env("TRITON_HOME").or_else(env::home_dir);
            let cache =
                files::path_from_env("TRITON_CACHE_DIR").or(home.map(|home| home.join(".triton/cache")))?;
            let cubin = self.cubin.as_ref()?;
            let is_this = |file: &PathBuf| fs::read(file).is_ok_and(|bytes| bytes.starts_with(cubin));
            let folders = fs::read_dir(cache).ok()?.flatten();
            let found = folders.map(|folder| folder.path().join(format!("{kernel}.cubin"))).find(is_this)?;
            fs::read(found.with_extension("ptx")).ok()
        };
        self.ptx.clone().or_else(in_triton)
    }
}

/// The header of each part of a fatbin, and where its contents are.
fn entries(peek: &mut Peek<'_>, start: u64) -> Option<Vec<(Vec<u8>, u64)>> {
    let header = peek(start, Some(16)).filter(|header| number(header, 0, 4) == FATBIN)?;
    let mut next = start.checked_add(number(&header, 6, 2))?;
    let (end, mut entries) = (next.checked_add(number(&header, 8, 8))?, Vec::new());
    while next < end {
        let header = peek(next, Some(ENTRY_HEADER))?;
        let contents = next.checked_add(number(&header, 4, 4).max(ENTRY_HEADER))?;
        next = contents.checked_add(number(&header, 8, 8))?;
        entries.push((header, contents));
    }
    Some(entries)
}

/// The driver takes the newest that the GPU can run.
fn best(entries: &[(Vec<u8>, u64)], kind: u64, arch: Arch) -> Option<&(Vec<u8>, u64)> {
    let fitting = entries.iter().filter(|(header, _)| number(header, 0, 2) == kind && fits(header, arch));
    fitting.max_by_key(|(header, _)| (number(header, 28, 4), number(header, 40, 8) & ONE_ARCH_ONLY))
}

fn fits(header: &[u8], gpu: Arch) -> bool {
    let Ok(own) = number(header, 28, 4).to_string().parse::<Arch>() else { return false };
    match number(header, 0, 2) {
        _ if number(header, 40, 8) & ONE_ARCH_ONLY != 0 => own == gpu,
        PTX => own <= gpu,
        _ => own.runs_on(gpu),
    }
}

fn unpack(peek: &mut Peek<'_>, (header, contents): &(Vec<u8>, u64)) -> Option<Vec<u8>> {
    let (flags, unpacked_size) = (number(header, 40, 8), number(header, 56, 8).min(MOST_BYTES));
    let size = if flags & (LZ4 | ZSTD) == 0 { number(header, 8, 8) } else { number(header, 16, 4) };
    let bytes = peek(*contents, Some(Some(size).filter(|size| *size <= MOST_BYTES)?))?;
    if flags & ZSTD != 0 {
        let mut unpacked = Vec::new();
        ruzstd::decoding::StreamingDecoder::new(&*bytes)
            .ok()?
            .take(unpacked_size)
            .read_to_end(&mut unpacked)
            .ok()?;
        Some(unpacked)
    } else if flags & LZ4 != 0 {
        lz4_flex::block::decompress(&bytes, unpacked_size as usize).ok()
    } else {
        Some(bytes)
    }
}

/// The little-endian number of this width at an offset, as far as its bytes are there.
pub(crate) fn number(bytes: &[u8], offset: usize, width: usize) -> u64 {
    bytes.iter().skip(offset).take(width).rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile::Toolkit;

    #[test]
    fn the_code_that_the_driver_would_take_is_found_however_it_is_packed() {
        let folder = tempfile::tempdir().unwrap();
        let [source, made] = ["k.cu", "made"].map(|name| folder.path().join(name).display().to_string());
        fs::write(&source, "__global__ void k(int* p) { *p = 7; }").unwrap();
        let codes = "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=[sm_90a,compute_90a]";
        for toolkit in Toolkit::for_tests() {
            let build = |options: &str| {
                let words = Vec::from_iter(options.split(' ').chain([&*source, "-o", &made]));
                toolkit.compile(&words, std::time::Duration::MAX).unwrap();
                fs::read(&made).unwrap()
            };
            let cubin = build("-cubin -arch=sm_80");
            assert_eq!(
                Image::of_bytes(&[&cubin[..], b"more"].concat(), Arch::DEFAULT).unwrap().cubin,
                Some(cubin)
            );
            for packing in ["--no-compress", "-Xfatbin=-compress-all"] {
                let fatbin = build(&format!("-fatbin {codes} {packing}"));
                let found = |arch: &str| {
                    let Image { ptx, cubin, .. } = Image::of_bytes(&fatbin, arch.parse().unwrap())?;
                    let target = crate::ptx::Module::parse(&ptx?).arch.to_string();
                    Some((target, cubin.is_some_and(|cubin| cubin.starts_with(b"\x7fELF"))))
                };
                let [own, specific, jitted] = [("sm_80", true), ("sm_90a", true), ("sm_80", false)]
                    .map(|(it, has)| Some((it.into(), has)));
                assert_eq!(["75", "86", "90", "100"].map(found), [None, own, specific, jitted]);
                (0..fatbin.len())
                    .step_by(97)
                    .for_each(|end| drop(Image::of_bytes(&fatbin[..end], Arch::DEFAULT)));
            }
        }
    }
}
