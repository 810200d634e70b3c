//! The trade-offs of a run with several goals.
//!
//! The search's times are too hopeful to report, so each program on its front is measured afresh
//! against the baseline, and the front is drawn again from that.

use std::path::PathBuf;
use std::sync::Arc;

use super::objective::Contender;
use super::prune::without_inert;
use super::session::Session;
use super::stopwatch::Stopwatch;
use crate::compile::{Build, Figures};
use crate::controls::Blob;
use crate::error::Result;
use crate::measure::Goal;
use crate::search::{Invalid, front};
use crate::stats::Comparison;
use crate::text::count;

/// A longer front is thinned to this many, if each has to be timed.
const MOST_TIMED: usize = 8;

/// One program on the Pareto front of a run with several [goals](crate::Tuner::goals).
#[derive(Clone, Debug)]
pub struct TradeOff {
    pub(crate) blob: Blob,
    pub(crate) scores: Vec<f64>,
    pub(crate) figures: Figures,
    /// None for the baseline, and in an untimed run.
    pub(crate) comparison: Option<Comparison>,
    pub(crate) is_checked: bool,
    pub(crate) path: PathBuf,
}

impl TradeOff {
    /// The controls that give it.
    pub fn blob(&self) -> &Blob {
        &self.blob
    }

    /// Its time in milliseconds first, if that is a goal, and then its figure for each other goal.
    pub fn scores(&self) -> &[f64] {
        &self.scores
    }
}

/// A program that may be on the front.
pub(super) struct Rival {
    pub build: Arc<Build>,
    pub comparison: Option<Comparison>,
    /// Whether comparison in place vouches for it.
    pub is_verified: bool,
}

/// The front of `contenders`, each as `prove` finds it. That is told by what factor the search saw it
/// differ from the baseline, either way.
pub(super) fn measure(
    session: &Session<'_>,
    watch: &dyn Stopwatch,
    contenders: &[Contender],
    mut prove: impl FnMut(Arc<Build>, f64) -> Result<Result<Rival, Invalid>>,
) -> Result<Vec<Rival>> {
    let goals = session.goals();
    if goals.len() == 1 {
        return Ok(Vec::new());
    }
    let costs = |contender: &Contender| Goal::scores(&goals, contender.score(), contender.figures);
    let mut members = front(contenders.iter().map(|contender| (costs(contender), contender)));
    members.retain(|member| !member.is_base);
    if session.is_timed() && members.len() > MOST_TIMED {
        members =
            (0..MOST_TIMED).map(|step| members[step * (members.len() - 1) / (MOST_TIMED - 1)]).collect();
    }
    if session.is_timed() && !members.is_empty() {
        session
            .note(format!("Measuring {} of the front against the baseline", count(members.len(), "program")));
    }
    let baseline = contenders.iter().find(|contender| contender.is_base).map_or(f64::NAN, Contender::score);
    let lists: Vec<_> = members.iter().map(|member| member.controls.clone()).collect();
    let mut rivals = Vec::new();
    for (member, build) in members.iter().zip(watch.build_all(&lists, &session.settings.cancel)?) {
        let speedup = baseline / member.score();
        let rival = match build {
            Ok(build) => {
                prove(without_inert(session, watch, Arc::new(build))?, speedup.max(speedup.recip()))?
            }
            Err(invalid) => Err(invalid),
        };
        let warn = |invalid: &Invalid| {
            session.warn(format!("a program is dropped from the front, because this time it {invalid}"))
        };
        rivals.extend(rival.inspect_err(warn));
    }
    Ok(rivals)
}

/// The rivals that are on the front. A time that was not shown to differ from the baseline's counts as
/// the baseline's, and of equals the first is kept.
pub(super) fn settle(goals: &[Goal], rivals: Vec<Rival>) -> Vec<Rival> {
    let is_shown = |comparison: &&Comparison| comparison.proves_gain() || comparison.proves_loss();
    let time = |rival: &Rival| {
        rival.comparison.as_ref().filter(is_shown).map_or(1.0, |shown| shown.speedup().recip())
    };
    front(rivals.into_iter().map(|rival| (Goal::scores(goals, time(&rival), rival.build.figures), rival)))
}
