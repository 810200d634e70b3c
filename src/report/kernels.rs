//! What was gained in each kernel and at each shape, for people and for programs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::artifact::{Guard, Measured, Winner};
use crate::capture::{KernelShare, describe_shape};
use crate::measure::in_place::KernelRow;
use crate::text::{count, excerpt, list, significant};

const HEADINGS: [&str; 6] =
    ["kernel", "share", "before", "after", "speedup (95% interval)", "launches verified"];

pub(crate) fn describe_guard(guard: &Guard) -> String {
    match guard {
        Guard::OnlyShapes(shapes) => format!("at {}", list(shapes.iter().map(describe_shape))),
        Guard::AllShapesBut(shapes) if shapes.is_empty() => "at any shape".into(),
        Guard::AllShapesBut(shapes) => {
            format!("at any shape but {}", list(shapes.iter().map(describe_shape)))
        }
    }
}

fn cells(name: &str, measured: &Measured) -> [String; 6] {
    let time = |ms: f64| {
        if ms < 1.0 { format!("{} us", significant(1e3 * ms)) } else { format!("{} ms", significant(ms)) }
    };
    let [before, after] = measured.launch_ms.map_or(["-", "-"].map(String::from), |both| both.map(time));
    let speedup = measured
        .speedup
        .zip(measured.interval)
        .map(|(it, [low, high])| format!("{it:.3}x ({low:.3} to {high:.3})"));
    let verified = if measured.launches == 0 {
        "as captured".into()
    } else {
        format!("{} of {}", measured.verified_launches, measured.launches)
    };
    let kernel = excerpt(name) + &measured.shape.as_ref().map_or(", at many shapes".into(), describe_shape);
    [
        kernel,
        format!("{:.1}%", 100.0 * measured.share),
        before,
        after,
        speedup.unwrap_or("not timed".into()),
        verified,
    ]
}

/// Each row has the lines that go under it.
fn laid_out(rows: Vec<([String; 6], Vec<String>)>) -> String {
    let all = Vec::from_iter([(HEADINGS.map(String::from), Vec::new())].into_iter().chain(rows));
    let width = |column: usize| all.iter().map(|(cells, _)| cells[column].chars().count()).max().unwrap_or(0);
    let lines = |(cells, remarks): &([String; 6], Vec<String>)| {
        let line: String =
            cells.iter().enumerate().map(|(column, cell)| format!("  {cell:<0$}", width(column))).collect();
        format!(
            "{}\n{}",
            line.trim_end(),
            remarks.iter().map(|remark| format!("      {}\n", excerpt(remark))).collect::<String>()
        )
    };
    all.iter().map(lines).collect()
}

/// `slowdowns` are those of the winning build's controls. Rows that only the agent gives are marked if there `is_build`.
pub(super) fn table(rows: &[KernelRow], slowdowns: &BTreeMap<String, f64>, is_build: bool) -> String {
    let row = |(place, row): (usize, &KernelRow)| {
        let change = |(name, words): &(String, String)| match slowdowns.get(name).filter(|_| !row.needs_exec)
        {
            Some(slowdown) => format!("{words}  [{:+.1}% time without it]", 100.0 * (slowdown - 1.0)),
            None => words.clone(),
        };
        let is_repeat = !row.changes.is_empty()
            && rows[..place].iter().any(|other| (&other.name, &other.changes) == (&row.name, &row.changes));
        let mut remarks = if is_repeat {
            vec!["with the same changes".into()]
        } else {
            Vec::from_iter(row.changes.iter().map(change))
        };
        remarks.extend(row.variant.iter().flat_map(|variant| variant.changes.clone()));
        remarks.extend((row.needs_exec && is_build).then(|| "only tune exec gives this".into()));
        remarks.extend((row.in_graphs > 0).then(|| {
            format!(
                "{} of graphs checked, with their nodes launched one by one",
                count(row.in_graphs, "launch")
            )
        }));
        remarks.extend((row.blind > 0).then(|| {
            format!("{} changed no memory, and so could not show a missing write", count(row.blind, "launch"))
        }));
        remarks.extend(
            row.skipped
                .iter()
                .map(|(why, launches)| format!("{} unproved, since {why}", count(*launches, "launch"))),
        );
        (cells(&row.name, &row.measured), remarks)
    };
    laid_out(rows.iter().enumerate().map(row).collect())
}

