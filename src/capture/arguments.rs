//! Reading the arguments of a launch that is about to be made, and finding the memory that they point to.

use std::collections::BTreeSet;
use std::ops::Range;

use super::image::number;
use super::memory::Kind;
use super::process::{PendingLaunch, Process};
use crate::ptx::{Argument, DistinctPointers, Entry};

/// In the list that passes arguments in one buffer, the word before its address. Only a word for its size can be there too.
const BUFFER_POINTER: u64 = 1;
/// Nothing is assumed of later ones.
const MOST_ARGUMENTS: usize = 256;

impl Process<'_> {
    /// The bytes of each, for a kernel that takes arguments of these `sizes`.
    pub fn arguments(&mut self, launch: &PendingLaunch, sizes: &[usize]) -> Option<Vec<Vec<u8>>> {
        let pointers: Vec<u64> = if launch.arguments != 0 || sizes.is_empty() {
            words(&self.host(launch.arguments, Some(8 * sizes.len() as u64))?).collect()
        } else {
            let list = self.host(launch.extra, Some(32))?;
            let buffer = number(&list, if number(&list, 0, 8) == BUFFER_POINTER { 8 } else { 24 }, 8);
            let offset = |index| Some(number(&self.ask(&format!("parameter {index}"))?, 0, 8));
            (0..sizes.len()).map(offset).map(|offset| buffer.checked_add(offset?)).collect::<Option<_>>()?
        };
        self.ask_all(pointers.iter().zip(sizes).map(|(at, size)| format!("host {at} {size}")))
    }

    /// The bytes of each argument of the kernel that is about to be launched. A driver before 12.4 tells of none.
    pub(super) fn argument_sizes(&mut self) -> Vec<usize> {
        let size = |index| Some(number(&self.ask(&format!("parameter {index}"))?, 8, 8) as usize);
        (0..MOST_ARGUMENTS).map_while(size).collect()
    }

    /// Those of a launch's `arguments` that its kernel loads through, and that are apart from all that it stores through.
    pub(super) fn distinct_pointers(&mut self, kernel: &Entry, arguments: &[Vec<u8>]) -> DistinctPointers {
        let [mut read, written] =
            [&kernel.loads, &kernel.stores].map(|it| BTreeSet::from_iter(it.iter().copied()));
        let value = |(position, offset): Argument| words(arguments.get(position)?.get(offset..)?).next();
        let mut are_apart = |a, b| self.ask(&format!("apart {} {}", value(a)?, value(b)?));
        read.retain(|pointer| written.iter().all(|other| are_apart(*pointer, *other).is_some()));
        DistinctPointers { read, written }
    }

    /// All that a word of an argument can reach, if it is a pointer.
    pub fn allocation_around(&mut self, word: u64) -> Option<(Range<u64>, Kind)> {
        // It may come from a call that is not watched, such as one that opens another process's memory.
        self.allocations
            .around(word)
            .or_else(|| Some(((word > u32::MAX.into()).then(|| self.locate(word))??, Kind::Device)))
    }
}

pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}
