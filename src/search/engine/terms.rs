//! Searching the terms of a sum side by side. Each has parameters and a model of its own, so one trial teaches them all.

use std::collections::HashSet;

use rand::{Rng, RngExt};

use super::breed::Breeder;
use super::model::{Model, Outcome};
use super::reuse::Reuse;
use super::selection::{BROOD, COST_OF_AN_OPTION, key, optimism, tournament};
use crate::search::{Search, Term};
use crate::space::{Gene, Point};

/// A smaller share of a term's cost is no gain.
const SMALLEST_GAIN: f64 = 0.005;
/// After so many of its trials with no gain, half as much is expected of a term.
const HALF_LIFE: f64 = 50.0;
/// Each term gets new values in at least this share of the trials.
const LEAST_SHARE: f64 = 0.1;

#[derive(Debug)]
struct TermSearch {
    /// The places of its own parameters, and of those of other terms.
    own: Vec<usize>,
    foreign: Vec<usize>,
    breeder: Breeder,
    model: Model,
    /// The keys of the points that it has met, as it sees them, and the trials that are out with a new one.
    met: HashSet<u64>,
    pending: HashSet<usize>,
    headroom: f64,
    best: Option<f64>,
    trials_since_gain: usize,
}

#[derive(Debug, Default)]
pub(super) struct Terms(Vec<TermSearch>);

