//! `tune SOURCE...` and `tune -- CMD...`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use super::compiler::CompilerOptions;
use super::placement::place;
use super::progress::{Progress, log};
use super::this_process::{INTERRUPTED, cancel_on_signals, command_line, print, start_again};
use super::timing::TimingOptions;
use super::values::{StrategyName, at_least_one, duration, parameters, speedup, split};
use super::workers::WorkerOptions;
use crate::compile::ControlSet;
use crate::controls::check_macro;
use crate::error::{Error, Result};
use crate::gpu::VISIBLE_DEVICES;
use crate::input::RunSpec;
use crate::log::Log;
use crate::measure::Goal;
use crate::pipeline::{Event, Outcome, Verdict};
use crate::remote::Remote;
use crate::report;
use crate::space::Portable;
use crate::target::GpuName;
use crate::tuner::Tuner;

const SEARCH: &str = "The search";
const SPACE: &str = "What is searched";
const PROJECT: &str = "A project with its own build";
const RUN: &str = "Running";
const READ: &str = "Reading the program's output";
const RESULTS: &str = "Results";

/// What a project says in its own commands.
const OWN_BUILD_ONLY: [&str; 5] = ["sources", "arch", "includes", "defines", "exec_args"];

#[derive(Clone, clap::Args)]
pub(super) struct Options {
    /// The program's .cu and .cpp files, one .ptx file, a job file or a capture; or after --, any command that uses a GPU
    #[arg(required_unless_present_any = ["build", "run"], value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The reader of the command line sets it.
    #[arg(long, hide = true)]
    is_command: bool,
    /// Search nothing: measure the baseline, and a saved blob beside it
    #[arg(long, conflicts_with_all = ["output", "run_dir", "resume", "param", "space", "acf", "kernel"])]
    benchmark_only: bool,
    /// The blob that --benchmark-only measures
    #[arg(long, value_name = "FILE", requires = "benchmark_only")]
    apply_controls: Option<String>,
    /// Exit with status 1 if --benchmark-only measures less of a speedup than this
    #[arg(long, value_name = "X", requires = "benchmark_only", value_parser = speedup)]
    min_speedup: Option<f64>,

