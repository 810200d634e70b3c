//! Where a kernel reads its arguments and the shape of its launch.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::fact::{AXES, Subject};
use super::integer::{Integer, literal};
use super::registers::Registers;
use super::syntax::{Function, Instruction};

/// Only a kernel that has been specialised has this label.
pub(super) const SPECIALIZED: &str = "$warptune_specialized";

/// One register that an instruction fills.
pub(super) struct Read<'f> {
    pub instruction: &'f Instruction<'f>,
    pub register: &'f str,
    pub subject: Subject,
    pub kind: Integer,
    /// Whether it gets an index that is less than the subject, and not the subject itself.
    pub is_index: bool,
}

impl Function<'_> {
    pub(super) fn is_specialized(&self) -> bool {
        self.blocks.iter().any(|block| block.label == Some(SPECIALIZED))
    }

    /// One could not name memory that the first declares inside further braces, and a copy would double it.
    fn can_have_second_body(&self) -> bool {
        !self.instructions().any(|it| it.is_nested() && it.declares_shared_memory())
    }

    /// Its arguments that are floats, each with its bits, if it has slow arithmetic that the front end could do with them. ptxas does none.
    pub(super) fn float_subjects(&self) -> Vec<(Subject, u32)> {
        let is_slow = |it: &Instruction<'_>| {
            it.operation() == "call"
                || matches!(it.operation(), "div" | "rcp" | "sqrt") && it.modifiers().any(|part| part == "rn")
        };
        if !self.can_have_second_body() || !self.instructions().any(is_slow) {
            return Vec::new();
        }
        let used = HashSet::<&str>::from_iter(self.words());
        let subject = |(position, (words, name)): (usize, (&Vec<&str>, &str))| {
            let bits = words.iter().find_map(|word| word.strip_prefix(".f")?.parse().ok());
            Some((
                Subject::Argument(position, 0),
                bits.filter(|it| [32, 64].contains(it) && used.contains(name))?,
            ))
        };
        self.parameters.iter().zip(self.parameter_names()).enumerate().filter_map(subject).collect()
    }

    /// What else a fact about it can be of, each with the most bits that it reads there.
    pub(super) fn subjects(&self) -> Vec<(Subject, u32)> {
        if !self.can_have_second_body() {
            return Vec::new();
        }
        let mut widest = BTreeMap::new();
        for Read { subject, kind, is_index, .. } in self.reads(&Registers::of(self)) {
            // The size of the grid is the fact that most often fails, and as a mere bound it is worth little.
            if !(is_index && matches!(subject, Subject::Grid(_))) {
                widest.entry(subject).and_modify(|bits| *bits = kind.bits.max(*bits)).or_insert(kind.bits);
            }
        }
        widest.into_iter().collect()
    }

    /// The name of each of its parameters.
    pub(super) fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.parameters
            .iter()
            .map(|words| words.iter().take_while(|word| **word != "[").last().map_or("", |it| it))
    }

    pub(super) fn reads(&self, registers: &Registers<'_>) -> Vec<Read<'_>> {
        let is_float = |position: usize| self.parameters[position].iter().any(|it| it.starts_with(".f"));
        let named = self.parameter_names().enumerate().filter(|(position, _)| !is_float(*position));
        let mut positions: HashMap<&str, usize> = named.map(|(position, name)| (name, position)).collect();
        let mut reads = Vec::new();
        for instruction in self.instructions().filter(|it| self.is_kernel && !it.is_nested()) {
            let Some(kind) = instruction.modifiers().last().and_then(Integer::named) else { continue };
            let read = |register, subject, is_index| Read { instruction, register, subject, kind, is_index };
            match (instruction.operation(), &instruction.operands[..]) {
                // The fields of a struct may be read through its address.
                ("mov", &[register, ",", name]) if positions.contains_key(name) => {
                    positions
                        .extend(registers.is_written_once(register).then(|| (register, positions[name])));
                }
                ("mov", &[register, ",", name]) if kind.bits == 32 => {
                    reads
                        .extend(dimension(name).map(|(subject, is_index)| read(register, subject, is_index)));
                }
                ("ld", operands) if instruction.opcode.starts_with("ld.param") => {
                    let (filled, base, offset) = match operands {
                        [filled @ .., ",", "[", base, "]"] => (filled, base, Some(0)),
                        [filled @ .., ",", "[", base, "+", offset, "]"] => (filled, base, literal(&[offset])),
                        _ => continue,
                    };
                    let offset = offset.and_then(|offset| u32::try_from(offset).ok());
                    let Some((&position, offset)) = positions.get(base).zip(offset) else { continue };
                    let lanes = filled.iter().filter(|word| !matches!(**word, "{" | "," | "}"));
                    for (register, offset) in lanes.zip((offset as usize..).step_by(kind.bits as usize / 8)) {
                        reads.push(read(register, Subject::Argument(position, offset), false));
                    }
                }
                _ => {}
            }
        }
        reads.retain(|read| read.register != "_");
        reads
    }
}

/// The size that a special register is, or is an index below, and which of those.
pub(super) fn dimension(name: &str) -> Option<(Subject, bool)> {
    let (register, axis) = name.split_once('.')?;
    let axis = AXES.iter().position(|it| *it == axis)?;
    match register {
        "%ntid" | "%tid" => Some((Subject::Block(axis), register == "%tid")),
        "%nctaid" | "%ctaid" => Some((Subject::Grid(axis), register == "%ctaid")),
        _ => None,
    }
}
