//! Tuning a kernel that has no `main`: opening its job, and timing builds in a server.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::input::Setup;
use super::session::Session;
use super::stopwatch::{DEFAULT_RUNS, Stopwatch};
use super::{Event, InPlaceSummary, TimingMode, Tuner};
use crate::compile::{Arguments, Assembler, Build, Builder, Fingerprint, Product, Project, Sources, Toolkit};
use crate::controls::{Control, Tool};
use crate::error::{Error, Result};
use crate::job::{Job, Plan, Role};
use crate::measure::Goal;
use crate::measure::in_place::{
    Code, Conditions, Effort, Launcher, MeasureError, PausedLaunch, Tolerance, VerificationCoverage,
};
use crate::ptx::{find_kernel, kernel_name};
use crate::search::Invalid;
use crate::sys::cancel::CancelToken;
use crate::target::Arch;
use crate::text::{list, significant};

/// A job, as the input of a run.
pub(super) struct Kernel {
    pub plan: Arc<Plan>,
    /// The source and its headers.
    pub sources: Vec<PathBuf>,
    /// The compiler's options that did not come from the job.
    pub options: Vec<String>,
    /// The parameters whose names the source or a library has another use for.
    pub not_macros: Vec<String>,
}

impl Tuner {
    /// The job that was given, or that is in the one source.
    pub(super) fn read_job(&self) -> Result<Option<Job>> {
        let is_job =
            |path: &PathBuf| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        match &self.sources[..] {
            _ if self.job.is_some() => Ok(self.job.clone()),
            [file] if is_job(file) => Job::from_file(file).map(Some),
            several if several.iter().any(is_job) => {
                Err(Error::input("a job file is tuned alone, and names its own source")
                    .note("give a space file with --space"))
            }
            _ => Ok(None),
        }
    }

    fn check_for_job(&self) -> Result<()> {
        let for_programs = [
            ("--exec-args", !self.workloads.is_empty()),
            ("--time-regex", self.time_regex.is_some()),
            ("--pass-regex", self.pass_regex.is_some()),
            ("--sum-times", self.sums_times),
            ("--compare-file", !self.compared_files.is_empty()),
            ("--kernel", !self.kernels.is_empty()),
            ("--timing whole", self.timing == TimingMode::Whole),
        ];
        let given = list(for_programs.iter().filter(|(_, is_given)| *is_given).map(|(option, _)| option));
        if given.is_empty() {
            Ok(())
        } else {
            Err(Error::input(format!("a job has no program to run, so it cannot take {given}")))
        }
    }
}

