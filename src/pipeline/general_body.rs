//! Keeping a build from harming the launches that fail its guards.
//!
//! A specialised kernel's two bodies share their controls and their registers, and the search times only the specialised one.

use indexmap::IndexMap;

use super::allowance::Allowance;
use super::checks::Doubted;
use super::prune::Pruned;
use super::run::{DROPPED, Scorer};
use crate::controls::{Control, Setting};
use crate::error::Result;
use crate::ptx::{MissGuard, Registers, is_site_of};
use crate::search::{Invalid, if_valid};
use crate::stats::median;

/// The time of the general bodies over the baseline's, up to which they do no harm.
const HARMLESS: f64 = 1.02;
/// A build that does none is preferred if it has this share of the logarithm of the winner's speedup.
const GAIN_TO_KEEP: f64 = 0.9;
/// Each lets an SM hold more threads than the next does.
const CAPS: [i64; 4] = [32, 40, 48, 64];
const ROUNDS: usize = 3;

/// Some controls, and their scores over the baseline's: as they are, and with every guard failed.
struct Weighed {
    controls: Vec<Control>,
    passing: f64,
    failing: f64,
}

/// The `winner`, or a change of it if it harms its general bodies. Gives nothing if those cannot be made right.
pub(super) fn spare_general_bodies(
    scorer: &Scorer<'_>,
    winner: Pruned,
    offered: &[Control],
    allowance: Allowance,
    doubted: &mut Doubted,
) -> Result<Option<Pruned>> {
    let (run, controls) = (scorer.run, &winner.build.controls);
    // A command has no build, and the agent can check the facts about arguments.
    if run.command.is_some() || scorer.opened.timed.is_empty() || !controls.iter().any(Control::is_fact) {
        return Ok(Some(winner));
    }
    let own = weigh(scorer, vec![controls.clone()])?.remove(0);
    if own.as_ref().is_ok_and(|own| own.failing <= HARMLESS) {
        return Ok(Some(winner));
    }
    if own.is_err() {
        doubt_specialized(scorer, controls, doubted)?;
    }
    run.log.note("Trying to spare the launches that fail a guard");
    let mut lists = alternatives(&winner, offered);
    lists.truncate((allowance.builds.min(allowance.scores / ROUNDS) / 2).max(1));
    let others = weigh(scorer, lists)?.into_iter().flatten();
    if let Some(other) = best_harmless(others, own.as_ref().ok()) {
        let build = run.unless_dropped(DROPPED, scorer.compile(&other.controls))?;
        return Ok(build.map(Pruned::unweighed));
    }
    let own = run.unless_dropped("a finalist is dropped for its general body", own.map_err(Into::into))?;
    Ok(own.map(|own| Pruned { general_slowdown: Some(own.failing), ..winner }))
}

/// Keeps the specialised kernels of a build from coming back as winners for the agent.
fn doubt_specialized(scorer: &Scorer<'_>, controls: &[Control], doubted: &mut Doubted) -> Result<()> {
    let run = scorer.run;
    let changes = if_valid(run.lead().changes(scorer.method.clone(), controls.into(), None, run.cancel))?;
    for kernel in changes.unwrap_or_default().kernels {
        if kernel.winner.controls.iter().any(Control::is_fact) {
            doubted.0.push(kernel.code);
            run.refuted.lock().push(kernel.winner.controls);
        }
    }
    Ok(())
}

/// The winner with no facts, with only its facts and parameters, with each cap on the registers of its specialised kernels, and
/// without each other control, those that gain least first.
fn alternatives(winner: &Pruned, offered: &[Control]) -> Vec<Vec<Control>> {
    let controls = &winner.build.controls;
    let (bare, mut others): (Vec<_>, Vec<_>) =
        controls.iter().cloned().partition(|it| it.is_fact() || it.is_parameter());
    let capped = |most: i64| {
        let is_cap = |control: &&Control| {
            control.site().is_some_and(|(setting, site, value)| {
                (setting, value.as_i64()) == (Setting::Pass(&Registers), Some(most))
                    && controls
                        .iter()
                        .filter_map(Control::fact)
                        .any(|(instance, _)| is_site_of(instance, site))
            })
        };
        let all = controls.iter().chain(offered.iter().filter(is_cap));
        IndexMap::<_, _>::from_iter(all.map(|it| (it.name(), it.clone()))).into_values().collect()
    };
    let slowdown = |control: &Control| winner.slowdowns.get(&control.name()).copied().unwrap_or(1.0);
    others.sort_by(|a, b| slowdown(a).total_cmp(&slowdown(b)));
    let without = |dropped: &Control| controls.iter().filter(|it| *it != dropped).cloned().collect();
    let general = controls.iter().filter(|it| !it.is_fact()).cloned().collect();
    let mut lists = Vec::new();
    for list in [general, bare].into_iter().chain(CAPS.map(capped)).chain(others.iter().map(without)) {
        if list != *controls && !lists.contains(&list) {
            lists.push(list);
        }
    }
    lists
}

