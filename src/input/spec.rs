//! Everything that the user asks of a run, as one value. The command line and `Tuner` make it, and workers are sent it.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::capture::{Capture, CountedShapes};
use crate::compile::{Arguments, ControlSet, Toolkit};
use crate::controls::{Choices, Control, Tool};
use crate::error::{Cause, Error, Result};
use crate::job::{Job, JobSpec};
use crate::log::Log;
use crate::measure::in_place::{Conditions, ProofSpec};
use crate::measure::{Goal, Rules};
use crate::search::Strategy;
use crate::space::{Config, Parameter, Portable};
use crate::sys::cancel::CancelToken;
use crate::target::{Arch, ToolkitVersion};

/// When a compiler is installed from PyPI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fetch {
    #[default]
    Never,
    IfMissing,
    Release(ToolkitVersion),
}

/// How candidates are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TimingMode {
    /// In place where that can be done, and otherwise whole.
    Auto,
    /// Each candidate is a program, which is run and prints its time and its verdict.
    Whole,
    /// Each candidate is a cubin, timed and verified at launches that are saved from the program.
    InPlace,
}

/// How energy counts, where it is a goal. The search itself goes by time either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Energy {
    Alone,
    WithTime,
}

/// What is not set has its default, which the method of the same name gives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunSpec {
    pub sources: Vec<PathBuf>,
    /// A command that is captured in their place. It is run only where the user is.
    pub command: Vec<String>,
    pub job: Option<JobSpec>,
    pub build_command: Option<String>,
    pub run_command: Option<String>,
    pub is_benchmark: bool,
    pub control_files: Vec<PathBuf>,
    pub ignore_missing_sites: bool,
    pub arch: Option<Arch>,
    /// Time is the first, if it is there. With none, the machine decides.
    pub goals: Vec<Goal>,
    pub energy: Option<Energy>,
    pub controls: ControlSet,
    pub specialize: Option<bool>,
    pub macros: Portable,
    /// The values of those that are tried first.
    pub starts: Vec<Config>,
    pub generations: Option<usize>,
    pub pool_size: Option<usize>,
    pub strategy: Strategy,
    pub timing: Option<TimingMode>,
    pub kernels: Vec<String>,
    pub shapes: CountedShapes,
    pub conditions: Conditions,
    pub seed: u64,
    pub time_budget: Option<Duration>,
    pub proof_budget: Option<Duration>,
    pub jobs: Option<usize>,
    pub includes: Vec<PathBuf>,
    pub defines: Vec<String>,
    pub nvcc_options: Vec<String>,
    /// The program's arguments for each workload.
    pub workloads: Vec<Vec<String>>,
    pub sums_times: bool,
    pub compared_files: Vec<PathBuf>,
    pub is_resumed: bool,
    /// The line that started the run, if it came from a command.
    pub command_line: Option<String>,
    /// The options that take a later command to the same kind of GPU.
    pub placement_options: Vec<String>,
    pub nvcc: Option<PathBuf>,
    pub fetch: Fetch,
    pub time_regex: Option<String>,
    pub pass_regex: Option<String>,
    pub no_check: bool,
    pub runs: Option<usize>,
    pub compile_timeout: Option<Duration>,
    pub run_timeout: Option<Duration>,
    pub run_dir: Option<PathBuf>,
    pub output: Option<PathBuf>,
}

impl RunSpec {
    /// Fails if options contradict each other, on any machine.
    pub fn check(&self) -> Result<()> {
        let choices = self.choices();
        self.macros
            .0
            .parameters()
            .iter()
            .flat_map(|it| choices.controls(it))
            .filter(Control::is_choice)
            .try_for_each(|it| it.check())?;
        let is_usable = |bound: f64| bound.is_finite() && bound >= 0.0;
        let fault = if self.timing == Some(TimingMode::Whole) && self.has_in_place_options() {
            "--kernel, --shape, --rtol, --atol and --cold-cache do not go with --timing whole"
        } else if self.energy.is_some() && self.goals.len() > 1 {
            "energy can be an objective alone, or with time, but not with the compiler's figures"
        } else if self.energy.is_some() && (self.timing == Some(TimingMode::Whole) || self.is_benchmark) {
            "energy is measured at the launches that a search replays, so it does not go with --timing whole or --benchmark-only"
        } else if self.energy.is_some() && !choices.baseline().is_empty() {
            "a parameter in the program's command line is tuned by whole runs, whose energy cannot be measured"
        } else if self.has_commands() && !(self.sources.is_empty() && self.workloads.is_empty()) {
            "a project's own commands name its sources and its arguments, so those cannot be given too"
        } else if self.conditions.tolerance.is_some_and(|it| !is_usable(it.rtol) || !is_usable(it.atol)) {
            "a tolerance has to be a finite number, and not negative"
        } else {
            return Ok(());
        };
        Err(Error::input(fault))
    }

    pub fn set_goals(&mut self, goals: impl IntoIterator<Item = Goal>) {
        let goals = Vec::from_iter(goals);
        let energy = if goals.contains(&Goal::Time) { Energy::WithTime } else { Energy::Alone };
        (self.goals, self.energy) = (Vec::new(), goals.contains(&Goal::Energy).then_some(energy));
        for goal in goals.into_iter().map(|goal| if goal == Goal::Energy { Goal::Time } else { goal }) {
            self.goals.extend((!self.goals.contains(&goal)).then_some(goal));
        }
        self.goals.sort_by_key(|goal| *goal != Goal::Time);
    }

