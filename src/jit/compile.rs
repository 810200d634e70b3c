//! Choosing the compiler for a load, and keeping what it made.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Jit, Module};
use crate::compile::nvrtc::{Clashes, Nvrtc, Request};
use crate::compile::{
    Arguments, Builder, Cache, Product, Project, Sources, Toolkit, likely_roots, scratch_folder,
};
use crate::controls::{Control, Tool, rewrite_ptx};
use crate::diagnostic::Diagnostic;
use crate::error::{Cause, Error, Result};
use crate::gpu::Survey;
use crate::ptx;
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::Limits;
use crate::target::Arch;

/// Part of every key. Change it when entries or keys change their meaning.
const KEY_VERSION: &str = "warptune-jit-1";

/// What is kept beside the code.
#[derive(Serialize, Deserialize)]
struct About {
    kernels: Vec<String>,
    log: String,
    /// The nvcc that had a part in it, and its stamp. Finding out which would be used now takes too long.
    nvcc: Option<(PathBuf, String)>,
}

/// The cubin or PTX, and what is kept beside it.
type Made = (Vec<u8>, About);

impl Jit {
    /// Compiles the file as it is now, unless the cache has it. The compiler's errors are in
    /// [`Error::diagnostics`].
    pub fn compile(&self) -> Result<Module> {
        self.through_cache(self.read()?)
    }

    /// Compiles the first time, and after that only if the file, one of its headers or a setting has changed. So a
    /// failure is given once. It reads those files each time, which suits a call a frame.
    ///
    /// ```no_run
    /// let mut jit = warptune::Jit::new("filter.cu");
    /// loop {
    ///     match jit.reload() {
    ///         Some(Ok(module)) => println!("loaded {} bytes", module.bytes().len()),
    ///         Some(Err(error)) => error.diagnostics().iter().for_each(|it| println!("{it}")),
    ///         None => {}
    ///     }
    /// }
    /// ```
    pub fn reload(&mut self) -> Option<Result<Module>> {
        let (sources, before) = (self.read(), self.seen.take());
        self.seen =
            Some(blake3::hash(format!("{self:?} {:?}", sources.as_ref().map(Sources::hash)).as_bytes()));
        (self.seen != before).then(|| self.through_cache(sources?))
    }

    fn project(&self, arch: Arch) -> Result<Project> {
        let options = Arguments::parse(Tool::Nvcc, &self.options);
        if options.architectures().next().is_some() {
            let error = Error::input("the options cannot name an architecture");
            return Err(error.note("choose it with Jit::arch"));
        }
        Project::of_kernels(&self.source, &self.includes, &self.defines, options, arch)
    }

    fn read(&self) -> Result<Sources> {
        Sources::read(&self.source, &self.project(Arch::DEFAULT)?.arguments().expanded())
    }

    fn arch_of_gpu(&self) -> Result<Arch> {
        let gpu = Survey::of_this_machine().gpu.map_err(|why| {
            Error::failed(format!("there is no GPU to compile {} for: {why}", self.source.display()))
                .note("to compile without one, name an architecture with Jit::arch")
        })?;
        let tuned_for = self.blob.origin().map(|origin| origin.arch);
        Ok(tuned_for.filter(|arch| arch.plain() == gpu.arch).unwrap_or(gpu.arch))
    }

    /// A cached load runs no program, and loads no compiler.
    fn through_cache(&self, sources: Sources) -> Result<Module> {
        let arch = self.arch.map_or_else(|| self.arch_of_gpu(), Ok)?;
        let project = &self.project(arch)?;
        let nvrtc = Nvrtc::find(None)?;
        let compilers = (nvrtc.as_ref().map(|nvrtc| files::stamp(nvrtc.path())), likely_roots());
        let before = sources.hash();
        let words = project.arguments().expanded().words();
        let asked = (words, self.blob.controls(), &self.instances, self.is_ptx);
        let key = blake3::hash(format!("{KEY_VERSION} {compilers:?} {asked:?} {before}").as_bytes());
        let cache = Cache::lasting(Cache::limit()?).filter(|_| sources.is_complete);
        let module = |bytes, About { kernels, log, .. }, was_cached| Module {
            bytes,
            is_ptx: self.is_ptx,
            kernels,
            instances: self.instances.clone(),
            warnings: Diagnostic::all_in(&log, &self.source),
            was_cached,
        };
        let entry = cache.as_ref().and_then(|cache| cache.get(key));
        if let Some(Ok([bytes, about])) = entry.map(<[_; 2]>::try_from)
            && let Ok(about) = serde_json::from_slice::<About>(&about)
            && about.nvcc.as_ref().is_none_or(|(path, stamp)| files::stamp(path) == *stamp)
        {
            return Ok(module(bytes, about, true));
        }

        let (mut bytes, about) = self.make(nvrtc, sources, project, arch)?;
        bytes.extend(self.is_ptx.then_some(0));
        // nvcc reads the files for itself, and they may have been saved again meanwhile.
        if let Some(cache) = cache.filter(|_| self.read().is_ok_and(|after| after.hash() == before)) {
            cache.put(key, &[bytes.clone(), serde_json::json!(about).to_string().into()]);
        }
        Ok(module(bytes, about, false))
    }

