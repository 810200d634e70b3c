//! Proving winners in a run of the user's program: which launches are checked, and what the checks add up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::changed::{ChangedKernel, Changes, Reach};
use super::coverage::Resources;
use super::held_launch::{HeldLaunch, ORIGINAL, Region, Run, Stop};
use super::regions::{Reached, Rooms, TALKS};
use super::tolerance::Tolerances;
use super::{Tolerance, VerificationCoverage};
use crate::artifact::{Shape, Sharing, Winner};
use crate::capture::{
    CountedShapes, Function, PendingLaunch, Process, Recording, Replacements, Session, Watcher,
    describe_shape, load, number,
};
use crate::error::Result;
use crate::log::Log;
use crate::search::Invalid;
use crate::stats::{Comparison, ROUNDS, Rounds};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{End, UserCommand};
use crate::text::{count, tail};

/// A kernel with more shapes than this has one result for all that have no winner of their own.
const MOST_SHAPES: usize = 4;
/// How long the device has to become idle.
const IDLE_WITHIN: Duration = Duration::from_secs(5);
/// New shapes are checked until so many times the budget is spent.
const BUDGETS_FOR_SHAPES: u32 = 3;
const NOTE_EVERY: Duration = Duration::from_secs(5);
const OVER_BUDGET: &str = "the time for checks had to be spread";

/// What the user asks of a proof.
#[derive(Clone, Copy)]
pub(crate) struct ProofSpec<'a> {
    pub tolerance: Option<Tolerance>,
    /// For the checks of one run.
    pub budget: Duration,
    pub shapes: &'a CountedShapes,
}

/// How one winner did at the launches of one shape, or with none, of many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checked {
    /// The place of its kernel among the changed ones, and that of its workload.
    pub kernel: usize,
    pub workload: usize,
    pub shape: Option<Shape>,
    /// The time of all such launches of the original, in one run.
    pub total_ms: f64,
    pub launches: usize,
    pub verified: usize,
    /// How many of those were nodes of graphs, and how many changed no memory.
    pub in_graphs: usize,
    pub blind: usize,
    /// Whether the agent never had the winner at such a launch, though the profile has some, or one missed a variant's guard.
    pub is_missed: bool,
    /// Whether one failed the facts that the agent would check, and so ran the winner's general body.
    pub ran_general_body: bool,
    /// How many were not checked, for each reason.
    pub skipped: BTreeMap<String, usize>,
    /// What the checks were worth together, if there were any.
    pub coverage: Option<VerificationCoverage>,
    /// Of one launch, and of that with the copies of variables that the agent makes before it.
    pub comparison: Option<Comparison>,
    pub swapped: Option<Comparison>,
    /// Those of the original, and of the winner.
    pub resources: Option<[Resources; 2]>,
}

