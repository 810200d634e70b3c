//! The last runs of a program, with a winner in it, for its own verdict and its own timer.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Rules, Sample, failed_again, workloads};
use crate::search::{Attempt, Failure};
use crate::stats::{Comparison, Side};
use crate::sys::process::Output;
use crate::text::{excerpt, regex};

/// The winner's run lies between the baseline's, which cancels a steady drift. A disturbed run is slower, so one of the
/// baseline's widens the interval, and the winner's makes no gain look larger.
const WITH_TIMER: &[Side] = &[Side::Baseline, Side::Challenger, Side::Baseline];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FewRuns {
    /// By the time that the program prints, if it does.
    pub comparison: Option<Comparison>,
    /// The standard output of each workload, with the winner.
    pub printed: Vec<String>,
}

impl FewRuns {
    /// `run` makes one, with a workload's arguments. A program that prints no time is run only with the winner.
    pub fn make(
        workloads: &[(Vec<String>, Rules)],
        mut run: impl FnMut(Side, &[String]) -> Attempt<Output>,
    ) -> Attempt<Self> {
        let has_timer = workloads.iter().all(|(_, rules)| rules.has_timer());
        let (mut times, mut steps_ms, mut printed) = ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for &side in if has_timer { WITH_TIMER } else { &[Side::Challenger] } {
            let judged = |(arguments, rules): &(Vec<String>, Rules)| {
                let (_marks, output) = (rules.mark_files(), run(side, arguments)?);
                let sample = rules.judge(&output, (!rules.has_timer()).then_some(1.0));
                let blame = |invalid| workloads::blame(Failure::Invalid(invalid), arguments, workloads.len());
                let sample = sample
                    .map_err(blame)
                    .map_err(|it| if side == Side::Baseline { it.fatal(failed_again).into() } else { it })?;
                Ok((sample, output.stdout))
            };
            let (samples, outputs): (Vec<Sample>, _) =
                workloads.iter().map(judged).collect::<Attempt<_>>()?;
            if side == Side::Challenger {
                printed = outputs;
            }
            steps_ms = samples.iter().map(|sample| sample.step_ms).collect();
            times[side as usize].push(samples.iter().map(|sample| sample.ms).collect());
        }
        Ok(Self {
            comparison: has_timer.then(|| Comparison::of_runs(&times[0], &times[1], &steps_ms)),
            printed,
        })
    }
}

/// A line that two `usual` runs printed and that is not there `now`, unless it may be about speed.
pub(crate) fn lost_line([first, again]: &[String; 2], now: &str) -> Option<String> {
    let [again, now] = [again, now].map(|text| text.lines().collect::<HashSet<_>>());
    let about_speed = regex!(r"(?i)time|speed|flop|/s\b|[0-9]\W*[nuµm]?s(?:ec\w*)?\b");
    let is_lost = |line: &&str| again.contains(line) && !now.contains(line);
    first.lines().filter(is_lost).find(|line| !about_speed.is_match(line)).map(excerpt)
}
