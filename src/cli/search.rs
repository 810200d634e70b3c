//! `tune search --space FILE -- CMD...`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::limits::Limits;
use super::progress::{SearchProgress, log};
use super::this_process::{INTERRUPTED, cancel_on_signals, command_line, print};
use super::values::{StrategyName, at_least_one, duration, parameters};
use super::workers::WorkerOptions;
use crate::artifact::run_folder::{JOURNALS, RunFolder};
use crate::command::{CommandRunner, CommandSearch, Scale};
use crate::error::{Error, Result};
use crate::report;
use crate::search::{DEFAULT_POOL_SIZE, Direction, Search, SearchResult};
use crate::space::{Config, Space};
use crate::sys::files;
use crate::target::GpuName;
use crate::text::{count, excerpt, regex};

const SPACE: &str = "What is searched";
const SEARCH: &str = "The search";
const START: &str = "Where it starts";
const STOP: &str = "When it stops";
const RESULTS: &str = "Results";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("parameters").args(["space", "param"]).required(true).multiple(true))]
pub(super) struct Options {
    /// The command. It gets each candidate as JSON in $TUNE_PARAMS and as {NAME} in its arguments, and
    /// prints the score as its last line
    #[arg(trailing_var_arg = true, required_unless_present = "sample", value_name = "CMD")]
    command: Vec<String>,

    /// A JSON file of parameters and constraints
    #[arg(long, value_name = "FILE", help_heading = SPACE)]
    space: Option<PathBuf>,
    /// A parameter, as in BLOCK=128,256,512 or ITEMS=1..8 (repeatable)
    #[arg(long, value_name = "NAME=VALUES", help_heading = SPACE)]
    param: Vec<String>,
    /// Run nothing: print this many allowed configs, drawn at random
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = SPACE)]
    sample: Option<usize>,

    /// The scores that the command prints, as in time,accuracy:max. Several give a Pareto front
    #[arg(long, value_name = "NAME[:min|:max]", value_delimiter = ',', value_parser = objective, default_value = "score", help_heading = SEARCH)]
    objective: Vec<(String, Option<Direction>)>,
    /// Look for high scores, where --objective does not say
    #[arg(long, help_heading = SEARCH)]
    maximize: bool,
    /// Commands to run at once, here or on each worker
    #[arg(long, short, value_name = "N", value_parser = at_least_one, default_value_t = 1, help_heading = SEARCH)]
    jobs: usize,
    /// The longest that one run may take: seconds, or a duration such as 2m
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60", help_heading = SEARCH)]
    run_timeout: Duration,
    /// Candidates in each generation
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = DEFAULT_POOL_SIZE, help_heading = SEARCH)]
    pool_size: usize,
    /// How candidates are proposed; random is a control
    #[arg(long, value_enum, default_value = "genetic", help_heading = SEARCH)]
    strategy: StrategyName,
    /// The seed of the search
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = SEARCH)]
    seed: u64,
    /// Learn from each score at once. A short search does a little better, but with several jobs a seed does not repeat
    #[arg(long, help_heading = SEARCH)]
    eager: bool,

    /// Score this config first, and give the others relative to it: a JSON object, or a file with one
    #[arg(long, value_name = "JSON|FILE", help_heading = START)]
    baseline: Option<String>,
    /// Score this config, or this list of them, before any others (repeatable)
    #[arg(long, value_name = "JSON|FILE", help_heading = START)]
    start_from: Vec<String>,
    /// Take over the valid trials of an earlier run, from its folder or journal, without running them again
    #[arg(long, value_name = "DIR", help_heading = START)]
    continue_from: Option<PathBuf>,

    /// After this many candidates [default: 10 generations, unless another limit is given]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = STOP)]
    evaluations: Option<usize>,
    /// After this many pools of candidates
    #[arg(long, value_name = "N", value_parser = at_least_one, conflicts_with = "evaluations", help_heading = STOP)]
    generations: Option<usize>,
    /// After this long
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = STOP)]
    time_budget: Option<Duration>,
    /// After this many candidates in a row with no gain
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = STOP)]
    patience: Option<usize>,
    /// Or sooner, when the first objective is as good as this
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true, help_heading = STOP)]
    target: Option<f64>,

    /// Then run the best and the baseline in this many interleaved pairs (5 or more), to prove the gain
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(5..), requires = "baseline", help_heading = RESULTS)]
    confirm: Option<u16>,
    /// Where to save the best config, beside the copy in the run folder
    #[arg(short, long, value_name = "FILE", help_heading = RESULTS)]
    output: Option<PathBuf>,
    /// Where to keep the journal [default: a new folder in warptune-runs]
    #[arg(long, value_name = "DIR", help_heading = RESULTS)]
    run_dir: Option<PathBuf>,
    /// Go on with the run in --run-dir, or else the latest of this space, repeating no finished trial
    #[arg(long, help_heading = RESULTS)]
    resume: bool,
    /// Print the result as one JSON object
    #[arg(long, help_heading = RESULTS)]
    json: bool,

    #[command(flatten)]
    workers: WorkerOptions,
    /// The GPU that each worker has to have: a name such as H100, or an architecture
    #[arg(short, long, value_name = "NAME", requires = "remote")]
    gpu: Option<GpuName>,
}

