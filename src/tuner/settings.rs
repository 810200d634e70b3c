//! What the user asks of a tuning run.

use std::num::NonZero;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::{Event, Outcome};
use crate::compile::Arguments;
use crate::controls::{ControlSet, Tool};
use crate::error::Result;
use crate::job::Job;
use crate::measure::Goal;
use crate::measure::in_place::Conditions;
use crate::search::Strategy;
use crate::space::SpaceBuilder;
use crate::sys::cancel::CancelToken;
use crate::target::{Arch, ToolkitVersion};

/// When a compiler is installed from PyPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetch {
    Never,
    IfMissing,
    Release(ToolkitVersion),
}

/// How candidates are timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimingMode {
    /// In place where that can be done, and otherwise whole.
    Auto,
    /// Each candidate is a program, which is run and prints its time and its verdict.
    Whole,
    /// Each candidate is a cubin, timed and verified inside the program, which is paused at a launch.
    InPlace,
}

/// Tunes a CUDA program, as the `tune` command does. Each setting has that command's default.
///
/// ```no_run
/// use warptune::{Tuner, Verdict};
///
/// let outcome = Tuner::new(["examples/reduction.cu"]).generations(5).run(|_event| {})?;
/// if outcome.verdict() == Verdict::Improved {
///     println!("{:?}x with:\n{}", outcome.speedup(), outcome.blob());
/// }
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tuner {
    pub(crate) sources: Vec<PathBuf>,
    pub(crate) job: Option<Job>,
    pub(crate) build_command: Option<String>,
    pub(crate) run_command: Option<String>,
    pub(crate) control_files: Vec<PathBuf>,
    pub(crate) ignore_missing_sites: bool,
    pub(crate) arch: Option<Arch>,
    /// Time is the first, if it is there. With none, the machine decides.
    pub(crate) goals: Vec<Goal>,
    pub(crate) controls: ControlSet,
    pub(crate) macros: SpaceBuilder,
    pub(crate) generations: Option<usize>,
    pub(crate) pool_size: Option<usize>,
    pub(crate) strategy: Strategy,
    pub(crate) timing: TimingMode,
    pub(crate) kernels: Vec<String>,
    pub(crate) conditions: Conditions,
    pub(crate) seed: u64,
    pub(crate) time_budget: Option<Duration>,
    pub(crate) jobs: usize,
    pub(crate) includes: Vec<PathBuf>,
    pub(crate) defines: Vec<String>,
    pub(crate) nvcc_options: Vec<String>,
    /// The program's arguments for each workload. With none, it gets no arguments.
    pub(crate) workloads: Vec<Vec<String>>,
    pub(crate) sums_times: bool,
    pub(crate) compared_files: Vec<PathBuf>,
    pub(crate) is_resumed: bool,
    /// The line that started the run, if it came from a command.
    pub(crate) command_line: Option<String>,
    /// The options that take a later command to the same kind of GPU.
    pub(crate) whereabouts: Vec<String>,
    pub(crate) nvcc: Option<PathBuf>,
    pub(crate) fetch: Fetch,
    pub(crate) time_regex: Option<String>,
    pub(crate) pass_regex: Option<String>,
    pub(crate) check: bool,
    pub(crate) runs: Option<usize>,
    pub(crate) compile_timeout: Duration,
    pub(crate) run_timeout: Duration,
    pub(crate) run_dir: Option<PathBuf>,
    pub(crate) output: Option<PathBuf>,
    pub(crate) cancel: CancelToken,
}

