//! How registers limit the threads on an SM.

pub(super) const WARP: u64 = 32;
/// On the architectures that hold the most.
pub(super) const THREADS_PER_SM: u64 = 2048;
const REGISTERS_PER_SM: u64 = 65536;
const LARGEST_BLOCK: u64 = 1024;
/// An SM's registers are split between four schedulers, and a thread's come in eights.
const SCHEDULERS: u64 = 4;
const REGISTER_STEP: u64 = 8;

/// The largest block that can launch when each thread uses this many registers.
pub(crate) fn largest_block(registers: u64) -> u64 {
    let per_warp = registers.max(1).next_multiple_of(REGISTER_STEP) * WARP;
    (REGISTERS_PER_SM / SCHEDULERS / per_warp * SCHEDULERS * WARP).min(LARGEST_BLOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_limit_the_block() {
        let blocks = [32, 64, 65, 72, 80, 104, 128, 168, 255].map(largest_block);
        assert_eq!(blocks, [1024, 1024, 896, 896, 768, 512, 512, 384, 256]);
    }
}
