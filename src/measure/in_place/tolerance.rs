//! How close a float has to be, and which buffers hold floats.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::ptx::Float;
use crate::stats::median;
use crate::text::list;

/// With fewer pairs than this, 16-bit floats cannot be told from wider ones.
const FEWEST_PAIRS: usize = 16;
/// Most 16-bit floats of one array are within this factor of their median. Most random bits are not.
const SPREAD_OF_HALVES: f64 = 64.0;

/// A value is near enough if it is within `atol + rtol * |the baseline's|`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

/// The least and the most `rtol` that is derived for a type.
fn limits(float: Float) -> [f64; 2] {
    match float {
        Float::F16 => [4e-3, 0.1],
        Float::Bf16 => [1.6e-2, 0.3],
        Float::F32 => [1e-4, 1e-2],
        Float::F64 => [1e-10, 1e-4],
    }
}

impl Tolerance {
    /// For values of a typical `size`. A sum that cancels to nearly nothing still has the rounding of its terms.
    pub(super) fn least(float: Float, size: f64) -> Self {
        let [rtol, _] = limits(float);
        Self { rtol, atol: format!("{:.0e}", rtol * size).parse().unwrap_or(0.0) }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self { rtol: self.rtol * factor, atol: self.atol * factor }
    }

    /// Whether it is still narrow enough to tell rounding from a fault.
    pub(super) fn suits(self, float: Float) -> bool {
        self.rtol <= limits(float)[1]
    }

    pub(super) fn or_looser(self, other: Self) -> Self {
        Self { rtol: self.rtol.max(other.rtol), atol: self.atol.max(other.atol) }
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rtol {:e} and atol {:e}", self.rtol, self.atol)
    }
}

/// One for each type of float that is not compared bit for bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tolerances([Option<Tolerance>; Float::ALL.len()]);

impl Tolerances {
    pub const NONE: Self = Self([None; Float::ALL.len()]);

    pub fn loosest(all: impl IntoIterator<Item = (Float, Tolerance)>) -> Self {
        let mut loosest = Self::NONE;
        for (float, tolerance) in all {
            let known = &mut loosest.0[float as usize];
            *known = Some(known.map_or(tolerance, |known| known.or_looser(tolerance)));
        }
        loosest
    }

    pub fn each(self) -> impl Iterator<Item = (Float, Tolerance)> {
        Float::ALL.into_iter().zip(self.0).filter_map(|(float, tolerance)| Some((float, tolerance?)))
    }

    /// How outputs are compared with them.
    pub fn describe(self) -> String {
        self.overall().map_or("bit for bit".into(), |_| format!("with floats within {self}"))
    }

    /// One that covers them all.
    pub fn overall(self) -> Option<Tolerance> {
        self.0.into_iter().flatten().reduce(Tolerance::or_looser)
    }
}

impl fmt::Display for Tolerances {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self.each().map(|(float, tolerance)| format!("{tolerance} for {}", float.name()))))
    }
}

/// The offset and the size of each part of some memory that makes a sample of it.
pub(super) fn sample_of(size: u64) -> impl Iterator<Item = (u64, u64)> {
    const PARTS: u64 = 8;
    const PART_BYTES: u64 = 512;
    let step = size.div_ceil(PARTS).next_multiple_of(PART_BYTES).max(1);
    (0..size).step_by(step as usize).map(move |offset| (offset, PART_BYTES.min(size - offset)))
}

/// The sizes of a sample's values. Zeros, subnormals and NaNs are none: small integers look like those.
fn sizes(sample: &[u8], float: Float) -> Vec<Option<f64>> {
    let size = |bytes: &[u8]| match (float, bytes) {
        (Float::F16, &[a, b]) => Some(f16::from_ne_bytes([a, b])).filter(|it| it.is_normal()).map(f64::from),
        (Float::Bf16, &[a, b]) => {
            Some(bf16::from_ne_bytes([a, b])).filter(|it| it.is_normal()).map(f64::from)
        }
        (Float::F32, _) => {
            Some(f32::from_ne_bytes(bytes.try_into().ok()?)).filter(|it| it.is_normal()).map(f64::from)
        }
        _ => Some(f64::from_ne_bytes(bytes.try_into().ok()?)).filter(|it| it.is_normal()),
    };
    sample.chunks_exact(float.size() as usize).map(|bytes| size(bytes).map(f64::abs)).collect()
}

pub(super) fn typical_size(sample: &[u8], float: Float) -> f64 {
    median(&Vec::from_iter(sizes(sample, float).into_iter().flatten())).max(0.0)
}

