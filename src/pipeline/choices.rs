//! Run-time choices in a command. It has no build, so they are settled by whole runs before it is captured.

use super::confirm::Finding;
use super::prune::Pruned;
use super::run::{Chosen, Run};
use super::search_spec::DEFAULT_BUDGET;
use super::{Shortfall, Timing, Verdict};
use crate::compile::{BuildInfo, ControlSpace};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::input::RunSpec;
use crate::log::Log;
use crate::measure::in_place::InPlaceSummary;
use crate::measure::{LocalCommand, failed_again};
use crate::search::{Candidate, Evaluation, Failure, Failures, if_valid};
use crate::stats::{self, Side};
use crate::sys::cancel::CancelToken;
use crate::text::list;

/// So many of the best are run again, since one run can be lucky.
const MOST_FINALISTS: usize = 3;
const PAIRS: usize = 10;

/// Puts the best values in the command of `spec`, if that has any choices.
pub(crate) fn choose<'a>(
    spec: &mut RunSpec,
    log: &Log<'a>,
    cancel: &CancelToken,
) -> Result<Option<Chosen<'a>>> {
    let choices = spec.choices();
    if choices.baseline().is_empty() || spec.is_resumed {
        return Ok(None);
    } else if let Some(other) = spec.macros.0.parameters().iter().find(|it| !choices.has(&it.name)) {
        let error = Error::input(format!(
            "the command has no {{{0}}}, and no build that {0} could be a macro of",
            other.name
        ));
        return Err(error.note("put it in the command, or use --build and --run"));
    }
    let space = ControlSpace::of_parameters(std::mem::take(&mut spec.macros.0), &choices)?;
    spec.check_for_command()?;
    log.note(format!("Running the command with {}, which is the baseline", list(choices.baseline())));
    let baseline = LocalCommand::learn(
        choices.fill_all(&spec.command, &[]),
        spec.run_timeout(),
        spec.rules()?,
        log,
        cancel,
    )?;
    if !baseline.rules.has_verdict() && !spec.no_check {
        let error = Error::input(
            "other arguments launch other work, so only the command can check them, and it prints no verdict",
        );
        return Err(
            error.note("if it reports success in other words, use --pass-regex; to go without, --no-check")
        );
    }
    let time =
        |controls: &[Control]| Ok(baseline.time(&choices.fill_all(&spec.command, controls), &[], cancel)?.ms);

    log.note("Trying its choices by whole runs, which only the command itself checks");
    let budget = spec.time_budget.map_or(DEFAULT_BUDGET, |budget| budget / 2);
    let search = space.search().generations(usize::MAX).time_budget(budget).workers(1);
    let objective = |it: &Candidate| {
        time(space.blob(it.config()).controls()).map_or_else(Evaluation::failed, Evaluation::from)
    };
    let result =
        search.seed(spec.seed).strategy(spec.strategy).cancel_token(cancel.clone()).run(&objective)?;
    cancel.check()?;
    Failures::group(result.trials()).iter().for_each(|failures| log.warn(failures.to_string()));

    let mut scored = Vec::from_iter(
        result
            .trials()
            .iter()
            .filter_map(|trial| Some((trial.invalid().is_none().then(|| trial.score())?, trial.config()))),
    );
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut finalists = indexmap::IndexMap::from([(list(choices.baseline()), choices.baseline().to_vec())]);
    for (_, config) in scored.into_iter().take(MOST_FINALISTS) {
        let controls = space.blob(config).controls().to_vec();
        finalists.insert(list(&controls), controls);
    }
    let order = stats::race(finalists.len(), |left| {
        left.iter().map(|it| if_valid(time(&finalists[*it]))).collect::<Result<_>>()
    })?;
    let controls = finalists[order.first().map_or(0, |best| best.index)].clone();
    log.note(format!("Going on with {}", list(&controls)));
    let filled = choices.fill_all(&spec.command, &controls);
    let with_braces = std::mem::replace(&mut spec.command, filled);
    spec.time_budget = spec.time_budget.map(|budget| budget / 2);
    Ok(Some(Chosen { controls, baseline, with_braces }))
}

/// `found` is for the command with the chosen values. Any claim is then of those and its winners together, against the baseline.
pub(super) fn against_baseline(run: &Run<'_>, found: Finding) -> Result<Finding> {
    let is_new = |chosen: &&Chosen<'_>| {
        run.command.is_some_and(|it| it.command.words != chosen.baseline.command.words)
    };
    let Some((Chosen { controls, baseline, .. }, command)) = run.chosen.filter(is_new).zip(run.command)
    else {
        return Ok(found);
    };
    run.log.note(format!(
        "Measuring the whole command against the baseline, in {PAIRS} interleaved pairs of runs"
    ));
    let time = |side| match side {
        Side::Baseline => Ok(baseline
            .time(&baseline.command.words, &[], run.cancel)
            .map_err(|it| it.fatal(failed_again))?
            .ms),
        Side::Challenger => {
            Ok::<_, Failure>(baseline.time(&command.command.words, &found.winners, run.cancel)?.ms)
        }
    };
    let failed =
        |it| Error::failed(format!("with {}, the command passed at first, and then it {it}", list(controls)));
    let comparison = stats::compare(PAIRS, baseline.step_ms, time).map_err(|it| it.fatal(failed))?;

    // What was compared at the launches had the choices on both sides, so it says nothing of them.
    let is_total = !baseline.rules.has_timer();
    let summary = |it| InPlaceSummary {
        unverified: None,
        unresolved: None,
        comparison: None,
        is_of_capture: false,
        is_of_some_shapes: false,
        is_total,
        ..it
    };
    let (in_place, timing) = (found.in_place.map(summary), Timing::Compared(comparison.clone()));
    if !comparison.proves_gain() {
        let in_place = in_place.map(|it| InPlaceSummary { rows: Vec::new(), swapped: None, ..it });
        let winner = Pruned::unweighed(run.baseline.whole.base.clone());
        return Ok(Finding {
            shortfall: Some(Shortfall::of(comparison, is_total)),
            ..Finding::new(Verdict::NoGain, winner, timing, in_place)
        });
    }
    let build = BuildInfo {
        controls: [&controls[..], &found.winner.build.controls].concat(),
        ..found.winner.build.clone()
    };
    Ok(Finding {
        winners: found.winners,
        ..Finding::new(Verdict::Improved, found.winner.with_build(build), timing, in_place)
    })
}
