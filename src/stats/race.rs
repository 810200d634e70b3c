//! The race that picks one winner from several finalists.

use super::{median, noise};

/// Every finalist gets this many runs before any is dropped for being slow.
const OPENING_ROUNDS: usize = 2;
/// Finalists that are still level after this many rounds are as good as each other.
const MOST_ROUNDS: usize = 6;
/// A larger field, which comes of noisy runs, gets a round for each two finalists, and is thinned more slowly.
const SMALL_FIELD: usize = 6;
/// How many standard errors behind the leader a finalist must be to be dropped.
const CLEARLY_BEHIND: f64 = 2.0;

/// A finalist's place in the list that was raced, and its fresh times.
#[derive(Debug)]
pub(crate) struct Finalist {
    pub index: usize,
    pub times_ms: Vec<f64>,
}

/// Has the finalists timed in rounds, dropping the slowest after each, and returns them best first. `time_round` gets
/// those that are left, and gives a time for each. One whose run fails (`None`) is left out.
pub(crate) fn race<E>(
    finalists: usize,
    mut time_round: impl FnMut(&[usize]) -> Result<Vec<Option<f64>>, E>,
) -> Result<Vec<Finalist>, E> {
    let mut running: Vec<_> = (0..finalists).map(|index| Finalist { index, times_ms: Vec::new() }).collect();
    let mut dropped = Vec::new();
    for round in 1..=MOST_ROUNDS.max(finalists / 2) {
        let times = time_round(&Vec::from_iter(running.iter().map(|finalist| finalist.index)))?;
        running.iter_mut().zip(times).for_each(|(finalist, time)| finalist.times_ms.extend(time));
        running.retain(|finalist| finalist.times_ms.len() == round);
        if round < OPENING_ROUNDS {
            continue;
        }
        running.sort_by(|a, b| median(&a.times_ms).total_cmp(&median(&b.times_ms)));
        let Some(leader) = running.first().map(|finalist| median(&finalist.times_ms)) else { break };
        let noise = noise(running.iter().chain(&dropped).map(|finalist: &Finalist| &finalist.times_ms[..]));
        let limit = leader * (CLEARLY_BEHIND * noise * (2.0 / round as f64).sqrt()).exp();
        let level = running.partition_point(|finalist| median(&finalist.times_ms) <= limit);
        // Some go in any case, which bounds the cost when all are level.
        let leaving = running.len() / if finalists > SMALL_FIELD { 6 } else { 3 };
        let keep = level.min(running.len() - leaving);
        dropped.splice(0..0, running.drain(keep..));
        if running.len() == 1 {
            break;
        }
    }
    running.append(&mut dropped);
    Ok(running)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::noisy_clock;

    #[test]
    fn the_fastest_usually_wins_through_noise() {
        let truth = [1.08, 1.07, 1.1, 1.0, 1.09, 1.2];
        let wins = (0..200).filter(|&seed| {
            let mut clock = noisy_clock(seed, 0.03);
            let time = |left: &[usize]| Ok::<_, ()>(left.iter().map(|&i| Some(clock(truth[i]))).collect());
            race(truth.len(), time).unwrap()[0].index == 3
        });
        assert!(wins.count() >= 180);
    }

    #[test]
    fn clear_losers_stop_early_and_failures_are_left_out() {
        let truth = [Some(3.0), None, Some(1.0), Some(2.0)];
        let order = race(truth.len(), |left| Ok::<_, ()>(left.iter().map(|&i| truth[i]).collect())).unwrap();
        let order: Vec<_> = order.iter().map(|finalist| (finalist.index, finalist.times_ms.len())).collect();
        assert_eq!(order, [(2, 2), (3, 2), (0, 2)]);
    }
}