/// Which of a kernel's `floats` a sample of a buffer seems to hold, if it is not known from what the kernel `adds` to it.
pub(super) fn float_type(sample: &[u8], floats: &[Float], adds: Option<Float>) -> Option<Float> {
    let are_within = |sizes: &[f64], middle: f64, factor: f64| {
        let usual = sizes.iter().filter(|size| (middle / factor..middle * factor).contains(size)).count();
        usual > 0 && usual * 20 >= sizes.len() * 19
    };
    let may_be = |float, largest| {
        floats.contains(&float)
            && are_within(&Vec::from_iter(sizes(sample, float).into_iter().flatten()), 1.0, largest)
    };
    let halves = Vec::from_iter(floats.iter().copied().filter(|float| float.size() == 2));
    // The low half of a wider float is as good as random, or zero.
    let are_pairs = |float: Float| {
        let side = |first| Vec::from_iter(sizes(sample, float).into_iter().skip(first).step_by(2).flatten());
        let middle = median(&side(1));
        [side(0), side(1)]
            .iter()
            .all(|it| it.len() >= FEWEST_PAIRS && are_within(it, middle, SPREAD_OF_HALVES))
    };
    let has_random_low_halves = || {
        let lows = Vec::from_iter(sizes(sample, Float::Bf16).into_iter().step_by(2).flatten());
        lows.len() >= FEWEST_PAIRS
            && 2 * lows.iter().filter(|size| !(1e-12..1e12).contains(*size)).count() > lows.len()
    };
    let are_round = sample.as_chunks::<8>().0.iter().all(|bytes| bytes[..4] == [0; 4]);
    match (adds, &halves[..]) {
        // One allocation may hold arrays of several types.
        (Some(float), _) if floats == [float] || sample.len() < 4 * FEWEST_PAIRS => Some(float),
        (Some(half), _) if half.size() == 2 && are_pairs(half) => Some(half),
        (_, &[half]) if are_pairs(half) => Some(half),
        _ if may_be(Float::F64, 1e60) && (are_round || !may_be(Float::F32, 1e15)) => Some(Float::F64),
        _ => {
            (may_be(Float::F32, 1e15) && (halves.is_empty() || has_random_low_halves())).then_some(Float::F32)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Float::*;
    use super::*;

    fn guess<const N: usize>(floats: &[Float], value: impl Fn(i32) -> [u8; N]) -> Option<Float> {
        float_type(&(1..500).flat_map(value).collect::<Vec<_>>(), floats, None)
    }

    #[test]
    fn floats_are_told_from_integers() {
        for floats in [&[F32, F64][..], &[F16, F32, F64], &[Bf16, F32, F64]] {
            assert_eq!(guess(floats, |i| (i as f32).sin().to_ne_bytes()), Some(F32));
            assert_eq!(guess(floats, |i| f64::from(i).sin().to_ne_bytes()), Some(F64));
            assert_eq!(guess(floats, |i| (i * 1000 - 200_000).to_ne_bytes()), None);
            assert_eq!(guess(floats, |i| i64::from(i).pow(5).to_ne_bytes()), None);
            assert_eq!(guess(floats, |i| *blake3::hash(&i.to_ne_bytes()).as_bytes()), None);
            assert_eq!(guess(floats, |i| f64::from(i).to_ne_bytes()), Some(F64));
        }
        assert_eq!(float_type(&0x4010_0000_3f80_0000_u64.to_ne_bytes(), &[F64], None), Some(F64));
    }

    #[test]
    fn pairs_of_halves_never_pass_for_wider_floats() {
        let wave = |i: i32| 3.0 * (i as f32).sin();
        assert_eq!(guess(&[F16, F32], |i| f16::from_f32(wave(i)).to_ne_bytes()), Some(F16));
        assert_eq!(guess(&[Bf16, F32], |i| bf16::from_f32(wave(i)).to_ne_bytes()), Some(Bf16));
        assert_eq!(guess(&[F16, Bf16, F32], |i| bf16::from_f32(wave(i)).to_ne_bytes()), None);
        let ones = [0x00, 0x3c, 0x00, 0x3c];
        assert_eq!([None, Some(F16)].map(|adds| float_type(&ones, &[F16, F32], adds)), [None, Some(F16)]);
    }

    #[test]
    fn tiny_values_get_a_tolerance_of_their_own_size() {
        let sample = [1e-9_f32, 0.0, -3e-9, 2e-9].map(f32::to_ne_bytes);
        assert_eq!(Tolerance::least(F32, typical_size(sample.as_flattened(), F32)).atol, 2e-13);
        assert_eq!(Tolerance::least(F32, typical_size(&[0; 8], F32)).atol, 0.0);
    }
}
