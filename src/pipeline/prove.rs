//! Holding a candidate to its claim in the real program.

use std::{panic, thread};

use indexmap::IndexSet;

use super::checks::{Checks, Doubted, check};
use super::evidence::{AS_BUILT, AS_SWAPPED, Evidence, rows_of};
use super::macros::changing_surroundings;
use super::outcome::Shortfall;
use super::run::Scorer;
use crate::artifact::Winner;
use crate::compile::BuildInfo;
use crate::controls::Control;
use crate::input::Energy;
use crate::measure::in_place::{Checked, InPlaceSummary};
use crate::measure::{FewRuns, lost_line, workloads};
use crate::search::{Attempt, Invalid};
use crate::stats::{self, Comparison};
use crate::text::{count, list};
use crate::worker::{Described, Method};

/// A program's timer that shows more than so many times its best kernel's speedup is timing something else.
const MOST_BEYOND_KERNELS: f64 = 1.05;
/// A smaller gain of the kernels is given up at the first sign that the program is slower.
const WORTH_REPEATING: f64 = 1.02;

/// A real program, and what has been shown of it.
#[derive(Default)]
pub(super) struct Proof {
    pub build: BuildInfo,
    /// With the baseline. The baseline itself has none, and nor has anything in an untimed run.
    pub comparison: Option<Comparison>,
    /// The same for energy, where that is a goal.
    pub energy: Option<Comparison>,
    /// Why no gain can be claimed after all.
    pub shortfall: Option<Shortfall>,
    pub in_place: Option<InPlaceSummary>,
    /// One that the baseline prints and it does not, which leaves it unverified.
    pub lost_line: Option<String>,
    pub winners: Vec<Winner>,
    /// Those of the program as written, by its own timer, if it was run beside the winner.
    pub baseline_times: Option<Vec<f64>>,
}

impl Proof {
    pub fn is_verified(&self) -> bool {
        self.in_place.as_ref().is_some_and(InPlaceSummary::is_verified)
    }
}

