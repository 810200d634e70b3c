//! A launch that a profile saw.

use std::collections::HashMap;

use crate::job::Shape;

#[derive(Clone, Copy, Debug)]
pub(super) struct Launch {
    /// The profile's number for the kernel.
    pub kernel: usize,
    /// How many launches of that kernel came before.
    pub nth: u64,
    /// The grid, the block, and the bytes of dynamic shared memory.
    pub shape: Shape,
    pub ms: f64,
}

/// A kernel that is too short for the GPU's clock still takes some time.
pub(crate) fn as_ms(nanoseconds: u64) -> f64 {
    nanoseconds.max(1) as f64 / 1e6
}

/// The driver sets a kernel up at its first launch, and the GPU's clock runs meanwhile. That takes up to so long.
const LONGEST_SETUP_MS: f64 = 2.0;

/// Takes that off each first launch, as far as it is slower than every later one of its shape.
pub(super) fn discount_first_launches(launches: &mut [Launch]) {
    let mut slowest = HashMap::new();
    for launch in launches.iter().filter(|launch| launch.nth > 0 && launch.ms > 0.0) {
        let ms = slowest.entry((launch.kernel, launch.shape)).or_insert(0.0);
        *ms = launch.ms.max(*ms);
    }
    for first in launches.iter_mut().filter(|launch| launch.nth == 0) {
        if let Some(later) = slowest.get(&(first.kernel, first.shape)) {
            first.ms -= (first.ms - later).clamp(0.0, LONGEST_SETUP_MS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_launch_keeps_the_time_that_setting_up_cannot_explain() {
        let first_of = |times: &[f64]| {
            let launch = |(nth, &ms)| Launch { kernel: 0, nth, shape: [1; 7], ms };
            let mut launches = Vec::from_iter((0..).zip(times).map(launch));
            discount_first_launches(&mut launches);
            launches[0].ms
        };
        let runs: [&[f64]; 5] = [&[1.0, 0.125, 0.25], &[9.0, 1.0], &[0.5, 1.0], &[1.0], &[1.0, 0.0]];
        assert_eq!(runs.map(first_of), [0.25, 7.0, 0.5, 1.0, 1.0]);
    }
}
