//! Where `tune SOURCE...` compiles and measures: in this process, or on workers.

use std::env;

use super::workers::WorkerOptions;
use crate::error::{Error, Result};
use crate::gpu::{Survey, VISIBLE_DEVICES};
use crate::input::RunSpec;
use crate::log::Log;
use crate::measure::Goal;
use crate::remote::{Launcher, Remote};
use crate::target::GpuName;
use crate::text::count;

/// The workers to use, unless this process is to do it all. Where that has to have fewer GPUs in sight, it is to `start_again` with those.
pub(super) fn place(
    spec: &RunSpec,
    gpu: Option<&GpuName>,
    options: &WorkerOptions,
    log: &Log<'_>,
    start_again: impl FnOnce(&str) -> Error,
) -> Result<Option<Remote>> {
    let needs_gpu = spec.goals.first().is_none_or(|goal| *goal == Goal::Time);
    let wanted = GpuName::asked_for(gpu, spec.arch)?.filter(|_| needs_gpu);
    let asked = options.asked(wanted.as_ref())?;
    if asked.is_some() || !needs_gpu {
        return Ok(asked);
    }
    let survey = Survey::of_this_machine();
    let alike = survey.alike(wanted.as_ref().filter(|_| gpu.is_some())).map_err(|error| {
        error
            .note("to tune on another machine, add --remote ssh://HOST, slurm, ray, modal or exec:COMMAND")
            .note("to go by the compiler's figures, which needs no GPU, add --objective spills")
    })?;
    let visible = survey.showing_only(&alike).filter(|_| gpu.is_some());
    if let Some(visible) = visible.filter(|visible| env::var(VISIBLE_DEVICES).as_ref() != Ok(visible)) {
        return Err(start_again(&visible));
    }
    let workers = options.workers.unwrap_or(alike.len());
    if workers > alike.len().max(1) {
        let gpus = count(alike.len(), "such GPU");
        let error = Error::input(format!("--workers asks for more than this machine's {gpus}"));
        return Err(error.note("add --remote to use other machines"));
    } else if spec.is_benchmark || spec.is_ptx() {
        return Ok(None);
    }
    if survey.all.len() > alike.len() {
        let others = count(survey.all.len() - alike.len(), "GPU");
        log.note(format!("Leaving out {others}, of another model than the first; --gpu chooses"));
    }
    if workers <= 1 {
        return Ok(None);
    } else if spec.needs_own_folder() {
        log.note("Using one GPU, since several would build or write in this one folder");
        return Ok(None);
    }
    log.note(format!(
        "Using {workers} GPUs, one for each worker; a program that needs several itself needs --workers 1"
    ));
    Ok(Some(options.adjust(Remote::of(vec![Launcher::Local]), None).workers(workers)))
}
