//! Settling the goal and the architecture, and making a builder for each kind of input.

use std::sync::Arc;

use super::job::check_options;
use super::{OpenCapture, OpenJob, RunSpec, TimingMode};
use crate::artifact::Blob;
use crate::capture::{Capture, FirstRun, Session};
use crate::compile::{Arguments, Builder, ExternalBuild, Invocation, Project, Sources, Toolkit};
use crate::controls::Choices;
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuAccess, Survey};
use crate::job::{JobSpec, Role};
use crate::log::Log;
use crate::measure::{Goal, shell_command};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{End, Starts};
use crate::target::Arch;
use crate::text::list;

pub(crate) enum InputKind {
    Sources(Project),
    /// With its first run, if the agent watched that.
    Commands(Arc<ExternalBuild>, Option<FirstRun>),
    Job(OpenJob),
    Capture(OpenCapture),
}

pub(super) fn choose_goal(spec: &RunSpec, survey: &Survey, log: &Log<'_>) -> Result<Goal> {
    let untimed = |why: &str| {
        log.note(format!("{why}, so nothing is timed: going by the compiler's figures (spills, then registers, then code size)"));
        Ok(Goal::Spills)
    };
    match (spec.goals.first(), &survey.gpu) {
        (_, Err(why)) if spec.energy.is_some() => {
            Err(Error::input(format!("energy can be measured only on a GPU, and there is none: {why}")))
        }
        (Some(Goal::Time), _) if spec.is_ptx() => {
            Err(Error::input("a .ptx file is not a program, so it cannot be timed")
                .note("use --objective spills, registers or code-size"))
        }
        (Some(Goal::Time), Err(why)) => {
            log.note(format!(
                "No GPU was found ({why}); running the program all the same, as --objective time asks"
            ));
            Ok(Goal::Time)
        }
        (Some(goal), _) => Ok(*goal),
        (None, Err(why)) => untimed(&format!("No GPU was found ({why})")),
        (None, Ok(_)) if spec.is_ptx() => untimed("A .ptx file is not a program"),
        (None, Ok(_)) => Ok(Goal::Time),
    }
}

pub(super) struct Setup<'a> {
    pub spec: &'a RunSpec,
    pub log: &'a Log<'a>,
    pub cancel: &'a CancelToken,
    pub survey: &'a Survey,
    pub goal: Goal,
    /// The GPU, if there is one and the goal is time.
    pub timed_on: Option<&'a Gpu>,
    pub starts: &'a Starts,
    pub choices: &'a Choices,
}

