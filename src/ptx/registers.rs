//! The names that a function declares for itself, and how often each is written.

use std::collections::{HashMap, HashSet};

use super::integer::Integer;
use super::syntax::{Function, Instruction};

#[derive(Default)]
pub(super) struct Registers<'a> {
    /// The registers, local variables and labels that its whole body sees, each with its type if that is an integer's.
    /// `%r<9>` is there as `%r`.
    outer: HashMap<&'a str, Option<Integer>>,
    /// Those that are declared inside further braces, and may hide one of the others.
    nested: HashSet<&'a str>,
    writes: HashMap<&'a str, usize>,
}

impl<'a> Instruction<'a> {
    /// The names in its first operand, which has whatever it writes. One that it only reads there is among them too.
    pub(super) fn written(&self) -> impl Iterator<Item = &'a str> {
        self.first_operand().filter(is_name).filter_map(|word| word.split('.').next())
    }

    /// The words and punctuation of its other operands.
    pub(super) fn read(&self) -> impl Iterator<Item = &'a str> {
        self.operands.iter().copied().skip(self.first_operand().count())
    }

    fn first_operand(&self) -> impl Iterator<Item = &'a str> {
        let mut depth = 0;
        self.operands.iter().copied().take_while(move |word| {
            depth += i32::from(matches!(*word, "{" | "(")) - i32::from(matches!(*word, "}" | ")"));
            *word != "[" && (*word != "," || depth > 0)
        })
    }

    /// The state space of what it declares, such as `reg`.
    pub(super) fn declared_space(&self) -> Option<&str> {
        let spaces = ["reg", "local", "shared", "global", "const"];
        self.modifiers().next().filter(|space| self.operation().is_empty() && spaces.contains(space))
    }

    /// The type of what it declares, such as `f32`, unless that takes several words, as a vector's does.
    pub(super) fn declared_type(&self) -> Option<&'a str> {
        let types = self.operands.iter().filter_map(|word| word.strip_prefix('.'));
        let mut words = self.modifiers().skip(1).chain(types);
        words.next().filter(|_| words.next().is_none())
    }

    /// Whether it declares memory that more than one thread sees.
    pub(super) fn declares_shared_memory(&self) -> bool {
        matches!(self.declared_space(), Some("shared" | "global" | "const"))
    }
}

pub(super) fn is_name(word: &&str) -> bool {
    word.starts_with(|it: char| it.is_ascii_alphabetic() || "_$%".contains(it))
}

/// The name by which `%r3` is declared in `%r<9>`.
pub(super) fn stem(name: &str) -> &str {
    name.trim_end_matches(|character: char| character.is_ascii_digit())
}

impl<'a> Registers<'a> {
    pub fn of(function: &Function<'a>) -> Self {
        let mut all = Self::default();
        let labels = function.blocks.iter().filter(|block| block.scope == 0).filter_map(|block| block.label);
        all.outer.extend(labels.map(|label| (label, None)));
        for instruction in function.instructions() {
            let operands = || instruction.operands.iter().copied();
            match instruction.declared_space() {
                Some(_) if instruction.is_nested() => all.nested.extend(operands().filter(is_name)),
                Some(space @ ("reg" | "local")) => {
                    let kind =
                        instruction.declared_type().filter(|_| space == "reg").and_then(Integer::named);
                    all.outer.extend(operands().filter(is_name).map(|name| (name, kind)));
                }
                Some(_) => {}
                None => instruction.written().for_each(|name| *all.writes.entry(name).or_default() += 1),
            }
        }
        all
    }

    /// Whether its whole body sees a register, a local variable or a label of this name.
    pub fn has(&self, name: &str) -> bool {
        self.outer.contains_key(name) || self.outer.contains_key(stem(name))
    }

    /// The same for any part of its body.
    pub fn declares(&self, name: &str) -> bool {
        self.has(name) || self.is_nested(name)
    }

    fn is_nested(&self, name: &str) -> bool {
        self.nested.contains(name) || self.nested.contains(stem(name))
    }

    /// The width of an integer register, if its name means no other anywhere.
    pub fn bits(&self, name: &str) -> Option<u32> {
        let is_hidden = self.is_nested(name);
        self.outer.get(name).or(self.outer.get(stem(name)))?.filter(|_| !is_hidden).map(|kind| kind.bits)
    }

    /// Whether it is an integer register that only one instruction writes.
    pub fn is_written_once(&self, name: &str) -> bool {
        self.bits(name).is_some() && self.writes.get(name) == Some(&1)
    }
}
