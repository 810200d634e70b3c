//! Getting ready to time cubins at a capture's launches.

use std::sync::Arc;

use super::evaluator::{Builds, Evaluator};
use super::in_place::evaluator;
use super::requests::Opened;
use crate::capture::SavedLaunch;
use crate::compile::{Build, Compiler, DeviceModule, KernelCompiler, KernelId, machine_code};
use crate::error::{Error, Result};
use crate::input::{OpenCapture, TuningInput};
use crate::measure::Effort;
use crate::measure::in_place::{
    CapturedLaunch, Code, Coverage, InPlaceSummary, Launched, MeasureError, PausedLaunch, ReplayServer,
    ScoredLaunch, VerificationCoverage,
};
use crate::ptx::kernel_name;
use crate::search::Failure;
use crate::sys::files;
use crate::text::list;

/// Starts a server for each launch, and checks the program's own code in it.
pub(super) fn open_capture<'a>(input: &TuningInput<'a>, open: &OpenCapture) -> Result<Evaluator<'a>> {
    let (TuningInput { spec, log, cancel, builder, .. }, contents) = (input, &open.capture.contents);
    let compiler = KernelCompiler::new(Arc::clone(builder), open.kernels.clone());
    let server = ReplayServer::new(builder, spec.run_timeout(), cancel)?;
    let (helpers, base) = rayon::join(|| server.build_helpers(builder), || compiler.compile(&[], 0, cancel));
    let base = helpers.and(base.map_err(|failure| input.baseline_error(failure)))?;

    let (mut scored, mut coverage, mut rebuilt) =
        (Vec::<ScoredLaunch>::new(), Coverage::default(), Vec::new());
    let mut wants_another = false;
    for (launch, kernel) in contents.launches.iter().zip(&open.kernels) {
        // One with no weight stands in for the launch before it, where that one can vouch for nothing.
        if launch.weight == 0.0 && !std::mem::take(&mut wants_another) {
            continue;
        }
        let folder = open.capture.folder.clone();
        let captured = CapturedLaunch { server: server.clone(), folder, launch: launch.clone() };
        match input.gpu.alone(0, cancel, || replay(input, captured, kernel, &base)) {
            Ok((launch_scored, checked)) => {
                wants_another = checked.is_blind;
                coverage.0.entry(kernel.clone()).or_default().push(checked);
                scored.push(launch_scored);
            }
            Err(MeasureError::Error(error)) => return Err(error),
            Err(why) => {
                let name = kernel_name(&kernel.mangled);
                let error = Error::input(format!("a launch of {name} cannot be replayed: {why}"));
                return Err(error.note("to tune the other kernels, name them with --kernel"));
            }
        }
        if !is_same_code(open, launch, base.kernel(kernel).map_err(Failure::into_error)?.0)? {
            rebuilt.push(kernel_name(&kernel.mangled));
        }
    }
    if !rebuilt.is_empty() {
        rebuilt.dedup();
        let (release, names) = (builder.toolkit().build(), list(rebuilt));
        log.warn(format!(
            "ptxas {release} does not make the machine code that the program had for {names}\n  the baseline is the faster of the two, and the result holds for builds with this ptxas"
        ));
    }

    // A control reaches every instance of a template, and those with no saved launch are compared nowhere.
    let mut summary = coverage.summary(&contents.kernels);
    let partly_saved =
        contents.kernels.iter().filter(|share| share.tuned && contents.partly_saved.contains(&share.name));
    let mut unverified = summary.unverified.take().unwrap_or_default();
    unverified.extend(Vec::from_iter(
        partly_saved.map(|share| share.name.clone()).filter(|name| !unverified.contains(name)),
    ));
    let against = "the program's own at the captured launches".into();
    let summary = InPlaceSummary { unverified: Some(unverified), against, is_of_capture: true, ..summary };
    let opened = Opened {
        is_total: true,
        summary: Some(summary),
        caveats: coverage.caveats(false),
        ..Opened::default()
    };
    Ok(evaluator(input, Builds::new(compiler, base), scored, opened))
}

/// Outputs are compared with those of the program's own code. A candidate has to beat both that and our build of the
/// same PTX, or a newer ptxas would pass for a gain by a control.
fn replay(
    input: &TuningInput<'_>,
    captured: CapturedLaunch,
    kernel: &KernelId,
    base: &Build,
) -> Result<(ScoredLaunch, VerificationCoverage), MeasureError> {
    let SavedLaunch { ptx, cubin, shape, weight, .. } = captured.launch.clone();
    let own = captured.folder.join(cubin.unwrap_or(ptx));
    let rebuilt = base.kernel(kernel).map_err(Failure::into_error)?.0;
    let module = DeviceModule { cubin: own.clone(), ..rebuilt.clone() };
    let mut pause = PausedLaunch::of_capture(captured, &module, input.spec.conditions)?;
    let checked = pause.open()?;
    let mut time =
        |cubin| pause.measure(Code { cubin, mangled: &kernel.mangled, shape: Some(shape) }, Effort::Thorough);
    let own_ms = time(&own)?;
    let rebuilt_ms = time(&rebuilt.cubin).map_err(|failure| match failure {
        MeasureError::Failed(invalid) => MeasureError::Unfit(format!(
            "what this ptxas makes of its PTX does not do what the program's code does: {}\n  use the program's compiler with --nvcc, or allow for rounding with --rtol",
            invalid.parts().1
        )),
        other => other,
    })?;
    let launched =
        Launched::Captured { kernel: kernel.clone(), shape, base: (own_ms <= rebuilt_ms).then_some(own) };
    Ok((ScoredLaunch { pause, launched, weight, seen: Default::default() }, checked))
}

fn is_same_code(open: &OpenCapture, launch: &SavedLaunch, rebuilt: &DeviceModule) -> Result<bool> {
    let Some(cubin) = &launch.cubin else { return Ok(false) };
    let (own, rebuilt) = (files::read(&open.capture.folder.join(cubin))?, files::read(&rebuilt.cubin)?);
    Ok(machine_code(&own, &launch.kernel) == machine_code(&rebuilt, &launch.kernel))
}
