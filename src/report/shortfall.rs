//! Why a run found no gain, for people and for programs.

use serde_json::{Value, json};

use super::speedup;
use crate::pipeline::{Shortfall, Stage};
use crate::stats::Comparison;
use crate::text::significant;

pub(super) fn describe(shortfall: &Shortfall) -> String {
    let Some(closest) = shortfall.closest_ms else {
        return "every candidate that worked had the baseline's own code".into();
    };
    let [closest, baseline] = [closest, shortfall.baseline_ms].map(significant);
    let figures = match shortfall.stage {
        Stage::Search => {
            format!("the search's best took {closest} ms, far behind the baseline's {baseline} ms")
        }
        Stage::Race => format!(
            "the search's best took {closest} ms and the baseline {baseline} ms, but each finalist then failed a check"
        ),
        Stage::Pruning => format!(
            "run again in turns, the leader took {closest} ms and the baseline {baseline} ms: too close to tell apart"
        ),
        Stage::Confirmation => {
            format!("measured afresh, the closest took {closest} ms and the baseline {baseline} ms")
        }
    };
    let proof = shortfall.comparison.as_ref().map(speedup);
    let total = shortfall.is_total.then(|| "these are totals over the kernels' launches in one run".into());
    [figures].into_iter().chain(proof).chain(total).collect::<Vec<_>>().join("\n")
}

pub(super) fn json(shortfall: &Shortfall) -> Value {
    json!({
        "stage": shortfall.stage,
        "baseline": shortfall.baseline_ms,
        "closest": shortfall.closest_ms,
        "speedup": shortfall.closest_ms.map(|closest| shortfall.baseline_ms / closest),
        "interval": shortfall.comparison.as_ref().and_then(Comparison::interval),
        "is_total": shortfall.is_total,
        "reason": describe(shortfall),
    })
}
