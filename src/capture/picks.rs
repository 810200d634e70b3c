//! Choosing a few launches of a kernel to stand for all of them.

use indexmap::IndexMap;

use super::launch::Launch;
use crate::job::Shape;

/// A kernel with more shapes than this has them grouped by the times of their launches.
pub(super) const MOST_GROUPS: usize = 4;
/// A launch this close to its group's median is typical. The earliest such is the quickest to reach.
const TYPICAL_WITHIN: f64 = 0.1;
/// Of a group of several shapes, so many can have a variant, each with this share of the group's time.
const MOST_LARGE_SHAPES: usize = 8;
const LARGE_SHARE: f64 = 0.04;

#[derive(Clone, Debug)]
pub(super) struct Pick {
    pub typical: Launch,
    /// The group's first launch, which is the likeliest to change memory.
    pub first: Launch,
    pub last: Launch,
    /// The time of the whole group.
    pub total_ms: f64,
    pub has_one_shape: bool,
    /// If it has several, those with the typical launch's block and shared memory that take the most time.
    pub large_shapes: Vec<Shape>,
}

/// `launches` are those of one kernel.
pub(super) fn picks(launches: &[Launch]) -> Vec<Pick> {
    let mut by_time = launches.to_vec();
    by_time.sort_by(|a, b| a.ms.total_cmp(&b.ms));
    let mut by_shape: IndexMap<_, Vec<Launch>> = IndexMap::new();
    by_time.iter().for_each(|launch| by_shape.entry(launch.shape).or_default().push(*launch));
    let mut groups: Vec<Vec<Launch>> = by_shape.into_values().collect();
    if groups.len() > MOST_GROUPS {
        // Floats that are not negative sort as their bits do.
        groups.sort_by_cached_key(|group| (total_ms(group) / group.len() as f64).to_bits());
        let (mut spent, total) = (0.0, total_ms(launches));
        for of_shape in std::mem::replace(&mut groups, vec![Vec::new(); MOST_GROUPS]) {
            let middle = (spent + total_ms(&of_shape) / 2.0) / total;
            spent += total_ms(&of_shape);
            groups[((middle * MOST_GROUPS as f64) as usize).min(MOST_GROUPS - 1)].extend(of_shape);
        }
        groups.iter_mut().for_each(|group| group.sort_by(|a, b| a.ms.total_cmp(&b.ms)));
    }
    groups.iter().filter_map(|group| pick(group)).collect()
}

fn total_ms(launches: &[Launch]) -> f64 {
    launches.iter().map(|launch| launch.ms).sum()
}

fn pick(by_time: &[Launch]) -> Option<Pick> {
    let (total_ms, mut spent) = (total_ms(by_time), 0.0);
    let median = by_time.iter().find(|launch| {
        spent += launch.ms;
        spent >= total_ms / 2.0
    })?;
    let typical = by_time.iter().filter(|launch| (launch.ms / median.ms - 1.0).abs() <= TYPICAL_WITHIN);
    let typical = *typical.min_by_key(|launch| launch.nth)?;

    let mut shapes = IndexMap::<Shape, f64>::new();
    by_time.iter().for_each(|launch| *shapes.entry(launch.shape).or_default() += launch.ms);
    let has_one_shape = shapes.len() == 1;
    shapes.retain(|shape, ms| {
        !has_one_shape && shape[3..] == typical.shape[3..] && *ms >= LARGE_SHARE * total_ms
    });
    Some(Pick {
        typical,
        first: *by_time.iter().min_by_key(|launch| launch.nth)?,
        last: *by_time.iter().max_by_key(|launch| launch.nth)?,
        total_ms,
        has_one_shape,
        large_shapes: shapes
            .sorted_by(|_, a, _, b| b.total_cmp(a))
            .map(|it| it.0)
            .take(MOST_LARGE_SHAPES)
            .collect(),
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
        let [pick] = &picks(&launches)[..] else { panic!() };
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
        assert_eq!(
            Vec::from_iter(picks[3].large_shapes.iter().map(|it| it[0])),
            Vec::from_iter((93..=100).rev())
        );
    }

    #[test]
    fn no_shape_is_in_two_groups() {
        let picks = picks(&launches([1, 2, 3, 4, 50, 50, 50, 50].map(|grid| (grid, grid as f64))));
        let groups = picks.iter().map(|pick| (pick.total_ms, pick.has_one_shape, pick.large_shapes.len()));
        assert_eq!(Vec::from_iter(groups), [(10.0, false, 4), (200.0, true, 0)]);
    }
}