fn objective(text: &str) -> Result<(String, Option<Direction>), &'static str> {
    let found = regex!(r"^\s*([\w./-]+)(?::(min|max))?\s*$").captures(text);
    let found = found.ok_or("expected NAME, NAME:min or NAME:max")?;
    let direction = |word| if word == "max" { Direction::Maximize } else { Direction::Minimize };
    Ok((found[1].into(), found.get(2).map(|word| direction(word.as_str()))))
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let space = options.space()?;
    if let Some(number) = options.sample {
        let configs = space.sample(number, options.seed);
        return print(&String::from_iter(configs.iter().map(|config| format!("{}\n", json!(config)))));
    }
    let (earlier, remote) = (options.earlier()?, options.workers.asked(options.gpu.as_ref())?);
    if remote.is_none() && options.workers.workers.is_some() {
        let error = Error::input("--workers needs --remote");
        return Err(error.note("to run several commands at once here, use --jobs"));
    }
    let search = earlier.iter().cloned().fold(options.search(&space)?, Search::continue_from);
    // A bad setting is met here, before it can leave a folder behind.
    let taken = search.start()?.result().trials().len();
    let objectives = options.objective.into_iter().map(|(name, _)| name).collect();
    let mut runner = CommandRunner {
        words: options.command,
        space,
        objectives,
        timeout: options.run_timeout,
        pool: None,
        scale: Scale::default(),
    };
    let log = log();
    let (say, warn) = (|text: String| log.note(text), |text: String| log.warn(text));
    runner.warnings().into_iter().for_each(warn);
    if let Some(earlier) = earlier {
        say(format!("Taking over {taken} of the earlier run's {}", count(earlier.trials().len(), "trial")));
        if taken > 0 && earlier.subject["command"] != json!(runner.words) {
            warn("the earlier run had another command, so its scores may not hold for this one".into());
        }
    }
    if options.jobs > options.pool_size && !options.eager && remote.is_none() {
        let most = options.pool_size;
        warn(format!("at most {most} commands run at once; for more, raise --pool-size or add --eager"));
    }

    let of_command =
        || format!("search-{:.6}", blake3::hash(json!(runner.words).to_string().as_bytes()).to_hex());
    let stem = options.space.as_deref().and_then(Path::file_stem);
    let stem = stem.map_or_else(of_command, |stem| stem.to_string_lossy().into());
    let run_folder = RunFolder::plan(options.run_dir.as_deref(), &stem, options.resume)?;
    let mut done = 0;
    if options.resume
        && let Some(stopped) = SearchResult::from_stopped(&run_folder.path().join(JOURNALS[0]))?
    {
        let folder = run_folder.path().display();
        if stopped.subject["command"] != json!(runner.words) {
            let why = format!("the run in {folder} cannot be resumed, since it had another command");
            let advice =
                "leave out --resume to start afresh; --continue-from would keep its scores all the same";
            return Err(Error::input(why).note(advice));
        }
        done = stopped.trials().len().saturating_sub(taken);
        say(format!("Going on from {} in {folder}", count(stopped.trials().len(), "trial")));
    }
    let progress = SearchProgress::new(search.budget(), done, options.time_budget);
    let (confirm, cancel) = (options.confirm.map(usize::from), cancel_on_signals()?);
    remote.map_or(Ok(()), |remote| runner.move_to(&remote, options.jobs, progress.log(), &cancel))?;
    let job = CommandSearch {
        search,
        is_resumed: options.resume,
        on_failure: report::folder::write_failure,
        runner,
        confirm,
        run_folder,
        output: options.output,
        cancel,
    };
    let findings = job.run(|trial, so_far| progress.show(trial, so_far), || progress.end())?;
    findings.doubt.iter().for_each(|why| warn(format!("no gain is confirmed: {why}")));
    let result = report::findings::json(&findings, &command_line());
    findings.replaced().into_iter().for_each(warn);
    report::folder::write(&findings.run_dir, &result, &|text| warn(text.into()));
    print(&match options.json {
        true => format!("{result:#}"),
        false => report::findings::render(&findings),
    })?;
    Ok(if findings.is_interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}

