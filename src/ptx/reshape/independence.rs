//! Proving that a kernel's threads cannot tell how they are grouped, or in what order they run.

use crate::ptx::reads::dimension;
use crate::ptx::registers::Registers;
use crate::ptx::syntax::{Function, Instruction, Module};

const DECLARATIONS: [&str; 5] = ["reg", "local", "param", "pragma", "branchtargets"];
/// Any other, such as a size of clusters, ties blocks together.
const DIRECTIVES: [&str; 4] = [".maxntid", ".reqntid", ".minnctapersm", ".maxnreg"];
const SAME_ON_WHOLE_GPU: &str = "%nsmid";

impl Module<'_> {
    pub(in crate::ptx) fn has_independent_threads(&self, kernel: &Function<'_>) -> bool {
        let reached = self.reached_from([kernel.mangled]);
        let is_defined = |name: &str| reached.contains(name);
        let mut functions = self.functions.iter().filter(|function| is_defined(function.mangled));
        kernel.directives.iter().all(|word| !word.starts_with('.') || DIRECTIVES.contains(word))
            && functions.all(|function| {
                let registers = Registers::of(function);
                // Only the kernel itself is given the original's indices.
                let is_kept = |word: &str| {
                    !word.starts_with('%')
                        || word == SAME_ON_WHOLE_GPU
                        || word.split('.').next().is_some_and(|name| registers.declares(name))
                        || function.is_kernel && dimension(word).is_some()
                };
                function.words().all(is_kept)
                    && function.instructions().all(|it| is_independent(it, function.is_kernel, is_defined))
            })
    }
}

fn is_independent(
    instruction: &Instruction<'_>,
    is_in_kernel: bool,
    is_defined: impl Fn(&str) -> bool,
) -> bool {
    let is_known = match instruction.operation() {
        "" => instruction.modifiers().next().is_some_and(|first| DECLARATIONS.contains(&first)),
        // In a function that is called, it would end all the original threads of a new one.
        "exit" => is_in_kernel,
        "call" => callee(instruction).is_some_and(is_defined),
        _ => instruction.is_of_one_thread(),
    };
    is_known && !instruction.modifiers().any(|part| part.starts_with("shared"))
}

/// It follows the results, if there are any.
fn callee<'a>(call: &Instruction<'a>) -> Option<&'a str> {
    match call.operands[..] {
        ["(", ..] => call.operands.iter().skip_while(|word| **word != ")").nth(2).copied(),
        _ => call.operands.first().copied(),
    }
}
