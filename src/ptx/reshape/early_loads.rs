//! The loads that a thread makes before it writes anything, which can be made for several original threads at once.
//!
//! A first copy of the body runs only as far as those, stores nothing, and keeps what they give. The whole body later
//! takes those values in their place, and so goes the same way.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::ptx::edits::Edits;
use crate::ptx::lexer::tokens;
use crate::ptx::registers::stem;
use crate::ptx::syntax::{Function, Instruction};

/// Each copy of a longer body costs more to assemble, and its loads are a small part of its time.
const MOST_INSTRUCTIONS: usize = 1000;

/// What a thread may have done when it comes to an instruction. Where paths join, the greater holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// It never comes there.
    Unreachable,
    HasRead,
    /// Only memory that nothing writes can be read ahead of that.
    HasStored,
    /// It has done what the first copy cannot: a loop, a call, or a load that a store may have changed.
    Late,
}

pub(super) struct EarlyLoads<'f> {
    text: &'f [u8],
    /// All but the declarations. An early load has the registers that it fills.
    steps: Vec<(&'f Instruction<'f>, Progress, Vec<Filled<'f>>)>,
}

struct Filled<'f> {
    register: &'f str,
    place: Range<usize>,
    bits: u32,
}

impl Filled<'_> {
    /// The register that keeps its value for one turn.
    fn kept(&self, turn: u64) -> String {
        format!("%warptune_early_{}_{turn}", self.place.start)
    }
}

impl<'f> EarlyLoads<'f> {
    /// Gives nothing if there is none, or if the kernel's branches cannot be followed.
    pub fn of(text: &'f [u8], kernel: &'f Function<'f>) -> Option<Self> {
        let mut reaching = HashMap::new();
        let mut labels = kernel.blocks.iter().filter_map(|block| block.label);
        if !labels.all(|it| reaching.insert(it, Progress::Unreachable).is_none())
            || kernel.has_operation("brx")
        {
            return None;
        }
        reaching.extend(kernel.loops().iter().map(|(branch, _)| (branch.operands[0], Progress::Late)));

        let (widths, mut steps, mut progress) = (widths(kernel), Vec::new(), Progress::HasRead);
        for block in &kernel.blocks {
            progress = block.label.map_or(progress, |label| progress.max(reaching[label]));
            for it in block.instructions.iter().filter(|it| !it.operation().is_empty()) {
                let mut filled = Vec::new();
                if let Progress::HasRead | Progress::HasStored = progress {
                    let is_safe = progress == Progress::HasRead || it.modifiers().any(|part| part == "nc");
                    match it.operation() {
                        "st" => progress = Progress::HasStored,
                        "ld" if it.modifiers().any(|it| it.starts_with("param") || it == "const") => {}
                        "ld" => match filled_by(text, it, &widths).filter(|_| is_safe) {
                            Some(registers) => filled = registers,
                            None => progress = Progress::Late,
                        },
                        "call" | "trap" | "tex" | "tld4" => progress = Progress::Late,
                        _ => {}
                    }
                }
                steps.push((it, progress, filled));
                if it.operation() == "bra" {
                    let target = reaching.get_mut(it.operands.first()?)?;
                    *target = progress.max(*target);
                }
                if matches!(it.operation(), "bra" | "ret" | "exit") && !it.is_predicated() {
                    progress = Progress::Unreachable;
                }
            }
        }
        let reached = steps.iter().filter(|(_, progress, _)| *progress != Progress::Unreachable).count();
        let early = Self { text, steps };
        (early.words() > 0 && reached <= MOST_INSTRUCTIONS).then_some(early)
    }

