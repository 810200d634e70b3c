//! Measuring a saved blob beside the baseline, with no search.

use super::run::{Context, Run};
use super::{Outcome, Timing, Verdict};
use crate::artifact::{Blob, Origin, Winner};
use crate::controls::Choices;
use crate::error::{Error, Result};
use crate::input::RunSpec;
use crate::input::failed_with_blob;
use crate::log::Log;
use crate::measure::{LocalCommand, failed_again, winners_of};
use crate::stats::{self, Side};
use crate::sys::cancel::CancelToken;
use crate::worker::Baseline;

const DEFAULT_RUNS: usize = 10;

pub(crate) fn benchmark(context: Context<'_>) -> Result<Outcome> {
    let (spec, cancel, input) = (context.spec, context.cancel, context.describe()?);
    if spec.has_in_place_options() && !input.is_replayed() {
        return Err(Error::input(
            "--benchmark-only runs a program whole, so it cannot take --shape, --rtol, --atol or --cold-cache",
        ));
    }
    let tuned = context.lead().compile_blob(cancel)?;
    let run = Run::from_baseline(context, input, false)?;
    let (scorer, has_verdict) = (run.usual_scorer()?, run.baseline.has_verdict);

    let is_unchecked = run.is_timed() && !spec.no_check && !has_verdict && !run.input.is_replayed();
    if let Some(tuned) = tuned.as_ref().filter(|_| is_unchecked)
        && let Some(line) = run.lead().lost_line(tuned.controls.clone(), cancel)?
    {
        run.log.warn(format!("the baseline prints \"{line}\", and with the blob the program does not"));
    }
    let runs = spec.runs.unwrap_or(DEFAULT_RUNS);
    let (verdict, timing) = match &tuned {
        _ if !run.is_timed() => (Verdict::Untimed, Timing::None),
        Some(tuned) => {
            (Verdict::Measured, Timing::Compared(scorer.compare(tuned, runs).map_err(failed_with_blob)?))
        }
        None => (Verdict::Measured, Timing::Baseline(scorer.measure_base(runs)?)),
    };
    let in_place = scorer.opened.summary;
    let is_verified = in_place.as_ref().is_some_and(|summary| summary.is_verified());
    let blob_file = spec.compiler_options().take_controls_files().into_iter().flatten().next();
    Ok(Outcome {
        is_checked: has_verdict || is_verified && !spec.no_check,
        in_place,
        blob: tuned.as_ref().map(|_| Blob::from_bytes(&run.input.blob)).transpose()?.unwrap_or_default(),
        best_figures: tuned.map(|build| build.figures),
        config_path: blob_file.map(Into::into),
        ..Outcome::new(verdict, timing, run.input.origin.clone(), &run.baseline)
    })
}

/// The same for a command, with the blob's winners swapped in. It needs no compiler.
pub(crate) fn benchmark_command(spec: &RunSpec, log: &Log<'_>, cancel: &CancelToken) -> Result<Outcome> {
    let file = spec.compiler_options().take_controls_files().into_iter().flatten().next();
    let blob = file.as_ref().map(Blob::read).transpose()?;
    let controls = blob.as_ref().map_or(&[][..], Blob::controls);
    let sides = [&[], controls].map(|values| Choices::before(controls).fill_all(&spec.command, values));
    let has_only_choices = |blob: &Blob| blob.winners().is_empty() && sides[0] != sides[1];
    let winners = blob
        .as_ref()
        .map(|it| if has_only_choices(it) { Ok(&[][..]) } else { it.runnable_winners() })
        .transpose()?;
    log.note("Running the command, to learn how it reports");
    let command = LocalCommand::learn(sides[0].clone(), spec.run_timeout(), spec.rules()?, log, cancel)?;
    let is_idle =
        |winner: &Winner| winner.gpu != command.gpu.name || command.recording.launches_of(winner).is_empty();
    if sides[0] == sides[1] && winners.is_some_and(|winners| winners.iter().all(is_idle)) {
        log.warn("no winner in the blob is for this GPU and for code that the command launches");
    }
    let runs = spec.runs.unwrap_or(DEFAULT_RUNS);
    let words = |side| &sides[usize::from(side == Side::Challenger)];
    let time = |side| match command.time(words(side), winners_of(side, winners.unwrap_or_default()), cancel) {
        Err(failure) if side == Side::Baseline => Err(failure.fatal(failed_again)),
        sample => Ok(sample.map_err(failed_with_blob)?.ms),
    };
    log.note(format!(
        "Running it {runs} times{}",
        if winners.is_some() { " with the winners, and as often without" } else { "" }
    ));
    let timing = match winners {
        Some(_) => Timing::Compared(stats::compare(runs, command.step_ms, time)?),
        None => Timing::Baseline((0..runs).map(|_| time(Side::Baseline)).collect::<Result<_>>()?),
    };
    let outcome = Outcome::new(
        Verdict::Measured,
        timing,
        Origin::of_command(&spec.command, &command.gpu.name, command.gpu.arch),
        &Baseline::default(),
    );
    Ok(Outcome {
        is_checked: command.rules.has_verdict(),
        times_kernels: !command.rules.has_timer(),
        best_figures: blob.as_ref().map(|_| Default::default()),
        blob: blob.clone().unwrap_or_default(),
        config_path: file.map(Into::into),
        ..outcome
    })
}
