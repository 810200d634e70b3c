//! From the search's hopeful times to one measured claim.
//!
//! The best of many noisy samples is always too good. So the leaders race on fresh runs, and the
//! one that wins is pruned and then measured again, against the baseline, with no compiler running.

use std::sync::Arc;

use super::baseline::Baseline;
use super::objective::Contender;
use super::prune::{Pruned, prune};
use super::session::Session;
use crate::error::{Error, Result};
use crate::search::Invalid;
use crate::stats::{self, Comparison, Side, median};
use crate::text::count;
use crate::toolchain::{Build, Product};

const MOST_FINALISTS: usize = 6;
/// A finalist was this close to the leader in the search, beyond what noise explains.
const LEADER_MARGIN: f64 = 1.02;
/// And this close to the baseline, which was timed before compilers filled the machine.
const BASELINE_MARGIN: f64 = 1.25;
/// When every finalist fails on being run again, the next best get their turn, this often.
const MOST_HEATS: usize = 3;

/// The winner among `contenders`, which are sorted best first, and its comparison with the
/// baseline. There is none if nothing came near the baseline, or nothing passed again.
pub(super) fn confirm(
    session: &Session<'_>,
    baseline: &Baseline,
    contenders: &[Contender],
) -> Result<Option<(Pruned, Comparison)>> {
    let cancel = &session.settings.cancel;
    let noise = stats::noise(contenders.iter().map(|contender| &contender.scores[..]));
    let baseline_ms =
        contenders.iter().find(|contender| contender.is_baseline).map_or(f64::NAN, Contender::score);
    let mut waiting: Vec<&Contender> = contenders.iter().filter(|contender| !contender.is_baseline).collect();

    for _ in 0..MOST_HEATS {
        let limit = waiting
            .first()
            .map_or(0.0, |leader| leader.score() * LEADER_MARGIN)
            .min(baseline_ms * BASELINE_MARGIN)
            * (3.0 * noise).exp();
        let close = waiting.partition_point(|contender| contender.score() <= limit).min(MOST_FINALISTS);
        let builds = session
            .build_all(waiting.drain(..close).map(|finalist| &finalist.controls[..]), Product::Program)?;
        let builds: Vec<Arc<Build>> =
            builds.into_iter().filter_map(|build| unless_failed(session, build)).map(Arc::new).collect();

        if builds.len() > 1 {
            session.note(format!("Racing {}", count(builds.len(), "finalist")));
        }
        let time = |index: usize| {
            Ok::<_, Error>(unless_failed(session, session.time(&builds[index], baseline, cancel)?))
        };
        let order = session.on_gpu(0, cancel, || stats::race(builds.len(), time))?;
        let noise = noise.max(stats::noise(order.iter().map(|runner| &runner.times_ms[..])));
        for runner in order {
            let winner = prune(session, baseline, Arc::clone(&builds[runner.index]), noise)?;
            if winner.build.fingerprint == baseline.build.fingerprint {
                return Ok(None);
            }
            let pairs = stats::pairs_needed(baseline_ms / median(&runner.times_ms), noise);
            session.note(format!(
                "Measuring the winner against the baseline, in {pairs} interleaved pairs of runs"
            ));
            if let Some(comparison) =
                unless_failed(session, compare(session, baseline, &winner.build, pairs)?)
            {
                return Ok(Some((winner, comparison)));
            }
        }
    }
    Ok(None)
}

/// Times `build` against the baseline.
pub(super) fn compare(
    session: &Session<'_>,
    baseline: &Baseline,
    build: &Build,
    pairs: usize,
) -> Result<Result<Comparison, Invalid>> {
    let cancel = &session.settings.cancel;
    let step_ms = baseline.first_run.as_ref().map_or(0.0, |sample| sample.step_ms);
    let time = |side| match side {
        Side::Baseline => session.time_baseline(baseline).map_err(Err),
        Side::Challenger => session.time(build, baseline, cancel).map_err(Err)?.map_err(Ok),
    };
    session.on_gpu(0, cancel, || {
        stats::compare(pairs, step_ms, time)
            .map_or_else(|stop| stop.map(Err), |comparison| Ok(Ok(comparison)))
    })
}

fn unless_failed<T>(session: &Session<'_>, attempt: Result<T, Invalid>) -> Option<T> {
    attempt
        .inspect_err(|invalid| session.warn(format!("a finalist is dropped, because this time it {invalid}")))
        .ok()
}
