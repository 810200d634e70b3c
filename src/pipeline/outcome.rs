//! What a run found.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use crate::artifact::{Blob, Origin};

use crate::compile::Figures;
use crate::measure::in_place::InPlaceSummary;
use crate::search::Failures;
use crate::stats::{Comparison, typical};
use crate::worker::Baseline;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// A fresh measurement proved the winner faster than the baseline, or where energy alone is the goal, to take less of that.
    Improved,
    /// Nothing was proved faster, and the saved blob has no controls.
    NoGain,
    /// Only the compiler's figures were compared.
    Untimed,
    /// The run was cancelled, and its best so far is unconfirmed.
    Interrupted,
    /// A benchmark timed the program, and searched nothing.
    Measured,
}

/// The times behind a verdict.
#[derive(Clone, Debug)]
pub(crate) enum Timing {
    None,
    /// Runs of the baseline alone.
    Baseline(Vec<f64>),
    /// What the search saw, which is too good to be believed.
    Unconfirmed {
        baseline_ms: f64,
        best_ms: f64,
    },
    Compared(Comparison),
}

/// The result of [`Tuner::run`](crate::Tuner::run) or [`Tuner::benchmark`](crate::Tuner::benchmark).
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(crate) verdict: Verdict,
    pub(crate) timing: Timing,
    /// In joules, where energy alone was the goal. The verdict is then about that.
    pub(crate) energy: Option<Comparison>,
    pub(crate) shortfall: Option<Shortfall>,
    pub(crate) blob: Blob,
    pub(crate) origin: Origin,
    /// Whether something vouches for the result: the program's own check, or comparison in place.
    pub(crate) is_checked: bool,
    /// Whether the times are totals of kernels, and not what the program printed.
    pub(crate) times_kernels: bool,
    pub(crate) in_place: Option<InPlaceSummary>,
    pub(crate) baseline_figures: Figures,
    /// None in a benchmark of the baseline alone.
    pub(crate) best_figures: Option<Figures>,
    pub(crate) config_path: Option<PathBuf>,
    pub(crate) front: Vec<TradeOff>,
    /// None in a benchmark.
    pub(crate) search: Option<SearchSummary>,
}

#[derive(Clone, Debug)]
pub(crate) struct SearchSummary {
    pub trials: usize,
    /// How many different programs were measured without failing, the baseline aside.
    pub distinct: usize,
    /// How often the user's program was started, here and on the first worker, and how long it ran.
    pub program_starts: Option<(usize, Duration)>,
    pub first_build: Duration,
    pub failures: Vec<Failures>,
    pub duration: Duration,
    /// Before the first search, and of the whole run.
    pub setup: Duration,
    pub total: Duration,
    pub warnings: Vec<String>,
    pub tune_command: Option<String>,
    pub seed: u64,
    pub run_dir: PathBuf,
    /// Where the blob that the winner replaced is kept.
    pub earlier_config: Option<PathBuf>,
    pub replay_command: String,
    pub build_command: String,
    pub export_command: String,
    pub exec_command: String,
    pub run_command: String,
}

/// One program on the Pareto front of a run with several [goals](crate::Tuner::goals).
#[derive(Clone, Debug)]
pub struct TradeOff {
    pub(crate) blob: Blob,
    pub(crate) scores: Vec<f64>,
    pub(crate) figures: Figures,
    /// None for the baseline, and in an untimed run.
    pub(crate) comparison: Option<Comparison>,
    pub(crate) energy: Option<Comparison>,
    pub(crate) is_checked: bool,
    pub(crate) path: PathBuf,
}

impl TradeOff {
    /// The controls that give it.
    pub fn blob(&self) -> &Blob {
        &self.blob
    }

    /// Its time in milliseconds first, if that is a goal, and then its figure for each other goal. Energy is in joules.
    pub fn scores(&self) -> &[f64] {
        &self.scores
    }
}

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

/// The figures on which a run decided that it had found no gain.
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

impl Outcome {
    /// With no blob and no search.
    pub(super) fn new(verdict: Verdict, timing: Timing, origin: Origin, baseline: &Baseline) -> Self {
        Self {
            verdict,
            timing,
            energy: None,
            shortfall: None,
            blob: Blob::default(),
            origin,
            is_checked: baseline.has_verdict,
            times_kernels: baseline.whole.is_total,
            in_place: None,
            baseline_figures: baseline.whole.base.figures,
            best_figures: None,
            config_path: None,
            front: Vec::new(),
            search: None,
        }
    }

    /// How the run ended.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The baseline's time in milliseconds, if it was timed.
    pub fn baseline_ms(&self) -> Option<f64> {
        match &self.timing {
            Timing::None => None,
            Timing::Baseline(times) => Some(typical(times)),
            Timing::Unconfirmed { baseline_ms, .. } => Some(*baseline_ms),
            Timing::Compared(comparison) => Some(comparison.baseline()),
        }
    }

    /// The time in milliseconds with [`blob`](Self::blob). With no gain that is the baseline's.
    pub fn best_ms(&self) -> Option<f64> {
        match (self.verdict, &self.timing) {
            (Verdict::NoGain, _) => self.baseline_ms(),
            (_, Timing::Unconfirmed { best_ms, .. }) => Some(*best_ms),
            (_, Timing::Compared(comparison)) => Some(comparison.challenger()),
            _ => None,
        }
    }

    /// The baseline's time over the best time. An interrupted run has none.
    pub fn speedup(&self) -> Option<f64> {
        Some(self.baseline_ms()? / self.best_ms()?).filter(|_| self.verdict != Verdict::Interrupted)
    }

    /// The low and high ends of the speedup's 95% interval.
    pub fn interval(&self) -> Option<[f64; 2]> {
        match (self.verdict, &self.timing) {
            (Verdict::NoGain, _) => Some([1.0, 1.0]),
            (_, Timing::Compared(comparison)) => comparison.interval(),
            _ => None,
        }
    }

    /// The speedup of the kernels alone, if they were timed in place and the winner was saved.
    pub fn kernel_speedup(&self) -> Option<f64> {
        let comparison = self.in_place.as_ref()?.comparison.as_ref();
        comparison.filter(|_| self.verdict == Verdict::Improved).map(Comparison::speedup)
    }

    /// With the winners swapped in. For a command that is the speedup itself, and otherwise it is of all kernels.
    pub(crate) fn exec_speedup(&self) -> Option<f64> {
        let summary = self.in_place.as_ref()?;
        let kernels = summary.swapped.as_ref()?.speedup();
        if self.origin.is_of_capture() && !summary.is_of_capture { self.speedup() } else { Some(kernels) }
    }

    /// The blob that was saved or replayed.
    pub fn blob(&self) -> &Blob {
        &self.blob
    }

    /// With several goals, the trade-offs between them, the best in the first goal first. Otherwise empty.
    pub fn front(&self) -> &[TradeOff] {
        &self.front
    }

    /// The file that holds the blob.
    pub fn config_path(&self) -> Option<&Path> {
        self.config_path.as_deref()
    }
}
