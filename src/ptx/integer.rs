//! PTX's integer types, and what its integer instructions give for known operands.

/// A type of bits alone counts as unsigned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Integer {
    pub bits: u32,
    pub is_signed: bool,
}

impl Integer {
    /// For a name such as `s32`.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, bits) = name.split_at_checked(1).filter(|(kind, _)| "bus".contains(kind))?;
        Some(Self {
            bits: bits.parse().ok().filter(|it| [8, 16, 32, 64].contains(it))?,
            is_signed: kind == "s",
        })
    }

    /// The number that the low bits of `value` are in this type.
    pub fn wrap(self, value: i128) -> i128 {
        let spare = 128 - self.bits;
        if self.is_signed {
            value << spare >> spare
        } else {
            (value.cast_unsigned() << spare >> spare).cast_signed()
        }
    }
}

/// The value of an operand that is a decimal or a hexadecimal number.
pub(super) fn literal(words: &[&str]) -> Option<i128> {
    match words {
        ["-", rest @ ..] => literal(rest).map(|value| -value),
        [word] => match word.trim_end_matches('U') {
            hex if hex.starts_with("0x") => u64::from_str_radix(&hex[2..], 16).ok().map(Into::into),
            octal if octal.len() > 1 && octal.starts_with('0') => None,
            decimal => decimal.parse::<u64>().ok().map(Into::into),
        },
        _ => None,
    }
}

/// Gives nothing for an instruction that is not known here in all its parts.
pub(super) fn evaluate(opcode: &str, operands: &[i128]) -> Option<i128> {
    let (operation, kind) = opcode.rsplit_once('.')?;
    let kind = Integer::named(kind)?;
    let shift = || operands.get(1).map(|count| (*count as u32).min(kind.bits));
    let value = match (operation, &Vec::from_iter(operands.iter().map(|it| kind.wrap(*it)))[..]) {
        ("mov", &[a]) => a,
        ("neg", &[a]) => -a,
        ("add", &[a, b]) => a + b,
        ("sub", &[a, b]) => a - b,
        ("mul.lo", &[a, b]) => a.wrapping_mul(b),
        ("mul.hi", &[a, b]) => a.wrapping_mul(b) >> kind.bits,
        ("mul.wide", &[a, b]) if kind.bits < 64 => return Some(a * b),
        ("mad.lo", &[a, b, c]) => a.wrapping_mul(b).wrapping_add(c),
        ("div", &[a, b]) if a >= 0 && b > 0 => a / b,
        ("rem", &[a, b]) if a >= 0 && b > 0 => a % b,
        ("min", &[a, b]) => a.min(b),
        ("max", &[a, b]) => a.max(b),
        ("and", &[a, b]) => a & b,
        ("or", &[a, b]) => a | b,
        ("shl", &[a, _]) => a << shift()?,
        ("shr", &[a, _]) => a >> shift()?,
        (_, &[a]) => return Some(Integer::named(operation.strip_prefix("cvt.")?)?.wrap(a)),
        _ => return None,
    };
    Some(kind.wrap(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn instructions_give_what_the_machines_own_integers_do(a: i64, b: i64, count in 0..80_u32) {
            let of = |opcode, b: i128| evaluate(opcode, &[a.into(), b]).unwrap();
            let (low_a, low_b, b) = (a as i32, b as i32, i128::from(b));
            prop_assert_eq!(of("add.s32", b), low_a.wrapping_add(low_b).into());
            prop_assert_eq!(of("mul.lo.u64", b), (a as u64).wrapping_mul(b as u64).into());
            prop_assert_eq!(of("mul.hi.u64", b), ((u128::from(a as u64) * u128::from(b as u64)) >> 64) as i128);
            prop_assert_eq!(of("mul.wide.s32", b), i128::from(low_a) * i128::from(low_b));
            prop_assert_eq!(of("min.u32", b), (low_a as u32).min(low_b as u32).into());
            prop_assert_eq!(of("shr.s32", count.into()), low_a.unbounded_shr(count).into());
            prop_assert_eq!(of("shl.b64", count.into()), (a as u64).unbounded_shl(count).into());
            prop_assert_eq!(evaluate("cvt.u64.s32", &[a.into()]), Some((i64::from(low_a) as u64).into()));
        }
    }

    #[test]
    fn what_is_not_plain_integer_arithmetic_has_no_value() {
        for opcode in ["add.sat.s32", "add.cc.u32", "add.f32", "add.s16x2", "div.u32"] {
            assert_eq!(evaluate(opcode, &[1, 0]), None, "{opcode}");
        }
        assert_eq!([evaluate("cvt.sat.u8.s32", &[300]), evaluate("cvt.rn.f32.s32", &[1])], [None, None]);
        assert_eq!(
            [literal(&["010"]), literal(&["0f3F800000"]), literal(&["-", "0x10U"])],
            [None, None, Some(-16)]
        );
    }
}
