//! The end of a run: saving its winner, or else the best so far.

use std::path::Path;

use super::confirm::Finding;
use super::level::Level;
use super::outcome::SearchSummary;
use super::prove::Proof;
use super::prune::Pruned;
use super::run::Run;
use super::run_store::RunStore;
use super::search::{Leader, Searches};
use super::{Outcome, Timing, TradeOff, Verdict, commands, front};
use crate::artifact::Blob;
use crate::artifact::run_folder::Saved;
use crate::controls::{Choices, Control};
use crate::error::{Error, ErrorKind, Result};
use crate::input::Energy;
use crate::measure::Goal;
use crate::search::Failures;
use crate::stats::Comparison;

/// The best so far of a run that did not end.
const UNCONFIRMED: &str = "unconfirmed_config.bin";

pub(super) fn save(
    run: &Run<'_>,
    found: Result<Finding>,
    searches: &Searches,
    on_failure: fn(&Path, &Error),
) -> Result<Outcome> {
    let store = &searches.store;
    let (saved, outcome) = match (found.and_then(|finding| conclude(run, finding, store)), &searches.leader) {
        (Ok(outcome), _) => (store.save_winner(&outcome.blob, &run.refuted.lock(), &run.log)?, outcome),
        (Err(error), Some(leader)) if error.kind() == ErrorKind::Interrupted => {
            let outcome = unconfirmed(run, leader);
            (Saved { path: store.save_aside(UNCONFIRMED, &outcome.blob)?, earlier: None }, outcome)
        }
        (Err(mut error), leader) => {
            if let Some(leader) = leader.as_ref().filter(|leader| !leader.contender.controls.is_empty())
                && let Ok(path) = store.save_aside(UNCONFIRMED, &unconfirmed(run, leader).blob)
            {
                error = error.note(format!("the best so far, unconfirmed, is in {}", path.display()));
            }
            searches.first_start.inspect(|_| on_failure(store.run_dir(), &error));
            return Err(error);
        }
    };
    saved.warning().into_iter().for_each(|warning| run.log.warn(warning));
    let Saved { path, earlier } = saved;
    let commands = run.command.into_iter().chain(run.chosen.map(|chosen| &chosen.baseline));
    let here = commands
        .map(|it| it.command.starts.totals())
        .reduce(|a, b| (a.0 + b.0, a.1 + b.1))
        .unwrap_or_default();
    let search = SearchSummary {
        earlier_config: earlier,
        trials: searches.trials.len(),
        distinct: searches.distinct,
        program_starts: run
            .lead()
            .program_starts(run.cancel)
            .ok()
            .map(|there| (there.0 + here.0, there.1 + here.1)),
        first_build: run.baseline.whole.base.duration,
        failures: Failures::group(&searches.trials),
        duration: searches.duration,
        setup: searches.first_start.unwrap_or(run.start) - run.start,
        total: run.start.elapsed() + searches.earlier,
        warnings: Vec::new(),
        tune_command: run.spec.command_line.clone(),
        seed: run.spec.seed,
        run_dir: store.run_dir().into(),
        replay_command: commands::replay(run, &path),
        build_command: commands::build(run, &path, outcome.blob.controls()),
        export_command: commands::export(run, &path),
        exec_command: if outcome.blob.winners().is_empty() {
            String::new()
        } else {
            commands::exec(run, &path, outcome.blob.controls())
        },
        run_command: commands::with_choices(run, outcome.blob.controls()),
    };
    Ok(Outcome { config_path: Some(path), search: Some(search), ..outcome })
}