impl Setup<'_> {
    pub fn job(
        &self,
        job: Job,
        toolkit: Toolkit,
        options: Arguments,
        arch: Arch,
    ) -> Result<(Kernel, Builder)> {
        let (settings, gpu) = (self.settings, self.survey.gpu.as_ref());
        settings.check_for_job()?;
        if let (Goal::Time, Err(why)) = (self.goal, gpu) {
            return Err(Error::input(format!("a job can be timed only on a GPU, and there is none: {why}")));
        }
        let given = Project::of_kernels(&job.source, &settings.includes, &settings.defines, options, arch)?
            .options()
            .words();
        let all = Arguments::parse(Tool::Nvcc, job.options.iter().chain(&given));
        let project = Project::of_kernels(&job.source, &job.includes, &[], all, arch)?;
        let sources = Sources::read(&job.source, &project.arguments().expanded())?;
        let texts: Vec<_> =
            sources.contents().map(|(path, bytes)| (path, crate::sys::files::decode(bytes))).collect();
        // With no GPU nothing is launched, so any count will do.
        let multiprocessors = gpu.map_or(128, |gpu| gpu.multiprocessors);
        let plan = Plan::new(
            job,
            &project.arguments().expanded().take_macros(),
            &texts,
            sources.is_complete,
            settings.macros.clone(),
            multiprocessors,
        )?;
        drop(texts);
        if self.goal == Goal::Time
            && settings.check
            && plan.data.iter().all(|datum| datum.role != Role::Output)
        {
            return Err(Error::input("the job has no output, so a wrong candidate could win")
                .note(r#"mark an argument with "output": true, or go without a check with --no-check"#));
        }

        let mut plan = if settings.check { plan } else { plan.without_checks() };
        let paths = sources.paths().map(crate::sys::files::from_here).collect();
        let mut builder =
            Builder::new(toolkit, project.units()?, Some(project.link_options()), settings.compile_timeout)?;
        let instances = Vec::from_iter(plan.job.kernel.contains('<').then(|| plan.job.kernel.clone()));
        let choice = builder.for_kernels(sources, &instances, &plan.defaults, &settings.cancel)?;
        (self.observe)(Event::Note(&match (builder.nvrtc(), choice.refusal) {
            (Some(library), _) => format!("Compiling with NVRTC, from {}", library.display()),
            (None, None) => "Compiling with nvcc, which is slower: this toolkit has no NVRTC".into(),
            (None, Some(why)) => format!("Compiling with nvcc, which is slower, since NVRTC says: {why}"),
        }));
        for name in &choice.hidden.names {
            let instead = match choice.hidden.is_unread(name) {
                true => {
                    plan.keep_from_source(name).map(|()| "only the launch and template arguments read it")?
                }
                false => "the source reads it as a constant",
            };
            (self.observe)(Event::Note(&format!(
                "{name} is not made a macro, since its name may be in use: {instead}"
            )));
        }
        Ok((
            Kernel { sources: paths, plan: Arc::new(plan), options: given, not_macros: choice.hidden.names },
            builder,
        ))
    }
}

impl Kernel {
    /// Fails if the source defines a parameter for itself, as the compiler's warnings show.
    pub fn check_obeyed(&self, builder: &Builder, cancel: &CancelToken) -> Result<()> {
        let Some(macros) = self.plan.provoking() else { return Ok(()) };
        // Each of those values is the source's own again at once, so they need not go together.
        let warnings =
            builder.build(&macros, Product::Ptx, cancel)?.map(|build| build.warnings()).unwrap_or_default();
        let is_overridden = |name: &&String| {
            let quoted = format!("\"{name}\"");
            warnings.lines().any(|line| line.contains(&quoted) && line.contains("redefin"))
        };
        let names = self.plan.space.parameters().iter().map(|parameter| &parameter.name);
        names.clone().find(is_overridden).map_or(Ok(()), |name| {
            Err(Error::input(format!("the source sets {name} itself, so it cannot be tuned"))
                .note(format!("make that a default: `#ifndef {name}`, `#define {name} ...`, `#endif`")))
        })
    }

    pub fn is_named(&self, mangled: &str) -> bool {
        find_kernel([mangled], &self.plan.job.kernel, true).is_ok()
    }
}

/// Scores a build by the time of one launch of the job's kernel.
pub(super) struct OnServer<'a> {
    session: &'a Session<'a>,
    kernel: &'a Kernel,
    assembler: Assembler<'a>,
    base: Arc<Build>,
    pause: Mutex<PausedLaunch>,
    checked: VerificationCoverage,
}