impl Terms {
    pub fn new(search: &Search) -> Self {
        let (space, all) = (&search.space, search.space.parameters());
        let places = |term: &Term| {
            let names = HashSet::<&String>::from_iter(&term.parameters);
            Vec::from_iter(
                (0..all.len()).filter(|&it| all[it].is_optional() && names.contains(&all[it].name)),
            )
        };
        let each = Vec::from_iter(search.terms.iter().map(places));
        let new = |(place, term): (usize, &Term)| TermSearch {
            own: each[place].clone(),
            foreign: [&each[..place], &each[place + 1..]].concat().concat(),
            breeder: Breeder::of_options(space, search.mutation_rate, each[place].clone(), each.len() as f64),
            model: Model::new(space),
            met: HashSet::new(),
            pending: HashSet::new(),
            headroom: term.headroom,
            best: None,
            trials_since_gain: 0,
        };
        Self(search.terms.iter().enumerate().map(new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn expect(&mut self, id: usize, point: &[Gene]) {
        for term in &mut self.0 {
            let seen = term.seen(point);
            if term.met.insert(key(&seen)) {
                term.pending.insert(id);
                term.model.record(id, &seen, Outcome::Pending);
            }
        }
    }

    /// A trial that failed has no `costs`.
    pub fn tell(&mut self, id: usize, point: &[Gene], costs: &[f64]) {
        for (place, term) in self.0.iter_mut().enumerate() {
            let (seen, cost) = (term.seen(point), costs.get(place).copied());
            if !term.pending.remove(&id) && !term.met.insert(key(&seen)) {
                continue;
            }
            term.model.record(id, &seen, cost.map_or(Outcome::Failed, |cost| Outcome::Scored(vec![cost])));
            term.trials_since_gain += 1;
            if cost.is_some_and(|cost| term.best.is_none_or(|best| cost < best * (1.0 - SMALLEST_GAIN))) {
                (term.best, term.trials_since_gain) = (cost, 0);
            }
        }
    }

    /// Gives each term's parameters in `point` the values that its own model likes. A term from which little is still
    /// expected mostly gets its best so far, which costs nothing to score again.
    pub fn refine(&mut self, point: &mut [Gene], reuse: &Reuse, pool_size: usize, rng: &mut impl Rng) {
        let most = self.0.iter().map(TermSearch::likely_gain).fold(f64::MIN_POSITIVE, f64::max);
        // A point that is costly already may as well try something costly for every term.
        let is_costly = !reuse.is_at_hand(point);
        for term in &mut self.0 {
            let free =
                Vec::from_iter(term.own.iter().copied().filter(|it| is_costly || !reuse.is_costly(*it)));
            let explores = rng.random_bool((term.likely_gain() / most).clamp(LEAST_SHARE, 1.0));
            let brood = if explores { BROOD / 2 } else { 0 };
            if let Some(best) = term.best_child(point, &free, (pool_size, brood), rng) {
                free.iter().for_each(|&place| point[place] = best[place]);
            }
        }
    }
}

impl TermSearch {
    fn seen(&self, point: &[Gene]) -> Point {
        let mut seen = point.to_vec();
        self.foreign.iter().for_each(|&place| seen[place] = None);
        seen
    }

    fn likely_gain(&self) -> f64 {
        self.best.unwrap_or(0.0) * self.headroom / (1.0 + self.trials_since_gain as f64 / HALF_LIFE)
    }

    /// The most promising of a `brood` that differs from `point` only in the `free` places, or else the best so far.
    fn best_child(
        &mut self,
        point: &[Gene],
        free: &[usize],
        (pool_size, brood): (usize, usize),
        rng: &mut impl Rng,
    ) -> Option<Point> {
        let (mut child, forecast) = (self.seen(point), self.model.forecast(rng)?);
        let (parents, optimism) = (forecast.leaders(pool_size), optimism(rng));
        let only_free = |row: usize| {
            let mut genes = vec![None; point.len()];
            free.iter().for_each(|&place| genes[place] = forecast.point(row)[place]);
            genes
        };
        let mut best = (f32::MIN, only_free(parents[0]));
        for _ in 0..brood {
            let (first, second) = (tournament(&parents, rng), tournament(&parents, rng));
            let genes = self.breeder.child(&only_free(first), &only_free(second), rng);
            free.iter().for_each(|&place| child[place] = genes[place]);
            if !self.met.contains(&key(&child)) {
                let cost = COST_OF_AN_OPTION * self.breeder.options_set(&child) as f32;
                let promise = forecast.promise(&child, first, optimism) - cost;
                best = if promise > best.0 { (promise, genes) } else { best };
            }
        }
        Some(best.1)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::search::{Candidate, Evaluation, TERMS, Trial};
    use crate::space::{Parameter, Space, SpaceBuilder};

    const CONTROLS: usize = 25;
    const SEEDS: u64 = 20;

    fn names(term: usize) -> impl Iterator<Item = String> {
        (0..CONTROLS).map(move |control| format!("t{term}c{control}"))
    }

    /// Each term starts at one of `sizes`. A fifth of its controls help at one of six values, and a third do harm.
    fn trials(sizes: &[f64], headrooms: &[f64], seed: u64, evaluations: usize) -> Vec<Trial> {
        let chance = 5.0 / (CONTROLS * sizes.len()) as f64;
        let all = (0..sizes.len())
            .flat_map(names)
            .map(|name| Parameter::range(name, 0..=5, 1).optional(1.0 - chance));
        let space = all.fold(Space::builder(), SpaceBuilder::parameter).build().unwrap();
        let objective = |candidate: &Candidate| {
            let cost = |term: usize| {
                let mut rng = ChaCha8Rng::seed_from_u64(100 * seed + term as u64);
                let factor = |name: String| {
                    let (kind, best, size) =
                        (rng.random::<f64>(), rng.random_range(0..6), rng.random_range(1.02..1.2));
                    match candidate.config().get(&name).and_then(|value| value.as_i64()) {
                        Some(value) if kind < 0.2 && value == best => 1.0 / size,
                        Some(_) if kind > 0.67 => size,
                        _ => 1.0,
                    }
                };
                sizes[term] * names(term).map(factor).product::<f64>()
            };
            let costs = Vec::from_iter((0..sizes.len()).map(cost));
            Evaluation::from(costs.iter().sum::<f64>()).with(TERMS, costs)
        };
        let terms = headrooms
            .iter()
            .enumerate()
            .map(|(term, &headroom)| Term { parameters: names(term).collect(), headroom });
        let search = Search::new(space).seed(seed).evaluations(evaluations).eager().terms(terms.collect());
        search.run(&objective).unwrap().trials().to_vec()
    }

    #[test]
    fn four_terms_gain_more_side_by_side_than_as_one_sum() {
        let speedup = |headrooms: &[f64], evaluations| {
            let best = |seed| {
                trials(&[0.25; 4], headrooms, seed, evaluations).iter().map(Trial::score).fold(1.0, f64::min)
            };
            ((0..SEEDS).map(|seed| -best(seed).ln()).sum::<f64>() / SEEDS as f64).exp()
        };
        let [apart, together, longer] = [speedup(&[1.0; 4], 100), speedup(&[], 100), speedup(&[], 200)];
        println!(
            "side by side in 100 trials: {apart:.3}x; as one sum: {together:.3}x, and in 200: {longer:.3}x"
        );
        assert!(apart > longer && longer > together, "{apart} {together} {longer}");
    }

    #[test]
    fn a_small_term_and_one_with_no_headroom_are_seldom_changed() {
        let trials = trials(&[1.0, 0.05, 1.0], &[1.0, 1.0, 0.05], 0, 200);
        let settings = |term: usize| {
            let setting =
                |trial: &Trial| Vec::from_iter(names(term).map(|it| trial.config().get(&it)?.as_i64()));
            HashSet::<Vec<_>>::from_iter(trials.iter().map(setting)).len()
        };
        assert!(settings(0) > 2 * settings(1).max(settings(2)), "{:?}", [0, 1, 2].map(settings));
    }
}
