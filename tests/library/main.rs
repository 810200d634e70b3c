//! The library, through its public API.

mod engine;
mod layers;
mod sampling;
mod search;
mod starts;
mod study;

use warptune::{Candidate, Config, Parameter, SearchResult, Space, SpaceBuilder};

const AXES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn cube(last: i64) -> SpaceBuilder {
    AXES.iter().fold(Space::builder(), |space, axis| space.parameter(Parameter::range(*axis, 0..=last, 1)))
}

fn grid() -> Space {
    cube(15).constraint("a <= b + 8").build().unwrap()
}

fn line(last: i64) -> Space {
    Space::builder().parameter(Parameter::range("x", 0..=last, 1)).build().unwrap()
}

fn at(x: i64) -> Config {
    Config::from_iter([("x", x)])
}

fn x(candidate: &Candidate) -> f64 {
    candidate["x"].as_f64().unwrap()
}

fn numbers(config: &Config) -> Vec<i64> {
    config.iter().map(|(_, value)| value.as_i64().unwrap()).collect()
}

fn bowl(candidate: &Candidate) -> f64 {
    let offsets = numbers(candidate.config()).into_iter().zip([3, 12, 7, 0, 9, 15]);
    offsets.map(|(value, centre)| (value - centre).pow(2) as f64).sum()
}

fn configs(result: &SearchResult) -> Vec<String> {
    result.trials().iter().map(|trial| trial.config().to_string()).collect()
}

/// The bounds that this needs are part of what was released.
#[test]
fn a_blob_can_be_used_where_a_panic_is_caught() {
    let blob = warptune::Blob::default();
    assert_eq!(std::panic::catch_unwind(|| blob.to_bytes()).ok(), Some(blob.to_bytes()));
}
