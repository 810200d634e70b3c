//! What is being tuned, on this machine: sources that we build, a project that builds itself, a job, or a capture.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::setup::{InputKind, Setup, choose_goal};
use super::{OpenCapture, OpenJob, RunSpec, TimingMode};
use crate::artifact::{Blob, Origin, SourceFile};
use crate::capture::{Capture, FirstRun};
use crate::compile::{
    Arguments, Build, Builder, ExternalBuild, Product, Project, check_missing_sites, has_other_target,
    lacks_main,
};
use crate::controls::{Choices, Control, Tool};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuAccess, Survey};
use crate::log::Log;
use crate::measure::{Goal, Rules};
use crate::search::{Failure, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::Starts;
use crate::target::Arch;

pub(crate) struct TuningInput<'a> {
    pub spec: RunSpec,
    pub log: Log<'a>,
    pub cancel: CancelToken,
    /// The first, once the machine has settled it.
    pub goal: Goal,
    pub kind: InputKind,
    pub builder: Arc<Builder>,
    pub arch: Arch,
    /// The blob that the compiler's options named.
    pub blob: Option<Blob>,
    pub choices: Choices,
    /// As the user gave them, before the baseline settles the rest.
    pub rules: Rules,
    pub gpu: Arc<GpuAccess<'a>>,
    pub starts: Starts,
    survey: Survey,
}

impl<'a> TuningInput<'a> {
    pub fn open(spec: RunSpec, log: Log<'a>, cancel: CancelToken) -> Result<Self> {
        let job = spec.read_job()?;
        let capture = spec
            .capture()
            .map(|folder| spec.check_for_capture().and_then(|()| Capture::open(folder)))
            .transpose()?;
        if !spec.has_commands() && job.is_none() && capture.is_none() {
            Project::check_sources(&spec.sources)?;
        }
        let rules = spec.rules()?;
        let survey = Survey::of_this_machine();
        let goal = choose_goal(&spec, &survey, &log)?;
        let timed_on = survey.gpu.as_ref().ok().filter(|_| goal == Goal::Time);
        if spec.timing() == TimingMode::InPlace && timed_on.is_none() {
            return Err(Error::input("timing in place needs a GPU, and time as the objective"));
        }

        let toolkit = spec.toolkit(survey.driver, &log, &cancel)?;
        let mut options = Arguments::parse(Tool::Nvcc, &spec.nvcc_options);
        let gpu_name = survey.gpu.as_ref().ok().map(|gpu| gpu.name.clone());
        let blob = toolkit.take_blob(&mut options)?.map(|blob| {
            blob.for_build(spec.arch.as_slice())
                .preferring(|it| it.gpu == gpu_name && spec.arch.is_none_or(|arch| arch == it.arch))
        });
        let choices = blob.as_ref().map_or_else(|| spec.choices(), |blob| Choices::before(blob.controls()));
        if goal != Goal::Time && blob.is_none() && !choices.baseline().is_empty() {
            return Err(Error::input(
                "a parameter in the program's command line can be tuned only by timing the program",
            )
            .note("that takes a GPU, or --objective time"));
        }
        let gpu = Arc::new(GpuAccess::new(timed_on, log.clone())?);
        spec.energy.iter().try_for_each(|_| gpu.monitor.check_for_energy(0))?;
        let starts = Starts::default();
        let setup = Setup {
            spec: &spec,
            log: &log,
            cancel: &cancel,
            survey: &survey,
            goal,
            timed_on,
            starts: &starts,
            choices: &choices,
        };
        let (kind, builder, arch) = match (capture, options.words().first()) {
            (Some(capture), None) => setup.capture(toolkit, capture)?,
            (Some(_), Some(word)) => {
                return Err(Error::input(format!(
                    "a capture is built from its PTX, so it cannot take {word}"
                )));
            }
            _ if !spec.has_commands() => setup.sources(toolkit, options, blob.as_ref(), job)?,
            (_, None) => setup.commands(&toolkit, &gpu)?,
            (_, Some(word)) => {
                let fault = format!("with --build or --run, {word} belongs in the project's own build");
                return Err(Error::input(fault));
            }
        };
        let builder = Arc::new(builder.with_jobs(spec.jobs()));
        Ok(Self { spec, log, cancel, goal, kind, builder, arch, blob, choices, rules, gpu, starts, survey })
    }

