//! What `tune search` found, for people and for programs.

use serde_json::{Value, json};

use super::{Table, json::causes, speedup};
use crate::command::Findings;
use crate::pipeline::Verdict;
use crate::search::{Direction, Failures, SearchResult, StopReason, Trial};
use crate::stats::Comparison;
use crate::text::{excerpt, list};

const MOST_OF_A_FRONT: usize = 20;

impl Findings {
    /// Only a confirmation can claim a gain.
    fn verdict(&self) -> Verdict {
        let index = |trial: Option<&Trial>| trial.map(Trial::index);
        match &self.comparison {
            _ if self.is_interrupted => Verdict::Interrupted,
            _ if index(self.winner.as_ref()) == index(self.result.baseline()) => Verdict::NoGain,
            Some(_) => Verdict::Improved,
            None => Verdict::Measured,
        }
    }

    /// The warning that an earlier config was replaced, if one was.
    pub fn replaced(&self) -> Option<String> {
        self.saved.as_ref()?.0.warning()
    }

    /// The baseline's and the best's scores in the confirmation.
    fn confirmed(&self) -> Option<[f64; 2]> {
        let [first, second] = self.comparison.as_ref().map(|pairs| [pairs.baseline(), pairs.challenger()])?;
        let is_lower_better = self.result.objectives()[0].1 == Direction::Minimize;
        Some(if is_lower_better { [first, second] } else { [second, first] })
    }
}

pub(crate) fn json(findings: &Findings, command_line: &str) -> Value {
    let Findings { result, comparison, .. } = findings;
    let failures = Failures::group(result.trials());
    let entry = |trial: &Trial| json!({"trial": trial.index(), "params": trial.config(), "scores": trial.scores(), "relative": result.relative(trial)});
    let searched = [result.baseline(), findings.winner.as_ref()].map(|trial| trial.map(Trial::score));
    let [baseline, best] = findings.confirmed().map_or(searched, |scores| scores.map(Some));
    let is_baseline = findings.verdict() == Verdict::NoGain;
    let objectives =
        result.objectives().iter().map(|(name, direction)| json!({"name": name, "direction": direction}));
    json!({
        "verdict": findings.verdict(),
        "baseline": baseline,
        "best": if is_baseline { baseline } else { best },
        "speedup": if is_baseline { Some(1.0) } else { comparison.as_ref().map(Comparison::speedup) },
        "interval": if is_baseline { Some([1.0; 2]) } else { comparison.as_ref().and_then(Comparison::interval) },
        "params": findings.winner.as_ref().map_or(json!({}), |winner| json!(winner.config())),
        "config_path": findings.saved.as_ref().map(|(saved, _)| saved.path.to_string_lossy()),
        "earlier_config_path": findings.saved.as_ref().and_then(|(saved, _)| Some(saved.earlier.as_ref()?.to_string_lossy())),
        "trials": result.trials().len(),
        "invalid": failures.iter().map(|group| group.count).sum::<usize>(),
        "invalid_by_cause": causes(&failures),
        "search_seconds": findings.duration.as_secs_f64(),
        "run_dir": findings.run_dir.to_string_lossy(),
        "warnings": Vec::from_iter(findings.doubt.clone().into_iter().chain(findings.replaced())),
        "commands": {"tune": command_line, "replay": findings.saved.as_ref().map(|(_, line)| line)},
        "stop_reason": result.stop_reason(),
        "objectives": objectives.collect::<Vec<_>>(),
        "front": result.front().into_iter().map(entry).collect::<Vec<_>>(),
    })
}

/// A trial's scores, each with its name, and over the baseline's where there is one.
pub(crate) fn scores(result: &SearchResult, trial: &Trial) -> String {
    let ratios =
        result.relative(trial).filter(|_| result.baseline().map(Trial::index) != Some(trial.index()));
    let describe = |(place, ((name, _), score)): (usize, (&(String, Direction), &f64))| {
        let ratio = ratios.as_ref().map(|ratios| ratios[place]).filter(|ratio| ratio.is_finite());
        let relative = ratio.map_or(String::new(), |ratio| format!(" ({ratio:.3} of the baseline's)"));
        format!("{name} {}{relative}", short(*score))
    };
    list(result.objectives().iter().zip(trial.scores()).enumerate().map(describe))
}

/// To six digits, with no zeros at the end.
fn short(number: f64) -> String {
    let rounded: f64 = format!("{number:.5e}").parse().unwrap_or(number);
    match number.abs() {
        0.0 | 1e-4..1e5 => rounded.to_string(),
        1e5..1e15 => number.round().to_string(),
        _ => format!("{rounded:e}"),
    }
}

pub(crate) fn render(findings: &Findings) -> String {
    let (result, mut table) = (&findings.result, Table::default());
    result.baseline().inspect(|trial| table.row("baseline", scores(result, trial)));
    if let Some((best, winner)) = result.best().zip(findings.winner.as_ref()) {
        table.row(if best.index() == winner.index() { "best" } else { "closest" }, scores(result, best));
        let params = winner.config().iter().map(|(name, value)| excerpt(&format!("{name} = {value}")));
        table.rows("params", params);
    }
    if let Some((comparison, [baseline, best])) = findings.comparison.as_ref().zip(findings.confirmed()) {
        table.row("again", format!("{} to {}: {}", short(baseline), short(best), speedup(comparison)));
    }
    if result.objectives().len() > 1 {
        let front = result.front();
        let describe = |trial: &&Trial| excerpt(&format!("{}: {}", scores(result, trial), trial.config()));
        let shown = front.iter().step_by(front.len().div_ceil(MOST_OF_A_FRONT).max(1));
        let (some, all) = (shown.len(), front.len());
        let remark = (some < all).then(|| format!("these are {some} of {all}; --json has all"));
        table.rows("front", shown.map(describe).chain(remark));
    }
    let end = match result.stop_reason() {
        StopReason::Exhausted => ", until no new one was left",
        StopReason::OutOfTime => ", until the time ran out",
        StopReason::ReachedTarget => ", until the target was reached",
        StopReason::Stalled => ", until it stalled",
        _ => "",
    };
    let failures = Failures::group(result.trials());
    table.search(result.trials().len(), findings.duration, end, &failures, &findings.run_dir);
    if let Some((saved, line)) = &findings.saved {
        table.row("saved", saved.path.display());
        table.0 += &format!("\nTo run it again:\n  {line}\n");
    }
    let headline = match (findings.verdict(), &findings.comparison) {
        (Verdict::Improved, Some(comparison)) => {
            format!("Improved: {:.3}x better than the baseline", comparison.speedup())
        }
        (Verdict::NoGain, _) => "No gain: no candidate was proved better than the baseline".into(),
        (Verdict::Interrupted, _) => "Interrupted: this is the best so far".into(),
        _ => "Measured: each score is from one run, so the best of noisy ones is too good".into(),
    };
    format!("{headline}\n{}", table.0)
}
