//! Pairs of times from launches that differ in length, gathered into a few rounds that can be compared.

use super::Comparison;

pub(crate) const ROUNDS: usize = 10;

/// For each round, the weighted sums of the baseline's times, of the challenger's, and of the weights.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rounds {
    sums: [[f64; 3]; ROUNDS],
    pairs: usize,
}

impl Rounds {
    /// The pairs of one launch share the weight of the launches that it stands for.
    pub fn add(&mut self, weight: f64, baseline_ms: f64, challenger_ms: f64) {
        let round = &mut self.sums[self.pairs % ROUNDS];
        (0..3).for_each(|i| round[i] += weight * [baseline_ms, challenger_ms, 1.0][i]);
        self.pairs += 1;
    }

    pub fn pairs(&self) -> usize {
        self.pairs
    }

    /// The times of a mean launch, once each round has a pair. Their ratio is that of the totals, so that a long launch
    /// counts for more than a short one, and each round keeps its own share of the error.
    pub fn comparison(&self) -> Option<Comparison> {
        let [baseline, challenger] =
            [0, 1].map(|side| self.sums.iter().map(|round| round[side]).sum::<f64>());
        let ratio = challenger / baseline;
        let pair = |&[own, other, weight]: &[f64; 3]| {
            let error = (other - ratio * own) / (challenger / ROUNDS as f64);
            (own / weight, own / weight * ratio * (1.0 + error).max(f64::EPSILON))
        };
        (self.pairs >= ROUNDS).then(|| Comparison::of_pairs(self.sums.iter().map(pair)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::noisy_clock;

    #[test]
    fn many_short_launches_that_gain_do_not_hide_a_long_one_that_does_not() {
        let mut rounds = Rounds::default();
        (0..9).for_each(|_| rounds.add(1.0, 0.015, 0.01));
        assert!(rounds.comparison().is_none());
        (0..10).for_each(|_| rounds.add(0.1, 100.0, 100.0));
        assert!(!rounds.comparison().unwrap().proves_gain());
    }

    #[test]
    fn launches_of_many_lengths_rarely_show_a_gain_that_is_not_there_and_usually_one_that_is() {
        let gains = |speedup: f64| {
            let is_shown = |seed: &u64| {
                let (mut clock, mut rounds) = (noisy_clock(*seed, 0.03), Rounds::default());
                (1..=60).map(f64::from).for_each(|ms| rounds.add(1.0, clock(ms * speedup), clock(ms)));
                rounds.comparison().unwrap().proves_gain()
            };
            (0..1000).filter(is_shown).count()
        };
        assert!(gains(1.0) <= 50 && gains(1.1) >= 900, "{} {}", gains(1.0), gains(1.1));
    }
}
