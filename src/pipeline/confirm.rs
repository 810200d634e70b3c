//! From the search's hopeful times to one measured claim.
//!
//! The best of many noisy samples is always too good. So the leaders race on fresh runs, and the
//! one that wins is pruned and then measured again, against the baseline, with no compiler running.

use super::allowance::Allowance;
use super::checks::Doubted;
use super::general_body::spare_general_bodies;
use super::objective::Contender;
use super::prove::{Proof, prove, winners_without_macros};
use super::prune::{Pruned, prune};
use super::run::{DROPPED, Run, Scorer};
use super::search::Searches;
use super::{Shortfall, Stage, Timing, Verdict};
use crate::artifact::Winner;
use crate::compile::BuildInfo;
use crate::error::Result;
use crate::input::failed_with_blob;
use crate::measure::in_place::InPlaceSummary;
use crate::search::if_valid;
use crate::stats::{self, Comparison, Finalist, median};
use crate::text::count;
use crate::worker::{Described, Method};

/// When every finalist fails on being run again, the next best get their turn, this often.
const MOST_HEATS: usize = 3;
/// About how often a finalist is scored.
const RUNS_IN_RACE: usize = 4;
/// Where a winner is kept whose kernels are faster, though the program's own timer does not show it.
const FASTER_KERNELS: &str = "faster_kernels_config.bin";
/// Pairs of runs with every launch timed, which give the kernels' speedup.
const PROFILED_PAIRS: usize = 5;

/// What a run has to report.
pub(super) struct Finding {
    pub verdict: Verdict,
    pub winner: Pruned,
    pub timing: Timing,
    /// The last confirmation, where energy alone is the goal.
    pub energy: Option<Comparison>,
    /// Why there is no gain, if that is the verdict.
    pub shortfall: Option<Shortfall>,
    pub in_place: Option<InPlaceSummary>,
    /// With several goals, the other programs that may be on the front.
    pub rivals: Vec<Proof>,
    pub winners: Vec<Winner>,
}

impl Finding {
    pub fn new(verdict: Verdict, winner: Pruned, timing: Timing, in_place: Option<InPlaceSummary>) -> Self {
        Self {
            verdict,
            winner,
            timing,
            energy: None,
            shortfall: None,
            in_place,
            rivals: Vec::new(),
            winners: Vec::new(),
        }
    }

    /// No gain. If there was a search, it fell short like this, and the base had these scores in it.
    /// The `known` times of the program spare a run of it.
    pub fn as_written(
        scorer: &Scorer<'_>,
        searched: Option<(Shortfall, &[f64])>,
        known: Option<Vec<f64>>,
    ) -> Result<Self> {
        // Times in place are not the program's, so they are not reported as that.
        let (run, is_in_place) = (scorer.run, matches!(scorer.method, Method::InPlace(_)));
        let timing = match &searched {
            _ if is_in_place && !run.baseline.is_endless => {
                Timing::Baseline(known.map_or_else(|| run.whole_times(), Ok)?)
            }
            Some((Shortfall { comparison: Some(comparison), .. }, _)) => Timing::Compared(comparison.clone()),
            Some((_, scores)) => Timing::Baseline(scores.to_vec()),
            None => Timing::Baseline(scorer.measure_base(1)?),
        };
        let base = if is_in_place { &run.baseline.whole.base } else { &scorer.opened.base };
        let (winner, in_place) = (Pruned::unweighed(base.clone()), scorer.opened.summary.clone());
        let shortfall = searched.map(|(shortfall, _)| shortfall);
        Ok(Self { shortfall, ..Self::new(Verdict::NoGain, winner, timing, in_place) })
    }

    fn without_gain(self, scorer: &Scorer<'_>, shortfall: Shortfall) -> Self {
        let base = if scorer.method == Method::Replay {
            &scorer.opened.base
        } else {
            &scorer.run.baseline.whole.base
        };
        Self {
            verdict: Verdict::NoGain,
            winner: Pruned::unweighed(base.clone()),
            shortfall: Some(shortfall),
            ..self
        }
    }

