//! Reading PTX far enough to find its kernels, loads and stores, and editing those.

mod access;
mod edit;
mod entry;
mod lines;
mod lookahead;
mod names;

use std::ops::Range;

use crate::target::Arch;
use crate::text::{ascii_only, blank, regex};
pub(crate) use entry::Entry;
pub(crate) use lines::LineUse;
pub(crate) use names::{find_kernel, kernel_name};

const REGISTERS_PER_SM: u64 = 65536;
const WARP: u64 = 32;
const LARGEST_BLOCK: u64 = 1024;
/// An SM's registers are split between four schedulers, and a thread's come in eights.
const SCHEDULERS: u64 = 4;
const REGISTER_STEP: u64 = 8;

/// The largest block that can launch when each thread uses this many registers.
pub(crate) fn largest_block(registers: u64) -> u64 {
    let per_warp = registers.max(1).next_multiple_of(REGISTER_STEP) * WARP;
    (REGISTERS_PER_SM / SCHEDULERS / per_warp * SCHEDULERS * WARP).min(LARGEST_BLOCK)
}

/// One PTX file.
pub(crate) struct Module<'a> {
    text: &'a [u8],
    /// The text with comments and strings blanked, byte for byte.
    code: String,
    functions: Vec<Function>,
}

struct Function {
    mangled: String,
    /// The name that sites use.
    name: String,
    is_kernel: bool,
    parameters: Range<usize>,
    /// From the end of the parameters to the opening brace.
    directives: Range<usize>,
    /// Inside the braces.
    body: Range<usize>,
}

impl<'a> Module<'a> {
    /// Never fails: what is not understood offers no site, and is for ptxas to judge.
    pub fn parse(text: &'a [u8]) -> Self {
        let mut code = ascii_only(text);
        blank(&mut code, regex!(r#"//[^\n]*|/\*(?s:.*?)\*/|"[^"\n]*""#));

        let header = regex!(
            r"\.(entry|func)\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?(?:\([^)]*\)\s*)?([\w$%]+)\s*(\([^)]*\)|)((?:\.pragma\s*;|[^{;])*)([{;])"
        );
        let (mut functions, mut from) = (Vec::new(), 0);
        while let Some(found) = header.captures_at(&code, from) {
            let range = |group| found.get(group).map_or(0..0, |found| found.range());
            from = range(0).end;
            let Some(end) = (&found[5] == "{").then(|| closing_brace(&code, from)).flatten() else {
                continue;
            };
            let (mangled, is_kernel) = (found[2].to_owned(), &found[1] == "entry");
            functions.push(Function {
                name: kernel_name(&mangled),
                mangled,
                is_kernel,
                parameters: range(3),
                directives: range(4),
                body: from..end,
            });
            from = end;
        }
        Self { text, code, functions }
    }

    /// Their mangled names.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().filter(|function| function.is_kernel).map(|function| function.mangled.as_str())
    }

    pub fn arch(&self) -> Arch {
        regex!(r"\.target\s+(sm_\w+)")
            .captures(&self.code)
            .and_then(|found| found[1].parse().ok())
            .unwrap_or(Arch::DEFAULT)
    }

    /// The mangled name of each kernel that has launch bounds, and the threads that they allow.
    pub fn launch_bounds(&self) -> impl Iterator<Item = (&str, u64)> {
        self.functions.iter().filter_map(|function| Some((function.mangled.as_str(), self.bound(function)?)))
    }

    fn bound(&self, function: &Function) -> Option<u64> {
        let found = regex!(r"\.(?:max|req)ntid\s+([0-9][0-9,\s]*)")
            .captures(&self.code[function.directives.clone()])?;
        found[1]
            .split(',')
            .try_fold(1_u64, |threads, extent| threads.checked_mul(extent.trim().parse().ok()?))
            .filter(|threads| *threads > 0)
    }
}

/// The place of the brace that closes the one before `from`.
fn closing_brace(code: &str, from: usize) -> Option<usize> {
    let mut depth = 1;
    memchr::memchr2_iter(b'{', b'}', &code.as_bytes()[from..]).map(|place| from + place).find(|&place| {
        depth += if code.as_bytes()[place] == b'{' { 1 } else { -1 };
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_limit_the_block() {
        assert_eq!(
            [32, 64, 65, 72, 80, 104, 128, 168, 255].map(largest_block),
            [1024, 1024, 896, 896, 768, 512, 512, 384, 256]
        );
    }
}
