//! One launch in a replay server, where candidates are verified and timed. The server is started again whenever one of
//! them spoils it.

use std::time::{Duration, Instant};

use super::channel::Channel;
use super::code::{Code, Side};
use super::memory::{Memory, Restore};
use super::{
    Bandwidth, CapturedLaunch, JobLaunch, MeasureError, ReplayServer, Tolerance, VerificationCoverage,
};
use crate::capture::as_ms;
use crate::compile::DeviceModule;
use crate::gpu::Monitor;
use crate::job::Shape;
use crate::measure::Effort;
use crate::ptx::{DistinctPointers, Entry, Subject, kernel_name};
use crate::search::Invalid;
use crate::stats::median;

/// A candidate has hung if it takes this long, and this many times what it took to learn the baseline's result.
const SHORTEST_HANG: Duration = Duration::from_secs(2);
const HANG_FACTOR: u32 = 10;
/// A first launch this much slower than the baseline is the only one. The margin covers a host that was held up.
const CLEAR_LOSER: f64 = 5.0;
const FIRST_LAUNCH_MS: f64 = 10.0;
/// So is that of any code, the baseline's too, where the baseline takes this long. What a first launch adds does not show there.
const LONG_LAUNCH_MS: f64 = 100.0;
/// A batch has as many launches as fit this time, up to this number. A thorough trial has several.
const BATCH_MS: f64 = 2.0;
const BATCH_LAUNCHES: usize = 5;
const THOROUGH_MS: f64 = 10.0;
const THOROUGH_LAUNCHES: usize = 15;
/// In the GPU's cycles, what the host needs to queue one launch with its restores.
const CYCLES_TO_QUEUE: usize = 120_000;
/// After poison has killed the server this often, no more is tried.
const MOST_SPOILERS: usize = 2;

/// What the user asks of every launch.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Conditions {
    pub tolerance: Option<Tolerance>,
    pub cold_cache: bool,
}

/// What the server is set up from.
enum Source {
    Job(Box<JobLaunch>),
    Captured(Box<CapturedLaunch>),
}

pub(crate) struct ReplayedLaunch {
    server: ReplayServer,
    source: Source,
    mangled: String,
    /// The baseline's.
    shape: Shape,
    module: DeviceModule,
    entry: Entry,
    conditions: Conditions,
    /// The poisonings, by their order, that crashed or hung the program's own kernel.
    spoilers: Vec<usize>,
    /// A server that was started early, since the driver takes longer over that than anything else does.
    waiting: Option<Channel>,
    ready: Option<Ready>,
    /// The time of the baseline and its use of the memory, once it has been opened.
    pub first: (f64, Option<Bandwidth>),
}

struct Ready {
    memory: Memory,
    checked: VerificationCoverage,
    /// The address and size of a buffer that is read in order to empty the cache.
    flusher: Option<(u64, u64)>,
    /// Whether all of memory was compared since a candidate last ran.
    is_pristine: bool,
    baseline_ms: f64,
}

impl ReplayedLaunch {
    /// For a job whose baseline is this code.
    pub fn of_job(
        mut job: JobLaunch,
        code: Code<'_>,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let (server, waiting) = (job.server.clone(), job.waiting.take());
        Ok(Self {
            waiting,
            ..Self::new(server, Source::Job(job.into()), code.mangled, code.shape, module, conditions)?
        })
    }

    /// `module` has the program's own code. Nothing is started yet.
    pub(super) fn of_capture(
        captured: CapturedLaunch,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let (server, mangled, shape) =
            (captured.server.clone(), captured.launch.kernel.clone(), captured.launch.shape);
        let sizes = Vec::from_iter(captured.launch.arguments.iter().map(|bytes| bytes.0.len()));
        let launch =
            Self::new(server, Source::Captured(captured.into()), &mangled, shape, module, conditions)?;
        let misfit = || MeasureError::Unfit("its arguments are not the kernel's".into());
        if launch.entry.argument_sizes == sizes { Ok(launch) } else { Err(misfit()) }
    }