    /// The measurement that proved a gain, if one did.
    pub fn gain(&self) -> Option<&Comparison> {
        match (self.verdict, &self.timing) {
            (Verdict::Improved, Timing::Compared(comparison)) => Some(comparison),
            _ => None,
        }
    }

    /// Whether it has a gain that is not clearly less than `other`.
    pub fn is_as_good_as(&self, other: &Comparison) -> bool {
        let intervals = self.gain().and_then(Comparison::interval).zip(other.interval());
        intervals.is_some_and(|([_, high], [low, _])| high >= low)
    }

    /// For macros that whole runs chose. What was compared in place had them on both sides, so it says nothing of them.
    pub fn unverified(self) -> Self {
        Self { in_place: self.in_place.map(|summary| InPlaceSummary { unverified: None, ..summary }), ..self }
    }

    /// Adds what the agent can do for the program `as_written`, where the winner has macros that only a build can apply.
    pub fn with_winners_for(mut self, as_written: &Scorer<'_>) -> Result<Self> {
        let found = winners_without_macros(as_written, &self.winner.build.controls);
        let swapped;
        (self.winners, swapped) =
            as_written.run.unless_dropped("no winner is saved for tune exec", found)?.unwrap_or_default();
        Ok(Self { in_place: self.in_place.map(|summary| InPlaceSummary { swapped, ..summary }), ..self })
    }

    /// Adds the time of all the winner's kernels against the baseline's, in real runs, unless those cannot be had. It is
    /// for macros that change the host's code, under which the launches are not the same.
    pub fn with_kernels_compared(mut self, run: &Run<'_>) -> Result<Self> {
        if let (Some(summary), Timing::Compared(program), None) =
            (&mut self.in_place, &self.timing, &self.shortfall)
            && !run.baseline.is_endless
        {
            let controls = self.winner.build.controls.clone();
            let profiled = || run.lead().compare(Method::KernelTotals, controls, PROFILED_PAIRS, run.cancel);
            let is_total = run.baseline.whole.is_total;
            // A project would be built again for each pair.
            let is_quick = !matches!(run.input.input, Described::Commands);
            summary.comparison = if is_total {
                Some(program.clone())
            } else {
                is_quick.then(|| if_valid(profiled())).transpose()?.flatten()
            };
        }
        Ok(self)
    }
}

/// `contenders` are sorted, best first.
pub(super) fn race_prune_and_prove(
    scorer: &Scorer<'_>,
    contenders: &[Contender],
    searches: &Searches,
) -> Result<Finding> {
    let (run, allowance) = (scorer.run, Allowance::of(scorer, searches.slowest_build)?);
    if !run.is_timed() {
        let best = scorer.compile(&contenders[0].controls).map_err(failed_with_blob)?;
        return Ok(Finding::new(
            Verdict::Untimed,
            prune(scorer, best, &searches.facts, 0.0, allowance)?,
            Timing::None,
            None,
        ));
    }
    let noise = stats::noise(contenders.iter().map(|contender| &contender.scores[..]));
    let (base, mut waiting): (Vec<&Contender>, Vec<_>) =
        contenders.iter().partition(|contender| contender.is_base);
    let (baseline_ms, is_total) = (base[0].score(), scorer.opened.is_total);
    let no_gain = |shortfall, doubted: &mut Doubted| {
        with_variants(scorer, (shortfall, &base[0].scores), searches, doubted)
    };
    let closest_ms = waiting.first().map(|leader| leader.score());
    let mut shortfall =
        Shortfall { stage: Stage::Search, baseline_ms, closest_ms, comparison: None, is_total };

    let mut doubted = Doubted::default();
    for _ in 0..MOST_HEATS {
        let scores = Vec::from_iter(waiting.iter().map(|contender| contender.score()));
        let close =
            stats::finalists(&scores, baseline_ms, noise).min((allowance.scores / RUNS_IN_RACE).max(2));
        if close == 0 {
            break;
        }
        shortfall.stage = Stage::Race;
        let (builds, order) = race(scorer, &Vec::from_iter(waiting.drain(..close)))?;
        let noise = noise.max(stats::noise(order.iter().map(|finalist| &finalist.times_ms[..])));
        for Finalist { index, times_ms } in order {
            let pruned = prune(scorer, builds[index].clone(), &searches.facts, noise, allowance)?;
            let Some(pruned) =
                spare_general_bodies(scorer, pruned, &searches.offered, allowance, &mut doubted)?
            else {
                continue;
            };
            let pairs = stats::pairs_needed(baseline_ms / median(&times_ms), noise)
                .min((allowance.scores / 2).max(stats::FEWEST_PAIRS));
            match confirm(scorer, &pruned, pairs, searches, &mut doubted)? {
                Confirmed::Gain(finding) => return Ok(*finding),
                Confirmed::Dropped => {}
                Confirmed::TooSlow(comparison) => {
                    return no_gain(Shortfall::of(comparison, is_total), &mut doubted);
                }
                Confirmed::Idle => {
                    let [closest_ms, baseline_ms] =
                        pruned.before_and_after.unwrap_or([median(&times_ms), baseline_ms]);
                    let (stage, closest_ms) = (Stage::Pruning, Some(closest_ms));
                    return no_gain(Shortfall { stage, baseline_ms, closest_ms, ..shortfall }, &mut doubted);
                }
            }
        }
    }
    no_gain(shortfall, &mut doubted)
}

