//! Drawing configs that the constraints allow, however few those are.

use std::collections::HashSet;
use std::ops::ControlFlow;

use indexmap::IndexSet;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::descent::descend;
use super::part::{Listing, Part, Setting};
use super::{Config, Gene, Parameter, Point, Space};
use crate::error::{Error, Result};
use crate::text::{excerpt, list};

/// After this many draws that were not wanted, the space is gone through in order.
const DRAWS: usize = 40;
/// Where it is too large for that, it counts as used up after this many hunts that found nothing new.
const HUNTS: usize = 20;
const WALK_STEPS: usize = 200;
const MOST_KNOWN: usize = 1000;
/// Blind draws are unbiased, and nearly always enough.
const BLIND_DRAWS: usize = 2000;
/// A part with no more combinations than this can always be listed.
const SMALL_ENOUGH: f64 = 2e7;
/// A larger one only if its constraints cut the work down to this many steps.
const LISTING_STEPS: usize = 20_000_000;
const MOST_LISTED_GENES: usize = 2_000_000;
const DIVE_STEPS: usize = 2000;
const DIVE_STEPS_PER_PLACE: usize = 40;
const MOST_SHUFFLED: usize = 2;
/// A hunt gives up after this many rounds of blind draws and a dive. It would find one in a million
/// all but once in 20,000 times.
const HUNTING_ROUNDS: usize = 5000;

