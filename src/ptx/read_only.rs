//! Marking loads as being of read-only memory, so that they can be made ahead of the stores before them.
//!
//! That is right only at a launch where the pointers that they go through are in other allocations than all that the
//! kernel stores through. Only the agent can check that.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::access::Argument;
use super::edits::Edits;
use super::syntax::{Function, Instruction, Module};
use crate::text::regex;

/// The agent asks the driver about each of them at every launch.
const MOST_POINTERS: usize = 8;
/// Each follows the addresses around one more loop.
const MOST_ROUNDS: usize = 32;

/// None of the arguments that are `read` points into the allocation of one that is `written`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DistinctPointers {
    pub read: BTreeSet<Argument>,
    pub written: BTreeSet<Argument>,
}

impl DistinctPointers {
    pub fn is_empty(&self) -> bool {
        self.read.is_empty()
    }

    pub fn are_few(&self) -> bool {
        self.read.len() + self.written.len() <= MOST_POINTERS
    }
}

/// What a register may hold.
#[derive(Clone, PartialEq)]
enum Content {
    Number,
    /// 64 bits from memory, from a symbol or from an argument that is not known to be a pointer. Until it is scaled, it may be
    /// an address or a distance between two.
    Word,
    /// An offset from one of these.
    Address(BTreeSet<Argument>),
    Unknown,
}

impl Content {
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number, Self::Number) => Self::Number,
            (Self::Number | Self::Word, Self::Number | Self::Word) => Self::Word,
            (Self::Address(own), Self::Address(others)) => Self::Address(&own | &others),
            _ => Self::Unknown,
        }
    }
}

impl Module<'_> {
    /// Its text with a kernel's loads marked, and which part of what is `allowed` that assumes. Gives nothing unless
    /// every store is known to go through another argument, and one of them can come before such a load.
    pub fn with_read_only_loads(
        &self,
        mangled: &str,
        allowed: &DistinctPointers,
    ) -> Option<(Vec<u8>, DistinctPointers)> {
        let kernel = self.functions.iter().find(|it| it.is_kernel && it.mangled == mangled)?;
        // Others could wait for what another kernel or the host writes.
        if allowed.is_empty() || kernel.has_operation("call") || !self.has_independent_threads(kernel) {
            return None;
        }
        let contents = contents(kernel)?;
        let bases = |access: &Instruction<'_>| match contents.get(access.address()?.0)? {
            Content::Address(bases) => Some(bases),
            _ => None,
        };
        let is_own = |it: &Instruction<'_>| it.modifiers().any(|part| part == "local");
        let stores = Vec::from_iter(kernel.instructions().filter(|it| it.operation() == "st" && !is_own(it)));
        let mut pointers = DistinctPointers::default();
        for store in &stores {
            pointers.written.extend(bases(store)?);
        }
        let first_store = stores.first().filter(|_| pointers.written.is_subset(&allowed.written))?.span.start;
        let loops = kernel.loops().into_iter().filter(|(_, code)| code.end > first_store);
        let after_store = loops.map(|(_, code)| code.start).fold(first_store, usize::min);

        let (mut edits, mut gains) = (Edits::default(), false);
        for load in kernel.instructions() {
            let plain = regex!(r"^(ld\.global(?:\.(?:ca|cg|cs))?)(?:\.L[12]::\w+)*(?:\.v[248])?\.[busf]\d+$");
            let Some((start, bases)) = plain.captures(load.opcode).zip(bases(load)) else { continue };
            let more = DistinctPointers { read: &pointers.read | bases, written: pointers.written.clone() };
            if bases.is_subset(&allowed.read) && bases.is_disjoint(&more.written) && more.are_few() {
                edits.after(load.span.start + start[1].len(), ".nc".into());
                (pointers, gains) = (more, gains || load.span.start >= after_store);
            }
        }
        gains.then(|| (edits.print(self.text), pointers))
    }
}

