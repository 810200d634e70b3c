//! Statistics on run times. Nothing here runs a program: callers pass in a way to get a time.

mod compare;
mod finalists;
mod race;
mod rounds;

pub(crate) use compare::{Comparison, FEWEST_PAIRS, LEAST_LEAD, Side, compare, compare_each, pairs_needed};
pub(crate) use finalists::{earns_another_run, finalists};
pub(crate) use race::{Finalist, race};
pub(crate) use rounds::{ROUNDS, Rounds};

/// The middle of `samples`, or NaN if there are none.
pub(crate) fn median(samples: &[f64]) -> f64 {
    let sorted = sorted(samples);
    match sorted.len() {
        0 => f64::NAN,
        n => sorted[(n - 1) / 2].midpoint(sorted[n / 2]),
    }
}

/// The geometric mean of the middle 60% of some times, which a few disturbed runs cannot move.
pub(crate) fn typical(times: &[f64]) -> f64 {
    let sorted = sorted(times);
    let cut = trimmed(sorted.len());
    geometric_mean(&sorted[cut..sorted.len() - cut])
}

pub(crate) fn geometric_mean(times: &[f64]) -> f64 {
    // Measured from one of the times, so that equal times come back exactly.
    let origin = times.first().copied().unwrap_or(f64::NAN);
    origin * (times.iter().map(|time| (time / origin).ln()).sum::<f64>() / times.len() as f64).exp()
}

/// The relative noise of one run, from groups of runs of one program each. Zero if unknown.
pub(crate) fn noise<'a>(groups: impl IntoIterator<Item = &'a [f64]>) -> f64 {
    // The median gap between two normal samples is 0.954 standard deviations.
    const GAP_IN_DEVIATIONS: f64 = 0.954;
    let pairs = groups.into_iter().flat_map(|times| times.windows(2));
    let gaps: Vec<f64> = pairs.map(|pair| (pair[0] / pair[1]).ln().abs()).collect();
    if gaps.is_empty() { 0.0 } else { median(&gaps) / GAP_IN_DEVIATIONS }
}

/// How many of `n` samples are set aside at each end.
fn trimmed(n: usize) -> usize {
    n / 5
}

fn sorted(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// Seeded run times with normal noise and, now and then, a disturbed run.
#[cfg(test)]
pub(crate) fn noisy_clock(seed: u64, noise: f64) -> impl FnMut(f64) -> f64 {
    use rand::{RngExt, SeedableRng};
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    move |time| {
        let normal: f64 = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
        time * (noise * normal).exp() * if rng.random_bool(0.03) { 1.5 } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians() {
        assert_eq!(median(&[3.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[4.0, 1.0, 2.0, 3.0]), 2.5);
    }

    #[test]
    fn the_typical_time_ignores_an_outlier() {
        assert_eq!(typical(&[0.77, 0.77, 90.0, 0.77, 0.77]), 0.77);
    }

    #[test]
    fn noise_is_recovered() {
        let mut clock = noisy_clock(1, 0.03);
        let times: Vec<f64> = (0..2000).map(|_| clock(5.0)).collect();
        assert!((noise([&times[..]]) - 0.03).abs() < 0.005);
    }
}
