//! Giving a kernel a second body that assumes facts about its launch, behind a guard that checks them.
//!
//! ```text
//! .entry k(...) { guard; the body as it was; ret; $warptune_specialized: the body that assumes the facts }
//! ```
//!
//! The kernel is then right at any launch, and needs nothing of whatever launches it.

mod copy;
mod fold;
mod guard;
mod unguard;

use super::edits::Edits;
use super::fact::{Fact, Subject};
use super::names::{instance_name, kernel_name};
use super::reads::SPECIALIZED;
use super::syntax::Module;
use copy::Kernel;
pub(super) use guard::failing_check;

/// One kernel, and what its second body is to assume.
pub(crate) struct Specialization {
    pub mangled: String,
    /// How many it has.
    pub parameters: usize,
    pub facts: Vec<Fact>,
    /// The subjects that are floats.
    pub floats: Vec<Subject>,
}

impl Specialization {
    /// The name that its definition has in the source, with no scope.
    pub fn bare_name(&self) -> String {
        kernel_name(&self.mangled).rsplit("::").next().unwrap_or_default().into()
    }
}

impl Module<'_> {
    /// What is still to be done for `facts`, each of which comes with the name of an instance. `found` gets the place of
    /// each whose kernel is here and reads its subject, also where that kernel has its second body already.
    pub fn specializations(
        &self,
        facts: &[(&str, Fact)],
        mut found: impl FnMut(usize),
    ) -> Vec<Specialization> {
        let mut all = Vec::new();
        for kernel in self.functions.iter().filter(|function| function.is_kernel) {
            if !facts.iter().any(|(instance, _)| instance.starts_with(&kernel.name)) {
                continue;
            }
            let (name, floats) = (instance_name(kernel.mangled), kernel.float_subjects());
            let subjects = [kernel.subjects(), floats.clone()].concat();
            let is_here = |(_, (instance, fact)): &(usize, &(&str, Fact))| {
                *instance == name && subjects.contains(&(fact.subject, fact.claim.bits()))
            };
            let here = facts.iter().enumerate().filter(is_here).inspect(|(place, _)| found(*place));
            let mut facts = Vec::from_iter(here.map(|(_, (_, fact))| *fact));
            facts.sort_by_key(|fact| fact.subject);
            if !facts.is_empty() && !kernel.is_specialized() {
                all.push(Specialization {
                    mangled: kernel.mangled.into(),
                    parameters: kernel.parameters.len(),
                    facts,
                    floats: floats.into_iter().map(|(subject, _)| subject).collect(),
                });
            }
        }
        all
    }

    /// Its text, with a second body for each of `kernels`. That is taken from `assumed`, which is what the front end made
    /// of the same source when it was given the facts, if it can be. Otherwise it is made from the first.
    pub fn specialized(&self, kernels: &[Specialization], assumed: Option<&Self>) -> Vec<u8> {
        let mut edits = Edits::default();
        for Specialization { mangled, facts, .. } in kernels {
            let Some(general) = Kernel::named(self, mangled) else { continue };
            let compiled =
                assumed.and_then(|module| Kernel::named(module, mangled)?.second_body_for(general, facts));
            let body = compiled.unwrap_or_else(|| general.second_body(facts));
            edits.after(general.function.brace + 1, guard::guard(general.function, facts));
            edits.before(general.function.end - 1, format!("\tret;\n{SPECIALIZED}:\n{{{body}}}\n"));
        }
        edits.print(self.text)
    }
}

#[cfg(test)]
mod tests;
