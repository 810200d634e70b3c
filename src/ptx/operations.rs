//! The instructions that concern only the thread that runs them.
//!
//! Only what is listed here counts, so an instruction of a later release does not.

use super::syntax::Instruction;

/// Each depends on its own thread's operands alone, or on memory that it reaches in no particular order.
const OPERATIONS: &str = "abs add addc and bfe bfi bfind bmsk bra brev brx clz cnot copysign cos createpolicy cvt cvta div \
    dp2a dp4a ex2 fma fns ld lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prefetch prmt rcp rem ret rsqrt \
    sad selp set setp shf shl shr sin slct sqrt st sub subc szext tanh testp tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 \
    vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor";
/// With one of these, threads could use memory to wait for each other.
const ORDERINGS: [&str; 8] = ["volatile", "cv", "relaxed", "acquire", "release", "mmio", "async", "bulk"];

impl Instruction<'_> {
    /// Whether it does the same whichever threads run it together, and lets none of them wait for another.
    pub(super) fn is_of_one_thread(&self) -> bool {
        OPERATIONS.split_whitespace().any(|known| known == self.operation())
            && !self.modifiers().any(|part| ORDERINGS.contains(&part))
    }
}
