//! Adding integers with the multiplier, in kernels that mix bits, as hashes and ciphers do.
//!
//! Logic, shifts and additions of three terms share one unit, which then limits such a kernel while the multiplier idles.
//! `a * 1 + b` is the same sum, and ptxas leaves it there as long as it cannot tell that the factor is 1.

use std::collections::HashMap;

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target, values};
use crate::ptx::syntax::{Function, Instruction};
use crate::space::Value;

const LOGIC: [&str; 6] = ["and", "or", "xor", "not", "lop3", "prmt"];
/// An addition to the result of one of these is part of the same machine instruction, and costs nothing.
const FUSED: [&str; 4] = ["shf", "shl", "shr", "mul"];
/// Any kernel has a few, for its addresses.
const FEWEST_ADDITIONS: usize = 8;

pub(super) struct MultiplyAdd;

impl Pass for MultiplyAdd {
    fn name(&self) -> &'static str {
        "multiply-add"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    fn values(&self) -> Vec<Value> {
        values([true])
    }

    fn accepts(&self, value: &Value) -> bool {
        value.as_bool() == Some(true)
    }

    fn usual_count(&self) -> f64 {
        0.25
    }

    fn describe(&self, site: &str, _: &Value) -> String {
        format!("have the multiplier add the results of bitwise operations in the kernel {site}")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        Vec::from_iter(scope.kernel().filter(|_| additions(scope.function).len() >= FEWEST_ADDITIONS))
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, _: &Value, edits: &mut Edits) {
        let one = scope.unused_name("%warptune_one");
        // A GPU has at least one SM.
        let start = format!(" .reg .b32 {one}; mov.u32 {one}, %nsmid; min.u32 {one}, {one}, 1;");
        edits.after(scope.function.brace + 1, start);
        for (addition, [sum, a, b]) in additions(scope.function) {
            edits.replace(addition.span.clone(), format!("mad.lo.s32 {sum}, {a}, {one}, {b};"));
        }
    }
}

/// Those of two registers, of which one is the result of logic, each with its operands.
fn additions<'f>(kernel: &'f Function<'_>) -> Vec<(&'f Instruction<'f>, [&'f str; 3])> {
    let (mut made_by, mut additions) = (HashMap::<&str, &str>::new(), Vec::new());
    for instruction in kernel.instructions() {
        if let ("add.s32" | "add.u32", &[sum, ",", a, ",", b]) =
            (instruction.opcode, &instruction.operands[..])
            && let [Some(first), Some(second)] = [a, b].map(|term| made_by.get(term))
            && [first, second].iter().any(|it| LOGIC.contains(it))
            && ![first, second].iter().any(|it| FUSED.contains(it))
        {
            additions.push((instruction, [sum, a, b]));
        }
        made_by.extend(instruction.written().map(|name| (name, instruction.operation())));
    }
    additions
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ptx::interpreter::memory_after;
    use crate::ptx::rewrite::applied;
    use crate::ptx::{Layout, Module};

    const SHAPE: [u64; 7] = [2, 1, 1, 2, 1, 1, 0];

    /// Each round combines two registers in this way, and adds a third.
    fn kernel_of(rounds: &[(&str, [usize; 3])]) -> String {
        let round = |(opcode, [a, b, c]): &(&str, [usize; 3])| {
            format!("{opcode} %t, %r{a}, %r{b}; add.s32 %r{b}, %t, %r{c};\n")
        };
        format!(
            ".entry k() {{ .reg .b32 %r<3>, %t, %own; mad.lo.u32 %own, %ctaid.x, %ntid.x, %tid.x;
            add.s32 %r0, %own, 0x7ffffffe; mov.u32 %r1, 0x9e3779b9; mov.u32 %r2, 77; {} st.global.u32 [%own], %r1; }}",
            String::from_iter(rounds.iter().map(round))
        )
    }

    #[test]
    fn only_many_additions_of_logic_are_moved_and_the_kernel_can_still_be_reshaped() {
        let edited =
            |opcode, count| applied(&kernel_of(&vec![(opcode, [0, 1, 2]); count]), &MultiplyAdd, true);
        assert_eq!([edited("and.b32", FEWEST_ADDITIONS - 1), edited("shl.b32", 20)], [None, None]);
        let edited = edited("and.b32", FEWEST_ADDITIONS).unwrap();
        assert_eq!(edited.matches("mad.lo.s32 %r1, %t, %warptune_one, %r2;").count(), FEWEST_ADDITIONS);
        assert!(Module::parse(edited.as_bytes()).reshaped("k", &Layout::of(&SHAPE)).is_some());
    }

    proptest! {
        #[test]
        fn the_sums_stay_the_same(
            rounds in prop::collection::vec((prop::sample::select(&["and.b32", "or.b32"]), prop::array::uniform3(0..3_usize)), 8..20)
        ) {
            let ptx = kernel_of(&rounds);
            let once = applied(&ptx, &MultiplyAdd, true).unwrap();
            prop_assert_eq!(memory_after(once.as_bytes(), SHAPE), memory_after(ptx.as_bytes(), SHAPE));
        }
    }
}
