//! The CUDA objective: build a blob, and measure the program unless it was seen before.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;

use super::session::Session;
use super::stopwatch::Stopwatch;
use crate::compile::{Build, Figures};
use crate::controls::{Blob, Control, ControlSpace};
use crate::error::{Error, Result};
use crate::measure::Goal;
use crate::search::{Candidate, Evaluation, Invalid, Objective, Trial};
use crate::stats::{earns_another_run, median};
use crate::sys::cancel::CancelToken;

/// A distinct program that was measured without failing.
#[derive(Clone, Debug)]
pub(super) struct Contender {
    /// The shortest list of controls that was seen to give it.
    pub controls: Vec<Control>,
    pub figures: Figures,
    /// The time of each run, or the one score from its figures.
    pub scores: Vec<f64>,
    pub is_base: bool,
}

impl Contender {
    pub fn score(&self) -> f64 {
        median(&self.scores)
    }
}

/// A program's scores or its failure, unless the measurement itself was stopped.
type Measured = Result<Result<Vec<f64>, Invalid>>;

struct Program {
    controls: Vec<Control>,
    /// The trial that `controls` came from. The baseline has none.
    trial: Option<usize>,
    figures: Figures,
    /// Filled by whichever of the candidates with this program comes first. The others wait.
    scores: Arc<OnceLock<Measured>>,
}

/// What a resumed search needs of a trial's details.
#[derive(serde::Deserialize)]
struct Recorded {
    program: String,
    times_ms: Vec<f64>,
    figures: Figures,
}

pub(super) struct CudaObjective<'a> {
    session: &'a Session<'a>,
    watch: &'a dyn Stopwatch,
    /// By their fingerprints, as the journal has them.
    programs: Mutex<IndexMap<String, Program>>,
    best: Mutex<f64>,
    /// The base's score on this machine.
    baseline: f64,
}

impl<'a> CudaObjective<'a> {
    /// Completes the measurement of the base, which candidates then have to beat.
    pub fn new(session: &'a Session<'a>, watch: &'a dyn Stopwatch) -> Result<Self> {
        let (base, figures) = (watch.base(), watch.base().figures);
        let scores: Vec<f64> = if session.is_timed() {
            let times = watch
                .known_base_time()
                .map(Ok)
                .into_iter()
                .chain(std::iter::repeat_with(|| watch.time_base()));
            session.on_gpu(0, &session.settings.cancel, || times.take(watch.most_runs()).collect())?
        } else {
            vec![session.goal.score(figures)]
        };
        let baseline = median(&scores);
        let program = Program {
            controls: base.controls.clone(),
            trial: None,
            figures,
            scores: Arc::new(Ok(Ok(scores)).into()),
        };
        let programs = Mutex::new([(base.fingerprint.to_string(), program)].into());
        Ok(Self { session, watch, programs, best: Mutex::new(baseline), baseline })
    }

    pub fn base(&self) -> &Build {
        self.watch.base()
    }

    /// What turns a score from here into one on a machine where the base has the score `reference`.
    fn scale(&self, reference: Option<f64>) -> f64 {
        reference.filter(|_| self.session.is_timed()).map_or(1.0, |reference| reference / self.baseline)
    }

    /// Takes in the programs that were measured before a search was resumed, or by other workers.
    pub fn recall(&self, trials: &[Trial], space: &ControlSpace, reference: Option<f64>) {
        let (mut programs, mut best) = (self.programs.lock(), self.best.lock());
        let mut valid: Vec<&Trial> = trials.iter().filter(|trial| trial.invalid().is_none()).collect();
        valid.sort_by_key(|trial| trial.details.get("repeat") == Some(&true.into()));
        for trial in valid {
            let Ok(Recorded { program, times_ms, figures }) =
                serde_json::from_value(trial.details.clone().into())
            else {
                continue;
            };
            let mut scores = match self.session.is_timed() {
                true if times_ms.is_empty() => vec![trial.score()],
                true => times_ms,
                false => vec![self.session.goal.score(figures)],
            };
            scores.iter_mut().for_each(|score| *score /= self.scale(reference));
            *best = best.min(median(&scores));
            let (controls, scores) =
                (space.blob(trial.config()).controls().into(), Arc::new(Ok(Ok(scores)).into()));
            programs.entry(program).or_insert(Program {
                controls,
                trial: Some(trial.index()),
                figures,
                scores,
            });
        }
    }

    pub fn best_score(&self) -> f64 {
        *self.best.lock()
    }

