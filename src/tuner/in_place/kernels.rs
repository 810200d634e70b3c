//! The search in place, and the proof of its winner as a real program.

use std::sync::Arc;

use super::kernel_profile::KernelProfile;
use super::macros;
use super::stopwatch::InPlace;
use super::verify::{Coverage, missing_line, verify};
use crate::compile::Build;
use crate::controls::Control;
use crate::error::Result;
use crate::measure::in_place::MeasureError;
use crate::search::Invalid;
use crate::space::SpaceBuilder;
use crate::stats::{self, Comparison};
use crate::text::count;
use crate::tuner::confirm::{Finding, compare, confirm};
use crate::tuner::destination::Level;
use crate::tuner::front::{self, Rival};
use crate::tuner::prune::Pruned;
use crate::tuner::searches::Searches;
use crate::tuner::stopwatch::{Stopwatch, Whole};
use crate::tuner::tune::Run;
use crate::tuner::{InPlaceSummary, Shortfall, space};

/// Where a winner is kept whose kernels are faster, though the program's own timer does not show it.
const FASTER_KERNELS: &str = "faster_kernels_config.bin";
/// Pairs of runs with every launch timed, which give the kernels' speedup.
const PROFILED_PAIRS: usize = 5;

pub(super) fn search_kernels(
    run: &Run<'_>,
    profiled: &mut KernelProfile,
    macros: SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding, MeasureError> {
    let watch = InPlace::open(run, profiled)?;
    // A stopwatch can only end a search with an error, so it keeps the reason if that was the program's.
    search_with(run, profiled, &watch, macros, searches)
        .map_err(|error| watch.unfit.get().cloned().map_or(MeasureError::Error(error), MeasureError::Unfit))
}

fn search_with(
    run: &Run<'_>,
    profiled: &KernelProfile,
    watch: &InPlace<'_>,
    macros: SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding> {
    let (session, whole) = (run.session, run.whole());
    Coverage::of(watch).warn(run);
    let space = space::assemble(session, run.user_files, macros, &profiled.build.controls, |kernel| {
        profiled.is_tuned(kernel)
    })?;
    session.note(format!(
        "Timing in place, at {}; each time in the search is a total over all the launches that those stand for",
        count(watch.kernels.len(), "launch")
    ));
    let contenders = searches.run(Level::InPlace, &space, watch)?;

    let mut proven = None;
    let confirmed = confirm(session, watch, &contenders, |(winner, kernels)| {
        watch.rest();
        Ok(prove(run, profiled, watch, winner, kernels.speedup() * searches.head_start)?
            .map(|proof| proven = Some(proof)))
    })?;
    let rivals = front::measure(session, watch, &contenders, |build, factor| {
        watch.rest();
        let (program, coverage, comparison) = match prove(run, profiled, watch, &build, factor)? {
            Ok(proof) => proof,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let summary = coverage.summary(profiled);
        let is_verified = summary.is_verified() && lost_line(run, profiled, &summary, &program)?.is_none();
        Ok(Ok(Rival { build: Arc::new(program), comparison: Some(comparison), is_verified }))
    })?;
    let conclude = |program, summary| Finding {
        in_place: Some(summary),
        rivals,
        ..Finding::of(program, &whole, whole.known_base_time().into_iter().collect())
    };
    let confirmed = confirmed.and_then(|(winner, kernels)| {
        proven.map(|proof| (winner, proof)).ok_or_else(|| Shortfall::of(kernels, watch.is_total()))
    });
    let (winner, (build, coverage, program)) = match confirmed {
        Ok(proved) => proved,
        Err(shortfall) => return Ok(conclude(Err(shortfall), Coverage::of(watch).summary(profiled))),
    };

    let mut summary =
        InPlaceSummary { comparison: compare_kernels(run, &build, &program)?, ..coverage.summary(profiled) };
    if let Some(line) = lost_line(run, profiled, &summary, &build)? {
        session.warn(format!(
            "the baseline prints \"{line}\" and the winner does not, so the winner is unverified"
        ));
        summary.unverified = None;
    }
    let winner = Pruned { build: Arc::new(build), ..winner };
    if !program.proves_gain() && summary.comparison.as_ref().is_some_and(Comparison::proves_gain) {
        let path = searches.destination.save_aside(FASTER_KERNELS, &run.blob(&winner))?;
        session.warn(format!("the kernels became faster, but the program's own time does not show it; their controls are in {}", path.display()));
    }
    Ok(conclude(Ok((winner, program)), summary))
}

/// A line of the baseline's that `program` does not print, where nothing else checks the program as a whole.
fn lost_line(
    run: &Run<'_>,
    profiled: &KernelProfile,
    summary: &InPlaceSummary,
    program: &Build,
) -> Result<Option<String>> {
    if run.baseline.rules.has_verdict() || summary.tolerance.is_some() {
        return Ok(None);
    }
    missing_line(run.session, &profiled.printed, program)
}

/// Builds the winner for real, verifies that, and measures it against the program as written.
fn prove(
    run: &Run<'_>,
    profiled: &KernelProfile,
    watch: &InPlace<'_>,
    winner: &Build,
    expected_gain: f64,
) -> Result<Result<(Build, Coverage, Comparison), Invalid>> {
    let (session, whole) = (run.session, run.whole());
    let macros: Vec<Control> = winner.controls.iter().filter(|control| control.is_macro()).cloned().collect();
    if macros != profiled.build.controls
        && let Some(why) = macros::changing_surroundings(run, &profiled.build, &[macros])?
    {
        return Ok(Err(Invalid::NoScore(format!("{why}, so it needs --timing whole"))));
    }
    let program = match whole.build(&winner.controls, 0, &session.settings.cancel)? {
        Ok(program) => program,
        Err(invalid) => return Ok(Err(invalid)),
    };
    let coverage = match verify(run, profiled, watch, &program)? {
        Ok(coverage) => coverage,
        Err(invalid) => return Ok(Err(invalid)),
    };
    let times = session.on_gpu(0, &session.settings.cancel, || {
        (0..whole.most_runs()).map(|_| whole.time_base()).collect::<Result<Vec<f64>>>()
    })?;
    let pairs = stats::pairs_needed(expected_gain, stats::noise([&times[..]]));
    session.note(format!(
        "Measuring the whole program against the baseline, in {pairs} interleaved pairs of runs"
    ));
    Ok(compare(session, &whole, &program, pairs)?.map(|comparison| (program, coverage, comparison)))
}

/// The time of all the kernels of `build` against the baseline's, in real runs, unless the probe fails in
/// those. Times in place leave out small kernels, and what one launch does to the cache of the next.
pub(super) fn compare_kernels(
    run: &Run<'_>,
    build: &Build,
    program: &Comparison,
) -> Result<Option<Comparison>> {
    if !run.baseline.rules.has_timer() {
        return Ok(Some(program.clone()));
    }

    let baseline = run.baseline.timed_by_kernels();
    Ok(compare(run.session, &Whole { session: run.session, baseline: &baseline }, build, PROFILED_PAIRS)?
        .ok())
}
