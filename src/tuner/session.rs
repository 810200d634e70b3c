//! What tuning and replaying share: the machine, the compiler, the program and its baseline.

use std::path::PathBuf;
use std::sync::{Once, OnceLock};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::input::{Setup, TuningInput};
use super::{Event, Observer, TimingMode, Tuner};
use crate::compile::{Arguments, Build, Builder, Product, Project, check_missing_sites};
use crate::controls::{Blob, Control, Origin, SourceFile, Tool};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuLock, Monitor, Survey};
use crate::measure::in_place::{MeasureError, Probe, Profile, Target};
use crate::measure::{Goal, Request, Rules, Sample};
use crate::search::Invalid;
use crate::sys::cancel::CancelToken;
use crate::sys::queue::{Permit, TicketQueue};
use crate::target::Arch;

pub(super) struct Session<'a> {
    pub settings: &'a Tuner,
    pub observe: Observer<'a>,
    pub goal: Goal,
    pub input: TuningInput,
    pub builder: Builder,
    pub arch: Arch,
    /// The blob that the compiler's options named.
    pub blob: Option<Blob>,
    pub survey: Survey,
    /// As the user gave them, before the baseline settles the rest.
    pub rules: Rules,
    compilers: TicketQueue,
    gpu_lock: GpuLock,
    told_of_waiting: Once,
    pub monitor: Monitor,
    /// Every one so far, for the report.
    pub warnings: Mutex<Vec<String>>,
    probe: OnceLock<Result<Probe, MeasureError>>,
}

impl<'a> Session<'a> {
    pub fn open(settings: &'a Tuner, observe: Observer<'a>) -> Result<Self> {
        let has_commands = settings.build_command.is_some() || settings.run_command.is_some();
        let job = settings.read_job()?;
        let is_ptx =
            !has_commands && job.is_none() && Project::check_sources(&settings.sources)?[0].ends_with(".ptx");
        let rules =
            Rules::new(settings.time_regex.as_deref(), settings.pass_regex.as_deref(), settings.check)?
                .summing(settings.sums_times)
                .comparing(&settings.compared_files);
        let survey = Survey::of_this_machine();
        let goal = choose_goal(settings.goals.first().copied(), &survey, is_ptx, observe)?;
        if settings.timing == TimingMode::InPlace && (goal != Goal::Time || survey.gpu.is_err()) {
            return Err(Error::input("timing in place needs a GPU, and time as the objective"));
        }
        if settings.workloads.len() > 1 && goal == Goal::Time {
            if settings.timing == TimingMode::InPlace || settings.has_in_place_options() {
                return Err(Error::input("several workloads cannot be timed in place")
                    .note("give --exec-args once, or use --timing whole"));
            } else if settings.timing == TimingMode::Auto && survey.gpu.is_ok() {
                observe(Event::Note("Timing whole runs, not kernels in place: there are several workloads"));
            }
        }
        let setup = Setup { settings, observe, survey: &survey, goal };
        let toolkit = setup.toolkit()?;
        let mut options = Arguments::parse(Tool::Nvcc, &settings.nvcc_options);
        let blob = toolkit.take_blob(&mut options)?;
        let gpu_lock = GpuLock::new(survey.gpu.as_ref().ok().filter(|_| goal == Goal::Time))?;
        let (input, builder, arch) = match options.words().first() {
            _ if !has_commands => setup.sources(toolkit, options, blob.as_ref(), job)?,
            None => setup.commands(&toolkit, &gpu_lock)?,
            Some(word) => {
                return Err(Error::input(format!(
                    "with --build or --run, {word} belongs in the project's own build"
                )));
            }
        };
        Ok(Self {
            monitor: Monitor::of(survey.gpu.as_ref().ok().filter(|_| goal == Goal::Time)),
            warnings: Mutex::default(),
            settings,
            observe,
            goal,
            input,
            builder,
            arch,
            blob,
            survey,
            rules,
            compilers: TicketQueue::new(settings.jobs),
            gpu_lock,
            told_of_waiting: Once::new(),
            probe: OnceLock::new(),
        })
    }

    /// [`Self::goal`], and any others.
    pub fn goals(&self) -> Vec<Goal> {
        self.settings.goals_after(self.goal)
    }

    pub fn is_timed(&self) -> bool {
        self.goal == Goal::Time
    }

    pub fn may_time_in_place(&self) -> bool {
        self.gpu().is_some()
            && self.input.job().is_none()
            && self.settings.timing != TimingMode::Whole
            && self.settings.workloads.len() <= 1
    }

