//! A program held at one launch, or the replay server, where candidates are verified and timed. It is started again
//! whenever one of them spoils it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::channel::{Channel, ProbeMessage, lost};
use super::code::{Code, Side};
use super::memory::{Memory, Restore};
use super::{CapturedLaunch, JobLaunch, MeasureError, ProbedProgram, Tolerance, VerificationCoverage};
use crate::capture::{Launch, as_ms};
use crate::compile::DeviceModule;
use crate::job::Shape;
use crate::measure::Effort;
use crate::ptx::{Entry, kernel_name};
use crate::search::Invalid;
use crate::stats::median;

/// A candidate has hung if it takes this long, and this many times what it took to learn the baseline's result.
const SHORTEST_HANG: Duration = Duration::from_secs(2);
const HANG_FACTOR: u32 = 10;
/// A first launch this much slower than the baseline is the only one. The margin covers a host that was held up.
const CLEAR_LOSER: f64 = 5.0;
const FIRST_LAUNCH_MS: f64 = 10.0;
/// A batch has as many launches as fit this time, up to this number. A thorough trial has several.
const BATCH_MS: f64 = 2.0;
const BATCH_LAUNCHES: usize = 5;
const THOROUGH_MS: f64 = 10.0;
const THOROUGH_LAUNCHES: usize = 15;
/// In the GPU's cycles, what the host needs to queue one launch with its restores.
const CYCLES_TO_QUEUE: usize = 120_000;
/// After poison has killed the program this often, no more is tried.
const MOST_SPOILERS: usize = 2;

/// What the user asks of every launch.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Conditions {
    pub tolerance: Option<Tolerance>,
    pub cold_cache: bool,
}

/// How the launch is reached.
enum Way {
    Program(Launch),
    /// With the baseline's shape.
    Job(Box<JobLaunch>, Shape),
    Captured(Box<CapturedLaunch>),
}

pub(crate) struct PausedLaunch {
    target: ProbedProgram,
    way: Way,
    mangled: String,
    /// The program's own.
    module: DeviceModule,
    entry: Entry,
    conditions: Conditions,
    /// The poisonings, by their order, that crashed or hung the program's own kernel.
    spoilers: Vec<usize>,
    paused: Option<Paused>,
}

struct Paused {
    memory: Memory,
    checked: VerificationCoverage,
    /// The address and size of a buffer that is read in order to empty the cache.
    flusher: Option<(u64, u64)>,
    /// Whether all of memory was compared since a candidate last ran.
    is_pristine: bool,
    baseline_ms: f64,
}

impl PausedLaunch {
    /// Starts nothing yet.
    pub fn new(
        target: &ProbedProgram,
        launch: Launch,
        mangled: &str,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let pause = Self::reached_by(Way::Program(launch), target.clone(), mangled, module, conditions)?;
        let unfit =
            |obstacle| MeasureError::Unfit(format!("the kernel {} uses {obstacle}", kernel_name(mangled)));
        pause.entry.obstacle.map_or(Ok(pause), |obstacle| Err(unfit(obstacle)))
    }

    /// For a job whose baseline is this code.
    pub fn of_job(
        launcher: JobLaunch,
        code: Code<'_>,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let target = launcher.server.target.clone();
        let way = Way::Job(Box::new(launcher), code.shape.unwrap_or_default());
        Self::reached_by(way, target, code.mangled, module, conditions)
    }

    /// `module` has the program's own code.
    pub fn of_capture(
        captured: CapturedLaunch,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let (target, mangled) = (captured.server.target.clone(), captured.launch.kernel.clone());
        let sizes = Vec::from_iter(captured.launch.arguments.iter().map(|bytes| bytes.0.len()));
        let pause =
            Self::reached_by(Way::Captured(Box::new(captured)), target, &mangled, module, conditions)?;
        let misfit = || MeasureError::Unfit("its arguments are not the kernel's".into());
        if pause.entry.argument_sizes == sizes { Ok(pause) } else { Err(misfit()) }
    }

    fn reached_by(
        way: Way,
        target: ProbedProgram,
        mangled: &str,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let missing =
            || MeasureError::Unfit(format!("the kernel {} is not in the PTX", kernel_name(mangled)));
        let (entry, mangled, module) =
            (module.entry(mangled)?.ok_or_else(missing)?, mangled.into(), module.clone());
        Ok(Self { target, way, mangled, module, entry, conditions, spoilers: Vec::new(), paused: None })
    }

