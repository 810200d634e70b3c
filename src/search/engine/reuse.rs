//! Sharing out the parameters that are costly to change: each setting of them serves many points.

use indexmap::IndexSet;
use rand::{Rng, RngExt};

use crate::space::{Gene, Space};

/// One point in this many may bring a new setting. A front end takes about as long as that many runs of ptxas.
const POINTS_PER_SETTING: usize = 8;
/// A new setting may look bad until it meets the right partners, so this many of the latest are tried again.
const RECENT: usize = 16;

#[derive(Debug)]
pub(super) struct Reuse {
    /// The places of the costly parameters.
    places: Vec<usize>,
    settings: IndexSet<Vec<Gene>>,
    /// Those with a point that has ended. A point with any other would have to wait.
    paid: IndexSet<Vec<Gene>>,
    points: usize,
    /// So many settings may be waited for at once. However slow those are, the other workers go on with cheap points.
    most_unpaid: usize,
}

impl Reuse {
    pub fn new(space: &Space, costly: &[String], workers: usize) -> Self {
        let all = space.parameters();
        let places: Vec<usize> = (0..all.len()).filter(|&place| costly.contains(&all[place].name)).collect();
        let left_out = places.iter().all(|&place| all[place].is_optional()).then(|| vec![None; places.len()]);
        let settings = IndexSet::from_iter(left_out);
        Self { places, paid: settings.clone(), settings, points: 0, most_unpaid: (workers / 3).max(2) }
    }

    fn setting(&self, point: &[Gene]) -> Vec<Gene> {
        self.places.iter().map(|&place| point[place]).collect()
    }

    fn at_hand(&self) -> &IndexSet<Vec<Gene>> {
        if self.paid.is_empty() { &self.settings } else { &self.paid }
    }

    pub fn is_costly(&self, place: usize) -> bool {
        self.places.binary_search(&place).is_ok()
    }

    pub fn is_at_hand(&self, point: &[Gene]) -> bool {
        self.at_hand().contains(&self.setting(point))
    }

    /// Whether the point's setting is at hand, or it is new and the time for that has come.
    pub fn admits(&self, point: &[Gene]) -> bool {
        let setting = self.setting(point);
        self.places.is_empty()
            || self.at_hand().contains(&setting)
            || self.settings.len() * POINTS_PER_SETTING <= self.points
                && self.settings.len() - self.paid.len() < self.most_unpaid
                && !self.settings.contains(&setting)
    }

    /// Unless its own is admitted, gives `point` the setting of its parent or a recent one.
    pub fn make_cheap(&self, point: &mut [Gene], parent: Option<&[Gene]>, rng: &mut impl Rng) {
        if self.admits(point) {
            return;
        }
        let known = self.at_hand();
        let setting = match parent.filter(|_| rng.random()) {
            Some(parent) => self.setting(parent),
            None => known[rng.random_range(known.len().saturating_sub(RECENT)..known.len())].clone(),
        };
        self.places.iter().zip(setting).for_each(|(&place, gene)| point[place] = gene);
    }

    pub fn record(&mut self, point: &[Gene]) {
        self.settings.insert(self.setting(point));
        self.points += 1;
    }

    pub fn record_end(&mut self, point: &[Gene]) {
        self.paid.insert(self.setting(point));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use super::*;
    use crate::search::{Candidate, Patience, Search, StopReason, Strategy, Trial};
    use crate::space::{Parameter, SpaceBuilder};

    fn search() -> Search {
        let parameters = ["slow", "slower", "quick", "quicker"].map(|name| Parameter::range(name, 0..=40, 1));
        let space = parameters.into_iter().fold(Space::builder(), SpaceBuilder::parameter);
        Search::new(space.build().unwrap()).costly(["slow", "slower"])
    }

    fn distance(candidate: &Candidate) -> f64 {
        1.0 + candidate.config().iter().map(|(_, value)| (value.as_f64().unwrap() - 17.0).abs()).sum::<f64>()
    }

    #[test]
    fn few_settings_serve_many_points_and_the_best_is_still_found() {
        let result = search().generations(80).workers(4).run(&distance).unwrap();
        let setting = |trial: &Trial| ["slow", "slower"].map(|name| trial.config()[name].as_i64());
        let settings: HashSet<_> = result.trials().iter().map(setting).collect();
        assert!(settings.len() <= 1 + result.trials().len() / POINTS_PER_SETTING, "{}", settings.len());
        assert_eq!(result.best().unwrap().score(), 1.0);
    }

    #[test]
    fn a_slow_candidate_holds_up_no_other() {
        let last_began = Barrier::new(2);
        let objective = |candidate: &Candidate| {
            if [0, 149].contains(&candidate.index()) {
                last_began.wait();
            }
            distance(candidate)
        };
        assert_eq!(search().eager().workers(4).run(&objective).unwrap().trials().len(), 150);
    }

    #[test]
    fn a_search_without_end_stops_when_it_stalls() {
        let patience = Patience { trials: 1000, smallest_gain: 0.005, grows: true };
        let result = search().generations(usize::MAX).patience_of(patience).run(&distance).unwrap();
        assert_eq!((result.stop_reason(), result.best().unwrap().score()), (StopReason::Stalled, 1.0));
    }

    #[test]
    fn a_random_search_learns_nothing() {
        let configs = |sign: f64| {
            let objective = |candidate: &Candidate| sign * distance(candidate);
            let result = search().strategy(Strategy::Random).run(&objective).unwrap();
            result.trials().iter().map(|trial| trial.config().clone()).collect::<Vec<_>>()
        };
        assert_eq!(configs(1.0), configs(-1.0));
    }
}