    pub fn project(&self) -> Option<&Project> {
        if let InputKind::Sources(project) = &self.kind { Some(project) } else { None }
    }

    pub fn external_build(&self) -> Option<Arc<ExternalBuild>> {
        if let InputKind::Commands(project, _) = &self.kind { Some(Arc::clone(project)) } else { None }
    }

    /// The first run of a project, if the agent watched that.
    pub fn first_run(&self) -> Option<&FirstRun> {
        if let InputKind::Commands(_, recording) = &self.kind { recording.as_ref() } else { None }
    }

    pub fn job(&self) -> Option<&OpenJob> {
        if let InputKind::Job(job) = &self.kind { Some(job) } else { None }
    }

    pub fn capture(&self) -> Option<&OpenCapture> {
        if let InputKind::Capture(capture) = &self.kind { Some(capture) } else { None }
    }

    /// A job and a capture have none.
    pub fn has_program(&self) -> bool {
        matches!(self.kind, InputKind::Sources(_) | InputKind::Commands(..))
    }

    pub fn is_timed(&self) -> bool {
        self.goal == Goal::Time
    }

    pub fn timed_on(&self) -> Option<&Gpu> {
        self.survey.gpu.as_ref().ok().filter(|_| self.is_timed())
    }

    /// Whether it is a program whose launches can be timed alone, as far as is known without running it.
    pub fn may_time_in_place(&self) -> bool {
        self.spec.timing() != TimingMode::Whole && self.timed_on().is_some() && self.has_program()
    }

    /// How far a build has to go in order to be scored.
    pub fn product(&self) -> Product {
        if self.is_timed() && self.has_program() { Product::Program } else { Product::DeviceCode }
    }

    /// The macros of the baseline. A program as written has none.
    pub fn defaults(&self) -> &[Control] {
        self.job().map_or(&[], |job| &job.plan.defaults)
    }

    /// What results are named after: the first source, the job, the captured command, or the project's folder.
    pub fn stem(&self) -> Result<String> {
        let stem = |path: &Path| path.file_stem().map(ToOwned::to_owned);
        let name = match &self.kind {
            InputKind::Sources(project) => stem(Path::new(&project.sources()[0])),
            InputKind::Job(OpenJob { plan, .. }) => stem(plan.job.file.as_ref().unwrap_or(&plan.job.source)),
            InputKind::Capture(open) => Some(open.capture.contents.stem().into()),
            InputKind::Commands(..) => files::current_folder()?.file_name().map(ToOwned::to_owned),
        };
        Ok(name.map_or("project".into(), |name| name.to_string_lossy().into_owned()))
    }

    /// The sources, the user's headers that they include, and a job's own files. A capture's index names all its others by their hashes.
    pub fn user_files(&self) -> Result<Vec<PathBuf>> {
        match &self.kind {
            InputKind::Job(job) => Ok(job.sources.iter().cloned().chain(job.plan.files()).collect()),
            InputKind::Capture(open) => Ok(vec![open.capture.index()]),
            _ => self.builder.user_files(&self.cancel).map_err(|failure| self.baseline_error(failure)),
        }
    }

    /// The conditions of this run, as a blob records them.
    pub fn origin(&self, user_files: &[PathBuf]) -> Result<Origin> {
        let (sources, nvcc_options) = match &self.kind {
            InputKind::Sources(project) => (project.sources().into(), project.options().words()),
            InputKind::Commands(..) => Default::default(),
            InputKind::Capture(open) => (vec![open.capture.folder.display().to_string()], Vec::new()),
            InputKind::Job(OpenJob { plan, options, .. }) => {
                (plan.job.file.iter().map(|file| file.display().to_string()).collect(), options.clone())
            }
        };
        let mut workloads = self.spec.workloads();
        let driver = || self.gpu.monitor.driver().or(Some(format!("for CUDA {}", self.survey.driver?)));
        Ok(Origin {
            compiler: self.builder.toolkit().build().into(),
            arch: self.arch,
            gpu: self.timed_on().map(|gpu| gpu.name.clone()),
            driver: self.timed_on().and_then(|_| driver()),
            objective: self.goal.name().into(),
            sources,
            files: SourceFile::read_all(user_files)?,
            nvcc_options,
            device_code: None,
            kernel_parameters: Default::default(),
            exec_args: workloads.remove(0),
            more_exec_args: workloads,
        })
    }