/// `compare` gives the build's comparison by the scorer's own method. Where that does not run the real program, the
/// program is expected to differ from the baseline by `factor`. Code that is found wanting is added to the `doubted`.
///
/// The proof of the base is that of its rivals alone, and is empty if it has none.
pub(super) fn prove(
    scorer: &Scorer<'_>,
    build: BuildInfo,
    factor: f64,
    compare: impl FnOnce(&BuildInfo) -> Attempt<Comparison>,
    doubted: &mut Doubted,
) -> Attempt<Proof> {
    let run = scorer.run;
    if scorer.opened.timed.is_empty() {
        let comparison = run.is_timed().then(|| compare(&build)).transpose()?;
        comparison.iter().try_for_each(|comparison| check_workloads(scorer, comparison))?;
        return Ok(Proof { build, comparison, in_place: scorer.opened.summary.clone(), ..Proof::default() });
    }
    let (base, controls, has_build) =
        (&scorer.opened.base.controls, &build.controls, scorer.method != Method::Replay);
    let macros: Vec<Control> = controls.iter().filter(|control| control.is_parameter()).cloned().collect();
    if macros != *base
        && let Some(why) = changing_surroundings(run, base, &[macros])?
    {
        return Err(Invalid::NoScore(format!("{why}, so it needs --timing whole")).into());
    }
    // The members of a front are all judged by one timer, and winners for the agent are for the program as it is built.
    let has_own_build = base.iter().any(Control::is_macro);
    let (is_front, is_as_written) = (run.has_other_goal(), base.is_empty());
    let is_base = controls == base && !is_front;
    let (real, checks) = thread::scope(|scope| {
        let real = scope
            .spawn(|| if has_build && !is_base { run.whole().compile(controls) } else { Ok(build.clone()) });
        let checks = check(scorer, controls, !has_own_build && !is_front, doubted);
        (real.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), checks)
    });
    let (real, checks) = (real?, checks?);
    let evidence = &checks.evidence;
    if has_build && !run.baseline.has_verdict && !run.spec.no_check {
        let unvouched = Vec::from_iter(
            (0..evidence.own).filter(|it| !evidence.is_vouched_for(*it)).map(|it| &evidence.kernels[it]),
        );
        doubted.0.extend(unvouched.iter().map(|kernel| kernel.code));
        if !unvouched.is_empty() && scorer.confine(&build, &doubted.0)?.controls != *controls {
            return Err(Invalid::NoScore(format!(
                "nothing vouched for {}",
                list(unvouched.iter().map(|it| it.winner.name()))
            ))
            .into());
        }
    }

    let mut chosen =
        if has_own_build { Vec::new() } else { evidence.choose(run.has_verdict() || run.spec.no_check) };
    // Winners are chosen by time, and a saving of energy is that of the whole build.
    if run.spec.energy == Some(Energy::Alone) && !evidence.is_whole_build(&chosen) {
        chosen.clear();
    }
    if is_base && chosen.is_empty() {
        return Ok(Proof::default());
    }
    // A command has no build, and the base needs none, so their result is that of the agent.
    let is_swapped = (run.command.is_some() || is_base) && !chosen.is_empty();
    let (rows, timing) =
        if is_swapped { (rows_of(&chosen), AS_SWAPPED) } else { (evidence.own_rows(), AS_BUILT) };
    let (changed, kernels) = (evidence.total(&rows, timing), evidence.total_of_all(&rows, timing));
    let mut summary = InPlaceSummary {
        comparison: Some(kernels.clone()).filter(|_| checks.run.is_some() && is_as_written),
        swapped: evidence.total_swapped(&chosen),
        rows: evidence.rows(&chosen, !is_swapped),
        ..summarise(scorer, &checks, &rows, &rows_of(&chosen))
    };
    let mut proof = Proof { build: real, winners: evidence.winners(&chosen), ..Proof::default() };
    let Some(shadowed) = checks.run.as_ref().filter(|_| has_build || !is_front) else {
        return Ok(Proof {
            comparison: (!is_base).then(|| compare(&build)).transpose()?,
            in_place: Some(summary),
            ..proof
        });
    };

    check_workloads(scorer, &kernels)?;
    // Otherwise whole runs decide.
    summary.is_of_some_shapes &= is_as_written && !is_front;
    let ends = !run.is_endless();
    let is_worth_running = ends && (changed.proves_gain() || is_front || !is_as_written);
    let FewRuns { comparison: mut program, printed } = if is_worth_running {
        run_with_winner(scorer, controls, &checks, &proof.winners, kernels.speedup())?
    } else {
        FewRuns::default()
    };
    proof.baseline_times = program.as_ref().map(|it| it.baseline_ms.clone());
    if ends && (is_front || !is_as_written && !program.as_ref().is_some_and(Comparison::proves_gain)) {
        let program = in_many_runs(scorer, &proof.build, factor)?;
        summary.is_total = run.baseline.whole.is_total;
        proof.shortfall = (!program.proves_gain()).then(|| Shortfall::of(program.clone(), summary.is_total));
        proof.comparison = Some(program);
    } else {
        // Its own time is that of every shape.
        if program.take_if(|_| summary.is_of_some_shapes).is_some_and(|it| it.proves_loss()) {
            run.log.warn("with its other shapes, the program as a whole is slower with the winner");
        }
        program.iter().try_for_each(|program| check_workloads(scorer, program))?;
        let best = rows.iter().filter_map(|row| Some(timing(row)?.interval()?[1])).fold(1.0, f64::max);
        let is_explained = |it: &Comparison| !is_as_written || it.speedup() <= best * MOST_BEYOND_KERNELS;
        let resolved = program.take_if(|it| it.proves_loss() || it.proves_gain() && is_explained(it));
        let lost = resolved.clone().filter(Comparison::proves_loss).map(|it| Shortfall::of(it, false));
        proof.shortfall =
            if changed.proves_gain() || !is_as_written { lost } else { Some(Shortfall::of(changed, true)) };
        (summary.is_total, summary.unresolved) = (resolved.is_none(), program);
        proof.comparison = resolved.or(Some(kernels));
    }

    // Where nothing else checks the program as a whole, its output does.
    if !run.has_verdict() && summary.tolerances.overall().is_none() {
        proof.lost_line =
            shadowed.printed.iter().zip(&printed).find_map(|(usual, now)| lost_line(usual, now));
        summary.unverified.take_if(|_| proof.lost_line.is_some());
    }
    let is_unverified = |winner: &&mut Winner| {
        summary.unverified.as_ref().is_none_or(|names| names.iter().any(|name| name == winner.name()))
    };
    proof.winners.iter_mut().filter(is_unverified).for_each(|winner| winner.verification = None);
    Ok(Proof { in_place: Some(InPlaceSummary { is_of_capture: false, ..summary }), ..proof })
}

/// The winners that `controls`, less their macros, make of the program as written, and the total gain of those.
pub(super) fn winners_without_macros(
    as_written: &Scorer<'_>,
    controls: &[Control],
) -> Attempt<(Vec<Winner>, Option<Comparison>)> {
    let others = Vec::from_iter(controls.iter().filter(|control| !control.is_parameter()).cloned());
    if others.is_empty() {
        return Ok(Default::default());
    }
    let run = as_written.run;
    let evidence = check(as_written, &others, false, &mut Doubted::default())?.evidence;
    let chosen = evidence.choose(run.has_verdict() || run.spec.no_check);
    Ok((evidence.winners(&chosen), evidence.total_swapped(&chosen)))
}