impl Checked {
    /// Whether a launch with a wanted shape may count here. Those that `--shape` leaves out have a row with no time.
    pub fn may_have(&self, is_wanted: impl Fn(&Shape) -> bool) -> bool {
        self.shape.as_ref().map_or(self.total_ms > 0.0, is_wanted)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Shadowed {
    pub checked: Vec<Checked>,
    /// The place of the kernel whose winner failed, after which nothing more was checked.
    pub fault: Option<(usize, Invalid)>,
    /// For each workload, the time of all its kernels, and what it printed in this run and in its first.
    pub totals_ms: Vec<f64>,
    pub printed: Vec<[String; 2]>,
    pub has_whole_graphs: bool,
    /// Whether a run that should have ended did not, or failed.
    pub is_cut_short: bool,
}

impl Shadowed {
    /// Makes the run of one more workload, of which `recording` is the profile.
    pub fn add(
        &mut self,
        session: &Session<'_>,
        recording: &Recording,
        changes: &Changes,
        spec: ProofSpec<'_>,
        log: &Log<'_>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let winners = Vec::from_iter(changes.kernels.iter().map(|kernel| kernel.winner.clone()));
        let (mut rows, mut left, is_endless) = (IndexMap::new(), 0, recording.was_stopped());
        let mut apart = Vec::new();
        for (kernel, winner) in winners.iter().enumerate() {
            let mut launches = recording.launches_of(winner);
            launches.retain(|(shape, _)| winner.guard.admits(shape));
            let counted = launches.iter().map(|(shape, _)| shape).filter(|shape| spec.shapes.has(shape));
            let mut shapes = HashSet::<Shape>::from_iter(counted.copied());
            let is_pooled = shapes.len() > MOST_SHAPES;
            let special = Vec::from_iter(
                winners.iter().filter(|it| it.is_for_same_kernel(winner) && !it.guard.is_general()),
            );
            shapes.retain(|shape| special.iter().any(|it| it.guard.admits(shape)));
            apart.push(is_pooled.then_some(shapes));
            for (shape, ms) in &launches {
                let row: &mut Row =
                    rows.entry((kernel, row_shape(apart[kernel].as_ref(), spec.shapes, shape))).or_default();
                (row.expected, row.longest_ms) = (row.expected + 1, row.longest_ms.max(*ms));
                row.checked.total_ms += if spec.shapes.has(shape) { *ms } else { 0.0 };
                left += 1;
            }
        }
        let longest_ms = rows.values().map(|row| row.longest_ms).fold(0.0, f64::max);
        let progress = Progress { rows, left, next_note: NOTE_EVERY, ..Progress::default() }.into();
        let shadow = Shadow {
            changes,
            winners,
            apart,
            spec,
            longest_ms,
            is_endless,
            log,
            progress,
            enough: cancel.child(),
        };
        let more =
            if is_endless { Duration::ZERO } else { spec.budget.saturating_mul(BUDGETS_FOR_SHAPES + 1) };
        let command = UserCommand {
            time_limit: session.command.time_limit.saturating_add(more),
            ..session.command.clone()
        };
        let mut printed = String::new();
        match (Session { command, gpu: session.gpu }).run(&shadow, &shadow.enough) {
            Err(_) if shadow.enough.is_cancelled() => cancel.check()?,
            Ok(output) if output.succeeded() || is_endless && matches!(output.end, End::TimedOut(_)) => {
                printed = output.stdout
            }
            Ok(output) => {
                self.is_cut_short = true;
                log.warn(format!(
                    "while its launches were checked, the program {}\n  {}",
                    output.end,
                    tail(&output.text(), 1)
                ));
            }
            Err(error) => return Err(error),
        }
        let Progress { mut rows, fault, has_whole_graphs, .. } = shadow.progress.into_inner();
        for Row { checked, expected, .. } in
            rows.values_mut().filter(|row| row.checked.launches < row.expected)
        {
            checked
                .skipped
                .insert("they were not reached with the winner loaded".into(), *expected - checked.launches);
            (checked.is_missed, checked.launches) = (checked.is_missed || checked.launches == 0, *expected);
        }
        let workload = self.totals_ms.len();
        self.checked.extend(rows.into_iter().map(
            |((kernel, shape), Row { checked, alone, swapped, .. })| Checked {
                kernel,
                workload,
                shape,
                comparison: alone.comparison(),
                swapped: swapped.comparison(),
                ..checked
            },
        ));
        self.totals_ms.push(recording.counted_ms(spec.shapes));
        self.printed.push([printed, recording.output.stdout.clone()]);
        (self.fault, self.has_whole_graphs) = (fault, self.has_whole_graphs || has_whole_graphs);
        Ok(())
    }
}

#[derive(Default)]
struct Row {
    checked: Checked,
    /// The count and the longest of its launches in the profile.
    expected: usize,
    longest_ms: f64,
    alone: Rounds,
    swapped: Rounds,
    /// A launch is checked whenever this reaches 1.
    credit: f64,
}

#[derive(Default)]
struct Progress {
    rows: IndexMap<(usize, Option<Shape>), Row>,
    /// For each kernel and shape, the launches since the last that was checked, and whether one has been.
    shapes: HashMap<(usize, Shape), (usize, bool)>,
    /// How many launches are still to come by the profile, how many have been checked, and how long that took.
    left: usize,
    checks: u32,
    spent: Duration,
    next_note: Duration,
    fault: Option<(usize, Invalid)>,
    has_whole_graphs: bool,
}

struct Shadow<'a> {
    changes: &'a Changes,
    winners: Vec<Winner>,
    /// For each that has too many shapes for a row each, those that have one.
    apart: Vec<Option<HashSet<Shape>>>,
    spec: ProofSpec<'a>,
    longest_ms: f64,
    is_endless: bool,
    log: &'a Log<'a>,
    progress: Mutex<Progress>,
    /// Stops a program that would never end, or whose context a winner has spoilt.
    enough: CancelToken,
}

#[derive(Default)]
struct InProcess {
    replacements: Replacements,
    variables: HashMap<Function, Vec<Region>>,
    /// For each context.
    helpers: HashMap<u64, Option<u64>>,
    rooms: Rooms,
}

impl Watcher for Shadow<'_> {
    type State = InProcess;