    fn make(&self, nvrtc: Option<Nvrtc>, sources: Sources, project: &Project, arch: Arch) -> Result<Made> {
        let needs_toolkit =
            |control: &Control| matches!(control, Control::Acf { .. }) || control.edits_ptx() && !self.is_ptx;
        let mut refusal = None;
        if let Some(nvrtc) = nvrtc.as_ref().filter(|_| !self.blob.controls().iter().any(needs_toolkit)) {
            match self.with_nvrtc(nvrtc, &sources, project) {
                Ok(made) => return Ok(made),
                Err(failure) => refusal = Some(self.failure(failure.invalid()?.parts().1)),
            }
        }
        let toolkit = Toolkit::search(Survey::driver_release).map_err(|missing| match (refusal, nvrtc) {
            _ if *missing.cause() != Cause::NoCompiler => missing,
            (Some(refusal), _) => refusal,
            (None, Some(_)) => {
                missing.note("NVRTC is here, but the blob needs ptxas too, unless PTX is asked for")
            }
            (None, None) => missing.note("NVRTC would do as well: pip install nvidia-cuda-nvrtc"),
        })?;
        toolkit.check_arch(arch)?;
        self.with_toolkit(toolkit, sources, project)
    }

    /// What NVRTC finds invalid, nvcc may still take.
    fn with_nvrtc(&self, nvrtc: &Nvrtc, sources: &Sources, project: &Project) -> Attempt<Made> {
        let Self { blob, instances, is_ptx, timeout, .. } = self;
        let (options, limits) = (project.arguments().expanded(), Limits::new(*timeout, &CancelToken::new()));
        let (controls, mut withheld) = options.sift(blob.controls());
        let (_, made) = Clashes::of(sources, &options, &controls).settle(false, |hidden| {
            let request = Request::new(sources, &options, &controls, instances, hidden)?;
            match nvrtc.compile(&request, !is_ptx, None, scratch_folder()?.path(), &limits) {
                Err(Failure::Invalid(Invalid::BuildTimeout(detail))) => Err(self.failure(&detail).into()),
                made => Ok((made?, request)),
            }
        })?;
        let (made, request) = made.map_err(Invalid::Build)?;
        let ptx =
            nvrtc.specialize((&request, &made.ptx), &controls, None, scratch_folder()?.path(), &limits)?;
        let mut found = request.found;

        found.extend(blob.controls().iter().filter(|control| !controls.contains(control)).map(Control::name));
        let (ptx, by_kernels) = rewrite_ptx(&ptx, &controls, true, &mut found);
        withheld.extend(by_kernels);
        let about = self.about(&ptx, with_warnings(made.log, &withheld), &found, None);
        Ok((if *is_ptx { ptx } else { made.cubin }, about))
    }

    fn with_toolkit(&self, toolkit: Toolkit, sources: Sources, project: &Project) -> Result<Made> {
        let (Self { blob, instances, is_ptx, timeout, .. }, cancel) = (self, CancelToken::new());
        toolkit.check_controls(blob.controls())?;
        let nvcc = toolkit.path().to_owned();
        let mut builder = Builder::of_project(toolkit, project, *timeout)?;
        // If NVRTC refuses, nvcc has the last word.
        builder.for_kernels(sources, instances, blob.controls(), &cancel)?;
        let build =
            builder.build(blob.controls(), if *is_ptx { Product::Ptx } else { Product::DeviceCode }, &cancel);
        let build = build.map_err(|failure| failure.fatal(|invalid| self.failure(invalid.parts().1)))?;
        let read = |ending: &str| {
            let made = builder.device_files(&build).into_iter().find(|(name, _)| name.ends_with(ending));
            let missing = || self.failure(&format!("with these options, nvcc makes no {ending}"));
            files::read(&made.ok_or_else(missing)?.1)
        };
        let ptx = read(".ptx")?;
        let log = with_warnings(build.warnings(), build.withheld());
        let about = self.about(&ptx, log, build.found_sites(), Some(&nvcc));
        Ok((if *is_ptx { ptx } else { read(".cubin")? }, about))
    }

    fn about(&self, ptx: &[u8], mut log: String, found: &HashSet<String>, nvcc: Option<&Path>) -> About {
        for control in self.blob.controls() {
            let is_for_ptxas =
                control.option().is_some_and(|(option, _)| option.tools.contains(&Tool::Ptxas))
                    || matches!(control, Control::Acf { stage: Tool::Ptxas, .. });
            let name = control.name();
            if control.site().is_some() && !found.contains(&name) {
                log += &format!("\ntune: warning: {name} is not in this file, so it is not applied");
            } else if self.is_ptx && is_for_ptxas {
                log += &format!("\ntune: warning: {name} is for ptxas, and does not reach the driver");
            }
        }
        let kernels = ptx::Module::parse(ptx).kernels().map(String::from).collect();
        About { kernels, log, nvcc: nvcc.map(|path| (path.into(), files::stamp(path))) }
    }

    fn failure(&self, log: &str) -> Error {
        let error = Error::input(format!("{} does not compile", self.source.display())).note(log);
        error.with_diagnostics(Diagnostic::all_in(log, &self.source))
    }
}

fn with_warnings<'a>(log: String, warnings: impl IntoIterator<Item = &'a String>) -> String {
    warnings.into_iter().fold(log, |log, warning| format!("{log}\ntune: warning: {warning}"))
}
