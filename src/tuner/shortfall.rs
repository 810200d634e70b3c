//! The figures on which a run decided that it had found no gain.

use serde::Serialize;

use crate::stats::Comparison;

/// The step at which the closest candidate dropped out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// No candidate with new code came near enough to the baseline to be run again.
    Search,
    /// Each that did failed when it was.
    Race,
    /// The leader was no slower with none of its controls.
    Pruning,
    /// The winner's interval did not show a gain.
    Confirmation,
}

#[derive(Clone, Debug)]
pub(crate) struct Shortfall {
    pub stage: Stage,
    pub baseline_ms: f64,
    /// None if no candidate had new code that worked.
    pub closest_ms: Option<f64>,
    /// Only a confirmation has one.
    pub comparison: Option<Comparison>,
    /// Whether each time is a total over the launches of one run.
    pub is_total: bool,
}

impl Shortfall {
    pub(super) fn of(comparison: Comparison, is_total: bool) -> Self {
        Self {
            stage: Stage::Confirmation,
            baseline_ms: comparison.baseline(),
            closest_ms: Some(comparison.challenger()),
            comparison: Some(comparison),
            is_total,
        }
    }
}
