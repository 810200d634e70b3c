//! A function's plain global loads and stores, and the kernel argument that each goes through.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::float::Float;
use super::syntax::{Function, Instruction};
use crate::text::regex;

/// A kernel argument's position, and the offset of a pointer inside it.
pub(crate) type Argument = (usize, usize);

/// A load or store that the compiler may cache as it likes.
pub(super) struct Access<'f> {
    pub instruction: &'f Instruction<'f>,
    /// The argument that its address comes from, if that is just one.
    pub origin: Option<Argument>,
}

impl Access<'_> {
    pub fn is_load(&self) -> bool {
        self.instruction.operation() == "ld"
    }
}

impl Function<'_> {
    /// Only opcodes made wholly of known, unordered parts count, so volatile, relaxed, acquire, release and mmio
    /// accesses are never touched.
    pub(super) fn accesses(&self) -> Vec<Access<'_>> {
        let plain = regex!(
            r"^(?:ld|st)(?:\.weak)?\.global(?:\.(?:nc|ca|cg|cs|wb|wt|L[12]::\w+))*(?:\.v[248])?\.[busf](?:8|16|32|64|128)$"
        );
        let origins = Origins::trace(self);
        let origin = |instruction: &Instruction<'_>| origins.pointer(instruction.address()?.0);
        let all = self.instructions().filter(|instruction| plain.is_match(instruction.opcode));
        all.map(|instruction| Access { instruction, origin: origin(instruction) }).collect()
    }

    /// Its arguments that are known to be pointers.
    pub(super) fn pointer_arguments(&self) -> HashSet<Argument> {
        Origins::trace(self).pointers
    }

    /// The one that an instruction loads, if it loads any.
    pub(super) fn argument_read_by(&self, load: &Instruction<'_>) -> Option<Argument> {
        let (name, offset) = load.address().filter(|_| load.opcode.starts_with("ld.param"))?;
        Some((self.parameters.iter().position(|words| words.contains(&name))?, offset.try_into().ok()?))
    }

    /// The type of each atomic addition of floats, and the argument that its address comes from, if that is just one.
    pub(super) fn float_atomics(&self) -> Vec<(Option<Argument>, Float)> {
        let origins = Origins::trace(self);
        let origin = |instruction: &Instruction<'_>| origins.pointer(instruction.address()?.0);
        let atomics = self.instructions().filter(|it| matches!(it.operation(), "atom" | "red"));
        let additions = atomics.filter(|it| it.modifiers().any(|part| part == "add"));
        additions.filter_map(|it| Some((origin(it), it.modifiers().find_map(Float::named)?))).collect()
    }
}

impl Instruction<'_> {
    /// Whether it is one of those with which compilers load or compute addresses.
    pub(super) fn may_give_address(&self) -> bool {
        let is_wide = self.opcode.ends_with("64") || self.opcode.starts_with("mad.wide");
        is_wide && ["ld", "mov", "cvta", "add", "sub", "mad", "selp", "and", "or"].contains(&self.operation())
    }
}

/// Which kernel arguments each 64-bit register is computed from, ignoring the order of the code.
#[derive(Default)]
struct Origins<'a> {
    of: HashMap<&'a str, BTreeSet<Argument>>,
    /// The arguments that are known to be pointers, and not sizes or offsets.
    pointers: HashSet<Argument>,
}

impl<'a> Origins<'a> {
    fn trace(function: &Function<'a>) -> Self {
        let mut origins = Self::default();
        let (mut flows, mut converted) = (HashMap::<&str, Vec<&str>>::new(), Vec::new());
        for instruction in function.instructions().filter(|it| function.is_kernel && it.may_give_address()) {
            let before_address = instruction.operands.iter().copied().take_while(|word| *word != "[");
            let values: Vec<&str> =
                before_address.filter(|word| !matches!(*word, "," | "{" | "}" | "-")).collect();
            let sources = match instruction.operation() {
                "ld" => {
                    origins.load(function, instruction, &values);
                    continue;
                }
                "mad" => values.get(3..),
                "sub" => values.get(1..2),
                _ => values.get(1..),
            };
            for source in sources.unwrap_or_default() {
                flows.entry(source).or_default().push(values[0]);
                converted.extend(instruction.opcode.starts_with("cvta.to.global").then_some(*source));
            }
        }
        origins.pointers.extend(converted.iter().filter_map(|register| origins.of.get(register)).flatten());

        let known = origins.of.iter().flat_map(|(&register, all)| all.iter().map(move |&it| (register, it)));
        let mut pending: Vec<(&str, Argument)> = known.collect();
        while let Some((register, argument)) = pending.pop() {
            for &target in flows.get(register).into_iter().flatten() {
                if origins.of.entry(target).or_default().insert(argument) {
                    pending.push((target, argument));
                }
            }
        }
        origins
    }

    /// Notes the `registers` that a load fills, if it reads an argument.
    fn load(&mut self, kernel: &Function<'a>, load: &Instruction<'a>, registers: &[&'a str]) {
        let Some((position, offset)) = kernel.argument_read_by(load) else { return };
        let is_pointer = kernel.parameters[position].iter().any(|word| word.contains(".ptr"));
        for (lane, register) in registers.iter().enumerate() {
            let argument = (position, offset.saturating_add(8 * lane));
            self.of.entry(register).or_default().insert(argument);
            self.pointers.extend(is_pointer.then_some(argument));
        }
    }

    /// The one argument that `register` points into.
    fn pointer(&self, register: &str) -> Option<Argument> {
        let all = self.of.get(register)?;
        let mut likely = all.iter().filter(|argument| all.len() == 1 || self.pointers.contains(argument));
        likely.next().copied().filter(|_| likely.next().is_none())
    }
}
