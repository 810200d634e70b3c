//! Results as text, JSON, CSV and HTML. It reads them, and decides nothing.

pub(crate) mod export;
pub(crate) mod findings;
pub(crate) mod folder;
pub(crate) mod json;
mod page;
mod shortfall;
pub(crate) mod terminal;
mod trials;

use crate::artifact::Blob;
use crate::text::{excerpt, list, shell_line};

/// Rows of a label and its text. A text of several lines stays in its column.
#[derive(Default)]
struct Table(String);

impl Table {
    fn row(&mut self, label: &str, text: impl ToString) {
        for (index, line) in text.to_string().lines().enumerate() {
            self.0 += &format!("  {:<10}{line}\n", if index == 0 { label } else { "" });
        }
    }
}

/// A blob in words: its controls, and what they were tuned for.
pub(crate) fn describe_blob(blob: &Blob) -> String {
    let mut table = Table::default();
    if let Some(origin) = blob.origin() {
        let mut row = |label, text: String| table.row(label, excerpt(&text));
        row(
            "goal",
            if origin.is_timed() { "time".into() } else { format!("{} (untimed)", origin.objective) },
        );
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
