//! The confirmation: one challenger against the baseline, in interleaved pairs of runs.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{geometric_mean, sorted, trimmed, typical};

/// A speedup under this is not claimed, however sure: two builds of one program differ by as much.
const SMALLEST_GAIN: f64 = 1.005;
const FEWEST_PAIRS: usize = 10;
/// The most pairs, for steady runs and for noisy ones. A gain too small for the first matters little.
const MOST_PAIRS: [usize; 2] = [40, 60];
const NOISY: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Baseline,
    Challenger,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Comparison {
    pub baseline_ms: Vec<f64>,
    pub challenger_ms: Vec<f64>,
    /// One step of the last digit of each time.
    step_ms: f64,
    /// With several workloads, each one's own. The times above are then their geometric means.
    pub parts: Vec<Comparison>,
}

/// How many pairs it takes to see `speedup` through `noise`, allowing for what that noise may have added to it.
///
/// The number is fixed before the first pair is run. Stopping as soon as the interval looked good
/// would make it wrong more often than it says.
pub(crate) fn pairs_needed(speedup: f64, noise: f64) -> usize {
    // 2 × (1.96 + 1.28)², for 90% power, and a fifth more for what trimming sets aside.
    const RUNS_PER_VARIANCE: f64 = 25.0;
    let needed = RUNS_PER_VARIANCE * (noise / (speedup.ln() - 2.0 * noise).max(SMALLEST_GAIN.ln())).powi(2);
    (needed.ceil() as usize).clamp(FEWEST_PAIRS, MOST_PAIRS[usize::from(noise > NOISY)])
}

/// Runs `pairs` pairs in the order AB, BA, AB and so on, which cancels a steady drift.
pub(crate) fn compare<E>(
    pairs: usize,
    step_ms: f64,
    mut time: impl FnMut(Side) -> Result<f64, E>,
) -> Result<Comparison, E> {
    compare_each(pairs, &[step_ms], |side| time(side).map(|time| vec![time]))
}

/// The same where each run gives a time for each of several workloads, which have these `steps_ms`.
pub(crate) fn compare_each<E>(
    pairs: usize,
    steps_ms: &[f64],
    mut times: impl FnMut(Side) -> Result<Vec<f64>, E>,
) -> Result<Comparison, E> {
    let (mut baseline, mut challenger) = (Vec::new(), Vec::new());
    for pair in 0..pairs {
        let mut order = [Side::Baseline, Side::Challenger];
        order.rotate_left(pair % 2);
        for side in order {
            if side == Side::Baseline { &mut baseline } else { &mut challenger }.push(times(side)?);
        }
    }
    let of = |time: &dyn Fn(&[f64]) -> f64, step_ms: f64| {
        let [baseline_ms, challenger_ms] =
            [&baseline, &challenger].map(|runs| runs.iter().map(|run| time(run)).collect());
        Comparison { baseline_ms, challenger_ms, step_ms, parts: Vec::new() }
    };
    let parts: Vec<_> =
        steps_ms.iter().enumerate().map(|(place, &step_ms)| of(&|run| run[place], step_ms)).collect();
    let relative_step =
        parts.iter().map(|part| part.step_ms / part.baseline()).sum::<f64>() / parts.len() as f64;
    Ok(match <[_; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => {
            let whole = of(&geometric_mean, 0.0);
            Comparison { step_ms: relative_step * whole.baseline(), parts, ..whole }
        }
    })
}

impl Comparison {
    pub fn baseline(&self) -> f64 {
        typical(&self.baseline_ms)
    }

    pub fn challenger(&self) -> f64 {
        typical(&self.challenger_ms)
    }

    pub fn speedup(&self) -> f64 {
        self.baseline() / self.challenger()
    }

    /// The 95% interval of the speedup, by Yuen's method for paired trimmed means of log times.
    /// One pair gives none.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let pairs = self.baseline_ms.len();
        let kept = (pairs - 2 * trimmed(pairs)) as f64;
        let quantile = StudentsT::new(0.0, 1.0, kept - 1.0).ok()?.inverse_cdf(0.975);
        let times = winsorised(&self.baseline_ms).zip(winsorised(&self.challenger_ms));
        let gaps: Vec<f64> = times.map(|(a, b)| (a / b).ln()).collect();
        let mean = gaps.iter().sum::<f64>() / pairs as f64;
        let squares: f64 = gaps.iter().map(|gap| (gap - mean).powi(2)).sum();
        // Rounding is the same in every run of a steady program, so no number of runs averages it out.
        let rounding = self.step_ms / 2.0 * (self.baseline().recip() + self.challenger().recip());
        let margin = (quantile * (squares / (kept * (kept - 1.0))).sqrt()).hypot(rounding).exp();
        Some([self.speedup() / margin, self.speedup() * margin])
    }

    pub fn proves_loss(&self) -> bool {
        self.speedup() <= SMALLEST_GAIN.recip() && self.interval().is_some_and(|[_, high]| high < 1.0)
    }

    pub fn proves_gain(&self) -> bool {
        self.speedup() >= SMALLEST_GAIN && self.interval().is_some_and(|[low, _]| low > 1.0)
    }
}

/// The times in their order, with those that trimming sets aside moved to the nearest kept one.
fn winsorised(times: &[f64]) -> impl Iterator<Item = f64> {
    let (sorted, cut) = (sorted(times), trimmed(times.len()));
    times.iter().map(move |time| time.clamp(sorted[cut], sorted[sorted.len() - 1 - cut]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::noisy_clock;

    fn simulate(seed: u64, pairs: usize, speedup: f64, drift: f64) -> Comparison {
        let (mut clock, mut slowdown) = (noisy_clock(seed, 0.03), 1.0);
        let time = |side| {
            slowdown *= 1.0 + drift;
            Ok::<_, ()>(clock(slowdown * if side == Side::Baseline { speedup } else { 1.0 }))
        };
        compare(pairs, 0.0, time).unwrap()
    }

    #[test]
    fn equal_programs_rarely_show_a_gain_even_under_drift() {
        for drift in [0.0, 0.002, -0.002] {
            let gains = (0..1000).filter(|&seed| simulate(seed, 10, 1.0, drift).proves_gain()).count();
            assert!(gains <= 40, "{gains} false gains in 1000 with drift {drift}");
        }
    }

    #[test]
    fn the_interval_holds_the_truth_about_95_times_in_100() {
        let holds =
            |seed| simulate(seed, 15, 1.3, 0.0).interval().is_some_and(|[low, high]| low < 1.3 && 1.3 < high);
        let held = (0..1000).filter(|&seed| holds(seed)).count();
        assert!((930..=975).contains(&held), "{held}");
    }

    #[test]
    fn the_planned_pairs_find_a_gain_as_small_as_the_noise() {
        let pairs = pairs_needed(1.03, 0.03);
        let found = (0..500).filter(|&seed| simulate(seed, pairs, 1.03, 0.0).proves_gain()).count();
        assert!(found >= 400, "{found} of 500 with {pairs} pairs");
    }

    #[test]
    fn one_step_of_a_coarse_timer_proves_nothing() {
        let steady = |challenger| {
            let time = |side| Ok::<_, ()>(if side == Side::Baseline { 79.0 } else { challenger });
            compare(10, 1.0, time).unwrap()
        };
        assert!(!steady(78.0).proves_gain() && steady(76.0).proves_gain());
    }

    #[test]
    fn one_pair_proves_nothing() {
        assert!(!simulate(0, 1, 5.0, 0.0).proves_gain());
    }
}
