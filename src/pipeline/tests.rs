//! The real pipeline and the real evaluator, over a compiler and a measurer that are made up.
//! `cargo test pipeline -- --nocapture` prints the figures of the false-gain simulation.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::run::Scoring;
use super::*;
use crate::compile::{Build, Compiler, ControlSet, Fingerprint, Offer};
use crate::controls::{Control, as_config};
use crate::gpu::GpuAccess;
use crate::input::RunSpec;
use crate::log::Log;
use crate::measure::workloads::Workload;
use crate::measure::{Effort, Measurer};
use crate::remote::encode;
use crate::search::{Attempt, Candidate, Evaluation, Invalid, SearchResult, Strategy, Study, Trial};
use crate::space::{Config, Parameter, Portable};
use crate::stats::noisy_clock;
use crate::sys::cancel::CancelToken;
use crate::worker::{Builds, Evaluator, Opened, Request, Wire, Worker};

/// Every control but `option:def-load-cache` changes the code, and `N = -13` does not build.
struct FakeCompiler;

impl Compiler for FakeCompiler {
    fn compile(&self, controls: &[Control], _: usize, _: &CancelToken) -> Attempt<Build> {
        let effective = controls.iter().filter(|control| control.name() != "option:def-load-cache");
        let mut build = Build::default();
        build.info.controls = controls.into();
        build.info.fingerprint = Fingerprint::of(format!("{:?}", Vec::from_iter(effective)).as_bytes());
        if n(&as_config(controls)) == -13 { Err(Invalid::Build("no".into()).into()) } else { Ok(build) }
    }
}

/// Gives the time of each workload, from the controls and the number of the run.
struct FakeMeasurer<F>(Mutex<(usize, F)>);

impl<F: FnMut(&Config, usize) -> Attempt<Vec<f64>> + Send> Measurer for FakeMeasurer<F> {
    fn measure(&self, build: &Build, _: Effort, _: &CancelToken) -> Attempt<Vec<f64>> {
        let (runs, times) = &mut *self.0.lock();
        *runs += 1;
        times(&as_config(&build.info.controls), *runs)
    }
}

