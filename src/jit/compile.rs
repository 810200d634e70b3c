//! Choosing the compiler for a load, and keeping what it made.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Jit, Module};
use crate::compile::nvrtc::{Clashes, Nvrtc, Request};
use crate::compile::{Builder, Cache, Product, Project, Sources, Toolkit, likely_roots, scratch_folder};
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

/// A cached load runs no program, and loads no compiler.
pub(super) fn through_cache(jit: &Jit, sources: Sources, project: &Project, arch: Arch) -> Result<Module> {
    let nvrtc = Nvrtc::find(None)?;
    let compilers = (nvrtc.as_ref().map(|nvrtc| files::stamp(nvrtc.path())), likely_roots());
    let asked = (project.arguments().expanded().words(), jit.blob.controls(), &jit.instances, jit.is_ptx);
    let key = blake3::hash(format!("{KEY_VERSION} {compilers:?} {asked:?} {}", sources.hash()).as_bytes());
    let cache = Cache::lasting(Cache::limit()?).filter(|_| sources.is_complete);
    let module = |bytes, About { kernels, log, .. }, was_cached| Module {
        bytes,
        is_ptx: jit.is_ptx,
        kernels,
        instances: jit.instances.clone(),
        warnings: Diagnostic::all_in(&log, &jit.source),
        was_cached,
    };
    if let Some([bytes, about]) = cache.as_ref().and_then(|cache| <[_; 2]>::try_from(cache.get(key)?).ok())
        && let Ok(about) = serde_json::from_slice::<About>(&about)
        && about.nvcc.as_ref().is_none_or(|(path, stamp)| files::stamp(path) == *stamp)
    {
        return Ok(module(bytes, about, true));
    }

    let before = sources.hash();
    let (mut bytes, about) = Load { jit, project, arch }.compile(nvrtc, sources)?;
    bytes.extend(jit.is_ptx.then_some(0));
    // nvcc reads the files for itself, and they may have been saved again meanwhile.
    if let Some(cache) = cache.filter(|_| jit.read().is_ok_and(|after| after.hash() == before)) {
        cache.put(key, &[bytes.clone(), serde_json::json!(about).to_string().into()]);
    }
    Ok(module(bytes, about, false))
}

struct Load<'a> {
    jit: &'a Jit,
    project: &'a Project,
    arch: Arch,
}

impl Load<'_> {
    fn compile(&self, nvrtc: Option<Nvrtc>, sources: Sources) -> Result<(Vec<u8>, About)> {
        let needs_toolkit = |control: &Control| {
            matches!(control, Control::Acf { .. }) || control.edits_ptx() && !self.jit.is_ptx
        };
        let mut refusal = None;
        if let Some(nvrtc) = nvrtc.as_ref().filter(|_| !self.jit.blob.controls().iter().any(needs_toolkit)) {
            match self.with_nvrtc(nvrtc, &sources) {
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
        self.with_toolkit(toolkit, sources)
    }

    /// What NVRTC finds invalid, nvcc may still take.
    fn with_nvrtc(&self, nvrtc: &Nvrtc, sources: &Sources) -> Attempt<(Vec<u8>, About)> {
        let Jit { blob, instances, is_ptx, timeout, .. } = self.jit;
        let (options, limits) =
            (self.project.arguments().expanded(), Limits::new(*timeout, &CancelToken::new()));
        let (controls, mut withheld) = options.sift(blob.controls());
        let (_, made) = Clashes::of(sources, &options, &controls).settle(false, |hidden| {
            let request = Request::new(sources, &options, &controls, instances, hidden)?;
            match nvrtc.compile(&request, !is_ptx, None, scratch_folder()?.path(), &limits) {
                Err(Failure::Invalid(Invalid::BuildTimeout(detail))) => Err(self.failure(&detail).into()),
                made => Ok((made?, request.found)),
            }
        })?;
        let (made, mut found) = made.map_err(Invalid::Build)?;

        found.extend(blob.controls().iter().filter(|control| !controls.contains(control)).map(Control::name));
        let (ptx, by_kernels) = rewrite_ptx(&made.ptx, &controls, true, &mut found);
        withheld.extend(by_kernels);
        let about = self.about(&ptx, with_warnings(made.log, &withheld), &found, None);
        Ok((if *is_ptx { ptx } else { made.cubin }, about))
    }

    fn with_toolkit(&self, toolkit: Toolkit, sources: Sources) -> Result<(Vec<u8>, About)> {
        let (Jit { blob, instances, is_ptx, timeout, .. }, cancel) = (self.jit, CancelToken::new());
        toolkit.check_arch(self.arch)?;
        toolkit.check_controls(blob.controls())?;
        let nvcc = toolkit.path().to_owned();
        let mut builder = Builder::of_project(toolkit, self.project, *timeout)?;
        // If NVRTC refuses, nvcc has the last word.
        builder.for_kernels(sources, instances, blob.controls(), &cancel)?;
        let build =
            builder.build(blob.controls(), if *is_ptx { Product::Ptx } else { Product::DeviceCode }, &cancel);
        let build = build.map_err(|failure| failure.fatal(|invalid| self.failure(invalid.parts().1)))?;
        let read = |ending: &str| {
            let made = builder.device_files(&build).into_iter().find(|(name, _)| name.ends_with(ending));
            files::read(
                &made.ok_or_else(|| self.failure(&format!("with these options, nvcc makes no {ending}")))?.1,
            )
        };
        let ptx = read(".ptx")?;
        let about = self.about(
            &ptx,
            with_warnings(build.warnings(), build.withheld()),
            build.found_sites(),
            Some(&nvcc),
        );
        Ok((if *is_ptx { ptx } else { read(".cubin")? }, about))
    }

    fn about(&self, ptx: &[u8], mut log: String, found: &HashSet<String>, nvcc: Option<&Path>) -> About {
        for control in self.jit.blob.controls() {
            let is_for_ptxas =
                control.option().is_some_and(|(option, _)| option.tools.contains(&Tool::Ptxas))
                    || matches!(control, Control::Acf { stage: Tool::Ptxas, .. });
            if control.site().is_some() && !found.contains(&control.name()) {
                log +=
                    &format!("\ntune: warning: {} is not in this file, so it is not applied", control.name());
            } else if self.jit.is_ptx && is_for_ptxas {
                log += &format!(
                    "\ntune: warning: {} is for ptxas, and does not reach the driver",
                    control.name()
                );
            }
        }
        let kernels = ptx::Module::parse(ptx).kernels().map(String::from).collect();
        About { kernels, log, nvcc: nvcc.map(|path| (path.into(), files::stamp(path))) }
    }

    fn failure(&self, log: &str) -> Error {
        let error = Error::input(format!("{} does not compile", self.jit.source.display())).note(log);
        error.with_diagnostics(Diagnostic::all_in(log, &self.jit.source))
    }
}

fn with_warnings<'a>(log: String, warnings: impl IntoIterator<Item = &'a String>) -> String {
    warnings.into_iter().fold(log, |log, warning| format!("{log}\ntune: warning: {warning}"))
}