    fn own(&self) -> Code<'_> {
        let shape = match &self.way {
            Way::Program(_) => None,
            Way::Job(_, shape) => Some(*shape),
            Way::Captured(captured) => Some(captured.launch.shape),
        };
        Code { cubin: &self.module.cubin, mangled: &self.mangled, shape }
    }

    /// Runs the program to the launch, unless it is there.
    pub fn open(&mut self) -> Result<VerificationCoverage, MeasureError> {
        self.reach(None).map(|paused| paused.checked)
    }

    /// Ends the program, which frees its memory.
    pub fn close(&mut self) {
        self.paused = None;
    }

    /// The time of a launch of `code`, if that leaves what the program's own kernel does.
    pub fn measure(&mut self, code: Code<'_>, effort: Effort) -> Result<f64, MeasureError> {
        loop {
            let paused = self.reach(None)?;
            let was_pristine = paused.is_pristine;
            let trial = paused.trial(code, effort);
            let Err(MeasureError::Failed(failure)) = &trial else { return trial };
            if !matches!(failure, Invalid::WrongResult(_)) || paused.mend().is_err() {
                self.close();
            }
            // Otherwise a stray write by an earlier candidate may be to blame.
            if was_pristine {
                let place = format!("in {}", kernel_name(code.mangled));
                return Err(MeasureError::Failed(failure.clone().at(&place)));
            }
        }
    }

    /// `running` is the program paused at an earlier launch, if there is one to go on with.
    fn reach(&mut self, mut running: Option<Channel>) -> Result<&mut Paused, MeasureError> {
        let paused = loop {
            if let Some(paused) = self.paused.take() {
                break paused;
            }
            let (waiting, again) = match &mut self.way {
                Way::Program(_) => (running.take(), " again"),
                Way::Job(launcher, _) => (launcher.waiting.take(), ""),
                Way::Captured(captured) => (Some(captured.start()?), " again"),
            };
            let mut channel = waiting.map_or_else(|| Channel::start(&self.target, Stdio::null()), Ok)?;
            if let Way::Program(launch) = &self.way {
                channel = self.run_to(launch, channel)?;
            }
            let doing = format!("launching {}{again}", kernel_name(&self.mangled));
            self.paused = self.learn(channel).map_err(|failure| failure.during(&doing))?;
        };
        Ok(self.paused.insert(paused))
    }

    fn run_to(&self, wanted: &Launch, mut channel: Channel) -> Result<Channel, MeasureError> {
        let limits = channel.release(&format!("go {} {}", wanted.kernel, wanted.nth), self.target.timeout);
        let missed = |how: &str| {
            let kernel = kernel_name(&self.mangled);
            MeasureError::Unfit(format!("a launch of {kernel} could not be reached again: {how}"))
        };
        loop {
            match channel.news(&limits)? {
                ProbeMessage::Paused(launch) if launch.is_same_as(wanted) => return Ok(channel),
                ProbeMessage::Paused(_) => return Err(missed("its shape differs from run to run")),
                ProbeMessage::Ended(output) => return Err(missed(lost(&output).parts().1)),
                ProbeMessage::Kernel { .. } | ProbeMessage::Launched(_) => {}
            }
        }
    }

    /// Gives nothing if poison killed the program, which then has to be started again.
    fn learn(&mut self, channel: Channel) -> Result<Option<Paused>, MeasureError> {
        let (entry, stated) = (&self.entry, self.conditions.tolerance);
        let mut memory = match &self.way {
            Way::Program(_) => Memory::copy(channel, &self.module, entry)?,
            Way::Job(launcher, _) => launcher.set_up(channel, self.own(), &self.module, entry)?,
            Way::Captured(captured) => {
                let mut memory = Memory::copy(captured.set_up(channel, self.own())?, &self.module, entry)?;
                memory.channel.patience = captured.patience();
                memory
            }
        };
        let start = Instant::now();
        if !matches!(self.way, Way::Job(..)) {
            memory.learn_outputs()?;
        }
        let is_unsteady = memory.learn_unsteadiness(stated.unwrap_or(Tolerance::FOR_UNSTEADY), entry)?;
        let patience = SHORTEST_HANG + start.elapsed() * HANG_FACTOR;
        memory.channel.patience = Duration::from_secs(patience.as_secs()).min(self.target.timeout);

        for (order, index) in memory.worth_poisoning(entry).into_iter().enumerate() {
            if self.spoilers.len() < MOST_SPOILERS && !self.spoilers.contains(&order) {
                match memory.try_poison(index) {
                    Err(MeasureError::Failed(_)) => {
                        self.spoilers.push(order);
                        return Ok(None);
                    }
                    attempt => attempt?,
                }
            }
        }
        // A few launches may agree by chance, and a faster kernel has another order anyway.
        if let Some(tolerance) = stated.or(entry.has_float_atomics.then_some(Tolerance::FOR_UNSTEADY)) {
            (0..memory.spans.len()).try_for_each(|index| memory.allow(index, tolerance, entry).map(drop))?;
        }
        if let Way::Job(launcher, _) = &self.way {
            let patience = std::mem::replace(&mut memory.channel.patience, self.target.timeout);
            launcher.settle(&mut memory)?;
            memory.channel.patience = patience;
        }

        let mut flusher = None;
        if self.conditions.cold_cache {
            let size = 2 * memory.channel.ask("l2")?.first().unwrap_or(&0);
            let address = memory.allocate(size)?;
            memory.channel.queue(format!("clear {address} {size}"));
            flusher = Some((address, size));
        }
        let checked = memory.checked(is_unsteady || entry.has_float_atomics);
        let mut paused = Paused { memory, checked, flusher, is_pristine: false, baseline_ms: f64::INFINITY };
        paused.mend()?;
        // This catches whatever a loaded module lacks that the program's own has.
        let copy = paused.trial(self.own(), Effort::Thorough);
        paused.baseline_ms = copy
            .map_err(|failure| failure.during(&format!("an exact copy of {}", kernel_name(&self.mangled))))?;
        Ok(Some(paused))
    }
}