    /// It is built when it is first asked for.
    pub fn probe(&self) -> Result<&Probe, MeasureError> {
        if self.input.project().is_none() {
            return Err(MeasureError::Unfit("its own build links it, so the probe cannot be added".into()));
        }
        self.probe
            .get_or_init(|| Probe::build(&self.builder, &self.settings.cancel))
            .as_ref()
            .map_err(MeasureError::clone)
    }

    /// The program of `build`, with the probe linked in.
    pub fn with_probe(&self, build: &Build, cancel: &CancelToken) -> Result<Target, MeasureError> {
        let settings = self.settings;
        self.probe()?.link(&self.builder, build, settings.first_workload(), settings.run_timeout, cancel)
    }

    /// One run of a build with each launch timed. Call it within [`Self::on_gpu`].
    pub fn profile(&self, build: &Build, cancel: &CancelToken) -> Result<Profile, MeasureError> {
        Profile::take(&self.with_probe(build, cancel)?)
    }

    pub fn note(&self, text: impl AsRef<str>) {
        (self.observe)(Event::Note(text.as_ref()));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.warnings.lock().push(text.as_ref().into());
        (self.observe)(Event::Warning(text.as_ref()));
    }

    /// Call it when none of our own programs is running or paused.
    pub fn warn_of_outside_load(&self) -> Result<()> {
        const WARNING: &str =
            "another program is using this GPU, which can disturb every time that is measured";
        let others = || self.on_gpu(0, &self.settings.cancel, || Ok(self.monitor.processes()));
        if self.monitor.is_working()
            && others()? > 0
            && !self.warnings.lock().iter().any(|said| said == WARNING)
        {
            self.warn(WARNING);
        }
        Ok(())
    }

    fn gpu(&self) -> Option<&Gpu> {
        self.survey.gpu.as_ref().ok().filter(|_| self.is_timed())
    }

    /// The sources, the user's headers that they include, and a job's own files.
    pub fn user_files(&self) -> Result<Vec<PathBuf>> {
        if let Some(kernel) = self.input.job() {
            return Ok(kernel.sources.iter().cloned().chain(kernel.plan.files()).collect());
        }
        self.builder.user_files(&self.settings.cancel)?.map_err(|invalid| self.baseline_error(&invalid))
    }

    /// What decides the meaning of a score, beyond the [`origin`](Self::origin).
    pub fn method(&self) -> serde_json::Value {
        let mut method = self.settings.method();
        method["the job"] = self.input.job().map(|kernel| kernel.plan.digest()).into();
        method
    }

    /// The conditions of this run, as a blob records them.
    pub fn origin(&self, user_files: &[PathBuf]) -> Result<Origin> {
        let [sources, nvcc_options] = self.input.words();
        Ok(Origin {
            compiler: self.builder.toolkit().build().into(),
            arch: self.arch,
            gpu: self.gpu().map(|gpu| gpu.name.clone()),
            objective: self.goal.name().into(),
            sources,
            files: SourceFile::read_all(user_files)?,
            nvcc_options,
            device_code: None,
            kernel_parameters: Default::default(),
            exec_args: self.settings.first_workload().into(),
            more_exec_args: self.settings.workloads.iter().skip(1).cloned().collect(),
            driver: self
                .gpu()
                .and_then(|_| self.monitor.driver().or(Some(format!("for CUDA {}", self.survey.driver?)))),
        })
    }

    /// How far a build has to go in order to be scored.
    pub fn product(&self) -> Product {
        if self.is_timed() && self.input.job().is_none() { Product::Program } else { Product::DeviceCode }
    }

