//! What tuning and replaying share: the machine, the compiler, the program and its baseline.

use std::path::PathBuf;
use std::sync::Once;

use rayon::prelude::*;

use super::{Event, Fetch, Observer, Tuner};
use crate::cancel::CancelToken;
use crate::controls::{Blob, Control, Origin, SourceFile, Tool};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuLock, Survey};
use crate::measure::{Goal, Request, Rules, Sample};
use crate::search::Invalid;
use crate::target::{Arch, ToolkitVersion};
use crate::text::{excerpt, significant};
use crate::toolchain::{Arguments, Build, Builder, Product, Project, Toolkit};

use crate::turns::Turns;

pub(super) struct Session<'a> {
    pub settings: &'a Tuner,
    pub observe: Observer<'a>,
    pub goal: Goal,
    pub builder: Builder,
    /// The blob that the compiler's options named.
    pub blob: Option<Blob>,
    survey: Survey,
    rules: Rules,
    compilers: Turns,
    gpu_lock: GpuLock,
    told_of_waiting: Once,
}

/// The program as written.
pub(super) struct Baseline {
    pub build: Build,
    /// Its first run, if it is timed. Every later run is read as that one was.
    pub first_run: Option<Sample>,
}

impl<'a> Session<'a> {
    pub fn open(settings: &'a Tuner, observe: Observer<'a>) -> Result<Self> {
        let is_ptx = Project::check_sources(&settings.sources)?[0].ends_with(".ptx");
        let rules =
            Rules::new(settings.time_regex.as_deref(), settings.pass_regex.as_deref(), settings.check)?;
        let survey = Survey::of_this_machine();
        let goal = choose_goal(settings.goal, &survey, is_ptx, observe)?;
        let toolkit = choose_toolkit(settings, survey.driver, observe)?;
        let mut options = Arguments::parse(Tool::Nvcc, &settings.nvcc_options);
        let blob = toolkit.take_blob(&mut options)?;

        let gpu = survey.gpu.as_ref().ok().filter(|_| goal == Goal::Time);
        let tuned_for = blob.as_ref().and_then(Blob::origin).map(|origin| origin.arch);
        let tuned_for = tuned_for.filter(|arch| gpu.is_none_or(|gpu| arch.plain() == gpu.arch));
        let arch = settings
            .arch
            .or(tuned_for)
            .or(survey.gpu.as_ref().ok().map(|gpu| gpu.arch))
            .unwrap_or(Arch::DEFAULT);
        toolkit.check_arch(arch)?;
        if let Some(gpu) = gpu.filter(|gpu| !arch.runs_on(gpu.arch)) {
            return Err(Error::input(format!(
                "code for {arch} cannot run on this GPU: {} is {}",
                gpu.name, gpu.arch
            ))
            .note(format!("use --arch {} to tune for it", gpu.arch))
            .note(format!("or add --objective spills to tune for {arch} by the compiler's own figures")));
        }
        let on_gpu = gpu.map_or(String::new(), |gpu| format!(" on {}", gpu.name));
        observe(Event::Note(&format!(
            "Building for {arch}{on_gpu}, with nvcc {} at {}",
            toolkit.build(),
            toolkit.path().display()
        )));

        let project = Project::new(&settings.sources, &settings.includes, &settings.defines, options, arch)?;
        let builder = Builder::new(toolkit, project, settings.compile_timeout)?;
        let gpu_lock = GpuLock::new(gpu)?;
        Ok(Self {
            settings,
            observe,
            goal,
            builder,
            blob,
            survey,
            rules,
            compilers: Turns::new(settings.jobs),
            gpu_lock,
            told_of_waiting: Once::new(),
        })
    }

    pub fn is_timed(&self) -> bool {
        self.goal == Goal::Time
    }

    pub fn note(&self, text: impl AsRef<str>) {
        (self.observe)(Event::Note(text.as_ref()));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        (self.observe)(Event::Warning(text.as_ref()));
    }

    fn gpu(&self) -> Option<&Gpu> {
        self.survey.gpu.as_ref().ok().filter(|_| self.is_timed())
    }

    /// The sources, and the user's headers that they include.
    pub fn user_files(&self) -> Result<Vec<PathBuf>> {
        self.builder.user_files(&self.settings.cancel)?.map_err(|invalid| self.baseline_error(&invalid))
    }

    /// The conditions of this run, as a blob records them.
    pub fn origin(&self, user_files: &[PathBuf]) -> Result<Origin> {
        Ok(Origin {
            compiler: self.builder.toolkit().build().into(),
            arch: self.builder.project().arch(),
            gpu: self.gpu().map(|gpu| gpu.name.clone()),
            objective: self.goal.name().into(),
            files: SourceFile::read_all(user_files)?,
            nvcc_options: self.builder.project().options().words(),
            exec_args: self.settings.exec_args.clone(),
        })
    }

    /// Builds when one of the compilers is free. The lowest `ticket` goes first.
    pub fn build(
        &self,
        controls: &[Control],
        ticket: usize,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        let _turn = self.compilers.wait(ticket);
        self.builder.build(
            controls,
            if self.is_timed() { Product::Program } else { Product::DeviceCode },
            cancel,
        )
    }

