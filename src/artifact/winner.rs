//! The winners in a blob: for each kernel and GPU, code that takes its place at some of its launches.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::controls::Control;
use crate::error::{Error, Result};
use crate::ptx::{DistinctPointers, Fact};
use crate::target::Arch;
use crate::text::regex;

/// The grid, the block, and the bytes of dynamic shared memory.
pub(crate) type Shape = [u64; 7];

/// A field that is not known here could be a condition for running its code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Winner {
    /// The name of its instance.
    pub kernel: String,
    /// The hash of the code that it takes the place of.
    pub original: String,
    pub gpu: String,
    pub arch: Arch,
    pub guard: Guard,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
    /// Those of arguments that the agent checks though the code does too, since no launch has been seen to fail them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<Fact>,
    pub controls: Vec<Control>,
    /// What each of those does, in words.
    pub changes: Vec<String>,
    pub date: String,
    /// How its outputs were compared with the original's, in words. With none, nothing vouches for them.
    pub verification: Option<String>,
    pub measured: Vec<Measured>,
    /// The text form has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

/// The launches that a winner serves. A kernel's winner for only some shapes comes before its winner for the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Guard {
    OnlyShapes(Vec<Shape>),
    AllShapesBut(Vec<Shape>),
}

/// What the agent has to do for code that is right only at some launches of one shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variant {
    /// It checks these of the arguments.
    pub facts: Vec<Fact>,
    #[serde(default, skip_serializing_if = "DistinctPointers::is_empty")]
    pub distinct: DistinctPointers,
    /// It launches the code with this shape.
    pub launch: Shape,
    /// What was done beyond the controls, in words.
    pub changes: Vec<String>,
}

/// How a winner did at the launches of one shape, or with none, of many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub shape: Option<Shape>,
    /// Of the time of all kernels.
    pub share: f64,
    /// Of one launch, before and after.
    pub launch_ms: Option<[f64; 2]>,
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// In the program. Both are 0 if only a capture was at hand.
    pub launches: usize,
    pub verified_launches: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Code {
    /// The kernel's mangled name in the cubin.
    pub entry: String,
    pub variables: Vec<SharedVariable>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub cubin: Vec<u8>,
}

/// A variable of the original's that a winner uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SharedVariable {
    pub name: String,
    pub size: u64,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sharing {
    /// The winner is given its address.
    Address,
    /// It is copied to the winner's own before each launch.
    Copy,
    /// It is copied back too. That holds only while nothing else runs, so no such code is stored.
    CopyBack,
}

pub(crate) fn to_base64<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&STANDARD.encode(bytes))
}

pub(crate) fn from_base64<'d, D: Deserializer<'d>>(from: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl Guard {
    pub fn admits(&self, shape: &Shape) -> bool {
        match self {
            Self::OnlyShapes(shapes) => shapes.contains(shape),
            Self::AllShapesBut(shapes) => !shapes.contains(shape),
        }
    }

    pub fn is_general(&self) -> bool {
        matches!(self, Self::AllShapesBut(_))
    }
}

impl Code {
    pub fn has(&self, sharing: Sharing) -> bool {
        self.variables.iter().any(|variable| variable.sharing == sharing)
    }
}

impl Winner {
    /// The kernel's name in the source.
    pub fn name(&self) -> &str {
        self.kernel.rsplit_once('@').map_or(&self.kernel, |(name, _)| name)
    }

    /// All that it changes, in words.
    pub fn all_changes(&self) -> impl Iterator<Item = &String> {
        self.changes.iter().chain(self.variant.iter().flat_map(|variant| &variant.changes))
    }

    /// Those that the agent checks before each launch.
    pub fn checked_facts(&self) -> &[Fact] {
        self.variant.as_ref().map_or(&self.facts, |variant| &variant.facts)
    }

    pub fn is_for_same_kernel(&self, other: &Self) -> bool {
        (&self.kernel, &self.original, &self.gpu) == (&other.kernel, &other.original, &other.gpu)
    }

    /// Its names go into the agent's orders.
    pub(super) fn check(&self) -> Result<()> {
        self.controls.iter().try_for_each(Control::check)?;
        let Some(code) = &self.code else { return Ok(()) };
        let mut names = code.variables.iter().map(|variable| &variable.name).chain([&code.entry]);
        let is_sound =
            names.all(|name| name.len() < 1 << 15 && regex!(r"^[A-Za-z_$][\w$.]*$").is_match(name));
        let fits_guard = |variant: &Variant| {
            matches!(&self.guard, Guard::OnlyShapes(shapes) if shapes.len() == 1)
                && variant.distinct.are_few()
        };
        if is_sound
            && self.variant.iter().all(fits_guard)
            && self.checked_facts().iter().all(Fact::is_of_argument)
            && code.cubin.starts_with(b"\x7fELF")
            && !code.has(Sharing::CopyBack)
        {
            return Ok(());
        }
        Err(Error::input("the blob has a winner whose code is not as warptune writes it"))
    }

    /// What is left of it once `later` winners have taken the shapes that they were measured at.
    pub(super) fn beside(mut self, later: &[Self]) -> Option<Self> {
        let rivals = Vec::from_iter(later.iter().filter(|other| other.is_for_same_kernel(&self)));
        let is_taken = |shape: Option<Shape>| {
            let takes = |it: &&Self| it.measured.iter().any(|own| own.shape == shape || own.shape.is_none());
            let spares =
                |it: &&Self| shape.is_some_and(|shape| it.guard.is_general() && !it.guard.admits(&shape));
            rivals.iter().any(|it| takes(it) || spares(it))
        };
        self.measured.retain(|own| !is_taken(own.shape));
        if self.guard.is_general() && !rivals.iter().any(|it| it.guard.is_general()) {
            return Some(self);
        }
        self.measured.retain(|own| own.shape.is_some());
        // Several workloads may have had one shape.
        let shapes = IndexSet::<Shape>::from_iter(self.measured.iter().filter_map(|own| own.shape));
        let guard = Guard::OnlyShapes(shapes.into_iter().collect());
        (!self.measured.is_empty()).then_some(Self { guard, ..self })
    }
}
