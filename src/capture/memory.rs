//! The memory that one process has from the driver.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// An allocation on the GPU, or from a pool.
    Device,
    Managed,
    /// A part of a reserved range. One array may lie across several that touch.
    Mapped,
    Pinned,
}

/// The end and the kind of each part, by its start.
#[derive(Default)]
pub(crate) struct Allocations(BTreeMap<u64, (u64, Kind)>);

impl Allocations {
    pub fn add(&mut self, start: u64, size: u64, kind: Kind) {
        // What lay there went with its context.
        let inside = self.0.range(..start).next_back().filter(|(_, (end, _))| *end > start);
        self.remove(inside.map_or(start, |(first, _)| *first)..start.saturating_add(size));
        self.0.extend((size > 0).then_some((start, (start.saturating_add(size), kind))));
    }

    pub fn remove(&mut self, starts: Range<u64>) {
        while let Some((&start, _)) = self.0.range(starts.clone()).next() {
            self.0.remove(&start);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Range<u64>, Kind)> {
        self.0.iter().map(|(&start, &(end, kind))| (start..end, kind))
    }

    /// From the lowest address to the highest.
    pub fn bounds(&self) -> Range<u64> {
        self.0.keys().next().zip(self.0.values().next_back()).map_or(0..0, |(start, (end, _))| *start..*end)
    }

    /// All that a pointer to this address can reach.
    pub fn around(&self, address: u64) -> Option<(Range<u64>, Kind)> {
        let (&start, &(end, kind)) =
            self.0.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        let mut whole = start..end;
        if kind == Kind::Mapped {
            for (&before, _) in self.0.range(..start).rev().take_while(|(_, (_, kind))| *kind == Kind::Mapped)
            {
                if self.0[&before].0 != whole.start {
                    break;
                }
                whole.start = before;
            }
            while let Some((end, Kind::Mapped)) = self.0.get(&whole.end) {
                whole.end = *end;
            }
        }
        Some((whole, kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mappings_that_touch_are_one_and_a_new_allocation_replaces_what_it_covers() {
        let mut all = Allocations::default();
        [
            (0, Kind::Device),
            (10, Kind::Device),
            (20, Kind::Mapped),
            (30, Kind::Mapped),
            (40, Kind::Mapped),
            (60, Kind::Mapped),
        ]
        .into_iter()
        .for_each(|(start, kind)| all.add(start, 10, kind));
        let around =
            |all: &Allocations| [9, 10, 35, 50].map(|address| all.around(address).map(|(range, _)| range));
        assert_eq!(around(&all), [Some(0..10), Some(10..20), Some(20..50), None]);
        all.remove(40..50);
        all.add(5, 6, Kind::Pinned);
        assert_eq!((around(&all), all.around(0)), ([Some(5..11), Some(5..11), Some(20..40), None], None));
    }
}
