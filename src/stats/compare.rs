//! The confirmation: one challenger against the baseline, in interleaved pairs of runs.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{geometric_mean, sorted, trimmed, typical};

/// A speedup under this is not claimed, however sure: two builds of one program differ by as much.
const SMALLEST_GAIN: f64 = 1.005;
pub(crate) const FEWEST_PAIRS: usize = 10;
/// Code for fewer launches has to be this much faster than the code that would serve them, or noise would choose between the two.
pub(crate) const LEAST_LEAD: f64 = 1.01;
/// The most pairs, for steady runs and for noisy ones. A gain too small for the first matters little.
const MOST_PAIRS: [usize; 2] = [40, 60];
const NOISY: f64 = 0.02;
const LEAST_MARGIN_OF_FEW: f64 = 0.01;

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
    Ok(Comparison::of_runs(&baseline, &challenger, steps_ms))
}

impl Comparison {
    /// Each run has a time for each of several workloads. The runs are in pairs if each side has as many.
    pub fn of_runs(baseline: &[Vec<f64>], challenger: &[Vec<f64>], steps_ms: &[f64]) -> Self {
        let of = |time: &dyn Fn(&[f64]) -> f64, step_ms: f64| {
            let [baseline_ms, challenger_ms] =
                [baseline, challenger].map(|runs| runs.iter().map(|run| time(run)).collect());
            Self { baseline_ms, challenger_ms, step_ms, parts: Vec::new() }
        };
        let parts: Vec<_> =
            steps_ms.iter().enumerate().map(|(place, &step_ms)| of(&|run| run[place], step_ms)).collect();
        let relative_step =
            parts.iter().map(|part| part.step_ms / part.baseline()).sum::<f64>() / parts.len() as f64;
        match <[_; 1]>::try_from(parts) {
            Ok([only]) => only,
            Err(parts) => {
                let whole = of(&geometric_mean, 0.0);
                Self { step_ms: relative_step * whole.baseline(), parts, ..whole }
            }
        }
    }

    pub fn of_pairs(pairs: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let (baseline_ms, challenger_ms) = pairs.into_iter().unzip();
        Self { baseline_ms, challenger_ms, step_ms: 0.0, parts: Vec::new() }
    }

    pub fn is_paired(&self) -> bool {
        self.baseline_ms.len() == self.challenger_ms.len()
    }

    pub fn baseline(&self) -> f64 {
        typical(&self.baseline_ms)
    }

    pub fn challenger(&self) -> f64 {
        typical(&self.challenger_ms)
    }

    pub fn speedup(&self) -> f64 {
        self.baseline() / self.challenger()
    }

    /// The 95% interval of the speedup. One pair gives none.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let noise = if self.is_paired() { self.margin_of_pairs() } else { self.margin_of_few() }?;
        // Rounding is the same in every run of a steady program, so no number of runs averages it out.
        let rounding = self.step_ms / 2.0 * (self.baseline().recip() + self.challenger().recip());
        let margin = noise.hypot(rounding).exp();
        Some([self.speedup() / margin, self.speedup() * margin])
    }

    /// By Yuen's method for paired trimmed means of log times.
    fn margin_of_pairs(&self) -> Option<f64> {
        let pairs = self.baseline_ms.len();
        let kept = (pairs - 2 * trimmed(pairs)) as f64;
        let times = winsorised(&self.baseline_ms).zip(winsorised(&self.challenger_ms));
        let squares = squares(times.map(|(a, b)| (a / b).ln()).collect());
        Some(quantile(kept - 1.0)? * (squares / (kept * (kept - 1.0))).sqrt())
    }

    /// By Student's method, with the log times of both sides pooled. So few runs can agree by chance, so it has a floor.
    fn margin_of_few(&self) -> Option<f64> {
        let sides = [&self.baseline_ms, &self.challenger_ms];
        let [m, n] = sides.map(|times| times.len() as f64);
        let squares: f64 = sides.map(|times| squares(times.iter().map(|it| it.ln()).collect())).iter().sum();
        let error = (squares / (m + n - 2.0) * (m.recip() + n.recip())).sqrt();
        Some((quantile(m + n - 2.0)? * error).max(LEAST_MARGIN_OF_FEW))
    }

    /// Whether it proves a gain, and one of the [`LEAST_LEAD`].
    pub(crate) fn proves_lead(&self) -> bool {
        self.proves_gain() && self.speedup() >= LEAST_LEAD
    }

    pub fn proves_loss(&self) -> bool {
        self.speedup() <= SMALLEST_GAIN.recip() && self.interval().is_some_and(|[_, high]| high < 1.0)
    }

    pub fn proves_gain(&self) -> bool {
        self.speedup() >= SMALLEST_GAIN && self.interval().is_some_and(|[low, _]| low > 1.0)
    }
}

fn quantile(freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975))
}

/// The sum of the squares of their distances from their mean.
fn squares(samples: Vec<f64>) -> f64 {
    let mean = samples.iter().sum::<f64>() / samples.len() as f64;
    samples.iter().map(|sample| (sample - mean).powi(2)).sum()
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
    fn three_runs_rarely_show_a_gain_that_is_not_there_and_usually_a_large_one() {
        let gains = |noise, speedup| {
            let is_shown = |seed: &u64| {
                let mut clock = noisy_clock(*seed, noise);
                let [first, winner, last] = [speedup, 1.0, speedup].map(|time| vec![clock(time)]);
                Comparison::of_runs(&[first, last], &[winner], &[0.0]).proves_gain()
            };
            (0..1000).filter(is_shown).count()
        };
        assert!(gains(0.03, 1.0) <= 50 && gains(0.003, 1.3) >= 850);
    }

    #[test]
    fn one_pair_proves_nothing() {
        assert!(!simulate(0, 1, 5.0, 0.0).proves_gain());
    }
}
