//! The trade-offs of a run with several goals.
//!
//! The search's times are too hopeful to report, so each program on its front is measured afresh
//! against the baseline, and the front is drawn again from that.

use super::checks::Doubted;
use super::energy;
use super::objective::Contender;
use super::prove::{Proof, prove};
use super::prune::without_inert;
use super::run::Scorer;
use crate::error::Result;
use crate::measure::Goal;
use crate::search::front;
use crate::stats::{self, Comparison};
use crate::text::count;

/// A longer front is thinned to this many, if each has to be timed.
const MOST_TIMED: usize = 8;

/// The front of `contenders`, each as it proves to be.
pub(super) fn measure(scorer: &Scorer<'_>, contenders: &[Contender]) -> Result<Vec<Proof>> {
    let (run, goals) = (scorer.run, scorer.run.goals());
    if !run.has_other_goal() {
        return Ok(Vec::new());
    }
    let costs = |contender: &Contender| Goal::scores(&goals, contender.score(), contender.figures);
    let mut members = match run.spec.energy {
        Some(_) => energy::finalists(contenders),
        None => front(contenders.iter().map(|contender| (costs(contender), contender))),
    };
    members.retain(|member| !member.is_base);
    if run.is_timed() && members.len() > MOST_TIMED {
        members =
            (0..MOST_TIMED).map(|step| members[step * (members.len() - 1) / (MOST_TIMED - 1)]).collect();
    }
    if run.is_timed() && !members.is_empty() {
        let programs = count(members.len(), "program");
        run.log.note(format!("Measuring {programs} of the front against the baseline"));
    }
    let baseline = contenders.iter().find(|contender| contender.is_base).map_or(f64::NAN, Contender::score);
    let noise = stats::noise(contenders.iter().map(|contender| &contender.scores[..]));
    let lists = Vec::from_iter(members.iter().map(|member| member.controls.clone()));
    let mut rivals = Vec::new();
    for (member, build) in members.iter().zip(scorer.compile_all(&lists)) {
        let factor = (baseline / member.score()).max(member.score() / baseline);
        let compare = |build: &_| scorer.compare(build, stats::pairs_needed(factor, noise));
        let proof = build.and_then(|build| {
            let build = scorer.confine(&without_inert(scorer, build)?, &[])?;
            let energy = run.spec.energy.map(|_| energy::compare(scorer, &build)).transpose()?;
            Ok(Proof { energy, ..prove(scorer, build, factor, compare, &mut Doubted::default())? })
        });
        rivals.extend(run.unless_dropped("a program is dropped from the front", proof)?);
    }
    Ok(rivals)
}

/// The rivals that are on the front. A time or an energy that was not shown to differ from the baseline's counts as
/// the baseline's, and of equals the first is kept.
pub(super) fn settle(goals: &[Goal], rivals: Vec<Proof>) -> Vec<Proof> {
    let is_shown = |comparison: &&Comparison| comparison.proves_gain() || comparison.proves_loss();
    let share =
        |it: &Option<Comparison>| it.as_ref().filter(is_shown).map_or(1.0, |shown| shown.speedup().recip());
    let costs = |rival: &Proof| {
        [Goal::scores(goals, share(&rival.comparison), rival.build.figures), vec![share(&rival.energy)]]
            .concat()
    };
    front(rivals.into_iter().map(|rival| (costs(&rival), rival)))
}
