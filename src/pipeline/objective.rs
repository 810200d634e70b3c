//! What becomes of each candidate: it is compiled, and measured unless its code was seen before.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;

use super::run::Scorer;
use super::terms::KernelTerms;
use crate::compile::{ControlSpace, Figures};
use crate::controls::Control;
use crate::measure::Goal;
use crate::search::{Attempt, Candidate, Evaluation, TERMS, Trial};
use crate::stats::median;
use crate::worker::{Scores, Worker};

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

struct Program {
    controls: Vec<Control>,
    /// The trial that `controls` came from. The base has none.
    trial: Option<usize>,
    figures: Figures,
    /// Filled by whichever of the candidates with this program comes first. The others wait.
    scores: Arc<Mutex<Option<Scores>>>,
    /// The time of each kernel that is a term.
    terms: Vec<f64>,
}

/// What a resumed search needs of a trial's details.
#[derive(serde::Deserialize)]
struct Recorded {
    program: String,
    times_ms: Vec<f64>,
    figures: Figures,
    #[serde(default)]
    terms: Vec<f64>,
}

/// Its scores are on the journal's scale: those of a machine on which the base has the score `reference`.
pub(super) struct CudaObjective<'a> {
    scorer: &'a Scorer<'a>,
    space: &'a ControlSpace,
    kernels: &'a KernelTerms,
    /// By their fingerprints, as the journal has them.
    programs: Mutex<IndexMap<String, Program>>,
    best: Mutex<f64>,
    reference: f64,
    /// The base's score on the lead.
    baseline: f64,
}

impl<'a> CudaObjective<'a> {
    /// `trials` are those from before the search was resumed.
    pub fn new(
        scorer: &'a Scorer<'a>,
        (space, kernels): (&'a ControlSpace, &'a KernelTerms),
        base_scores: &[f64],
        reference: f64,
        trials: &[Trial],
    ) -> Self {
        let (run, base, baseline) = (scorer.run, &scorer.opened.base, median(base_scores));
        let known = |controls: &[Control], trial, figures, scores| Program {
            controls: controls.into(),
            trial,
            figures,
            scores: Arc::new(Some(Ok(scores)).into()),
            terms: Vec::new(),
        };
        let own = known(&base.controls, None, base.figures, scaled(base_scores, reference, baseline));
        let launches_ms = Vec::from_iter(scorer.opened.timed.iter().map(|launch| launch.weight * launch.ms));
        let own = Program { terms: scaled(&kernels.costs(&launches_ms), reference, baseline), ..own };
        let (mut programs, mut best) = (IndexMap::from([(base.fingerprint.to_string(), own)]), reference);
        let mut valid: Vec<&Trial> = trials.iter().filter(|trial| trial.invalid().is_none()).collect();
        valid.sort_by_key(|trial| trial.details.get("repeat") == Some(&true.into()));
        for trial in valid {
            let recorded = serde_json::from_value(trial.details.clone().into());
            let Ok(Recorded { program, times_ms, figures, terms }) = recorded else { continue };
            let scores = match run.is_timed() {
                true if times_ms.is_empty() => vec![trial.score()],
                true => times_ms,
                false => vec![run.input.goal.score(figures)],
            };
            best = best.min(median(&scores));
            let blob = space.blob(trial.config());
            programs
                .entry(program)
                .or_insert(Program { terms, ..known(blob.controls(), Some(trial.index()), figures, scores) });
        }
        Self { scorer, space, kernels, programs: programs.into(), best: best.into(), reference, baseline }
    }

    /// The base has the score `baseline` on this `worker`.
    pub fn evaluate(&self, candidate: &Candidate, worker: &dyn Worker, baseline: f64) -> Attempt<Evaluation> {
        let Scorer { run, method, .. } = self.scorer;
        let (index, cancel) = (candidate.index(), candidate.cancel_token());
        let controls = self.space.blob(candidate.config()).controls().to_vec();
        let build = worker.compile(method.clone(), controls.clone(), index, cancel)?;

        let (key, mut programs) = (build.fingerprint.to_string(), self.programs.lock());
        let new = || Program {
            controls: controls.clone(),
            trial: Some(index),
            figures: build.figures,
            scores: Arc::default(),
            terms: Vec::new(),
        };
        let program = programs.entry(key.clone()).or_insert_with(new);
        if program.trial.is_some_and(|trial| (controls.len(), index) < (program.controls.len(), trial)) {
            (program.controls, program.trial) = (controls.clone(), Some(index));
        }
        let slot = Arc::clone(&program.scores);
        drop(programs);

        let mut slot = slot.lock();
        let (is_repeat, mut gpu_seconds) = (slot.is_some(), 0.0);
        let scores = match &mut *slot {
            Some(scores) => scores,
            None => {
                let best = scaled(&[*self.best.lock()], baseline, self.reference)[0];
                let screening = worker.screen(method.clone(), controls, index, best, cancel)?;
                gpu_seconds = if run.is_timed() { screening.on_gpu.as_secs_f64() } else { 0.0 };
                let terms = scaled(&self.kernels.costs(&screening.launches_ms), self.reference, baseline);
                self.programs.lock()[&key].terms = terms;
                slot.insert(screening.scores.map(|scores| scaled(&scores, self.reference, baseline)))
            }
        };

        let (score, goals) = (scores.clone().map(|scores| median(&scores)), run.goals());
        if let Ok(score) = score {
            let mut best = self.best.lock();
            *best = best.min(score);
        }
        let for_goals =
            |score| if goals.len() == 1 { vec![score] } else { Goal::scores(&goals, score, build.figures) };
        let times_ms = scores.as_deref().ok().filter(|_| run.is_timed() && !is_repeat);
        let mut evaluation = Evaluation::from(score.map(for_goals));
        let terms = self.programs.lock()[&key].terms.clone();
        if !terms.is_empty() {
            evaluation = evaluation.with(TERMS, terms);
        }
        Ok(evaluation
            .with("program", key)
            .with("repeat", is_repeat)
            .with("times_ms", times_ms.unwrap_or_default())
            .with("gpu_seconds", gpu_seconds)
            .with("figures", build.figures)
            .with("build", json!({"seconds": build.duration.as_secs_f64(), "steps": build.steps})))
    }

    /// Every program that has a score, the base among them, best first and on the lead's scale.
    pub fn contenders(self) -> Vec<Contender> {
        let mut programs = Vec::from_iter(self.programs.into_inner().into_values());
        programs.sort_by_key(|program| (program.controls.len(), program.trial));
        let scored =
            programs.into_iter().filter_map(|Program { controls, trial, figures, scores, .. }| {
                let scores = scaled(&scores.lock().take()?.ok()?, self.baseline, self.reference);
                Some(Contender { controls, figures, scores, is_base: trial.is_none() })
            });
        let mut contenders: Vec<_> = scored.collect();
        contenders.sort_by(|a, b| a.score().total_cmp(&b.score()));
        contenders
    }
}

/// Scores from where the base has the score `from`, as they would be where it has `to`.
fn scaled(scores: &[f64], to: f64, from: f64) -> Vec<f64> {
    scores.iter().map(|score| score * (to / from)).collect()
}
