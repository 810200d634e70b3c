//! The searches of one run, and what they have found so far.

use std::time::{Duration, Instant};

use serde_json::json;

use super::level::Level;
use super::objective::{Contender, CudaObjective};
use super::reserve::Reserve;
use super::run::{Run, Scorer, Scoring, base_scores};
use super::run_store::RunStore;
use super::search_spec::SearchSpec;
use super::terms::KernelTerms;
use super::{Event, commands};
use crate::artifact::run_folder::{NO_RETRY, RESUME};
use crate::capture::describe_shape;
use crate::compile::{ControlSpace, LaunchFacts};
use crate::controls::{Control, as_config};
use crate::error::{Error, Result};
use crate::search::{Candidate, Failures, Invalid, SearchResult, Strategy, Trial};
use crate::space::Config;
use crate::stats::median;
use crate::text::count;
use crate::worker::{Described, Worker};

pub(super) struct Searches {
    pub store: RunStore,
    pub trials: Vec<Trial>,
    /// How many different programs were measured without failing, the baseline aside.
    pub distinct: usize,
    pub duration: Duration,
    /// How much of that was before the run was resumed.
    pub earlier: Duration,
    pub first_start: Option<Instant>,
    pub leader: Option<Leader>,
    /// The speedup that the base of the next search already has over the baseline.
    pub head_start: f64,
    /// Those that the latest search was offered.
    pub facts: LaunchFacts,
    pub offered: Vec<Control>,
    /// That of any candidate that has led it.
    pub slowest_build: Duration,
}

/// The best of the latest search, which is not confirmed.
pub(super) struct Leader {
    pub contender: Contender,
    pub baseline_score: f64,
    pub level: Level,
}

impl Searches {
    pub fn new(store: RunStore) -> Self {
        let (trials, distinct, duration, earlier, first_start, leader, facts) = Default::default();
        Self {
            store,
            trials,
            distinct,
            duration,
            earlier,
            first_start,
            leader,
            head_start: 1.0,
            facts,
            offered: Vec::new(),
            slowest_build: Duration::ZERO,
        }
    }

    /// Every program that got a score, the base among them, best first.
    pub fn run(&mut self, level: Level, scorer: &Scorer<'_>, space: &ControlSpace) -> Result<Vec<Contender>> {
        let (run, is_total) = (scorer.run, scorer.opened.is_total);
        let start = Instant::now();
        let base_scores = base_scores(run.lead(), &scorer.method, &scorer.opened, run.cancel)?;
        let score_time = start.elapsed().div_f64(base_scores.len() as f64);
        let (mut subject, baseline) = (json!(run.input.origin), median(&base_scores));
        subject["method"] = self.store.method.clone();
        subject["baseline_score"] = baseline.into();
        subject["is_total"] = is_total.into();
        subject["by_instance"] = (!self.store.is_of_first_release).into();

        (self.facts, self.offered) = (space.facts().clone(), space.choices().flatten().cloned().collect());
        self.first_start.get_or_insert_with(Instant::now);
        let journal = self.store.open(level)?;
        let resumed = if run.workers.are_remote() { SearchResult::from_stopped(&journal)? } else { None };
        let reference =
            resumed.and_then(|earlier| earlier.subject["baseline_score"].as_f64()).unwrap_or(baseline);
        let SearchSpec { search, candidates, budget } = SearchSpec::new(scorer, level, space, self.duration);
        let kernels =
            KernelTerms::new(if run.goals().len() == 1 { &scorer.opened.timed } else { &[] }, space);
        note_bandwidth(scorer);
        let known = if level == Level::InPlace && !run.is_job() && !run.spec.is_resumed {
            self.store.known()
        } else {
            Vec::new()
        };
        let mut starts = Vec::from_iter(known.iter().map(|list| as_config(&space.offered(list))));
        starts.retain(|config| config.iter().next().is_some() && space.space().contains(config));
        if !starts.is_empty() {
            run.log.note("Starting from what has won before");
        }
        starts.extend(run.spec.starts.iter().filter(|config| space.space().contains(config)).cloned());
        if run.spec.strategy != Strategy::Random && !run.spec.is_resumed && run.spec.starts.is_empty() {
            starts.extend(likeliest(space, run.spec.seed));
        }
        let reserve = Reserve::new(scorer, budget, reference, score_time);
        let search = search.terms(kernels.terms()).reserving(&reserve.time);
        let study = search.start_from(starts).journal(&journal).subject(subject).prepare()?;
        self.store.run_folder.hold(&journal);
        study.result().trials().iter().for_each(|trial| reserve.note(trial));
        let (done, earlier, start) = (study.result().trials().len(), study.elapsed(), Instant::now());
        if done > 0 {
            let folder = self.store.run_dir().display();
            run.log.note(format!("Going on from {} in {folder}", count(done, "trial")));
        }

        let objective =
            CudaObjective::new(scorer, (space, &kernels), &base_scores, reference, study.result().trials());
        let candidates = candidates.map(|candidates| candidates.saturating_sub(done));
        let budget = budget.map(|budget| budget.saturating_sub(earlier));
        let goal = run.input.goal;
        (run.observe)(Event::SearchStarted { goal, baseline: reference, is_total, candidates, budget });
        let evaluate = &|it: &Candidate, worker: &dyn Worker, base| objective.evaluate(it, worker, base);
        let scoring = Scoring { level, scorer, baseline, evaluate };
        let result = run.workers.search(study, scoring, &|trial| {
            reserve.note(trial);
            (run.observe)(Event::Trial(trial));
        });
        self.duration += earlier + start.elapsed();
        self.earlier += earlier;
        self.slowest_build = reserve.slowest_build();
        (run.observe)(Event::SearchEnded);
        self.store.run_folder.restore()?;

        let contenders = objective.contenders();
        self.distinct += contenders.len() - 1;
        let baseline_score = baseline * self.head_start;
        self.leader = Some(Leader { contender: contenders[0].clone(), baseline_score, level });
        let result = result.map_err(|error| error.note(RESUME))?;
        self.trials.extend_from_slice(result.trials());
        let is_wrong = |trial: &&Trial| {
            matches!(trial.invalid(), Some(Invalid::WrongResult(_) | Invalid::Crash(_) | Invalid::Timeout(_)))
        };
        let has_failed = |list: &Vec<Control>| {
            result
                .trials()
                .iter()
                .filter(is_wrong)
                .any(|trial| space.blob(trial.config()).controls() == space.offered(list))
        };
        run.refuted.lock().extend(known.into_iter().filter(has_failed));
        run.cancel.check()?;
        if result.best().is_none() {
            return Err(self.nothing_worked(run, level, result.trials(), space)?);
        }
        let differs = |trial: &&Trial| matches!(trial.invalid(), Some(Invalid::WrongResult(_)));
        let differed = result.trials().iter().filter(differs).count();
        if level == Level::InPlace && differed > 0 {
            let (candidates, advice) = (count(differed, "candidate"), looser_checks(run));
            run.log.warn(format!("the output of {candidates} differed from the baseline's\n  {advice}"));
        }
        Ok(contenders)
    }

