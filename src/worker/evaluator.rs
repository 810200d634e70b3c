//! A compiler and a measurer together, and the orders in which builds are measured.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::requests::{Opened, Scores, Screening};
use crate::compile::{Build, Compiler};
use crate::controls::Control;
use crate::error::Result;
use crate::gpu::GpuAccess;
use crate::measure::{Effort, Measurer, workloads};
use crate::search::{Attempt, Failure};
use crate::stats::{self, Comparison, Side, earns_another_run, geometric_mean, median};
use crate::sys::cancel::CancelToken;

/// The latest builds are kept for the requests that follow. One that has gone is compiled again.
const MOST_KEPT: usize = 32;
/// In one comparison, this many runs on a throttled GPU are made again, each after a rest.
const MOST_RETRIES: usize = 10;
const REST: Duration = Duration::from_millis(300);

pub(crate) struct Builds {
    compiler: Box<dyn Compiler>,
    pub base: Arc<Build>,
    kept: Mutex<VecDeque<Arc<Build>>>,
}

impl Builds {
    pub fn new(compiler: impl Compiler + 'static, base: Build) -> Arc<Self> {
        Arc::new(Self { compiler: Box::new(compiler), base: Arc::new(base), kept: Mutex::default() })
    }

    pub fn compile(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Arc<Build>> {
        let build = self.compiler.compile(controls, ticket, cancel).map_err(Failure::unless_disk_is_full)?;
        let build = Arc::new(build);
        self.keep(Arc::clone(&build));
        Ok(build)
    }

    pub fn keep(&self, build: Arc<Build>) {
        let mut kept = self.kept.lock();
        kept.push_front(build);
        let oldest = (kept.len() > MOST_KEPT).then(|| kept.pop_back());
        // Removing its files holds up nobody.
        drop((kept, oldest));
    }

    fn find(&self, controls: &[Control]) -> Option<Arc<Build>> {
        let is_it = |build: &&Arc<Build>| build.info.controls == controls;
        [&self.base].into_iter().chain(&*self.kept.lock()).find(is_it).cloned()
    }

    pub fn get(&self, controls: &[Control], cancel: &CancelToken) -> Attempt<Arc<Build>> {
        self.find(controls).map_or_else(|| self.compile(controls, 0, cancel), Ok)
    }
}

/// Its methods answer the [requests](super::Worker) of the same names.
pub(crate) struct Evaluator<'a> {
    pub builds: Arc<Builds>,
    pub measurer: Box<dyn Measurer>,
    pub opened: Opened,
    gpu: Arc<GpuAccess<'a>>,
    /// In this search. It is newer than the one in a request that has waited for the GPU.
    best: Mutex<f64>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        builds: Arc<Builds>,
        measurer: Box<dyn Measurer>,
        opened: Opened,
        gpu: Arc<GpuAccess<'a>>,
    ) -> Self {
        let opened = Opened { base: builds.base.info.clone(), ..opened };
        Self { builds, measurer, opened, gpu, best: Mutex::new(f64::INFINITY) }
    }

    fn score(&self, build: &Build, effort: Effort, cancel: &CancelToken) -> Attempt<f64> {
        Ok(workloads::score(&self.opened.workloads, &self.measurer.measure(build, effort, cancel)?))
    }

    fn run_base(&self, cancel: &CancelToken) -> Result<Vec<f64>> {
        let times = self.measurer.measure(&self.builds.base, Effort::Thorough, cancel);
        times.map_err(|failure| failure.fatal(|invalid| self.measurer.base_failed(invalid)))
    }

    /// Each search starts with this.
    pub fn measure_base(&self, runs: usize, cancel: &CancelToken) -> Result<Vec<f64>> {
        *self.best.lock() = f64::INFINITY;
        self.gpu.alone(0, cancel, || (0..runs).map(|_| Ok(geometric_mean(&self.run_base(cancel)?))).collect())
    }

    pub fn screen(
        &self,
        controls: &[Control],
        ticket: usize,
        best: f64,
        cancel: &CancelToken,
    ) -> Attempt<Screening> {
        let build = self.builds.get(controls, cancel)?;
        self.builds.kept.lock().retain(|kept| !Arc::ptr_eq(kept, &build));
        self.gpu.alone(ticket, cancel, || {
            let (start, mut scores, mut own_best) = (Instant::now(), Vec::new(), self.best.lock());
            while earns_another_run(&scores, best.min(*own_best), self.opened.most_runs) {
                let effort = if scores.is_empty() { Effort::Quick } else { Effort::Thorough };
                match self.score(&build, effort, cancel) {
                    Ok(score) => scores.push(score),
                    Err(failure) => {
                        let invalid = failure.unless_disk_is_full().invalid()?;
                        return Ok(Screening {
                            scores: Err(invalid),
                            launches_ms: Vec::new(),
                            on_gpu: start.elapsed(),
                        });
                    }
                }
            }
            *own_best = own_best.min(median(&scores));
            Ok(Screening {
                scores: Ok(scores),
                launches_ms: self.measurer.launches_ms(&build),
                on_gpu: start.elapsed(),
            })
        })
    }

    pub fn measure_in_turns(
        &self,
        lists: &[Vec<Control>],
        rounds: usize,
        cancel: &CancelToken,
    ) -> Result<Vec<Scores>> {
        let mut runners = Vec::new();
        // Those that are kept are taken first, since compiling the others would push them out.
        let kept = Vec::from_iter(lists.iter().map(|controls| self.builds.find(controls)));
        for (controls, kept) in lists.iter().zip(kept) {
            runners.push(match kept.map_or_else(|| self.builds.compile(controls, 0, cancel), Ok) {
                Ok(build) => Ok((build, Vec::new())),
                Err(failure) => Err(failure.invalid()?),
            });
        }
        self.gpu.alone(0, cancel, || {
            for place in (0..lists.len()).cycle().take(rounds * lists.len()) {
                let Ok((build, scores)) = &mut runners[place] else { continue };
                match self.score(build, Effort::Thorough, cancel) {
                    Ok(score) => scores.push(score),
                    Err(failure) => runners[place] = Err(failure.invalid()?),
                }
            }
            Ok(runners.into_iter().map(|runner| runner.map(|(_, scores)| scores)).collect())
        })
    }

    pub fn compare(&self, controls: &[Control], pairs: usize, cancel: &CancelToken) -> Attempt<Comparison> {
        let (build, mut retries, mut throttling) = (self.builds.get(controls, cancel)?, 0, None);
        let at_full_speed = |side| loop {
            let times = match side {
                Side::Baseline => self.run_base(cancel)?,
                Side::Challenger => self.measurer.measure(&build, Effort::Thorough, cancel)?,
            };
            let cause = self.gpu.monitor.throttling();
            if cause.is_none() || retries == MOST_RETRIES {
                throttling = cause.or(throttling);
                return Ok(times);
            }
            retries += 1;
            thread::sleep(REST);
        };
        let steps_ms = Vec::from_iter(self.opened.workloads.iter().map(|workload| workload.step_ms));
        let compared = self.gpu.alone(0, cancel, || stats::compare_each(pairs, &steps_ms, at_full_speed));
        if let Some(cause) = throttling {
            self.gpu.log.warn(format!("the GPU was slowed by {cause} during a comparison, even after resting, so its times may not hold"));
        }
        compared
    }
}