impl Setup<'_> {
    pub fn sources(
        &self,
        toolkit: Toolkit,
        options: Arguments,
        blob: Option<&Blob>,
        job: Option<JobSpec>,
    ) -> Result<(InputKind, Builder, Arch)> {
        let (spec, present) = (self.spec, self.survey.gpu.as_ref());
        let tuned_for = blob.and_then(Blob::origin).map(|origin| origin.arch);
        let tuned_for = tuned_for.filter(|arch| self.timed_on.is_none_or(|gpu| arch.plain() == gpu.arch));
        let arch = spec.arch.or(tuned_for).or(present.ok().map(|gpu| gpu.arch)).unwrap_or(Arch::DEFAULT);
        toolkit.check_arch(arch)?;
        if let Some(Gpu { name, arch: own, .. }) = self.timed_on.filter(|gpu| !arch.runs_on(gpu.arch)) {
            let untimed =
                format!("or add --objective spills to tune for {arch} by the compiler's own figures");
            let error = Error::input(format!("code for {arch} cannot run on this GPU: {name} is {own}"));
            return Err(error.note(format!("use --arch {own} to tune for it")).note(untimed));
        }
        self.announce(&toolkit, arch);
        let Some(job) = job else {
            let project = Project::new(&spec.sources, &spec.includes, &spec.defines, options, arch)?;
            let options = project.arguments().expanded();
            spec.sources.iter().try_for_each(|source| Sources::check_sizes(source, &options))?;
            let builder = Builder::of_project(toolkit, &project, spec.compile_timeout())?;
            return Ok((InputKind::Sources(project), builder, arch));
        };

        check_options(spec)?;
        if let (Goal::Time, Err(why)) = (self.goal, present) {
            return Err(Error::input(format!("a job can be timed only on a GPU, and there is none: {why}")));
        }
        let (job, builder) = match job.generator.clone() {
            Some(generator) => OpenJob::generated(job, generator, toolkit, arch, spec)?,
            None => {
                let given = Project::of_kernels(&job.source, &spec.includes, &spec.defines, options, arch)?;
                // With no GPU nothing is launched, so any count will do.
                let multiprocessors = present.map_or(128, |gpu| gpu.multiprocessors);
                OpenJob::new(job, &given, toolkit, multiprocessors, spec, self.log, self.cancel)?
            }
        };
        let has_output =
            job.plan.job.undeclared.is_some() || job.plan.data.iter().any(|datum| datum.role == Role::Output);
        if self.goal == Goal::Time && !spec.no_check && !has_output {
            return Err(Error::input("the job has no output, so a wrong candidate could win")
                .note(r#"mark an argument with "output": true, or go without a check with --no-check"#));
        }
        Ok((InputKind::Job(job), builder, arch))
    }

    pub fn capture(&self, toolkit: Toolkit, capture: Capture) -> Result<(InputKind, Builder, Arch)> {
        let (arch, then) = (capture.contents.arch, &capture.contents.gpu);
        let wanted = self.spec.arch.or(self.timed_on.map(|gpu| gpu.arch));
        if let (Goal::Time, Err(why)) = (self.goal, &self.survey.gpu) {
            return Err(Error::input(format!(
                "a capture can be timed only on a GPU, and there is none: {why}"
            )));
        } else if let Some(other) = wanted.filter(|wanted| wanted.plain() != arch) {
            let error = Error::input(format!(
                "the capture holds code for {arch}, from {then}, and cannot be tuned for {other}"
            ));
            return Err(
                error.note("capture the command again there, or reach such a GPU with --gpu or --remote")
            );
        }
        toolkit.check_arch(arch)?;
        self.announce(&toolkit, arch);
        let (open, units) = OpenCapture::new(capture, &self.spec.kernels, &self.spec.shapes)?;
        let mut builder = Builder::new(toolkit, units, None, self.spec.compile_timeout())?;
        open.use_sources(&mut builder, self.log, self.cancel)?;
        Ok((InputKind::Capture(open), builder, arch))
    }

    /// Builds and runs the project once, to see what it compiles.
    pub fn commands(&self, toolkit: &Toolkit, access: &GpuAccess<'_>) -> Result<(InputKind, Builder, Arch)> {
        let Self { spec, log, cancel, .. } = *self;
        if self.goal == Goal::Time && spec.run_command.is_none() {
            return Err(Error::input("--build needs --run in order to time the program")
                .note("or add --objective spills to go by the compiler's figures"));
        }
        let on_wait = || log.note("Waiting for another tune, which is building in this folder");
        let project =
            ExternalBuild::new(toolkit, spec.build_command.clone(), spec.compile_timeout(), cancel, on_wait)?;
        log.note("Building the project as it is, to see what it compiles");
        let mut invocations = project.first_build(cancel)?;
        let has_to_run = self.goal == Goal::Time || spec.build_command.is_none();
        let mut recording = None;
        if let Some(line) = spec.run_command.as_ref().filter(|_| has_to_run) {
            let (compiled, watched) = access.alone(0, cancel, || self.first_run(&project, line))?;
            invocations.extend(compiled);
            recording = watched;
        }
        let (toolkit, units) = project.survey(&invocations)?;

        let built_for: Vec<Arch> = units.iter().flat_map(|unit| unit.options.architectures()).collect();
        let gpu = self.survey.gpu.as_ref().ok();
        let runnable = built_for.iter().filter(|arch| gpu.is_none_or(|gpu| arch.runs_on(gpu.arch))).max();
        let is_open = units.iter().any(|unit| unit.options.leaves_architecture_open());
        if let Some(Gpu { name, arch, .. }) = self.timed_on.filter(|_| runnable.is_none() && !is_open) {
            let fault = format!("the project makes no machine code for this GPU: {name} is {arch}");
            let why = "the driver would compile its PTX again, without the controls";
            return Err(Error::input(fault).note(format!("{why}; build it with -arch={arch}")));
        }
        let own = gpu.map_or(Arch::DEFAULT, |gpu| gpu.arch);
        let arch = runnable.or(built_for.iter().max()).copied().unwrap_or(own);
        self.announce(&toolkit, arch);
        let names = units.iter().map(|unit| unit.name().unwrap_or("PTX made at run time".into()));
        log.note(format!("It compiles {}", list(names.collect::<indexmap::IndexSet<_>>())));
        let builder = Builder::new(toolkit, units, None, spec.compile_timeout())?;
        Ok((InputKind::Commands(Arc::new(project), recording), builder, arch))
    }

    /// Gives what the program compiles as it runs. If it may be timed in place, the same run is its profile.
    fn first_run(&self, project: &ExternalBuild, line: &str) -> Result<(Vec<Invocation>, Option<FirstRun>)> {
        let Self { spec, cancel, .. } = *self;
        let command = project
            .command(shell_command(&self.choices.fill(line, &[]), spec.run_timeout(), self.starts), true)?;
        let gpu = self.timed_on.filter(|_| spec.timing() != TimingMode::Whole && !spec.is_benchmark);
        let (first, output) = match gpu {
            Some(gpu) => {
                let (first, output) = FirstRun::take(&Session { command: command.clone(), gpu }, cancel)?;
                (Some(first), output)
            }
            None => (None, command.run(&command.limits(cancel))?),
        };
        let was_stopped = matches!(output.end, End::TimedOut(_))
            && first.as_ref().is_some_and(|it| it.recording.check().is_ok());
        Ok((project.first_run(command, &output, was_stopped)?, first))
    }

    fn announce(&self, toolkit: &Toolkit, arch: Arch) {
        let on_gpu = self.timed_on.map_or(String::new(), |gpu| format!(" on {}", gpu.name));
        let (release, path) = (toolkit.build(), toolkit.path().display());
        self.log.note(format!("Building for {arch}{on_gpu}, with nvcc {release} at {path}"));
    }
}
