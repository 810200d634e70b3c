//! Whether a function may write memory that its kernel's arguments do not point into.

use std::collections::{HashMap, HashSet};

use super::syntax::{Function, Instruction};

impl Function<'_> {
    /// Whether the address of any write may come from memory, or be made in a way that is not followed here.
    pub(super) fn writes_through_found_pointers(&self) -> bool {
        let (mut flows, mut found, mut bases) = (HashMap::<&str, Vec<&str>>::new(), Vec::new(), Vec::new());
        for instruction in self.instructions() {
            let (targets, sources) = instruction.targets_and_sources();
            let targets = targets.iter().copied().filter(|word| *word != ",");
            let is_parameter =
                |(base, _)| self.is_kernel && self.parameters.iter().any(|words| words.contains(&base));
            let is_argument =
                instruction.opcode.starts_with("ld.param") && instruction.address().is_some_and(is_parameter);
            let is_packed = instruction.operation() == "mov" && sources.contains(&"{");
            let is_read = matches!(instruction.operation(), "ld" | "ldu" | "atom" | "shfl");
            let is_wide = instruction.opcode.ends_with("64") || instruction.opcode.ends_with("128");
            if is_wide && (is_packed || is_read && !is_argument) && !instruction.opcode.ends_with("f64") {
                found.extend(targets);
            } else if is_wide && !is_read || instruction.opcode.starts_with("mad.wide") {
                sources.iter().for_each(|source| flows.entry(source).or_default().extend(targets.clone()));
            }
            match instruction.operation() {
                _ if instruction.writes_only_on_chip() => {}
                "st" | "atom" | "red" | "multimem" => {
                    bases.extend(instruction.address().map(|(base, _)| base))
                }
                "wmma" if instruction.opcode.starts_with("wmma.store") => {
                    bases.extend(instruction.address().map(|(base, _)| base))
                }
                // A map of a tensor, which holds its address, may lie anywhere.
                "cp" if instruction.opcode.contains(".global.shared") => return true,
                _ => {}
            }
        }
        let mut reached = HashSet::new();
        while let Some(register) = found.pop() {
            found.extend(flows.get(register).filter(|_| !reached.contains(register)).into_iter().flatten());
            reached.insert(register);
        }
        bases.iter().any(|base| reached.contains(base))
    }
}

impl<'a> Instruction<'a> {
    /// The words of its first operand, less its brackets, and the words after that.
    fn targets_and_sources(&self) -> (&[&'a str], &[&'a str]) {
        match self.operands[..] {
            ["{", ..] => {
                self.operands[1..].split_at(self.operands[1..].iter().position(|it| *it == "}").unwrap_or(0))
            }
            ["[", ..] | [] => (&[], &[]),
            _ => self.operands.split_at(1),
        }
    }

    fn writes_only_on_chip(&self) -> bool {
        let space = self
            .modifiers()
            .find(|it| ["global", "shared", "local", "param"].iter().any(|space| it.starts_with(space)));
        space.is_some_and(|space| space != "global")
    }
}

#[cfg(test)]
mod tests {
    use crate::ptx::Module;

    #[test]
    fn a_pointer_from_memory_is_told_from_an_argument_and_from_an_index() {
        let start = "ld.param.u64 %a, [p]; ld.global.u32 %i, [%a]; ld.global.v2.u64 {%p, %q}, [%a];";
        for (code, is_found) in [
            ("mul.wide.u32 %o, %i, 4; add.s64 %b, %a, %o; st.global.u64 [%b], %p;", false),
            (
                "ld.global.f32 %f, [%p]; st.shared.f32 [%p], %f; mov.u64 %v, counter; red.add.u32 [%v], 1;",
                false,
            ),
            ("cvta.to.global.u64 %g, %q; add.s64 %b, %g, %a; st.global.u32 [%b+4], %i;", true),
            ("ld.param.b64 %r, [retval0]; st.u32 [%r], %i;", true),
            ("atom.global.add.u32 %r, [%p], 1;", true),
            ("mov.b64 %b, {%i, %i}; st.u32 [%b], %i;", true),
            ("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%a, {%i}], [%s];", true),
        ] {
            let ptx = format!(".entry k(.param .u64 p) {{ {start} {code} }}");
            assert_eq!(
                Module::parse(ptx.as_bytes()).entry("k").unwrap().follows_pointers,
                is_found,
                "{code}"
            );
        }
    }
}
