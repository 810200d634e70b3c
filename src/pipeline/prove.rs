//! Holding a candidate to its claim in the real program.

use std::{panic, thread};

use indexmap::IndexSet;

use super::checks::{Checks, Doubted, check};
use super::evidence::{AS_BUILT, AS_SWAPPED, Evidence};
use super::macros::changing_surroundings;
use super::outcome::Shortfall;
use super::run::Scorer;
use crate::artifact::Winner;
use crate::compile::BuildInfo;
use crate::controls::Control;
use crate::measure::in_place::{Checked, InPlaceSummary};
use crate::measure::{FewRuns, lost_line, workloads};
use crate::search::{Attempt, Invalid};
use crate::stats::{self, Comparison};
use crate::text::{count, list};
use crate::worker::{Described, Method};

/// A program's timer that shows more than so many times its best kernel's speedup is timing something else.
const MOST_BEYOND_KERNELS: f64 = 1.05;

/// A real program, and what has been shown of it.
#[derive(Default)]
pub(super) struct Proof {
    pub build: BuildInfo,
    /// With the baseline. The baseline itself has none, and nor has anything in an untimed run.
    pub comparison: Option<Comparison>,
    /// Why no gain can be claimed after all.
    pub shortfall: Option<Shortfall>,
    pub in_place: Option<InPlaceSummary>,
    /// One that the baseline prints and it does not, which leaves it unverified.
    pub lost_line: Option<String>,
    pub winners: Vec<Winner>,
}

impl Proof {
    pub fn is_verified(&self) -> bool {
        self.in_place.as_ref().is_some_and(InPlaceSummary::is_verified)
    }
}

/// `compare` gives the build's comparison by the scorer's own method. Where that does not run the real program, the
/// program is expected to differ from the baseline by `factor`. Code that is found wanting is added to the `doubted`.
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
    let macros: Vec<Control> = controls.iter().filter(|control| control.is_macro()).cloned().collect();
    if macros != *base
        && let Some(why) = changing_surroundings(run, base, &[macros])?
    {
        return Err(Invalid::NoScore(format!("{why}, so it needs --timing whole")).into());
    }
    // Macros that changed the host's code, and the members of a front, are judged by one timer in many runs.
    let takes_many_runs = !base.is_empty() || run.goals().len() > 1;
    let (real, checks) = thread::scope(|scope| {
        let real = scope.spawn(|| if has_build { run.whole().compile(controls) } else { Ok(build.clone()) });
        let checks = check(scorer, controls, !takes_many_runs, doubted);
        (real.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), checks)
    });
    let (real, checks) = (real?, checks?);
    let Checks { evidence, .. } = &checks;
    if has_build && !run.baseline.has_verdict && !run.spec.no_check {
        let unvouched = (0..evidence.own).filter(|kernel| !evidence.is_vouched_for(*kernel));
        doubted.0.extend(unvouched.map(|kernel| evidence.kernels[kernel].code));
    }

    let mut chosen = evidence.choose();
    chosen.retain(|_| base.is_empty());
    let (own, swapped) =
        (evidence.own_rows(), Vec::from_iter(chosen.iter().flat_map(|it| it.rows.iter().copied())));
    // A command has no build, so its result is that of the agent.
    let is_swapped = run.command.is_some() && !chosen.is_empty();
    let (rows, timing) = if is_swapped { (&swapped, AS_SWAPPED) } else { (&own, AS_BUILT) };
    let kernels = evidence.total_of_all(rows, timing);
    let summary = InPlaceSummary {
        comparison: checks.run.as_ref().map(|_| kernels.clone()),
        swapped: (!chosen.is_empty()).then(|| evidence.total_of_all(&swapped, AS_SWAPPED)),
        rows: evidence.rows(&chosen, !is_swapped),
        ..summarise(scorer, &checks, rows)
    };
    let winners = Vec::from_iter(chosen.iter().map(|it| evidence.winner(it)));
    let mut proof = Proof { build: real, winners, ..Proof::default() };
    let Some(shadowed) = checks.run.as_ref().filter(|_| has_build || !takes_many_runs) else {
        return Ok(Proof { comparison: Some(compare(&build)?), in_place: Some(summary), ..proof });
    };

    let (mut summary, ends) = (InPlaceSummary { is_of_capture: false, ..summary }, !run.is_endless());
    let mut printed = Vec::new();
    if takes_many_runs && ends {
        let whole = run.whole();
        let pairs =
            stats::pairs_needed(factor, stats::noise([&whole.measure_base(whole.opened.most_runs)?[..]]));
        run.log.note(format!(
            "Measuring the whole program against the baseline, in {pairs} interleaved pairs of runs"
        ));
        let program = whole.compare(&proof.build, pairs)?;
        check_workloads(&whole, &program)?;
        summary.comparison.take_if(|_| !base.is_empty());
        proof.shortfall =
            (!program.proves_gain()).then(|| Shortfall::of(program.clone(), whole.opened.is_total));
        proof.comparison = Some(program);
    } else {
        check_workloads(scorer, &kernels)?;
        let changed = evidence.total(rows, timing);
        let mut program = None;
        if changed.proves_gain() && ends {
            FewRuns { comparison: program, printed } =
                run_with_winner(scorer, controls, &checks, &proof.winners)?;
            program.iter().try_for_each(|program| check_workloads(scorer, program))?;
        }
        let best = rows.iter().filter_map(|row| Some(timing(row)?.interval()?[1])).fold(1.0, f64::max);
        let is_resolved = |it: &Comparison| {
            it.proves_loss() || it.proves_gain() && it.speedup() <= best * MOST_BEYOND_KERNELS
        };
        let resolved = program.take_if(|it| is_resolved(it));
        let lost = resolved.clone().filter(Comparison::proves_loss).map(|it| Shortfall::of(it, false));
        proof.shortfall = if changed.proves_gain() { lost } else { Some(Shortfall::of(changed, true)) };
        (summary.is_total, summary.unresolved) = (resolved.is_none(), program);
        proof.comparison = resolved.or(Some(kernels));
    }

    // Where nothing else checks the program as a whole, its output does.
    if !run.has_verdict() && summary.tolerances.overall().is_none() {
        proof.lost_line =
            shadowed.printed.iter().zip(&printed).find_map(|(usual, now)| lost_line(usual, now));
        summary.unverified.take_if(|_| proof.lost_line.is_some());
    }
    Ok(Proof { in_place: Some(summary), ..proof })
}

