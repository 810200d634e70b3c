//! An outcome, for people.

use super::{Table, kernels, speedup};
use crate::compile::Figures;
use crate::controls::Control;
use crate::measure::in_place::InPlaceSummary;
use crate::measure::workloads;
use crate::pipeline::{Outcome, Timing, TradeOff, Verdict};
use crate::stats::Comparison;
use crate::text::{count, excerpt, list, shell_line, significant};

pub(crate) fn render(outcome: &Outcome) -> String {
    let mut table = Table::default();
    let measures = |ms: Option<f64>, figures: Figures| match (ms, figures.code_bytes) {
        (Some(ms), 0) => format!("{} ms", significant(ms)),
        (Some(ms), _) => format!("{} ms   ({figures})", significant(ms)),
        (None, _) => figures.to_string(),
    };
    table.row("baseline", measures(outcome.baseline_ms(), outcome.baseline_figures));
    if let Some(figures) = outcome.best_figures.filter(|_| outcome.verdict != Verdict::NoGain) {
        let label = if outcome.search.is_some() { "best" } else { "with blob" };
        table.row(label, measures(outcome.best_ms(), figures));
    }
    match (&outcome.shortfall, &outcome.timing) {
        (Some(shortfall), _) => table.row("closest", super::shortfall::describe(shortfall)),
        (None, Timing::Compared(comparison)) => table.row("speedup", speedup(comparison)),
        _ => {}
    }
    table.rows("energy", outcome.energy.iter().map(energy));
    if let Timing::Compared(comparison) = &outcome.timing {
        let describe = |(arguments, part): (&[String], &Comparison)| {
            let [before, after] = [part.baseline(), part.challenger()].map(significant);
            format!("{}: {before} ms to {after} ms, {}", workloads::name(arguments), speedup(part))
        };
        table.rows("each", outcome.origin.workloads().zip(&comparison.parts).map(describe));
    }
    let captured = outcome.in_place.as_ref().filter(|summary| summary.is_of_capture);
    // A job has one launch, and no list of kernels.
    if let Some(summary) = captured {
        let share: f64 =
            summary.kernels.iter().filter(|kernel| kernel.tuned).map(|kernel| kernel.share).sum();
        let part = format!(
            "the tuned ones took {:.0}% of the GPU's time, and the program itself was not timed",
            100.0 * share
        );
        table.rows("timer", ["the total of the main kernels' times, replayed alone".into(), part]);
    } else if outcome.times_kernels
        && outcome.in_place.as_ref().is_none_or(|summary| !summary.kernels.is_empty())
    {
        let unresolved = outcome.in_place.iter().flat_map(|it| &it.unresolved).map(|program| {
            format!(
                "a few runs cannot resolve the gain by the program's own timer, which gave {}",
                speedup(program)
            )
        });
        let is_partial =
            outcome.in_place.as_ref().is_some_and(|it| it.is_of_some_shapes && !it.rows.is_empty());
        let part = if is_partial { ", at the shapes that --shape names" } else { "" };
        table.rows(
            "timer",
            [format!("the total of the kernels' times in one run{part}")].into_iter().chain(unresolved),
        );
    }
    outcome.in_place.iter().for_each(|summary| in_place(&mut table, summary));
    let rows = outcome.in_place.as_ref().map_or(&[][..], |summary| &summary.rows);
    // The rows leave out a macro that changes no kernel.
    if outcome.best_figures.is_some()
        && (rows.is_empty() || outcome.blob.controls().iter().any(Control::is_parameter))
    {
        table.row("controls", &outcome.blob);
    }
    table.rows("front", outcome.front.iter().map(|entry| trade_off(entry, outcome)));
    if let Some(search) = &outcome.search {
        let end = format!(": {}, seed {}", count(search.distinct, "new program"), search.seed);
        table.search(search.trials, search.duration, &end, &search.failures, &search.run_dir);
        outcome.config_path().inspect(|path| table.row("saved", path.display()));
        let is_build = !search.build_command.is_empty();
        table.0.extend(
            (!rows.is_empty())
                .then(|| format!("\n{}", kernels::table(rows, outcome.blob.slowdowns(), is_build))),
        );
        let has_no_other_way = search.exec_command.is_empty()
            && outcome.origin.is_of_capture()
            && outcome.blob.controls().iter().any(|control| !control.is_choice())
            && outcome.verdict == Verdict::Improved;
        let start = outcome
            .config_path()
            .filter(|_| has_no_other_way)
            .map(|path| shell_line(["tune", "build", "--apply-controls", &path.to_string_lossy(), "--"]));
        let with_exec = format!(
            "To swap it into the program as written, for kernels that are {:.3}x faster",
            outcome.exec_speedup().unwrap_or(1.0)
        );
        table.0 += "\n";
        for (aim, command) in [
            ("To check it again", &search.replay_command),
            ("To build with it", &search.build_command),
            ("To run it with its choices", &search.run_command),
            ("To build without tune", &search.export_command),
            (
                "To build with it, put this before the command that compiles the kernels",
                &start.unwrap_or_default(),
            ),
            (if is_build { &*with_exec } else { "To use it" }, &search.exec_command),
        ] {
            table.0.extend((!command.is_empty()).then(|| format!("{aim}:\n  {command}\n")));
        }
    }
    let unverified = if outcome.is_checked || !outcome.origin.is_timed() {
        ""
    } else if outcome.in_place.is_some() || outcome.verdict == Verdict::Interrupted {
        " (unverified)"
    } else {
        " (unverified: no result was checked)"
    };
    format!("{}{unverified}\n{}", headline(outcome), table.0)
}

