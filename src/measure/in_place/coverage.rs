//! How far the comparisons in place vouch for a program's kernels.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::tolerance::Tolerances;
use super::{Bandwidth, VerificationCoverage};
use crate::artifact::{Guard, Measured, Shape, Variant};
use crate::capture::KernelShare;
use crate::compile::KernelId;
use crate::ptx::{Fact, kernel_name};
use crate::stats::Comparison;
use crate::text::list;

/// What a run that could time in place knows of the kernels.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct InPlaceSummary {
    pub kernels: Vec<KernelShare>,
    /// The kernels' time in one run of the program, with the winner and without.
    pub comparison: Option<Comparison>,
    /// The kernels for which comparison in place cannot vouch. None if it vouches for nothing, as when macros changed the program.
    pub unverified: Option<Vec<String>>,
    /// The kernels whose code has changed, though the program never launched them. Nothing vouches for those.
    pub unlaunched: Vec<String>,
    pub tolerances: Tolerances,
    /// What outputs were compared with, in words.
    pub against: String,
    /// Whether the times are of replayed launches alone, with no run of the program.
    pub is_of_capture: bool,
    /// Whether they are totals of all kernels, whatever the program prints.
    pub is_total: bool,
    /// By the program's own timer, in a few runs, if that could not show the gain.
    pub unresolved: Option<Comparison>,
    /// That of the kernels with the winners that the agent swaps in, if there are any.
    pub swapped: Option<Comparison>,
    pub rows: Vec<KernelRow>,
    /// For the baseline at each replayed launch that has an estimate, with its kernel's name and its shape.
    pub bandwidths: Vec<(String, Shape, Bandwidth)>,
    /// Whether the user has picked the shapes that the kernels' times are of.
    pub is_of_some_shapes: bool,
}

/// What a winner came to for one kernel, at one shape or at many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KernelRow {
    pub name: String,
    pub measured: Measured,
    pub guard: Guard,
    /// What its second body assumes, if it has one.
    pub facts: Vec<Fact>,
    /// Whether only the agent applies it, and a build does not.
    pub needs_exec: bool,
    pub variant: Option<Variant>,
    /// The name of each control, and what it does.
    pub changes: Vec<(String, String)>,
    /// As [`Checked`](super::Checked) and [`ChangedKernel`](super::ChangedKernel) have them.
    pub in_graphs: usize,
    pub blind: usize,
    pub skipped: BTreeMap<String, usize>,
    pub resources: Option<[Resources; 2]>,
    pub instructions: [usize; 2],
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Resources {
    pub registers: u64,
    /// The share of an SM's threads that its blocks can fill.
    pub occupancy: f64,
}

impl InPlaceSummary {
    pub fn is_verified(&self) -> bool {
        self.unverified.as_ref().is_some_and(Vec::is_empty) && self.unlaunched.is_empty()
    }
}

/// What the comparisons at some launches add up to, kernel by kernel.
#[derive(Clone, Default)]
pub(crate) struct Coverage(pub IndexMap<KernelId, Vec<VerificationCoverage>>);

impl Coverage {
    fn kernels(&self, has: impl Fn(&[VerificationCoverage]) -> bool) -> Vec<String> {
        names(self.0.iter().filter(|(_, all)| has(all)).map(|(kernel, _)| kernel))
    }

    pub fn summary(&self, kernels: &[KernelShare]) -> InPlaceSummary {
        InPlaceSummary {
            kernels: kernels.into(),
            unverified: Some(names(self.unverified())),
            tolerances: self.tolerances(),
            against: "the baseline's at sample launches".into(),
            ..InPlaceSummary::default()
        }
    }

    /// The kernels for which it cannot vouch.
    pub fn unverified(&self) -> impl Iterator<Item = &KernelId> {
        self.0.iter().filter(|(_, all)| is_blind(all) || has_gaps(all)).map(|(kernel, _)| kernel)
    }

    fn tolerances(&self) -> Tolerances {
        Tolerances::loosest(self.0.values().flatten().flat_map(|checked| checked.tolerances.each()))
    }

    /// A warning for the kernels that are not compared bit for bit, though the user did not ask for that.
    pub fn caveats(&self, has_verdict: bool) -> Vec<String> {
        let instead =
            if has_verdict { "only the program's own check vouches for it" } else { "it is unverified" };
        let is_tolerated = |one: &VerificationCoverage| one.is_unsteady && one.tolerances.overall().is_some();
        let tolerated = self.kernels(|all| all.iter().any(is_tolerated) && !has_gaps(all));
        let (with_gaps, blind) = (self.kernels(has_gaps), self.kernels(is_blind));
        let compared = format!("its floats are compared within {}", self.tolerances());
        let caveats = [
            (tolerated, "can differ from launch to launch", compared.as_str()),
            (with_gaps, "differs from launch to launch by more than a tolerance covers", instead),
            (blind, "is the same before and after a launch, and cannot be poisoned", instead),
        ];
        let held = caveats.into_iter().filter(|(kernels, ..)| !kernels.is_empty());
        held.map(|(kernels, fact, so)| format!("the output of {} {fact}, so {so}", list(kernels))).collect()
    }
}

/// Each name once, since a template's instances have the same.
pub(crate) fn names<'a>(kernels: impl IntoIterator<Item = &'a KernelId>) -> Vec<String> {
    IndexSet::<String>::from_iter(kernels.into_iter().map(|id| kernel_name(&id.mangled)))
        .into_iter()
        .collect()
}

fn is_blind(launches: &[VerificationCoverage]) -> bool {
    launches.iter().all(|one| one.is_blind)
}

fn has_gaps(launches: &[VerificationCoverage]) -> bool {
    launches.iter().any(|one| one.has_gaps)
}
