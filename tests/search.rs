//! The search, through the public API.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use warptune::{
    CancelToken, Candidate, INVALID_SCORE, Invalid, Parameter, Search, SearchResult, Space, StopReason,
};

const AXES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn grid() -> Space {
    AXES.iter()
        .fold(Space::builder(), |space, axis| space.parameter(Parameter::range(*axis, 0..=15, 1)))
        .constraint("a <= b + 8")
        .build()
        .unwrap()
}

fn line(last: i64) -> Space {
    Space::builder().parameter(Parameter::range("x", 0..=last, 1)).build().unwrap()
}

fn bowl(candidate: &Candidate) -> f64 {
    AXES.iter()
        .zip([3, 12, 7, 0, 9, 15])
        .map(|(axis, centre)| (candidate[axis].as_i64().unwrap() - centre).pow(2) as f64)
        .sum()
}

fn configs(result: &SearchResult) -> Vec<String> {
    result.trials().iter().map(|trial| trial.config().to_string()).collect()
}

#[test]
fn the_default_search_is_150_distinct_allowed_configs() {
    let result = Search::new(grid()).run(&bowl).unwrap();
    assert_eq!(configs(&result).into_iter().collect::<HashSet<_>>().len(), 150);
    assert_eq!((result.trials()[149].generation(), result.stop_reason()), (9, StopReason::Completed));
    assert!(
        result
            .trials()
            .iter()
            .all(|trial| trial.config()["a"].as_i64().unwrap() <= trial.config()["b"].as_i64().unwrap() + 8)
    );
    assert!(result.trials().iter().all(|trial| trial.score() >= result.best().unwrap().score()));
}

#[test]
fn breeding_beats_random_sampling() {
    let total = |search: Search| {
        (0..30).map(|seed| search.clone().seed(seed).run(&bowl).unwrap().best().unwrap().score()).sum::<f64>()
    };
    let (bred, random) =
        (total(Search::new(grid())), total(Search::new(grid()).generations(1).pool_size(150)));
    assert!(bred * 3.0 < random, "{bred} against {random}");
}

#[test]
fn a_seed_repeats_whatever_the_workers() {
    let uneven = |candidate: &Candidate| {
        thread::sleep(Duration::from_micros(candidate.index() as u64 * 7919 % 1500));
        bowl(candidate)
    };
    let run = |seed, workers| configs(&Search::new(grid()).seed(seed).workers(workers).run(&uneven).unwrap());
    assert_eq!(run(5, 1), run(5, 8));
    assert_ne!(run(5, 1), run(6, 1));
}

#[test]
fn the_next_generation_starts_before_the_last_has_ended() {
    let (started, changed) = (Mutex::new(false), Condvar::new());
    let objective = |candidate: &Candidate| {
        let mut started = started.lock().unwrap();
        *started |= candidate.index() == 4;
        changed.notify_all();
        let waited = changed.wait_timeout_while(started, Duration::from_secs(60), |started| {
            candidate.index() == 3 && !*started
        });
        if waited.unwrap().1.timed_out() { INVALID_SCORE } else { 1.0 }
    };
    let result = Search::new(grid()).generations(2).pool_size(4).workers(2).run(&objective).unwrap();
    assert_eq!(result.trials()[3].invalid(), None);
}

#[test]
fn failures_never_win_in_either_direction() {
    let objective = |candidate: &Candidate| match candidate["x"].as_i64().unwrap() {
        0 => Ok(INVALID_SCORE),
        1 => Ok(f64::NAN),
        2 => Ok(f64::NEG_INFINITY),
        3 => Err(Invalid::Crash("planted".into())),
        4 => panic!("planted"),
        x => Ok(x as f64),
    };
    let result = Search::new(line(7)).maximize().run(&objective).unwrap();
    assert_eq!(
        (result.best().unwrap().score(), result.trials().len(), result.stop_reason()),
        (7.0, 8, StopReason::Exhausted)
    );
    assert_eq!(result.trials().iter().filter(|trial| trial.score() == INVALID_SCORE).count(), 5);
    assert!(result.trials().iter().any(|trial| trial.invalid() == Some(&Invalid::Panic("planted".into()))));
    assert_eq!(Search::new(line(7)).minimize().run(&objective).unwrap().best().unwrap().score(), 5.0);
    assert!(Search::new(line(2)).run(&objective).unwrap().best().is_none());
}

#[test]
fn cancelling_keeps_the_trials_so_far() {
    let cancel = CancelToken::new();
    let objective = |candidate: &Candidate| {
        if candidate.index() == 19 {
            cancel.cancel();
        }
        bowl(candidate)
    };
    let result = Search::new(grid()).cancel_token(cancel.clone()).run(&objective).unwrap();
    assert_eq!((result.trials().len(), result.stop_reason()), (20, StopReason::Cancelled));
}

#[test]
fn the_time_budget_reaches_a_running_objective() {
    let objective = |candidate: &Candidate| {
        while !candidate.cancel_token().is_cancelled() {
            thread::sleep(Duration::from_millis(1));
        }
        INVALID_SCORE
    };
    let result = Search::new(grid()).time_budget(Duration::from_millis(30)).run(&objective).unwrap();
    assert_eq!((result.trials().len(), result.stop_reason()), (0, StopReason::OutOfTime));
}

#[test]
fn each_trial_is_in_the_journal_as_it_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.jsonl");
    let search = Search::new(line(9)).journal(&path);
    let mut lines = Vec::new();
    search
        .run_observed(&|_: &Candidate| 1.0, |_| {
            lines.push(std::fs::read_to_string(&path).unwrap().lines().count())
        })
        .unwrap();
    assert_eq!(lines, (2..=11).collect::<Vec<_>>());
    assert!(search.run(&|_: &Candidate| 1.0).is_err(), "a journal was replaced");
}

#[test]
fn bad_settings_are_errors() {
    let search = || Search::new(line(3));
    for search in [
        search().generations(0),
        search().pool_size(0),
        search().pool_size(usize::MAX),
        search().workers(0),
        search().mutation_rate(f64::NAN),
    ] {
        assert_eq!(search.run(&|_: &Candidate| 1.0).unwrap_err().kind(), warptune::ErrorKind::Input);
    }
}
