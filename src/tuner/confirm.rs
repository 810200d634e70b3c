//! From the search's hopeful times to one measured claim.
//!
//! The best of many noisy samples is always too good. So the leaders race on fresh runs, and the
//! one that wins is pruned and then measured again, against the baseline, with no compiler running.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::front::Rival;
use super::objective::Contender;
use super::outcome::InPlaceSummary;
use super::prune::{Pruned, prune};
use super::session::Session;
use super::stopwatch::Stopwatch;
use super::{Shortfall, Stage, Timing, Verdict};
use crate::compile::Build;
use crate::error::{Error, Result};
use crate::search::Invalid;
use crate::stats::{self, Comparison, Side, median};
use crate::text::count;

/// When every finalist fails on being run again, the next best get their turn, this often.
const MOST_HEATS: usize = 3;
/// In one comparison, this many runs on a throttled GPU are made again, each after a rest.
const MOST_RETRIES: usize = 10;
const REST: Duration = Duration::from_millis(300);

/// What a run has to report.
pub(super) struct Finding {
    pub verdict: Verdict,
    pub winner: Pruned,
    pub timing: Timing,
    /// Why there is no gain, if that is the verdict.
    pub shortfall: Option<Shortfall>,
    pub in_place: Option<InPlaceSummary>,
    /// With several goals, the other programs that may be on the front.
    pub rivals: Vec<Rival>,
}

/// A winner and its comparison with the base, or else why no candidate got that far.
pub(super) type Confirmed = Result<(Pruned, Comparison), Shortfall>;

impl Finding {
    /// The times are those of `watch`, and `baseline_ms` is reported if nothing was compared.
    pub fn of(confirmed: Confirmed, watch: &dyn Stopwatch, baseline_ms: Vec<f64>) -> Self {
        let as_written = Pruned::unweighed(Arc::clone(watch.base()));
        let (verdict, winner, timing, shortfall) = match confirmed {
            Ok((winner, comparison)) if comparison.proves_gain() => {
                (Verdict::Improved, winner, Timing::Compared(comparison), None)
            }
            Ok((_, comparison)) => {
                let shortfall = Shortfall::of(comparison.clone(), watch.is_total());
                (Verdict::NoGain, as_written, Timing::Compared(comparison), Some(shortfall))
            }
            Err(shortfall) => (Verdict::NoGain, as_written, Timing::Baseline(baseline_ms), Some(shortfall)),
        };
        Self { verdict, winner, timing, shortfall, in_place: None, rivals: Vec::new() }
    }

    /// The measurement that proved a gain, if one did.
    pub fn gain(&self) -> Option<&Comparison> {
        match (self.verdict, &self.timing) {
            (Verdict::Improved, Timing::Compared(comparison)) => Some(comparison),
            _ => None,
        }
    }
}

/// The winner among `contenders`, which are sorted best first, and its comparison with the
/// base. One that proves a gain must also get past `approve`.
pub(super) fn confirm(
    session: &Session<'_>,
    watch: &dyn Stopwatch,
    contenders: &[Contender],
    mut approve: impl FnMut((&Build, &Comparison)) -> Result<Result<(), Invalid>>,
) -> Result<Confirmed> {
    let cancel = &session.settings.cancel;
    let noise = stats::noise(contenders.iter().map(|contender| &contender.scores[..]));
    let baseline_ms =
        contenders.iter().find(|contender| contender.is_base).map_or(f64::NAN, Contender::score);
    let mut waiting: Vec<&Contender> = contenders.iter().filter(|contender| !contender.is_base).collect();

    let mut shortfall = Shortfall {
        stage: Stage::Search,
        baseline_ms,
        closest_ms: waiting.first().map(|leader| leader.score()),
        comparison: None,
        is_total: watch.is_total(),
    };

    for _ in 0..MOST_HEATS {
        let scores: Vec<f64> = waiting.iter().map(|contender| contender.score()).collect();
        let close = stats::finalists(&scores, baseline_ms, noise);
        if close > 0 {
            shortfall.stage = Stage::Race;
        }
        let lists: Vec<_> = waiting.drain(..close).map(|finalist| finalist.controls.clone()).collect();
        let builds = watch.build_all(&lists, cancel)?;
        let builds: Vec<Arc<Build>> =
            builds.into_iter().filter_map(|build| unless_failed(session, build)).map(Arc::new).collect();

        if builds.len() > 1 {
            session.note(format!("Racing {}", count(builds.len(), "finalist")));
        }
        let time = |index: usize| Ok::<_, Error>(unless_failed(session, watch.time(&builds[index], cancel)?));
        let order = session.on_gpu(0, cancel, || stats::race(builds.len(), time))?;
        let noise = noise.max(stats::noise(order.iter().map(|finalist| &finalist.times_ms[..])));
        for finalist in order {
            let winner = prune(session, watch, Arc::clone(&builds[finalist.index]), noise)?;
            if winner.build.fingerprint == watch.base().fingerprint {
                let [closest_ms, baseline_ms] =
                    winner.before_and_after.unwrap_or([median(&finalist.times_ms), baseline_ms]);
                return Ok(Err(Shortfall {
                    stage: Stage::Pruning,
                    baseline_ms,
                    closest_ms: Some(closest_ms),
                    ..shortfall
                }));
            }
            let pairs = stats::pairs_needed(baseline_ms / median(&finalist.times_ms), noise);
            session.note(format!(
                "Measuring the winner against the baseline, in {pairs} interleaved pairs of runs"
            ));
            let Some(comparison) = unless_failed(session, compare(session, watch, &winner.build, pairs)?)
            else {
                continue;
            };
            if !comparison.proves_gain()
                || unless_failed(session, approve((&winner.build, &comparison))?).is_some()
            {
                return Ok(Ok((winner, comparison)));
            }
        }
    }
    Ok(Err(shortfall))
}

/// Times `build` against the base.
pub(super) fn compare(
    session: &Session<'_>,
    watch: &dyn Stopwatch,
    build: &Build,
    pairs: usize,
) -> Result<Result<Comparison, Invalid>> {
    let cancel = &session.settings.cancel;
    let time = |side| match side {
        Side::Baseline => watch.time_base_each().map_err(Err),
        Side::Challenger => watch.time_each(build, cancel).map_err(Err)?.map_err(Ok),
    };
    let (mut retries, mut throttling) = (0, None);
    let at_full_speed = |side| loop {
        let times = time(side)?;
        let Some(cause) = session.monitor.throttling() else { return Ok(times) };
        if retries == MOST_RETRIES {
            throttling = Some(cause);
            return Ok(times);
        }
        retries += 1;
        thread::sleep(REST);
    };
    let compared = session.on_gpu(0, cancel, || {
        let compared: Result<_, Result<_>> = stats::compare_each(pairs, &watch.steps_ms(), at_full_speed);
        compared.map_or_else(|stop| stop.map(Err), |comparison| Ok(Ok(comparison)))
    });
    throttling.inspect(|cause| {
        session.warn(format!(
            "the GPU was slowed by {cause} during a comparison, even after resting, so its times may not hold"
        ))
    });
    compared
}

fn unless_failed<T>(session: &Session<'_>, attempt: Result<T, Invalid>) -> Option<T> {
    let why = |invalid: &Invalid| match invalid {
        Invalid::NoScore(detail) if detail.starts_with("it ") => detail.clone(),
        invalid => format!("it {invalid}"),
    };
    attempt
        .inspect_err(|invalid| {
            session.warn(format!("a finalist is dropped, because this time {}", why(invalid)))
        })
        .ok()
}
