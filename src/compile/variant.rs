//! Assembling one kernel of a build as a variant, which is code for launches of one shape that the agent has checked.

use super::{Build, Builder, KernelId};
use crate::error::Result;
use crate::ptx::{DistinctPointers, Fact, Layout, Module, instance_name};
use crate::search::Attempt;
use crate::sys::cancel::CancelToken;
use crate::sys::files;

/// The PTX of a kernel that variants are made from.
pub(crate) struct VariantSource<'a> {
    pub build: &'a Build,
    kernel: &'a KernelId,
    ptx: Vec<u8>,
    /// Those that it assumes, and no longer checks itself.
    pub facts: Vec<Fact>,
    pub distinct: DistinctPointers,
}

impl<'a> VariantSource<'a> {
    /// The kernel's guard is left to the agent if the `known` facts of the launch satisfy it. Linked code has no variants.
    pub fn new(build: &'a Build, kernel: &'a KernelId, known: &[Fact]) -> Attempt<Option<Self>> {
        let module = build.kernel(kernel)?.0;
        let Some(path) = module.ptx.as_ref().filter(|_| !module.is_linked) else { return Ok(None) };
        let (ptx, instance) = (files::read(path)?, instance_name(&kernel.mangled));
        let all = build.info.controls.iter().filter_map(|control| control.fact());
        let facts = Vec::from_iter(all.filter(|(name, _)| *name == instance).map(|(_, fact)| fact));
        let holds =
            |fact: &Fact| known.iter().any(|it| it.subject == fact.subject && it.claim.implies(fact.claim));
        let unguarded =
            Module::parse(&ptx).unguarded(&kernel.mangled, &facts).filter(|_| facts.iter().all(holds));
        let (ptx, facts) = unguarded.map_or((ptx, Vec::new()), |ptx| (ptx, facts));
        Ok(Some(Self { build, kernel, ptx, facts, distinct: DistinctPointers::default() }))
    }

    /// The same with its loads through the `distinct` pointers free to pass its stores, if any of them waits for one.
    pub fn with_read_only_loads(&self, distinct: &DistinctPointers) -> Option<Self> {
        let (ptx, distinct) =
            Module::parse(&self.ptx).with_read_only_loads(&self.kernel.mangled, distinct)?;
        Some(Self { ptx, distinct, facts: self.facts.clone(), ..*self })
    }

    /// Gives nothing if the kernel cannot have that layout, or if the variant would be the kernel as it is.
    pub fn assemble(
        &self,
        builder: &Builder,
        layout: &Layout,
        cancel: &CancelToken,
    ) -> Result<Option<Build>> {
        let ptx = match layout.is_original() {
            true => (!self.facts.is_empty() || !self.distinct.is_empty()).then(|| self.ptx.clone()),
            false => Module::parse(&self.ptx).reshaped(&self.kernel.mangled, layout),
        };
        let Some(ptx) = ptx else { return Ok(None) };
        let made = builder.assemble_alone(self.build, self.kernel, &ptx, cancel)?;
        let has_registers = |made: &Build| {
            made.info.largest_blocks.get(&self.kernel.mangled).is_none_or(|most| layout.threads() <= *most)
        };
        Ok(made.filter(has_registers))
    }
}
