//! Finding configs that the constraints allow.

use rand::Rng;
use rand::seq::SliceRandom;

use super::{Gene, Point, Space};

/// Blind draws are unbiased and nearly always enough.
const BLIND_DRAWS: usize = 100;
/// After this many steps of backtracking, the space counts as used up.
const MOST_STEPS: usize = 20_000_000;

impl Space {
    /// A random allowed point that `wanted` accepts, or `None` when there is none left.
    pub(crate) fn sample(&self, rng: &mut impl Rng, wanted: impl Fn(&Point) -> bool) -> Option<Point> {
        for _ in 0..BLIND_DRAWS {
            let point: Point = self.parameters.iter().map(|parameter| parameter.sample(rng)).collect();
            if self.allows(&point) && wanted(&point) {
                return Some(point);
            }
        }
        self.backtrack(rng, wanted)
    }

    /// Walks the space in a random order, giving up on a branch as soon as a constraint fails.
    fn backtrack(&self, rng: &mut impl Rng, wanted: impl Fn(&Point) -> bool) -> Option<Point> {
        // Constrained parameters go first, so that a dead end is not explored once for every
        // setting of the free ones.
        let mut order: Vec<usize> = Vec::new();
        for index in self
            .constraints
            .iter()
            .flat_map(|constraint| constraint.reads())
            .copied()
            .chain(0..self.parameters.len())
        {
            if !order.contains(&index) {
                order.push(index);
            }
        }
        let options: Vec<Vec<Gene>> = order
            .iter()
            .map(|&index| {
                let parameter = &self.parameters[index];
                let (mut genes, first): (Vec<Gene>, Gene) =
                    (parameter.genes().collect(), parameter.sample(rng));
                genes.shuffle(rng);
                genes.sort_by_key(|gene| *gene != first);
                genes
            })
            .collect();

        // A parameter that has no value yet looks left out, so its constraints hold for now.
        let mut point: Point = vec![None; order.len()];
        let mut tried = vec![0; order.len()];
        let mut depth = 0;
        for _ in 0..MOST_STEPS {
            if depth == order.len() {
                if wanted(&point) {
                    return Some(point);
                }
                depth = depth.checked_sub(1)?;
            } else if let Some(&gene) = options[depth].get(tried[depth]) {
                point[order[depth]] = gene;
                tried[depth] += 1;
                depth += usize::from(self.allows(&point));
            } else {
                (point[order[depth]], tried[depth]) = (None, 0);
                depth = depth.checked_sub(1)?;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use crate::{Parameter, Space};

    #[test]
    fn every_allowed_point_is_found_and_then_no_more() {
        let space = Space::builder()
            .parameter(Parameter::range("A", 1..=100, 1))
            .parameter(Parameter::choice("free", [true]).optional(0.99))
            .parameter(Parameter::range("B", 1..=100, 1))
            .constraint("A * B == 36")
            .build()
            .unwrap();
        let (mut rng, mut seen) = (ChaCha8Rng::seed_from_u64(1), HashSet::new());
        while let Some(point) = space.sample(&mut rng, |point| !seen.contains(point)) {
            assert!(space.allows(&point));
            seen.insert(point);
        }
        assert_eq!(seen.len(), 9 * 2);
    }
}
