//! Measuring a saved blob beside the baseline, with no search.

use super::session::Session;
use super::{Observer, Outcome, Timing, Tuner, Verdict, confirm};
use crate::controls::{Blob, Tool};
use crate::error::{Error, Result};
use crate::search::Invalid;
use crate::toolchain::Arguments;

const DEFAULT_RUNS: usize = 10;

pub(super) fn replay(settings: &Tuner, observe: Observer<'_>) -> Result<Outcome> {
    let session = Session::open(settings, observe)?;
    let origin = session.origin(&session.user_files()?)?;
    for difference in session.blob.iter().filter_map(Blob::origin).flat_map(|then| then.differences(&origin))
    {
        session.warn(format!("the blob was tuned under other conditions; {difference}"));
    }
    let failed = |invalid: Invalid| {
        Error::failed(format!("with the blob, the program {}", invalid.parts().0)).note(invalid.parts().1)
    };
    let baseline = session.baseline()?;
    let tuned = session
        .blob
        .as_ref()
        .map(|blob| session.build(blob.controls(), 0, &settings.cancel)?.map_err(failed))
        .transpose()?;

    let runs = settings.runs.unwrap_or(DEFAULT_RUNS);
    let time_baseline = || (0..runs).map(|_| session.time_baseline(&baseline)).collect();
    let timing = match &tuned {
        _ if !session.is_timed() => Timing::None,
        Some(tuned) => Timing::Compared(confirm::compare(&session, &baseline, tuned, runs)?.map_err(failed)?),
        None => Timing::Baseline(session.on_gpu(0, &settings.cancel, time_baseline)?),
    };
    Ok(Outcome {
        verdict: if session.is_timed() { Verdict::Measured } else { Verdict::Untimed },
        timing,
        blob: session.blob.clone().unwrap_or_default(),
        origin,
        is_checked: settings.check,
        baseline_figures: baseline.build.figures,
        best_figures: tuned.map(|build| build.figures),
        config_path: Arguments::parse(Tool::Nvcc, &settings.nvcc_options)
            .take_controls_files()
            .into_iter()
            .flatten()
            .next()
            .map(Into::into),
        search: None,
    })
}
