//! What a kernel's PTX says about running it again: its arguments, and what it reaches.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::access::{Access, Argument};
use super::fact::Subject;
use super::float::Float;
use super::lexer::{Token, tokens};
use super::syntax::{Function, Instruction, Module};
use crate::text::list;

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub argument_sizes: Vec<usize>,
    /// Whether each is a float, where the PTX says.
    pub float_arguments: Vec<Option<bool>>,
    /// The pointers among its arguments that it loads through.
    pub loads: Vec<Argument>,
    /// Those that it stores through.
    pub stores: Vec<Argument>,
    /// Whether it may also store through pointers of unknown origin.
    pub stores_elsewhere: bool,
    /// Whether it may write through a pointer that it finds in memory.
    pub follows_pointers: bool,
    /// What it can be specialised for, each with its width in bits.
    pub subjects: Vec<(Subject, u32)>,
    /// The same for its arguments that are floats.
    pub float_subjects: Vec<(Subject, u32)>,
    /// Those that it computes with.
    pub floats: Vec<Float>,
    /// Its atomic additions of floats, which make its result depend on the order of its threads. Each has the argument
    /// that it goes through, if that is known.
    pub float_atomics: Vec<(Option<Argument>, Float)>,
    /// Whether it reads a texture or a surface, whose handle holds only in its own process.
    pub uses_textures: bool,
    /// Every word of its code that could name a variable.
    pub names: HashSet<String>,
    /// The names in the source of all the kernels of its module.
    pub kernels_beside: Vec<String>,
    /// What it uses that a copy of memory cannot carry to another module.
    pub obstacle: Option<&'static str>,
}

impl<'a> Module<'a> {
    /// Leaves the kernels whose mangled names are wanted, and the functions that those call.
    pub fn with_kernels(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        if !self.kernels().all(&is_wanted) {
            let reached = self.reached_from(self.kernels().filter(|kernel| is_wanted(kernel)));
            self.functions.retain(|function| reached.contains(function.mangled));
        }
        self
    }

    /// Each kernel's name in the source, and its parameters as text that changes if one is added, moved or resized.
    pub fn parameter_types(&self) -> impl Iterator<Item = (String, String)> {
        let describe = |(size, is_float)| {
            format!("{}{}", if is_float == Some(true) { "f" } else { "b" }, 8_usize.saturating_mul(size))
        };
        let kernels = self.functions.iter().filter(|function| function.is_kernel);
        kernels.map(move |kernel| (kernel.name.clone(), list(sizes_and_kinds(kernel).map(describe))))
    }

    pub fn entry(&self, mangled: &str) -> Option<Entry> {
        let kernel = self.functions.iter().find(|function| function.mangled == mangled)?;
        let reached = self.reached_from([kernel.mangled]);
        let functions = || self.functions.iter().filter(|function| reached.contains(function.mangled));
        let code = || functions().flat_map(Function::instructions);
        let types = || {
            code().flat_map(|it| {
                it.modifiers().chain(it.operands.iter().filter_map(|word| word.strip_prefix('.')))
            })
        };
        let (loads, stores): (Vec<_>, Vec<_>) = kernel.accesses().into_iter().partition(Access::is_load);
        let (argument_sizes, float_arguments) = sizes_and_kinds(kernel).unzip();
        let names: HashSet<&str> = functions().flat_map(Function::words).collect();
        Some(Entry {
            argument_sizes,
            float_arguments,
            loads: loads.iter().filter_map(|access| access.origin).collect(),
            stores: stores.iter().filter_map(|access| access.origin).collect(),
            stores_elsewhere: stores.is_empty() || stores.iter().any(|access| access.origin.is_none()),
            follows_pointers: functions().any(Function::writes_through_found_pointers),
            subjects: if kernel.is_specialized() { Vec::new() } else { kernel.subjects() },
            float_subjects: kernel.float_subjects(),
            floats: Vec::from_iter(
                Float::ALL.into_iter().filter(|float| types().any(|it| Float::named(it) == Some(*float))),
            ),
            float_atomics: functions().flat_map(Function::float_atomics).collect(),
            uses_textures: code().any(|it| matches!(it.operation(), "tex" | "tld4" | "txq" | "suld" | "suq")),
            names: names.into_iter().map(Into::into).collect(),
            kernels_beside: self
                .functions
                .iter()
                .filter(|it| it.is_kernel)
                .map(|it| it.name.clone())
                .collect(),
            obstacle: code().find_map(obstacle),
        })
    }

