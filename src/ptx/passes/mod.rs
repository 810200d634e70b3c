//! The rewrites, one a file.

mod cache;
mod division;
mod lookahead;
mod min_blocks;
mod miss_guard;
mod multiply_add;
mod peel;
mod prefetch;
mod registers;
mod smem_spilling;

use super::pass::Pass;
pub(crate) use miss_guard::MissGuard;
pub(crate) use registers::Registers;

/// A seed gives the same search only while they stay in this order.
pub(crate) static PASSES: &[&dyn Pass] = &[
    &Registers,
    &min_blocks::MinBlocks,
    &smem_spilling::SmemSpilling,
    &prefetch::Prefetch,
    &cache::Cache::Loads,
    &cache::Cache::Stores,
    &lookahead::Lookahead,
    &multiply_add::MultiplyAdd,
    &peel::Peel,
    &division::Division,
    &MissGuard,
];
