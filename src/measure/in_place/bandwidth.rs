//! Estimating how near a launch runs to the bandwidth of the GPU's memory.

use serde::{Deserialize, Serialize};

use super::MeasureError;
use super::memory::{Block, Memory, Span};
use crate::ptx::Entry;

/// No kernel gets much over nine tenths of the peak. An estimate beyond all of it has counted too much.
const NEAR_LIMIT: std::ops::RangeInclusive<f64> = 0.8..=1.0;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Bandwidth {
    /// Of the peak, if the launch reads each of its inputs once and whole, and writes what it was seen to change.
    pub share: f64,
    /// Whether much of that could have come from the L2 cache.
    pub may_be_cached: bool,
}

impl Bandwidth {
    /// There is none where a buffer holds several arguments, as those of a pooling allocator do.
    pub(super) fn of(memory: &mut Memory, entry: &Entry, ms: f64) -> Result<Option<Self>, MeasureError> {
        let [cache, kilohertz, bus_bits] = memory.channel.ask("limits")?[..] else { return Ok(None) };
        let is_read = |block: &&Block| block.arguments.iter().any(|argument| entry.loads.contains(argument));
        let read = memory.blocks.iter().filter(is_read).map(|block| block.range().end - block.range().start);
        let written = memory.spans.iter().filter(|span| span.output.is_some()).map(Span::size);
        // The memory moves data on both edges of its clock.
        let (bytes, bytes_per_ms) = (read.chain(written).sum::<u64>(), 2 * kilohertz * bus_bits / 8);
        let is_clear = bytes_per_ms > 0 && memory.blocks.iter().all(|block| block.arguments.len() <= 1);
        let share = bytes as f64 / (bytes_per_ms as f64 * ms);
        Ok(is_clear.then_some(Self { share, may_be_cached: bytes < 2 * cache }))
    }

    pub fn is_near_limit(&self) -> bool {
        !self.may_be_cached && NEAR_LIMIT.contains(&self.share)
    }
}
