//! Running PTX on the CPU, so that a test can compare rewritten code with its original. A float is held as its bits.

use std::array;
use std::collections::HashMap;

use super::fact::AXES;
use super::integer::{evaluate, literal};
use super::syntax::{Instruction, Module};

pub(super) type Values = HashMap<String, i128>;

fn each(sizes: &[u64]) -> impl Iterator<Item = [u64; 3]> {
    (0..sizes.iter().product())
        .map(|it: u64| [it % sizes[0], it / sizes[0] % sizes[1], it / sizes[0] / sizes[1]])
}

/// Runs a launch of the last function. `outside` makes each load and store and each estimate, with the thread's registers.
pub(super) fn run(
    ptx: &[u8],
    shape: [u64; 7],
    mut outside: impl for<'a> FnMut(&Instruction<'a>, &mut Values),
) {
    let module = Module::parse(ptx);
    let blocks = &module.functions.last().unwrap().blocks;
    let names = ["%ctaid", "%tid", "%nctaid", "%ntid"].map(|name| AXES.map(|axis| format!("{name}.{axis}")));
    for (block, thread) in each(&shape[..3]).flat_map(|block| each(&shape[3..6]).map(move |it| (block, it))) {
        let special = block.iter().chain(&thread).chain(&shape).map(|it| i128::from(*it));
        let mut values: Values = names.iter().flatten().cloned().zip(special).collect();
        values.insert("%nsmid".into(), 132);
        let mut next = 0;
        'thread: while let Some(block) = blocks.get(next) {
            next += 1;
            for it in block.instructions.iter().filter(|it| !matches!(it.operation(), "" | "call")) {
                let predicate = || str::from_utf8(ptx[it.start + 1..it.span.start].trim_ascii()).unwrap();
                let sources = sources(it, &values);
                let result = match it.opcode {
                    _ if it.is_predicated() && values[predicate()] == 0 => continue,
                    "ret" | "exit" => break 'thread,
                    "bra" | "bra.uni" => {
                        next = blocks.iter().position(|block| block.label == Some(it.operands[0])).unwrap();
                        continue;
                    }
                    _ if matches!(it.operation(), "ld" | "st") || it.opcode.contains(".approx") => {
                        outside(it, &mut values);
                        continue;
                    }
                    "mov.pred" => sources[0],
                    "selp.f32" | "selp.f64" => sources[usize::from(sources[2] == 0)],
                    "setp.lt.u32" => i128::from(sources[0] < sources[1]),
                    "setp.ge.u32" => i128::from(sources[0] >= sources[1]),
                    opcode => match opcode.rsplit_once('.').unwrap() {
                        (operation, "f32") => single(operation, &sources),
                        (operation, "f64") => double(operation, &sources),
                        _ => evaluate(opcode, &sources).unwrap(),
                    },
                };
                values.insert(it.operands[0].into(), result);
            }
        }
    }
}

pub(super) fn sources(instruction: &Instruction<'_>, values: &Values) -> Vec<i128> {
    let float =
        |word: &str| i128::from_str_radix(word.strip_prefix("0f").or(word.strip_prefix("0d"))?, 16).ok();
    let value = |word: &&str| float(word).or(literal(&[word])).or(values.get(*word).copied());
    instruction.operands.iter().skip(1).filter_map(value).collect()
}

macro_rules! float_operations {
    ($name:ident, $float:ty) => {
        fn $name(operation: &str, sources: &[i128]) -> i128 {
            let [a, b, c] =
                array::from_fn(|place| <$float>::from_bits(*sources.get(place).unwrap_or(&0) as _));
            let result = match operation {
                "setp.eq" => return i128::from(a == b),
                "setp.lt.and" => return i128::from(a < b) & sources[2],
                "mov" => a,
                "neg" => -a,
                "abs" => a.abs(),
                "copysign" => b.copysign(a),
                "add.rn" => a + b,
                "mul.rn" => a * b,
                // The sign of the error survives even its underflow, and an exact product leaves a positive zero.
                "mul.rz" => match a.abs() * b.abs() {
                    size if a.is_finite()
                        && b.is_finite()
                        && a.abs().mul_add(b.abs(), -size).is_sign_negative() =>
                    {
                        size.next_down().copysign(a * b)
                    }
                    _ => a * b,
                },
                "fma.rn" => a.mul_add(b, c),
                "div.rn" => a / b,
                "rcp.rn" => 1.0 / a,
                "sqrt.rn" => a.sqrt(),
                _ => unimplemented!("{operation}"),
            };
            result.to_bits().into()
        }
    };
}

float_operations!(single, f32);
float_operations!(double, f64);

/// What a launch leaves in memory, and whether each of its accesses in turn is a load.
pub(super) fn memory_after(ptx: &[u8], shape: [u64; 7]) -> (HashMap<i128, i128>, Vec<bool>) {
    let (mut memory, mut order) = (HashMap::new(), Vec::new());
    run(ptx, shape, |it, values| {
        let (base, offset) = it.address().unwrap();
        let address = values[base] + i128::from(offset);
        order.push(it.operation() == "ld");
        if it.operation() == "st" {
            memory.insert(address, values[*it.operands.last().unwrap()]);
        }
        let filled = it.operands.iter().take_while(|word| **word != "[").filter(|word| word.starts_with('%'));
        for (address, register) in (address..).zip(filled) {
            values
                .insert(register.to_string(), memory.get(&address).copied().unwrap_or(address * 7919 % 101));
        }
    });
    (memory, order)
}
