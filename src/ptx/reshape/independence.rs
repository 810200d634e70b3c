//! Proving that a kernel's threads cannot tell how they are grouped, or in what order they run.
//!
//! Only what is listed here passes, so an instruction of a later release does not.

use crate::ptx::reads::dimension;
use crate::ptx::registers::Registers;
use crate::ptx::syntax::{Function, Instruction, Module};

/// Each depends on its own thread's operands alone, or on memory that it reaches in no particular order.
const OPERATIONS: &str = "abs add addc and bfe bfi bfind bmsk bra brev brx clz cnot copysign cos createpolicy cvt cvta div \
    dp2a dp4a ex2 fma fns ld lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prefetch prmt rcp rem ret rsqrt \
    sad selp set setp shf shl shr sin slct sqrt st sub subc szext tanh testp tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 \
    vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor";
const DECLARATIONS: [&str; 5] = ["reg", "local", "param", "pragma", "branchtargets"];
/// With one of these, threads could use memory to wait for each other.
const ORDERINGS: [&str; 8] = ["volatile", "cv", "relaxed", "acquire", "release", "mmio", "async", "bulk"];
/// Any other, such as a size of clusters, ties blocks together.
const DIRECTIVES: [&str; 4] = [".maxntid", ".reqntid", ".minnctapersm", ".maxnreg"];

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
        operation => OPERATIONS.split_whitespace().any(|known| known == operation),
    };
    is_known && !instruction.modifiers().any(|part| part.starts_with("shared") || ORDERINGS.contains(&part))
}

/// It follows the results, if there are any.
fn callee<'a>(call: &Instruction<'a>) -> Option<&'a str> {
    match call.operands[..] {
        ["(", ..] => call.operands.iter().skip_while(|word| **word != ")").nth(2).copied(),
        _ => call.operands.first().copied(),
    }
}
