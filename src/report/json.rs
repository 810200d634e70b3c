//! An outcome, for programs. docs/formats.md defines each field.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::kernels::{row_json, share_json};
use crate::artifact::{Blob, Winner};
use crate::measure::in_place::InPlaceSummary;
use crate::pipeline::{Outcome, Timing, TradeOff};
use crate::search::Failures;
use crate::stats::Comparison;

pub(crate) fn outcome(outcome: &Outcome) -> Value {
    let search = outcome.search.as_ref();
    let failures = search.map_or(&[][..], |search| &search.failures);
    let command = |line: &str| (!line.is_empty()).then(|| line.to_owned());
    let comparison = match &outcome.timing {
        Timing::Compared(comparison) => compared(comparison),
        _ => Value::Null,
    };
    let timer = match &outcome.in_place {
        Some(summary) if summary.is_of_capture => "replay",
        _ if outcome.times_kernels => "kernels",
        _ => "program",
    };
    json!({
        "verdict": outcome.verdict(),
        "baseline": outcome.baseline_ms(),
        "best": outcome.best_ms(),
        "speedup": outcome.speedup(),
        "interval": outcome.interval(),
        "timer": outcome.origin.is_timed().then_some(timer),
        "kernel_speedup": outcome.kernel_speedup(),
        "exec_speedup": outcome.exec_speedup(),
        "kernels": Vec::from_iter(outcome.in_place.iter().flat_map(|it| &it.rows).map(row_json)),
        "verified": outcome.is_checked && outcome.origin.is_timed(),
        "params": outcome.blob().params(),
        "slowdowns": outcome.blob().slowdowns(),
        "config_path": outcome.config_path().map(Path::to_string_lossy),
        "earlier_config_path": search.and_then(|search| Some(search.earlier_config.as_ref()?.to_string_lossy())),
        "trials": search.map_or(0, |search| search.trials),
        "distinct": search.map_or(0, |search| search.distinct),
        "program_starts": search.and_then(|search| Some(search.program_starts?.0)),
        "program_seconds": search.and_then(|search| Some(search.program_starts?.1.as_secs_f64())),
        "build_seconds": search.map(|search| search.first_build.as_secs_f64()),
        "invalid": failures.iter().map(|group| group.count).sum::<usize>(),
        "invalid_by_cause": causes(failures),
        "search_seconds": search.map(|search| search.duration.as_secs_f64()),
        "setup_seconds": search.map(|search| search.setup.as_secs_f64()),
        "total_seconds": search.map(|search| search.total.as_secs_f64()),
        "warnings": search.map_or(&[][..], |search| &search.warnings),
        "commands": search.map(|search| json!({
            "tune": search.tune_command,
            "replay": command(&search.replay_command),
            "build": command(&search.build_command),
            "export": command(&search.export_command),
            "exec": command(&search.exec_command),
            "run": command(&search.run_command),
        })),
        "run_dir": search.map(|search| search.run_dir.to_string_lossy()),
        "figures": {"baseline": outcome.baseline_figures, "best": outcome.best_figures},
        "comparison": comparison,
        "energy": outcome.energy.as_ref().map(energy),
        "shortfall": outcome.shortfall.as_ref().map(super::shortfall::json),
        "in_place": outcome.in_place.as_ref().map(in_place),
        "front": outcome.front.iter().map(|trade_off| self::trade_off(trade_off, outcome)).collect::<Vec<_>>(),
        "conditions": outcome.origin,
    })
}

pub(super) fn causes(failures: &[Failures]) -> Map<String, Value> {
    let cause = |group: &Failures| json!(group.first.invalid())["cause"].as_str().map(str::to_owned);
    failures.iter().filter_map(|group| Some((cause(group)?, json!(group.count)))).collect()
}

fn trade_off(trade_off: &TradeOff, outcome: &Outcome) -> Value {
    json!({
        "params": trade_off.blob.params(),
        "scores": trade_off.scores,
        "figures": trade_off.figures,
        "comparison": trade_off.comparison.as_ref().map(compared),
        "energy": trade_off.energy.as_ref().map(energy),
        "verified": trade_off.is_checked && outcome.origin.is_timed(),
        "config_path": trade_off.path.to_string_lossy(),
    })
}

fn compared(comparison: &Comparison) -> Value {
    json!({
        "baseline_ms": comparison.baseline_ms,
        "challenger_ms": comparison.challenger_ms,
        "speedup": comparison.speedup(),
        "interval": comparison.interval(),
        "workloads": comparison.parts.iter().map(compared).collect::<Vec<_>>(),
    })
}

fn energy(comparison: &Comparison) -> Value {
    json!({
        "baseline": comparison.baseline(),
        "best": comparison.challenger(),
        "factor": comparison.speedup(),
        "interval": comparison.interval(),
        "baseline_joules": comparison.baseline_ms,
        "challenger_joules": comparison.challenger_ms,
    })
}

fn in_place(summary: &InPlaceSummary) -> Value {
    json!({
        "kernels": Vec::from_iter(summary.kernels.iter().map(|share| share_json(share, &summary.rows))),
        "comparison": summary.comparison.as_ref().map(compared),
        "unresolved": summary.unresolved.as_ref().map(compared),
        "swapped": summary.swapped.as_ref().map(compared),
        "unverified": summary.unverified,
        "unlaunched": summary.unlaunched,
        "tolerance": summary.tolerances.overall(),
        "tolerances": Map::from_iter(summary.tolerances.each().map(|(float, it)| (float.name().into(), json!(it)))),
        "compared_with": summary.against,
        "bandwidth": Vec::from_iter(summary.bandwidths.iter().map(|(name, shape, it)| {
            json!({"name": name, "shape": shape, "share": it.share, "may_be_cached": it.may_be_cached})
        })),
    })
}

pub(crate) fn blob(blob: &Blob) -> Value {
    let controls = |it: &Blob| json!({"params": it.params(), "controls": it.controls(), "slowdowns": it.slowdowns(), "tuned_for": it.origin()});
    let mut value = controls(blob);
    value["other_gpus"] = blob.each_gpu().skip(1).map(|it| controls(&it)).collect();
    value["winners"] =
        blob.winners().iter().map(|winner| json!(Winner { code: None, ..winner.clone() })).collect();
    value
}
