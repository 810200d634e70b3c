//! `tune SOURCE...`

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;

use super::compiler::CompilerOptions;
use super::progress::Progress;
use super::timing::TimingOptions;
use super::values::{StrategyName, at_least_one, duration, parameters, split};
use super::workers::{WorkerOptions, check_gpu_is_named, for_cuda, own_words};
use crate::controls::{ControlSet, ControlSpace};
use crate::error::{Error, Result};
use crate::gpu::{Survey, VISIBLE_DEVICES};
use crate::measure::Goal;
use crate::remote::{Caller, Launcher, Pool, Remote, decode, encode};
use crate::report;
use crate::target::GpuName;
use crate::text::count;
use crate::tuner::spread::{self, Desk, Director, Duty};
use crate::tuner::{Event, Outcome, Tuner, Verdict};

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
    /// The program's .cu and .cpp files, one .ptx file, or a job file for a kernel with no main
    #[arg(required_unless_present_any = ["build", "run"], value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Search nothing: measure the baseline, and a saved blob beside it
    #[arg(long, conflicts_with_all = ["output", "run_dir", "resume", "param", "space", "acf", "kernel"])]
    benchmark_only: bool,
    /// The blob that --benchmark-only measures
    #[arg(long, value_name = "FILE", requires = "benchmark_only")]
    apply_controls: Option<String>,

    /// What to minimise. Several, as in time,registers, give a Pareto front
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

