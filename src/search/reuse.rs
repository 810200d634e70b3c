//! Sharing out the parameters that are costly to change: each setting of them serves many points.

use indexmap::IndexSet;
use rand::{Rng, RngExt};

use crate::space::{Gene, Point, Space};

/// One point in this many may bring a new setting. A front end takes about as long as that many runs of ptxas.
const POINTS_PER_SETTING: usize = 8;
/// A new setting may look bad until it meets the right partners, so this many of the latest are tried again.
const RECENT: usize = 16;

pub(super) struct Reuse {
    /// The places of the costly parameters.
    places: Vec<usize>,
    settings: IndexSet<Vec<Gene>>,
    points: usize,
}

impl Reuse {
    pub fn new(space: &Space, costly: &[String]) -> Self {
        let costly = || {
            space.parameters().iter().enumerate().filter(|(_, parameter)| costly.contains(&parameter.name))
        };
        let places: Vec<usize> = costly().map(|(place, _)| place).collect();
        let left_out =
            costly().all(|(_, parameter)| parameter.is_optional()).then(|| vec![None; places.len()]);
        Self { places, settings: left_out.into_iter().collect(), points: 0 }
    }

    fn setting(&self, point: &[Gene]) -> Vec<Gene> {
        self.places.iter().map(|&place| point[place]).collect()
    }

    /// Whether the point's setting is known, or it is time for a new one.
    pub fn admits(&self, point: &[Gene]) -> bool {
        self.settings.len() * POINTS_PER_SETTING <= self.points
            || self.settings.contains(&self.setting(point))
    }

    /// Gives `point` the setting of `donor`, or else a recent one.
    pub fn graft(&self, point: &mut Point, donor: Option<&Point>, rng: &mut impl Rng) {
        let known = self.settings.len();
        let recent = || self.settings[rng.random_range(known.saturating_sub(RECENT)..known)].clone();
        for (&place, gene) in self.places.iter().zip(donor.map_or_else(recent, |donor| self.setting(donor))) {
            point[place] = gene;
        }
    }

    pub fn record(&mut self, point: &[Gene]) {
        self.settings.insert(self.setting(point));
        self.points += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{Candidate, Parameter, Search, StopReason};

    fn search() -> Search {
        let parameters = ["slow", "slower", "quick", "quicker"].map(|name| Parameter::range(name, 0..=40, 1));
        let space =
            parameters.into_iter().fold(Space::builder(), |space, parameter| space.parameter(parameter));
        Search::new(space.build().unwrap()).costly(["slow", "slower"])
    }

    fn distance(candidate: &Candidate) -> f64 {
        1.0 + candidate.config().iter().map(|(_, value)| (value.as_f64().unwrap() - 17.0).abs()).sum::<f64>()
    }

    #[test]
    fn few_settings_serve_many_points_and_the_best_is_still_found() {
        let result = search().generations(80).in_flight(48).workers(4).run(&distance).unwrap();
        let settings: HashSet<_> = result
            .trials()
            .iter()
            .map(|trial| ["slow", "slower"].map(|name| trial.config()[name].as_i64()))
            .collect();
        assert!(settings.len() <= 1 + result.trials().len() / POINTS_PER_SETTING, "{}", settings.len());
        assert_eq!(result.best().unwrap().score(), 1.0);
    }

    #[test]
    fn a_search_without_end_stops_when_it_stalls() {
        let result = search().generations(usize::MAX).patience(1000).run(&distance).unwrap();
        assert_eq!((result.stop_reason(), result.best().unwrap().score()), (StopReason::Stalled, 1.0));
    }

    #[test]
    fn a_random_search_learns_nothing() {
        let configs = |sign: f64| {
            let result = search().random().run(&|candidate: &Candidate| sign * distance(candidate)).unwrap();
            result.trials().iter().map(|trial| trial.config().clone()).collect::<Vec<_>>()
        };
        assert_eq!(configs(1.0), configs(-1.0));
    }
}
