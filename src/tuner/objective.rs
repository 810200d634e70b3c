//! The CUDA objective: build a blob, and measure the program unless it was seen before.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use indexmap::IndexMap;
use serde_json::json;

use super::baseline::Baseline;
use super::session::Session;
use crate::cancel::CancelToken;
use crate::controls::{Blob, Control};
use crate::error::{Error, Result};
use crate::search::{Candidate, Evaluation, Invalid, Objective};
use crate::stats::median;
use crate::toolchain::{Build, Figures, Fingerprint, Tree};
use crate::turns::lock;

/// The runs of the baseline, and the most that a candidate gets, unless the user says otherwise.
const DEFAULT_RUNS: usize = 3;

/// A distinct program that was measured without failing.
#[derive(Clone, Debug)]
pub(super) struct Contender {
    /// The shortest list of controls that was seen to give it.
    pub controls: Vec<Control>,
    pub figures: Figures,
    /// The time of each run, or the one score from its figures.
    pub scores: Vec<f64>,
    pub is_baseline: bool,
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

pub(super) struct CudaObjective<'a> {
    session: &'a Session<'a>,
    baseline: &'a Baseline,

    programs: Mutex<IndexMap<Fingerprint, Program>>,
    best: Mutex<f64>,
}

impl<'a> CudaObjective<'a> {
    /// Completes the baseline's measurement, which candidates then have to beat.
    pub fn new(session: &'a Session<'a>, baseline: &'a Baseline) -> Result<Self> {
        let (settings, figures) = (session.settings, baseline.build.figures);
        let scores: Vec<f64> = match &baseline.first_run {
            None => vec![session.goal.score(figures)],
            Some(first) => {
                let more =
                    (1..settings.runs.unwrap_or(DEFAULT_RUNS)).map(|_| session.time_baseline(baseline));
                session.on_gpu(0, &settings.cancel, || [Ok(first.ms)].into_iter().chain(more).collect())?
            }
        };
        let best = Mutex::new(median(&scores));
        let program =
            Program { controls: Vec::new(), trial: None, figures, scores: Arc::new(Ok(Ok(scores)).into()) };
        let programs = Mutex::new([(baseline.build.fingerprint, program)].into());
        Ok(Self { session, baseline, programs, best })
    }

    pub fn best_score(&self) -> f64 {
        *lock(&self.best)
    }

    /// Every program that has a score, the baseline among them, best first.
    pub fn contenders(&self) -> Vec<Contender> {
        let mut programs = lock(&self.programs);
        programs.sort_by_key(|_, program| (program.controls.len(), program.trial));
        let scored = programs.values().filter_map(|program| {
            let scores = program.scores.get()?.clone().ok()?.ok()?;
            Some(Contender {
                controls: program.controls.clone(),
                figures: program.figures,
                scores,
                is_baseline: program.trial.is_none(),
            })
        });
        let mut contenders: Vec<_> = scored.collect();
        contenders.sort_by(|a, b| a.score().total_cmp(&b.score()));
        contenders
    }

    fn try_evaluate(&self, candidate: &Candidate) -> Result<Evaluation> {
        let (index, cancel) = (candidate.index(), candidate.cancel_token());
        let blob = Blob::from_bytes(
            &hex::decode(candidate.hex())
                .map_err(|cause| Error::failed(format!("a candidate is not hex: {cause}")))?,
        )?;

        let turn = (self.session.compiler(index), self.session.subject.tree().map(Tree::hold_still));
        let start = Instant::now();
        let build = match self.session.builder.build(blob.controls(), self.session.product(), cancel)? {
            Ok(build) => build,
            Err(invalid) => return Ok(invalid.into()),
        };

        let building = json!({"seconds": start.elapsed().as_secs_f64(), "steps": build.steps_run()});
        drop(turn);

        let slot = {
            let mut programs = lock(&self.programs);
            let new = || Program {
                controls: blob.controls().into(),
                trial: Some(index),
                figures: build.figures,
                scores: Arc::default(),
            };
            let program = programs.entry(build.fingerprint).or_insert_with(new);
            if (blob.controls().len(), Some(index)) < (program.controls.len(), program.trial) {
                (program.controls, program.trial) = (blob.controls().into(), Some(index));
            }
            Arc::clone(&program.scores)
        };
        let mut is_repeat = true;
        let scores = slot.get_or_init(|| {
            is_repeat = false;
            self.measure(&build, index, cancel)
        });
        let scores = scores.clone()?;
        let evaluation = Evaluation::from(scores.as_deref().map(median).map_err(Invalid::clone));
        let times = scores.ok().filter(|_| self.session.is_timed() && !is_repeat).unwrap_or_default();
        Ok(evaluation
            .with("program", build.fingerprint.to_string())
            .with("repeat", is_repeat)
            .with("times_ms", times)
            .with("figures", build.figures)
            .with("build", building))
    }

    /// A program runs again only while it looks like the best so far. Near misses get their second
    /// chance in the race.
    fn measure(&self, build: &Build, ticket: usize, cancel: &CancelToken) -> Measured {
        if !self.session.is_timed() {
            return Ok(Ok(vec![self.session.goal.score(build.figures)]));
        }
        self.session.on_gpu(ticket, cancel, || {
            let mut times = Vec::new();
            while times.is_empty()
                || times.len() < self.session.settings.runs.unwrap_or(DEFAULT_RUNS)
                    && median(&times) < self.best_score()
            {
                match self.session.time(build, self.baseline, cancel)? {
                    Ok(time) => times.push(time),
                    Err(invalid) => return Ok(Err(invalid)),
                }
            }
            let mut best = lock(&self.best);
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