    fn filled(&self) -> impl Iterator<Item = &Filled<'f>> {
        self.steps.iter().flat_map(|(.., filled)| filled)
    }

    /// How many of the GPU's registers the values of one turn take.
    pub fn words(&self) -> u64 {
        self.filled().map(|it| u64::from(it.bits.div_ceil(32))).sum()
    }

    pub fn declarations(&self, turn: u64) -> String {
        self.filled().map(|it| format!(" .reg .b{} {};", it.bits, it.kept(turn))).collect()
    }

    /// Makes the first copy, which leaves for the label `end`. Gives the instructions that it has left as they are.
    pub fn make_loads(&self, turn: u64, end: &str, edits: &mut Edits) -> Vec<&'f Instruction<'f>> {
        let last = self.steps.iter().rposition(|(.., filled)| !filled.is_empty());
        // No loop is in it, so what an instruction needs comes before that. ptxas would keep a division that nothing needs.
        let (mut untouched, mut needed) = (Vec::new(), HashSet::new());
        for (place, (it, progress, filled)) in self.steps.iter().enumerate().rev() {
            let whole = it.start..it.span.end;
            let is_needed = matches!(it.operation(), "bra" | "ret" | "exit")
                || it.modifiers().any(|part| part == "cc")
                || !filled.is_empty()
                || it.written().any(|name| needed.contains(name));
            if *progress == Progress::Late || Some(place) > last {
                edits.replace(whole, format!("bra {end};"));
                continue;
            } else if *progress == Progress::Unreachable || !is_needed {
                edits.replace(whole, String::new());
                continue;
            }
            needed.extend(tokens(&self.text[whole]).iter().filter_map(|word| word.text.split('.').next()));
            if filled.is_empty() {
                untouched.push(*it);
            } else {
                filled.iter().for_each(|it| edits.replace(it.place.clone(), it.kept(turn)));
                edits.after(it.span.end, self.copies(it, filled, turn));
            }
        }
        untouched
    }

    /// Makes the whole body take the values. Gives the instructions that it has left as they are.
    pub fn take_values(&self, turn: u64, edits: &mut Edits) -> Vec<&'f Instruction<'f>> {
        let mut untouched = Vec::new();
        for (it, progress, filled) in &self.steps {
            if filled.is_empty() && *progress != Progress::Unreachable {
                untouched.push(*it);
            } else {
                edits.replace(it.start..it.span.end, self.copies(it, filled, turn));
            }
        }
        untouched
    }

    /// Puts the kept values where a `load` would, under its predicate.
    fn copies(&self, load: &Instruction<'_>, filled: &[Filled<'_>], turn: u64) -> String {
        let predicate = String::from_utf8_lossy(&self.text[load.start..load.span.start]);
        let copy =
            |it: &Filled<'_>| format!(" {predicate}mov.b{} {}, {};", it.bits, it.register, it.kept(turn));
        filled.iter().map(copy).collect()
    }
}

/// The width of each register, where `%r<9>` is there as `%r`. One that is a vector, or has two widths, has none.
fn widths<'f>(kernel: &Function<'f>) -> HashMap<&'f str, Option<u32>> {
    let mut widths = HashMap::new();
    for declaration in kernel.instructions().filter(|it| it.declared_space() == Some("reg")) {
        let bits = declaration.declared_type().and_then(|kind| kind.get(1..)?.parse().ok());
        let bits = bits.filter(|it| [16, 32, 64].contains(it));
        for &name in &declaration.operands {
            widths.entry(name).or_insert(bits).take_if(|other| Some(*other) != bits);
        }
    }
    widths
}

/// Gives nothing if the width of one is not known.
fn filled_by<'f>(
    text: &'f [u8],
    load: &Instruction<'_>,
    widths: &HashMap<&str, Option<u32>>,
) -> Option<Vec<Filled<'f>>> {
    let words = tokens(&text[load.span.clone()]).into_iter().skip(1).take_while(|it| it.text != "[");
    let registers = words.filter(|it| !matches!(it.text, "{" | "}" | "," | "_")).map(|it| {
        let mut declared = [it.text, stem(it.text)].into_iter().filter_map(|name| widths.get(name).copied());
        let bits = declared.next()?.filter(|bits| declared.all(|other| other == Some(*bits)))?;
        Some(Filled {
            register: it.text,
            place: load.span.start + it.offset..load.span.start + it.end(),
            bits,
        })
    });
    registers.collect()
}