    /// Builds several lists of controls side by side.
    pub fn build_all<'c>(
        &self,
        lists: impl Iterator<Item = &'c [Control]>,
    ) -> Result<Vec<Result<Build, Invalid>>> {
        lists
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(|controls| self.build(controls, 0, &self.settings.cancel))
            .collect()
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

    /// One run of a build, read by the rules that `baseline` taught. Call it within [`Self::on_gpu`].
    pub fn time(
        &self,
        build: &Build,
        baseline: &Baseline,
        cancel: &CancelToken,
    ) -> Result<Result<f64, Invalid>> {
        let rules = baseline.first_run.as_ref().map_or(&self.rules, |sample| &sample.rules);
        Ok(self.request(build, rules).run(cancel)?.map(|sample| sample.ms))
    }

    /// One more run of the baseline, which has to pass.
    pub fn time_baseline(&self, baseline: &Baseline) -> Result<f64> {
        self.time(&baseline.build, baseline, &self.settings.cancel)?.map_err(|invalid| {
            Error::input("the baseline passed once, but not when it was run again")
                .note(invalid.parts().1)
                .note("a program must pass every time in order to be tuned")
        })
    }

    fn request(&self, build: &Build, rules: &Rules) -> Request {
        Request {
            executable: build.executable(),
            arguments: self.settings.exec_args.clone(),
            timeout: self.settings.run_timeout,
            rules: rules.clone(),
        }
    }

    /// Builds the program as written and, if it is to be timed, runs it once.
    pub fn baseline(&self) -> Result<Baseline> {
        let cancel = &self.settings.cancel;
        let build = self.build(&[], 0, cancel)?.map_err(|invalid| self.baseline_error(&invalid))?;
        if !self.is_timed() {
            if build.figures.code_bytes == 0 {
                return Err(Error::input("the program has no device code, so the compiler has no figures to improve")
                    .note("a kernel template has to be instantiated; to time the program instead, use --objective time"));
            }
            self.note(format!("Baseline: {}", build.figures));
            return Ok(Baseline { build, first_run: None });
        }
        let sample = self
            .on_gpu(0, cancel, || self.request(&build, &self.rules).run(cancel))?
            .map_err(|invalid| self.baseline_error(&invalid))?;
        self.note(format!(
            "Baseline: {} ms, read from \"{}\"",
            significant(sample.ms),
            excerpt(sample.line.trim())
        ));
        if sample.step_ms > sample.ms / 100.0 {
            self.warn(format!("the time is printed in steps of {:.0}% of itself, which hides smaller gains; print more digits", 100.0 * sample.step_ms / sample.ms));
        }
        Ok(Baseline { build, first_run: Some(sample) })
    }

    fn baseline_error(&self, invalid: &Invalid) -> Error {
        let detail = invalid.parts().1;
        let (headline, advice) = match invalid {
            Invalid::Build(_) if detail.contains("undefined reference to `main'") => (
                "does not build",
                "a file with no main can be tuned by the compiler's figures, with --objective spills",
            ),
            Invalid::Build(_) => (
                "does not build",
                "it is the program as written; give it what it needs with -I, -D and --nvcc-options",
            ),
            Invalid::BuildTimeout(_) => ("took too long to build", "allow longer with --compile-timeout"),
            Invalid::Timeout(_) => {
                ("ran too long", "allow longer with --run-timeout, or give it less work with --exec-args")
            }
            Invalid::WrongResult(_) => (
                "ran but did not pass its check",
                "if it reports success in other words, use --pass-regex; if it has no check, --no-check",
            ),
            Invalid::NoScore(_) => (
                "ran, but its time could not be read",
                "say which number it is with --time-regex, as in --time-regex 'Kernel: ([0-9.]+) ms'",
            ),
            _ => ("failed when it was run", "if it needs arguments, give them with --exec-args"),
        };
        let error = Error::input(format!("the baseline {headline}")).note(detail);
        let release = self.builder.toolkit().version();
        match (invalid, &self.survey.gpu, self.survey.driver) {
            (Invalid::Crash(_) | Invalid::WrongResult(_), Err(why), _) => error.note(advice).note(format!("no GPU was found ({why}); if it needs one, use --objective spills")),
            (Invalid::Crash(_) | Invalid::WrongResult(_), _, Some(driver)) if driver.major() < release.major() => {
                error.note(format!("it was built with CUDA {release}, and the driver supports only CUDA {driver}; use an older nvcc"))
            }
            _ => error.note(advice),
        }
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

fn choose_toolkit(
    settings: &Tuner,
    driver: Option<ToolkitVersion>,
    observe: Observer<'_>,
) -> Result<Toolkit> {
    let fetch = |release| {
        Toolkit::fetch_for(release, driver, &settings.cancel, |folder| {
            observe(Event::Note(&format!(
                "Installing NVIDIA's compiler packages from PyPI into {}",
                folder.display()
            )));
        })
    };
    match (&settings.nvcc, settings.fetch) {
        (Some(nvcc), _) => Toolkit::named(nvcc),
        (None, Fetch::Release(release)) => fetch(Some(release)),
        (None, Fetch::IfMissing) => Toolkit::search(|| driver)?.or_else(|_| fetch(None)),
        (None, Fetch::Never) => Toolkit::search(|| driver)?,
    }
}
