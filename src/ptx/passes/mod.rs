//! The rewrites, one a file.

mod cache;
mod lookahead;
mod min_blocks;
mod prefetch;
mod registers;
mod smem_spilling;

use super::pass::Pass;

/// A seed gives the same search only while they stay in this order.
pub(crate) static PASSES: &[&dyn Pass] = &[
    &registers::Registers,
    &min_blocks::MinBlocks,
    &smem_spilling::SmemSpilling,
    &prefetch::Prefetch,
    &cache::Cache::Loads,
    &cache::Cache::Stores,
    &lookahead::Lookahead,
];
