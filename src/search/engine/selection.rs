//! Choosing parents, and telling their children apart.

use rand::{Rng, RngExt};

use crate::space::Gene;

pub(super) const BROOD: usize = 60;
/// Taken from a child's promise for each optional parameter that is set, or idle ones would pile up.
pub(super) const COST_OF_AN_OPTION: f32 = 0.02;
const TOURNAMENT_SIZE: usize = 4;
const OPTIMISM: f32 = 3.0;

/// How many standard deviations of hope are added to a child's expected merit. Each brood gets its own,
/// within a factor of two, so that some refine the best and others look further.
pub(super) fn optimism(rng: &mut impl Rng) -> f32 {
    OPTIMISM * rng.random_range(-1.0_f32..1.0).exp2()
}

/// `parents` are sorted, best first.
pub(super) fn tournament(parents: &[usize], rng: &mut impl Rng) -> usize {
    parents[(0..TOURNAMENT_SIZE).map(|_| rng.random_range(0..parents.len())).min().unwrap_or(0)]
}

/// A hash that is quick for hundreds of genes. Among a million points, the odds that two share one,
/// and so the second is never tried, are 1 in 40 million.
pub(super) fn key(point: &[Gene]) -> u64 {
    point.iter().fold(0, |hash: u64, gene| {
        let mixed = (hash ^ gene.map_or(1, |gene| u64::from(gene) + 2)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ (mixed >> 32)
    })
}
