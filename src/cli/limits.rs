//! When a search of any objective stops, by the limits that its user gave.

use std::time::Duration;

use crate::search::{DEFAULT_GENERATIONS, Search};

pub(super) struct Limits {
    pub generations: Option<usize>,
    pub evaluations: Option<usize>,
    pub time_budget: Option<Duration>,
    pub patience: Option<usize>,
    pub target: Option<f64>,
}

impl Limits {
    /// A time or a patience takes the place of the usual number of generations. A target may never be reached, so it does not.
    pub fn set_on(self, search: Search) -> Search {
        let has_other_limit = self.time_budget.is_some() || self.patience.is_some();
        let usual_generations = if has_other_limit { usize::MAX } else { DEFAULT_GENERATIONS };
        let mut search = search.generations(self.generations.unwrap_or(usual_generations));
        search = self.evaluations.into_iter().fold(search, Search::evaluations);
        search = self.time_budget.into_iter().fold(search, Search::time_budget);
        search = self.patience.into_iter().fold(search, Search::patience);
        self.target.into_iter().fold(search, Search::target)
    }
}
