//! Making children: crossover and mutation.

use rand::distr::weighted::WeightedIndex;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use crate::space::{Gene, Parameter, Point, Space};

const CROSSOVER: f64 = 0.3;
/// The chance that a child sets some optional parameters that its parents left out.
const ADDITION: f64 = 0.8;
/// It sets up to this many times as many as a random config has. Most do nothing, so one trial tests several.
const MOST_ADDED: f64 = 2.5;
/// The chance that a mutation leaves an optional parameter out.
const REMOVAL: f64 = 0.4;
/// The chance that a number mutates to any other, and not to a neighbour.
const JUMP: f64 = 0.6;
/// The chance that a size gives way to a power of two.
const ROUNDING: f64 = 0.6;

#[derive(Debug)]
pub(super) struct Breeder {
    space: Space,
    mutation_rate: f64,
    /// The places of the optional parameters, and a way to draw them as often as a random config sets them.
    options: Vec<usize>,
    draw_option: Option<WeightedIndex<f64>>,
    /// For each parameter, the genes of its powers of two if it looks like a size.
    powers: Vec<Vec<u32>>,
}

impl Breeder {
    pub fn new(space: &Space, mutation_rate: f64) -> Self {
        let options = (0..space.parameters().len()).filter(|&place| space.parameters()[place].is_optional());
        Self::of_options(space, mutation_rate, options.collect(), 1.0)
    }

    /// It adds only these `options` to a child, and so many `times` as many as a random config has of them.
    pub fn of_options(space: &Space, mutation_rate: f64, options: Vec<usize>, times: f64) -> Self {
        let parameters = space.parameters();
        Self {
            space: space.clone(),
            mutation_rate,
            draw_option: WeightedIndex::new(
                options.iter().map(|&place| times * (1.0 - parameters[place].omit)),
            )
            .ok(),
            options,
            powers: parameters.iter().map(powers_of_size).collect(),
        }
    }

    pub fn options_set(&self, point: &[Gene]) -> usize {
        self.options.iter().filter(|&&place| point[place].is_some()).count()
    }

    /// It may break conditions and constraints.
    pub fn child(&self, first: &[Gene], second: &[Gene], rng: &mut impl Rng) -> Point {
        let (mut child, is_crossed) = (first.to_vec(), rng.random_bool(CROSSOVER));
        if is_crossed {
            let differing = child.iter_mut().zip(second).filter(|(own, other)| own != other);
            differing.filter(|_| rng.random()).for_each(|(own, other)| *own = *other);
        }
        let parameters = self.space.parameters();
        let can_mutate = |&place: &usize| {
            child[place].is_some() && (parameters[place].values.len() > 1 || parameters[place].is_optional())
        };
        let mutable: Vec<usize> = (0..child.len()).filter(can_mutate).collect();
        let has_grown = self.add_options(&mut child, rng);
        let further = (0..mutable.len()).take_while(|_| rng.random_bool(self.mutation_rate)).count();
        for _ in 0..further + usize::from(!is_crossed && !has_grown) {
            let Some(&place) = mutable.choose(rng) else { break };
            child[place] = child[place].and_then(|gene| self.mutate(place, gene, rng));
        }
        child
    }

    /// Says whether any was set.
    fn add_options(&self, child: &mut [Gene], rng: &mut impl Rng) -> bool {
        let Some(draw) = self.draw_option.as_ref().filter(|_| rng.random_bool(ADDITION)) else {
            return false;
        };
        let mut has_grown = false;
        for _ in 0..=(rng.random::<f64>() * MOST_ADDED * draw.total_weight()) as usize {
            let place = self.options[rng.sample(draw)];
            if child[place].is_none() {
                (child[place], has_grown) = (Some(self.any_value(place, rng)), true);
            }
        }
        has_grown
    }

    fn mutate(&self, place: usize, gene: u32, rng: &mut impl Rng) -> Gene {
        let parameter = &self.space.parameters()[place];
        let last = parameter.values.len() as u32 - 1;
        if parameter.is_optional() && (last == 0 || rng.random_bool(REMOVAL)) {
            return None;
        }
        if parameter.values[gene as usize].as_f64().is_none() || rng.random_bool(JUMP) {
            return std::iter::repeat_with(|| self.any_value(place, rng)).find(|other| *other != gene);
        }
        // Steps of every scale are equally likely, up to a quarter of the list.
        let step = (f64::from(last) / 4.0).max(1.0).powf(rng.random()).round() as u32;
        let up = gene == 0 || (gene < last && rng.random());
        Some(if up { (gene + step).min(last) } else { gene.saturating_sub(step) })
    }

    fn any_value(&self, place: usize, rng: &mut impl Rng) -> u32 {
        self.rounded(place, self.space.parameters()[place].sample_value(rng), rng)
    }

    /// Leans a random point towards the sizes that hardware likes. It may break constraints.
    pub fn round_sizes(&self, point: &mut [Gene], rng: &mut impl Rng) {
        for (place, gene) in point.iter_mut().enumerate() {
            *gene = gene.map(|gene| self.rounded(place, gene, rng));
        }
    }

    fn rounded(&self, place: usize, gene: u32, rng: &mut impl Rng) -> u32 {
        let powers = &self.powers[place];
        let stays = powers.is_empty() || powers.contains(&gene) || !rng.random_bool(ROUNDING);
        if stays { gene } else { powers[rng.random_range(0..powers.len())] }
    }
}

/// A parameter looks like a count of threads or bytes if it has several powers of two, and all its
/// other values are multiples of 8.
fn powers_of_size(parameter: &Parameter) -> Vec<u32> {
    let mut powers = Vec::new();
    for (gene, value) in (0..).zip(parameter.values.iter()) {
        match value.as_i64() {
            Some(size @ 1..) if size.count_ones() == 1 => powers.push(gene),
            Some(size @ 1..) if size % 8 == 0 => {}
            _ => return Vec::new(),
        }
    }
    if powers.len() > 1 { powers } else { Vec::new() }
}
