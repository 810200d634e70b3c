//! Scoring a build at the chosen launches: the weighted sum of its kernels' times there.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::kernel_profile::KernelProfile;
use crate::compile::{Assembler, Build, DeviceModule, Fingerprint};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::measure::in_place::{Effort, MeasureError, PausedLaunch, VerificationCoverage};
use crate::ptx::kernel_name;
use crate::search::Invalid;
use crate::sys::cancel::CancelToken;
use crate::text::list;
use crate::tuner::session::Session;
use crate::tuner::stopwatch::{DEFAULT_RUNS, Stopwatch};
use crate::tuner::tune::Run;

pub(super) struct InPlace<'a> {
    session: &'a Session<'a>,
    assembler: Assembler<'a>,
    base: Arc<Build>,
    /// The unit and the mangled name of the kernel of each station, and how well it is verified there.
    pub kernels: Vec<(usize, String, VerificationCoverage)>,
    stations: Mutex<Vec<Station>>,
    /// Why measuring in place had to stop, if it had to.
    pub unfit: OnceLock<String>,
}

struct Station {
    pause: PausedLaunch,
    /// How many such launches the program's time holds. With none, it only verifies.
    weight: f64,
    /// A kernel whose code is the same in another build is not timed again.
    seen: HashMap<Fingerprint, Result<f64, Invalid>>,
}

impl<'a> InPlace<'a> {
    /// Pauses a copy of the program at each launch that is scored. Only the first has to succeed.
    pub fn open(run: &Run<'a>, profiled: &mut KernelProfile) -> Result<Self, MeasureError> {
        let (session, cancel) = (run.session, &run.session.settings.cancel);
        let (mut stations, mut kernels) = (Vec::new(), Vec::new());
        for (kernel, pick) in profiled.scored() {
            for (launch, weight) in [(pick.typical, pick.total_ms / pick.typical.ms), (pick.first, 0.0)] {
                let open =
                    |mut pause: PausedLaunch| Ok((session.on_gpu(0, cancel, || Ok(pause.open()))??, pause));
                let (checked, pause) = match profiled.pause_at(run, kernel, launch).and_then(open) {
                    Err(MeasureError::Unfit(why)) if !stations.is_empty() => {
                        session.warn(format!(
                            "a launch of {} is not scored: {why}",
                            kernel_name(&kernel.mangled)
                        ));
                        break;
                    }
                    opened => opened?,
                };
                if weight > 0.0 || !checked.is_blind {
                    kernels.push((kernel.module.unit, kernel.mangled.clone(), checked));
                    stations.push(Station { pause, weight, seen: HashMap::new() });
                }
                if !checked.is_blind || pick.first.nth == pick.typical.nth {
                    break;
                }
            }
        }

        let left = profiled
            .tune_only(&kernels.iter().map(|(_, mangled, _)| kernel_name(mangled)).collect::<Vec<_>>());
        if !left.is_empty() {
            session.warn(format!(
                "not every kernel can be scored at once, so these are not tuned: {}",
                list(left)
            ));
        }

        let units: IndexSet<usize> = kernels.iter().map(|(unit, ..)| *unit).collect();
        let assembler = Assembler::new(&session.builder, units.into_iter().collect());
        let mut watch = Self {
            session,
            assembler,
            base: Arc::clone(&profiled.build),
            kernels,
            stations: Mutex::new(stations),
            unfit: OnceLock::new(),
        };
        match (watch.build(&profiled.build.controls, 0, cancel)?, watch.fingerprint(&profiled.build)?) {
            (Ok(base), Ok(in_program)) if base.fingerprint == in_program => watch.base = Arc::new(base),
            _ => {
                return Err(MeasureError::Unfit(
                    "ptxas alone does not give the code that is in the program".into(),
                ));
            }
        }
        Ok(watch)
    }

    /// Ends the paused programs, so that their memory is free. They start again when they are needed.
    pub fn rest(&self) {
        self.stations.lock().iter_mut().for_each(|station| station.pause.close());
    }

    /// For each station, the module of `build` that holds its kernel, and the kernel's fingerprint.
    fn code<'b>(&self, build: &'b Build) -> Result<Result<Vec<(&'b DeviceModule, Fingerprint)>, Invalid>> {
        let modules = build.modules()?;
        let find = |(unit, mangled, _): &(usize, String, VerificationCoverage)| {
            let module = modules.iter().find(|module| module.unit == *unit);
            let found = module.and_then(|module| Some((module, *module.kernels.get(mangled)?)));
            found.ok_or_else(|| Invalid::Build(format!("it has no kernel {}", kernel_name(mangled))))
        };
        Ok(self.kernels.iter().map(find).collect())
    }

    fn fingerprint(&self, build: &Build) -> Result<Result<Fingerprint, Invalid>> {
        Ok(self.code(build)?.map(|code| Fingerprint::of_all(code.into_iter().map(|(_, print)| print))))
    }

    fn measure(&self, build: &Build, effort: Effort, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        cancel.check()?;
        let code = match self.code(build)? {
            Ok(code) => code,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let mut total = 0.0;
        for (station, (module, print)) in self.stations.lock().iter_mut().zip(code) {
            let time = match station.seen.get(&print).filter(|_| effort == Effort::Quick) {
                Some(time) => time.clone(),
                None => station
                    .pause
                    .measure(&module.cubin, effort)
                    .map_or_else(|failure| self.blame(failure).map(Err), |ms| Ok(Ok(ms)))?,
            };
            station.seen.insert(print, time.clone());
            match time {
                Ok(ms) => total += station.weight * ms,
                failure => return Ok(failure),
            }
        }
        Ok(Ok(total))
    }

    /// What a candidate did wrong, if the failure is a candidate's.
    pub fn blame(&self, failure: MeasureError) -> Result<Invalid> {
        match failure {
            MeasureError::Failed(invalid) => Ok(invalid),
            MeasureError::Refused(why) => Ok(Invalid::Crash(why)),
            MeasureError::Unfit(why) => Err(Error::failed(self.unfit.get_or_init(|| why))),
            MeasureError::Error(error) => Err(error),
        }
    }
}

impl Stopwatch for InPlace<'_> {
    fn base(&self) -> &Arc<Build> {
        &self.base
    }

    fn build(
        &self,
        controls: &[Control],
        ticket: usize,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        let mut build = match self.assembler.build(controls, || self.session.compiler(ticket), cancel)? {
            Ok(build) => build,
            failure => return Ok(failure),
        };
        Ok(self.fingerprint(&build)?.map(|fingerprint| {
            build.fingerprint = fingerprint;
            build
        }))
    }

    fn time(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        self.measure(build, Effort::Thorough, cancel)
    }

    fn time_base(&self) -> Result<f64> {
        self.time(&self.base, &self.session.settings.cancel)?.map_err(|invalid| {
            Error::failed(
                self.unfit.get_or_init(|| format!("the baseline passed at first, and then it {invalid}")),
            )
        })
    }

    fn is_total(&self) -> bool {
        true
    }

    fn time_quickly(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        self.measure(build, Effort::Quick, cancel)
    }

    /// A new best always gets more than a quick time, since that compares only the outputs.
    fn most_runs(&self) -> usize {
        self.session.settings.runs.unwrap_or(DEFAULT_RUNS).max(2)
    }
}