    fn on_launch(
        &self,
        process: &mut Process<'_>,
        state: &mut InProcess,
        launch: PendingLaunch,
    ) -> Option<u64> {
        let PendingLaunch { function, shape, .. } = &launch;
        let mut due = state.replacements.of(process, &self.winners, function).loaded.clone();
        due.retain(|(kernel, _)| self.winners[*kernel].guard.admits(shape));
        // Processes take turns too, or they would disturb each other's times.
        let progress = &mut *self.progress.lock();
        progress.has_whole_graphs |= function.is_graph();
        due.retain(|&(kernel, replacement)| {
            let Winner { variant, facts, .. } = &self.winners[kernel];
            let checked = &mut progress.rows.entry(self.key(kernel, shape)).or_default().checked;
            let mut is_admitted = || process.ask(&format!("admits {replacement}")).is_some();
            if variant.is_none() {
                checked.ran_general_body = checked.ran_general_body || !facts.is_empty() && !is_admitted();
            } else if !is_admitted() {
                checked.is_missed = true;
                return false;
            }
            true
        });
        if due.is_empty() || progress.fault.is_some() {
            return None;
        }
        let is_wanted = due.iter().filter(|(kernel, _)| self.is_wanted(progress, *kernel, shape)).count() > 0;
        let (mut start, mut left) = (Instant::now(), &due[..]);
        let checked = match is_wanted {
            // The wait for the device is for work of the program's, unless it is in vain.
            true => hold(process)
                .inspect(|()| start = Instant::now())
                .and_then(|()| self.check_all(process, state, &launch, progress, &mut left)),
            false => Err(Stop::Skipped(OVER_BUDGET)),
        };
        match checked {
            Ok(()) => {}
            Err(Stop::Skipped(why)) => {
                for key in left.iter().map(|(kernel, _)| self.key(*kernel, shape)) {
                    *progress.rows.entry(key).or_default().checked.skipped.entry(why.into()).or_default() +=
                        1;
                }
            }
            Err(Stop::Failed(invalid)) => {
                let kernel = left.first().unwrap_or(&due[due.len() - 1]).0;
                let rows = progress.rows.iter().filter(|((own, _), _)| *own == kernel);
                let nth: usize = rows.map(|(_, row)| row.checked.launches).sum();
                let place =
                    format!("at launch {nth} of {}{}", self.winners[kernel].name(), describe_shape(shape));
                progress.fault = Some((kernel, invalid.at(&place)));
            }
        }
        is_wanted.then(|| self.account(progress, start.elapsed()));
        None
    }
}

/// That of the row in which a launch counts.
fn row_shape(apart: Option<&HashSet<Shape>>, counted: &CountedShapes, shape: &Shape) -> Option<Shape> {
    Some(*shape).filter(|it| apart.is_none_or(|shapes| shapes.contains(it)) && counted.has(it))
}

/// Has the agent hold the program's other threads, and wait for the device.
fn hold(process: &mut Process<'_>) -> Result<(), Stop> {
    match process.ask(&format!("hold {}", IDLE_WITHIN.as_millis())).map(|answer| number(&answer, 0, 4)) {
        Some(0) => Ok(()),
        Some(1) => Err(Stop::Skipped("a stream was capturing a graph")),
        _ => Err(Stop::Skipped("the device did not become idle")),
    }
}

