//! A launch that the probe saw, and code to put in its place.

use std::path::Path;

use crate::job::Shape;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    /// The probe's number for the kernel.
    pub kernel: usize,
    /// How many launches of that kernel came before.
    pub nth: u64,
    /// The grid, the block, and the bytes of dynamic shared memory.
    pub shape: Shape,
    pub ms: f64,
    /// How many launches of any kernel came before, in a profile.
    pub order: usize,
}

impl Launch {
    pub(super) fn from_numbers(numbers: &[u64]) -> Option<Self> {
        let ([kernel, nth], rest) = numbers.split_first_chunk()?;
        let (shape, time) = rest.split_first_chunk()?;
        let ms = as_ms(*time.first().unwrap_or(&0));
        Some(Self { kernel: *kernel as usize, nth: *nth, shape: *shape, ms, order: 0 })
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (self.kernel, self.nth, self.shape) == (other.kernel, other.nth, other.shape)
    }
}

/// A kernel that is too short for the GPU's clock still takes some time.
pub(super) fn as_ms(nanoseconds: u64) -> f64 {
    nanoseconds.max(1) as f64 / 1e6
}

/// A kernel to launch. In a program, its shape is the program's business.
#[derive(Clone, Copy)]
pub(crate) struct Code<'a> {
    pub cubin: &'a Path,
    pub mangled: &'a str,
    pub shape: Option<Shape>,
}

/// Whose module is meant.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Own = 0,
    Candidate = 1,
}
