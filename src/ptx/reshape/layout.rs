//! How the threads of a launch are laid out anew, and which layouts are worth trying.

use std::array;
use std::fmt;

use crate::ptx::fact::AXES;
use crate::text::extents;

/// The largest that a driver takes along each axis. Along x, an index also has to fit a signed 32-bit number.
const LARGEST_GRID: [u64; 3] = [(1 << 31) - 1, 65535, 65535];
const LARGEST_BLOCK: [u64; 3] = [1024, 1024, 64];
const MOST_THREADS: u64 = 1024;
/// The likeliest come first, since time may run out.
const BLOCK_SIZES: [u64; 6] = [256, 128, 512, 64, 1024, 32];
const ROW_LENGTHS: [u64; 2] = [32, 128];
const COARSENINGS: [u64; 3] = [4, 2, 8];

/// Along each axis, the original blocks lie end to end, and that line of threads is cut up anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(super) old_grid: [u64; 3],
    pub(super) old_block: [u64; 3],
    pub(super) block: [u64; 3],
    /// Each new thread runs so many original ones in turn, which lie a block apart along this axis.
    pub(super) turns: u64,
    pub(super) axis: usize,
    /// Whether the first loads of all its turns are made before the first turn, so that they wait for memory together.
    pub(super) loads_early: bool,
}

impl Layout {
    /// That of the original launch, whose shape starts with its grid and its block.
    pub fn of(shape: &[u64; 7]) -> Self {
        let [old_grid, old_block] = [0, 3].map(|start| array::from_fn(|axis| shape[start + axis]));
        Self { old_grid, old_block, block: old_block, turns: 1, axis: 0, loads_early: false }
    }

    /// The same for an original launch of another shape.
    pub fn at(self, shape: &[u64; 7]) -> Self {
        let Self { old_grid, old_block, .. } = Self::of(shape);
        Self { old_grid, old_block, ..self }
    }

    /// The likeliest has the least.
    pub fn rank(&self) -> Option<usize> {
        COARSENINGS.iter().position(|turns| *turns == self.turns)
    }

    pub fn is_original(&self) -> bool {
        self.block == self.old_block && self.turns == 1
    }

    /// What it is launched with, where the original has `shape`.
    pub fn launch(&self, shape: &[u64; 7]) -> [u64; 7] {
        let all = [self.grid(), self.block].concat();
        array::from_fn(|place| all.get(place).copied().unwrap_or(shape[place]))
    }

    pub fn threads(&self) -> u64 {
        self.block.iter().product()
    }

    /// How many original threads lie along an axis.
    pub(super) fn extent(&self, axis: usize) -> u64 {
        self.old_grid[axis].saturating_mul(self.old_block[axis])
    }

    pub(super) fn turns_along(&self, axis: usize) -> u64 {
        if axis == self.axis { self.turns } else { 1 }
    }

    /// How many of those a new block takes.
    pub(super) fn span(&self, axis: usize) -> u64 {
        self.block[axis] * self.turns_along(axis)
    }

    pub(super) fn grid(&self) -> [u64; 3] {
        array::from_fn(|axis| self.extent(axis).div_ceil(self.span(axis)))
    }

    pub(super) fn can_launch(&self) -> bool {
        let fits = |axis: usize| {
            (1..=LARGEST_BLOCK[axis]).contains(&self.block[axis])
                && (1..=LARGEST_GRID[0]).contains(&self.extent(axis))
        };
        (0..3).all(fits)
            && self.threads() <= MOST_THREADS
            && self.grid().iter().zip(LARGEST_GRID).all(|(size, largest)| *size <= largest)
    }

    /// Those with another size of block, and then another length of its rows.
    pub fn with_other_blocks(self) -> Vec<Self> {
        let filled = |threads: u64, row: u64| {
            let mut left = threads;
            let block = array::from_fn(|axis| {
                let most = if axis == 0 { row } else { LARGEST_BLOCK[axis] };
                let size = left.min(most).min(self.extent(axis).min(MOST_THREADS).next_power_of_two());
                left /= size;
                size
            });
            Some(Self { block, ..self }).filter(|_| left == 1)
        };
        let own_row = self.old_block[0].min(MOST_THREADS).next_power_of_two();
        let sized = BLOCK_SIZES.map(|threads| filled(threads, own_row).or(filled(threads, threads)));
        let rows = ROW_LENGTHS.into_iter().chain([BLOCK_SIZES[0]]).map(|row| filled(BLOCK_SIZES[0], row));
        let all = indexmap::IndexSet::<Self>::from_iter(sized.into_iter().chain(rows).flatten());
        all.into_iter().filter(|it| *it != self && it.can_launch()).collect()
    }

    /// Those with the same block, and several original threads in each new one.
    pub fn coarsened(self) -> Vec<Self> {
        let along = |turns| (0..3).map(move |axis| Self { turns, axis, ..self });
        let all = COARSENINGS.into_iter().flat_map(along);
        let all = all.flat_map(|it| [true, false].map(|loads_early| Self { loads_early, ..it }));
        all.filter(|it| it.span(it.axis) <= it.extent(it.axis) && it.can_launch()).collect()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "launch it in blocks of {} threads", extents(&self.block))?;
        if self.turns > 1 {
            write!(f, ", each doing the work of {} along {}", self.turns, AXES[self.axis])?;
        }
        f.write_str(if self.loads_early { " and making their first loads together" } else { "" })
    }
}
