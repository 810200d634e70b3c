//! Having a kernel do the work of one launch under another grid and block.
//!
//! ```text
//! .entry k(...) { for each turn { work out an original thread's indices; the body, which reads those } }
//! ```
//!
//! The kernel is then right only when the agent launches it with the new shape, in place of that very launch.

mod early_loads;
mod independence;
mod layout;

use std::collections::HashSet;

use super::divide::by_constant;
use super::edits::Edits;
use super::fact::AXES;
use super::integer::Integer;
use super::lexer::tokens;
use super::reads::dimension;
use super::syntax::{Function, Instruction, Module};
use early_loads::EarlyLoads;
pub(crate) use layout::Layout;

const PREFIX: &str = "%warptune_old_";
const TURN: &str = "%warptune_turn";
const PLACE: &str = "%warptune_place";
const SPARE: &str = "%warptune_within";
const FLAG: &str = "%warptune_flag";
const START: &str = "$warptune_start";
const NEXT: &str = "$warptune_next";
const SPECIAL: [&str; 4] = ["tid", "ctaid", "ntid", "nctaid"];
/// Values that are loaded early take at most so many of a thread's registers.
const MOST_EARLY_WORDS: u64 = 64;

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
        if layout.loads_early {
            self.with_early_loads(kernel, layout)
        } else {
            Some(self.with_loop(kernel, layout))
        }
    }

    fn with_loop(&self, kernel: &Function<'_>, layout: &Layout) -> Vec<u8> {
        let mut edits = Edits::default();
        let start = format!("{} mov.u32 {TURN}, 0; {START}:{}", declarations(), start_of_turn(layout));
        edits.after(kernel.brace + 1, start);
        self.edit_for_turn(kernel.instructions(), &mut edits);
        let again = match layout.turns {
            1 => String::new(),
            turns => format!(
                "add.u32 {TURN}, {TURN}, 1; setp.lt.u32 {FLAG}, {TURN}, {turns}; @{FLAG} bra {START};"
            ),
        };
        edits.before(kernel.end - 1, format!(" {NEXT}: {again} ret; "));
        edits.print(self.text)
    }

    /// It has two copies of the body for each turn. One of them keeps the labels, which debugging data may name.
    fn with_early_loads(&self, kernel: &Function<'_>, layout: &Layout) -> Option<Vec<u8>> {
        let early =
            EarlyLoads::of(self.text, kernel).filter(|it| it.words() * layout.turns <= MOST_EARLY_WORDS)?;
        let labels = HashSet::<&str>::from_iter(kernel.blocks.iter().filter_map(|it| it.label).chain([NEXT]));
        // The turns share one stack frame, as they do in a loop. Any nested name but nvcc's own could hide another.
        let locals = || kernel.instructions().filter(|it| it.declared_space() == Some("local"));
        if locals().any(|it| it.is_nested() && !it.operands.iter().any(|word| word.contains("__local_depot")))
        {
            return None;
        }
        let copy = |turn: u64, is_first: bool| {
            let mut edits = Edits::default();
            let rest = if is_first {
                early.make_loads(turn, NEXT, &mut edits)
            } else {
                early.take_values(turn, &mut edits)
            };
            self.edit_for_turn(rest.into_iter(), &mut edits);
            locals().for_each(|it| edits.replace(it.span.clone(), String::new()));
            edits.replace(0..kernel.brace + 1, format!(" mov.u32 {TURN}, {turn};{}", start_of_turn(layout)));
            let body = [edits.print(&self.text[..kernel.end - 1]), format!(" {NEXT}: ").into()].concat();
            if turn == 0 && !is_first {
                return body;
            }
            let mut edits = Edits::default();
            for label in tokens(&body).iter().filter(|it| labels.contains(it.text)) {
                edits.after(label.end(), format!("_warptune_{turn}_{is_first}"));
            }
            [b"{", &edits.print(&body)[..], b"}"].concat()
        };
        let mut text = self.text[..=kernel.brace].to_vec();
        text.extend(declarations().bytes());
        locals().for_each(|it| text.extend(&self.text[it.span.clone()]));
        (0..layout.turns).for_each(|turn| text.extend(early.declarations(turn).bytes()));
        for is_first in [true, false] {
            (0..layout.turns).for_each(|turn| text.extend(copy(turn, is_first)));
        }
        Some([&text, &b" ret; "[..], &self.text[kernel.end - 1..]].concat())
    }

    /// Has them read the original thread's indices, and end only its turn.
    fn edit_for_turn<'i>(&self, instructions: impl Iterator<Item = &'i Instruction<'i>>, edits: &mut Edits) {
        for instruction in instructions {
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

fn declarations() -> String {
    let old = AXES.map(|axis| SPECIAL.map(|it| format!(", {PREFIX}{it}_{axis}")).concat()).concat();
    format!(" .reg .pred {FLAG}; .reg .b32 {TURN}, {PLACE}, {SPARE}{old};")
}

/// Fills the registers that stand for the original's special ones.
fn start_of_turn(layout: &Layout) -> String {
    let along = |(axis, name): (usize, &&str)| {
        let [thread, block, threads, blocks] = SPECIAL.map(|it| format!("{PREFIX}{it}_{name}"));
        let (old, size, turns) = (layout.old_block[axis], layout.block[axis], layout.turns_along(axis));
        let mut code = format!(
            " mov.u32 {threads}, {old}; mov.u32 {blocks}, {}; \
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
        let is_ragged = !layout.extent(axis).is_multiple_of(layout.span(axis));
        code.extend(
            is_ragged.then(|| format!(" setp.ge.u32 {FLAG}, {block}, {blocks}; @{FLAG} bra {NEXT};")),
        );
        code
    };
    AXES.iter().enumerate().map(along).collect()
}

#[cfg(test)]
mod tests;