    fn nothing_worked(
        &self,
        run: &Run<'_>,
        level: Level,
        trials: &[Trial],
        space: &ControlSpace,
    ) -> Result<Error> {
        let failures = Failures::group(trials);
        let Some(Failures { first, .. }) = failures.first() else {
            return Ok(Error::failed("the time budget ran out before any candidate was measured")
                .note("allow longer with --time-budget"));
        };
        let error = Error::failed("every candidate failed, though the baseline works");
        let error = failures.iter().map(Failures::to_string).fold(error, Error::note);
        let error = if run.spec.is_resumed { error.note(NO_RETRY) } else { error };
        if level == Level::InPlace {
            return Ok(error.note(looser_checks(run)));
        }
        let path = self.store.save_aside("failed_config.bin", &space.blob(first.config()))?;
        Ok(error.note(format!("to repeat trial {}: {}", first.index(), commands::replay(run, &path))))
    }
}

fn note_bandwidth(scorer: &Scorer<'_>) {
    let estimates = scorer.opened.summary.iter().flat_map(|summary| &summary.bandwidths);
    for (name, shape, bandwidth) in estimates.filter(|(.., it)| it.is_near_limit()) {
        scorer.run.log.note(format!(
            "{name}{} seems to use {:.0}% of the bandwidth of the GPU's memory, so it has little to gain",
            describe_shape(shape),
            100.0 * bandwidth.share
        ));
    }
}

/// Any macros have the same values in all of them.
fn likeliest(space: &ControlSpace, seed: u64) -> Vec<Config> {
    let sampled = space.space().sample(1, seed).pop().map(|config| space.blob(&config)).unwrap_or_default();
    let macros = Vec::from_iter(sampled.controls().iter().filter(|control| control.is_parameter()).cloned());
    let configs = space.starts().into_iter().map(|list| as_config(&[&macros[..], &list].concat()));
    configs.filter(|config| space.space().contains(config)).collect()
}

fn looser_checks(run: &Run<'_>) -> &'static str {
    match run.input.input {
        Described::Job { .. } => {
            "--rtol and --atol let floats differ; a constraint can rule out parameters that the kernel cannot take"
        }
        Described::Capture { .. } => "--rtol and --atol let floats differ",
        _ => "--rtol and --atol let floats differ, and --timing whole goes by the program's own check",
    }
}
