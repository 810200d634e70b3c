//! Building a file of kernels that has no host program: with NVRTC where that takes it, and otherwise with nvcc.

use std::path::Path;

use super::builder::FrontEnd;
use super::nvrtc::{Nvrtc, Request};
use super::sources::{Clashes, Hidden};
use super::unit::file_name;
use super::{Arguments, Builder, Product, Sources, Unit};
use crate::controls::{Control, Tool};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, Result};
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::target::Arch;

/// How a file of kernels came to be compiled.
pub(crate) struct Choice {
    pub hidden: Hidden,
    /// What NVRTC said, if it is installed but refuses the source.
    pub refusal: Option<String>,
}

impl Builder {
    /// Has the builder's one source compiled as kernels alone, with these instances of its templates, and in a way
    /// that works under `controls` if there is one.
    pub fn for_kernels(
        &mut self,
        sources: Sources,
        instances: &[String],
        controls: &[Control],
        cancel: &CancelToken,
    ) -> Result<Choice> {
        let (unit, main) =
            (self.units[0].clone(), sources.paths().next().unwrap_or(Path::new("")).to_owned());
        let clashes = Clashes::of(&sources, &unit.options, controls);
        let wrap = |builder: &mut Self, hidden: &Hidden| -> Result<()> {
            builder.units[0] = builder.wrapped(&unit, &main, instances, controls, hidden)?;
            builder.front_end.iter_mut().for_each(|front_end| front_end.hidden = hidden.clone());
            Ok(())
        };
        let settle = |builder: &mut Self, is_nvcc| {
            clashes.settle(is_nvcc, |hidden| {
                wrap(builder, hidden)?;
                match builder.build(controls, Product::Ptx, cancel) {
                    Err(Failure::Invalid(Invalid::BuildTimeout(detail))) if is_nvcc => {
                        let error = Error::input(detail).at(files::from_here(&main).display());
                        Err(error.note("allow it longer with --compile-timeout, or Jit::timeout").into())
                    }
                    built => built.map(drop),
                }
            })
        };
        let mut refusal = None;
        if let Some(nvrtc) = Nvrtc::find(Some(self.toolkit()))? {
            self.front_end =
                Some(FrontEnd { nvrtc, sources, instances: instances.into(), hidden: Hidden::default() });
            let (hidden, built) = settle(self, false)?;
            let Err(log) = built else { return Ok(Choice { hidden, refusal }) };
            (self.front_end, refusal) = (None, Some(log.lines().next().unwrap_or("").into()));
        }
        let (hidden, built) =
            if clashes.is_possible() { settle(self, true)? } else { (Hidden::default(), Ok(())) };
        if let (Err(log), Some(advice)) = (built, clashes.advice()) {
            let error = Error::input(format!("{} does not compile", files::from_here(&main).display()));
            return Err(error.note(&log).note(advice).with_diagnostics(Diagnostic::all_in(&log, &main)));
        }
        wrap(self, &hidden).map(|()| Choice { hidden, refusal })
    }

    /// `unit` as nvcc has to be given it, if `main` needs anything around it.
    fn wrapped(
        &self,
        unit: &Unit,
        main: &Path,
        instances: &[String],
        controls: &[Control],
        hidden: &Hidden,
    ) -> Result<Unit> {
        let mut unit = unit.clone();
        if hidden.is_late {
            // nvcc reads this header before the source and after `-D`, and finds ours first.
            let folder = self.scratch.path().join("first");
            let macros = Hidden::all(controls.iter().filter(|it| it.is_macro()).map(Control::name));
            files::create_folder(&folder)?;
            files::write(&folder.join("cuda_runtime.h"), macros.around("#include_next <cuda_runtime.h>\n"))?;
            let words = [vec![format!("-I{}", folder.display())], unit.options.words()].concat();
            unit.options = Arguments::parse(Tool::Nvcc, words);
        }
        if !instances.is_empty() || !hidden.names.is_empty() {
            // It has the source's own name, by which a blob knows where its sites belong.
            let wrapper = self.scratch.path().join(file_name(&unit.source));
            let uses = instances.iter().enumerate().map(|(number, instance)| {
                format!("const void* warptune_instance_{number} = (const void*)&{instance};\n")
            });
            let source = hidden.around(&format!("#include \"{}\"\n", main.display()));
            files::write(&wrapper, format!("{source}#line 1 \"<instances>\"\n{}", uses.collect::<String>()))?;
            unit.source = wrapper.display().to_string();
        }
        Ok(unit)
    }

    /// Makes a cubin of kernels of our own, with the compiler and for the GPU of the user's.
    pub fn compile_own_kernels(
        &self,
        source: &Path,
        cubin: &Path,
        arch: Arch,
        cancel: &CancelToken,
    ) -> Attempt<()> {
        let Some(FrontEnd { nvrtc, .. }) = &self.front_end else {
            // Only a builder that links has options of its own for the host's compiler and the GPU.
            let (source, arch) = (source.to_string_lossy(), format!("-arch={arch}"));
            let own =
                [arch].into_iter().chain(self.units[0].options.choice_of_host()).filter(|_| !self.links());
            let words =
                Vec::from_iter(["-std=c++17", "-cubin", &source].map(String::from).into_iter().chain(own));
            return self.compile_beside(&Vec::from_iter(words.iter().map(String::as_str)), cubin, cancel);
        };
        let mut options = Arguments::parse(Tool::Nvcc, ["-std=c++17"]);
        options.extend(self.units[0].options.choice_of_machine());
        let request =
            Request::new(&Sources::read(source, &options)?, &options, &[], &[], &Hidden::default())?;
        let made = nvrtc.compile(&request, true, None, files::folder_of(cubin), &self.limits(cancel))?;
        Ok(files::write(cubin, made.cubin)?)
    }

    pub fn nvrtc(&self) -> Option<&Path> {
        self.front_end.as_ref().map(|front_end| front_end.nvrtc.path())
    }
}
