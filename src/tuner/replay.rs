//! Measuring a saved blob beside the baseline, with no search.

use super::in_place::{missing_line, printed_by};
use super::job::OnServer;
use super::session::{Session, failed_with_blob};
use super::stopwatch::{Stopwatch, Whole};
use super::{Observer, Outcome, Timing, Tuner, Verdict, confirm};
use crate::compile::Arguments;
use crate::controls::Tool;
use crate::error::{Error, Result};

const DEFAULT_RUNS: usize = 10;

pub(super) fn replay(settings: &Tuner, observe: Observer<'_>) -> Result<Outcome> {
    let session = Session::open(settings, observe)?;
    if settings.has_in_place_options() && session.input.job().is_none() {
        return Err(Error::input(
            "--benchmark-only runs a program whole, so it cannot take --rtol, --atol or --cold-cache",
        ));
    }
    let user_files = session.user_files()?;
    let origin = session.origin(&user_files)?;
    let rebuild = |blob| session.rebuild(&session.input.complete(blob), &user_files, session.product());
    let tuned = session.blob.as_ref().map(rebuild).transpose()?;
    let baseline = session.baseline(|| ())?;
    let job = session.input.job().filter(|_| session.is_timed());
    let server = job.map(|kernel| OnServer::open(&session, kernel)).transpose()?;

    let is_unchecked =
        session.is_timed() && settings.check && !baseline.rules.has_verdict() && server.is_none();
    if let Some(tuned) = tuned.as_ref().filter(|_| is_unchecked) {
        let printed = [printed_by(&session, &baseline.build)?, printed_by(&session, &baseline.build)?];
        if let Some(line) = missing_line(&session, &printed, tuned)? {
            session.warn(format!("the baseline prints \"{line}\", and with the blob the program does not"));
        }
    }

    let runs = settings.runs.unwrap_or(DEFAULT_RUNS);
    let whole = Whole { session: &session, baseline: &baseline };
    let watch: &dyn Stopwatch = server.as_ref().map_or(&whole, |server| server);
    let time_baseline = || (0..runs).map(|_| watch.time_base()).collect();
    let timing = match &tuned {
        _ if !session.is_timed() => Timing::None,
        Some(tuned) => Timing::Compared(
            confirm::compare(&session, watch, tuned, runs)?.map_err(|invalid| failed_with_blob(&invalid))?,
        ),
        None => Timing::Baseline(session.on_gpu(0, &settings.cancel, time_baseline)?),
    };
    let verdict = if session.is_timed() { Verdict::Measured } else { Verdict::Untimed };
    let is_verified = server.as_ref().is_some_and(OnServer::is_verified) && settings.check;
    Ok(Outcome {
        is_checked: is_verified || baseline.rules.has_verdict(),
        in_place: server.map(OnServer::close),
        blob: session.blob.clone().unwrap_or_default(),
        best_figures: tuned.map(|build| build.figures),
        config_path: Arguments::parse(Tool::Nvcc, &settings.nvcc_options)
            .take_controls_files()
            .into_iter()
            .flatten()
            .next()
            .map(Into::into),
        ..Outcome::new(verdict, timing, origin, &baseline)
    })
}