/// That of each register, whichever instruction wrote it last.
fn contents<'a>(kernel: &Function<'a>) -> Option<HashMap<&'a str, Content>> {
    let code = || kernel.instructions().filter(|it| !it.operation().is_empty());
    let registers = HashSet::<&str>::from_iter(code().flat_map(Instruction::written));
    let (pointers, mut contents) = (kernel.pointer_arguments(), HashMap::<&str, Content>::new());
    for _ in 0..MOST_ROUNDS {
        let mut has_changed = false;
        for instruction in code() {
            let of = |word: &str| match word.split('.').next().filter(|name| registers.contains(name)) {
                Some(name) => contents.get(name).cloned(),
                None if word.starts_with(|it: char| it.is_ascii_alphabetic() || "_$".contains(it)) => {
                    Some(Content::Word)
                }
                None => Some(Content::Number),
            };
            let Some(result) = result_of(instruction, of) else { continue };
            let argument =
                kernel.argument_read_by(instruction).filter(|_| instruction.opcode.ends_with("64"));
            for (lane, name) in instruction.written().enumerate() {
                let argument = argument.map(|(position, offset)| (position, offset.saturating_add(8 * lane)));
                let new = match argument.filter(|it| pointers.contains(it)) {
                    Some(_) if instruction.operands.contains(&"_") => Content::Unknown,
                    Some(pointer) => Content::Address([pointer].into()),
                    None => result.clone(),
                };
                let all = contents.get(name).map_or(new.clone(), |old| old.clone().or(new));
                has_changed |= contents.insert(name, all.clone()) != Some(all);
            }
        }
        if !has_changed && contents.len() == registers.len() {
            return Some(contents);
        } else if !has_changed {
            // These depend only on each other.
            registers.iter().for_each(|name| _ = contents.entry(name).or_insert(Content::Unknown));
        }
    }
    None
}