/// Measures a real build against the program as written, from which it is expected to differ by `factor`.
fn in_many_runs(scorer: &Scorer<'_>, build: &BuildInfo, factor: f64) -> Attempt<Comparison> {
    let whole = scorer.run.whole();
    let pairs = stats::pairs_needed(factor, stats::noise([&whole.measure_base(whole.opened.most_runs)?[..]]));
    scorer.run.log.note(format!(
        "Measuring the whole program against the baseline, in {pairs} interleaved pairs of runs"
    ));
    let comparison = whole.compare(build, pairs)?;
    Ok(check_workloads(&whole, &comparison).map(|()| comparison)?)
}

/// One that is slower on the whole says so itself. One that hides a loss in its mean does not.
fn check_workloads(scorer: &Scorer<'_>, comparison: &Comparison) -> Result<(), Invalid> {
    if comparison.proves_loss() { Ok(()) } else { workloads::check(&scorer.opened.workloads, comparison) }
}

/// How far the winning build is verified, and the winners with the `chosen` rows. The result is that of these `rows`.
fn summarise(
    scorer: &Scorer<'_>,
    Checks { evidence, run, unlaunched }: &Checks,
    rows: &[&Checked],
    chosen: &[&Checked],
) -> InPlaceSummary {
    let before = scorer.opened.summary.clone().unwrap_or_default();
    let Some(run) = run else { return before };
    // Nothing is known of what a whole graph launches, or of what would have come after a run that was cut short.
    let is_partial = run.is_cut_short || run.has_whole_graphs;
    let changed = (0..evidence.own).chain(chosen.iter().map(|row| row.kernel));
    let doubtful = changed.filter(|kernel| is_partial || !evidence.is_vouched_for(*kernel));
    let unverified =
        IndexSet::<String>::from_iter(doubtful.map(|kernel| evidence.kernels[kernel].winner.name().into()));
    let sum = |part: fn(&Checked) -> usize| rows.iter().map(|row| part(row)).sum::<usize>();
    let (verified, launches) = (sum(|row| row.verified), sum(|row| row.launches));
    InPlaceSummary {
        unverified: Some(unverified.into_iter().collect()),
        unlaunched: unlaunched.clone(),
        tolerances: evidence.tolerances(),
        against: match verified {
            0 => "the original's at captured launches, and at none in the program".into(),
            _ => format!("the original's at {verified} of {}", count(launches, "launch")),
        },
        ..before
    }
}

/// Runs the program as the user will have it. All its kernels together have this `speedup`.
fn run_with_winner(
    scorer: &Scorer<'_>,
    controls: &[Control],
    checks: &Checks,
    winners: &[Winner],
    speedup: f64,
) -> Attempt<FewRuns> {
    let (run, Evidence { kernels, own, .. }) = (scorer.run, &checks.evidence);
    if run.command.is_some() && winners.is_empty() {
        let names = list(IndexSet::<&str>::from_iter(kernels.iter().map(|kernel| kernel.winner.name())));
        run.log.warn(format!("swapping {names} in gains nothing or cannot be verified, as may be so where it uses variables, so the gain takes a build"));
        return Ok(FewRuns::default());
    }
    run.log.note("Running the program with the winner, for its own verdict and timer");
    // A project may take long to build, so it is given the same code by the agent, if that costs nothing at a launch.
    // As in a build, only the code checks its facts.
    let same =
        Vec::from_iter(kernels[..*own].iter().map(|it| Winner { facts: Vec::new(), ..it.winner.clone() }));
    let is_free = |it: &Winner| it.code.as_ref().is_some_and(|code| code.variables.is_empty());
    let spares_build = matches!(run.input.input, Described::Commands)
        && scorer.opened.base.controls.is_empty()
        && same.iter().all(is_free);
    let attempt = |spares_build| match run.command {
        Some(command) => command.run_few(winners, run.cancel),
        None if controls.is_empty() => run.lead().run_few(Vec::new(), winners.into(), run.cancel),
        None if spares_build => run.lead().run_few(Vec::new(), same.clone(), run.cancel),
        None => run.lead().run_few(controls.into(), Vec::new(), run.cancel),
    };
    let first = attempt(spares_build)?;
    // A loss may be that of one disturbed run, or of loading a winner that a build would hold.
    let is_loss = first.comparison.as_ref().is_some_and(Comparison::proves_loss);
    if is_loss && (spares_build || speedup >= WORTH_REPEATING) { attempt(false) } else { Ok(first) }
}