/// One that is slower on the whole says so itself. One that hides a loss in its mean does not.
fn check_workloads(scorer: &Scorer<'_>, comparison: &Comparison) -> Result<(), Invalid> {
    if comparison.proves_loss() { Ok(()) } else { workloads::check(&scorer.opened.workloads, comparison) }
}

/// How far the winning build is verified. The result is that of these `rows`.
fn summarise(
    scorer: &Scorer<'_>,
    Checks { evidence, run, unlaunched }: &Checks,
    rows: &[&Checked],
) -> InPlaceSummary {
    let before = scorer.opened.summary.clone().unwrap_or_default();
    let Some(run) = run else { return before };
    // Nothing is known of what a whole graph launches, or of what would have come after a run that was cut short.
    let is_partial = run.is_cut_short || run.has_whole_graphs;
    let doubtful = (0..evidence.own).filter(|kernel| is_partial || !evidence.is_vouched_for(*kernel));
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

/// Runs the program as the user will have it.
fn run_with_winner(
    scorer: &Scorer<'_>,
    controls: &[Control],
    checks: &Checks,
    winners: &[Winner],
) -> Attempt<FewRuns> {
    let (run, Evidence { kernels, own, .. }) = (scorer.run, &checks.evidence);
    if run.command.is_some() && winners.is_empty() {
        let names = list(IndexSet::<&str>::from_iter(kernels.iter().map(|kernel| kernel.winner.name())));
        run.log.warn(format!("swapping {names} in would gain nothing, since its variables have to be shared with the program, so the gain takes a build"));
        return Ok(FewRuns::default());
    }
    run.log.note("Running the program with the winner, for its own verdict and timer");
    if let Some(command) = run.command {
        return command.run_few(winners, run.cancel);
    }
    // A project may take long to build, so it is given the same code by the agent, if that costs nothing at a launch.
    let same = Vec::from_iter(kernels[..*own].iter().map(|kernel| kernel.winner.clone()));
    let is_free = |it: &Winner| it.code.as_ref().is_some_and(|code| code.variables.is_empty());
    if matches!(run.input.input, Described::Commands) && same.iter().all(is_free) {
        let swapped = run.lead().run_few(Vec::new(), same, run.cancel)?;
        // To load a winner takes time, which a build does not.
        if !swapped.comparison.as_ref().is_some_and(Comparison::proves_loss) {
            return Ok(swapped);
        }
    }
    run.lead().run_few(controls.into(), Vec::new(), run.cancel)
}