/// It is reached as a worker elsewhere is, and takes one candidate at a time, so that a seed repeats.
struct FakeWorker(Evaluator<'static>, Portable);

impl Wire for FakeWorker {
    fn send(&self, request: &Request, cancel: &CancelToken) -> Attempt<Value> {
        let origin = json!({
            "compiler": "13.0.0", "arch": "sm_90", "objective": "time", "sources": [], "files": [], "nvcc_options": [], "exec_args": [],
        });
        Ok(match request {
            Request::describe {} => json!({
                "input": "Commands", "stem": "fake", "goal": "time", "origin": origin, "nvcc": "nvcc", "release": "13.0",
                "may_time_in_place": false, "blob": "",
            }),
            Request::baseline {} => json!({"whole": self.0.opened, "has_verdict": true}),
            Request::macros {} => encode(&self.1),
            Request::offer { .. } => encode(Offer::of(|option| {
                ["maxrregcount", "def-load-cache", "def-store-cache"].contains(&option.name)
            })),
            Request::compile { controls, .. } => encode(&self.0.builds.compile(controls, 0, cancel)?.info),
            Request::measure_base { runs, .. } => encode(self.0.measure_base(*runs, cancel)?),
            Request::screen { controls, best, .. } => encode(self.0.screen(controls, 0, *best, cancel)?),
            Request::measure_in_turns { lists, rounds, .. } => {
                encode(self.0.measure_in_turns(lists, *rounds, cancel)?)
            }
            Request::compare { controls, pairs, .. } => encode(self.0.compare(controls, *pairs, cancel)?),
            Request::finish {} => json!([]),
            Request::program_starts {} => encode((0, std::time::Duration::ZERO)),
            _ => unreachable!("nothing is timed in place"),
        })
    }
}

impl Workers for FakeWorker {
    fn lead(&self) -> &dyn Worker {
        self
    }

    fn are_remote(&self) -> bool {
        false
    }

    fn search(&self, study: Study, scoring: Scoring<'_>, _: &dyn Fn(&Trial)) -> Result<SearchResult> {
        let Scoring { baseline, evaluate, .. } = scoring;
        let objective = |it: &Candidate| evaluate(it, self, baseline).unwrap_or_else(Evaluation::failed);
        study.run_within(&objective, || 1, |_, _| {})
    }
}

/// The macro, which is 0 in the baseline.
fn n(config: &Config) -> i64 {
    config.get("N").and_then(|value| value.as_i64()).unwrap_or(0)
}

fn macros(values: impl IntoIterator<Item = i64>) -> RunSpec {
    let macros = Portable(SpaceBuilder::default().parameter(Parameter::choice("N", values)));
    RunSpec { macros, controls: ControlSet::None, strategy: Strategy::Random, ..RunSpec::default() }
}

/// Gives the warnings too. Each workload's baseline is known to take 1 ms, if there are several.
fn run(
    spec: RunSpec,
    times: impl FnMut(&Config, usize) -> Attempt<Vec<f64>> + Send + 'static,
) -> (Result<Outcome>, String) {
    let (warnings, cancel) = (Mutex::new(String::new()), &CancelToken::new());
    let folder = tempfile::tempdir().unwrap();
    let [run_dir, output] = ["run", "best"].map(|name| Some(folder.path().join(name)));
    let spec = &RunSpec { run_dir, output, placement_options: vec!["--remote=fake".into()], ..spec };
    let workload =
        |arguments| Workload { arguments, step_ms: 0.0, times_ms: vec![1.0; spec.workloads.len()] };
    let workloads = spec.workloads().into_iter().map(workload);
    let opened = Opened { workloads: workloads.collect(), most_runs: 3, jobs: 1, ..Opened::default() };
    let builds = Builds::new(FakeCompiler, FakeCompiler.compile(&[], 0, cancel).unwrap());
    let gpu = Arc::new(GpuAccess::new(None, Log::new(drop)).unwrap());
    let evaluator = Evaluator::new(builds, Box::new(FakeMeasurer((0, times).into())), opened, gpu);
    let workers = &FakeWorker(evaluator, spec.macros.clone());
    let observe = &|event: Event<'_>| {
        if let Event::Warning(text) = event {
            warnings.lock().push_str(text);
        }
    };
    let context = Context {
        spec,
        workers,
        command: None,
        chosen: None,
        observe,
        log: log_to(observe),
        cancel,
        start: Instant::now(),
    };
    (tune(context, |_, _| {}), warnings.lock().clone())
}

#[test]
fn the_winner_is_pruned_to_what_matters_and_equal_code_is_timed_once() {
    let spec = RunSpec { controls: ControlSet::Default, ..macros([1, -13]) };
    let time = |it: &Config| if it.get("option:maxrregcount").is_some() { 1.0 } else { 2.0 };
    let outcome = run(spec, move |it, _| Ok(vec![time(it)])).0.unwrap();
    assert_eq!((outcome.verdict(), outcome.speedup()), (Verdict::Improved, Some(2.0)));
    let names = Vec::from_iter(outcome.blob().controls().iter().map(Control::name));
    assert_eq!(names, ["N", "option:maxrregcount"]);
    let search = outcome.search.unwrap();
    assert!(search.distinct < search.trials - search.failures[0].count, "{search:?}");
}

#[test]
fn a_gain_that_only_the_search_saw_is_not_claimed() {
    let outcome =
        run(macros(1..=5), |it, run| Ok(vec![if n(it) > 0 && run < 8 { 0.5 } else { 1.0 }])).0.unwrap();
    assert_eq!(outcome.verdict(), Verdict::NoGain);
    assert_eq!(outcome.shortfall.as_ref().unwrap().stage, Stage::Confirmation);
    assert!(outcome.blob().controls().is_empty());
}

