//! How close a float has to be, and which buffers hold floats.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A value is near enough if it is within `atol + rtol * |the baseline's|`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Tolerance {
    /// For a buffer in which the baseline differs from itself, unless the user states another.
    pub const FOR_UNSTEADY: Self = Self { rtol: 1e-4, atol: 1e-6 };
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rtol {:e} and atol {:e}", self.rtol, self.atol)
    }
}

/// Which of a kernel's `widths` of float a sample of a buffer seems to hold. Nothing else knows its type.
///
/// Zeros, subnormals and NaNs count for nothing: small integers look like those, and get no tolerance.
/// Pairs of 16-bit floats look like 32-bit ones, so in a kernel that has them nothing is taken for those.
pub(super) fn float_width(sample: &[u8], widths: &[u64]) -> Option<u64> {
    let are_usual = |values: Vec<f64>, largest: f64| {
        let usual = values.iter().filter(|value| (largest.recip()..largest).contains(&value.abs())).count();
        usual > 0 && usual * 20 >= values.len() * 19
    };
    let singles = sample.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes));
    let doubles = sample.as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes));
    let may_be_singles = widths.contains(&4)
        && are_usual(singles.filter(|value| value.is_normal()).map(f64::from).collect(), 1e15);
    let may_be_doubles =
        widths.contains(&8) && are_usual(doubles.filter(|value| value.is_normal()).collect(), 1e60);
    let are_round = sample.as_chunks::<8>().0.iter().all(|bytes| bytes[..4] == [0; 4]);
    if may_be_doubles && (are_round || !may_be_singles) {
        Some(8)
    } else {
        (may_be_singles && !widths.contains(&2)).then_some(4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn width<const N: usize>(value: impl Fn(i32) -> [u8; N]) -> Option<u64> {
        float_width(&(1..500).flat_map(value).collect::<Vec<_>>(), &[4, 8])
    }

    #[test]
    fn floats_are_told_from_integers() {
        assert_eq!(width(|i| (i as f32).sin().to_ne_bytes()), Some(4));
        assert_eq!(width(|i| f64::from(i).sin().to_ne_bytes()), Some(8));
        assert_eq!(width(|i| (i * 1000 - 200_000).to_ne_bytes()), None);
        assert_eq!(width(|i| i64::from(i).pow(5).to_ne_bytes()), None);
        assert_eq!(width(|i| *blake3::hash(&i.to_ne_bytes()).as_bytes()), None);
        assert_eq!(float_width(&[0x00, 0x3c, 0x00, 0x3c], &[2, 4]), None);
        assert_eq!(width(|i| f64::from(i).to_ne_bytes()), Some(8));
        assert_eq!(float_width(&0x4010_0000_3f80_0000_u64.to_ne_bytes(), &[8]), Some(8));
    }
}
