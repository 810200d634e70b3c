//! `tune SOURCE...`

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;

use super::progress::Progress;
use crate::controls::{ControlSet, ControlSpace};
use crate::error::{Error, Result};
use crate::measure::Goal;
use crate::report;
use crate::space::{Parameter, SpaceBuilder};
use crate::target::{Arch, ToolkitVersion};
use crate::tuner::{Fetch, Tuner, Verdict};

const SEARCH: &str = "The search";
const SPACE: &str = "What is searched";
const BUILD: &str = "Building and running";
const READ: &str = "Reading the program's output";
const RESULTS: &str = "Results";

#[derive(clap::Args)]
pub(super) struct Options {
    /// The program's .cu and .cpp files, or one .ptx file
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The architecture, such as sm_90 or 100a [default: the GPU's, else sm_100]
    #[arg(long)]
    arch: Option<Arch>,
    /// Search nothing: measure the baseline, and a saved blob beside it
    #[arg(long, conflicts_with_all = ["output", "run_dir"])]
    benchmark_only: bool,
    /// The blob that --benchmark-only measures
    #[arg(long, value_name = "FILE", requires = "benchmark_only")]
    apply_controls: Option<String>,

    /// What to minimise
    #[arg(long, value_enum, default_value = "auto", help_heading = SEARCH)]
    objective: ObjectiveName,
    /// Pools of candidates to try [default: 10]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = SEARCH)]
    generations: Option<usize>,
    /// Candidates in each generation [default: 15]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = SEARCH)]
    pool_size: Option<usize>,
    /// The seed of the search
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = SEARCH)]
    seed: u64,
    /// End the search after this long: seconds, or a duration such as 2m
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

    /// A folder of headers (repeatable)
    #[arg(short = 'I', value_name = "DIR", help_heading = BUILD)]
    includes: Vec<PathBuf>,
    /// A macro to define in every build (repeatable)
    #[arg(short = 'D', value_name = "NAME[=VALUE]", help_heading = BUILD)]
    defines: Vec<String>,
    /// More arguments for nvcc, split as a shell would (repeatable)
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, help_heading = BUILD)]
    nvcc_options: Vec<String>,
    /// The program's arguments, split as a shell would
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, help_heading = BUILD)]
    exec_args: Option<String>,
    /// The compiler to use
    #[arg(long, value_name = "PATH", help_heading = BUILD)]
    nvcc: Option<PathBuf>,
    /// Install nvcc from PyPI if none is found; with =X.Y, install and use that release
    #[arg(long, value_name = "X.Y", num_args = 0..=1, require_equals = true, help_heading = BUILD)]
    #[allow(clippy::option_option)]
    fetch_toolkit: Option<Option<ToolkitVersion>>,
    /// The longest that one build may take [default: 120]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = BUILD)]
    compile_timeout: Option<Duration>,
    /// The longest that one run may take [default: 60]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = BUILD)]
    run_timeout: Option<Duration>,

    /// Where the time is: group 1 is the number, and an optional group 2 its unit
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = READ)]
    time_regex: Option<String>,
    /// What a run prints when its result is right
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = READ)]
    pass_regex: Option<String>,
    /// Accept any run that exits with status 0; the result is labelled unverified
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
    /// Print the result as one JSON object
    #[arg(long, help_heading = RESULTS)]
    json: bool,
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
    Portable,
    Default,
    Aggressive,
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let (benchmark_only, json) = (options.benchmark_only, options.json);
    let tuner = options.into_tuner()?.cancel_token(super::cancel_on_signals()?);
    let progress = Progress::new(&tuner);
    let outcome = if benchmark_only {
        tuner.benchmark(|event| progress.show(event))
    } else {
        tuner.run(|event| progress.show(event))
    }?;
    super::print(&if json {
        format!("{:#}", report::json::outcome(&outcome))
    } else {
        report::terminal::render(&outcome)
    })?;
    Ok(if outcome.verdict() == Verdict::Interrupted { super::INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

impl Options {
    fn into_tuner(self) -> Result<Tuner> {
        let mut nvcc_options = self
            .nvcc_options
            .iter()
            .map(|line| split("--nvcc-options", line))
            .collect::<Result<Vec<_>>>()?
            .concat();
        nvcc_options.extend(self.apply_controls.iter().map(|file| format!("--apply-controls={file}")));
        let defaults = Tuner::new(&self.sources);
        Ok(Tuner {
            macros: self.macros()?,
            arch: self.arch,
            goal: match self.objective {
                ObjectiveName::Auto => None,
                ObjectiveName::Time => Some(Goal::Time),
                ObjectiveName::Spills => Some(Goal::Spills),
                ObjectiveName::Registers => Some(Goal::Registers),
                ObjectiveName::CodeSize => Some(Goal::CodeSize),
            },
            controls: match self.controls {
                ControlSetName::None => ControlSet::None,
                ControlSetName::Portable => ControlSet::Portable,
                ControlSetName::Default => ControlSet::Default,
                ControlSetName::Aggressive => ControlSet::Aggressive,
            },
            generations: self.generations.unwrap_or(defaults.generations),
            pool_size: self.pool_size.unwrap_or(defaults.pool_size),
            seed: self.seed,
            time_budget: self.time_budget,
            jobs: self.jobs.unwrap_or(defaults.jobs),
            includes: self.includes,
            defines: self.defines,
            nvcc_options,
            exec_args: split("--exec-args", self.exec_args.as_deref().unwrap_or(""))?,
            nvcc: self.nvcc,
            fetch: self
                .fetch_toolkit
                .map_or(Fetch::Never, |release| release.map_or(Fetch::IfMissing, Fetch::Release)),
            time_regex: self.time_regex,
            pass_regex: self.pass_regex,
            check: !self.no_check,
            runs: self.runs,
            compile_timeout: self.compile_timeout.unwrap_or(defaults.compile_timeout),
            run_timeout: self.run_timeout.unwrap_or(defaults.run_timeout),
            run_dir: self.run_dir,
            output: self.output,
            ..defaults
        })
    }

    /// The macros of `--space`, with those of `--param` over them.
    fn macros(&self) -> Result<SpaceBuilder> {
        let mut from_file = SpaceBuilder::default();
        if let Some(path) = &self.space {
            from_file = SpaceBuilder::from_file(path)?;
            from_file
                .parameters()
                .iter()
                .try_for_each(ControlSpace::check_macro)
                .map_err(|error| error.at(path.display()))?;
        }
        let declare = |space: SpaceBuilder, text: &String| {
            let parameter = Parameter::from_declaration(text)?;
            ControlSpace::check_macro(&parameter).map(|()| space.parameter(parameter))
        };
        let from_flags = self
            .param
            .iter()
            .try_fold(SpaceBuilder::default(), declare)
            .map_err(|error| error.at("--param"))?;
        Ok(from_file.overridden_by(from_flags))
    }
}

fn split(option: &str, line: &str) -> Result<Vec<String>> {
    shlex::split(line).ok_or_else(|| Error::input(format!("{option} has a quote that is not closed: {line}")))
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().map(NonZero::get).map_err(|_| "expected a whole number, 1 or more")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().map_or_else(
        |_| humantime::parse_duration(text).ok(),
        |seconds| Duration::try_from_secs_f64(seconds).ok(),
    );
    parsed
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a positive number of seconds, or a duration such as 2m")
}
