//! What every step has at hand: the spec, the workers, and a way to score builds on them.

use std::ops::Deref;
use std::time::{Duration, Instant};
use std::{panic, thread};

use parking_lot::Mutex;
use serde_json::Value;

use super::Observer;
use super::level::Level;
use crate::compile::{BuildInfo, Fingerprint};
use crate::controls::Control;
use crate::error::{Cause, Error, Result};
use crate::input::{RunSpec, TimingMode};
use crate::log::Log;
use crate::measure::{Goal, LocalCommand};
use crate::search::{Attempt, Candidate, Evaluation, Failure, Invalid, SearchResult, Study, Trial};
use crate::stats::Comparison;
use crate::sys::cancel::CancelToken;
use crate::worker::{Baseline, Described, Description, Method, Opened, Scores, Worker};

/// How the candidates of one search are scored.
pub(crate) struct Scoring<'a> {
    pub level: Level,
    pub scorer: &'a Scorer<'a>,
    /// The base's score on the lead.
    pub baseline: f64,
    /// Scores a candidate on a worker where the base has the given score.
    pub evaluate: &'a (dyn Fn(&Candidate, &dyn Worker, f64) -> Attempt<Evaluation> + Sync),
}

pub(super) const DROPPED: &str = "a finalist is dropped";

/// Where requests are served.
pub(crate) trait Workers: Sync {
    /// The one that does all but the search, so that its times can be compared.
    fn lead(&self) -> &dyn Worker;

    /// Whether they come and go. A search then does not wait for the slowest, and keeps the scale of its journal.
    fn are_remote(&self) -> bool;

    /// A part of the spec, with its paths as they have them.
    fn as_sent(&self, value: Value) -> Value {
        value
    }

    /// Sees a search through.
    fn search(&self, study: Study, scoring: Scoring<'_>, on_trial: &dyn Fn(&Trial)) -> Result<SearchResult>;
}

/// The GPU of this process, with no wire.
pub(crate) struct OneWorker<'a>(pub &'a dyn Worker);

impl Workers for OneWorker<'_> {
    fn lead(&self) -> &dyn Worker {
        self.0
    }

    fn are_remote(&self) -> bool {
        false
    }

    fn search(&self, study: Study, scoring: Scoring<'_>, on_trial: &dyn Fn(&Trial)) -> Result<SearchResult> {
        let Scoring { baseline, evaluate, .. } = scoring;
        let objective = |it: &Candidate| evaluate(it, self.0, baseline).unwrap_or_else(Evaluation::failed);
        study.run(&objective, |trial, _| on_trial(trial))
    }
}

/// The run-time choices with which a command is fastest, as far as a race can tell.
pub(crate) struct Chosen<'a> {
    pub controls: Vec<Control>,
    /// The command with the first value of each.
    pub baseline: LocalCommand<'a>,
    pub with_braces: Vec<String>,
}

pub(crate) struct Context<'a> {
    pub spec: &'a RunSpec,
    pub workers: &'a dyn Workers,
    /// The one that the capture was made from, if that was part of this run.
    pub command: Option<&'a LocalCommand<'a>>,
    pub chosen: Option<&'a Chosen<'a>>,
    pub observe: Observer<'a>,
    pub log: Log<'a>,
    pub cancel: &'a CancelToken,
    pub start: Instant,
}

impl Context<'_> {
    pub(super) fn lead(&self) -> &dyn Worker {
        self.workers.lead()
    }

    pub(super) fn describe(&self) -> Result<Description> {
        self.lead().describe(self.cancel)
    }
}

/// A run whose baseline works.
pub(crate) struct Run<'a> {
    context: Context<'a>,
    pub input: Description,
    pub baseline: Baseline,
    /// Whether kernels may be given code that only the agent can launch.
    pub has_variants: bool,
    /// Lists of controls that have been seen to give a wrong result, to crash or to hang.
    pub refuted: Mutex<Vec<Vec<Control>>>,
}