fn trade_off(entry: &TradeOff, outcome: &Outcome) -> String {
    let (is_timed, mut line) = (outcome.origin.is_timed(), String::new());
    if is_timed {
        line += &format!("{} ms", significant(entry.scores[0]));
        if let Some(comparison) = &entry.comparison
            && let Some([low, high]) = comparison.interval()
        {
            line += &format!(", {:.3}x ({low:.3} to {high:.3})", comparison.speedup());
        }
        line.extend(entry.energy.iter().map(|it| format!("; {}", energy(it))));
        line += if entry.is_checked { ", " } else { ", unverified, " };
    }
    let file = entry.path.file_name().unwrap_or_default().to_string_lossy();
    let remark = if entry.blob.controls().is_empty() { " (as written)" } else { "" };
    format!("{file}: {line}{}{remark}", entry.figures)
}

fn energy(comparison: &Comparison) -> String {
    let [before, after] =
        [comparison.baseline(), comparison.challenger()].map(|joules| significant(1e3 * joules));
    let [low, high] = comparison.interval().unwrap_or([f64::NAN; 2]);
    format!("{before} mJ to {after} mJ, {:.3}x less ({low:.3} to {high:.3})", comparison.speedup())
}

fn in_place(table: &mut Table, summary: &InPlaceSummary) {
    if let Some(comparison) = summary.comparison.as_ref().filter(|_| !summary.is_total) {
        let [before, after] = [comparison.baseline(), comparison.challenger()].map(significant);
        let times = format!("{before} ms to {after} ms in one run of the program");
        table.rows("kernels", [speedup(comparison), times]);
    }
    let how = summary.tolerances.describe();
    let outputs = match summary.unverified.as_deref() {
        _ if summary.against == "nothing" => "not compared".into(),
        Some([]) => format!("compared with {}, {how}", summary.against),
        Some(kernels) => format!("not fully compared for {}; otherwise {how}", list(kernels)),
        None => "only the program's own check, if it has one, vouches for them".into(),
    };
    let unlaunched = format!(
        "changed too, but never launched and so not compared: {}",
        excerpt(&list(&summary.unlaunched))
    );
    table
        .rows("outputs", [outputs].into_iter().chain((!summary.unlaunched.is_empty()).then_some(unlaunched)));
}

fn headline(outcome: &Outcome) -> String {
    match (outcome.verdict, &outcome.energy) {
        (Verdict::Improved, Some(energy)) => {
            return format!(
                "Improved: the tuned kernels take {:.3}x less energy than the baseline's",
                energy.speedup()
            );
        }
        (_, Some(_)) => {
            return "No gain: no candidate was proved to take less energy than the baseline".into();
        }
        _ => {}
    }
    match (outcome.verdict, &outcome.timing) {
        (Verdict::Improved, Timing::Compared(comparison)) => {
            let is_partial = outcome.in_place.as_ref().is_some_and(|summary| summary.unresolved.is_some());
            format!(
                "Improved: {}{:.3}x faster than the baseline",
                if is_partial { "the kernels are " } else { "" },
                comparison.speedup()
            )
        }
        (Verdict::NoGain, _) if outcome.exec_speedup().is_some() => format!(
            "No gain in a build, but under tune exec the kernels are {:.3}x faster",
            outcome.exec_speedup().unwrap_or(1.0)
        ),
        (Verdict::Improved | Verdict::NoGain, _) => {
            "No gain: no candidate was proved faster than the baseline".into()
        }
        (Verdict::Untimed, _) => {
            "Untimed: these are the compiler's figures; nothing was run, and no result was checked".into()
        }
        (Verdict::Interrupted, _) => "Interrupted: the best so far is unconfirmed".into(),
        (Verdict::Measured, Timing::Baseline(times)) => {
            format!("Measured: the baseline, in {}", count(times.len(), "run"))
        }
        (Verdict::Measured, _) => "Measured: the blob against the baseline".into(),
    }
}