impl Tuner {
    /// Starts from a program's .cu and .cpp files, from one .ptx file, or from a job file.
    pub fn new(sources: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            sources: sources.into_iter().map(Into::into).collect(),
            job: None,
            build_command: None,
            run_command: None,
            control_files: Vec::new(),
            ignore_missing_sites: false,
            arch: None,
            goals: Vec::new(),
            controls: ControlSet::Default,
            macros: SpaceBuilder::default(),
            generations: None,
            pool_size: None,
            strategy: Strategy::Genetic,
            timing: TimingMode::Auto,
            kernels: Vec::new(),
            conditions: Conditions::default(),
            seed: 0,
            time_budget: None,
            jobs: thread::available_parallelism().map_or(1, NonZero::get),
            includes: Vec::new(),
            defines: Vec::new(),
            nvcc_options: Vec::new(),
            workloads: Vec::new(),
            sums_times: false,
            compared_files: Vec::new(),
            is_resumed: false,
            command_line: None,
            whereabouts: Vec::new(),
            nvcc: None,
            fetch: Fetch::Never,
            time_regex: None,
            pass_regex: None,
            check: true,
            runs: None,
            compile_timeout: Duration::from_secs(120),
            run_timeout: Duration::from_secs(60),
            run_dir: None,
            output: None,
            cancel: CancelToken::new(),
        }
    }

    /// Starts from a kernel that has no `main`.
    pub fn job(job: Job) -> Self {
        let source = job.file.clone().unwrap_or(job.source.clone());
        Self { job: Some(job), ..Self::new([source]) }
    }

    /// Builds for this architecture, in place of the GPU's own.
    pub fn arch(self, arch: Arch) -> Self {
        Self { arch: Some(arch), ..self }
    }

    /// Minimises this, in place of time where there is a GPU and spills where there is none.
    pub fn goal(self, goal: Goal) -> Self {
        self.goals([goal])
    }

    /// Looks for the [front](Outcome::front) of trade-offs between these. The winner is the best in time
    /// if that is among them, and otherwise in the first.
    ///
    /// ```no_run
    /// use warptune::{Goal, Tuner};
    ///
    /// let outcome = Tuner::new(["app.cu"]).goals([Goal::Time, Goal::Registers]).run(|_event| {})?;
    /// for trade_off in outcome.front() {
    ///     println!("{:?} with {}", trade_off.scores(), trade_off.blob().params());
    /// }
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn goals(mut self, goals: impl IntoIterator<Item = Goal>) -> Self {
        self.goals.clear();
        for goal in goals {
            self.goals.extend((!self.goals.contains(&goal)).then_some(goal));
        }
        self.goals.sort_by_key(|goal| *goal != Goal::Time);
        self
    }

    /// All the goals, once the first is settled.
    pub(super) fn goals_after(&self, first: Goal) -> Vec<Goal> {
        [first].into_iter().chain(self.goals.iter().skip(1).copied()).collect()
    }

    /// Those that say which files are read, unchecked.
    pub(super) fn compiler_options(&self) -> Arguments {
        let includes = self.includes.iter().map(|folder| format!("-I{}", folder.display()));
        Arguments::parse(Tool::Nvcc, self.nvcc_options.iter().cloned().chain(includes))
    }

    /// Sets how candidates are timed.
    pub fn timing(self, timing: TimingMode) -> Self {
        Self { timing, ..self }
    }

    /// Sets which compiler controls are searched.
    pub fn controls(self, controls: ControlSet) -> Self {
        Self { controls, ..self }
    }

    /// Searches these macros too. They take the place of `// tune:` lines with the same names.
    pub fn macros(self, macros: SpaceBuilder) -> Self {
        Self { macros, ..self }
    }

    /// Sets how many pools of candidates are tried.
    pub fn generations(self, generations: usize) -> Self {
        Self { generations: Some(generations), ..self }
    }

    /// Sets how many candidates make a generation.
    pub fn pool_size(self, pool_size: usize) -> Self {
        Self { pool_size: Some(pool_size), ..self }
    }

    /// Sets the seed of the search.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Ends the search after this long. Confirming the winner comes on top.
    pub fn time_budget(self, budget: Duration) -> Self {
        Self { time_budget: Some(budget), ..self }
    }

    /// Uses this nvcc, in place of the one that [`Toolkit::find`](crate::Toolkit::find) finds.
    pub fn nvcc(self, path: impl Into<PathBuf>) -> Self {
        Self { nvcc: Some(path.into()), ..self }
    }

    /// Gives these arguments to nvcc in every build.
    pub fn nvcc_options(self, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { nvcc_options: options.into_iter().map(Into::into).collect(), ..self }
    }

    /// Runs the program with these arguments. Each further call adds a workload, and their geometric mean
    /// is then tuned.
    pub fn exec_args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.workloads.push(arguments.into_iter().map(Into::into).collect());
        self
    }

    pub(crate) fn first_workload(&self) -> &[String] {
        self.workloads.first().map_or(&[], Vec::as_slice)
    }

    /// Finds the time with this pattern, whose first group is the number.
    pub fn time_regex(self, pattern: impl Into<String>) -> Self {
        Self { time_regex: Some(pattern.into()), ..self }
    }

    /// Counts a run as right if its output matches this pattern.
    pub fn pass_regex(self, pattern: impl Into<String>) -> Self {
        Self { pass_regex: Some(pattern.into()), ..self }
    }

    /// Keeps the journal in this folder, in place of a new one in `warptune-runs`.
    pub fn run_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { run_dir: Some(folder.into()), ..self }
    }

    /// Goes on with the run in the [`run_dir`](Self::run_dir), or else with the latest of these sources,
    /// if there is one. It fails if the sources, the compiler or the GPU are not the same.
    pub fn resume(self) -> Self {
        Self { is_resumed: true, ..self }
    }

    /// Saves the winner here, in place of `<stem>_best_config.bin`.
    pub fn output(self, path: impl Into<PathBuf>) -> Self {
        Self { output: Some(path.into()), ..self }
    }

    /// Stops when the token is cancelled.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }

    /// The options that decide what is run and what its score means, beyond those that a blob records.
    pub(crate) fn method(&self) -> serde_json::Value {
        let compared: Vec<_> = self.compared_files.iter().map(|path| path.to_string_lossy()).collect();
        serde_json::json!({
            "--build": self.build_command,
            "--run": self.run_command,
            "--time-regex": self.time_regex,
            "--sum-times": self.sums_times,
            "--pass-regex": self.pass_regex,
            "--no-check": !self.check,
            "--compare-file": compared,
            "--kernel": self.kernels,
            "--rtol and --atol": self.conditions.tolerance,
            "--cold-cache": self.conditions.cold_cache,
        })
    }

    /// Whether anything is set that only timing in place obeys.
    pub(crate) fn has_in_place_options(&self) -> bool {
        !self.kernels.is_empty() || self.conditions.tolerance.is_some() || self.conditions.cold_cache
    }

    /// Measures the baseline, and beside it the blob of an `--apply-controls FILE` in the
    /// [`nvcc_options`](Self::nvcc_options), if there is one. Nothing is searched or saved.
    pub fn benchmark(&self, observe: impl Fn(Event<'_>) + Sync) -> Result<Outcome> {
        super::replay::replay(self, &observe)
    }
}