impl Paused {
    fn trial(&mut self, code: Code<'_>, effort: Effort) -> Result<f64, MeasureError> {
        self.memory.load(code)?;
        self.is_pristine = false;
        self.memory.launch(Side::Candidate, Restore::Poison);
        let first_ms = median(&self.times()?);
        self.memory.check(Side::Candidate, false)?;

        let mut ms = first_ms;
        if first_ms < CLEAR_LOSER * self.baseline_ms + FIRST_LAUNCH_MS {
            let fitting = |budget_ms: f64, most| ((budget_ms / first_ms) as usize).clamp(1, most);
            let launches = fitting(BATCH_MS, BATCH_LAUNCHES);
            let batches = match effort {
                Effort::Quick => 1,
                Effort::Thorough => fitting(THOROUGH_MS, THOROUGH_LAUNCHES) / launches,
            };
            let times: Vec<Vec<f64>> =
                (0..batches).map(|_| self.batch(launches)).collect::<Result<_, _>>()?;
            ms = median(&times.concat());
        }
        if effort == Effort::Thorough {
            self.memory.check(Side::Candidate, true)?;
            self.is_pristine = true;
        }
        Ok(ms)
    }

    /// A launch that runs while the host is queueing others takes about half a microsecond longer. So the GPU waits
    /// until a batch is queued, and a quick trial has batches of the same size as a thorough one.
    fn batch(&mut self, launches: usize) -> Result<Vec<f64>, MeasureError> {
        self.memory.channel.queue(format!("wait {}", (launches - 1) * CYCLES_TO_QUEUE));
        for _ in 0..launches {
            self.memory.restore(Side::Candidate, Restore::Changes);
            if let Some((address, size)) = self.flusher {
                self.memory.flush_with(address, size);
            }
            self.memory.channel.queue("launch 1".into());
        }
        self.times()
    }

    /// Those of the launches since the last call.
    fn times(&mut self) -> Result<Vec<f64>, MeasureError> {
        Ok(self.memory.channel.ask("times")?.into_iter().map(as_ms).collect())
    }

    /// Puts all memory back, and checks that the program's own kernel passes. A stray write may have hit the copies.
    fn mend(&mut self) -> Result<(), MeasureError> {
        self.memory.restore(Side::Own, Restore::Everything);
        self.memory.launch(Side::Own, Restore::Poison);
        self.times()?;
        self.memory.check(Side::Own, true)?;
        self.is_pristine = true;
        Ok(())
    }
}

/// Verifies each code at its launch, in one run of the program if those are in order. One that cannot be
/// reached gives no coverage.
pub(crate) fn verify_in_turn(
    pauses: Vec<(PausedLaunch, Code<'_>)>,
) -> Result<Vec<Option<VerificationCoverage>>, MeasureError> {
    let (mut running, mut all_checked) = (None, Vec::new());
    for (mut pause, code) in pauses {
        let reached = running.take().map(|earlier| pause.reach(Some(earlier)).map(|paused| paused.checked));
        let opened = match reached {
            // Threads may launch in another order this time, so a launch that was passed gets a run of its own.
            None | Some(Err(MeasureError::Unfit(_))) => pause.open(),
            Some(opened) => opened,
        };
        match opened.and_then(|checked| pause.measure(code, Effort::Thorough).map(|_| checked)) {
            Err(MeasureError::Unfit(_)) => all_checked.push(None),
            verified => all_checked.push(Some(verified?)),
        }
        running = pause.paused.and_then(|paused| paused.memory.give_back().ok());
    }
    Ok(all_checked)
}
