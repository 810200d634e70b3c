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
use crate::error::{Error, ErrorKind, Result};
use crate::measure::in_place::Trouble;
use crate::search::Invalid;
use crate::space::{Parameter, SpaceBuilder};
use crate::stats::{self, Comparison};
use crate::text::count;
use crate::toolchain::Build;
use census::Census;
use stopwatch::InPlace;
use verify::{Coverage, missing_line, verify};

/// Where a winner is kept whose kernels are faster, though the program's own timer does not show it.
const FASTER_KERNELS: &str = "faster_kernels_config.bin";
/// Pairs of runs with every launch timed, which give the kernels' speedup.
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
    if !session.settings.kernels.is_empty() || !session.settings.conditions.are_default() {
        session.warn("--kernel, --rtol, --atol and --cold-cache do not apply to whole runs");
    }

    Ok(None)
}

fn search_levels(
    run: &Run<'_>,
    macros: &SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding, Trouble> {
    let session = run.session;
    let mut census = Census::take(run, Arc::clone(&run.baseline.build))?;
    session.note(census.describe());
    let Some(why) = macros::beyond_kernels(run, macros)? else {
        return search_kernels(run, &mut census, macros.clone(), searches);
    };

    // Better to learn now than after the macros that the program cannot be paused.
    InPlace::open(run, &mut census)?;
    if !run.baseline.rules.has_verdict() && session.settings.check {
        let error =
            Error::input(format!("{why}, so only the program can check it, and that prints no verdict"));
        return Err(error
            .note("if it reports success in other words, use --pass-regex; to go without, --no-check")
            .into());
    }
    session
        .note(format!("Tuning the macros by whole runs, which only the program itself checks, since {why}"));
    let whole = run.whole();
    let contenders = searches.run(Level::Macros, &space::of_macros(session, macros.clone())?, &whole)?;
    let confirmed = confirm(session, &whole, &contenders, |_| Ok(Ok(())))?;
    let finding = Finding::of(confirmed, whole.base(), whole.known_base_time().into_iter().collect());

    let (mut summary, has_controls) =
        (InPlaceSummary::new(census.shares.clone()), session.settings.controls != ControlSet::None);
    let Some(macros_alone) = finding.gain() else {
        return if has_controls {
            search_kernels(run, &mut census, fixed(&[]), searches)
        } else {
            Ok(Finding { in_place: Some(summary), ..finding })
        };
    };
    if has_controls {
        searches.head_start = macros_alone.speedup();
        let base = &finding.winner.build;
        let both = Census::take(run, Arc::clone(base))
            .and_then(|mut census| search_kernels(run, &mut census, fixed(&base.controls), searches));
        let is_as_good = |both: &Comparison| {
            both.interval().zip(macros_alone.interval()).is_some_and(|(both, macros)| both[1] >= macros[0])
        };
        match both {
            // What was compared in place had the macros on both sides, so it says nothing of those.
            Ok(both) if both.gain().is_some_and(is_as_good) => {
                return Ok(Finding {
                    in_place: both.in_place.map(|summary| InPlaceSummary { unverified: None, ..summary }),
                    ..both
                });
            }
            Ok(_) => {}
            Err(Trouble::Error(error)) if error.kind() == ErrorKind::Interrupted => return Err(error.into()),
            Err(trouble) => session.warn(format!(
                "the controls could not be tuned, so the macros' gain stands alone: {trouble}"
            )),
        }
    }
    summary.comparison = compare_kernels(run, &finding.winner.build, macros_alone)?;
    Ok(Finding { in_place: Some(summary), ..finding })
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
    census: &mut Census,
    macros: SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding, Trouble> {
    let watch = InPlace::open(run, census)?;
    // A stopwatch can only end a search with an error, so it keeps the reason if that was the program's.
    search_with(run, census, &watch, macros, searches)
        .map_err(|error| watch.unfit.get().cloned().map_or(Trouble::Error(error), Trouble::Unfit))
}

fn search_with(
    run: &Run<'_>,
    census: &Census,
    watch: &InPlace<'_>,
    macros: SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding> {
    let (session, whole) = (run.session, run.whole());
    Coverage::of(watch).warn(run);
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
    let conclude = |program, summary| Finding {
        in_place: Some(summary),
        ..Finding::of(program, whole.base(), whole.known_base_time().into_iter().collect())
    };
    let Some(((Pruned { slowdowns, .. }, _), (build, coverage, program))) = confirmed.zip(proven) else {
        return Ok(conclude(None, Coverage::of(watch).summary(census)));
    };

    let mut summary =
        InPlaceSummary { comparison: compare_kernels(run, &build, &program)?, ..coverage.summary(census) };
    if !run.baseline.rules.has_verdict()
        && summary.tolerance.is_none()
        && let Some(line) = missing_line(run, census, &build)?
    {
        session.warn(format!(
            "the baseline prints \"{line}\" and the winner does not, so the winner is unverified"
        ));
        summary.unverified = None;
    }
    let winner = Pruned { build: Arc::new(build), slowdowns };
    if !program.proves_gain() && summary.comparison.as_ref().is_some_and(Comparison::proves_gain) {
        let path = searches.destination.save_aside(FASTER_KERNELS, &run.blob(&winner))?;
        session.warn(format!("the kernels became faster, but the program's own time does not show it; their controls are in {}", path.display()));
    }
    Ok(conclude(Some((winner, program)), summary))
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
    let macros: Vec<Control> = winner.controls.iter().filter(|control| control.is_macro()).cloned().collect();
    if macros != census.build.controls
        && let Some(why) = macros::changing_surroundings(run, &census.build, &[macros])?
    {
        return Ok(Err(Invalid::NoScore(format!("{why}, so it needs --timing whole"))));
    }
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

/// The time of all the kernels of `build` against the baseline's, in real runs, unless the probe fails in
/// those. Times in place leave out small kernels, and what one launch does to the cache of the next.
fn compare_kernels(run: &Run<'_>, build: &Build, program: &Comparison) -> Result<Option<Comparison>> {
    if !run.baseline.rules.has_timer() {
        return Ok(Some(program.clone()));
    }

    let baseline = run.baseline.timed_by_kernels();
    Ok(compare(run.session, &Whole { session: run.session, baseline: &baseline }, build, PROFILED_PAIRS)?
        .ok())
}
