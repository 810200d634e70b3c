//! A launch that a profile saw.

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