#[test]
fn a_finalist_that_fails_later_or_slows_a_workload_gives_way() {
    let (outcome, warnings) = run(macros(1..=3), |it, run| match n(it) {
        3 if run > 12 => Err(Invalid::WrongResult("now".into()).into()),
        n => Ok(vec![1.0 / (n + 1) as f64]),
    });
    assert_eq!(n(&outcome.unwrap().blob().params()), 2);
    assert!(warnings.contains("a finalist is dropped, because this time it failed the check"), "{warnings}");

    let spec = RunSpec { workloads: vec![vec!["a".into()], vec!["b".into()]], ..macros(1..=2) };
    let (outcome, warnings) = run(spec, |it, run| {
        Ok([[1.0, 1.0], [0.9, 0.9], [0.1, if run > 8 { 1.1 } else { 1.0 }]][n(it) as usize].into())
    });
    assert_eq!(n(&outcome.unwrap().blob().params()), 1);
    assert!(warnings.contains("this time it is 10.0% slower with b"), "{warnings}");
}

#[test]
fn a_run_that_cannot_go_on_keeps_its_best_so_far() {
    let failing = |error: Error| {
        move |it: &Config, run| {
            if run > 9 { Err(error.clone().into()) } else { Ok(vec![1.0 / (n(it) + 1) as f64]) }
        }
    };
    let error = run(macros(1..=9), failing(Error::failed("the GPU fell off"))).0.unwrap_err().to_string();
    let parts = ["the GPU fell off", "--resume", "unconfirmed_config.bin"];
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    let outcome = run(macros(1..=2), failing(Error::interrupted())).0.unwrap();
    assert_eq!((outcome.verdict(), outcome.speedup()), (Verdict::Interrupted, None));
    assert_eq!(n(&outcome.blob().params()), 2);
}

/// In how many of 200 runs with 150 candidates and 3% noise a gain is claimed for one of the best tenth.
fn gains(speedup_of_a_tenth: f64) -> usize {
    let most_runs = Arc::new(AtomicUsize::new(0));
    let is_found = |seed: &u64| {
        let (mut rng, mut clock) = (ChaCha8Rng::seed_from_u64(!seed), noisy_clock(*seed, 0.03));
        let most_runs = most_runs.clone();
        let mut speedups = [1.0; 151];
        speedups[1..=15].fill(speedup_of_a_tenth);
        speedups[1..].shuffle(&mut rng);
        // The machine drifts by up to 5% in 300 runs, and wanders by 2% as well.
        let (slope, phase) = (rng.random_range(-0.05..0.05) / 300.0, rng.random_range(0.0..6.3));
        let times = move |config: &Config, run: usize| {
            most_runs.fetch_max(run, Relaxed);
            let drift = slope * run as f64 + 0.02 * (run as f64 / 30.0 + phase).sin();
            Ok(vec![clock(drift.exp() / speedups[n(config) as usize])])
        };
        let outcome = run(RunSpec { seed: *seed, ..macros(1..=150) }, times).0.unwrap();
        outcome.verdict() == Verdict::Improved
            && speedups[n(&outcome.blob().params()) as usize] == speedup_of_a_tenth
    };
    let (gains, most_runs) = ((0..200).filter(is_found).count(), most_runs.load(Relaxed));
    println!(
        "with a tenth at {speedup_of_a_tenth}x: a gain in {gains} of 200 seeds, in at most {most_runs} runs"
    );
    assert!(most_runs <= 600);
    gains
}

#[test]
fn equal_candidates_rarely_give_a_gain() {
    assert!(gains(1.0) <= 10);
}

#[test]
fn a_gain_as_small_as_the_noise_is_found_and_confirmed() {
    assert!(gains(1.03) >= 180);
}
