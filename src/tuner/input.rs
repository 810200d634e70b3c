//! What is being tuned, and the compiler for it: sources that we build, a project that builds itself, or a job.

use std::path::Path;

use super::job::Kernel;
use super::{Event, Fetch, Observer, Tuner};
use crate::compile::{Arguments, Builder, ExternalBuild, Project, Sources, Toolkit};
use crate::controls::{Blob, Control};
use crate::error::{Error, Result};
use crate::gpu::{GpuLock, Survey};
use crate::job::Job;
use crate::measure::Goal;
use crate::sys::files;
use crate::sys::process::Limits;
use crate::target::{Arch, ToolkitVersion};
use crate::text::list;

pub(super) enum TuningInput {
    Sources(Project),
    Commands(Box<ExternalBuild>),
    Job(Kernel),
}

/// What an input is set up with.
pub(super) struct Setup<'a> {
    pub settings: &'a Tuner,
    pub observe: Observer<'a>,
    pub survey: &'a Survey,
    pub goal: Goal,
}

impl Setup<'_> {
    pub fn toolkit(&self) -> Result<Toolkit> {
        let (settings, driver) = (self.settings, self.survey.driver);
        let announce = |folder: &Path| {
            (self.observe)(Event::Note(&format!(
                "Installing NVIDIA's compiler packages from PyPI into {}",
                folder.display()
            )))
        };
        let fetch =
            |release: Option<ToolkitVersion>| Toolkit::fetch_for(release, driver, &settings.cancel, announce);
        match (&settings.nvcc, settings.fetch) {
            (Some(nvcc), _) => Toolkit::named(nvcc),
            (None, Fetch::Release(release)) => fetch(Some(release)),
            (None, Fetch::IfMissing) => Toolkit::search(|| driver)?.or_else(|_| fetch(None)),
            (None, Fetch::Never) => Toolkit::search(|| driver)?,
        }
    }

    pub fn sources(
        &self,
        toolkit: Toolkit,
        options: Arguments,
        blob: Option<&Blob>,
        job: Option<Job>,
    ) -> Result<(TuningInput, Builder, Arch)> {
        let (settings, present) = (self.settings, self.survey.gpu.as_ref().ok());
        let gpu = present.filter(|_| self.goal == Goal::Time);
        let tuned_for = blob
            .and_then(Blob::origin)
            .map(|origin| origin.arch)
            .filter(|arch| gpu.is_none_or(|gpu| arch.plain() == gpu.arch));
        let arch = settings.arch.or(tuned_for).or(present.map(|gpu| gpu.arch)).unwrap_or(Arch::DEFAULT);
        toolkit.check_arch(arch)?;
        if let Some(gpu) = gpu.filter(|gpu| !arch.runs_on(gpu.arch)) {
            return Err(Error::input(format!(
                "code for {arch} cannot run on this GPU: {} is {}",
                gpu.name, gpu.arch
            ))
            .note(format!("use --arch {} to tune for it", gpu.arch))
            .note(format!("or add --objective spills to tune for {arch} by the compiler's own figures")));
        }
        self.announce(&toolkit, arch);
        if let Some(job) = job {
            return self
                .job(job, toolkit, options, arch)
                .map(|(kernel, builder)| (TuningInput::Job(kernel), builder, arch));
        }
        let project = Project::new(&settings.sources, &settings.includes, &settings.defines, options, arch)?;
        let options = project.arguments().expanded();
        settings.sources.iter().try_for_each(|source| Sources::check_sizes(source, &options))?;
        let builder =
            Builder::new(toolkit, project.units()?, Some(project.link_options()), settings.compile_timeout)?;
        Ok((TuningInput::Sources(project), builder, arch))
    }

    /// Builds and runs the project once, to see what it compiles.
    pub fn commands(&self, toolkit: &Toolkit, gpu_lock: &GpuLock) -> Result<(TuningInput, Builder, Arch)> {
        let (settings, cancel) = (self.settings, &self.settings.cancel);
        if self.goal == Goal::Time && settings.run_command.is_none() {
            return Err(Error::input("--build needs --run in order to time the program")
                .note("or add --objective spills to go by the compiler's figures"));
        }
        let on_wait =
            || (self.observe)(Event::Note("Waiting for another tune, which is building in this folder"));
        let project = ExternalBuild::new(
            toolkit,
            settings.build_command.clone(),
            settings.compile_timeout,
            cancel,
            on_wait,
        )?;
        (self.observe)(Event::Note("Building the project as it is, to see what it compiles"));

        let mut invocations = project.first_build(cancel)?;
        if let Some(command) = settings
            .run_command
            .as_ref()
            .filter(|_| self.goal == Goal::Time || settings.build_command.is_none())
        {
            invocations.extend(gpu_lock.with(
                0,
                cancel,
                || {},
                || project.first_run(command, &Limits::new(settings.run_timeout, cancel)),
            )?);
        }
        let (toolkit, units) = project.survey(&invocations)?;

        let built_for: Vec<Arch> = units.iter().flat_map(|unit| unit.options.architectures()).collect();
        let gpu = self.survey.gpu.as_ref().ok();
        let runnable = built_for.iter().filter(|arch| gpu.is_none_or(|gpu| arch.runs_on(gpu.arch))).max();
        if let Some(gpu) = gpu.filter(|_| {
            runnable.is_none()
                && self.goal == Goal::Time
                && !units.iter().any(|unit| unit.options.leaves_architecture_open())
        }) {
            return Err(Error::input(format!(
                "the project makes no machine code for this GPU: {} is {}",
                gpu.name, gpu.arch
            ))
            .note(format!(
                "the driver would compile its PTX again, without the controls; build it with -arch={}",
                gpu.arch
            )));
        }
        let arch =
            runnable.or(built_for.iter().max()).copied().or(gpu.map(|gpu| gpu.arch)).unwrap_or(Arch::DEFAULT);
        self.announce(&toolkit, arch);
        let names = units.iter().map(|unit| unit.name().unwrap_or("PTX made at run time".into()));
        (self.observe)(Event::Note(&format!(
            "It compiles {}",
            list(names.collect::<indexmap::IndexSet<_>>())
        )));
        Ok((
            TuningInput::Commands(Box::new(project)),
            Builder::new(toolkit, units, None, settings.compile_timeout)?,
            arch,
        ))
    }

    fn announce(&self, toolkit: &Toolkit, arch: Arch) {
        let on_gpu = self
            .survey
            .gpu
            .as_ref()
            .ok()
            .filter(|_| self.goal == Goal::Time)
            .map_or(String::new(), |gpu| format!(" on {}", gpu.name));
        (self.observe)(Event::Note(&format!(
            "Building for {arch}{on_gpu}, with nvcc {} at {}",
            toolkit.build(),
            toolkit.path().display()
        )));
    }
}