fn conclude(run: &Run<'_>, finding: Finding, store: &RunStore) -> Result<Outcome> {
    let gain = finding.gain().cloned();
    let Finding { verdict, winner, timing, energy, shortfall, in_place, rivals, winners } = finding;
    // After the last build: an edit would have set a new program against the old baseline.
    let (origin, files) = (&run.input.origin, run.lead().finish(run.cancel)?);
    if let Some((_, file)) = files.iter().zip(&origin.files).find(|(now, then)| now != then) {
        let fault = format!("{} changed during the search, so its trials cannot be compared", file.path);
        return Err(Error::failed(fault).note("tune again"));
    }
    for (kernel, before, threads) in winner.build.smaller_blocks_than(&run.baseline.whole.base) {
        run.log.warn(format!("the kernel {kernel} can now launch with at most {threads} threads a block, where it could with {before}"));
    }
    let outcome = Outcome::new(verdict, timing, origin.clone(), &run.baseline);
    let own = Proof {
        build: winner.build.clone(),
        comparison: gain,
        in_place: in_place.clone(),
        ..Proof::default()
    };
    // Only winners let a command run with its controls.
    let controls = &winner.build.controls;
    let has_run_as_chosen = run.chosen.is_some()
        && controls.iter().any(Control::changes_command)
        && (!winners.is_empty() || controls.iter().all(Control::is_choice));
    Ok(Outcome {
        blob: with_every_choice(run, &winner).blob(origin).with_winners(winners),
        times_kernels: outcome.times_kernels && run.command.is_none()
            || in_place.as_ref().is_some_and(|it| it.is_total),
        best_figures: Some(winner.build.figures),
        is_checked: outcome.is_checked
            || own.is_verified() && !run.spec.no_check
            || has_run_as_chosen && run.has_verdict(),
        // With energy, the winner is among the rivals, which have had that measured.
        front: save_front(
            run,
            &outcome,
            run.spec.energy.is_none().then_some(own).into_iter().chain(rivals).collect(),
            store,
        )?,
        in_place,
        shortfall,
        energy,
        ..outcome
    })
}

/// Those that keep the baseline's value too, or a replay could not fill their braces.
fn with_every_choice(run: &Run<'_>, winner: &Pruned) -> Pruned {
    let all = run.chosen.map_or_else(|| run.spec.choices(), |chosen| Choices::before(&chosen.controls));
    let (mut winner, set) = (winner.clone(), Choices::before(&winner.build.controls));
    winner.build.controls.extend(all.baseline().iter().filter(|it| !set.has(&it.name())).cloned());
    winner
}

fn save_front(
    run: &Run<'_>,
    outcome: &Outcome,
    rivals: Vec<Proof>,
    store: &RunStore,
) -> Result<Vec<TradeOff>> {
    let (goals, base) = (run.goals(), &run.baseline.whole.base);
    let as_written = Proof { build: base.clone(), ..Proof::default() };
    let baseline_joules = rivals.iter().find_map(|it| it.energy.as_ref()).map(Comparison::baseline);
    let save = |(proof, number): (Proof, usize)| {
        let is_verified = proof.is_verified() || proof.build.controls == base.controls;
        let time = proof.comparison.as_ref().map(Comparison::challenger).or(outcome.baseline_ms());
        let (figures, blob) = (
            proof.build.figures,
            with_every_choice(run, &Pruned::unweighed(proof.build)).blob(&run.input.origin),
        );
        let mut scores = Goal::scores(&goals, time.unwrap_or(f64::NAN), figures);
        let joules = proof.energy.as_ref().map(Comparison::challenger).or(baseline_joules);
        scores.extend(run.spec.energy.map(|_| joules.unwrap_or(f64::NAN)));
        Ok(TradeOff {
            path: store.save_aside(&format!("front_{number}_config.bin"), &blob)?,
            scores,
            energy: proof.energy,
            is_checked: outcome.is_checked || is_verified && !run.spec.no_check,
            blob,
            figures,
            comparison: proof.comparison,
        })
    };
    let all = [as_written]
        .into_iter()
        .chain(rivals)
        .filter(|_| goals.len() > 1 || run.spec.energy == Some(Energy::WithTime));
    front::settle(&goals, all.collect()).into_iter().zip(1..).map(save).collect()
}

fn unconfirmed(run: &Run<'_>, Leader { contender, baseline_score, level }: &Leader) -> Outcome {
    let times = Timing::Unconfirmed { baseline_ms: *baseline_score, best_ms: contender.score() };
    let timing = if run.is_timed() { times } else { Timing::None };
    let outcome = Outcome::new(Verdict::Interrupted, timing, run.input.origin.clone(), &run.baseline);
    Outcome {
        blob: Blob::new(contender.controls.clone(), Some(run.input.origin.clone())),
        best_figures: Some(contender.figures),
        times_kernels: outcome.times_kernels || *level == Level::InPlace,
        ..outcome
    }
}
