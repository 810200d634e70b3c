//! Which numbers stay the same over the launches of a kernel, and the facts that this gives.

use std::collections::HashMap;

use super::image::number;
use super::picks::MOST_GROUPS;
use crate::job::Shape;
use crate::ptx::{Claim, Fact, Subject};

/// Reading arguments slows a launch. So many of each shape are read, and then so many each time that their count doubles.
const READ_AT_FIRST: u64 = 32;
const READ_IN_DOUBLING: u64 = 4;
/// A number that is larger, unless it is round, is likelier to be a seed, a handle or the bits of a float than a size.
const LARGEST_SIZE: u64 = 1 << 28;
const ROUND: u64 = 1024;
/// No load is wider, in bytes, on most GPUs.
const LARGEST_FACTOR: u64 = 16;
const SMALLEST_FACTOR: u64 = 4;

/// What some launches have in common.
#[derive(Clone, Default)]
pub(super) struct Constancy {
    /// For the grid, the block and each argument, the bits that were set in any launch and those that were set in all.
    any: Vec<Vec<u8>>,
    all: Vec<Vec<u8>>,
}

/// That of each shape of one kernel, or with more shapes than are told apart, that of all.
#[derive(Clone, Default)]
pub(super) struct Constancies {
    by_shape: HashMap<Option<Shape>, (u64, Constancy)>,
    /// The bytes of each argument, once the driver has been asked.
    pub sizes: Option<Vec<usize>>,
}

impl Constancy {
    /// For one launch. With no `arguments`, nothing is known of those.
    pub fn of(shape: &Shape, arguments: &[Vec<u8>]) -> Self {
        let dimensions = shape[..6].iter().flat_map(|size| size.to_le_bytes()).collect();
        let all = [&[dimensions][..], arguments].concat();
        Self { any: all.clone(), all }
    }

    pub fn with(mut self, other: &Self) -> Self {
        if self.any.is_empty() {
            return other.clone();
        }
        let merge = |own: &mut Vec<Vec<u8>>, theirs: &[Vec<u8>], bits: fn(u8, u8) -> u8| {
            own.truncate(theirs.len());
            for (own, theirs) in own.iter_mut().zip(theirs) {
                *own = own.iter().zip(theirs).map(|(a, b)| bits(*a, *b)).collect();
            }
        };
        merge(&mut self.any, &other.any, |a, b| a | b);
        merge(&mut self.all, &other.all, |a, b| a & b);
        self
    }

    /// Those that are worth trying, of `subjects` of so many bits. A subject's value comes before its factor.
    pub fn facts(&self, subjects: &[(Subject, u32)]) -> Vec<Fact> {
        let of = |&(subject, bits): &(Subject, u32)| {
            let claims = self.claims(subject, bits).into_iter().flatten().flatten();
            claims.map(move |claim| Fact { subject, claim })
        };
        subjects.iter().flat_map(of).collect()
    }

    /// The value of each of these floats that has just one.
    pub fn float_facts(&self, subjects: &[(Subject, u32)]) -> Vec<Fact> {
        let of = |&(subject, bits): &(Subject, u32)| {
            let (any, _) = self.bits_of(subject, bits).filter(|(any, all)| any == all)?;
            Some(Fact { subject, claim: Claim::Equals { bits, value: signed(any, bits) } })
        };
        subjects.iter().filter_map(of).collect()
    }

    /// Those that were set in any launch, and in all.
    fn bits_of(&self, subject: Subject, bits: u32) -> Option<(u64, u64)> {
        let (part, offset) = match subject {
            Subject::Grid(axis) => (0, 8 * axis),
            Subject::Block(axis) => (0, 8 * (3 + axis)),
            Subject::Argument(position, offset) => (position + 1, offset),
        };
        let bytes = bits as usize / 8;
        let read = |parts: &[Vec<u8>]| Some(number(parts.get(part)?.get(offset..offset + bytes)?, 0, bytes));
        read(&self.any).zip(read(&self.all))
    }