    /// Builds with a saved blob, warning of whatever is not as it was when that was tuned.
    pub fn rebuild(&self, blob: &Blob, user_files: &[PathBuf], product: Product) -> Result<Build> {
        self.builder.toolkit().check_controls(blob.controls())?;
        let mut now = self.origin(user_files)?;
        if let Some(then) = blob.origin().filter(|_| !self.is_timed()) {
            (now.exec_args, now.more_exec_args) = (then.exec_args.clone(), then.more_exec_args.clone());
        }
        let differences = blob.origin().map_or(Vec::new(), |then| then.differences(&now));
        for difference in &differences {
            self.log.warn(format!("the blob was tuned under other conditions; {difference}"));
        }

        let build = self.builder.build(blob.controls(), product, &self.cancel).map_err(failed_with_blob)?;
        let warn = |warning: &str| self.log.warn(warning);
        check_missing_sites(&build.missing_sites(), self.spec.ignore_missing_sites, warn)?;
        build.withheld().iter().for_each(|warning| self.log.warn(warning));
        let tuned_code = blob.origin().and_then(|origin| origin.device_code.as_ref());
        let is_other_code = tuned_code.is_some_and(|code| *code != build.info.device_code.to_string());
        if differences.is_empty() && is_other_code {
            self.log.warn("the device code is not the one that was tuned, though the sources and the compiler seem to be");
        }
        Ok(build)
    }

    /// Says why the program as written failed, and what may help.
    pub fn baseline_error(&self, failure: Failure) -> Error {
        let invalid = match failure {
            Failure::Invalid(invalid) => invalid,
            Failure::Error(error) => return error,
        };
        let headline = match invalid {
            Invalid::Build(_) => "does not build",
            Invalid::BuildTimeout(_) => "took too long to build",
            Invalid::Timeout(_) => "ran too long",
            Invalid::WrongResult(_) => "ran but did not pass its check",
            Invalid::NoScore(_) => "ran, but its time could not be read",
            _ => "failed when it was run",
        };
        let advice = match &invalid {
            Invalid::Build(_) if self.capture().is_some() => {
                "it is the program's PTX; name a compiler as new as the program's with --nvcc, or use --fetch-toolkit=X.Y"
            }
            Invalid::Build(complaint) if lacks_main(complaint) => {
                "a kernel with no main can be timed with a job file, or tuned by the compiler's figures with --objective spills"
            }
            Invalid::Build(complaint) if has_other_target(complaint) => {
                "choose an architecture that the PTX allows with --arch"
            }
            Invalid::Build(_) => {
                "it is the program as written; give it what it needs with -I, -D and --nvcc-options"
            }
            Invalid::BuildTimeout(_) => "allow longer with --compile-timeout",
            Invalid::Timeout(_) => "allow longer with --run-timeout, or give it less work with --exec-args",
            Invalid::WrongResult(_) if !self.spec.compared_files.is_empty() => "",
            Invalid::WrongResult(_) => {
                "if it reports success in other words, use --pass-regex; if it has no check, --compare-file or --no-check"
            }
            Invalid::NoScore(_) => {
                "say which number it is with --time-regex, as in --time-regex 'Kernel: ([0-9.]+) ms', or add several up with --sum-times"
            }
            _ => "if it needs arguments, give them with --exec-args",
        };
        let error = Error::input(format!("the baseline {headline}")).note(invalid.parts().1);
        let release = self.builder.toolkit().version();
        match (matches!(invalid, Invalid::Crash(_) | Invalid::WrongResult(_)), &self.survey.gpu, self.survey.driver) {
            (true, Err(why), _) => error.note(advice).note(format!("no GPU was found ({why}); if it needs one, use --objective spills")),
            (true, _, Some(driver)) if driver.major() < release.major() => error.note(format!(
                "it was built with CUDA {release}, and the driver supports only CUDA {driver}; use an older nvcc"
            )),
            _ => error.note(advice),
        }
    }
}

pub(crate) fn failed_with_blob(failure: Failure) -> Error {
    failure.fatal(|invalid| {
        Error::failed(format!("with the blob, the program {}", invalid.parts().0)).note(invalid.parts().1)
    })
}
