//! Choosing a few launches of a kernel to stand for all of them.

use indexmap::IndexMap;

use super::launch::Launch;

/// A kernel with more shapes than this has its launches grouped by their times instead.
pub(super) const MOST_GROUPS: usize = 4;
/// A launch this close to its group's median is typical. The earliest such is the quickest to reach.
const TYPICAL_WITHIN: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pick {
    pub typical: Launch,
    /// The group's first launch, which is the likeliest to change memory.
    pub first: Launch,
    pub last: Launch,
    /// The time of the whole group.
    pub total_ms: f64,
    pub has_one_shape: bool,
}

/// `launches` are those of one kernel.
pub(super) fn picks(launches: &[Launch]) -> Vec<Pick> {
    let mut by_time = launches.to_vec();
    by_time.sort_by(|a, b| a.ms.total_cmp(&b.ms));
    let mut by_shape: IndexMap<_, Vec<Launch>> = IndexMap::new();
    by_time.iter().for_each(|launch| by_shape.entry(launch.shape).or_default().push(*launch));
    let mut groups: Vec<Vec<Launch>> = by_shape.into_values().collect();
    if groups.len() > MOST_GROUPS {
        groups = vec![Vec::new(); MOST_GROUPS];
        for (launch, share) in with_shares(&by_time) {
            groups[((share * MOST_GROUPS as f64) as usize).min(MOST_GROUPS - 1)].push(launch);
        }
    }
    groups.iter().filter_map(|group| pick(group)).collect()
}

/// Each launch, with the share of the total time that is spent by its end.
fn with_shares(launches: &[Launch]) -> impl Iterator<Item = (Launch, f64)> {
    let total: f64 = launches.iter().map(|launch| launch.ms).sum();
    launches.iter().scan(0.0, move |spent, launch| {
        *spent += launch.ms;
        Some((*launch, *spent / total))
    })
}

fn pick(by_time: &[Launch]) -> Option<Pick> {
    let (median, _) = with_shares(by_time).find(|(_, share)| *share >= 0.5)?;
    let typical = by_time.iter().filter(|launch| (launch.ms / median.ms - 1.0).abs() <= TYPICAL_WITHIN);
    Some(Pick {
        typical: *typical.min_by_key(|launch| launch.nth)?,
        first: *by_time.iter().min_by_key(|launch| launch.nth)?,
        last: *by_time.iter().max_by_key(|launch| launch.nth)?,
        total_ms: by_time.iter().map(|launch| launch.ms).sum(),
        has_one_shape: by_time.iter().all(|launch| launch.shape == median.shape),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launches(grids_and_times: impl IntoIterator<Item = (u64, f64)>) -> Vec<Launch> {
        let launch = |(nth, (grid, ms))| Launch { kernel: 1, nth, shape: [grid, 1, 1, 32, 1, 1, 0], ms };
        (0..).zip(grids_and_times).map(launch).collect()
    }

    #[test]
    fn an_untypical_first_launch_is_passed_over() {
        let launches = launches([0.011, 0.011, 0.29, 0.28, 0.284].map(|ms| (8, ms)));
        let [pick] = picks(&launches)[..] else { panic!() };
        assert_eq!((pick.typical.nth, pick.first.nth), (2, 0));
    }

    #[test]
    fn each_shape_stands_for_its_own_time() {
        let picks = picks(&launches([(1, 1.0), (64, 5.0), (1, 1.0), (1, 1.0)]));
        let stands_for = Vec::from_iter(picks.iter().map(|pick| (pick.typical.nth, pick.total_ms)));
        assert_eq!(stands_for, [(0, 3.0), (1, 5.0)]);
    }

    #[test]
    fn a_hundred_shapes_make_a_few_groups_that_cover_all_the_time() {
        let picks = picks(&launches((1..=100).map(|grid| (grid, grid as f64))));
        assert_eq!((picks.len(), picks.iter().map(|pick| pick.total_ms).sum::<f64>()), (MOST_GROUPS, 5050.0));
    }
}
