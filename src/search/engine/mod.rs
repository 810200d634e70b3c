//! Choosing the next point: a brood of children is bred from the best points, and a model of the
//! scores picks the one that is measured. It is asked and told, and never calls an objective.

mod breed;
mod cholesky;
mod features;
mod merit;
mod model;
mod reuse;
mod selection;
mod terms;

use std::collections::HashSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Search, Strategy};
use crate::space::{Gene, Point, Sampler, Space};
use breed::Breeder;
use model::{Model, Outcome};
use reuse::Reuse;
use selection::{BROOD, COST_OF_AN_OPTION, key, optimism, tournament};
use terms::Terms;

const TRIES_PER_CHILD: usize = 5;
/// Judging a child costs in proportion to the genes in which it differs from its parent. A brood is
/// cut short at this many in all.
const MOST_CHANGES: usize = 1000;
/// The share of a brood that is drawn at random, or where draws are slow, of the broods that get one.
const STRANGERS: f64 = 0.2;
const RANDOM_TRIES: usize = 100;

#[derive(Debug)]
pub(super) struct Engine {
    space: Space,
    rng: ChaCha8Rng,
    sampler: Sampler,
    breeder: Breeder,
    reuse: Reuse,
    /// None in a random search.
    model: Option<Model>,
    terms: Terms,
    pool_size: usize,
    /// The [`key`] of each point that has been given out.
    proposed: HashSet<u64>,
}

impl Engine {
    pub fn new(search: &Search) -> Self {
        let space = &search.space;
        Self {
            space: space.clone(),
            rng: ChaCha8Rng::seed_from_u64(search.seed),
            sampler: Sampler::new(space),
            breeder: Breeder::new(space, search.mutation_rate),
            reuse: Reuse::new(space, &search.costly, search.workers),
            model: (search.strategy == Strategy::Genetic).then(|| Model::new(space)),
            terms: if search.strategy == Strategy::Genetic { Terms::new(search) } else { Terms::default() },
            pool_size: search.pool_size,
            proposed: HashSet::new(),
        }
    }

    /// Keeps a point from being proposed. False if it has been already.
    pub fn reserve(&mut self, point: &[Gene]) -> bool {
        let is_new = self.proposed.insert(key(point));
        if is_new {
            self.reuse.record(point);
        }
        is_new
    }

    /// A point that was not proposed before, or `None` if there is none left.
    pub fn ask(&mut self) -> Option<Point> {
        let point = self.best_child().map(|child| self.refined(child)).or_else(|| self.random_point())?;
        self.reserve(&point);
        Some(point)
    }

    /// Says that a point is being scored, so that others like it can wait.
    pub fn expect(&mut self, id: usize, point: &[Gene]) {
        self.model.iter_mut().for_each(|model| model.record(id, point, Outcome::Pending));
        self.terms.expect(id, point);
    }

    /// Lower costs are better, and a failure has none. `of_terms` are those of the search's terms, if it has any.
    pub fn tell(&mut self, id: usize, point: &[Gene], costs: Option<Vec<f64>>, of_terms: &[f64]) {
        if costs.is_none() || !of_terms.is_empty() {
            self.terms.tell(id, point, of_terms);
        }
        self.reuse.record_end(point);
        if let Some(model) = &mut self.model {
            model.record(id, point, costs.map_or(Outcome::Failed, Outcome::Scored));
        }
    }

    fn refined(&mut self, child: Point) -> Point {
        if self.terms.is_empty() {
            return child;
        }
        let mut point = child.clone();
        self.terms.refine(&mut point, &self.reuse, self.pool_size, &mut self.rng);
        let is_better = point != child && !self.proposed.contains(&key(&point)) && self.space.allows(&point);
        if is_better { point } else { child }
    }

    fn random_point(&mut self) -> Option<Point> {
        let is_new = |point: &Point| !self.proposed.contains(&key(point));
        let mut found = self.sampler.find(&mut self.rng, is_new)?;
        for _ in 0..RANDOM_TRIES {
            let mut point = found.clone();
            if self.model.is_some() {
                self.breeder.round_sizes(&mut point, &mut self.rng);
            }
            self.reuse.make_cheap(&mut point, None, &mut self.rng);
            self.space.settle(&mut point, &mut self.rng);
            if is_new(&point) && self.space.allows(&point) {
                return Some(point);
            }
            if self.reuse.admits(&found) {
                break;
            }
            found = self.sampler.find(&mut self.rng, is_new)?;
        }
        Some(found)
    }

    fn best_child(&mut self) -> Option<Point> {
        let Self { space, rng, sampler, breeder, reuse, proposed, .. } = self;
        let forecast = self.model.as_mut()?.forecast(rng)?;
        let parents = forecast.leaders(self.pool_size);
        let optimism = optimism(rng);
        let strangers = if sampler.is_quick() { STRANGERS } else { STRANGERS / BROOD as f64 };
        let (mut brood, mut changes) = (HashSet::new(), 0);
        let mut best: Option<(f32, Point)> = None;
        for attempt in 0..BROOD * TRIES_PER_CHILD {
            let (first, second) = (tournament(&parents, rng), tournament(&parents, rng));
            let parent = forecast.point(first);
            let mut child = if rng.random_bool(strangers) {
                let mut stranger = sampler.draw(rng);
                breeder.round_sizes(&mut stranger, rng);
                stranger
            } else {
                breeder.child(parent, forecast.point(second), rng)
            };
            reuse.make_cheap(&mut child, Some(parent), rng);
            space.settle(&mut child, rng);
            // Repair is slow, so it is kept for constraints that few children meet by chance.
            let is_barren = (BROOD..2 * BROOD).contains(&attempt) && brood.len() * 4 < BROOD;
            let is_allowed = space.allows(&child) || is_barren && sampler.repair(&mut child, rng);
            let mut is_new = |key| !proposed.contains(&key) && brood.insert(key);
            if !is_allowed || !is_new(key(&child)) {
                continue;
            }
            let promise = forecast.promise(&child, first, optimism)
                - COST_OF_AN_OPTION * breeder.options_set(&child) as f32;
            changes += child.iter().zip(parent).filter(|(own, inherited)| own != inherited).count();
            if best.as_ref().is_none_or(|(most, _)| promise > *most) {
                best = Some((promise, child));
            }
            if brood.len() == BROOD || changes > MOST_CHANGES {
                break;
            }
        }
        best.map(|(_, child)| child)
    }
}
