//! What a kernel's PTX says about running it again: its arguments, and what it reaches.

use std::collections::HashSet;

use super::access::Argument;
use super::{Function, Module};
use crate::text::regex;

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
    /// The sizes, in bytes, of the floats that it computes with.
    pub float_widths: Vec<u64>,
    /// Whether its result can depend on the order of its threads.
    pub has_float_atomics: bool,
    /// Every word of its code that could name a variable.
    pub names: HashSet<String>,
    /// What it uses that a copy of memory cannot carry to another module.
    pub obstacle: Option<&'static str>,
}

impl Module<'_> {
    /// Leaves the kernels whose mangled names are wanted, and the functions that those call.
    pub fn with_kernels(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let kernels = || self.functions.iter().filter(|function| function.is_kernel);
        if !kernels().all(|kernel| is_wanted(&kernel.mangled)) {
            let reached = self.reached_from(kernels().filter(|kernel| is_wanted(&kernel.mangled)).collect());
            let names: Vec<String> = reached.into_iter().map(|function| function.mangled.clone()).collect();
            self.functions.retain(|function| names.contains(&function.mangled));
        }
        self
    }

    pub fn entry(&self, mangled: &str) -> Option<Entry> {
        let kernel = self.functions.iter().find(|function| function.mangled == mangled)?;
        let reached = self.reached_from(vec![kernel]);
        let bodies = || reached.iter().map(|function| &self.code[function.body.clone()]);
        let uses = |pattern: &regex::Regex| bodies().any(|body| pattern.is_match(body));
        let floats = [(regex!(r"\.b?f16"), 2), (regex!(r"\.f32"), 4), (regex!(r"\.f64"), 8)];
        let obstacles = [
            (regex!(r"\.call(?:prototype|targets)\b"), "device function pointers or virtual functions"),
            (regex!(r"\bcall\b[^;]*\s(?:malloc|free)\s*,"), "the device heap"),
            (regex!(r"\b(?:sust|sured)\."), "a surface"),
        ];
        let size = |found: regex::Captures<'_>| {
            let number = |group| found.get(group).and_then(|digits| digits.as_str().parse().ok());
            number(1).unwrap_or(0) / 8 * number(2).unwrap_or(1)
        };
        let parameter = regex!(r"\.param\b[^,]*?\.[busf]([0-9]+)\b[^,\[]*(?:\[([0-9]+)\])?");
        let (stores, loads): (Vec<_>, Vec<_>) = self
            .accesses(kernel)
            .into_iter()
            .partition(|access| self.code[access.opcode.clone()].starts_with("st"));
        Some(Entry {
            argument_sizes: parameter
                .captures_iter(&self.code[kernel.parameters.clone()])
                .map(size)
                .collect(),
            float_arguments: parameter
                .find_iter(&self.code[kernel.parameters.clone()])
                .map(|found| Some(&regex!(r"\.([fus])(?:32|64)\b").captures(found.as_str())?[1] == "f"))
                .collect(),
            loads: loads.iter().filter_map(|access| access.origin).collect(),
            stores: stores.iter().filter_map(|access| access.origin).collect(),
            stores_elsewhere: stores.is_empty() || stores.iter().any(|access| access.origin.is_none()),
            float_widths: floats
                .into_iter()
                .filter(|(pattern, _)| uses(pattern))
                .map(|(_, width)| width)
                .collect(),
            has_float_atomics: uses(regex!(r"\b(?:atom|red)\.[\w.:]*add[\w.:]*\.f(?:32|64)")),
            names: bodies()
                .flat_map(|body| regex!(r"[\s\[,({]([A-Za-z_$][\w$]*)").captures_iter(body))
                .map(|found| found[1].into())
                .collect(),
            obstacle: obstacles.into_iter().find(|(pattern, _)| uses(pattern)).map(|(_, what)| what),
        })
    }

    fn reached_from<'m>(&'m self, mut reached: Vec<&'m Function>) -> Vec<&'m Function> {
        let mut next = 0;
        while let Some(caller) = reached.get(next) {
            let body = &self.code[caller.body.clone()];
            for callee in
                self.functions.iter().filter(|callee| !callee.is_kernel && body.contains(&callee.mangled))
            {
                if reached.iter().all(|known| known.mangled != callee.mangled) {
                    reached.push(callee);
                }
            }
            next += 1;
        }
        reached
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
        assert_eq!(
            (copy.argument_sizes, copy.loads, copy.stores),
            (vec![8, 24, 4], vec![(1, 16)], vec![(0, 0)])
        );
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
