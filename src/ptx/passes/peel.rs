//! Giving the first iterations of a loop code of their own, so that ptxas works out whatever depends only on constants.
//!
//! ```text
//! L: copy 0; bra out; L_1: copy 1; bra out; L_2: the loop, which goes back to L_2; out:
//! ```
//!
//! A copy goes on to the next where the loop would go back. Unrolling does not do this: its copies stay in a loop, where
//! nothing is known of the iteration.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use crate::ptx::edits::Edits;
use crate::ptx::lexer::{on_one_line, tokens};
use crate::ptx::pass::{Pass, Place, Scope, Target, is_between, values};
use crate::ptx::registers::is_name;
use crate::ptx::syntax::{Block, Function, Instruction};
use crate::space::Value;

/// The copies in one kernel have at most so many instructions, since ptxas takes its time over them.
const MOST_COPIED: usize = 4096;
/// All that a loop does in order to count.
const COUNTING: [&str; 5] = ["mov", "add", "sub", "cvt", "setp"];

pub(super) struct Peel;

impl Pass for Peel {
    fn name(&self) -> &'static str {
        "peel"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    fn values(&self) -> Vec<Value> {
        values([2, 4, 8, 16, 32])
    }

    fn accepts(&self, value: &Value) -> bool {
        is_between(value, 1, 64)
    }

    fn usual_count(&self) -> f64 {
        0.25
    }

    fn copies_code(&self) -> bool {
        true
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        format!(
            "peel {value} of the first iterations off the loops that compute constants in the kernel {site}"
        )
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let place = scope.kernel().and_then(|kernel| {
            let size = loops(scope.function).into_iter().flat_map(instructions).count();
            let most = MOST_COPIED.checked_div(size).filter(|most| *most > 0)?;
            Some(Place { ceiling: i64::try_from(most).ok(), ..kernel })
        });
        Vec::from_iter(place)
    }

    fn apply(&self, scope: &Scope<'_>, place: &Place<'_>, value: &Value, edits: &mut Edits) {
        let Some(count) = value.as_i64().min(place.ceiling) else { return };
        let (text, mark) = (scope.module.text, scope.unused_name("_warptune_peeled"));
        // That is a label's colon, and a branch's target.
        let after_second_word = |span: Range<usize>| span.start + tokens(&text[span])[1].end();
        for blocks in loops(scope.function) {
            let (Some(head), Some(last)) = (blocks[0].label, instructions(blocks).last()) else { continue };
            let (start, end) = (after_second_word(blocks[0].start..last.span.end), last.span.end);
            let labels = HashSet::<&str>::from_iter(blocks.iter().filter_map(|block| block.label));
            let copy = |turn: i64| {
                let code = on_one_line(&text[start..end], |word| match word {
                    _ if word == head => format!("{head}{mark}{}", turn + 1),
                    _ if labels.contains(word) => format!("{word}{mark}{turn}"),
                    _ => word.into(),
                });
                format!(" {code} bra {head}{mark}_out; {head}{mark}{}:", turn + 1)
            };
            edits.after(start, (0..count).map(copy).collect());
            for branch in instructions(blocks).filter(|it| it.operation() == "bra" && it.operands == [head]) {
                edits.after(after_second_word(branch.span.clone()), format!("{mark}{count}"));
            }
            edits.after(end, format!(" {head}{mark}_out:"));
        }
    }
}

fn instructions<'f>(blocks: &'f [Block<'f>]) -> impl Iterator<Item = &'f Instruction<'f>> {
    blocks.iter().flat_map(|block| &block.instructions)
}

/// The blocks of each innermost loop that can be copied, and in which ptxas would then have something to work out.
fn loops<'f>(kernel: &'f Function<'f>) -> Vec<&'f [Block<'f>]> {
    // The last branch back to a label ends its loop.
    let ends = BTreeMap::from_iter(kernel.loops().into_iter().map(|(_, code)| (code.start, code.end)));
    let blocks_to = |offset: usize| kernel.blocks.partition_point(|block| block.start <= offset);
    let innermost = ends.iter().filter(|(start, end)| ends.range(**start..**end).nth(1).is_none());
    let all = innermost.map(|(start, end)| &kernel.blocks[blocks_to(*start) - 1..blocks_to(*end)]);
    let constants = constants(kernel);
    let computes_constant = |it: &Instruction<'_>| {
        !COUNTING.contains(&it.operation()) && it.written().any(|name| constants.contains(name))
    };
    all.filter(|blocks| can_be_copied(blocks) && instructions(blocks).any(computes_constant)).collect()
}

/// Threads that are in different iterations run different copies, so none may wait for another.
fn can_be_copied(blocks: &[Block<'_>]) -> bool {
    let (head, scope) = (blocks[0].label, blocks[0].scope);
    let is_plain = |it: &Instruction<'_>| match it.operation() {
        "" => it.opcode == ".pragma" || it.declared_space() == Some("reg") && it.scope != scope,
        "brx" => false,
        _ => it.is_of_one_thread(),
    };
    instructions(blocks).all(is_plain)
        && instructions(blocks).last().is_some_and(|branch| branch.scope == scope)
        && blocks[1..].iter().all(|block| block.label != head)
}