/// No controls gain, but a launch of the kernels as they are written may still be reshaped.
fn with_variants(
    scorer: &Scorer<'_>,
    searched: (Shortfall, &[f64]),
    searches: &Searches,
    doubted: &mut Doubted,
) -> Result<Finding> {
    let (run, base) = (scorer.run, &scorer.opened.base);
    if !run.has_variants
        || scorer.opened.timed.is_empty()
        || !base.controls.is_empty()
        || run.has_other_goal()
    {
        return Finding::as_written(scorer, Some(searched), None);
    }
    let proof = prove(scorer, base.clone(), 1.0, |it| scorer.compare(it, stats::FEWEST_PAIRS), doubted);
    let proof = run.unless_dropped("no winner is saved for tune exec", proof)?;
    let no_gain =
        Finding::as_written(scorer, Some(searched), proof.as_ref().and_then(|it| it.baseline_times.clone()))?;
    match proof.filter(|proof| !proof.winners.is_empty() && proof.shortfall.is_none()) {
        Some(proof) if run.command.is_some() => conclude(scorer, no_gain.winner, proof, searches),
        Some(Proof { in_place, winners, .. }) => {
            let is_total = no_gain.in_place.as_ref().is_some_and(|it| it.is_total);
            let of_agent = |it| InPlaceSummary { comparison: None, unresolved: None, is_total, ..it };
            Ok(Finding { in_place: in_place.map(of_agent), winners, ..no_gain })
        }
        None => Ok(no_gain),
    }
}

/// What became of one finalist.
enum Confirmed {
    /// It got past every check. The program may still have shown no gain.
    Gain(Box<Finding>),
    /// The next may do better.
    Dropped,
    TooSlow(Comparison),
    /// It has the baseline's code.
    Idle,
}

/// A kernel whose new code comes to be doubted gets its own back, and what is left is tried again.
fn confirm(
    scorer: &Scorer<'_>,
    pruned: &Pruned,
    pairs: usize,
    searches: &Searches,
    doubted: &mut Doubted,
) -> Result<Confirmed> {
    let (run, mut tried) = (scorer.run, None);
    loop {
        let has_doubts = !doubted.0.is_empty();
        let Some(build) = run.unless_dropped(DROPPED, scorer.confine(&pruned.build, &doubted.0))? else {
            return Ok(Confirmed::Dropped);
        };
        if build.fingerprint == scorer.opened.base.fingerprint {
            return Ok(if has_doubts { Confirmed::Dropped } else { Confirmed::Idle });
        } else if tried.replace(build.controls.clone()).as_ref() == Some(&build.controls) {
            return Ok(Confirmed::Dropped);
        }
        run.log
            .note(format!("Measuring the winner against the baseline, in {pairs} interleaved pairs of runs"));
        let Some(comparison) = run.unless_dropped(DROPPED, scorer.compare(&build, pairs))? else {
            return Ok(Confirmed::Dropped);
        };
        if !comparison.proves_gain() {
            return Ok(if build.controls != pruned.build.controls && has_doubts {
                Confirmed::Dropped
            } else {
                Confirmed::TooSlow(comparison)
            });
        }
        let (factor, known) = (comparison.speedup() * searches.head_start, doubted.0.len());
        let proof =
            run.unless_dropped(DROPPED, prove(scorer, build.clone(), factor, |_| Ok(comparison), doubted))?;
        match proof {
            Some(proof) => {
                return conclude(scorer, pruned.clone().with_build(build), proof, searches)
                    .map(|it| Confirmed::Gain(it.into()));
            }
            None if doubted.0.len() == known => return Ok(Confirmed::Dropped),
            _ => {}
        }
    }
}