impl<'a> OnServer<'a> {
    /// Starts a server, and checks and times the baseline in it.
    pub fn open(session: &'a Session<'a>, kernel: &'a Kernel) -> Result<Self> {
        let (settings, plan, cancel) = (session.settings, &kernel.plan, &session.settings.cancel);
        let assembler = Assembler::new(&session.builder, vec![0]);
        let (launcher, base) = rayon::join(
            || Launcher::start(plan, &session.builder, settings.run_timeout, cancel),
            || build(session, kernel, &assembler, &plan.defaults, 0, cancel),
        );
        let base = Arc::new(base?.map_err(|invalid| session.baseline_error(&invalid))?);
        let stated = plan.job.tolerance.map(|[rtol, atol]| Tolerance { rtol, atol });
        let conditions =
            Conditions { tolerance: settings.conditions.tolerance.or(stated), ..settings.conditions };
        let open = || {
            let Code { mangled, shape, .. } =
                code(kernel, &base)?.map_err(|invalid| Error::input(invalid.parts().1))?;
            let mut pause = PausedLaunch::of_job(
                launcher?,
                shape.unwrap_or_default(),
                mangled,
                &base.modules()?[0],
                conditions,
            )?;
            Ok((session.on_gpu(0, cancel, || Ok(pause.open()))??, pause))
        };
        let (checked, pause) = open().map_err(|failure| match failure {
            MeasureError::Error(error) => error,
            failure => Error::input(format!("the baseline, with {}, does not run", list(&plan.defaults)))
                .note(failure.to_string())
                .note(r#"see that the job's sizes are the kernel's, or choose another baseline with "defaults""#),
        })?;

        let watch = Self { session, kernel, assembler, base, pause: Mutex::new(pause), checked };
        let ms = session.on_gpu(0, cancel, || watch.time_base())?;
        session.note(format!("Baseline: {} ms a launch, with {}", significant(ms), list(&plan.defaults)));
        match (checked.has_gaps, checked.tolerance.filter(|_| conditions.tolerance.is_none())) {
            (true, _) => session.warn("an output differs from launch to launch by more than a tolerance covers, so it is unverified"),
            (_, Some(tolerance)) => session.warn(format!("an output can differ from launch to launch, so its floats are compared within {tolerance}")),
            _ => {}
        }
        Ok(watch)
    }

    /// Ends the server, and says how far it vouches for what passed there.
    pub fn close(self) -> InPlaceSummary {
        let VerificationCoverage { is_blind, has_gaps, tolerance, .. } = self.checked;
        let unverified =
            Vec::from_iter((is_blind || has_gaps).then(|| kernel_name(&self.kernel.plan.job.kernel)));
        let against = match (is_blind, self.kernel.plan.has_references()) {
            (true, _) => "nothing",
            (_, true) => "the reference",
            _ => "the baseline's",
        };
        InPlaceSummary { unverified: Some(unverified), tolerance, against, ..InPlaceSummary::new(Vec::new()) }
    }

    pub fn is_verified(&self) -> bool {
        !self.checked.is_blind && !self.checked.has_gaps
    }

    fn measure(&self, build: &Build, effort: Effort) -> Result<Result<f64, Invalid>> {
        let code = match code(self.kernel, build)? {
            Ok(code) => code,
            Err(invalid) => return Ok(Err(invalid)),
        };
        match self.pause.lock().measure_code(code, effort) {
            Ok(ms) => Ok(Ok(ms)),
            Err(MeasureError::Failed(invalid)) => Ok(Err(invalid)),
            Err(MeasureError::Refused(why)) => {
                Ok(Err(Invalid::Crash(format!("the driver refused it: {why}"))))
            }
            Err(MeasureError::Unfit(why)) => Err(Error::failed(why)),
            Err(MeasureError::Error(error)) => Err(error),
        }
    }
}

fn code<'b>(kernel: &Kernel, build: &'b Build) -> Result<Result<Code<'b>, Invalid>> {
    let Some(module) = build.modules()?.first() else {
        return Ok(Err(Invalid::Build("it made no cubin".into())));
    };
    let mangled =
        find_kernel(module.kernels.keys().map(String::as_str), &kernel.plan.kernel(&build.controls), true);
    Ok(mangled.map_err(|error| Invalid::Build(error.to_string())).and_then(|mangled| {
        let shape = kernel.plan.shape(&build.controls).map_err(Invalid::NoScore)?;
        Ok(Code { cubin: &module.cubin, mangled, shape: Some(shape) })
    }))
}

/// The fingerprint is of the code and the launch together.
fn build(
    session: &Session<'_>,
    kernel: &Kernel,
    assembler: &Assembler<'_>,
    controls: &[Control],
    ticket: usize,
    cancel: &CancelToken,
) -> Result<Result<Build, Invalid>> {
    let shape = match kernel.plan.shape(controls) {
        Ok(shape) => Fingerprint::of(format!("{shape:?}").as_bytes()),
        Err(why) => return Ok(Err(Invalid::NoScore(why))),
    };
    let built = assembler.build(&kernel.plan.for_compiler(controls), || session.compiler(ticket), cancel)?;
    Ok(built.map(|mut build| {
        (build.controls, build.fingerprint) =
            (controls.into(), Fingerprint::of_all([build.device_code, shape]));
        build
    }))
}

impl Stopwatch for OnServer<'_> {
    fn base(&self) -> &Arc<Build> {
        &self.base
    }

    fn build(
        &self,
        controls: &[Control],
        ticket: usize,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        build(self.session, self.kernel, &self.assembler, controls, ticket, cancel)
    }

    fn time(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        cancel.check().and_then(|()| self.measure(build, Effort::Thorough))
    }

    fn time_base(&self) -> Result<f64> {
        self.time(&self.base, &self.session.settings.cancel)?
            .map_err(|invalid| super::baseline::failed_again(&invalid))
    }

    fn time_quickly(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        cancel.check().and_then(|()| self.measure(build, Effort::Quick))
    }

    /// A new best always gets more than a quick time, since that compares only the outputs.
    fn most_runs(&self) -> usize {
        self.session.settings.runs.unwrap_or(DEFAULT_RUNS).max(2)
    }
}
