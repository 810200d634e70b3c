//! The library's way to tune: a spec is built up, and then the pipeline runs on it, here or with workers.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::capture::WINNERS_VARIABLE;
use crate::command::{CommandRunner, Scale};
use crate::compile::ControlSet;
use crate::error::{Error, Result};
use crate::input::{RunSpec, TimingMode, TuningInput};
use crate::job::Job;
use crate::measure::Goal;
use crate::measure::in_place::Tolerance;
use crate::pipeline::{self, Context, Coordinator, Event, Observer, OneWorker, Outcome, Workers, log_to};
use crate::remote::Remote;
use crate::report;
use crate::search::{Search, SearchResult};
use crate::space::{Portable, SpaceBuilder};
use crate::sys::cancel::CancelToken;
use crate::target::Arch;
use crate::worker::WorkerSession;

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
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tuner {
    pub(crate) spec: RunSpec,
    pub(crate) remote: Option<Remote>,
    pub(crate) cancel: CancelToken,
}

impl Tuner {
    /// Starts from a program's .cu and .cpp files, from one .ptx file, or from a job file.
    pub fn new(sources: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self::default().with(|spec| spec.sources = sources.into_iter().map(Into::into).collect())
    }

    /// Starts from a kernel that has no `main`.
    pub fn job(Job(job): Job) -> Self {
        Self::new([job.file.as_ref().unwrap_or(&job.source)]).with(|spec| spec.job = Some(job))
    }

    fn with(mut self, change: impl FnOnce(&mut RunSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    /// Tunes a project that this shell command builds, in place of sources. The compiler's calls go through the `tune`
    /// program, so one of this release has to be on the `PATH`.
    ///
    /// ```no_run
    /// let tuner = warptune::Tuner::default().build_command("make -j").run_command("./app");
    /// let outcome = tuner.run(|_event| {})?;
    /// # Ok::<(), warptune::Error>(())
    /// ```
    pub fn build_command(self, command: impl Into<String>) -> Self {
        self.with(|spec| spec.build_command = Some(command.into()))
    }

    /// Runs the project with this shell command. By itself, it is for a program that compiles as it runs.
    pub fn run_command(self, command: impl Into<String>) -> Self {
        self.with(|spec| spec.run_command = Some(command.into()))
    }

    /// Builds for this architecture, in place of the GPU's own.
    pub fn arch(self, arch: Arch) -> Self {
        self.with(|spec| spec.arch = Some(arch))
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
    pub fn goals(self, goals: impl IntoIterator<Item = Goal>) -> Self {
        self.with(|spec| spec.set_goals(goals))
    }

    /// Sets how candidates are timed.
    pub fn timing(self, timing: TimingMode) -> Self {
        self.with(|spec| spec.timing = Some(timing))
    }

    /// Tunes these kernels, in place of each that has 5% of the GPU's time. They are timed in place.
    pub fn kernels(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|spec| spec.kernels = names.into_iter().map(Into::into).collect())
    }

    /// Lets a float be within `atol + rtol * |the baseline's|`, and not only bit for bit the same. It is compared in place.
    pub fn tolerance(self, rtol: f64, atol: f64) -> Self {
        self.with(|spec| spec.conditions.tolerance = Some(Tolerance { rtol, atol }))
    }

    /// Sets which compiler controls are searched.
    pub fn controls(self, controls: ControlSet) -> Self {
        self.with(|spec| spec.controls = controls)
    }

    /// Sets whether a kernel may get a second body that assumes the sizes, shape and alignment of its launches, behind a
    /// check of those. It may by default, unless the [`controls`](Self::controls) are fewer than the default ones.
    pub fn specialize(self, is_allowed: bool) -> Self {
        self.with(|spec| spec.specialize = Some(is_allowed))
    }

    /// Searches these macros too. They take the place of `// tune:` lines with the same names.
    pub fn macros(self, macros: SpaceBuilder) -> Self {
        self.with(|spec| spec.macros = Portable(macros))
    }

    /// Sets how many pools of candidates are tried.
    pub fn generations(self, generations: usize) -> Self {
        self.with(|spec| spec.generations = Some(generations))
    }

    /// Sets how many candidates make a generation.
    pub fn pool_size(self, pool_size: usize) -> Self {
        self.with(|spec| spec.pool_size = Some(pool_size))
    }

    /// Sets the seed of the search.
    pub fn seed(self, seed: u64) -> Self {
        self.with(|spec| spec.seed = seed)
    }

    /// Ends the search after this long. Confirming the winner comes on top.
    pub fn time_budget(self, budget: Duration) -> Self {
        self.with(|spec| spec.time_budget = Some(budget))
    }

    /// Uses this nvcc, in place of the one that [`Toolkit::find`](crate::Toolkit::find) finds.
    pub fn nvcc(self, path: impl Into<PathBuf>) -> Self {
        self.with(|spec| spec.nvcc = Some(path.into()))
    }

    /// Gives these arguments to nvcc in every build.
    pub fn nvcc_options(self, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|spec| spec.nvcc_options = options.into_iter().map(Into::into).collect())
    }

    /// Runs the program with these arguments. Each further call adds a workload, and their geometric mean
    /// is then tuned.
    pub fn exec_args(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|spec| spec.workloads.push(arguments.into_iter().map(Into::into).collect()))
    }

    /// Finds the time with this pattern, whose first group is the number.
    pub fn time_regex(self, pattern: impl Into<String>) -> Self {
        self.with(|spec| spec.time_regex = Some(pattern.into()))
    }