    /// All the words that bear on what a kernel does: its own, its callees', and those outside any function's body.
    pub fn words_of(&self, mangled: &str) -> Option<Vec<&'a str>> {
        let kernel = self.functions.iter().find(|function| function.mangled == mangled)?;
        let reached = self.reached_from([kernel.mangled]);
        let mut others = self.functions.iter().filter(|it| !reached.contains(it.mangled)).peekable();
        let is_kept = |token: &Token<'_>| {
            while others.next_if(|function| function.end <= token.offset).is_some() {}
            others.peek().is_none_or(|function| token.offset < function.brace) && !token.text.starts_with('"')
        };
        Some(tokens(self.text).into_iter().filter(is_kept).map(|token| token.text).collect())
    }

    /// The mangled names of these functions, and of all that they call.
    pub(super) fn reached_from(&self, first: impl IntoIterator<Item = &'a str>) -> IndexSet<&'a str> {
        let by_name: HashMap<_, _> = self.functions.iter().map(|it| (it.mangled, it)).collect();
        let is_callee = |word: &&str| by_name.get(word).is_some_and(|callee| !callee.is_kernel);
        let (mut reached, mut next) = (IndexSet::from_iter(first), 0);
        while let Some(caller) = reached.get_index(next).map(|name| by_name[name]) {
            reached.extend(caller.words().filter(is_callee));
            next += 1;
        }
        reached
    }
}

fn sizes_and_kinds(kernel: &Function<'_>) -> impl Iterator<Item = (usize, Option<bool>)> {
    kernel.parameters.iter().filter_map(|words| size_and_kind(words))
}

/// A parameter's bytes, and whether it is a float, where its type says.
fn size_and_kind(words: &[&str]) -> Option<(usize, Option<bool>)> {
    let mut parts = words.iter().filter(|word| word.starts_with('.')).flat_map(|word| word.split('.'));
    let (kind, bits) = parts.find_map(|part| {
        let (kind, bits) = part.split_at_checked(1).filter(|(kind, _)| "busf".contains(kind))?;
        Some((kind, bits.parse::<usize>().ok()?))
    })?;
    let count = words.iter().skip_while(|word| **word != "[").nth(1).and_then(|count| count.parse().ok());
    let is_float = (kind != "b" && matches!(bits, 32 | 64)).then_some(kind == "f");
    Some(((bits / 8).saturating_mul(count.unwrap_or(1)), is_float))
}

fn obstacle(instruction: &Instruction<'_>) -> Option<&'static str> {
    match instruction.operation() {
        "" if matches!(instruction.opcode, ".callprototype" | ".calltargets") => {
            Some("device function pointers or virtual functions")
        }
        "call" if instruction.operands.iter().any(|word| matches!(*word, "malloc" | "free")) => {
            Some("the device heap")
        }
        "call"
            if instruction
                .operands
                .iter()
                .any(|word| word.starts_with("cudaLaunchDevice") || word.starts_with("__cudaCDP")) =>
        {
            Some("dynamic parallelism")
        }
        "sust" | "sured" => Some("a surface"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "
        .func helper() { call.uni (retval0),\n malloc, (param0); }
        .entry copy(.param .u64 .ptr .align 1 out, .param .align 8 .b8 pair[24], .param .u32 n) {
            ld.param.u64 %rd1, [out]; ld.param.u64 %rd2, [pair+16];
            ld.global.f32 %f1, [%rd2]; st.global.f32 [%rd1+4], %f1; }
        .entry greedy() { call.uni helper, (); }";

    #[test]
    fn arguments_and_obstacles_are_read() {
        let module = Module::parse(PTX.as_bytes());
        let copy = module.entry("copy").unwrap();
        assert_eq!(copy.argument_sizes, [8, 24, 4]);

        assert_eq!((copy.loads, copy.stores), (vec![(1, 16)], vec![(0, 0)]));
        assert_eq!((copy.obstacle, copy.stores_elsewhere), (None, false));
        assert_eq!(module.entry("greedy").unwrap().obstacle, Some("the device heap"));
    }

    #[test]
    fn a_kernel_keeps_only_what_it_calls() {
        let names = |kernel| {
            let module = Module::parse(PTX.as_bytes()).with_kernels(|name| name == kernel);
            module.functions.into_iter().map(|function| function.mangled).collect::<Vec<_>>()
        };
        assert_eq!([names("copy"), names("greedy")], [vec!["copy"], vec!["helper", "greedy"]]);
    }
}
