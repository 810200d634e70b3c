//! Linking relocatable device code, as `-rdc=true` makes it, into one cubin that can be loaded.

use super::build::{Linked, files_ending};
use super::{Arguments, Build, Builder, Unit};
use crate::controls::Tool;
use crate::search::Attempt;
use crate::sys::cancel::CancelToken;
use crate::sys::files;

impl Unit {
    pub(super) fn is_relocatable(&self) -> bool {
        let is_set = self.options.value(&["rdc", "relocatable-device-code"]) == Some("true");
        self.is_cuda() && is_set && !self.options.has_lto() && !self.options.has(&["G", "device-debug"])
    }
}

impl Builder {
    /// Gives each relocatable unit of `build` the linked code in place of its own.
    pub(super) fn link_cubins(&self, build: &mut Build, ticket: usize, cancel: &CancelToken) -> Attempt<()> {
        let units =
            Vec::from_iter(build.notes.units.iter().filter(|(place, _)| self.units[*place].is_relocatable()));
        let Some((first, work)) = units.first() else { return Ok(()) };
        let _turn = self.turn(ticket);
        let made = |ending| units.iter().flat_map(move |(_, work)| files_ending(work, ending));
        let [cubin, ptx] = ["linked.cubin", "linked.ptx"].map(|name| work.with_file_name(name));
        // What a kernel reaches is read from the PTX, and its callees may be in any unit.
        let texts: Vec<_> = made(".ptx").map(|file| files::read(&file)).collect::<Result<_, _>>()?;
        files::write(&ptx, texts.join(&b'\n'))?;

        let mut arguments =
            Arguments::parse(Tool::Nvcc, made(".cubin").map(|file| file.display().to_string()));
        let arch = build.notes.assembling.get(first).and_then(|ptxas| ptxas.architectures().next());
        arguments.extend(arch.map(|arch| format!("-arch={arch}")));
        arguments.extend(self.units[*first].options.choice_of_host());
        arguments.extend(["-dlink", "-cubin"]);
        self.make(arguments, &cubin, &self.limits(cancel))?;
        build.notes.linked =
            Some(Linked { units: units.iter().map(|(place, _)| *place).collect(), cubin, ptx });
        Ok(())
    }
}
