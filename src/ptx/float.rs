//! The types of float that a kernel can compute with.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    pub const ALL: [Self; 4] = [Self::F16, Self::Bf16, Self::F32, Self::F64];

    /// As PTX spells it.
    pub fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64"][self as usize]
    }

    /// In bytes.
    pub fn size(self) -> u64 {
        [2, 2, 4, 8][self as usize]
    }

    pub fn fraction_bits(self) -> u64 {
        [10, 7, 23, 52][self as usize]
    }

    /// The one that a part of an opcode names, alone or in pairs.
    pub(super) fn named(part: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|float| float.name() == part.trim_end_matches("x2"))
    }
}
