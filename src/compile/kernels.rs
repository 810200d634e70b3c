//! Building a file of kernels that has no host program: with NVRTC where that takes it, and otherwise with nvcc.

use std::path::{Path, PathBuf};

use super::builder::FrontEnd;
use super::nvrtc::{Nvrtc, Request};
use super::sources::{Clashes, Hidden};
use super::unit::file_name;
use super::{Arguments, Builder, Product, Sources, Unit, machine_code};
use crate::controls::{Control, Tool};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, Result};
use crate::search::{Attempt, Failure, Invalid, if_valid};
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
            builder.front_ends.values_mut().for_each(|front_end| front_end.hidden = hidden.clone());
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
            self.front_ends.insert(
                0,
                FrontEnd { nvrtc, sources, instances: instances.into(), hidden: Hidden::default() },
            );
            let (hidden, built) = settle(self, false)?;
            let Err(log) = built else { return Ok(Choice { hidden, refusal }) };
            self.front_ends.clear();
            refusal = Some(log.lines().next().unwrap_or("").into());
        }
        let (hidden, built) =
            if clashes.is_possible() { settle(self, true)? } else { (Hidden::default(), Ok(())) };
        if let (Err(log), Some(advice)) = (built, clashes.advice()) {
            let error = Error::input(format!("{} does not compile", files::from_here(&main).display()));
            return Err(error.note(&log).note(advice).with_diagnostics(Diagnostic::all_in(&log, &main)));
        }
        wrap(self, &hidden).map(|()| Choice { hidden, refusal })
    }

    /// Has NVRTC compile the unit at `place`, which is PTX, from the source that this was made of. Says whether that gives
    /// the same code for these `kernels`. If not, the unit stays as it is.
    pub fn compile_from_source(
        &mut self,
        place: usize,
        (main, options): (PathBuf, Arguments),
        instances: &[String],
        kernels: &[&str],
        cancel: &CancelToken,
    ) -> Result<bool> {
        let (Some(nvrtc), Ok(sources)) = (Nvrtc::find(Some(self.toolkit()))?, Sources::read(&main, &options))
        else {
            return Ok(false);
        };
        let code = |builder: &Self| {
            let unit = [(place, &builder.units[place])].into_iter();
            let Some(build) = if_valid(builder.build_units(unit, &[], Product::DeviceCode, cancel))? else {
                return Ok(None);
            };
            let cubin = build.modules()?.first().map(|module| files::read(&module.cubin)).transpose()?;
            let of = |kernel: &&str| machine_code(cubin.as_ref()?, kernel).map(Vec::from);
            Ok::<Option<Vec<_>>, Error>(kernels.iter().map(of).collect())
        };
        let from_ptx = code(self)?;
        let unit = Unit {
            folder: files::folder_of(&main).into(),
            source: main.display().to_string(),
            options,
            is_generated: true,
        };
        let ptx = std::mem::replace(&mut self.units[place], unit);
        self.front_ends.insert(
            place,
            FrontEnd { nvrtc, sources, instances: instances.into(), hidden: Hidden::default() },
        );
        let is_same = from_ptx.is_some() && code(self)? == from_ptx;
        if !is_same {
            self.front_ends.remove(&place);
            self.units[place] = ptx;
        }
        Ok(is_same)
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
        let Some(nvrtc) = Nvrtc::find(Some(self.toolkit()))? else {
            // Only a builder that links has options of its own for the host's compiler and the GPU.
            let (source, arch) = (source.to_string_lossy(), format!("-arch={arch}"));
            let own =
                [arch].into_iter().chain(self.units[0].options.choice_of_host()).filter(|_| !self.links());
            let words =
                Vec::from_iter(["-std=c++17", "-cubin", &source].map(String::from).into_iter().chain(own));
            return self.compile_beside(&Vec::from_iter(words.iter().map(String::as_str)), cubin, cancel);
        };
        let options = Arguments::parse(Tool::Nvcc, ["-std=c++17".into(), format!("-arch={arch}")]);
        let request =
            Request::new(&Sources::read(source, &options)?, &options, &[], &[], &Hidden::default())?;
        let made = nvrtc.compile(&request, true, None, files::folder_of(cubin), &self.limits(cancel))?;
        Ok(files::write(cubin, made.cubin)?)
    }

    pub fn nvrtc(&self) -> Option<&Path> {
        self.front_ends.get(&0).map(|front_end| front_end.nvrtc.path())
    }
}
