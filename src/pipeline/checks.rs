//! Checking the kernels that a winner changes at the launches of the real program, or else at those of its capture.

use std::collections::HashSet;

use super::evidence::Evidence;
use super::rivals::rivals;
use super::run::Scorer;
use crate::artifact::{Sharing, Winner};
use crate::compile::Fingerprint;
use crate::controls::Control;
use crate::measure::in_place::{ChangedKernel, Checked, Shadowed};
use crate::search::{Attempt, Invalid};
use crate::stats::Comparison;
use crate::text::count;
use crate::worker::TimedLaunch;

/// Where the copy of a variable before each launch could not be timed, a launch has to gain this much for each.
const COPY_MS: f64 = 0.01;

/// The code that must not be in a winner: it has failed, or nothing can vouch for it.
#[derive(Default)]
pub(super) struct Doubted(pub Vec<Fingerprint>);

pub(super) struct Checks {
    pub evidence: Evidence,
    /// None if there is no program.
    pub run: Option<Shadowed>,
    /// The names of changed kernels that are never launched.
    pub unlaunched: Vec<String>,
}

/// `with_rivals`, each launch is also offered the code that does best at it alone.
pub(super) fn check(
    scorer: &Scorer<'_>,
    controls: &[Control],
    with_rivals: bool,
    doubted: &mut Doubted,
) -> Attempt<Checks> {
    let (run, method) = (scorer.run, &scorer.method);
    let mut changes = run.lead().changes(method.clone(), controls.into(), None, run.cancel)?;
    changes.kernels.retain(|kernel| !kernel.is_twin || !doubted.0.contains(&kernel.code));
    let own = changes.kernels.partition_point(|kernel| !kernel.is_twin);
    let mut lists = vec![controls.to_vec(); changes.kernels.len()];
    if let Some(kernel) = changes.kernels.iter().find(|kernel| doubted.0.contains(&kernel.code)) {
        return Err(Invalid::WrongResult(format!(
            "it has the code for {} that failed before",
            kernel.winner.name()
        ))
        .into());
    }
    for (list, kernel) in if with_rivals { rivals(scorer, controls, &doubted.0)? } else { Vec::new() } {
        lists.push(list);
        changes.kernels.push(kernel);
    }

    let mut shadowed = loop {
        let is_idle = changes.kernels.is_empty() && controls == scorer.opened.base.controls;
        if !scorer.has_program() || is_idle {
            break None;
        }
        run.log.note(format!(
            "Running the program, to check {} at its launches",
            count(
                HashSet::<&String>::from_iter(changes.kernels.iter().map(|it| &it.winner.kernel)).len(),
                "changed kernel"
            )
        ));
        run.lead().rest(run.cancel)?;
        let shadowed = match run.command {
            Some(command) => command.shadow(&changes, run.spec.proof(), run.cancel)?,
            None => run.lead().shadow(method.clone(), changes.clone(), run.cancel)?,
        };
        let Some((kernel, fault)) = shadowed.fault else { break Some(shadowed) };
        doubted.0.push(changes.kernels[kernel].code);
        // A variant's fault need not be that of its controls.
        let winner = &changes.kernels[kernel].winner;
        run.refuted.lock().extend(winner.variant.is_none().then(|| winner.controls.clone()));
        if kernel < own {
            return Err(fault.into());
        }
        run.unless_dropped::<()>("a winner that only tune exec would apply is dropped", Err(fault.into()))?;
        // Variants that come from one layout would each fail in a run of their own.
        let failed = winner.clone();
        let is_alike = |other: &Winner| {
            let layouts = other.variant.as_ref().zip(failed.variant.as_ref());
            other.is_for_same_kernel(&failed) && layouts.is_some_and(|(a, b)| a.changes == b.changes)
        };
        for place in (own..changes.kernels.len()).rev() {
            if place == kernel || is_alike(&changes.kernels[place].winner) {
                lists.remove(place);
                doubted.0.push(changes.kernels.remove(place).code);
            }
        }
    };

    let (mut checked, mut totals_ms) = shadowed
        .as_mut()
        .map(|it| (std::mem::take(&mut it.checked), it.totals_ms.clone()))
        .unwrap_or_default();
    for (place, (kernel, list)) in changes.kernels.iter().zip(&lists).enumerate() {
        time_the_rest(scorer, (place, kernel), list, &mut checked)?;
    }
    let mut known_share = 1.0;
    if shadowed.is_none() {
        totals_ms = scorer.measure_base(1)?;
        known_share = scorer
            .opened
            .summary
            .iter()
            .flat_map(|it| &it.kernels)
            .filter(|it| it.tuned)
            .map(|it| it.share)
            .sum();
    }
    let evidence = Evidence { kernels: changes.kernels, own, checked, totals_ms, known_share };
    Ok(Checks { evidence, run: shadowed, unlaunched: changes.unlaunched })
}

/// Has replay time the launches of a kernel that were not timed in the program.
fn time_the_rest(
    scorer: &Scorer<'_>,
    (place, kernel): (usize, &ChangedKernel),
    controls: &[Control],
    checked: &mut Vec<Checked>,
) -> Attempt<()> {
    let (run, is_unseen) = (scorer.run, checked.iter().all(|row| row.kernel != place));
    let untimed = Vec::from_iter(checked.iter().map(|row| row.comparison.is_none()));
    for &launch in &kernel.scored {
        let TimedLaunch { shape, weight, workload, .. } = scorer.opened.timed[launch];
        let is_it = |row: &Checked| {
            (row.kernel, row.workload) == (place, workload) && row.may_have(|it| *it == shape)
        };
        let row = checked.iter().zip(&untimed).position(|(row, is_untimed)| is_it(row) && *is_untimed);
        if !kernel.winner.guard.admits(&shape) || row.is_none() && !is_unseen {
            continue;
        }
        let lists = [scorer.opened.base.controls.clone(), controls.into()];
        let compare = || run.lead().compare_at(scorer.method.clone(), launch, lists, run.cancel);
        let comparison: Comparison = kernel.comparison.clone().map_or_else(compare, Ok)?;
        let copies = kernel
            .winner
            .code
            .iter()
            .flat_map(|code| &code.variables)
            .filter(|it| it.sharing == Sharing::Copy)
            .count();
        let swapped = Some(comparison.clone())
            .filter(|it| copies == 0 || it.baseline() - it.challenger() > COPY_MS * copies as f64);
        let new = Checked {
            kernel: place,
            workload,
            shape: Some(shape),
            total_ms: weight * comparison.baseline(),
            ..Checked::default()
        };
        checked.extend(row.is_none().then_some(new));
        let row = row.unwrap_or(checked.len() - 1);
        // A row of many shapes gets the least gain among them.
        if checked[row].comparison.as_ref().is_none_or(|other| comparison.speedup() < other.speedup()) {
            (checked[row].comparison, checked[row].swapped) = (Some(comparison), swapped);
        }
    }
    Ok(())
}