    pub fn timing(&self) -> TimingMode {
        let implied = if self.has_in_place_options() || self.energy.is_some() {
            TimingMode::InPlace
        } else {
            TimingMode::Auto
        };
        self.timing.unwrap_or(implied)
    }

    pub fn jobs(&self) -> usize {
        self.jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get))
    }

    pub fn compile_timeout(&self) -> Duration {
        self.compile_timeout.unwrap_or(Duration::from_secs(120))
    }

    pub fn run_timeout(&self) -> Duration {
        self.run_timeout.unwrap_or(Duration::from_secs(60))
    }

    pub fn proof(&self) -> ProofSpec<'_> {
        ProofSpec {
            shapes: &self.shapes,
            tolerance: self.conditions.tolerance,
            budget: self.proof_budget.unwrap_or(Duration::from_secs(3)),
        }
    }

    /// How a program's output is read, before its first run settles the rest.
    pub fn rules(&self) -> Result<Rules> {
        let rules = Rules::new(self.time_regex.as_deref(), self.pass_regex.as_deref(), !self.no_check)?;
        Ok(rules.summing(self.sums_times).comparing(&self.compared_files))
    }

    /// There is always one, which may have no arguments.
    pub fn workloads(&self) -> Vec<Vec<String>> {
        if self.workloads.is_empty() { vec![Vec::new()] } else { self.workloads.clone() }
    }

    /// The parameters that stand in the program's command line.
    pub fn choices(&self) -> Choices {
        self.choices_among(self.macros.0.parameters())
    }

    pub fn choices_among(&self, parameters: &[Parameter]) -> Choices {
        Choices::among(
            parameters,
            self.workloads.iter().flatten().chain(&self.run_command).chain(&self.command),
        )
    }

    pub fn has_commands(&self) -> bool {
        self.build_command.is_some() || self.run_command.is_some()
    }

    /// Whether anything is set that only timing in place obeys.
    pub fn has_in_place_options(&self) -> bool {
        !self.kernels.is_empty()
            || !self.shapes.are_all()
            || self.conditions.tolerance.is_some()
            || self.conditions.cold_cache
    }

    /// Those that only a program that is run can obey, each with whether it is given.
    pub fn options_for_programs(&self) -> impl Iterator<Item = (&'static str, bool)> + use<> {
        let options = [
            ("--exec-args", !self.workloads.is_empty()),
            ("--time-regex", self.time_regex.is_some()),
            ("--pass-regex", self.pass_regex.is_some()),
            ("--sum-times", self.sums_times),
            ("--compare-file", !self.compared_files.is_empty()),
            ("--timing whole", self.timing() == TimingMode::Whole),
        ];
        options.into_iter()
    }

    /// The folder of the capture, if that is the one source.
    pub fn capture(&self) -> Option<&Path> {
        if let [folder] = &self.sources[..] { Some(&**folder).filter(|it| Capture::is_in(it)) } else { None }
    }

    pub fn searches_controls(&self) -> bool {
        self.controls != ControlSet::None || self.specialize == Some(true)
    }

    /// Whether facts about launches are searched, in a run that may go on from one of the first release.
    pub fn specializes(&self, is_of_first_release: bool) -> bool {
        let is_wide = matches!(self.controls, ControlSet::Default | ControlSet::Aggressive);
        self.specialize.unwrap_or(is_wide && !is_of_first_release)
    }

    pub fn is_ptx(&self) -> bool {
        self.sources.iter().any(|source| source.extension() == Some("ptx".as_ref()))
    }

    /// Whether it builds, or writes files that are compared, in the current folder.
    pub fn needs_own_folder(&self) -> bool {
        self.has_commands() || !self.compared_files.is_empty()
    }

    /// Those that say which files are read, unchecked.
    pub fn compiler_options(&self) -> Arguments {
        let includes = self.includes.iter().map(|folder| format!("-I{}", folder.display()));
        Arguments::parse(Tool::Nvcc, self.nvcc_options.iter().cloned().chain(includes))
    }

    /// The compiler that is named, found or fetched, for a driver of this release.
    pub fn toolkit(
        &self,
        driver: Option<ToolkitVersion>,
        log: &Log<'_>,
        cancel: &CancelToken,
    ) -> Result<Toolkit> {
        let announce = |folder: &Path| {
            log.note(format!("Installing NVIDIA's compiler packages from PyPI into {}", folder.display()))
        };
        let fetch = |release| Toolkit::fetch_for(release, driver, cancel, announce);
        match (&self.nvcc, self.fetch) {
            (Some(nvcc), _) => Toolkit::named(nvcc),
            (None, Fetch::Release(release)) => fetch(Some(release)),
            (None, when) => match Toolkit::search(|| driver) {
                Err(error) if when == Fetch::IfMissing && *error.cause() == Cause::NoCompiler => fetch(None),
                found => found,
            },
        }
    }

    /// The job that was given, or that is in the one source.
    pub fn read_job(&self) -> Result<Option<JobSpec>> {
        let is_job = |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        match &self.sources[..] {
            _ if self.job.is_some() => Ok(self.job.clone()),
            _ if self.capture().is_some() => Ok(None),
            [file] if is_job(file) => Job::from_file(file).map(|job| Some(job.0)),
            several if several.iter().any(is_job) => {
                Err(Error::input("a job file is tuned alone, and names its own source")
                    .note("give a space file with --space"))
            }
            _ => Ok(None),
        }
    }
}