/// What is printed of an outcome, which a worker passes to its client.
#[derive(serde::Serialize, serde::Deserialize)]
struct Rendered {
    json: serde_json::Value,
    text: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum ObjectiveName {
    Auto,
    Time,
    Spills,
    Registers,
    CodeSize,
}

#[derive(Clone, Copy, ValueEnum)]
enum ControlSetName {
    None,
    Ptx,
    Portable,
    Default,
    Aggressive,
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let mut tuner = options.tuner()?;
    let progress = Arc::new(Progress::new(&tuner));
    let remote = options.remote(&tuner, &progress)?;
    tuner.cancel = super::cancel_on_signals()?;
    let rendered = match remote {
        Some(remote) => on_workers(&tuner, &remote, &progress)?,
        None if options.benchmark_only => Rendered::of(&tuner.benchmark(|event| progress.show(event))?),
        None => Rendered::of(&tuner.run(|event| progress.show(event))?),
    };
    super::print(&if options.json { format!("{:#}", rendered.json) } else { rendered.text })?;
    Ok(if rendered.json["verdict"] == encode(Verdict::Interrupted) {
        super::INTERRUPTED.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn on_workers(tuner: &Tuner, remote: &Remote, progress: &Arc<Progress>) -> Result<Rendered> {
    let (bundle, shown) = (spread::bundle(tuner, remote)?, Arc::clone(progress));
    let words = bundle.translate(&own_words()?);
    let say = move |is_warning, text: &str| {
        shown.show(if is_warning { Event::Warning(text) } else { Event::Note(text) })
    };
    let (pool, observe) =
        (Pool::start(remote, bundle, 0, Box::new(say))?, |event: Event<'_>| progress.show(event));
    let mut director = Director::new(tuner, words, &pool, &observe);
    let result = director.run().and_then(decode::<Rendered>);
    match (director.run_dir(), &result) {
        (Some(folder), Ok(rendered)) => {
            report::folder::write(folder, &rendered.json)
                .unwrap_or_else(|error| observe(Event::Warning(&error.to_string())));
        }
        (Some(folder), Err(error)) => report::folder::write_failure(folder, error),
        (None, _) => {}
    }
    result
}

/// A worker's side of that. `cores` is its share of its machine's.
pub(super) fn attend(
    desk: &Desk,
    duty: Duty,
    cores: usize,
    caller: &Caller<'_>,
) -> Result<serde_json::Value> {
    let words = ["tune"].into_iter().chain(duty.words.iter().map(String::as_str));
    let options = <super::Cli as clap::Parser>::try_parse_from(words)
        .map_err(|error| Error::input(error.to_string()))?
        .tune;
    let (jobs, command_line) = (options.jobs.unwrap_or(cores), duty.command_line.clone());
    let tuner = Tuner { jobs, command_line, ..options.tuner()? }.cancel_token(caller.cancel.clone());
    desk.attend(duty, &tuner, options.benchmark_only, caller).map(|outcome| encode(Rendered::of(&outcome)))
}

impl Rendered {
    fn of(outcome: &Outcome) -> Self {
        Self { json: report::json::outcome(outcome), text: report::terminal::render(outcome) }
    }
}

impl Options {
    /// The workers to use, unless this process is to do it all. It may start the command again, with fewer GPUs in sight.
    fn remote(&self, tuner: &Tuner, progress: &Progress) -> Result<Option<Remote>> {
        let needs_gpu = tuner.goals.first().is_none_or(|goal| *goal == Goal::Time);
        let wanted = GpuName::asked_for(self.gpu.as_ref(), tuner.arch)?.filter(|_| needs_gpu);
        // Workers that share a folder would all build, or write the same files, there.
        let needs_own_folder = self.build.is_some() || self.run.is_some() || !self.compare_file.is_empty();
        if let Some(mut remote) = self.workers.asked(wanted.as_ref())? {
            needs_gpu.then(|| check_gpu_is_named(&remote)).transpose()?;
            if needs_own_folder && remote.is_shared && remote.workers.is_some_and(|workers| workers > 1) {
                return Err(Error::input(
                    "with --build, --run or --compare-file, each worker needs a folder of its own",
                )
                .note("use --workers 1, or send the files with --send"));
            }
            if self.benchmark_only || needs_own_folder && remote.is_shared {
                remote.workers = Some(1);
            }
            remote.sent.extend(self.space.clone());
            let advice = "to go by the compiler's figures, add --objective spills";
            let is_timed = tuner.goals.is_empty() && !self.is_ptx();
            return Ok(Some(for_cuda(remote, tuner, is_timed.then_some(advice))));
        }
        if !needs_gpu {
            return Ok(None);
        }
        let survey = Survey::of_this_machine();
        let alike = survey.alike(wanted.as_ref().filter(|_| self.gpu.is_some())).map_err(|error| {
            error
                .note(
                    "to tune on another machine, add --remote ssh://HOST, slurm, ray, modal or exec:COMMAND",
                )
                .note("to go by the compiler's figures, which needs no GPU, add --objective spills")
        })?;
        let visible = survey.showing_only(&alike).filter(|_| self.gpu.is_some());
        if let Some(visible) = visible.filter(|visible| env::var(VISIBLE_DEVICES).as_ref() != Ok(visible)) {
            return Err(super::start_again(&visible, &[]));
        }
        if self.workers.workers.is_some_and(|workers| workers > alike.len().max(1)) {
            return Err(Error::input(format!(
                "--workers asks for more than this machine's {}",
                count(alike.len(), "such GPU")
            ))
            .note("add --remote to use other machines"));
        }
        let note = |text: String| progress.show(Event::Note(&text));
        let (workers, is_ptx) = (self.workers.workers.unwrap_or(alike.len()), self.is_ptx());
        if survey.all.len() > alike.len() && !self.benchmark_only && !is_ptx {
            note(format!(
                "Leaving out {}, of another model than the first; --gpu chooses",
                count(survey.all.len() - alike.len(), "GPU")
            ));
        }
        if workers <= 1 || self.benchmark_only || is_ptx {
            return Ok(None);
        } else if needs_own_folder {
            note("Using one GPU, since several would build or write in this one folder".into());
            return Ok(None);
        }
        note(format!(
            "Using {workers} GPUs, one for each worker; a program that needs several itself needs --workers 1"
        ));
        Ok(Some(self.workers.at(vec![Launcher::Local], None).workers(workers)))
    }

    fn is_ptx(&self) -> bool {
        self.sources.iter().any(|source| source.extension() == Some("ptx".as_ref()))
    }

    fn tuner(&self) -> Result<Tuner> {
        let mut tuner = self.clone().into_tuner()?;
        GpuName::asked_for(self.gpu.as_ref(), tuner.arch)?;
        tuner.arch = tuner.arch.or(self.gpu.as_ref().map(|gpu| gpu.arch));
        tuner.whereabouts = self
            .gpu
            .iter()
            .flat_map(|gpu| ["--gpu".into(), gpu.as_option()])
            .chain(self.workers.words())
            .collect();
        Ok(tuner)
    }

    fn into_tuner(self) -> Result<Tuner> {
        let macros = parameters(self.space.as_deref(), &self.param, ControlSpace::check_macro)?;
        let goals = self.goals()?;
        let mut defaults =
            self.timing.configure(self.compiler.configure(Tuner::new(self.sources).goals(goals))?)?;
        defaults
            .nvcc_options
            .extend(self.apply_controls.iter().map(|file| format!("--apply-controls={file}")));
        Ok(Tuner {
            macros,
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
            generations: self.generations,
            pool_size: self.pool_size,
            strategy: self.strategy.into(),
            seed: self.seed,
            time_budget: self.time_budget,
            jobs: self.jobs.unwrap_or(defaults.jobs),

            workloads: self.exec_args.iter().map(|line| split("--exec-args", line)).collect::<Result<_>>()?,
            sums_times: self.sum_times,
            compared_files: self.compare_file,
            is_resumed: self.resume,
            command_line: Some(super::command_line()),
            time_regex: self.time_regex,
            pass_regex: self.pass_regex,
            check: !self.no_check,
            runs: self.runs,

            run_timeout: self.run_timeout.unwrap_or(defaults.run_timeout),
            run_dir: self.run_dir,
            output: self.output,
            ..defaults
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
        };
        if let [ObjectiveName::Auto] = self.objective[..] {
            Ok(Vec::new())
        } else {
            self.objective.iter().map(goal).collect()
        }
    }
}
