//! Getting ready to time cubins at a capture's launches.

use std::collections::HashMap;
use std::sync::Arc;

use super::evaluator::{Builds, Evaluator};
use super::in_place::evaluator;
use super::replaying::{Replaying, Source};
use super::requests::Opened;
use crate::capture::SavedLaunch;
use crate::compile::{Build, Compiler, Identity, KernelCompiler, KernelId, machine_code};
use crate::error::{Error, Result};
use crate::input::{OpenCapture, TuningInput};
use crate::measure::in_place::{InPlaceSummary, ReplayServer, Replayed, Replayer};
use crate::ptx::kernel_name;
use crate::search::Failure;
use crate::sys::files;
use crate::text::list;

/// Starts a server for each launch, and checks the program's own code in it.
pub(super) fn open_capture<'a>(
    input: &TuningInput<'a>,
    open: &OpenCapture,
) -> Result<(Evaluator<'a>, Replaying)> {
    let (TuningInput { spec, log, cancel, builder, gpu, .. }, contents) = (input, &open.capture.contents);
    let compiler = |kernels| KernelCompiler::new(Arc::clone(builder), kernels, input.arch);
    let server = ReplayServer::new(builder, spec.run_timeout(), cancel)?;
    let build = || compiler(open.kernels.clone()).compile(&[], 0, cancel);
    let (helpers, base) = rayon::join(|| server.build_helpers(builder, input.arch), build);
    let mut base = helpers.and(base.map_err(|failure| input.baseline_error(failure)))?;

    let (mut replayed, mut shares) = (Replayed::default(), contents.kernels.clone());
    let launches =
        Vec::from_iter(open.kernels.iter().cloned().zip(contents.launches.iter().cloned().map(Ok)));
    let replayer = Replayer { server: server.clone(), conditions: spec.conditions };
    replayer.open(&mut replayed, (0, &open.capture.folder), &launches, &base, gpu)?;
    replayed.settle(&mut shares, 1, gpu).map_err(Error::without_fallback)?;

    let (mut rebuilt, mut originals) = (indexmap::IndexSet::new(), HashMap::new());
    for (launch, kernel) in contents.launches.iter().zip(&open.kernels).filter(|(it, _)| it.weight > 0.0) {
        let read = |file: &String| files::read(&open.capture.folder.join(file));
        let (cubin, ptx) = (launch.cubin.as_ref().map(read).transpose()?, read(&launch.ptx)?);
        originals.extend(
            Identity::of(cubin.as_deref(), Some(&ptx), &launch.kernel).map(|it| (kernel.clone(), it.hash)),
        );
        rebuilt.extend((!is_same_code(open, launch, &base, kernel)?).then(|| kernel_name(&kernel.mangled)));
    }
    if !rebuilt.is_empty() {
        let (release, names) = (builder.toolkit().build(), list(rebuilt));
        log.warn(format!(
            "ptxas {release} does not make the machine code that the program had for {names}\n  the baseline is the faster of the two, and the result holds for builds with this ptxas"
        ));
    }

    // A control reaches a kernel in every module, and those with no saved launch are compared nowhere.
    let mut summary = replayed.coverage.summary(&shares);
    let partly_saved =
        shares.iter().filter(|share| share.tuned && contents.partly_saved.contains(&share.name));
    let mut unverified = summary.unverified.take().unwrap_or_default();
    unverified.extend(Vec::from_iter(
        partly_saved.map(|share| share.name.clone()).filter(|name| !unverified.contains(name)),
    ));
    let kept = if spec.no_check {
        Vec::new()
    } else {
        replayed.coverage.summary(&shares).unverified.unwrap_or_default()
    };
    let against = "the program's own at the captured launches".into();
    let summary = InPlaceSummary { unverified: Some(unverified), against, is_of_capture: true, ..summary };
    let caveats = replayed.coverage.caveats(false);
    let opened = Opened { is_total: true, summary: Some(summary), caveats, kept, ..Opened::default() };
    let compiler = compiler(replayed.kernels());
    base.info.fingerprint = compiler.fingerprint(&base).map_err(Failure::into_error)?;
    let (evaluator, measurer) = evaluator(input, Builds::new(compiler, base), replayed.launches, opened)?;
    let (builds, source) = (Arc::clone(&evaluator.builds), Source::Capture(originals));
    Ok((evaluator, Replaying { measurer, builds, coverage: replayed.coverage, server, source }))
}

fn is_same_code(open: &OpenCapture, launch: &SavedLaunch, base: &Build, kernel: &KernelId) -> Result<bool> {
    let Some(cubin) = &launch.cubin else { return Ok(false) };
    let rebuilt = &base.kernel(kernel).map_err(Failure::into_error)?.0.cubin;
    let (own, rebuilt) = (files::read(&open.capture.folder.join(cubin))?, files::read(rebuilt)?);
    Ok(machine_code(&own, &launch.kernel) == machine_code(&rebuilt, &launch.kernel))
}