    /// What to minimise. Several, as in time,registers or time,energy, give a Pareto front
    #[arg(long, value_enum, value_delimiter = ',', default_value = "auto", help_heading = SEARCH)]
    objective: Vec<ObjectiveName>,
    /// Pools of candidates to try [default: 10; in place, as many as fit the time budget]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = SEARCH)]
    generations: Option<usize>,
    /// Candidates in each generation [default: 15]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = SEARCH)]
    pool_size: Option<usize>,
    /// How candidates are proposed; random is a control
    #[arg(long, value_enum, default_value = "genetic", help_heading = SEARCH)]
    strategy: StrategyName,
    /// The seed of the search. One that goes by measured times never quite repeats
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = SEARCH)]
    seed: u64,
    /// End the search after this long: seconds, or a duration such as 2m [default in place: 60]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = SEARCH)]
    time_budget: Option<Duration>,
    /// How long checking the winner at the program's launches may add to a run of it [default: 3]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = SEARCH)]
    proof_budget: Option<Duration>,
    /// Compilers to run at once [default: one a core]
    #[arg(long, short, value_name = "N", value_parser = at_least_one, help_heading = SEARCH)]
    jobs: Option<usize>,

    /// A macro to tune, as in BLOCK=128,256,512 or ITEMS=1..8 (repeatable)
    #[arg(long, value_name = "NAME=VALUES", help_heading = SPACE)]
    param: Vec<String>,
    /// A JSON file of macros and constraints
    #[arg(long, value_name = "FILE", help_heading = SPACE)]
    space: Option<PathBuf>,
    /// Which compiler controls to search
    #[arg(long, value_enum, default_value = "default", help_heading = SPACE)]
    controls: ControlSetName,
    /// Whether to try code for the sizes, shape and alignment of the launches, behind a check of those
    /// [default: auto; off with --controls none, ptx or portable]
    #[arg(long, value_enum, help_heading = SPACE)]
    specialize: Option<SpecializeName>,
    /// One of NVIDIA's own controls files, or a folder of them, to try too (repeatable; CUDA 13.3 or later)
    #[arg(long, value_name = "FILE|DIR", help_heading = SPACE)]
    acf: Vec<PathBuf>,

    #[command(flatten)]
    compiler: CompilerOptions,

    #[command(flatten)]
    timing: TimingOptions,

    /// The shell command that builds the project, in place of SOURCE
    #[arg(long, value_name = "CMD", conflicts_with_all = OWN_BUILD_ONLY, help_heading = PROJECT)]
    build: Option<String>,
    /// The shell command that runs it
    #[arg(long, value_name = "CMD", conflicts_with_all = OWN_BUILD_ONLY, help_heading = PROJECT)]
    run: Option<String>,

    /// The GPU to tune on: a name such as H100, or an architecture such as 100a [default: the first]
    #[arg(short, long, value_name = "NAME", help_heading = RUN)]
    gpu: Option<GpuName>,
    /// The program's arguments, split as a shell would. Repeat it to tune for several workloads
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, help_heading = RUN)]
    exec_args: Vec<String>,
    /// The longest that one run may take [default: 60]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = RUN)]
    run_timeout: Option<Duration>,

    /// Where the time is: group 1 is the number, and an optional group 2 its unit
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = READ)]
    time_regex: Option<String>,
    /// Add up every time that is printed, or that --time-regex finds
    #[arg(long, help_heading = READ)]
    sum_times: bool,
    /// A file that the program writes, and that must come out as the baseline's does (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with = "no_check", help_heading = READ)]
    compare_file: Vec<PathBuf>,
    /// What a run prints when its result is right
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = READ)]
    pass_regex: Option<String>,
    /// Accept any whole run that exits with status 0; the result is labelled unverified
    #[arg(long, conflicts_with = "pass_regex", help_heading = READ)]
    no_check: bool,
    /// The most runs that a candidate gets [default: 3], or the runs of a benchmark [default: 10]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = READ)]
    runs: Option<usize>,

    /// Where to save the winner [default: STEM_best_config.bin]
    #[arg(short, long, value_name = "FILE", help_heading = RESULTS)]
    output: Option<PathBuf>,
    /// Where to keep the journal [default: a new folder in warptune-runs]
    #[arg(long, value_name = "DIR", help_heading = RESULTS)]
    run_dir: Option<PathBuf>,
    /// Go on with the run in --run-dir, or else the latest of these sources, repeating no finished trial
    #[arg(long, help_heading = RESULTS)]
    resume: bool,
    /// Print the result as one JSON object
    #[arg(long, help_heading = RESULTS)]
    json: bool,

    #[command(flatten)]
    workers: WorkerOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum ObjectiveName {
    Auto,
    Time,
    Spills,
    Registers,
    CodeSize,
    Energy,
}