impl TuningInput {
    pub fn project(&self) -> Option<&Project> {
        if let Self::Sources(project) = self { Some(project) } else { None }
    }

    pub fn external_build(&self) -> Option<&ExternalBuild> {
        if let Self::Commands(project) = self { Some(project) } else { None }
    }

    pub fn job(&self) -> Option<&Kernel> {
        if let Self::Job(kernel) = self { Some(kernel) } else { None }
    }

    /// The macros of the baseline. A program as written has none.
    pub fn defaults(&self) -> &[Control] {
        self.job().map_or(&[], |kernel| &kernel.plan.defaults)
    }

    /// `blob`, with the baseline's value for each macro that it does not set.
    pub fn complete(&self, blob: &Blob) -> Blob {
        let is_unset =
            |default: &&Control| blob.controls().iter().all(|control| control.name() != default.name());
        let controls = self.defaults().iter().filter(is_unset).chain(blob.controls());
        Blob::new(controls.cloned().collect(), blob.origin().cloned())
    }

    /// The sources or the job file, as a command would name them, and the compiler's options that go with those.
    pub fn words(&self) -> [Vec<String>; 2] {
        match self {
            Self::Sources(project) => [project.sources().into(), project.options().words()],
            Self::Commands(_) => Default::default(),
            Self::Job(Kernel { plan, options, .. }) => {
                [plan.job.file.iter().map(|file| file.display().to_string()).collect(), options.clone()]
            }
        }
    }

    /// What results are named after: the first source, the job, or the project's folder.
    pub fn stem(&self) -> Result<String> {
        let name = match self {
            Self::Sources(project) => Path::new(&project.sources()[0]).file_stem().map(ToOwned::to_owned),
            Self::Job(Kernel { plan, .. }) => {
                plan.job.file.as_ref().unwrap_or(&plan.job.source).file_stem().map(ToOwned::to_owned)
            }
            Self::Commands(_) => files::current_folder()?.file_name().map(ToOwned::to_owned),
        };
        Ok(name.map_or("project".into(), |name| name.to_string_lossy().into_owned()))
    }
}