pub(super) fn describe_winner(winner: &Winner) -> String {
    let Winner { gpu, date, guard, verification, .. } = winner;
    let checked = verification.as_ref().map_or("unverified".into(), |how| format!("verified {how}"));
    let mut rows = Vec::from_iter(winner.measured.iter().map(|it| (cells(winner.name(), it), Vec::new())));
    // Others may have taken each shape that it was measured at.
    rows.extend(
        rows.is_empty().then(|| (["at other launches", "", "", "", "", ""].map(String::from), Vec::new())),
    );
    rows.last_mut().into_iter().for_each(|(_, remarks)| remarks.extend(winner.all_changes().cloned()));
    format!(
        "{}\n{}",
        excerpt(&format!(
            "Winner for {} on {gpu}, {}: tuned on {date}, {checked}",
            winner.name(),
            describe_guard(guard)
        )),
        laid_out(rows)
    )
}

/// The shapes that the agent looks for, and the facts that it or the code checks.
fn guard_json(row: &KernelRow) -> Value {
    let mut guard = json!(row.guard);
    guard["facts"] = json!(row.facts);
    if let Some(variant) = row.variant.as_ref().filter(|it| !it.distinct.is_empty()) {
        guard["distinct"] = json!(variant.distinct);
    }
    guard
}

pub(super) fn row_json(row: &KernelRow) -> Value {
    let KernelRow {
        name,
        measured,
        needs_exec,
        changes,
        variant,
        in_graphs,
        blind,
        skipped,
        resources,
        instructions,
        ..
    } = row;
    let both = |pair: Value| json!({"baseline": pair[0], "best": pair[1]});
    json!({
        "name": name,
        "shape": measured.shape,
        "label": cells(name, measured)[0],
        "share": measured.share,
        "launch_ms": measured.launch_ms.map(|it| both(json!(it))),
        "speedup": measured.speedup,
        "interval": measured.interval,
        "guard": guard_json(row),
        "needs_exec": needs_exec,
        "launches": measured.launches,
        "verified_launches": measured.verified_launches,
        "verified_in_graphs": in_graphs,
        "verified_with_no_change": blind,
        "unproved": skipped,
        "launched_as": variant.as_ref().map(|variant| variant.launch),
        "changes": Vec::from_iter(changes.iter().map(|(_, words)| words).chain(variant.iter().flat_map(|it| &it.changes))),
        "registers": resources.map(|all| both(json!(all.map(|it| it.registers)))),
        "occupancy": resources.map(|all| both(json!(all.map(|it| it.occupancy)))),
        "instructions": both(json!(instructions)),
    })
}

/// With what its rows add up to, less those that only the agent gives where another has their shape.
pub(super) fn share_json(share: &KernelShare, rows: &[KernelRow]) -> Value {
    let named = || rows.iter().filter(|row| row.name == share.name);
    let is_extra = |row: &KernelRow| {
        row.needs_exec && named().any(|it| !it.needs_exec && it.measured.shape == row.measured.shape)
    };
    let own = Vec::from_iter(named().filter(|row| !is_extra(row)));
    let saved: f64 =
        own.iter().map(|row| row.measured.share * (1.0 - row.measured.speedup.unwrap_or(1.0).recip())).sum();
    let whole = share.share.max(own.iter().map(|row| row.measured.share).sum());
    let mut value = json!(share);
    value["speedup"] = json!(own.first().map(|_| whole / (whole - saved)));
    value["guard"] = json!(own.first().map(|row| guard_json(row)));
    value["verified_launches"] = json!(own.iter().map(|row| row.measured.verified_launches).sum::<usize>());
    value
}
