//! A kernel of a build, as code that the agent can load beside the program's own.

use super::{Build, Builder, DeviceModule, KernelId, Product, Unit, machine_code};
use crate::artifact::{Code, SharedVariable, Sharing};
use crate::error::Result;
use crate::ptx::{Entry, Module};
use crate::search::{Attempt, if_valid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

impl Builder {
    /// `entry` is the kernel's in `build`, and `base` is the module that the program has. The machine code is the build's
    /// own, unless it `takes_addresses` of `__device__` variables.
    pub fn winner_code(
        &self,
        build: &Build,
        kernel: &KernelId,
        entry: &Entry,
        base: &DeviceModule,
        takes_addresses: bool,
        cancel: &CancelToken,
    ) -> Attempt<Code> {
        let module = build.kernel(kernel)?.0;
        let is_shared =
            |name: &String| entry.names.contains(name) && base.variables.iter().any(|it| it.name == *name);
        let shared = || module.variables.iter().filter(|variable| is_shared(&variable.name));
        let written =
            Vec::from_iter(shared().filter(|it| takes_addresses && !it.is_constant).map(|it| &*it.name));
        let whole = files::read(&module.cubin)?;
        let alone = self.cubin_alone(build, kernel, module, &written, cancel)?.filter(|alone| {
            !written.is_empty()
                || machine_code(alone, &kernel.mangled) == machine_code(&whole, &kernel.mangled)
        });
        let of_written =
            if alone.is_some() && takes_addresses { Sharing::Address } else { Sharing::CopyBack };
        let variables = shared().map(|variable| SharedVariable {
            name: variable.name.clone(),
            size: variable.size,
            sharing: if variable.is_constant { Sharing::Copy } else { of_written },
        });
        Ok(Code {
            entry: kernel.mangled.clone(),
            variables: variables.collect(),
            cubin: alone.unwrap_or(whole),
        })
    }

    /// A cubin with no other kernel, in which these `variables` are reached by their addresses. Linked code has none.
    fn cubin_alone(
        &self,
        build: &Build,
        kernel: &KernelId,
        module: &DeviceModule,
        variables: &[&str],
        cancel: &CancelToken,
    ) -> Result<Option<Vec<u8>>> {
        let Some(ptx) = module.ptx.as_ref().filter(|_| !module.is_linked) else { return Ok(None) };
        let ptx = Module::parse(&files::read(ptx)?).with_variables_elsewhere(variables);
        let Some(made) = self.assemble_alone(build, kernel, &ptx, cancel)? else { return Ok(None) };
        made.modules()?.first().map(|module| files::read(&module.cubin)).transpose()
    }

    /// Assembles one kernel of `ptx`, with the options that `build` gave ptxas for it.
    pub(super) fn assemble_alone(
        &self,
        build: &Build,
        kernel: &KernelId,
        ptx: &[u8],
        cancel: &CancelToken,
    ) -> Result<Option<Build>> {
        let Some(mut options) = build.notes.assembling.get(&kernel.unit).cloned() else { return Ok(None) };
        options.keep_only_options();
        let (folder, _turn) = (self.scratch_folder()?, self.turn(0));
        let source = folder.path().join("winner.ptx");
        files::write(&source, ptx)?;
        let mut unit = Unit::generated(&self.units[kernel.unit].folder, &source, options);
        unit.keep_only_kernels([&*kernel.mangled]);
        if_valid(self.build_units([(kernel.unit, &unit)].into_iter(), &[], Product::DeviceCode, cancel))
    }
}