#[derive(Clone, Copy, ValueEnum)]
enum ControlSetName {
    None,
    Ptx,
    Portable,
    Default,
    Aggressive,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SpecializeName {
    Auto,
    Off,
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let spec = options.clone().into_spec()?;
    let remote =
        place(&spec, options.gpu.as_ref(), &options.workers, &log(), |visible| start_again(visible, &[]))?;
    let (progress, cancel) = (Progress::new(spec.pool_size, None), cancel_on_signals()?);
    let outcome = options.finish(&Tuner { spec, remote, cancel }, progress)?;
    print(&match options.json {
        true => format!("{:#}", report::json::outcome(&outcome)),
        false => report::terminal::render(&outcome),
    })?;
    options.check_speedup(&outcome)?;
    Ok(if outcome.verdict() == Verdict::Interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

impl Options {
    /// The workers for a run inside another program, which cannot be started again. One that `calls_back` has none.
    pub(super) fn place_embedded(&self, spec: &RunSpec, calls_back: bool) -> Result<Option<Remote>> {
        let remote = place(spec, self.gpu.as_ref(), &self.workers, &Log::new(|_| {}), |visible| {
            Error::input(format!(
                "that GPU is not the first, so set {VISIBLE_DEVICES}={visible} before Python starts"
            ))
        })?;
        if calls_back && !self.workers.remote.is_empty() {
            return Err(Error::input(
                "a Python function cannot be sent to a worker; write each constraint as text",
            ));
        }
        Ok(remote.filter(|_| !calls_back))
    }

    pub(super) fn finish(&self, tuner: &Tuner, progress: Progress) -> Result<Outcome> {
        let show = |event: Event<'_>| progress.show(event);
        if self.benchmark_only { tuner.benchmark(show) } else { tuner.run(show) }
    }

    pub(super) fn check_speedup(&self, outcome: &Outcome) -> Result<()> {
        match (self.min_speedup, outcome.speedup()) {
            (Some(least), Some(speedup)) if speedup < least => Err(Error::failed(format!(
                "the speedup is {speedup:.3}x, and --min-speedup asks for {least}x"
            ))),
            (Some(_), None) => Err(Error::input("--min-speedup needs a blob that is timed, and nothing was")
                .note("run it on a GPU, with --apply-controls FILE")),
            _ => Ok(()),
        }
    }

    pub(super) fn into_spec(self) -> Result<RunSpec> {
        let (macros, goals) = (parameters(self.space.as_deref(), &self.param, check_macro)?, self.goals()?);
        let mut spec = self.timing.configure(self.compiler.configure(self.sources)?);
        spec.set_goals(goals);
        spec.nvcc_options.extend(self.apply_controls.iter().map(|file| format!("--apply-controls={file}")));
        GpuName::asked_for(self.gpu.as_ref(), spec.arch)?;
        if self.is_command {
            let words: Option<_> = spec.sources.drain(..).map(|word| word.to_str().map(Into::into)).collect();
            spec.command = words.ok_or_else(|| Error::input("a word of the command is not UTF-8"))?;
        }
        Ok(RunSpec {
            macros: Portable(macros),
            arch: spec.arch.or(self.gpu.as_ref().map(|gpu| gpu.arch)),
            placement_options: self.gpu.iter().flat_map(|gpu| ["--gpu".into(), gpu.as_option()]).collect(),
            is_benchmark: self.benchmark_only,
            build_command: self.build,
            run_command: self.run,
            control_files: self.acf,
            controls: match self.controls {
                ControlSetName::None => ControlSet::None,
                ControlSetName::Ptx => ControlSet::Ptx,
                ControlSetName::Portable => ControlSet::Portable,
                ControlSetName::Default => ControlSet::Default,
                ControlSetName::Aggressive => ControlSet::Aggressive,
            },
            specialize: self.specialize.map(|name| name == SpecializeName::Auto),
            generations: self.generations,
            pool_size: self.pool_size,
            strategy: self.strategy.into(),
            seed: self.seed,
            time_budget: self.time_budget,
            proof_budget: self.proof_budget,
            jobs: self.jobs,

            workloads: split("--exec-args", &self.exec_args)?,
            sums_times: self.sum_times,
            compared_files: self.compare_file,
            is_resumed: self.resume,
            command_line: Some(command_line()),
            time_regex: self.time_regex,
            pass_regex: self.pass_regex,
            no_check: self.no_check,
            runs: self.runs,
            run_timeout: self.run_timeout,
            run_dir: self.run_dir,
            output: self.output,
            ..spec
        })
    }

    fn goals(&self) -> Result<Vec<Goal>> {
        let goal = |name: &ObjectiveName| match name {
            ObjectiveName::Auto => {
                Err(Error::input("--objective auto cannot be one of several").note("name time, or a figure"))
            }
            ObjectiveName::Time => Ok(Goal::Time),
            ObjectiveName::Spills => Ok(Goal::Spills),
            ObjectiveName::Registers => Ok(Goal::Registers),
            ObjectiveName::CodeSize => Ok(Goal::CodeSize),
            ObjectiveName::Energy => Ok(Goal::Energy),
        };
        match self.objective[..] {
            [ObjectiveName::Auto] => Ok(Vec::new()),
            _ => self.objective.iter().map(goal).collect(),
        }
    }
}
