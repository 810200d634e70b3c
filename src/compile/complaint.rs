//! What a compiler that failed has to say.

use crate::search::Invalid;
use crate::sys::process::{End, Output};
use crate::text::{excerpt, regex};

/// The compiler's own message, from its first error on.
pub(crate) fn complaint(output: &Output) -> String {
    const MOST_LINES: usize = 20;
    let text = output.text();
    let is_news = |line: &&str| {
        !line.trim().is_empty() && !regex!(r"^ptxas info|bytes stack frame|^Error: Payload").is_match(line)
    };
    let lines: Vec<&str> = text.lines().filter(is_news).collect();
    let error = regex!(
        r"(?i)\b(?:error|fatal)\b[^:]*:|undefined reference|multiple definition|cannot find|not supported"
    );
    let first = lines.iter().position(|line| error.is_match(line));
    let first = first.unwrap_or(lines.len().saturating_sub(MOST_LINES));
    let shown: Vec<String> = lines.into_iter().skip(first).take(MOST_LINES).map(excerpt).collect();
    if shown.is_empty() { format!("it {}", output.end) } else { shown.join("\n") }
}

pub(crate) fn failed_build(output: &Output) -> Invalid {
    match output.end {
        End::TimedOut(_) => Invalid::BuildTimeout(format!("the compiler {}", output.end)),
        _ => Invalid::Build(complaint(output)),
    }
}

/// Whether the linker found no `main`.
pub(crate) fn lacks_main(complaint: &str) -> bool {
    complaint.contains("undefined reference to `main'")
}

/// Whether ptxas was asked for an architecture that the PTX does not allow.
pub(crate) fn has_other_target(complaint: &str) -> bool {
    complaint.contains(".target")
}