/// With no `winner`, whose general bodies are then wrong, any gain will do.
fn best_harmless(others: impl Iterator<Item = Weighed>, winner: Option<&Weighed>) -> Option<Weighed> {
    let slowest = winner.map_or(1.0 / HARMLESS, |winner| winner.passing.powf(GAIN_TO_KEEP));
    others
        .filter(|it| it.failing <= HARMLESS && it.passing <= slowest)
        .min_by(|a, b| a.passing.total_cmp(&b.passing))
}

fn weigh(scorer: &Scorer<'_>, lists: Vec<Vec<Control>>) -> Result<Vec<Result<Weighed, Invalid>>> {
    let pairs = lists.iter().flat_map(|list| [list.clone(), failing_every_guard(list)]);
    let all = Vec::from_iter([scorer.opened.base.controls.clone()].into_iter().chain(pairs));
    // This builds them side by side, and a failure comes back in place of its scores.
    scorer.compile_all(&all);
    let scores = scorer.run.lead().measure_in_turns(scorer.method.clone(), all, ROUNDS, scorer.run.cancel)?;
    let ratio =
        |place: usize| Ok::<_, Invalid>(median(&scores[place].clone()?) / median(&scores[0].clone()?));
    let weighed = |(place, controls): (usize, _)| {
        Ok(Weighed { controls, passing: ratio(2 * place + 1)?, failing: ratio(2 * place + 2)? })
    };
    Ok(lists.into_iter().enumerate().map(weighed).collect())
}

fn failing_every_guard(controls: &[Control]) -> Vec<Control> {
    let missing = controls.iter().filter_map(|control| {
        let (Control::Site { unit, .. }, (instance, _)) = (control, control.fact()?) else { return None };
        let (setting, site) = (Setting::Pass(&MissGuard), instance.into());
        Some((instance, Control::Site { setting, site, unit: unit.clone(), value: true.into() }))
    });
    controls.iter().cloned().chain(IndexMap::<_, _>::from_iter(missing).into_values()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile::BuildInfo;
    use crate::controls::Site;
    use crate::ptx::{Claim, Fact, Subject};
    use crate::target::Arch;

    #[test]
    fn a_harmless_build_is_taken_if_it_keeps_most_of_the_gain_or_the_winner_is_wrong() {
        let weighed = |(passing, failing)| Weighed { controls: Vec::new(), passing, failing };
        let chosen = |winner: Option<f64>| {
            let others = [(0.41, 1.1), (0.5, 0.9), (0.43, 1.01)].map(weighed).into_iter();
            best_harmless(others, winner.map(|it| weighed((it, 1.2))).as_ref()).map(|it| it.passing)
        };
        assert_eq!([Some(0.4), Some(0.3), None].map(chosen), [Some(0.43), None, Some(0.43)]);
        assert!(best_harmless([weighed((1.0, 1.0))].into_iter(), None).is_none());
    }

    #[test]
    fn macros_stay_and_each_specialised_kernel_fails_its_guard() {
        let claim = Claim::parse("b32 == 8").unwrap();
        let fact = |at| Control::assuming("k@0", None, Fact { subject: Subject::Argument(at, 0), claim });
        let option = |name: &str| Control::Option { name: name.into(), value: 1.into() };
        let kept = vec![fact(0), fact(1), Control::Macro { name: "N".into(), value: 1.into() }];
        let controls = [&kept[..], &[option("a"), option("b")]].concat();
        let mut winner = Pruned::unweighed(BuildInfo { controls, ..BuildInfo::default() });
        winner.slowdowns.insert("option:a".into(), 1.5);
        let cap = |kernel, most: i64| {
            Control::at(&Site::new(Setting::Pass(&Registers), kernel, Arch::DEFAULT), &most.into())
        };
        let lists = alternatives(&winner, &[cap("k", 40), cap("k", 80), cap("other", 32)]);
        let (a, b) = (|| option("a"), || option("b"));
        let expected = [vec![], vec![a(), b(), cap("k", 40)], vec![a()], vec![b()]];
        assert_eq!(lists[0], [kept[2].clone(), a(), b()]);
        assert_eq!(lists[1..], expected.map(|rest| [kept.clone(), rest].concat()));
        let added = Vec::from_iter(failing_every_guard(&kept)[3..].iter().map(Control::name));
        assert_eq!(added, ["miss-guard:k@0"]);
    }
}
