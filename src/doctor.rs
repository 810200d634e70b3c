//! Checking that this machine can tune, and saying how to mend what it lacks.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use crate::compile::{Cache, Toolkit, scratch_folder};
use crate::error::{Error, Result};
use crate::gpu::{Monitor, Survey};
use crate::sys::files;
use crate::sys::process::{self, Limits};
use crate::target::Arch;
use crate::text::{count, tail};

const BUILD_TIMEOUT: Duration = Duration::from_secs(120);
const PROGRAM: &str = r#"#include <cstdio>
__device__ int answer;
__global__ void set() { answer = 42; }
int main() {
    int seen = 0;
    set<<<1, 1>>>();
    cudaError_t status = cudaGetLastError();
    if (status == cudaSuccess) status = cudaMemcpyFromSymbol(&seen, answer, sizeof seen);
    puts(cudaGetErrorString(status));
    return seen != 42;
}
"#;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Ok,
    /// Tuning works, with less than all that it can do.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub subject: &'static str,
    pub health: Health,
    /// What was found, and on further lines, what to do.
    pub detail: String,
}

pub(crate) fn examine(nvcc: Option<&Path>) -> Vec<Finding> {
    let (survey, mut findings) = (Survey::of_this_machine(), Vec::new());
    let mut add = |subject, found: Result<(Health, String)>| {
        let (health, detail) =
            found.unwrap_or_else(|error| (Health::Failed, error.to_string().replace("\n  ", "\n")));
        findings.push(Finding { subject, health, detail });
    };
    let toolkit = nvcc.map_or_else(Toolkit::find, Toolkit::named);
    let describe =
        |toolkit: Toolkit| (Health::Ok, format!("nvcc {} at {}", toolkit.build(), toolkit.path().display()));
    add("compiler", toolkit.clone().map(describe));
    let (toolkit, scratch) = (toolkit.ok(), scratch_folder());
    let place = toolkit.as_ref().zip(scratch.as_ref().ok().map(|folder| folder.path()));
    let is_supported =
        |arch: &Arch| toolkit.as_ref().is_some_and(|toolkit| toolkit.check_arch(*arch).is_ok());
    let arch = survey.gpu.as_ref().ok().map(|gpu| gpu.arch).filter(is_supported);
    let built = place.map(|(toolkit, folder)| build(toolkit, folder, arch));
    let unchecked = (Health::Warning, "not checked, since that needs nvcc and a temporary folder".into());
    let builds = |_| (Health::Ok, "it builds and links a CUDA program".into());
    add("host compiler", built.clone().map_or(Ok(unchecked), |built| built.map(builds)));
    add("driver", driver(&survey, toolkit.as_ref()));
    add("GPU", gpu(&survey, toolkit.as_ref(), built.and_then(Result::ok)));
    add("cache", Cache::limit().and_then(|limit| room(&files::cache_folder()?, limit, "WARPTUNE_CACHE")));
    let limit = Cache::limit().unwrap_or(0);
    add("temporary files", scratch.and_then(|_| room(&std::env::temp_dir(), limit, "TMPDIR")));
    findings
}

/// Gives the program's path.
fn build(toolkit: &Toolkit, folder: &Path, arch: Option<Arch>) -> Result<String> {
    let [source, program] = ["check.cu", "check"].map(|name| folder.join(name).display().to_string());
    files::write(Path::new(&source), PROGRAM)?;
    let code = arch.map(Arch::gencode);
    let words: Vec<&str> = [&source, "-o", &program].into_iter().chain(code.as_deref()).collect();
    let advice = "install a g++ that this nvcc supports, or name one with NVCC_PREPEND_FLAGS='-ccbin g++-12'";
    toolkit.compile(&words, BUILD_TIMEOUT).map(|()| program).map_err(|cause| {
        Error::failed("a small CUDA program does not build").note(tail(&cause.to_string(), 4)).note(advice)
    })
}

fn driver(survey: &Survey, toolkit: Option<&Toolkit>) -> Result<(Health, String)> {
    let Some(release) = survey.driver else {
        let advice = "to time programs, install NVIDIA's driver, which has libcuda.so.1";
        return Ok((Health::Warning, format!("none is installed\n{advice}")));
    };
    if let Some(own) = toolkit.map(Toolkit::version).filter(|own| own.major() > release.major()) {
        let why = format!("it supports CUDA {release}, so it cannot run what CUDA {own} builds");
        return Err(Error::failed(why).note("update the driver, or name an older compiler with --nvcc"));
    }
    let version = Monitor::of(survey.gpu.as_ref().ok()).driver();
    let version = version.map_or(String::new(), |version| format!("{version}, "));
    Ok((Health::Ok, format!("{version}for CUDA up to {release}")))
}

fn gpu(survey: &Survey, toolkit: Option<&Toolkit>, program: Option<String>) -> Result<(Health, String)> {
    const ADVICE: &str =
        "if there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES, and start a container with --gpus all";
    let gpu = match &survey.gpu {
        Ok(gpu) => gpu,
        Err(why) => {
            return Ok((Health::Warning, format!("none, since {why}, so nothing can be timed\n{ADVICE}")));
        }
    };
    let (name, monitor) = (format!("{} ({})", gpu.name, gpu.arch), Monitor::of(Some(gpu)));
    toolkit.iter().try_for_each(|toolkit| toolkit.check_arch(gpu.arch))?;
    let others = monitor.processes();
    let Some(program) = program else {
        return Ok((Health::Warning, format!("{name}; no kernel was tried on it")));
    };
    let output = process::run(&mut Command::new(program), &Limits::brief())?;
    if !output.succeeded() {
        return Err(Error::failed(format!("a kernel does not run on {name}: {}", tail(&output.text(), 1)))
            .note("see whether nvidia-smi shows a fault, a full memory or an exclusive compute mode"));
    }
    let (health, remark) = match monitor.throttling() {
        _ if !monitor.is_working() => (Health::Warning, "\nNVML does not answer, so other load and throttling go unnoticed; it is libnvidia-ml.so.1 in the driver".into()),
        _ if others > 0 => (Health::Warning, format!("\nit is in use by {}; pick a free one with CUDA_VISIBLE_DEVICES", count(others, "other program"))),
        Some(cause) => (Health::Warning, format!("\nit is slowed by {cause}; let it rest, and look at its cooling and power")),
        None => (Health::Ok, String::new()),
    };
    Ok((health, format!("{name} runs a kernel{remark}")))
}

fn room(folder: &Path, wanted: u64, variable: &str) -> Result<(Health, String)> {
    let advice = format!("set {variable} to another folder");
    let writable = files::create_folder(folder).and_then(|()| files::scratch_folder(folder));
    writable.map_err(|error| error.note(&advice))?;
    let free =
        rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let detail =
        format!("{}, with {} free for at most {}", folder.display(), ByteSize(free), ByteSize(wanted));
    Ok(match free < wanted {
        true => (Health::Warning, format!("{detail}\nmake room, lower WARPTUNE_CACHE_SIZE, or {advice}")),
        false => (Health::Ok, detail),
    })
}
