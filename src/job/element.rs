//! The types that a kernel's arguments can have, and their bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::space::Value;

/// The type of a scalar argument, or of the elements of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is what its name says")]
pub enum DataType {
    #[serde(alias = "int8")]
    I8,
    #[serde(alias = "int16")]
    I16,
    #[serde(alias = "int32", alias = "int")]
    I32,
    #[serde(alias = "int64")]
    I64,
    #[serde(alias = "uint8", alias = "bool")]
    U8,
    #[serde(alias = "uint16")]
    U16,
    #[serde(alias = "uint32", alias = "unsigned")]
    U32,
    #[serde(alias = "uint64")]
    U64,
    #[serde(alias = "float16", alias = "half")]
    F16,
    #[serde(alias = "bfloat16")]
    Bf16,
    #[serde(alias = "float32", alias = "float")]
    F32,
    #[serde(alias = "float64", alias = "double")]
    F64,
}

impl DataType {
    /// NumPy's letter for its kind, its size in bytes, and for a float, the bits of its fraction.
    const fn layout(self) -> (char, u64, u64) {
        match self {
            Self::I8 => ('i', 1, 0),
            Self::I16 => ('i', 2, 0),
            Self::I32 => ('i', 4, 0),
            Self::I64 => ('i', 8, 0),
            Self::U8 => ('u', 1, 0),
            Self::U16 => ('u', 2, 0),
            Self::U32 => ('u', 4, 0),
            Self::U64 => ('u', 8, 0),
            Self::F16 => ('f', 2, 10),
            Self::Bf16 => ('V', 2, 7),
            Self::F32 => ('f', 4, 23),
            Self::F64 => ('f', 8, 52),
        }
    }

    pub(crate) fn size(self) -> u64 {
        self.layout().1
    }

    /// Zero for an integer.
    pub(crate) fn fraction_bits(self) -> u64 {
        self.layout().2
    }

    /// Whether NumPy's type of this name, such as `f4`, holds these. It has no bfloat16 of its own.
    pub(super) fn is_stored_as(self, name: &str) -> bool {
        name == format!("{}{}", self.layout().0, self.size())
            || matches!((self, name), (Self::Bf16, "u2") | (Self::U8, "b1"))
    }

    /// `value` as a whole number that this type holds.
    pub(super) fn whole(self, value: &Value) -> Option<i64> {
        let exact = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2e15);
        let number =
            value.as_i64().or(value.as_bool().map(i64::from)).or(exact.map(|number| number as i64))?;
        let ((kind, size, _), wide) = (self.layout(), i128::from(number));
        let range =
            if kind == 'u' { 0..1 << (8 * size) } else { -(1 << (8 * size - 1))..1 << (8 * size - 1) };
        range.contains(&wide).then_some(number)
    }

    /// The bytes of `value`, in the low end of a word, unless it does not fit.
    pub(super) fn encode(self, value: &Value) -> Option<u64> {
        let number = value.as_f64();
        let (bits, is_finite) = match self {
            Self::F16 => number.map(half::f16::from_f64).map(|it| (it.to_bits().into(), it.is_finite()))?,
            Self::Bf16 => number.map(half::bf16::from_f64).map(|it| (it.to_bits().into(), it.is_finite()))?,
            Self::F32 => number.map(|it| it as f32).map(|it| (it.to_bits().into(), it.is_finite()))?,
            Self::F64 => (number?.to_bits(), true),
            _ => (self.whole(value)?.cast_unsigned(), true),
        };
        (is_finite || number.is_some_and(|number| !number.is_finite())).then_some(bits)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_encoded_only_if_it_fits() {
        assert_eq!(DataType::F32.encode(&2.into()), Some(0x4000_0000));
        assert_eq!(DataType::F16.encode(&1.5.into()), Some(0x3e00));
        assert_eq!(DataType::I8.encode(&(-128).into()).map(|bits| bits as u8), Some(0x80));
        assert_eq!(DataType::I32.encode(&1e6.into()), Some(1_000_000));
        for (kind, value) in [
            (DataType::I8, 128.into()),
            (DataType::U64, (-1).into()),
            (DataType::I32, 0.5.into()),
            (DataType::F16, Value::from(1e6)),
        ] {
            assert_eq!(kind.encode(&value), None, "{value} as {kind}");
        }
    }
}
