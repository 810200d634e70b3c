//! The instructions that check facts at the start of a kernel.

use crate::ptx::fact::{AXES, Fact, Subject};
use crate::ptx::reads::SPECIALIZED;
use crate::ptx::syntax::Function;

const HOLDS: &str = "%warptune_holds";

/// They go to the specialised code if all the `facts` hold. Every thread of a launch goes the same way.
pub(super) fn guard(kernel: &Function<'_>, facts: &[Fact]) -> String {
    let check = |(place, Fact { subject, claim }): (usize, &Fact)| {
        let (bits, (mask, value)) = (claim.bits().max(32), claim.mask_and_value());
        let register = format!("%warptune_b{bits}_value");
        let read = match *subject {
            Subject::Argument(position, offset) => {
                let name = kernel.parameter_names().nth(position).unwrap_or_default();
                format!("ld.param.u{} {register}, [{name}+{offset}];", claim.bits())
            }
            Subject::Block(axis) => format!("mov.u32 {register}, %ntid.{};", AXES[axis]),
            Subject::Grid(axis) => format!("mov.u32 {register}, %nctaid.{};", AXES[axis]),
        };
        let masked = if claim.is_exact() {
            String::new()
        } else {
            format!(" and.b{bits} {register}, {register}, {mask:#x};")
        };
        let (and, so_far) = if place == 0 { ("", String::new()) } else { (".and", format!(", {HOLDS}")) };
        format!(" {read}{masked} setp.eq{and}.b{bits} {HOLDS}, {register}, {value:#x}{so_far};")
    };
    let checks: String = facts.iter().enumerate().map(check).collect();
    format!(
        " {{ .reg .pred {HOLDS}; .reg .b32 %warptune_b32_value; .reg .b64 %warptune_b64_value;{checks} \
         @{HOLDS} bra.uni {SPECIALIZED}; }}"
    )
}

/// One more for the end of a guard. It never holds, since a GPU has at least one SM.
pub(in crate::ptx) fn failing_check() -> String {
    format!("mov.u32 %warptune_b32_value, %nsmid; setp.eq.and.b32 {HOLDS}, %warptune_b32_value, 0, {HOLDS}; ")
}