    /// Every program that has a score, the baseline among them, best first.
    pub fn contenders(&self) -> Vec<Contender> {
        let mut programs = self.programs.lock();
        programs.sort_by_key(|_, program| (program.controls.len(), program.trial));
        let scored = programs.values().filter_map(|program| {
            let scores = program.scores.get()?.clone().ok()?.ok()?;
            Some(Contender {
                controls: program.controls.clone(),
                figures: program.figures,
                scores,
                is_base: program.trial.is_none(),
            })
        });
        let mut contenders: Vec<_> = scored.collect();
        contenders.sort_by(|a, b| a.score().total_cmp(&b.score()));
        contenders
    }

    fn try_evaluate(&self, candidate: &Candidate) -> Result<Evaluation> {
        let blob = Blob::from_bytes(
            &hex::decode(candidate.hex())
                .map_err(|cause| Error::failed(format!("a candidate is not hex: {cause}")))?,
        )?;

        self.score(blob.controls(), candidate.index(), None, candidate.cancel_token())
    }

    /// Among other workers, `shared` is the score that the base counts as, and the best so far in those terms.
    pub fn score(
        &self,
        controls: &[Control],
        index: usize,
        shared: Option<[f64; 2]>,
        cancel: &CancelToken,
    ) -> Result<Evaluation> {
        let scale = self.scale(shared.map(|[reference, _]| reference));
        if let Some([_, elsewhere]) = shared {
            let mut best = self.best.lock();
            *best = best.min(elsewhere / scale);
        }
        let build = match self.watch.build(controls, index, cancel)? {
            Ok(build) => build,
            Err(invalid) => return Ok(invalid.unless_disk_is_full()?.into()),
        };

        let building = json!({"seconds": build.duration.as_secs_f64(), "steps": build.steps_run()});

        let slot = {
            let mut programs = self.programs.lock();
            let new = || Program {
                controls: controls.into(),
                trial: Some(index),
                figures: build.figures,
                scores: Arc::default(),
            };
            let program = programs.entry(build.fingerprint.to_string()).or_insert_with(new);
            if program.trial.is_some()
                && (controls.len(), Some(index)) < (program.controls.len(), program.trial)
            {
                (program.controls, program.trial) = (controls.into(), Some(index));
            }
            Arc::clone(&program.scores)
        };
        let (mut is_repeat, mut on_gpu) = (true, Duration::ZERO);
        let scores = slot.get_or_init(|| {
            is_repeat = false;
            self.measure(&build, index, &mut on_gpu, cancel)
        });
        let scores = scores.clone()?.map(|scores| Vec::from_iter(scores.iter().map(|score| score * scale)));
        let goals = self.session.goals();
        let for_goals = |score: f64| {
            if goals.len() == 1 { vec![score] } else { Goal::scores(&goals, score, build.figures) }
        };
        let evaluation =
            Evaluation::from(scores.as_deref().map(median).map(for_goals).map_err(Invalid::clone));
        let times = scores.ok().filter(|_| self.session.is_timed() && !is_repeat).unwrap_or_default();
        Ok(evaluation
            .with("program", build.fingerprint.to_string())
            .with("repeat", is_repeat)
            .with("times_ms", times)
            .with("gpu_seconds", on_gpu.as_secs_f64())
            .with("figures", build.figures)
            .with("build", building))
    }

    fn measure(&self, build: &Build, ticket: usize, on_gpu: &mut Duration, cancel: &CancelToken) -> Measured {
        if !self.session.is_timed() {
            return Ok(Ok(vec![self.session.goal.score(build.figures)]));
        }
        self.session.on_gpu(ticket, cancel, || {
            let (start, mut times) = (Instant::now(), Vec::new());
            while earns_another_run(&times, self.best_score(), self.watch.most_runs()) {
                let time = if times.is_empty() {
                    self.watch.time_quickly(build, cancel)
                } else {
                    self.watch.time(build, cancel)
                };
                *on_gpu = start.elapsed();
                match time? {
                    Ok(time) => times.push(time),
                    Err(invalid) => return invalid.unless_disk_is_full().map(Err),
                }
            }
            let mut best = self.best.lock();
            *best = best.min(median(&times));
            Ok(Ok(times))
        })
    }
}

impl Objective for CudaObjective<'_> {
    fn evaluate(&self, candidate: &Candidate) -> Evaluation {
        self.try_evaluate(candidate).unwrap_or_else(Evaluation::abort)
    }
}