/// The registers that are computed from numbers and from each other alone.
fn constants<'f>(kernel: &Function<'f>) -> HashSet<&'f str> {
    let code = || kernel.instructions().filter(|it| !matches!(it.operation(), "" | "bra" | "call"));
    let (mut constants, mut flows) =
        (HashSet::from_iter(code().flat_map(Instruction::written)), HashMap::<_, Vec<_>>::new());
    for instruction in code() {
        for source in instruction.read().filter(|word| is_name(word) || *word == "[") {
            flows.entry(source).or_default().extend(instruction.written());
        }
    }
    // These are memory, arguments and special registers.
    let mut pending = Vec::from_iter(flows.keys().copied().filter(|source| !constants.contains(source)));
    while let Some(source) = pending.pop() {
        pending.extend(flows.get(source).into_iter().flatten().filter(|name| constants.remove(**name)));
    }
    constants
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ptx::interpreter::memory_after;
    use crate::ptx::rewrite::applied;

    const SHAPE: [u64; 7] = [1, 1, 1, 6, 1, 1, 0];

    /// Its loop runs as often as the thread's index says, and `%power` is a constant in each iteration.
    fn kernel_of(body: &str) -> String {
        format!(
            ".entry k() {{ .reg .pred %p, %q; .reg .b32 %r<3>, %own, %n, %power;
            shl.b32 %own, %tid.x, 3; and.b32 %r0, %tid.x, 1; mov.u32 %r1, 1; mov.u32 %r2, 2; mov.u32 %n, 0; mov.u32 %power, 1;
            setp.lt.u32 %p, %r0, 1; @%p bra top; mov.u32 %r1, 9;
            top: .pragma \"nounroll\"; // the head
            .loc 1 7 3
            mul.lo.u32 %power, %power, 3; add.u32 %n, %n, 1; {body} setp.lt.u32 %q, %n, %tid.x; @%q bra top;
            st.global.u32 [%own+5], %power; out: st.global.u32 [%own+6], %r0; st.global.u32 [%own+7], %r1; }}"
        )
    }

    #[test]
    fn only_a_loop_with_constants_to_work_out_and_no_waiting_is_peeled() {
        let copies = |ptx: &str| Some(applied(ptx, &Peel, 32)?.matches("add.u32 %n").count() - 1);
        assert_eq!(copies(&kernel_of("{ .reg .b32 %t; mov.b32 %t, %r1; }")), Some(32));
        assert_eq!(copies(&kernel_of(&"mov.u32 %r1, %r2;".repeat(1000))), Some(4));
        assert_eq!(copies(&kernel_of("").replace("%power, 1;", "%power, %tid.x;")), None);
        for body in [
            "bar.sync 0;",
            "activemask.b32 %r1;",
            "call f;",
            ".reg .b32 %t;",
            "{ .shared .b8 tile[4]; }",
            "{ top: }",
        ] {
            assert_eq!(copies(&kernel_of(body)), None, "{body}");
        }
    }

    proptest! {
        #[test]
        fn every_access_is_made_as_before(
            statements in prop::collection::vec((0..8_usize, 0..3_usize, 0..3_usize), 0..10),
            count in 1..7_i64,
        ) {
            let statement = |(place, &(kind, a, b)): (usize, &(usize, usize, usize))| {
                let code = match kind {
                    0 => format!("ld.global.u32 %r{a}, [%own+{b}];"),
                    1 => format!("st.global.u32 [%own+{a}], %r{b};"),
                    2 => format!("mad.lo.u32 %r{a}, %r{b}, %power, %r{a};"),
                    3 => format!("setp.lt.u32 %p, %r{a}, %r{b};"),
                    4 => format!("@%p bra L{};", statements.len().min(place + 2 + a)),
                    5 => "setp.lt.u32 %q, %n, 3; @%q bra top;".into(),
                    6 => "@%p bra out;".into(),
                    _ => "@%p ret;".into(),
                };
                format!("L{place}: {code}\n")
            };
            let ptx = kernel_of(&format!("{} L{}:", String::from_iter(statements.iter().enumerate().map(statement)), statements.len()));
            let once = applied(&ptx, &Peel, count).unwrap();
            for peeled in [applied(&once, &Peel, 2).unwrap(), once] {
                prop_assert_eq!(memory_after(peeled.as_bytes(), SHAPE), memory_after(ptx.as_bytes(), SHAPE));
            }
        }

        #[test]
        fn damaged_ptx_causes_no_panic(cut in 0..480_usize, length in 0..40_usize) {
            let ptx = kernel_of("L: @%p bra top;");
            let text = [&ptx[..cut], &ptx[(cut + length).min(ptx.len())..]].concat();
            prop_assert!(applied(&text, &Peel, 2).is_none_or(|it| it.len() > text.len()));
        }
    }
}