impl<'a> Deref for Run<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl<'a> Run<'a> {
    pub fn from_baseline(
        context: Context<'a>,
        input: Description,
        is_of_first_release: bool,
    ) -> Result<Self> {
        Ok(Self {
            baseline: context.lead().baseline(context.cancel)?,
            has_variants: context.spec.specializes(is_of_first_release),
            context,
            input,
            refuted: Mutex::default(),
        })
    }

    pub fn is_timed(&self) -> bool {
        self.input.goal == Goal::Time
    }

    /// Whether the program is stopped at its time limit.
    pub fn is_endless(&self) -> bool {
        self.command.map_or(self.baseline.is_endless, |command| command.recording.was_stopped())
    }

    pub fn has_verdict(&self) -> bool {
        self.command.map_or(self.baseline.has_verdict, |command| command.rules.has_verdict())
    }

    pub fn is_job(&self) -> bool {
        matches!(self.input.input, Described::Job { .. })
    }

    pub fn goals(&self) -> Vec<Goal> {
        [self.input.goal].into_iter().chain(self.spec.goals.iter().skip(1).copied()).collect()
    }

    /// Whether a program may be wanted though it is no faster.
    pub fn has_other_goal(&self) -> bool {
        self.goals().len() > 1 || self.spec.energy.is_some()
    }

    pub fn scorer(&self, method: Method) -> Result<Scorer<'_>> {
        let in_program = || self.lead().program_starts(self.cancel).map(|(_, time)| time);
        let (before, start) = (in_program()?, Instant::now());
        let opened = self.lead().open(method.clone(), self.cancel)?;
        let setup = start.elapsed().saturating_sub(in_program()?.saturating_sub(before));
        Ok(Scorer { run: self, opened, method, setup })
    }

    pub fn whole(&self) -> Scorer<'_> {
        Scorer {
            run: self,
            opened: self.baseline.whole.clone(),
            method: Method::Whole,
            setup: Duration::ZERO,
        }
    }

    /// Times of the program as written. It is run only if none is known.
    pub fn whole_times(&self) -> Result<Vec<f64>> {
        let known = self.baseline.whole.known_scores();
        if known.is_empty() { self.whole().measure_base(1) } else { Ok(known) }
    }

    /// The one that scores the input as the user would run it.
    pub fn usual_scorer(&self) -> Result<Scorer<'_>> {
        if self.input.is_replayed() && self.is_timed() {
            self.scorer(Method::Replay)
        } else {
            Ok(self.whole())
        }
    }

    /// Fails unless whole runs can take the place of timing in place, which gave this `error`.
    pub fn fall_back(&self, error: Error) -> Result<()> {
        let Cause::Unfit(why) = error.cause() else { return Err(error) };
        if self.spec.timing() == TimingMode::InPlace {
            let error = Error::input(format!("the program cannot be timed in place: {why}"));
            return Err(error.note(if self.spec.energy.is_some() {
                "so its energy cannot be measured"
            } else {
                "use --timing whole"
            }));
        } else if let Some(lack) = &self.baseline.lack {
            let note = format!("timing in place needs no time, no verdict and no end, but {why}");
            return Err(Error::input(lack).note(note));
        }
        self.log.note(format!("Timing whole runs, not kernels in place: {why}"));
        if self.spec.has_in_place_options() {
            self.log.warn("--kernel, --rtol, --atol and --cold-cache do not apply to whole runs");
        }
        Ok(())
    }

    /// Gives nothing if `subject` was invalid this time, and tells the user so.
    pub fn unless_dropped<T>(&self, subject: &str, attempt: Attempt<T>) -> Result<Option<T>> {
        let why = match attempt {
            Ok(value) => return Ok(Some(value)),
            Err(Failure::Invalid(Invalid::NoScore(detail))) => detail,
            Err(failure) => format!("it {}", failure.invalid()?),
        };
        self.log.warn(format!("{subject}, because this time {why}"));
        Ok(None)
    }
}

/// One method, on the lead.
#[derive(Clone)]
pub(crate) struct Scorer<'a> {
    pub run: &'a Run<'a>,
    pub method: Method,
    pub opened: Opened,
    /// How long it took to open, the program's own runs aside.
    pub setup: Duration,
}

impl Scorer<'_> {
    /// Whether there is one to run. A job has none, and nor has a capture that was saved earlier.
    pub fn has_program(&self) -> bool {
        self.method != Method::Replay || self.run.command.is_some()
    }

    pub fn compile(&self, controls: &[Control]) -> Attempt<BuildInfo> {
        self.run.lead().compile(self.method.clone(), controls.into(), 0, self.run.cancel)
    }

    pub fn compile_all(&self, lists: &[Vec<Control>]) -> Vec<Attempt<BuildInfo>> {
        side_by_side(lists, |controls| self.compile(controls))
    }

    /// The build, without the controls that would change a kernel which cannot be verified, or give one `doubted` code.
    pub fn confine(&self, build: &BuildInfo, doubted: &[Fingerprint]) -> Attempt<BuildInfo> {
        if self.opened.timed.is_empty() {
            return Ok(build.clone());
        }
        let controls = self.run.lead().confine(
            self.method.clone(),
            build.controls.clone(),
            doubted.into(),
            self.run.cancel,
        )?;
        if controls == build.controls { Ok(build.clone()) } else { self.compile(&controls) }
    }

    pub fn measure_base(&self, runs: usize) -> Result<Vec<f64>> {
        self.run.lead().measure_base(self.method.clone(), runs, self.run.cancel)
    }

    pub fn measure_in_turns(&self, builds: &[&BuildInfo], rounds: usize) -> Result<Vec<Scores>> {
        let lists = builds.iter().map(|build| build.controls.clone()).collect();
        self.run.lead().measure_in_turns(self.method.clone(), lists, rounds, self.run.cancel)
    }

    pub fn compare(&self, build: &BuildInfo, pairs: usize) -> Attempt<Comparison> {
        self.run.lead().compare(self.method.clone(), build.controls.clone(), pairs, self.run.cancel)
    }
}

/// The scores that a search on `worker` starts from: as many of the base as a candidate can get.
pub(super) fn base_scores(
    worker: &dyn Worker,
    method: &Method,
    opened: &Opened,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let mut scores = opened.known_scores();
    scores.truncate(opened.most_runs);
    scores.extend(worker.measure_base(method.clone(), opened.most_runs - scores.len(), cancel)?);
    Ok(scores)
}

/// Makes a request for each item at once. The threads only wait, and the worker decides how many compilers run.
pub(super) fn side_by_side<I: Sync, T: Send>(items: &[I], request: impl Fn(&I) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| request(item))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined.map(|answer| answer.unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
    })
}