    /// Waits for one of the `--jobs` places in which to build. The lowest `ticket` goes first.
    pub fn compiler(&self, ticket: usize) -> Permit<'_> {
        self.compilers.wait(ticket)
    }

    /// Builds several lists of controls side by side.
    pub fn build_all<'c>(
        &self,
        lists: impl Iterator<Item = &'c [Control]>,
        product: Product,
    ) -> Result<Vec<Result<Build, Invalid>>> {
        let build = |controls| {
            let _turn = self.compiler(0);
            self.builder.build(controls, product, &self.settings.cancel)
        };
        lists.collect::<Vec<_>>().into_par_iter().map(build).collect()
    }

    /// Builds with a saved blob, warning of whatever is not as it was when that was tuned.
    pub fn rebuild(&self, blob: &Blob, user_files: &[PathBuf], product: Product) -> Result<Build> {
        self.builder.toolkit().check_controls(blob.controls())?;
        let mut now = self.origin(user_files)?;
        if let Some(then) = blob.origin().filter(|_| !self.is_timed()) {
            (now.exec_args, now.more_exec_args) = (then.exec_args.clone(), then.more_exec_args.clone());
        }
        let differences = blob.origin().map_or(Vec::new(), |then| then.differences(&now));
        differences.iter().for_each(|difference| {
            self.warn(format!("the blob was tuned under other conditions; {difference}"))
        });

        let build = self
            .builder
            .build(blob.controls(), product, &self.settings.cancel)?
            .map_err(|invalid| failed_with_blob(&invalid))?;
        check_missing_sites(&build.missing_sites(), self.settings.ignore_missing_sites, |warning| {
            self.warn(warning)
        })?;
        build.withheld().iter().for_each(|warning| self.warn(warning));
        let tuned_code = blob.origin().and_then(|origin| origin.device_code.as_ref());
        if differences.is_empty() && tuned_code.is_some_and(|code| *code != build.device_code.to_string()) {
            self.warn("the device code is not the one that was tuned, though the sources and the compiler seem to be");
        }
        Ok(build)
    }

    /// Runs `work` while nothing else of ours, in any process, uses the GPU.
    pub fn on_gpu<T>(
        &self,
        ticket: usize,
        cancel: &CancelToken,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let tell = || {
            self.told_of_waiting
                .call_once(|| self.warn("another tuner is using this GPU, so the two take turns"))
        };
        self.gpu_lock.with(ticket, cancel, tell, work)
    }

    /// One run of a build, read by `rules`. Call it within [`Self::on_gpu`].
    pub fn run(
        &self,
        build: &Build,
        arguments: &[String],
        rules: &Rules,
        cancel: &CancelToken,
    ) -> Result<Result<Sample, Invalid>> {
        if !rules.has_timer() {
            let _marks = rules.mark_files();
            return match self.profile(build, cancel) {
                Ok(profile) => Ok(rules.judge(&profile.output, Some(profile.total_ms()))),
                Err(MeasureError::Error(error)) => Err(error),
                Err(failure) => Ok(Err(Invalid::NoScore(format!("its kernels cannot be timed: {failure}")))),
            };
        }
        let settings = self.settings;
        let request = |executable, arguments, environment| Request {
            executable,
            arguments,
            environment,
            timeout: settings.run_timeout,
            rules: rules.clone(),
        };
        let TuningInput::Commands(project) = &self.input else {
            return request(build.executable(), arguments.into(), Vec::new()).run(cancel);
        };
        if let Err(invalid) = project.install(&build.controls, cancel)? {
            return Ok(Err(invalid));
        }
        let arguments = vec!["-c".into(), settings.run_command.clone().unwrap_or_default()];
        let sample = request("/bin/sh".into(), arguments, project.environment()).run(cancel)?;
        project.check_build()?;
        project.check_run().or_else(|error| if sample.is_ok() { Err(error) } else { Ok(()) }).map(|()| sample)
    }
}

fn choose_goal(asked: Option<Goal>, survey: &Survey, is_ptx: bool, observe: Observer<'_>) -> Result<Goal> {
    let untimed = |why: &str| {
        observe(Event::Note(&format!(
            "{why}, so nothing is timed: going by the compiler's figures (spills, then registers, then code size)"
        )));
        Ok(Goal::Spills)
    };
    match (asked, &survey.gpu) {
        (Some(Goal::Time), _) if is_ptx => {
            Err(Error::input("a .ptx file is not a program, so it cannot be timed")
                .note("use --objective spills, registers or code-size"))
        }
        (Some(Goal::Time), Err(why)) => {
            observe(Event::Note(&format!(
                "No GPU was found ({why}); running the program all the same, as --objective time asks"
            )));
            Ok(Goal::Time)
        }
        (Some(goal), _) => Ok(goal),
        (None, Err(why)) => untimed(&format!("No GPU was found ({why})")),
        (None, Ok(_)) if is_ptx => untimed("A .ptx file is not a program"),
        (None, Ok(_)) => Ok(Goal::Time),
    }
}

pub(super) fn failed_with_blob(invalid: &Invalid) -> Error {
    Error::failed(format!("with the blob, the program {}", invalid.parts().0)).note(invalid.parts().1)
}
