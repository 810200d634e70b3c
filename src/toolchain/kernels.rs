//! Building a file of kernels that has no host program: with NVRTC where that takes it, and otherwise with nvcc.

use std::path::Path;

use super::build::Notes;
use super::nvrtc::{Nvrtc, Request};
use super::unit::file_name;
use super::{Arguments, Builder, Cache, Product, Sources, Unit, complaint};
use crate::cancel::CancelToken;
use crate::controls::{Control, Tool};
use crate::error::Result;
use crate::files;
use crate::process::{Limits, Output};
use crate::search::Invalid;

/// NVRTC in the place of nvcc's preprocessor and front end.
pub(super) struct FrontEnd {
    nvrtc: Nvrtc,
    sources: Sources,
    instances: Vec<String>,
}

impl Builder {
    /// Has the builder's one source compiled as kernels alone, with these instances of its templates.
    /// The inner error is what NVRTC said, if it is installed but refuses the source under `controls`.
    pub fn for_kernels(
        &mut self,
        sources: Sources,
        instances: &[String],
        controls: &[Control],
        cancel: &CancelToken,
    ) -> Result<Result<(), String>> {
        let main = sources.paths().next().unwrap_or(Path::new("")).to_owned();
        if !instances.is_empty() {
            // It has the source's own name, by which a blob knows where its sites belong.
            let wrapper = self.scratch.path().join(file_name(&self.units[0].source));
            let uses = instances.iter().enumerate().map(|(number, instance)| {
                format!("const void* warptune_instance_{number} = (const void*)&{instance};\n")
            });
            files::write(
                &wrapper,
                format!(
                    "#include \"{}\"\n#line 1 \"<instances>\"\n{}",
                    main.display(),
                    uses.collect::<String>()
                ),
            )?;
            self.units[0].source = wrapper.display().to_string();
        }
        let Some(nvrtc) = Nvrtc::find(Some(self.toolkit()))? else { return Ok(Ok(())) };
        self.front_end = Some(FrontEnd { nvrtc, sources, instances: instances.into() });
        let Err(invalid) = self.build(controls, Product::Ptx, cancel)? else { return Ok(Ok(())) };
        self.front_end = None;
        Ok(Err(invalid.parts().1.lines().next().unwrap_or("").into()))
    }

    /// Makes a cubin of kernels of our own, with the compiler and for the GPU of the user's.
    pub fn compile_own_kernels(
        &self,
        source: &Path,
        cubin: &Path,
        cancel: &CancelToken,
    ) -> Result<Result<(), Invalid>> {
        let Some(FrontEnd { nvrtc, .. }) = &self.front_end else {
            return self.compile_beside(&["-std=c++17", "-cubin", &source.to_string_lossy()], cubin, cancel);
        };
        let mut options = Arguments::parse(Tool::Nvcc, ["-std=c++17"]);
        options.extend(self.units[0].options.choice_of_machine());
        let request = Request::new(&Sources::read(source, &options)?, &options, &[], &[])?;
        match nvrtc.compile(&request, true, None, files::folder_of(cubin), &self.limits(cancel))? {
            Ok(made) => files::write(cubin, made.cubin).map(Ok),
            Err(output) => Ok(Err(Invalid::Build(complaint(&output)))),
        }
    }

    pub fn nvrtc(&self) -> Option<&Path> {
        self.front_end.as_ref().map(|front_end| front_end.nvrtc.path())
    }
}

impl FrontEnd {
    /// Writes the PTX of `unit` in `work`, and gives that as a unit for ptxas.
    pub fn make_ptx(
        &self,
        unit: &Unit,
        controls: &[Control],
        cache: Option<&Cache>,
        work: &Path,
        limits: &Limits,
        notes: &mut Notes,
    ) -> Result<Result<Unit, Output>> {
        let request = Request::new(&self.sources, &unit.options, controls, &self.instances)?;
        let made = match self.nvrtc.compile(&request, false, cache, work, limits)? {
            Ok(made) => made,
            Err(failure) => return Ok(Err(failure)),
        };
        // The step that assembles it writes the edited PTX under this name, in place of this.
        let source = work.join("0.ptx");
        files::write(&source, made.ptx)?;
        notes.log += &made.log;
        notes.ran.extend((!made.was_cached).then_some("nvrtc"));
        notes.found.extend(request.found);
        let (folder, source) = (unit.folder.clone(), source.display().to_string());
        Ok(Ok(Unit { folder, source, options: request.assembling, is_generated: true }))
    }
}