/// Gives nothing while that depends on a register of which nothing is known yet. `of` gives a word's content.
fn result_of(instruction: &Instruction<'_>, of: impl Fn(&str) -> Option<Content>) -> Option<Content> {
    use Content::{Address, Number, Unknown, Word};
    let (operation, opcode) = (instruction.operation(), instruction.opcode);
    let is_wide = opcode.ends_with("64") || opcode.ends_with("128") || opcode.starts_with("mad.wide");
    let words = Vec::from_iter(instruction.read().filter(|word| *word != ","));
    Some(match (operation, &words[..]) {
        ("ld", _) if is_wide => Word,
        ("ld" | "setp", _) => Number,
        ("mov" | "cvta", [source]) | ("and", [source, "-", _]) if is_wide => of(source)?,
        ("selp", [a, b, _]) if is_wide => [of(a), of(b)].into_iter().flatten().reduce(Content::or)?,
        _ => {
            let sources: Vec<Content> = words.iter().map(|word| of(word)).collect::<Option<_>>()?;
            let is_scaled = |place: usize| match operation {
                "mad" => place + 1 < sources.len(),
                _ => !is_wide || ["mul", "shl", "shr", "div", "rem", "cvt"].contains(&operation),
            };
            let is_base =
                |place| operation == "add" || operation == "mad" || operation == "sub" && place == 0;
            let matters =
                |(place, it): &(usize, &Content)| **it != Number && !(**it == Word && is_scaled(*place));
            match Vec::from_iter(sources.iter().enumerate().filter(matters))[..] {
                [] if is_wide && words.contains(&"{") => Word,
                [] => Number,
                [(place, address @ Address(_))] if is_base(place) && !is_scaled(place) => address.clone(),
                ref all if all.iter().all(|(_, it)| **it == Word) => Word,
                _ => Unknown,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ALL: [Argument; 3] = [(0, 0), (1, 0), (2, 0)];

    /// `%a`, `%b` and `%c` are pointers, and `%n` is a size.
    fn marked(code: &str, allowed: &[Argument]) -> Option<(String, DistinctPointers)> {
        let ptx = format!(
            ".entry k(.param .u64 a, .param .u64 b, .param .u64 .ptr c, .param .u64 n) {{
                .reg .b64 %a, %b, %c, %n, %x, %y, %r<9>; .reg .b32 %v; .reg .pred %p;
                ld.param.u64 %r7, [a]; cvta.to.global.u64 %a, %r7; ld.param.u64 %r8, [b]; cvta.to.global.u64 %b, %r8;
                ld.param.u64 %c, [c]; ld.param.u64 %n, [n]; mov.u32 %v, 0; {code} }}"
        );
        let allowed = DistinctPointers { read: allowed.iter().copied().collect(), written: ALL.into() };
        let (text, pointers) = Module::parse(ptx.as_bytes()).with_read_only_loads("k", &allowed)?;
        Some((String::from_utf8(text).unwrap(), pointers))
    }

    #[test]
    fn a_load_in_a_loop_with_a_store_is_marked() {
        let code =
            "and.b64 %b, %b, -16; shl.b64 %r1, %n, 2; add.s64 %x, %r1, %b; mad.wide.s32 %y, %v, -4, %a; ld.global.u32 %v, [%a];
            $L: ld.global.cs.L2::64B.u32 %v, [%x+4]; st.global.u32 [%y], %v; add.s64 %x, %x, -8; @%p bra $L;";
        let (text, pointers) = marked(code, &ALL).unwrap();
        assert!(text.contains("ld.global.cs.nc.L2::64B.u32") && text.contains("ld.global.u32 %v, [%a]"));
        assert_eq!(pointers, DistinctPointers { read: [(1, 0)].into(), written: [(0, 0)].into() });
        assert_eq!(marked(code, &[(2, 0)]), None);
    }

    #[test]
    fn nothing_is_marked_where_a_store_could_go_anywhere_or_comes_last() {
        let load = "ld.global.u32 %v, [%b];";
        for store in [
            "ld.global.u64 %x, [%c]; st.global.u32 [%x], %v;",
            "ld.global.u64 %y, [%c]; selp.b64 %x, %a, %y, %p; st.global.u32 [%x], %v;",
            "selp.b64 %x, %a, %b, %p; st.global.u32 [%x], %v;",
            "sub.s64 %y, %b, %a; add.s64 %x, %a, %y; st.global.u32 [%x], %v;",
            "ld.global.u64 %y, [%c]; sub.s64 %x, %a, %n; add.s64 %r1, %y, %x; st.u32 [%r1], %v;",
            "ld.global.u64 %y, [%c]; sub.s64 %x, %y, %n; add.s64 %r1, %a, %x; st.u32 [%r1], %v;",
            "mov.b64 %x, %a; mov.b64 {%v, %r2}, %n; @%p mad.wide.u32 %x, %r2, 4, %b; st.global.u32 [%x], %v;",
            "mov.b64 %x, %a; add.s64 %r2, %r2, 1; @%p add.s64 %x, %b, %r2; st.global.u32 [%x], %v;",
            "mov.u64 %x, table; st.u32 [%x], %v;",
            "st.global.u32 [%n], %v;",
            "st.global.u32 [%a], %v; bar.sync 0;",
            "st.local.u32 [%a], %v;",
        ] {
            assert_eq!(marked(&format!("{store} {load}"), &[(1, 0)]), None, "{store}");
        }
        assert_eq!(marked(&format!("{load} st.global.u32 [%a], %v;"), &ALL), None);
        assert!(marked(&format!("st.global.u32 [%a], %v; {load}"), &ALL).is_some());
    }

    proptest! {
        /// The allocations lie far apart, and the steps are run twice on real numbers, as a loop would.
        #[test]
        fn an_address_is_in_an_allocation_that_the_agent_is_told_of(
            steps in prop::collection::vec((0..5, 0..4_usize, 0..4_usize, 0..4_usize, any::<bool>()), 0..7),
            (stored, loaded) in (0..4_usize, 0..4_usize),
        ) {
            let mut values: [i64; 4] = [1 << 40, 2 << 40, 3 << 40, 8];
            let mut code = "mov.b64 %r0, %a; mov.b64 %r1, %b; mov.b64 %r2, %c; mov.b64 %r3, 8; $L:".to_owned();
            for (kind, to, a, b, _) in &steps {
                let operation = ["mov.b64", "add.s64", "sub.s64", "xor.b64", "selp.b64"][*kind as usize];
                let rest = match kind { 0 => String::new(), 4 => format!(", %r{b}, %p"), _ => format!(", %r{b}") };
                code += &format!(" {operation} %r{to}, %r{a}{rest};");
            }
            code += &format!(" st.global.u32 [%r{stored}], %v; ld.global.u32 %v, [%r{loaded}]; @%p bra $L;");
            let Some((_, pointers)) = marked(&code, &ALL) else { return Ok(()) };
            prop_assert!(pointers.read.is_disjoint(&pointers.written));
            for _ in 0..2 {
                for &(kind, to, a, b, holds) in &steps {
                    let (a, b) = (values[a], values[b]);
                    values[to] = [a, a + b, a - b, a ^ b, if holds { a } else { b }][kind as usize];
                }
                let argument = |register: usize| (((values[register] - (1 << 39)) >> 40) as usize, 0);
                prop_assert!(pointers.written.contains(&argument(stored)) && pointers.read.contains(&argument(loaded)));
            }
        }
    }
}
