//! Keeping a product rounded where the original code rounds it.
//!
//! ptxas fuses a `mul` that names no rounding only if additions in the same basic block are all that read it, and each
//! division ends a block. The quick forms end none, and the two runs of a stretch share what they both compute, so it would
//! fuse more, and not the same in each run.

use std::collections::HashSet;

use super::quick::is_quick;
use crate::ptx::syntax::Instruction;

/// Those of a block's multiplications before its last division that ptxas does not fuse.
pub(super) fn unfused<'f>(block: &'f [Instruction<'f>]) -> Vec<&'f Instruction<'f>> {
    let has_free_rounding =
        |it: &Instruction<'_>| it.modifiers().all(|part| matches!(part, "ftz" | "sat" | "f32" | "f64"));
    // The registers whose present values are read later: by such an addition, and by anything else.
    let (mut added, mut rounded) = (HashSet::new(), HashSet::new());
    let (mut products, mut precedes_division) = (Vec::new(), false);
    for it in block.iter().rev() {
        let is_rounded = it.written().any(|name| rounded.contains(name));
        for name in it.written().filter(|_| !it.is_predicated()) {
            added.remove(name);
            rounded.remove(name);
        }
        if is_quick(it) {
            precedes_division = true;
            rounded.extend(added.drain());
        }
        match it.operation() {
            "add" | "sub" if has_free_rounding(it) => added.extend(it.read()),
            "neg" | "abs" | "mov" if !is_rounded => added.extend(it.read()),
            _ => rounded.extend(it.read()),
        }
        if it.operation() == "mul" && has_free_rounding(it) && is_rounded && precedes_division {
            products.push(it);
        }
    }
    products
}
