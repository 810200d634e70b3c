//! Division by a constant as a multiplication, which ptxas does not do for itself. The method is that of Granlund and
//! Montgomery's "Division by Invariant Integers using Multiplication" (1994).

use crate::ptx::integer::Integer;

const QUOTIENT: &str = "%warptune_quotient";
const SPARE: &str = "%warptune_spare";

/// What takes the place of `div` or `rem`, for a positive `divisor` that fits the type.
pub(super) fn by_constant(
    operation: &str,
    kind: Integer,
    result: &str,
    dividend: &str,
    divisor: u64,
) -> String {
    let bits = kind.bits;
    let steps = match divisor {
        1 => format!("mov.b{bits} {QUOTIENT}, {dividend};"),
        _ if kind.is_signed => signed(bits, dividend, divisor),
        _ => unsigned(bits, dividend, divisor),
    };
    let last = match operation {
        "div" => format!("mov.b{bits} {result}, {QUOTIENT};"),
        _ => format!(
            "mul.lo.u{bits} {SPARE}, {QUOTIENT}, {divisor:#x}; sub.u{bits} {result}, {dividend}, {SPARE};"
        ),
    };
    format!("{{ .reg .b{bits} {QUOTIENT}, {SPARE}; {steps} {last} }}")
}

/// The exponent of the smallest power of two that is not below it.
fn exponent(divisor: u64) -> u32 {
    (divisor - 1).ilog2() + 1
}

fn unsigned(bits: u32, dividend: &str, divisor: u64) -> String {
    let (exponent, wide) = (exponent(divisor), u128::from(divisor));
    if divisor.is_power_of_two() {
        return format!("shr.u{bits} {QUOTIENT}, {dividend}, {exponent};");
    }
    let (shift, power) = (exponent - 1, 1_u128 << (bits + exponent - 1));
    let high = match power.div_ceil(wide) {
        factor if factor * wide - power <= 1 << shift => {
            format!("mul.hi.u{bits} {QUOTIENT}, {dividend}, {factor:#x};")
        }
        // The factor needs one more bit than there is, so the dividend is added in for that.
        _ => format!(
            "mul.hi.u{bits} {SPARE}, {dividend}, {:#x}; sub.u{bits} {QUOTIENT}, {dividend}, {SPARE}; \
             shr.u{bits} {QUOTIENT}, {QUOTIENT}, 1; add.u{bits} {QUOTIENT}, {QUOTIENT}, {SPARE};",
            (((1 << exponent) - wide) << bits) / wide + 1
        ),
    };
    format!("{high} shr.u{bits} {QUOTIENT}, {QUOTIENT}, {shift};")
}

/// It rounds towards zero.
fn signed(bits: u32, dividend: &str, divisor: u64) -> String {
    let (exponent, sign) = (exponent(divisor), format!("shr.s{bits} {SPARE}, {dividend}, {};", bits - 1));
    if divisor.is_power_of_two() {
        return format!(
            "{sign} shr.u{bits} {SPARE}, {SPARE}, {}; add.s{bits} {QUOTIENT}, {dividend}, {SPARE}; \
             shr.s{bits} {QUOTIENT}, {QUOTIENT}, {exponent};",
            bits - exponent
        );
    }
    let factor = ((1_u128 << (bits + exponent - 1)) / u128::from(divisor) + 1).cast_signed() - (1 << bits);
    format!(
        "{sign} mul.hi.s{bits} {QUOTIENT}, {dividend}, {factor}; add.s{bits} {QUOTIENT}, {QUOTIENT}, {dividend}; \
         shr.s{bits} {QUOTIENT}, {QUOTIENT}, {}; sub.s{bits} {QUOTIENT}, {QUOTIENT}, {SPARE};",
        exponent - 1
    )
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::ptx::Module;
    use crate::ptx::integer::{evaluate, literal};

    /// Checks the code for one divisor on each dividend, where it also writes the register that it reads.
    fn check(kind: Integer, divisor: u64, dividends: impl Iterator<Item = i128> + Clone) {
        for operation in ["div", "rem"] {
            let text = format!(".entry k() {{ {} }}", by_constant(operation, kind, "%n", "%n", divisor));
            let module = Module::parse(text.as_bytes());
            for dividend in dividends.clone().map(|it| kind.wrap(it)) {
                let mut values = HashMap::from([("%n", dividend)]);
                for instruction in module.functions[0].instructions().skip(1) {
                    let value = |words: &[&str]| literal(words).unwrap_or_else(|| values[words[0]]);
                    let operands =
                        Vec::from_iter(instruction.operands[2..].split(|it| *it == ",").map(value));
                    values.insert(instruction.operands[0], evaluate(instruction.opcode, &operands).unwrap());
                }
                let divisor = i128::from(divisor);
                let expected = if operation == "div" { dividend / divisor } else { dividend % divisor };
                assert_eq!(kind.wrap(values["%n"]), expected, "{dividend} {operation} {divisor} in {kind:?}");
            }
        }
    }

    #[test]
    fn every_pair_of_bytes_divides_rightly() {
        for (is_signed, largest) in [(false, 255), (true, 127)] {
            (1..=largest).for_each(|divisor| check(Integer { bits: 8, is_signed }, divisor, 0..256));
        }
    }

    proptest! {
        #[test]
        fn wide_numbers_divide_rightly(random: u64, length in 0..64_u32, dividend: i64, is_signed: bool, width in 0..3_u32) {
            let kind = Integer { bits: 16 << width, is_signed };
            let largest = u64::MAX >> (64 - kind.bits + u32::from(is_signed));
            for divisor in [random >> length, 1 << length, largest].map(|it| (it & largest).max(1)) {
                let last_multiple = i128::from(largest / divisor * divisor);
                let edges = [0, dividend.into(), divisor.into(), largest.into(), last_multiple, -last_multiple];
                check(kind, divisor, edges.into_iter().flat_map(|it| [it - 1, it, it + 1]));
            }
        }
    }
}
