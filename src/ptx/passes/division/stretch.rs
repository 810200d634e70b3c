//! Finding the stretches of code that can be run with wrong quotients, and then run again.

use std::collections::HashSet;
use std::ops::Range;

use indexmap::IndexMap;

use super::quick::is_quick;
use crate::ptx::declarations::Declarations;
use crate::ptx::lexer::tokens;
use crate::ptx::registers::is_name;
use crate::ptx::syntax::{Function, Instruction};

/// What these do cannot be taken back.
const EFFECTS: [&str; 5] = ["st", "bra", "brx", "ret", "trap"];
/// The carry flag cannot be saved.
const CARRIES: [&str; 3] = ["addc", "subc", "madc"];

/// Instructions that run in order and change only registers, and of which no load depends on a quotient or a root.
pub(super) struct Stretch<'f> {
    pub code: &'f [Instruction<'f>],
    /// The registers that it changes, and whose earlier values a second run needs, each with its type.
    pub overwritten: IndexMap<&'f str, &'f str>,
}

impl Stretch<'_> {
    pub fn span(&self) -> Range<usize> {
        self.code[0].start..self.code[self.code.len() - 1].span.end
    }

    /// How many have a quick form.
    pub fn operations(&self) -> i64 {
        self.code.iter().map(|it| i64::from(is_quick(it))).sum()
    }
}

/// Each begins and ends at an operation that has a quick form. The original code has a branch there too, so no
/// multiplication is parted from an addition that it was fused with.
pub(super) fn stretches<'f>(text: &'f [u8], kernel: &'f Function<'f>) -> Vec<Stretch<'f>> {
    let blocks = kernel.blocks.iter().map(|block| &block.instructions[..]);
    let blocks = Vec::from_iter(blocks.filter(|code| code.iter().any(is_quick)));
    if blocks.is_empty() || CARRIES.iter().any(|it| kernel.has_operation(it)) {
        return Vec::new();
    }
    let is_repeatable = |it: &Instruction<'_>| {
        it.declared_space() == Some("reg") || it.is_of_one_thread() && !EFFECTS.contains(&it.operation())
    };
    let declarations = Declarations::of(kernel);
    blocks
        .into_iter()
        .flat_map(|code| code.split(|it| !is_repeatable(it)))
        .flat_map(|code| between_dependent_loads(text, code))
        .flat_map(in_one_scope)
        .filter_map(|code| Some(Stretch { code, overwritten: overwritten(text, code, &declarations)? }))
        .collect()
}

/// The names that it reads. One that may not run keeps what it would write, which is to read it.
fn inputs<'f>(text: &'f [u8], instruction: &Instruction<'f>) -> Vec<&'f str> {
    let predicate = tokens(&text[instruction.start..instruction.span.start]).into_iter().map(|it| it.text);
    let names = predicate.chain(instruction.read()).filter(is_name).filter_map(|word| word.split('.').next());
    names.chain(instruction.written().filter(|_| instruction.is_predicated())).collect()
}

/// A load from a wrong address could fault, so a new part starts at one that depends on an unchecked result.
fn between_dependent_loads<'f>(text: &'f [u8], code: &'f [Instruction<'f>]) -> Vec<&'f [Instruction<'f>]> {
    let (mut unchecked, mut parts, mut start) = (HashSet::new(), Vec::new(), 0);
    for (place, instruction) in code.iter().enumerate() {
        let depends = inputs(text, instruction).iter().any(|name| unchecked.contains(name));
        if depends && instruction.operands.contains(&"[") {
            parts.push(&code[start..place]);
            (unchecked, start) = (HashSet::new(), place);
        } else if depends || is_quick(instruction) {
            unchecked.extend(instruction.written());
        }
    }
    parts.push(&code[start..]);
    parts
}

/// The least parts that hold the operations and that braces can be put around: each begins and ends in one scope, and
/// declares nothing in it.
fn in_one_scope<'f>(code: &'f [Instruction<'f>]) -> impl Iterator<Item = &'f [Instruction<'f>]> {
    let scope = code.iter().map(|it| it.scope).min();
    let is_outer = move |it: &Instruction<'_>| Some(it.scope) == scope;
    let parts = code.split(move |it| is_outer(it) && it.operation().is_empty());
    parts.filter_map(move |part| {
        let part = &part[part.iter().position(is_outer)?..=part.iter().rposition(is_outer)?];
        let (first, last) = (part.iter().position(is_quick)?, part.iter().rposition(is_quick)?);
        let end = last + part[last..].iter().position(is_outer)?;
        Some(&part[part[..=first].iter().rposition(is_outer)?..=end])
    })
}

/// Gives nothing if one of them cannot be saved.
fn overwritten<'f>(
    text: &'f [u8],
    code: &'f [Instruction<'f>],
    declarations: &Declarations<'f>,
) -> Option<IndexMap<&'f str, &'f str>> {
    let (mut needed, mut replaced, mut overwritten) = (HashSet::new(), HashSet::new(), IndexMap::new());
    for instruction in code.iter().filter(|it| !it.operation().is_empty()) {
        needed.extend(inputs(text, instruction).into_iter().filter(|name| !replaced.contains(name)));
        for name in instruction.written().filter(|name| *name != "_") {
            let declaration = declarations.find(name, instruction.start)?;
            if declaration.start < code[0].start {
                // `mov` takes no vector, no byte and no half.
                let kind =
                    declaration.declared_type().filter(|it| !it.ends_with('8') && !it.contains("f16"))?;
                overwritten.extend(needed.contains(name).then_some((name, kind)));
                replaced.insert(name);
            }
        }
    }
    Some(overwritten)
}