    fn new(
        server: ReplayServer,
        source: Source,
        mangled: &str,
        shape: Shape,
        module: &DeviceModule,
        conditions: Conditions,
    ) -> Result<Self, MeasureError> {
        let missing =
            || MeasureError::Unfit(format!("the kernel {} is not in the PTX", kernel_name(mangled)));
        let (entry, mangled, module) =
            (module.entry(mangled)?.ok_or_else(missing)?, mangled.into(), module.clone());
        let (spoilers, waiting, ready, first) = Default::default();
        Ok(Self {
            server,
            source,
            mangled,
            shape,
            module,
            entry,
            conditions,
            spoilers,
            waiting,
            ready,
            first,
        })
    }

    pub fn argument_count(&self) -> usize {
        self.entry.argument_sizes.len()
    }

    pub fn float_arguments(&self) -> Vec<usize> {
        let is_float = |position: &usize| {
            self.entry.float_subjects.iter().any(|it| it.0 == Subject::Argument(*position, 0))
        };
        (0..self.argument_count()).filter(is_float).collect()
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Whether it stands for its own shape alone, and that can have a variant.
    pub fn is_plain(&self) -> bool {
        matches!(&self.source, Source::Captured(it) if it.launch.is_plain)
    }

    /// The pointers that it only loads through, and that are in other allocations than those that it stores through.
    pub fn distinct_pointers(&self) -> DistinctPointers {
        if let Source::Captured(it) = &self.source {
            it.launch.distinct.clone()
        } else {
            DistinctPointers::default()
        }
    }

    /// The shapes that it stands for which can have a variant. With several, only a run of the program can check and time those.
    pub fn variant_shapes(&self, has_program: bool) -> Vec<Shape> {
        match &self.source {
            _ if self.is_plain() => vec![self.shape],
            Source::Captured(it) if has_program => it.launch.plain_shapes.clone(),
            _ => Vec::new(),
        }
    }

    pub(super) fn own(&self) -> Code<'_> {
        Code { cubin: &self.module.cubin, mangled: &self.mangled, shape: self.shape }
    }

    /// Starts its server, which times nothing yet, so several can do this at once. A failure comes again when it is opened.
    pub(super) fn start(&mut self) {
        self.waiting = self.started().ok();
    }

    fn started(&self) -> Result<Channel, MeasureError> {
        match &self.source {
            Source::Job(_) => self.server.start(&[]),
            Source::Captured(captured) => captured.start(self.own(), &self.entry),
        }
    }

    /// Learns what the program's own kernel does there, unless that is known.
    pub fn open(&mut self) -> Result<VerificationCoverage, MeasureError> {
        self.ready().map(|ready| ready.checked)
    }

    /// Ends the server, which frees its memory.
    pub fn close(&mut self) {
        (self.waiting, self.ready) = (None, None);
    }

    /// The time of a launch of `code`, if that leaves what the program's own kernel does.
    pub fn measure(&mut self, code: Code<'_>, effort: Effort) -> Result<f64, MeasureError> {
        loop {
            let ready = self.ready()?;
            let was_pristine = ready.is_pristine;
            let trial = ready.trial(code, effort);
            let Err(MeasureError::Failed(failure)) = &trial else { return trial };
            if !matches!(failure, Invalid::WrongResult(_)) || ready.mend().is_err() {
                self.close();
            }
            // Otherwise a stray write by an earlier candidate may be to blame.
            if was_pristine {
                let place = format!("in {}", kernel_name(code.mangled));
                return Err(MeasureError::Failed(failure.clone().at(&place)));
            }
        }
    }

    /// The same for its energy.
    pub fn joules(&mut self, code: Code<'_>, monitor: &Monitor) -> Result<f64, MeasureError> {
        let ms = self.measure(code, Effort::Thorough)?;
        let ready = self.ready()?;
        ready.is_pristine = false;
        let joules = ready.memory.joules(ms, monitor);
        joules.inspect_err(|_| self.close())
    }

