//! Scoring a build at chosen launches: the weighted sum of its kernels' times there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ReplayedLaunch;
use super::code::Code;
use crate::compile::{Build, Fingerprint, KernelId};
use crate::controls::Control;
use crate::error::Error;
use crate::gpu::Monitor;
use crate::job::{Plan, Shape};
use crate::measure::{Effort, Measurer, failed_again};
use crate::ptx::{Fact, find_kernel};
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;

#[derive(Clone)]
pub(crate) struct InPlace {
    pub launches: Arc<Mutex<Vec<ScoredLaunch>>>,
    /// Whether whole runs can take its place.
    pub has_program: bool,
}

pub(crate) struct ScoredLaunch {
    pub replayed: ReplayedLaunch,
    pub launched: Launched,
    /// How many such launches the program's time holds. With none, it only verifies.
    pub weight: f64,
    /// The place of its workload.
    pub workload: usize,
    /// What may be assumed here.
    pub facts: Vec<Fact>,
    /// A kernel whose code is the same in another build is not timed again. Each has the controls that first gave it.
    pub seen: HashMap<Fingerprint, (Result<f64, Invalid>, Vec<Control>)>,
}

impl ScoredLaunch {
    /// For the first workload.
    pub fn new(replayed: ReplayedLaunch, launched: Launched, weight: f64) -> Self {
        Self { replayed, launched, weight, workload: 0, facts: Vec::new(), seen: HashMap::new() }
    }

    /// The time of one launch.
    pub fn measure(&mut self, build: &Build, effort: Effort) -> Attempt<f64> {
        let (code, print) = self.launched.code(build)?;
        if let Some((time, _)) = self.seen.get(&print).filter(|_| effort == Effort::Quick) {
            return Ok(time.clone()?);
        }
        let time = match self.replayed.measure(code, effort) {
            Ok(ms) => Ok(ms),
            Err(failure) => Err(Failure::from(failure).invalid()?),
        };
        self.seen.entry(print).or_insert_with(|| (time.clone(), build.info.controls.clone())).0 =
            time.clone();
        Ok(time?)
    }

    /// The same for a build of its kernel alone, which is launched with this `shape`.
    pub fn measure_variant(&mut self, made: &Build, shape: Shape, effort: Effort) -> Attempt<f64> {
        let kernel = self.launched.kernel().ok_or_else(|| Error::failed("a job has no variants"))?;
        let code = Code { cubin: &made.kernel(kernel)?.0.cubin, mangled: &kernel.mangled, shape };
        Ok(self.replayed.measure(code, effort)?)
    }

    /// The controls of the candidates that were seen to take less than `ms` here, the fastest first.
    pub fn faster_than(&self, ms: f64, doubted: &[Fingerprint]) -> Vec<Vec<Control>> {
        let trusted = self.seen.iter().filter(|(code, _)| !doubted.contains(code));
        let mut all =
            Vec::from_iter(trusted.filter_map(|(_, (time, controls))| {
                Some((time.clone().ok().filter(|it| *it < ms)?, controls))
            }));
        all.retain(|(_, controls)| !controls.iter().any(Control::misses_guard));
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.into_iter().map(|(_, controls)| controls.clone()).collect()
    }
}

/// Which of a build's kernels a launch is of.
pub(crate) enum Launched {
    /// Its name and its shape may depend on the macros.
    Job(Arc<Plan>),
    /// A build with no controls is launched from `base`, if there is one.
    Captured { kernel: KernelId, shape: Shape, base: Option<PathBuf> },
}

impl Launched {
    pub fn kernel(&self) -> Option<&KernelId> {
        match self {
            Self::Captured { kernel, .. } => Some(kernel),
            Self::Job(_) => None,
        }
    }

    pub fn code<'a>(&'a self, build: &'a Build) -> Attempt<(Code<'a>, Fingerprint)> {
        match self {
            Self::Captured { kernel, shape, base } => {
                let (module, print) = build.kernel(kernel)?;
                let cubin = base.as_ref().filter(|_| build.info.controls.is_empty()).unwrap_or(&module.cubin);
                Ok((Code { cubin, mangled: &kernel.mangled, shape: *shape }, print))
            }
            Self::Job(plan) => {
                let module =
                    build.modules()?.first().ok_or_else(|| Invalid::Build("it made no cubin".into()))?;
                let (names, controls) = (module.kernels.keys().map(String::as_str), &build.info.controls);
                let mangled = find_kernel(names, &plan.kernel(controls), true)
                    .map_err(|error| Invalid::Build(error.to_string()))?;
                let shape = plan.shape(controls).map_err(Invalid::NoScore)?;
                Ok((Code { cubin: &module.cubin, mangled, shape }, build.info.fingerprint))
            }
        }
    }
}

impl Measurer for InPlace {
    fn measure(&self, build: &Build, effort: Effort, cancel: &CancelToken) -> Attempt<Vec<f64>> {
        cancel.check()?;
        let mut totals = Vec::new();
        for launch in self.launches.lock().iter_mut() {
            totals.resize(totals.len().max(launch.workload + 1), 0.0);
            totals[launch.workload] += launch.weight * launch.measure(build, effort)?;
        }
        Ok(totals)
    }

    fn joules(&self, build: &Build, monitor: &Monitor) -> Attempt<f64> {
        let (mut launches, mut total) = (self.launches.lock(), 0.0);
        for ScoredLaunch { replayed, launched, weight, .. } in
            launches.iter_mut().filter(|it| it.weight > 0.0)
        {
            total += *weight * replayed.joules(launched.code(build)?.0, monitor)?;
        }
        monitor.check_for_energy(launches.iter().filter(|it| it.replayed.has_server()).count())?;
        Ok(total)
    }

    fn launches_ms(&self, build: &Build) -> Vec<f64> {
        let ms = |it: &ScoredLaunch| {
            Some(it.weight * it.seen.get(&it.launched.code(build).ok()?.1)?.0.as_ref().ok()?)
        };
        self.launches.lock().iter().map_while(ms).collect()
    }

    fn base_failed(&self, invalid: Invalid) -> Error {
        match self.has_program {
            true => Error::unfit(format!("the baseline passed at first, and then it {invalid}")),
            false => failed_again(invalid),
        }
    }

    fn rest(&self) {
        self.launches.lock().iter_mut().for_each(|launch| launch.replayed.close());
    }
}
