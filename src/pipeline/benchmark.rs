//! Measuring a saved blob beside the baseline, with no search.

use super::run::{Context, Run};
use super::{Outcome, Timing, Verdict};
use crate::artifact::Blob;
use crate::error::{Error, Result};
use crate::input::failed_with_blob;
use crate::worker::Method;

const DEFAULT_RUNS: usize = 10;

pub(crate) fn benchmark(context: Context<'_>) -> Result<Outcome> {
    let (spec, cancel, input) = (context.spec, context.cancel, context.describe()?);
    if spec.has_in_place_options() && !input.is_replayed() {
        return Err(Error::input(
            "--benchmark-only runs a program whole, so it cannot take --rtol, --atol or --cold-cache",
        ));
    }
    let tuned = context.lead().compile_blob(cancel)?;
    let run = Run::from_baseline(context, input)?;
    let (scorer, has_verdict) = (run.usual_scorer()?, run.baseline.has_verdict);

    let is_unchecked = run.is_timed() && !spec.no_check && !has_verdict && !run.input.is_replayed();
    if let Some(tuned) = tuned.as_ref().filter(|_| is_unchecked)
        && let Some(line) = run.lead().lost_line(Method::Whole, tuned.controls.clone(), cancel)?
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
