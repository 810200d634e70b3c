//! Tuning with candidates timed inside the program: macros that reach the host first, by whole
//! runs, and then everything else in place.

mod census;
mod macros;
mod stopwatch;
mod verify;

use std::sync::Arc;

use super::confirm::{Finding, compare, confirm};
use super::destination::Level;
use super::outcome::InPlaceSummary;
use super::prune::Pruned;
use super::searches::Searches;

use super::stopwatch::{Stopwatch, Whole};
use super::tune::Run;
use super::{TimingMode, space};
use crate::controls::{Control, ControlSet};
use crate::error::{Error, Result};
use crate::measure::in_place::Trouble;
use crate::search::Invalid;
use crate::space::{Parameter, SpaceBuilder};
use crate::stats::{self, Comparison};
use crate::text::count;
use crate::toolchain::Build;
use census::Census;
use stopwatch::InPlace;
use verify::{Coverage, verify};

/// Where a winner is kept whose kernels are faster, though the program's own timer does not show it.
const FASTER_KERNELS: &str = "faster_kernels_config.bin";
/// Pairs of runs with every launch timed, which give the kernels' speedup when macros changed the program.
const PROFILED_PAIRS: usize = 5;

/// Gives nothing if the run is to time whole programs instead.
pub(super) fn find(
    run: &Run<'_>,
    macros: &SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Option<Finding>> {
    let session = run.session;
    if !session.may_time_in_place() {
        return Ok(None);
    }
    let why = match search_levels(run, macros, searches) {
        Ok(finding) => return Ok(Some(finding)),
        Err(Trouble::Error(error)) => return Err(error),
        Err(trouble) => trouble.to_string(),
    };
    if session.settings.timing == TimingMode::InPlace {
        return Err(
            Error::input(format!("the program cannot be timed in place: {why}")).note("use --timing whole")
        );
    }
    if let Some(failure) = run.baseline.lacks.first() {
        return Err(session
            .baseline_error(failure)
            .note(format!("timing in place needs neither a time nor a verdict, but {why}")));
    }
    session.note(format!("Timing whole runs, not kernels in place: {why}"));
    searches.head_start = 1.0;
    Ok(None)
}

fn search_levels(
    run: &Run<'_>,
    macros: &SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding, Trouble> {
    let session = run.session;
    let census = Census::take(run, Arc::clone(&run.baseline.build))?;
    session.note(census.describe());
    let watch = InPlace::open(run, &census)?;
    let Some(why) = unless_unfit(&watch, macros::beyond_kernels(run, &watch, macros))? else {
        return unless_unfit(&watch, search_kernels(run, &census, &watch, macros.clone(), searches));
    };

    drop(watch);
    if !run.baseline.rules.has_verdict() && session.settings.check {
        let error =
            Error::input(format!("{why}, so only the program can check it, and that prints no verdict"));
        return Err(error
            .note("if it reports success in other words, use --pass-regex; to go without, --no-check")
            .into());
    }
    session.note(format!("Tuning the macros by whole runs, since {why}"));
    let whole = run.whole();
    let contenders = searches.run(Level::Macros, &space::of_macros(session, macros.clone())?, &whole)?;
    let confirmed = confirm(session, &whole, &contenders, |_| Ok(Ok(())))?;
    let mut finding = Finding::of(confirmed, whole.base(), whole.known_base_time().into_iter().collect());

    let first_level = finding.gain().cloned();
    let census =
        if first_level.is_some() { Census::take(run, Arc::clone(&finding.winner.build))? } else { census };
    let mut summary = InPlaceSummary::new(census.shares.clone());
    if session.settings.controls != ControlSet::None {
        searches.head_start = first_level.as_ref().map_or(1.0, Comparison::speedup);
        let watch = InPlace::open(run, &census)?;
        let mut both = unless_unfit(
            &watch,
            search_kernels(run, &census, &watch, fixed(&census.build.controls), searches),
        )?;
        let is_as_good = |macros: &Comparison, both: &Comparison| {
            both.interval().zip(macros.interval()).is_some_and(|(both, macros)| both[1] >= macros[0])
        };
        match (&first_level, both.gain()) {
            (None, _) => return Ok(both),
            (Some(macros), Some(gain)) if is_as_good(macros, gain) => {
                summary = both.in_place.take().unwrap_or(summary);
                finding = both;
            }
            _ => {}
        }
    }
    if first_level.is_some() {
        // What was measured and compared in place had the macros on both sides.
        summary = InPlaceSummary {
            comparison: compare_kernels(run, &finding.winner.build)?,
            unverified: None,
            ..summary
        };
    }
    Ok(Finding { in_place: Some(summary), ..finding })
}

/// A stopwatch can only end a search with an error, so it keeps the reason if that was the program's.
fn unless_unfit<T>(watch: &InPlace<'_>, attempt: Result<T>) -> Result<T, Trouble> {
    attempt.map_err(|error| watch.unfit.get().cloned().map_or(Trouble::Error(error), Trouble::Unfit))
}

/// A space in which each of these macros has its one value.
fn fixed(macros: &[Control]) -> SpaceBuilder {
    let fix = |space: SpaceBuilder, control: &Control| {
        space.parameter(Parameter::choice(control.name(), [control.value()]))
    };
    macros.iter().fold(SpaceBuilder::default(), fix)
}

fn search_kernels(
    run: &Run<'_>,
    census: &Census,
    watch: &InPlace<'_>,
    macros: SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding> {
    let (session, whole) = (run.session, run.whole());
    let mut coverage = Coverage::of(watch);
    coverage.warn(run);
    let space = space::assemble(session, run.user_files, macros, &census.build.controls, |kernel| {
        census.is_tuned(kernel)
    })?;
    session.note(format!("Timing in place, at {}", count(watch.kernels.len(), "launch")));
    let contenders = searches.run(Level::InPlace, &space, watch)?;

    let mut proven = None;
    let confirmed = confirm(session, watch, &contenders, |(winner, kernels)| {
        watch.rest();
        Ok(prove(run, census, watch, winner, kernels.speedup() * searches.head_start)?
            .map(|proof| proven = Some(proof)))
    })?;
    let kernels = confirmed.as_ref().map(|(_, comparison)| comparison.clone());
    let program =
        confirmed.zip(proven).map(|((Pruned { slowdowns, .. }, _), (build, verified, comparison))| {
            coverage = verified;
            (Pruned { build: Arc::new(build), slowdowns }, comparison)
        });
    if let Some((winner, _)) = program.as_ref().filter(|(_, comparison)| !comparison.proves_gain()) {
        let path = searches.destination.save_aside(FASTER_KERNELS, &run.blob(winner))?;
        session.warn(format!("the kernels became faster, but the program's own time does not show it; their controls are in {}", path.display()));
    }
    let summary = InPlaceSummary {
        comparison: kernels,
        unverified: Some(coverage.unverified()),
        tolerance: coverage.tolerance(),
        ..InPlaceSummary::new(census.shares.clone())
    };
    Ok(Finding {
        in_place: Some(summary),
        ..Finding::of(program, whole.base(), whole.known_base_time().into_iter().collect())
    })
}

/// Builds the winner for real, verifies that, and measures it against the program as written.
fn prove(
    run: &Run<'_>,
    census: &Census,
    watch: &InPlace<'_>,
    winner: &Build,
    expected_gain: f64,
) -> Result<Result<(Build, Coverage, Comparison), Invalid>> {
    let (session, whole) = (run.session, run.whole());
    let program = match whole.build(&winner.controls, 0, &session.settings.cancel)? {
        Ok(program) => program,
        Err(invalid) => return Ok(Err(invalid)),
    };
    let coverage = match verify(run, census, watch, &program)? {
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

/// The total time of the kernels of `build` against the baseline's, unless the probe fails in either.
fn compare_kernels(run: &Run<'_>, build: &Build) -> Result<Option<Comparison>> {
    let baseline = run.baseline.timed_by_kernels();
    Ok(compare(run.session, &Whole { session: run.session, baseline: &baseline }, build, PROFILED_PAIRS)?
        .ok())
}
