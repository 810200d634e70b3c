//! Writing facts into a kernel's instructions, where ptxas can use them.

use std::collections::HashMap;

use crate::ptx::divide;
use crate::ptx::edits::Edits;
use crate::ptx::fact::{Claim, Fact};
use crate::ptx::integer::{Integer, evaluate, literal};
use crate::ptx::reads::Read;
use crate::ptx::registers::Registers;
use crate::ptx::syntax::{Function, Instruction};

/// The registers whose one value is known.
type Constants<'f> = HashMap<&'f str, i128>;

/// The edited code is right only at a launch where all the `facts` hold.
pub(super) fn fold(kernel: &Function<'_>, registers: &Registers<'_>, facts: &[Fact], edits: &mut Edits) {
    let mut constants = Constants::new();
    for Read { instruction, register, subject, kind, is_index } in kernel.reads(registers) {
        let fact = facts.iter().find(|fact| fact.subject == subject && fact.claim.bits() >= kind.bits);
        let Some((fact, bits)) = fact.zip(registers.bits(register)).filter(|_| !instruction.is_predicated())
        else {
            continue;
        };
        let value = match fact.claim {
            Claim::Equals { value: 1, .. } if is_index => 0,
            _ if is_index || bits < 16 => continue,
            Claim::Equals { value, .. } => kind.wrap(value.into()),
            // Clearing bits that are clear already is how ptxas learns that they are.
            Claim::MultipleOf { factor, .. } => {
                edits.after(instruction.span.end, format!(" and.b{bits} {register}, {register}, -{factor};"));
                continue;
            }
        };
        let unsigned = Integer { bits, is_signed: false }.wrap(value);
        edits.after(instruction.span.end, format!(" mov.b{bits} {register}, {unsigned:#x};"));
        constants.extend(registers.is_written_once(register).then_some((register, value)));
    }

    for instruction in kernel.instructions().filter(|it| !it.is_predicated()) {
        let [result, ",", sources @ ..] = &instruction.operands[..] else { continue };
        let known = |words: &[&str]| match words {
            [register] if constants.contains_key(register) => Some(constants[register]),
            _ => literal(words),
        };
        let values: Option<Vec<i128>> = sources.split(|word| *word == ",").map(known).collect();
        match values.and_then(|values| evaluate(instruction.opcode, &values)) {
            Some(value) => constants.extend(registers.is_written_once(result).then_some((*result, value))),
            None => divided(instruction, &constants)
                .into_iter()
                .for_each(|code| edits.replace(instruction.span.clone(), code)),
        }
    }
}

/// What takes its place, if it divides by a positive constant.
fn divided(instruction: &Instruction<'_>, constants: &Constants<'_>) -> Option<String> {
    let (operation, kind) =
        instruction.opcode.split_once('.').filter(|(it, _)| ["div", "rem"].contains(it))?;
    let [result, ",", dividend, ",", divisor] = instruction.operands[..] else { return None };
    let kind = Integer::named(kind)?;
    let divisor = u64::try_from(kind.wrap(*constants.get(divisor)?)).ok().filter(|it| *it > 0)?;
    Some(divide::by_constant(operation, kind, result, dividend, divisor))
}
