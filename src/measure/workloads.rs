//! The sets of arguments that a program is tuned for: for their geometric mean, with none made slower.

use crate::search::{Failure, Invalid};
use crate::stats::{Comparison, geometric_mean, median, noise};
use crate::text::shell_line;

/// In the search, a workload counts as slowed beyond this many times the noise of a run, or else this share.
const NOISES: f64 = 3.0;
const LEAST_SLOWDOWN: f64 = 0.01;

/// One set of arguments, and how the baseline does with it.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Workload {
    pub arguments: Vec<String>,
    /// One step of the last digit of its time.
    pub step_ms: f64,
    pub times_ms: Vec<f64>,
}

/// How a workload is named in a message.
pub(crate) fn name(arguments: &[String]) -> String {
    if arguments.is_empty() { "with no arguments".into() } else { format!("with {}", shell_line(arguments)) }
}

/// Names the workload in a failure, if there are others among `all`.
pub(crate) fn blame(failure: Failure, arguments: &[String], all: usize) -> Failure {
    match failure {
        Failure::Invalid(invalid) if all > 1 => invalid.at(&name(arguments)).into(),
        other => other,
    }
}

/// The geometric mean of one time for each workload. If one of them is slowed, the score is that slowdown
/// of the baseline's mean, however much the others gain.
pub(crate) fn score(workloads: &[Workload], times_ms: &[f64]) -> f64 {
    let usual: Vec<f64> = workloads.iter().map(|workload| median(&workload.times_ms)).collect();
    let slowed = workloads.iter().zip(&usual).zip(times_ms).filter_map(|((workload, own), time)| {
        let allowed = 1.0 + LEAST_SLOWDOWN.max(NOISES * noise([&workload.times_ms[..]]));
        (time / own > allowed).then(|| time * (geometric_mean(&usual) / own))
    });
    slowed.reduce(f64::max).unwrap_or_else(|| geometric_mean(times_ms))
}

/// Fails if the confirmation shows any workload to be slower.
pub(crate) fn check(workloads: &[Workload], comparison: &Comparison) -> Result<(), Invalid> {
    let slower = workloads.iter().zip(&comparison.parts).find(|(_, part)| part.proves_loss());
    slower.map_or(Ok(()), |(workload, part)| {
        let loss = 100.0 * (part.speedup().recip() - 1.0);
        Err(Invalid::NoScore(format!("it is {loss:.1}% slower {}", name(&workload.arguments))))
    })
}
