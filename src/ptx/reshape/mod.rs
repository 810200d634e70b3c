//! Having a kernel do the work of one launch under another grid and block.
//!
//! ```text
//! .entry k(...) { for each turn { work out an original thread's indices; the body, which reads those } }
//! ```
//!
//! The kernel is then right only when the agent launches it with the new shape, in place of that very launch.

mod independence;
mod layout;

use super::divide::by_constant;
use super::edits::Edits;
use super::fact::AXES;
use super::integer::Integer;
use super::lexer::tokens;
use super::reads::dimension;
use super::syntax::{Function, Module};
pub(crate) use layout::Layout;

const PREFIX: &str = "%warptune_old_";
const TURN: &str = "%warptune_turn";
const PLACE: &str = "%warptune_place";
const SPARE: &str = "%warptune_within";
const FLAG: &str = "%warptune_flag";
const START: &str = "$warptune_start";
const NEXT: &str = "$warptune_next";
const END: &str = "$warptune_end";

impl Module<'_> {
    /// Its text with one kernel laid out anew, unless that kernel could tell, or its launch bounds forbid it.
    pub fn reshaped(&self, mangled: &str, layout: &Layout) -> Option<Vec<u8>> {
        let kernel = self.functions.iter().find(|it| it.is_kernel && it.mangled == mangled)?;
        let is_allowed = layout.block == layout.old_block
            || !kernel.directives.contains(&".reqntid")
                && kernel.most_threads().is_none_or(|most| layout.threads() <= most);
        if !is_allowed || !layout.can_launch() || !self.has_independent_threads(kernel) {
            return None;
        }
        let mut edits = Edits::default();
        edits.after(kernel.brace + 1, start_of_turn(layout));
        self.edit_body(kernel, &mut edits);
        let again = match layout.turns {
            1 => String::new(),
            turns => format!(
                "add.u32 {TURN}, {TURN}, 1; setp.lt.u32 {FLAG}, {TURN}, {turns}; @{FLAG} bra {START};"
            ),
        };
        edits.before(kernel.end - 1, format!(" {NEXT}: {again} {END}: ret; "));
        Some(edits.print(self.text))
    }

    fn edit_body(&self, kernel: &Function<'_>, edits: &mut Edits) {
        for instruction in kernel.instructions() {
            let span = instruction.span.clone();
            if matches!(instruction.operation(), "ret" | "exit") {
                edits.replace(span, format!("bra {NEXT};"));
                continue;
            }
            // A new warp can hold threads of several original blocks, which need not go the same way.
            if let Some(plain) = instruction.opcode.strip_suffix(".uni") {
                edits.replace(span.start + plain.len()..span.start + instruction.opcode.len(), String::new());
            }
            for token in tokens(&self.text[span.clone()]).iter().filter(|it| dimension(it.text).is_some()) {
                let place = span.start + token.offset..span.start + token.end();
                edits.replace(place, format!("{PREFIX}{}", token.text[1..].replace('.', "_")));
            }
        }
    }
}

/// Fills the registers that stand for the original's special ones.
fn start_of_turn(layout: &Layout) -> String {
    let along = |(axis, name): (usize, &&str)| {
        let [thread, block, threads, blocks] =
            ["tid", "ctaid", "ntid", "nctaid"].map(|it| format!("{PREFIX}{it}_{name}"));
        let (old, size, turns) = (layout.old_block[axis], layout.block[axis], layout.turns_along(axis));
        let mut code = format!(
            " .reg .b32 {thread}, {block}, {threads}, {blocks}; mov.u32 {threads}, {old}; mov.u32 {blocks}, {}; \
             mov.u32 {PLACE}, %ctaid.{name}; mov.u32 {SPARE}, %tid.{name};",
            layout.old_grid[axis]
        );
        code.extend((turns > 1).then(|| format!(" mad.lo.u32 {PLACE}, {PLACE}, {turns}, {TURN};")));
        if size == old {
            code += &format!(" mov.u32 {block}, {PLACE}; mov.u32 {thread}, {SPARE};");
        } else {
            let split = |operation, result| {
                by_constant(operation, Integer { bits: 32, is_signed: false }, result, PLACE, old)
            };
            code += &format!(
                " mad.lo.u32 {PLACE}, {PLACE}, {size}, {SPARE}; {} {}",
                split("div", &block),
                split("rem", &thread)
            );
        }
        // Later turns lie further out still.
        let is_ragged = !layout.extent(axis).is_multiple_of(layout.span(axis));
        code.extend(is_ragged.then(|| format!(" setp.ge.u32 {FLAG}, {block}, {blocks}; @{FLAG} bra {END};")));
        code
    };
    let axes: String = AXES.iter().enumerate().map(along).collect();
    format!(" .reg .pred {FLAG}; .reg .b32 {TURN}, {PLACE}, {SPARE}; mov.u32 {TURN}, 0; {START}:{axes}")
}

#[cfg(test)]
mod tests;