    fn claims(&self, subject: Subject, bits: u32) -> Option<[Option<Claim>; 2]> {
        let (any, all) = self.bits_of(subject, bits)?;
        let value = signed(any, bits);
        let is_size = value.unsigned_abs() < LARGEST_SIZE || any <= u32::MAX.into() && any % ROUND == 0;
        let factor = LARGEST_FACTOR.min(any & any.wrapping_neg());
        let has_factor = matches!(subject, Subject::Argument(..)) && bits >= 32 && factor >= SMALLEST_FACTOR;
        Some([
            (any == all && is_size).then_some(Claim::Equals { bits, value }),
            has_factor.then_some(Claim::MultipleOf { bits, factor }),
        ])
    }
}

fn signed(number: u64, bits: u32) -> i64 {
    number.cast_signed() << (64 - bits) >> (64 - bits)
}

impl Constancies {
    fn key(&self, shape: &Shape) -> Option<Shape> {
        (!self.by_shape.contains_key(&None)).then_some(*shape)
    }

    /// Counts a launch, and says whether its arguments are to be read.
    pub fn count(&mut self, shape: &Shape) -> bool {
        if self.by_shape.len() == MOST_GROUPS && !self.by_shape.contains_key(&Some(*shape)) {
            let all = self.by_shape.drain().fold(Constancy::default(), |all, (_, (_, own))| all.with(&own));
            self.by_shape.insert(None, (0, all));
        }
        let (count, _) = self.by_shape.entry(self.key(shape)).or_default();
        let nth = std::mem::replace(count, *count + 1);
        // The step is odd, so that two kinds of launch that take turns are both met.
        nth < READ_AT_FIRST || nth % ((nth.next_power_of_two() / 2 / READ_IN_DOUBLING) | 1) == 0
    }

    pub fn add(&mut self, shape: &Shape, arguments: &[Vec<u8>]) {
        let (_, constancy) = self.by_shape.entry(self.key(shape)).or_default();
        *constancy = std::mem::take(constancy).with(&Constancy::of(shape, arguments));
    }

    /// That of the launches which one of this shape stands for.
    pub fn at(&self, shape: &Shape) -> Constancy {
        self.by_shape.get(&self.key(shape)).map(|(_, constancy)| constancy.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each launch has a grid and the values of its arguments. The facts are those at the first.
    fn facts(launches: impl IntoIterator<Item = (u64, Vec<i64>)>) -> (Vec<String>, usize) {
        let (mut all, mut first, mut read) = (Constancies::default(), None, 0);
        for (grid, values) in launches {
            let shape = [grid, 1, 1, 128, 1, 1, 0];
            first.get_or_insert(shape);
            if all.count(&shape) {
                all.add(&shape, &Vec::from_iter(values.iter().map(|it| it.to_le_bytes().into())));
                read += 1;
            }
        }
        let arguments = (0..5).map(|position| (Subject::Argument(position, 0), 64));
        let subjects = Vec::from_iter(arguments.chain([(Subject::Block(0), 32), (Subject::Grid(0), 32)]));
        (all.at(&first.unwrap()).facts(&subjects).into_iter().map(String::from).collect(), read)
    }

    #[test]
    fn a_counter_a_seed_and_an_address_are_not_assumed() {
        let launch = |step| (8, vec![-3, step, 0x1234_5679_1234, (1 << 44) + 512 * step, 24 * step]);
        let (facts, read) = facts((0..100_000).map(launch));
        let expected = [
            "arg0: b64 == -3",
            "arg2: b64 % 4",
            "arg3: b64 % 16",
            "arg4: b64 % 8",
            "blockDim.x: b32 == 128",
            "gridDim.x: b32 == 8",
        ];
        assert_eq!(facts, expected);
        assert!(read < 100, "{read}");
    }

    #[test]
    fn a_few_shapes_have_facts_of_their_own_and_many_have_what_they_share() {
        let of = |shapes: u64| facts((1..=shapes).map(|grid| (grid, vec![grid.cast_signed(), 7]))).0;
        assert_eq!(
            of(4),
            ["arg0: b64 == 1", "arg1: b64 == 7", "blockDim.x: b32 == 128", "gridDim.x: b32 == 1"]
        );
        assert_eq!(of(5), ["arg1: b64 == 7", "blockDim.x: b32 == 128"]);
    }

    #[test]
    fn a_value_that_changes_late_is_seen() {
        let (facts, _) = facts((0..1000).map(|step| (8, vec![i64::from(step > 700 && step % 2 == 1)])));
        assert_eq!(facts.len(), 2, "{facts:?}");
    }
}
