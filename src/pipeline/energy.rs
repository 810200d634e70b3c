//! Finding the finalist that takes the least energy.
//!
//! The GPU's sensor is too slow to score every candidate. So the search goes by time, which is most of what decides energy,
//! and only its fastest programs are measured.

use super::checks::Doubted;
use super::confirm::Finding;
use super::objective::Contender;
use super::prove::prove;
use super::prune::{Pruned, without_inert};
use super::run::{DROPPED, Scorer};
use super::{Timing, Verdict};
use crate::compile::BuildInfo;
use crate::error::Result;
use crate::search::Attempt;
use crate::stats::{self, Comparison, Side};
use crate::text::count;

const MOST_FINALISTS: usize = 4;

/// `contenders` are sorted, the fastest first.
pub(super) fn finalists(contenders: &[Contender]) -> Vec<&Contender> {
    contenders.iter().filter(|it| !it.is_base).take(MOST_FINALISTS).collect()
}

fn joules(scorer: &Scorer<'_>, build: &BuildInfo) -> Attempt<f64> {
    scorer.run.lead().joules(scorer.method.clone(), build.controls.clone(), scorer.run.cancel)
}

/// Its "times" are joules.
pub(super) fn compare(scorer: &Scorer<'_>, build: &BuildInfo) -> Attempt<Comparison> {
    let pairs = stats::FEWEST_PAIRS;
    scorer
        .run
        .log
        .note(format!("Measuring energy against the baseline's, in {pairs} interleaved pairs of windows"));
    stats::compare(pairs, 0.0, |side| {
        joules(scorer, if side == Side::Baseline { &scorer.opened.base } else { build })
    })
}

/// The one that seems to take the least is measured afresh against the baseline, and then held to the same checks as any winner.
pub(super) fn race_and_prove(scorer: &Scorer<'_>, contenders: &[Contender]) -> Result<Finding> {
    let (run, mut racing) = (scorer.run, Vec::<(BuildInfo, f64)>::new());
    let lists = Vec::from_iter(finalists(contenders).iter().map(|it| it.controls.clone()));
    for build in scorer.compile_all(&lists) {
        let build = build.and_then(|build| scorer.confine(&without_inert(scorer, build)?, &[]));
        let is_new = |build: &BuildInfo| {
            racing
                .iter()
                .map(|it| &it.0)
                .chain([&scorer.opened.base])
                .all(|it| it.fingerprint != build.fingerprint)
        };
        let build = run.unless_dropped(DROPPED, build)?.filter(is_new);
        racing.extend(build.map(|build| (build, 0.0)));
    }
    if racing.len() > 1 {
        run.log.note(format!("Measuring the energy of {}", count(racing.len(), "finalist")));
        // There and back, which cancels the card's warming up.
        for place in (0..racing.len()).chain((0..racing.len()).rev()) {
            let (build, total) = &mut racing[place];
            *total += run.unless_dropped(DROPPED, joules(scorer, build))?.unwrap_or(f64::INFINITY);
        }
        racing.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    for (build, _) in racing.into_iter().filter(|(_, total)| total.is_finite()) {
        let Some(energy) = run.unless_dropped(DROPPED, compare(scorer, &build))? else { continue };
        if !energy.proves_gain() {
            return Ok(Finding { energy: Some(energy), ..Finding::as_written(scorer, None, None)? });
        }
        let in_time = |build: &_| scorer.compare(build, stats::FEWEST_PAIRS);
        let proof = prove(scorer, build, energy.speedup(), in_time, &mut Doubted::default());
        let Some(proof) = run.unless_dropped(DROPPED, proof)? else { continue };
        let timing = proof.comparison.map_or(Timing::None, Timing::Compared);
        let finding = Finding::new(Verdict::Improved, Pruned::unweighed(proof.build), timing, proof.in_place);
        return Ok(Finding { energy: Some(energy), winners: proof.winners, ..finding });
    }
    Finding::as_written(scorer, None, None)
}