impl Space {
    /// `count` different allowed configs, drawn at random, or all of them if there are fewer.
    pub fn sample(&self, count: usize, seed: u64) -> Vec<Config> {
        let (mut sampler, mut seen) = (Sampler::new(self), HashSet::new());
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let next = || {
            let point = sampler.find(&mut rng, |point| !seen.contains(point))?;
            seen.insert(point.clone());
            Some(self.config(&point))
        };
        std::iter::from_fn(next).take(count).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Sampler {
    space: Space,
    /// For each part, the allowed settings that were met since blind draws failed it.
    known: Vec<IndexSet<Setting>>,
}

impl Sampler {
    pub fn new(space: &Space) -> Self {
        Self { space: space.clone(), known: vec![IndexSet::new(); space.parts.len()] }
    }

    /// A random allowed point. It takes little time, and may have been drawn before.
    pub fn draw(&mut self, rng: &mut impl Rng) -> Point {
        let (space, mut point) = (&self.space, vec![None; self.space.parameters.len()]);
        for (part, known) in space.parts.iter().zip(&mut self.known) {
            if known.is_empty() {
                if part.draw(space, &mut point, rng) {
                    continue;
                }
                known.insert(part.witness.get().cloned().unwrap_or_default());
            }
            if let Some(listing) = part.listing(space) {
                part.set(&mut point, &listing.settings[listing.pick(rng)]);
                continue;
            }
            part.places.iter().for_each(|&place| point[place] = space.parameters[place].sample(rng));
            if !part.dive(space, &mut point, rng) {
                part.set(&mut point, &known[rng.random_range(0..known.len())]);
            }
            walk(space, part, &mut point, rng);
            if known.len() < MOST_KNOWN {
                known.insert(part.setting(&point));
            }
        }
        point
    }

    /// Whether draws have needed no descent and no walk.
    pub fn is_quick(&self) -> bool {
        let mut parts = self.space.parts.iter().zip(&self.known).take_while(|(part, _)| part.is_tied());
        parts.all(|(part, known)| known.is_empty() || part.listing(&self.space).is_some())
    }

    /// A random allowed point that `wanted` accepts, or `None` when there is none left.
    pub fn find(&mut self, rng: &mut impl Rng, wanted: impl Fn(&Point) -> bool) -> Option<Point> {
        if let Some(point) = (0..DRAWS).map(|_| self.draw(rng)).find(&wanted) {
            return Some(point);
        }
        let (space, mut point) = (&self.space, vec![None; self.space.parameters.len()]);
        let is_listed = space.parts.iter().all(|part| part.listing(space).is_some());
        for _ in 0..if is_listed { 1 } else { HUNTS } {
            for (part, known) in space.parts.iter().zip(&mut self.known) {
                if part.listing(space).is_none() {
                    part.hunt(space, &mut point, rng).then_some(())?;
                    known.extend((!known.is_empty()).then(|| part.setting(&point)));
                }
            }
            if count_through(space, &mut point, rng, &wanted) {
                return Some(point);
            }
        }
        None
    }

    /// Moves a settled point to a nearby one that is allowed, if one is quickly found.
    pub fn repair(&self, point: &mut [Gene], rng: &mut impl Rng) -> bool {
        let space = &self.space;
        space.tied_parts().all(|part| part.allows(&space.parameters, point) || part.dive(space, point, rng))
    }
}

/// Changes one or two parameters at a time, staying among the allowed settings.
fn walk(space: &Space, part: &Part, point: &mut [Gene], rng: &mut impl Rng) {
    let mut before = part.setting(point);
    for _ in 0..WALK_STEPS {
        for _ in 0..rng.random_range(1..=2) {
            let Some(&place) = part.places.choose(rng) else { return };
            let parameter = &space.parameters[place];
            let neighbour =
                point[place].and_then(|gene| gene.checked_add_signed(if rng.random() { 1 } else { -1 }));
            let neighbour =
                neighbour.filter(|&gene| (gene as usize) < parameter.values.len() && rng.random());
            point[place] = neighbour.or_else(|| parameter.sample(rng));
        }
        space.settle_part(part, point, rng);
        if part.allows_change(&space.parameters, point, &before) {
            before = part.setting(point);
        }
        part.set(point, &before);
    }
}

/// Goes through every combination of the listed parts, as an odometer does, until one is wanted.
fn count_through(
    space: &Space,
    point: &mut Point,
    rng: &mut impl Rng,
    wanted: impl Fn(&Point) -> bool,
) -> bool {
    let listed = space.parts.iter().filter_map(|part| Some((part, part.listing(space)?)));
    let mut wheels: Vec<_> =
        listed.map(|(part, listing)| (part, &listing.settings, listing.pick(rng), 0)).collect();
    wheels.shuffle(rng);
    wheels.iter().for_each(|(part, settings, start, _)| part.set(point, &settings[*start]));
    while !wanted(point) {
        let has_turned = wheels.iter_mut().any(|(part, settings, start, turns)| {
            *turns = (*turns + 1) % settings.len();
            part.set(point, &settings[(*start + *turns) % settings.len()]);
            *turns > 0
        });
        if !has_turned {
            return false;
        }
    }
    true
}

impl Part {
    /// Whether blind draws came upon an allowed setting, which is then in `point`.
    fn draw(&self, space: &Space, point: &mut [Gene], rng: &mut impl Rng) -> bool {
        (0..BLIND_DRAWS).any(|_| {
            for &place in &self.places {
                point[place] = space.has(place, point).then(|| space.parameters[place].sample(rng)).flatten();
            }
            self.allows(&space.parameters, point)
        })
    }

    /// The same, by a short descent towards the genes that `point` has.
    fn dive(&self, space: &Space, point: &mut [Gene], rng: &mut impl Rng) -> bool {
        // Each time in a new order, or the first parameter would always be the one to get its way. With many
        // constraints, only the order in which they read their parameters lets each fail early.
        let mut order = self.places.clone();
        if self.constraints.len() <= MOST_SHUFFLED {
            order.sort_by_cached_key(|&place| {
                if space.conditions[place].is_empty() { rng.random() } else { u64::MAX }
            });
        }
        let steps = DIVE_STEPS + DIVE_STEPS_PER_PLACE * order.len();
        let mut found = None;
        descend(space, self, &order, point, steps, |point| {
            found = Some(self.setting(point));
            ControlFlow::Break(())
        });
        found.inspect(|setting| self.set(point, setting)).is_some()
    }

    /// The same, by every means and at length. It takes no notice of how often a parameter is left out.
    fn hunt(&self, space: &Space, point: &mut [Gene], rng: &mut impl Rng) -> bool {
        (0..HUNTING_ROUNDS).any(|_| {
            for &place in &self.places {
                point[place] =
                    rng.random_range(0..=space.parameters[place].values.len() as u32).checked_sub(1);
            }
            self.dive(space, point, rng) || self.draw(space, point, rng)
        })
    }

    /// None if there are too many settings, or too many combinations to go through.
    fn listing(&self, space: &Space) -> Option<&Listing> {
        Some(self.listing.get_or_init(|| self.list(space))).filter(|listing| listing.is_whole)
    }

    fn list(&self, space: &Space) -> Listing {
        let parameters = || self.places.iter().map(|&place| &space.parameters[place]);
        let states = |parameter: &Parameter| parameter.values.len() + usize::from(parameter.is_optional());
        let combinations: f64 = parameters().map(|parameter| states(parameter) as f64).product();
        let steps = match &self.constraints[..] {
            _ if combinations <= SMALL_ENOUGH => usize::MAX,
            [only] if only.is_closure() => 0,
            _ => LISTING_STEPS,
        };
        let (mut listing, mut total) = (Listing::default(), 0.0);
        let anywhere = vec![None; space.parameters.len()];
        let is_whole = descend(space, self, &self.places, &anywhere, steps, |point| {
            let present = self.places.iter().filter(|&&place| space.has(place, point));
            total += present.map(|&place| space.parameters[place].chance(point[place])).product::<f64>();
            listing.totals.push(total);
            listing.settings.push(self.setting(point));
            match listing.settings.len() * self.places.len() > MOST_LISTED_GENES {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        if is_whole {
            return Listing { is_whole, ..listing };
        }
        Listing { settings: Vec::from_iter(listing.settings.first().cloned()), ..Listing::default() }
    }

    /// Fails if no setting is allowed.
    pub fn find_witness(&self, space: &Space) -> Result<()> {
        if !self.is_tied() {
            return Ok(());
        }
        let mut point: Point = vec![None; space.parameters.len()];
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let rules = || excerpt(&list(&self.constraints));
        let witness = if self.draw(space, &mut point, rng) || self.dive(space, &mut point, rng) {
            self.setting(&point)
        } else if let Some(first) = self.listing.get_or_init(|| self.list(space)).settings.first() {
            first.clone()
        } else if self.listing(space).is_some() {
            return Err(Error::input(format!("the space is empty: no config meets {}", rules())));
        } else if self.hunt(space, &mut point, rng) {
            self.setting(&point)
        } else {
            let tries = HUNTING_ROUNDS * BLIND_DRAWS / 1_000_000;
            return Err(Error::input(format!("no config was found that meets {}", rules()))
                .note(format!("over {tries} million were tried; if there are any, narrow the parameters")));
        };
        self.witness.get_or_init(|| witness);
        Ok(())
    }
}
