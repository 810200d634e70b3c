//! Code that beats the winner at one launch, and that only the agent can apply there.

use std::time::Duration;

use super::allowance::Allowance;
use super::run::{Scorer, side_by_side};
use crate::artifact::Guard;
use crate::capture::describe_shape;
use crate::compile::Fingerprint;
use crate::controls::Control;
use crate::measure::in_place::ChangedKernel;
use crate::ptx::kernel_name;
use crate::search::{Attempt, if_valid};
use crate::stats::ROUNDS;
use crate::worker::{TimedLaunch, VariantSearch};

/// It takes at least so many launches to show that other code leads the winner, and those have to fit the time of one step.
const LAUNCHES_TO_COMPARE: f64 = 2.0 * ROUNDS as f64;

/// A kernel, and the controls that it is built with.
type Rival = (Vec<Control>, ChangedKernel);

/// For each timed launch, the candidate that is proved faster there than the winner, whose `controls` these are, and then
/// the variants whose layout is proved faster than the better of those.
pub(super) fn rivals(
    scorer: &Scorer<'_>,
    controls: &[Control],
    doubted: &[Fingerprint],
) -> Attempt<Vec<Rival>> {
    let run = scorer.run;
    let timed =
        Vec::from_iter(scorer.opened.timed.iter().enumerate().filter(|(_, launch)| launch.weight > 0.0));
    let find = |&(place, launch): &(usize, &TimedLaunch)| {
        let others = || timed.iter().filter(|(other, it)| *other != place && it.mangled == launch.mangled);
        if Allowance::time(scorer)
            .is_some_and(|time| launch.ms * LAUNCHES_TO_COMPARE > 1e3 * time.as_secs_f64())
        {
            let (name, shape) = (kernel_name(&launch.mangled), describe_shape(&launch.shape));
            let note =
                format!("{name}{shape} takes too long to be tuned by itself within this --time-budget");
            run.has_variants.then(|| run.log.note(note));
            return Ok(Vec::new());
        }
        // Nothing tells launches of one shape apart.
        if others().any(|(_, it)| it.shape == launch.shape) {
            return Ok(Vec::new());
        }
        let mut candidate = None;
        if timed.len() > 1 {
            candidate = if_valid(other_candidate(scorer, place, controls, doubted))?.flatten();
        }
        if let Some((_, kernel)) = candidate.as_mut().filter(|_| others().next().is_some()) {
            kernel.winner.guard = Guard::OnlyShapes(vec![launch.shape]);
        }
        let best = candidate.as_ref().map_or(controls, |(list, _)| list);
        let mut variants = if_valid(variants(scorer, place, best))?.unwrap_or_default();
        variants.retain(|(_, kernel)| !doubted.contains(&kernel.code));
        // One for all shapes still serves the launches that no variant does.
        candidate.take_if(|(_, kernel)| variants.iter().any(|it| it.1.winner.guard == kernel.winner.guard));
        Attempt::Ok(candidate.into_iter().chain(variants).collect())
    };
    let mut rivals = Vec::<Rival>::new();
    for rival in side_by_side(&timed, find).into_iter().collect::<Attempt<Vec<_>>>()?.concat() {
        // Launches of several workloads may stand for one shape, whose gain must count once.
        let winner = &rival.1.winner;
        let is_for_it =
            |(_, it): &Rival| it.winner.is_for_same_kernel(winner) && it.winner.guard == winner.guard;
        if winner.guard.is_general() || !rivals.iter().any(is_for_it) {
            rivals.push(rival);
        }
    }
    Ok(rivals)
}

fn other_candidate(
    scorer: &Scorer<'_>,
    launch: usize,
    controls: &[Control],
    doubted: &[Fingerprint],
) -> Attempt<Option<Rival>> {
    let (lead, cancel, method) = (scorer.run.lead(), scorer.run.cancel, || scorer.method.clone());
    let Some(rival) = lead.rival_at(method(), launch, controls.into(), doubted.into(), cancel)? else {
        return Ok(None);
    };
    let against = lead.compare_at(method(), launch, [controls.into(), rival.clone()], cancel)?;
    if !against.proves_lead() {
        return Ok(None);
    }
    Ok(lead
        .changes(method(), rival.clone(), Some(launch), cancel)?
        .kernels
        .pop()
        .map(|kernel| (rival, kernel)))
}

fn variants(scorer: &Scorer<'_>, launch: usize, controls: &[Control]) -> Attempt<Vec<Rival>> {
    let (run, time) = (scorer.run, Allowance::time(scorer).unwrap_or(Duration::MAX));
    if !run.has_variants {
        return Ok(Vec::new());
    }
    let search = VariantSearch { time, has_program: scorer.has_program() };
    let kernels =
        run.lead().variants_at(scorer.method.clone(), launch, controls.into(), search, run.cancel)?;
    Ok(kernels.into_iter().map(|kernel| (controls.into(), kernel)).collect())
}