/// The finalists that still build, and those that still pass, best first.
fn race(scorer: &Scorer<'_>, finalists: &[&Contender]) -> Result<(Vec<BuildInfo>, Vec<Finalist>)> {
    let (run, mut builds) = (scorer.run, Vec::new());
    let lists = Vec::from_iter(finalists.iter().map(|finalist| finalist.controls.clone()));
    for build in scorer.compile_all(&lists) {
        builds.extend(run.unless_dropped(DROPPED, build)?);
    }
    if builds.len() > 1 {
        run.log.note(format!("Racing {}", count(builds.len(), "finalist")));
    }
    let order = stats::race(builds.len(), |left| {
        let round = scorer.measure_in_turns(&Vec::from_iter(left.iter().map(|index| &builds[*index])), 1)?;
        let times = round.into_iter().map(|times| Ok(median(&times?)));
        times.map(|time| run.unless_dropped(DROPPED, time)).collect::<Result<_>>()
    })?;
    Ok((builds, order))
}

/// The verdict on a winner that has got past every check. After timing in place, the program may still show no gain.
fn conclude(scorer: &Scorer<'_>, winner: Pruned, proof: Proof, searches: &Searches) -> Result<Finding> {
    let (run, timing) = (scorer.run, proof.comparison.clone().map_or(Timing::None, Timing::Compared));
    let mut finding =
        Finding::new(Verdict::Improved, Pruned { build: proof.build, ..winner }, timing, proof.in_place);
    if let Some(line) = proof.lost_line {
        run.log.warn(format!(
            "the baseline prints \"{line}\" and the winner does not, so the winner is unverified"
        ));
    }
    if let (Some(slowdown), None) = (finding.winner.general_slowdown, &proof.shortfall) {
        run.log.warn(format!(
            "with the winner's guards failed, the tuned kernels took {:.0}% longer than the baseline's\n  \
             if the program runs with other arguments too, tune it with those or with --specialize off",
            100.0 * (slowdown - 1.0)
        ));
    }
    let Some(shortfall) = proof.shortfall else { return Ok(Finding { winners: proof.winners, ..finding }) };
    let kernels = finding.in_place.as_ref().and_then(|summary| summary.comparison.as_ref());
    let is_swapped_faster = finding.in_place.iter().flat_map(|it| &it.swapped).any(Comparison::proves_gain);
    // The build's kernels have fallen short, which says nothing of variants.
    if shortfall.is_total && is_swapped_faster && proof.winners.iter().any(|it| it.variant.is_some()) {
        finding.in_place.iter_mut().for_each(|summary| summary.rows.retain(|row| row.needs_exec));
        return Ok(Finding { winners: proof.winners, ..finding.without_gain(scorer, shortfall) });
    } else if kernels.is_some_and(Comparison::proves_gain) {
        let path = searches.store.save_aside(
            FASTER_KERNELS,
            &finding.winner.blob(&run.input.origin).with_winners(proof.winners),
        )?;
        run.log.warn(format!(
            "the kernels became faster, but the program's own time does not show it; their controls are in {}",
            path.display()
        ));
    }
    finding.in_place.iter_mut().for_each(|summary| (summary.rows, summary.swapped) = Default::default());
    Ok(finding.without_gain(scorer, shortfall))
}
