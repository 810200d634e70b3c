//! The parts of a PTX file. Each offset is a place in its text.

use std::collections::HashMap;
use std::ops::Range;

use crate::target::Arch;

/// One PTX file.
pub(crate) struct Module<'a> {
    pub(super) text: &'a [u8],
    pub arch: Arch,
    /// The major and the minor number of its PTX ISA.
    pub(super) version: [u32; 2],
    /// Those that have a body.
    pub(super) functions: Vec<Function<'a>>,
    /// The number and the path of each source file.
    pub(super) files: Vec<(usize, &'a str)>,
    /// The names of its arrays in dynamic shared memory.
    pub(super) dynamic_shared: Vec<&'a str>,
}

pub(super) struct Function<'a> {
    pub mangled: &'a str,
    /// The name that sites use.
    pub name: String,
    pub is_kernel: bool,
    /// The words of each.
    pub parameters: Vec<Vec<&'a str>>,
    /// The words between the parameters and the body.
    pub directives: Vec<&'a str>,
    /// The offset of the body's opening brace, and that after its closing one.
    pub brace: usize,
    pub end: usize,
    pub blocks: Vec<Block<'a>>,
    /// The offset after each closing brace, in the order of the opening ones. The first is the body's.
    pub scope_ends: Vec<usize>,
    /// Each source line that it has code from, those of the calls that were inlined too.
    pub lines: Vec<Line>,
}

/// A file's number and a line of it.
pub(super) type Line = (usize, usize);

/// Instructions that run in order: a label starts a block, and a branch ends one.
pub(super) struct Block<'a> {
    pub label: Option<&'a str>,
    /// The place in `scope_ends` of the innermost braces that it starts in, which keep its label to themselves.
    pub scope: usize,
    pub start: usize,
    pub instructions: Vec<Instruction<'a>>,
}

/// A statement in a body, less its predicate. A declaration is one whose opcode starts with a dot.
pub(super) struct Instruction<'a> {
    pub opcode: &'a str,
    /// Their words and punctuation.
    pub operands: Vec<&'a str>,
    /// From the opcode to after the semicolon.
    pub span: Range<usize>,
    /// Where its predicate starts, or else its opcode.
    pub start: usize,
    pub line: Option<Line>,
    /// The place in `scope_ends` of the innermost braces around it.
    pub scope: usize,
}

impl<'a> Module<'a> {
    /// Their mangled names.
    pub fn kernels(&self) -> impl Iterator<Item = &'a str> {
        self.functions.iter().filter(|function| function.is_kernel).map(|function| function.mangled)
    }

    /// Those that do more than return.
    pub fn working_kernels(&self) -> impl Iterator<Item = &'a str> {
        let works = |function: &&Function<'_>| {
            function.instructions().any(|it| !matches!(it.operation(), "" | "ret"))
        };
        self.functions
            .iter()
            .filter(|function| function.is_kernel)
            .filter(works)
            .map(|function| function.mangled)
    }

    /// The mangled name of each kernel that has launch bounds, and the threads that they allow.
    pub fn launch_bounds(&self) -> impl Iterator<Item = (&'a str, u64)> {
        self.functions.iter().filter_map(|function| Some((function.mangled, function.most_threads()?)))
    }
}

impl<'a> Function<'a> {
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction<'a>> {
        self.blocks.iter().flat_map(|block| &block.instructions)
    }

    pub fn has_operation(&self, name: &str) -> bool {
        self.instructions().any(|instruction| instruction.operation() == name)
    }

    /// Every word of its operands, the names of variables and functions among them.
    pub fn words(&self) -> impl Iterator<Item = &'a str> {
        self.instructions().flat_map(|instruction| instruction.operands.iter().copied())
    }

    /// The size of a block that its launch bounds allow.
    pub fn most_threads(&self) -> Option<u64> {
        let start = self.directives.iter().position(|word| matches!(*word, ".maxntid" | ".reqntid"))?;
        let extents = self.directives[start + 1..].iter().filter(|word| **word != ",");
        let extents: Vec<u64> = extents.map_while(|word| word.parse().ok()).collect();
        let threads = extents.iter().try_fold(1_u64, |threads, extent| threads.checked_mul(*extent))?;
        (threads > 0 && !extents.is_empty()).then_some(threads)
    }

    /// Each branch back to an earlier label, with the code from that label to it.
    pub fn loops(&self) -> Vec<(&Instruction<'a>, Range<usize>)> {
        let (mut labels, mut loops) = (HashMap::new(), Vec::new());
        for block in &self.blocks {
            labels.extend(block.label.map(|label| (label, block.start)));
            let branch = block.instructions.last().filter(|last| last.operation() == "bra");
            loops.extend(branch.and_then(|branch| {
                Some((branch, *labels.get(branch.operands.first()?)?..branch.span.start))
            }));
        }
        loops
    }
}

impl<'a> Instruction<'a> {
    pub fn is_predicated(&self) -> bool {
        self.start < self.span.start
    }

    /// Whether it is inside further braces than the body's, as inline assembly and calls are.
    pub fn is_nested(&self) -> bool {
        self.scope > 0
    }

    /// The first part of the opcode, such as `ld`.
    pub fn operation(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// The other parts.
    pub fn modifiers(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.opcode.split('.').skip(1)
    }

    /// The base and the offset in `[base+offset]`.
    pub fn address(&self) -> Option<(&'a str, i64)> {
        let number = |word: &str| match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
            Some(digits) => i64::from_str_radix(digits, 16).unwrap_or(0),
            None => word.parse().unwrap_or(0),
        };
        match self.operands[self.operands.iter().position(|word| *word == "[")? + 1..] {
            [base, "+", "-", offset, ..] => Some((base, -number(offset))),
            [base, "+", offset, ..] => Some((base, number(offset))),
            [base, ..] => Some((base, 0)),
            [] => None,
        }
    }
}
