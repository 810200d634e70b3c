//! The decisions of a whole run, from the baseline to the verdict, on made-up times.
//! `cargo test simulation -- --nocapture` prints the figures.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const SEEDS: u64 = 200;
const CANDIDATES: usize = 150;
const RUNS: usize = 3;

/// Whether a gain was claimed, the true speedup of the winner, and how many runs it all took.
fn simulate(seed: u64, speedup_of_a_tenth: f64) -> (bool, f64, usize) {
    let (mut rng, mut clock) = (ChaCha8Rng::seed_from_u64(!seed), noisy_clock(seed, 0.03));
    let mut speedups = vec![1.0; CANDIDATES];
    speedups[..CANDIDATES / 10].fill(speedup_of_a_tenth);
    speedups.shuffle(&mut rng);
    // The machine drifts by up to 5% in 300 runs, and wanders by 2% as well.
    let (slope, phase, mut runs) = (rng.random_range(-0.05..0.05) / 300.0, rng.random_range(0.0..6.3), 0);
    let mut run = |speedup: f64| {
        runs += 1;
        clock((slope * runs as f64 + 0.02 * (runs as f64 / 30.0 + phase).sin()).exp() / speedup)
    };

    let baseline_times: Vec<f64> = (0..RUNS).map(|_| run(1.0)).collect();
    let (baseline, mut searched) = (median(&baseline_times), Vec::new());
    let mut best = baseline;
    for speedup in speedups {
        let mut times = Vec::new();
        while earns_another_run(&times, best, RUNS) {
            times.push(run(speedup));
        }
        best = best.min(median(&times));
        searched.push((median(&times), times, speedup));
    }
    searched.sort_by(|a, b| a.0.total_cmp(&b.0));
    let seen = noise(searched.iter().map(|(_, times, _)| &times[..]).chain([&baseline_times[..]]));
    let count = finalists(&searched.iter().map(|(time, ..)| *time).collect::<Vec<_>>(), baseline, seen);
    let order = race(count, |index| Ok::<_, ()>(Some(run(searched[index].2)))).unwrap();
    let seen = seen.max(noise(order.iter().map(|finalist| &finalist.times_ms[..])));
    let (speedup, pairs) =
        (searched[order[0].index].2, pairs_needed(baseline / median(&order[0].times_ms), seen));
    let comparison =
        compare(pairs, 0.0, |side| Ok::<_, ()>(run(if side == Side::Baseline { 1.0 } else { speedup })));
    (comparison.unwrap().proves_gain(), speedup, runs)
}

fn gains(speedup_of_a_tenth: f64) -> usize {
    let outcomes: Vec<_> = (0..SEEDS).map(|seed| simulate(seed, speedup_of_a_tenth)).collect();
    let gains = outcomes
        .iter()
        .filter(|(is_claimed, speedup, _)| *is_claimed && *speedup == speedup_of_a_tenth)
        .count();
    let most_runs = outcomes.iter().map(|(.., runs)| *runs).max().unwrap();
    println!(
        "with a tenth at {speedup_of_a_tenth}x: a gain in {gains} of {SEEDS} seeds, in at most {most_runs} runs"
    );
    assert!(most_runs <= 600);
    gains
}

#[test]
fn equal_candidates_rarely_give_a_gain() {
    assert!(gains(1.0) <= 10);
}

#[test]
fn a_gain_as_small_as_the_noise_is_found_and_confirmed() {
    assert!(gains(1.03) >= 180);
}