impl Options {
    fn space(&self) -> Result<Space> {
        let space = parameters(self.space.as_deref(), &self.param, |_| Ok(()))?;
        if space.parameters().is_empty() {
            return Err(Error::input("there is nothing to search: the space has no parameters"));
        }
        space.build()
    }

    fn earlier(&self) -> Result<Option<SearchResult>> {
        let journal = |path: &PathBuf| if path.is_dir() { path.join(JOURNALS[0]) } else { path.clone() };
        self.continue_from.as_ref().map(journal).map(SearchResult::from_journal).transpose()
    }

    fn search(&self, space: &Space) -> Result<Search> {
        let usual = if self.maximize { Direction::Maximize } else { Direction::Minimize };
        let Self { generations, evaluations, time_budget, patience, target, .. } = *self;
        let mut search = Limits { generations, evaluations, time_budget, patience, target }
            .set_on(Search::new(space.clone()))
            .objectives(self.objective.iter().map(|(name, direction)| (name, direction.unwrap_or(usual))))
            .pool_size(self.pool_size)
            .strategy(self.strategy.into())
            .seed(self.seed)
            .workers(self.jobs);
        if !self.workers.remote.is_empty() {
            search = search.eager().workers(usize::MAX);
        } else if self.eager {
            search = search.eager();
        }
        if let Some(text) = &self.baseline {
            search = search.baseline(baseline(text, space).map_err(|error| error.at("--baseline"))?);
        }
        let starts: Result<Vec<_>> = self.start_from.iter().map(|text| configs(text)).collect();
        Ok(search.start_from(starts.map_err(|error| error.at("--start-from"))?.concat()))
    }
}

/// Its values need not be in the space, but a name that is not is taken for a slip.
fn baseline(text: &str, space: &Space) -> Result<Config> {
    let [config] = configs(text)?.try_into().map_err(|_| Error::input("expected one config"))?;
    let unknown = config.iter().find(|(name, _)| !space.has_parameter(name)).map(|(name, _)| excerpt(name));
    unknown.map_or(Ok(config), |name| Err(Error::input(format!("{name} is not a parameter"))))
}

/// One config or a list, as JSON or in the file of that name.
fn configs(text: &str) -> Result<Vec<Config>> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    let json = if is_json { text.into() } else { files::read_text(Path::new(text))? };
    let parsed = files::parse_json(&json).and_then(|value: Value| {
        let list = if value.is_array() { value } else { json!([value]) };
        serde_json::from_value(list).map_err(|cause| Error::input(excerpt(&cause.to_string())))
    });
    parsed.map_err(|error| {
        error.at(format!("{} is not a config", excerpt(text))).note(r#"write one as {"BLOCK": 128}"#)
    })
}