impl Shadow<'_> {
    /// Checks each of the kernels and replacements that are `left`, and takes those that pass off that list.
    fn check_all(
        &self,
        process: &mut Process<'_>,
        state: &mut InProcess,
        launch: &PendingLaunch,
        progress: &mut Progress,
        left: &mut &[(usize, u64)],
    ) -> Result<(), Stop> {
        let (InProcess { replacements, variables, helpers, rooms }, function) = (state, &launch.function);
        let found = replacements.of(process, &self.winners, function);
        let reach = joined(found.loaded.iter().map(|(kernel, _)| &self.changes.kernels[*kernel].reach));
        let locate = |name: &String| {
            let range = process.variable(ORIGINAL, found.identity.as_ref()?.variable(name)?)?;
            Some(Region { range, name: format!("the variable {name}"), argument: None })
        };
        let variables = variables
            .entry(function.clone())
            .or_insert_with(|| reach.variables.iter().filter_map(locate).collect());
        let helpers = helpers
            .entry(function.context)
            .or_insert_with(|| load(process, &self.changes.helpers, "compare"));
        let helpers = helpers.ok_or(Stop::Skipped("the kernels that compare cannot be loaded"))?;

        let reached = Reached::by(process, launch, &reach, variables)?;
        let (room, on_host) =
            (rooms.take(process, function.context, &reached.regions)?, reached.on_host(process));
        let mut held = HeldLaunch::save(process, helpers, reached.regions.clone(), room, self.longest_ms)?;
        let ms = held.run_original()?;
        if reached.on_host(held.process()) != on_host {
            return Err(TALKS);
        }
        held.keep_result().map_err(|_| Stop::Skipped("its memory cannot be compared"))?;
        let mut checked = Ok(());
        while let Some((due, rest)) = left.split_first().filter(|_| checked.is_ok()) {
            checked = self.check(&mut held, progress, *due, (launch, ms)).map(|()| *left = rest);
        }
        if matches!(checked, Err(Stop::Failed(Invalid::Crash(_) | Invalid::Timeout(_))))
            || held.give_back().is_err()
        {
            // Its memory is no longer what the original left.
            self.enough.cancel();
            return Err(match checked {
                Err(failed @ Stop::Failed(_)) => failed,
                _ => Stop::Failed(Invalid::Crash("its memory could not be put back".into())),
            });
        }
        rooms.give_back(process, function.context);
        checked
    }

    fn key(&self, kernel: usize, shape: &Shape) -> (usize, Option<Shape>) {
        (kernel, row_shape(self.apart[kernel].as_ref(), self.spec.shapes, shape))
    }

    /// Counts a launch, and says whether to check it. Half of the budget goes to every launch from the first, and the
    /// rest is spread evenly over those that are left.
    fn is_wanted(&self, progress: &mut Progress, kernel: usize, shape: &Shape) -> bool {
        let Progress { rows, shapes, left, checks, spent, .. } = progress;
        let (row, budget) = (rows.entry(self.key(kernel, shape)).or_default(), self.spec.budget);
        (row.checked.launches, *left) = (row.checked.launches + 1, left.saturating_sub(1));
        let affordable =
            budget.saturating_sub(*spent).as_secs_f64() * f64::from(*checks) / spent.as_secs_f64();
        row.credit += if *spent <= budget / 2 { 1.0 } else { (affordable / (*left + 1) as f64).min(1.0) };
        let (unchecked, is_known) = shapes.entry((kernel, *shape)).or_default();
        *unchecked += 1;
        let is_special = !*is_known || row.checked.launches == row.expected;
        let is_due = row.credit >= 1.0;
        row.credit -= f64::from(u8::from(is_due));
        is_due
            || is_special
                && (row.checked.verified + row.checked.skipped.len() == 0
                    || *spent < budget.saturating_mul(BUDGETS_FOR_SHAPES))
    }

    /// `ms` is what the original took.
    fn check(
        &self,
        held: &mut HeldLaunch<'_, '_>,
        progress: &mut Progress,
        (kernel, replacement): (usize, u64),
        (launch, ms): (&PendingLaunch, f64),
    ) -> Result<(), Stop> {
        let PendingLaunch { shape, is_in_graph, .. } = launch;
        let ChangedKernel { reach, replayed, winner, .. } = &self.changes.kernels[kernel];
        let known = Tolerances::loosest(replayed.iter().flat_map(|one| one.tolerances.each()));
        let coverage = held.check(replacement, reach, self.spec.tolerance, known)?;
        let Row { checked, alone, swapped, .. } = progress.rows.entry(self.key(kernel, shape)).or_default();
        let (stands_for, _) = progress.shapes.insert((kernel, *shape), (0, true)).unwrap_or_default();
        // The first launch fills every round, and so does one that stands for much of the time, unless that takes long. A row of one
        // shape may take longer, since its first launch speaks for the rest. The winners at a launch share the time that is left.
        let due =
            self.winners.iter().filter(|it| it.is_for_same_kernel(winner) && it.guard.admits(shape)).count();
        let left = self.spec.budget.saturating_mul(BUDGETS_FOR_SHAPES).saturating_sub(progress.spent)
            / due.max(1) as u32;
        let fitting = |time: Duration| (time.as_secs_f64() * 1e3 / 2.0 / ms) as usize;
        let wanted =
            if alone.pairs() == 0 { ROUNDS } else { (ROUNDS as f64 * ms / checked.total_ms).ceil() as usize };
        let pairs = match alone.pairs() == 0 && self.key(kernel, shape).1.is_some() && fitting(left) >= ROUNDS
        {
            true => ROUNDS,
            false => wanted.min(fitting(left.min(self.spec.budget / 2))).clamp(1, ROUNDS),
        };
        let pairs = if self.spec.shapes.has(shape) { pairs } else { 0 };
        let has_copies = winner.code.as_ref().is_some_and(|code| code.has(Sharing::Copy));
        for [own, Run { ms, copies_ms }] in
            held.time(replacement, alone.pairs()..alone.pairs() + pairs, ms)?
        {
            let (weight, copies_ms) = (
                stands_for as f64 / pairs as f64,
                if has_copies { (copies_ms - own.copies_ms).max(0.0) } else { 0.0 },
            );
            alone.add(weight, own.ms, ms);
            // Nothing can be copied before a node of a graph, so the original serves there.
            swapped.add(weight, own.ms, if has_copies && *is_in_graph { own.ms } else { ms + copies_ms });
        }
        if checked.resources.is_none() {
            let mut of = |side, shape| resources(held.process(), side, shape);
            let launched = winner.variant.as_ref().map_or(shape, |variant| &variant.launch);
            checked.resources = of(ORIGINAL, shape).zip(of(replacement, launched)).map(Into::into);
        }
        checked.coverage = Some(checked.coverage.map_or(coverage, |earlier| earlier.with(coverage)));
        if coverage.has_gaps {
            *checked.skipped.entry("the original differs from itself there".into()).or_default() += 1;
        } else {
            checked.verified += 1;
            checked.in_graphs += usize::from(*is_in_graph);
            checked.blind += usize::from(coverage.is_blind);
        }
        Ok(())
    }

    /// `took` is the time of the check of a launch.
    fn account(&self, progress: &mut Progress, took: Duration) {
        (progress.checks, progress.spent) = (progress.checks + 1, progress.spent + took);
        if progress.spent > progress.next_note {
            progress.next_note = progress.spent + NOTE_EVERY;
            self.log.note(format!("{} checked so far", count(progress.checks as usize, "launch")));
        }
        let has_every_shape = progress.rows.values().all(|row| row.checked.launches > 0);
        let is_done = progress.spent > self.spec.budget && has_every_shape
            || progress.left == 0
            || progress.fault.is_some();
        if self.is_endless && is_done {
            self.enough.cancel();
        }
    }
}

/// One that covers all of these, which are of one kernel.
fn joined<'r>(all: impl Iterator<Item = &'r Reach>) -> Reach {
    let join = |mut joined: Reach, other: Reach| {
        joined.follows_pointers |= other.follows_pointers;
        joined.variables.extend(Vec::from_iter(
            other.variables.into_iter().filter(|name| !joined.variables.contains(name)),
        ));
        joined
    };
    all.cloned().reduce(join).unwrap_or_default()
}

fn resources(process: &mut Process<'_>, replacement: u64, shape: &Shape) -> Option<Resources> {
    let threads: u64 = shape[3..6].iter().product();
    let answer = process.ask(&format!("occupancy {replacement} {threads} {}", shape[6]))?;
    let [registers, blocks, most] = [0, 4, 8].map(|offset| number(&answer, offset, 4));
    Some(Resources {
        registers,
        occupancy: (blocks * threads.next_multiple_of(32)) as f64 / most.max(1) as f64,
    })
}
