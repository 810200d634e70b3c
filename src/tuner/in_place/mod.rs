//! Tuning with candidates timed inside the program: macros that reach the host first, by whole
//! runs, and then everything else in place.

mod kernel_profile;
mod kernels;
mod macros;
mod stopwatch;
mod verify;

use std::sync::Arc;

use rayon::prelude::*;

use super::confirm::{Finding, confirm};
use super::destination::Level;
use super::searches::Searches;
use super::session::Session;
use super::stopwatch::Stopwatch;
use super::tune::Run;
use super::{InPlaceSummary, TimingMode, space};
use crate::compile::Product;
use crate::controls::{Control, ControlSet};
use crate::error::{Error, ErrorKind, Result};
use crate::measure::in_place::MeasureError;
use crate::space::{Parameter, SpaceBuilder};
use crate::stats::Comparison;
use kernel_profile::KernelProfile;
use kernels::{compare_kernels, search_kernels};
use stopwatch::InPlace;
pub(super) use verify::{missing_line, printed_by};

/// The baseline, the probe and two kinds of PTX.
const FEWEST_JOBS_TO_PREPARE: usize = 4;

/// Builds what [`find`] will need, on cores that would be idle. It meets any failure again.
pub(super) fn prepare(session: &Session<'_>) {
    if !session.may_time_in_place()
        || session.input.project().is_none()
        || session.settings.jobs < FEWEST_JOBS_TO_PREPARE
    {
        return;
    }
    rayon::join(
        || drop(session.probe()),
        || {
            [Product::AnnotatedPtx, Product::Ptx]
                .into_par_iter()
                .for_each(|product| drop(session.builder.build(&[], product, &session.settings.cancel)))
        },
    );
}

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
        Err(MeasureError::Error(error)) => return Err(error),
        Err(failure) => failure.to_string(),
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
    if session.settings.has_in_place_options() {
        session.warn("--kernel, --rtol, --atol and --cold-cache do not apply to whole runs");
    }

    Ok(None)
}

/// Pauses the program, built with the macros `base`, as [`find`] did on another worker.
pub(super) fn with_stopwatch(
    run: &Run<'_>,
    base: &[Control],
    work: impl FnOnce(&dyn Stopwatch) -> Result<()>,
) -> Result<()> {
    let open = || {
        let build = match base {
            [] => Arc::clone(&run.baseline.build),
            _ => Arc::new(
                run.whole().build(base, 0, &run.session.settings.cancel)?.map_err(MeasureError::Failed)?,
            ),
        };
        InPlace::open(run, &mut KernelProfile::take(run, build)?)
    };
    work(&open().map_err(|failure| match failure {
        MeasureError::Error(error) => error,
        failure => Error::failed(format!("the program cannot be timed in place there: {failure}")),
    })?)
}

fn search_levels(
    run: &Run<'_>,
    macros: &SpaceBuilder,
    searches: &mut Searches<'_>,
) -> Result<Finding, MeasureError> {
    let session = run.session;
    let mut profiled = KernelProfile::take(run, Arc::clone(&run.baseline.build))?;
    session.note(profiled.describe());
    let Some(why) = macros::beyond_kernels(run, macros)? else {
        return search_kernels(run, &mut profiled, macros.clone(), searches);
    };

    if session.goals().len() > 1 {
        return Err(MeasureError::Unfit(format!(
            "{why}, and several objectives need everything in one search"
        )));
    }
    // Better to learn now than after the macros that the program cannot be paused.
    InPlace::open(run, &mut profiled)?;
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
    let finding = Finding::of(confirmed, &whole, whole.known_base_time().into_iter().collect());

    let (mut summary, has_controls) =
        (InPlaceSummary::new(profiled.shares.clone()), session.settings.controls != ControlSet::None);
    let Some(macros_alone) = finding.gain() else {
        return if has_controls {
            search_kernels(run, &mut profiled, fixed(&[]), searches)
        } else {
            Ok(Finding { in_place: Some(summary), ..finding })
        };
    };
    if has_controls {
        searches.head_start = macros_alone.speedup();
        let base = &finding.winner.build;
        let both = KernelProfile::take(run, Arc::clone(base))
            .and_then(|mut profiled| search_kernels(run, &mut profiled, fixed(&base.controls), searches));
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
            Err(MeasureError::Error(error)) if error.kind() == ErrorKind::Interrupted => {
                return Err(error.into());
            }
            Err(failure) => session.warn(format!(
                "the controls could not be tuned, so the macros' gain stands alone: {failure}"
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