    pub fn has_server(&self) -> bool {
        self.waiting.is_some() || self.ready.is_some()
    }

    fn ready(&mut self) -> Result<&mut Ready, MeasureError> {
        let ready = loop {
            if let Some(ready) = self.ready.take() {
                break ready;
            }
            let again = if matches!(self.source, Source::Job(_)) { "" } else { " again" };
            let doing = format!("launching {}{again}", kernel_name(&self.mangled));
            let channel = self.waiting.take().map_or_else(|| self.started(), Ok);
            self.ready = channel.and_then(|it| self.learn(it)).map_err(|failure| failure.during(&doing))?;
        };
        Ok(self.ready.insert(ready))
    }

    /// Gives nothing if poison killed the server, which then has to be started again.
    fn learn(&mut self, channel: Channel) -> Result<Option<Ready>, MeasureError> {
        let (entry, stated) = (&self.entry, self.conditions.tolerance);
        let mut memory = match &self.source {
            Source::Job(job) => job.set_up(channel, self.own(), &self.module, entry)?,
            Source::Captured(captured) => {
                let mut memory = Memory::copy(channel, &self.module, entry)?;
                memory.channel.patience = captured.patience();
                memory
            }
        };
        let start = Instant::now();
        if !matches!(self.source, Source::Job(_)) {
            memory.learn_outputs()?;
        }
        let is_unsteady = memory.learn_unsteadiness(stated, entry)?;
        let patience = SHORTEST_HANG + start.elapsed() * HANG_FACTOR;
        memory.channel.patience = Duration::from_secs(patience.as_secs()).min(self.server.timeout);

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
        let has_float_atomics = !entry.float_atomics.is_empty();
        let allows_rounding = matches!(&self.source, Source::Job(job) if job.plan.job.allows_rounding());
        if stated.is_some() || has_float_atomics || allows_rounding {
            (0..memory.spans.len()).try_for_each(|index| memory.allow(index, stated, entry).map(drop))?;
        }
        if let Source::Job(job) = &self.source {
            let patience = std::mem::replace(&mut memory.channel.patience, self.server.timeout);
            job.settle(&mut memory)?;
            memory.channel.patience = patience;
        }

        let mut flusher = None;
        if self.conditions.cold_cache {
            let size = 2 * memory.channel.ask("limits")?.first().unwrap_or(&0);
            let address = memory.allocate(size)?;
            memory.channel.queue(format!("clear {address} {size}"));
            flusher = Some((address, size));
        }
        let checked = memory.checked(is_unsteady || has_float_atomics);
        let mut ready = Ready { memory, checked, flusher, is_pristine: false, baseline_ms: f64::INFINITY };
        ready.mend()?;
        // This catches whatever a loaded module lacks that the program's own has.
        let copy = ready.trial(self.own(), Effort::Thorough);
        ready.baseline_ms = copy
            .map_err(|failure| failure.during(&format!("an exact copy of {}", kernel_name(&self.mangled))))?;
        self.first = (ready.baseline_ms, Bandwidth::of(&mut ready.memory, entry, ready.baseline_ms)?);
        Ok(Some(ready))
    }
}

impl Ready {
    fn trial(&mut self, code: Code<'_>, effort: Effort) -> Result<f64, MeasureError> {
        self.memory.load(code)?;
        self.is_pristine = false;
        self.memory.launch(Side::Candidate, Restore::Poison);
        let first_ms = median(&self.times()?);
        self.memory.check(Side::Candidate, false)?;

        let mut ms = first_ms;
        let is_long = (LONG_LAUNCH_MS..f64::INFINITY).contains(&self.baseline_ms) && self.flusher.is_none();
        if !is_long && first_ms < CLEAR_LOSER * self.baseline_ms + FIRST_LAUNCH_MS {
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
