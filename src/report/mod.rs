//! Results as text, JSON, CSV and HTML. It reads them, and decides nothing.

pub(crate) mod export;
pub(crate) mod findings;
pub(crate) mod folder;
pub(crate) mod json;
mod kernels;
mod page;
mod shortfall;
pub(crate) mod terminal;
mod trials;

use std::path::Path;
use std::time::Duration;

use crate::artifact::{Blob, run_folder};
use crate::search::Failures;
use crate::stats::Comparison;
use crate::text::{count, excerpt, list, shell_line};
pub(crate) use kernels::describe_guard;

/// Rows of a label and its text. A text of several lines stays in its column.
#[derive(Default)]
struct Table(String);

impl Table {
    fn row(&mut self, label: &str, text: impl ToString) {
        for (index, line) in text.to_string().lines().enumerate() {
            self.0 += &format!("  {:<10}{line}\n", if index == 0 { label } else { "" });
        }
    }

    fn rows(&mut self, label: &str, lines: impl IntoIterator<Item = impl ToString>) {
        self.row(label, Vec::from_iter(lines.into_iter().map(|line| line.to_string())).join("\n"));
    }

    /// What any search has to show. `end` follows its size.
    fn search(&mut self, trials: usize, time: Duration, end: &str, failures: &[Failures], run_dir: &Path) {
        self.row("search", format!("{} in {:.0} s{end}", count(trials, "candidate"), time.as_secs_f64()));
        self.rows("invalid", failures);
        self.rows(
            "report",
            (trials > 0 || run_folder::holds_run(run_dir))
                .then(|| run_dir.join(run_folder::PAGE).display().to_string()),
        );
    }
}

fn speedup(comparison: &Comparison) -> String {
    let interval = comparison.interval().map(|[low, high]| format!(", 95% interval {low:.3} to {high:.3}"));
    let (before, after) = (comparison.baseline_ms.len(), comparison.challenger_ms.len());
    let runs = if comparison.is_paired() {
        count(before, "interleaved pair") + " of runs"
    } else {
        count(before + after, "run")
    };
    format!("{:.3}x{}, from {runs}", comparison.speedup(), interval.unwrap_or_default())
}

/// A blob in words: its controls and what they were tuned for, and its winners.
pub(crate) fn describe_blob(blob: &Blob) -> String {
    let parts = blob
        .each_gpu()
        .map(|it| describe_controls(&it))
        .chain(blob.winners().iter().map(kernels::describe_winner));
    Vec::from_iter(parts).join("\n")
}

fn describe_controls(blob: &Blob) -> String {
    let mut table = Table::default();
    if let Some(origin) = blob.origin() {
        let mut row = |label, text: String| table.row(label, excerpt(&text));
        let goal = if origin.is_timed() { "time".into() } else { format!("{} (untimed)", origin.objective) };
        row("goal", goal);
        row("compiler", format!("nvcc {}", origin.compiler));
        row("arch", origin.arch.to_string());
        row("GPU", origin.gpu.clone().unwrap_or("none".into()));
        row("driver", origin.driver.clone().unwrap_or_default());
        row("source", list(origin.files.iter().map(|file| format!("{} ({:.12})", file.path, file.blake3))));
        row("options", shell_line(&origin.nvcc_options));
        origin.workloads().for_each(|arguments| row("arguments", shell_line(arguments)));
    }
    let origin = if table.0.is_empty() { String::new() } else { format!("Tuned for\n{}", table.0) };
    format!("Controls\n  {}\n{origin}", blob.to_string().replace('\n', "\n  "))
}