    /// Counts a run as right if its output matches this pattern.
    pub fn pass_regex(self, pattern: impl Into<String>) -> Self {
        self.with(|spec| spec.pass_regex = Some(pattern.into()))
    }

    /// Keeps the journal in this folder, in place of a new one in `warptune-runs`.
    pub fn run_dir(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|spec| spec.run_dir = Some(folder.into()))
    }

    /// Goes on with the run in the [`run_dir`](Self::run_dir), or else with the latest of these sources,
    /// if there is one. It fails if the sources, the compiler or the GPU are not the same.
    pub fn resume(self) -> Self {
        self.with(|spec| spec.is_resumed = true)
    }

    /// Saves the winner here, in place of `<stem>_best_config.bin`.
    pub fn output(self, path: impl Into<PathBuf>) -> Self {
        self.with(|spec| spec.output = Some(path.into()))
    }

    /// Compiles and measures on these workers, in place of this process's GPU. A constraint then cannot be a closure.
    pub fn workers(self, remote: Remote) -> Self {
        Self { remote: Some(remote), ..self }
    }

    /// Stops when the token is cancelled.
    pub fn cancel_token(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }

    /// Searches, confirms the winner and saves it, telling `observe` how it goes. The run folder gets the
    /// journal and the report.
    pub fn run(&self, observe: impl Fn(Event<'_>) + Sync) -> Result<Outcome> {
        let tune = |context: Context<'_>| pipeline::tune(context, report::folder::write_failure);
        let outcome = self.start(false, &observe, tune)?;
        if let Some(search) = &outcome.search {
            let warn = |text: &str| observe(Event::Warning(text));
            report::folder::write(&search.run_dir, &report::json::outcome(&outcome), &warn);
        }
        Ok(outcome)
    }

    /// Measures the baseline, and beside it the blob of an `--apply-controls FILE` in the
    /// [`nvcc_options`](Self::nvcc_options), if there is one. Nothing is searched or saved.
    pub fn benchmark(&self, observe: impl Fn(Event<'_>) + Sync) -> Result<Outcome> {
        self.start(true, &observe, pipeline::benchmark)
    }

    fn start(
        &self,
        is_benchmark: bool,
        observe: Observer<'_>,
        flow: fn(Context<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let cancel = &self.cancel;
        let mut spec = RunSpec { is_benchmark, ..self.spec.clone() };
        spec.placement_options.extend(self.remote.iter().flat_map(Remote::options));
        spec.check()?;
        if std::env::var_os(WINNERS_VARIABLE).is_some() {
            return Err(Error::input(format!(
                "{WINNERS_VARIABLE} is set, so the baseline would have winners in it"
            ))
            .note("unset it"));
        }
        let warnings = Mutex::new(Vec::new());
        let keep_warnings = |event: Event<'_>| {
            if let Event::Warning(text) = event {
                warnings.lock().push(text.to_owned());
            }
            observe(event);
        };
        let log = log_to(&keep_warnings);
        if is_benchmark && !spec.command.is_empty() {
            return pipeline::benchmark_command(&spec, &log, cancel);
        }
        let begun = Instant::now();
        let chosen = if spec.command.is_empty() { None } else { pipeline::choose(&mut spec, &log, cancel)? };
        let command = (!spec.command.is_empty()).then(|| spec.capture_command(&log, cancel)).transpose()?;
        let capturing = begun.elapsed();
        let on = |workers: &dyn Workers, start: Instant| {
            let (command, chosen, start) = (command.as_ref(), chosen.as_ref(), start - capturing);
            flow(Context { spec: &spec, workers, command, chosen, observe, log: log.clone(), cancel, start })
        };
        let mut outcome = match &self.remote {
            None => {
                let start = Instant::now();
                let input = TuningInput::open(spec.clone(), log.clone(), cancel.clone())?;
                on(&OneWorker(&WorkerSession::new(input)), start)
            }
            // The wait for a worker, as in a queue, is no part of the run's time.
            Some(remote) => log_to(observe).lend(|lent| {
                on(&Coordinator::start(&spec, remote, lent, log.clone(), cancel)?, Instant::now())
            }),
        }?;
        outcome.search.iter_mut().for_each(|search| search.warnings = warnings.lock().clone());
        Ok(outcome)
    }
}

impl Remote {
    /// Runs `search` on the workers. `command` gets each candidate as JSON in `$TUNE_PARAMS` and as `{NAME}` in
    /// its words, and prints its scores as its last line. `observe` hears of trials, and of workers that start or are
    /// lost. The search is [eager](Search::eager), and these workers take the place of its own.
    pub fn search(
        &self,
        search: Search,
        command: impl IntoIterator<Item = impl Into<String>>,
        observe: impl Fn(Event<'_>) + Sync,
    ) -> Result<SearchResult> {
        search.check()?;
        let words: Vec<String> = command.into_iter().map(Into::into).collect();
        if words.is_empty() {
            return Err(Error::input("the command is empty"));
        }
        log_to(&observe).lend(|log| {
            let objectives = search.objectives.iter().map(|(name, _)| name.clone()).collect();
            let (space, timeout, scale) = (search.space.clone(), self.run_timeout, Scale::default());
            let mut runner = CommandRunner { words, space, objectives, timeout, pool: None, scale };

            runner.move_to(self, 1, log, &search.cancel)?;
            let study = search.eager().workers(usize::MAX).prepare()?;
            runner.search(study, |trial, _| observe(Event::Trial(trial)))
        })
    }
}
