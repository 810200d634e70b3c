//! A quotient or a square root by Newton's method, with a check that it is rounded as IEEE 754 requires.
//!
//! Let `h` be half the distance from the result `q` to the next float towards zero, which is the nearer of its neighbours.
//!
//! - `q` is the rounded `a / b` if `|a - b q| < |b| h`.
//! - `q` is the rounded root of `a` if `|a - q q| < 2 q h`. The term `h h` can be left out, since both sides are multiples of `4 h h`.
//!
//! The left side is rounded once and the right side only downwards, so the check never holds by rounding, underflow or
//! overflow, and it never holds for a NaN. The estimate's accuracy decides only how often it fails.
//!
//! If `a` is zero, `q` is either a zero with the right sign or a NaN, so the right side is then taken to be 1.

use crate::ptx::float::Float;
use crate::ptx::syntax::Instruction;

/// The operands of a correctly rounded `div`, `rcp` or `sqrt`.
pub(super) struct Quick<'a> {
    float: Float,
    result: &'a str,
    /// That of a reciprocal is 1.
    operand: Option<&'a str>,
    /// A square root has none.
    divisor: Option<&'a str>,
}

pub(super) fn is_quick(instruction: &Instruction<'_>) -> bool {
    Quick::of(instruction).is_some()
}

impl<'a> Quick<'a> {
    pub fn of(instruction: &Instruction<'a>) -> Option<Self> {
        let (operation, kind) =
            instruction.opcode.split_once(".rn.").filter(|_| !instruction.is_predicated())?;
        let float = [Float::F32, Float::F64].into_iter().find(|float| float.name() == kind)?;
        let (result, operand, divisor) = match (operation, &instruction.operands[..]) {
            ("div", &[result, ",", a, ",", b]) => (result, Some(a), Some(b)),
            ("rcp", &[result, ",", b]) => (result, None, Some(b)),
            ("sqrt", &[result, ",", a]) => (result, Some(a), None),
            _ => return None,
        };
        Some(Self { float, result, operand, divisor })
    }

    /// It clears the predicate `right` unless its result is the instruction's. Its other names begin with `own`.
    pub fn code(&self, own: &str, right: &str) -> String {
        let (t, bits, is_double) = (self.float.name(), 8 * self.float.size(), self.float == Float::F64);
        let number = |value: f64| match is_double {
            true => format!("0d{:016X}", value.to_bits()),
            false => format!("0f{:08X}", (value as f32).to_bits()),
        };
        let [zero, half, one] = [0.0, 0.5, 1.0].map(number);
        let [a, b, y, e, g, q, r, h, is_zero] =
            ["a", "b", "y", "e", "g", "q", "r", "h", "z"].map(|it| format!("{own}_{it}"));
        let digits = self.float.fraction_bits() + 1;
        let (unit, exponent) = (0.5_f64.powi(digits as i32), (1_u64 << (bits - 1)) - (1 << (digits - 1)));
        // The first factor takes a float to the one before it, and the mask leaves that one's power of two.
        let h_times = |times: f64| {
            format!(
                "mul.rz.{t} {h}, {q}, {}; and.b{bits} {h}, {h}, {exponent:#x};",
                number((1.0 - unit) * unit * times)
            )
        };
        // The estimate for a double has 20 bits, and so takes one more step.
        let for_double = |step: String| if is_double { step } else { String::new() };
        let steps = match self.divisor {
            Some(divisor) => format!(
                "mov.{t} {b}, {divisor}; rcp.approx.ftz.{t} {y}, {b}; neg.{t} {b}, {b}; {} \
                 mul.rn.{t} {g}, {a}, {y}; fma.rn.{t} {r}, {b}, {g}, {a}; fma.rn.{t} {q}, {r}, {y}, {g}; \
                 copysign.{t} {q}, {g}, {q}; fma.rn.{t} {r}, {b}, {q}, {a}; {} abs.{t} {b}, {b};",
                for_double(format!("fma.rn.{t} {e}, {b}, {y}, {one}; fma.rn.{t} {y}, {y}, {e}, {y};")),
                h_times(1.0)
            ),
            None => format!(
                "rsqrt.approx.ftz.{t} {y}, {a}; mul.rn.{t} {g}, {a}, {y}; mul.rn.{t} {y}, {y}, {half}; {} \
                 neg.{t} {b}, {g}; fma.rn.{t} {r}, {b}, {g}, {a}; fma.rn.{t} {q}, {r}, {y}, {g}; \
                 selp.{t} {q}, {a}, {q}, {is_zero}; neg.{t} {b}, {q}; fma.rn.{t} {r}, {b}, {q}, {a}; {} mov.{t} {b}, {q};",
                for_double(format!(
                    "neg.{t} {b}, {g}; fma.rn.{t} {e}, {b}, {y}, {half}; \
                     fma.rn.{t} {g}, {g}, {e}, {g}; fma.rn.{t} {y}, {y}, {e}, {y};"
                )),
                h_times(2.0)
            ),
        };
        format!(
            "{{ .reg .pred {is_zero}; .reg .b{bits} {a}, {b}, {y}, {e}, {g}, {q}, {r}, {h}; mov.{t} {a}, {}; \
             setp.eq.{t} {is_zero}, {a}, {zero}; {steps} mul.rz.{t} {h}, {h}, {b}; selp.{t} {h}, {one}, {h}, {is_zero}; \
             abs.{t} {r}, {r}; setp.lt.and.{t} {right}, {r}, {h}, {right}; mov.{t} {}, {q}; }}",
            self.operand.unwrap_or(&one),
            self.result
        )
    }
}
