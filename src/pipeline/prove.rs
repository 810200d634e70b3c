//! Holding a candidate to its claim in the real program.

use super::macros::changing_surroundings;
use super::run::Scorer;
use crate::compile::BuildInfo;
use crate::controls::Control;
use crate::measure::in_place::InPlaceSummary;
use crate::measure::workloads;
use crate::search::{Attempt, Invalid};
use crate::stats::{self, Comparison};
use crate::worker::Method;

/// A real program, and what has been shown of it.
pub(super) struct Proof {
    pub build: BuildInfo,
    /// With the baseline. The baseline itself has none, and nor has anything in an untimed run.
    pub comparison: Option<Comparison>,
    pub in_place: Option<InPlaceSummary>,
    /// One that the baseline prints and it does not, which leaves it unverified.
    pub lost_line: Option<String>,
}

impl Proof {
    pub fn is_verified(&self) -> bool {
        self.in_place.as_ref().is_some_and(InPlaceSummary::is_verified)
    }
}

/// `compare` gives the build's comparison by the scorer's own method. Where that does not run the real program, the
/// program is expected to differ from the baseline by `factor`.
pub(super) fn prove(
    scorer: &Scorer<'_>,
    build: BuildInfo,
    factor: f64,
    compare: impl FnOnce(&BuildInfo) -> Attempt<Comparison>,
) -> Attempt<Proof> {
    if let Method::InPlace(base) = &scorer.method {
        return in_program(scorer, base, &build.controls, factor, || compare(&build));
    }
    let comparison = scorer.run.is_timed().then(|| compare(&build)).transpose()?;
    comparison.iter().try_for_each(|comparison| check_workloads(scorer, comparison))?;
    Ok(Proof { build, comparison, in_place: scorer.opened.summary.clone(), lost_line: None })
}

/// One that is slower on the whole says so itself. One that hides a loss in its mean does not.
fn check_workloads(scorer: &Scorer<'_>, comparison: &Comparison) -> Result<(), Invalid> {
    if comparison.proves_loss() { Ok(()) } else { workloads::check(&scorer.opened.workloads, comparison) }
}

/// Builds it for real, verifies that, and measures it against the program as written. One that does not end has only
/// its comparison `in_place`.
fn in_program(
    scorer: &Scorer<'_>,
    base: &[Control],
    controls: &[Control],
    factor: f64,
    in_place: impl FnOnce() -> Attempt<Comparison>,
) -> Attempt<Proof> {
    let (run, whole) = (scorer.run, scorer.run.whole());
    let macros: Vec<Control> = controls.iter().filter(|control| control.is_macro()).cloned().collect();
    if macros != base
        && let Some(why) = changing_surroundings(run, base, &[macros])?
    {
        return Err(Invalid::NoScore(format!("{why}, so it needs --timing whole")).into());
    }
    let build = whole.compile(controls)?;
    let mut summary = run.lead().verify(scorer.method.clone(), controls.into(), run.cancel)?;
    if run.baseline.is_endless {
        let comparison = in_place()?;
        check_workloads(scorer, &comparison)?;
        return Ok(Proof { build, comparison: Some(comparison), in_place: Some(summary), lost_line: None });
    }
    let pairs = stats::pairs_needed(factor, stats::noise([&whole.measure_base(whole.opened.most_runs)?[..]]));
    run.log.note(format!(
        "Measuring the whole program against the baseline, in {pairs} interleaved pairs of runs"
    ));
    let comparison = whole.compare(&build, pairs)?;
    check_workloads(&whole, &comparison)?;

    // Where nothing else checks the program as a whole, its output does.
    let mut lost_line = None;
    if !run.baseline.has_verdict && summary.tolerances.overall().is_none() {
        lost_line = run.lead().lost_line(scorer.method.clone(), controls.into(), run.cancel)?;
        summary.unverified.take_if(|_| lost_line.is_some());
    }
    Ok(Proof { build, comparison: Some(comparison), in_place: Some(summary), lost_line })
}
