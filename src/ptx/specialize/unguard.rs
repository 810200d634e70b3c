//! Leaving a kernel's guard to the agent, so that ptxas drops the first body and its registers.

use memchr::memmem;

use super::guard::guard;
use crate::ptx::edits::Edits;
use crate::ptx::fact::Fact;
use crate::ptx::reads::SPECIALIZED;
use crate::ptx::syntax::Module;

impl Module<'_> {
    /// Its text with a kernel that always runs its second body, if that kernel's guard is the one for these very `facts`.
    pub fn unguarded(&self, mangled: &str, facts: &[Fact]) -> Option<Vec<u8>> {
        let kernel = self.functions.iter().find(|it| it.mangled == mangled)?;
        let mut facts = facts.to_vec();
        facts.sort_by_key(|fact| fact.subject);
        let (guard, mut edits) = (guard(kernel, &facts), Edits::default());
        let start = kernel.brace + memmem::find(&self.text[kernel.brace..kernel.end], guard.as_bytes())?;
        edits.replace(start..start + guard.len(), format!(" bra.uni {SPECIALIZED};"));
        Some(edits.print(self.text))
    }
}
