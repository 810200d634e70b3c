//! Cutting a winner down to the controls that matter.
//!
//! A genetic search carries along whatever did no harm. Macros are left alone: without one, the
//! rest may break the user's constraints.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::allowance::Allowance;
use super::run::Scorer;
use crate::artifact::{Blob, Origin};
use crate::compile::{BuildInfo, LaunchFacts};
use crate::controls::Control;
use crate::error::Result;
use crate::search::if_valid;
use crate::stats::{median, noise};

/// A control that is worth less than this, or than noise can show, does nothing.
const SMALLEST_EFFECT: f64 = 0.005;
/// What noise can show, in standard errors of one median. The second is the wider, or noise alone
/// would often bring back a control that was just found idle.
const IDLE_WITHIN: f64 = 2.0;
const AS_GOOD_WITHIN: f64 = 3.5;
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 7;
/// The idle edits are tried all together, and then fewer by a quarter of them each time.
const QUARTERS: usize = 4;

#[derive(Clone)]
pub(super) struct Pruned {
    pub build: BuildInfo,
    /// For each control's name, the time without it over the time with it.
    pub slowdowns: BTreeMap<String, f64>,
    /// If a control that changed the code was dropped, the scores with all and with those that are left, from the same rounds.
    pub before_and_after: Option<[f64; 2]>,
    /// The time with every guard failed over the baseline's, if that is a loss.
    pub general_slowdown: Option<f64>,
}

impl Pruned {
    pub fn unweighed(build: BuildInfo) -> Self {
        Self { build, slowdowns: BTreeMap::new(), before_and_after: None, general_slowdown: None }
    }

    /// For a build that may have fewer controls.
    pub fn with_build(mut self, build: BuildInfo) -> Self {
        self.slowdowns.retain(|name, _| build.controls.iter().any(|control| control.name() == *name));
        Self { build, ..self }
    }

    pub fn blob(&self, origin: &Origin) -> Blob {
        let BuildInfo { controls, device_code, kernel_parameters, .. } = self.build.clone();
        let origin =
            Origin { device_code: Some(device_code.to_string()), kernel_parameters, ..origin.clone() };
        Blob::new(controls, Some(origin)).with_slowdowns(self.slowdowns.clone())
    }
}

/// `run_noise` is the relative noise of one run, as far as it is known.
///
/// Each pass waits for the compiler twice: for the build with each single edit, and for a few with many of the idle ones.
pub(super) fn prune(
    scorer: &Scorer<'_>,
    winner: BuildInfo,
    facts: &LaunchFacts,
    run_noise: f64,
    allowance: Allowance,
) -> Result<Pruned> {
    let (pruner, start) = (Pruner { scorer, run_noise, most_scores: allowance.scores }, Instant::now());
    // Where a run costs more than a build, none is spent on a list that builds alone can shorten.
    let is_replayed = !scorer.opened.timed.is_empty();
    let (unpruned, mut singles) = if is_replayed {
        let singles = SingleEdits::of(scorer, &winner, facts, allowance.builds)?;
        (winner, singles)
    } else {
        drop_inert(scorer, winner)?
    };
    let (mut kept, mut needed) = (Pruned::unweighed(unpruned.clone()), Vec::new());
    for pass in 0.. {
        let SingleEdits { edits, builds, untried } = singles;
        if pass == 0 && builds.iter().any(|it| !is_same(it, &kept.build)) {
            scorer.run.log.note("Removing the controls that do nothing");
        }
        let Weighed { slowdowns, mut inert, mut idle } = pruner.weigh(&kept.build, edits, &builds)?;
        // Most controls do nothing, so those that could not be weighed one by one are tried with the idle ones.
        idle.extend(untried.into_iter().filter(|edit| edit.weaker.is_none()));
        [&mut inert, &mut idle].into_iter().for_each(|edits| edits.retain(|edit| !needed.contains(edit)));
        kept.slowdowns = slowdowns;
        let lengths = lengths_to_try(inert.len(), &idle);
        let mut idle = [inert, idle].concat();
        // Two controls may each do nothing only because the other is there, and small effects add up.
        match pruner.shorten(
            &unpruned,
            &kept,
            &idle,
            lengths.chunks(if is_replayed { usize::MAX } else { 1 }),
        )? {
            Some(shorter) => kept = shorter,
            None if idle.is_empty() => break,
            None => needed.push(idle.swap_remove(0)),
        }
        if allowance.is_spent(start) {
            break;
        }
        singles = SingleEdits::of(scorer, &kept.build, facts, allowance.builds)?;
    }
    Ok(kept)
}

/// Drops only the controls that change no code, which takes no run.
pub(super) fn without_inert(scorer: &Scorer<'_>, build: BuildInfo) -> Result<BuildInfo> {
    Ok(drop_inert(scorer, build)?.0)
}

/// Gives what is left, and that without each of its controls.
fn drop_inert(scorer: &Scorer<'_>, mut build: BuildInfo) -> Result<(BuildInfo, SingleEdits)> {
    loop {
        let singles = SingleEdits::of(scorer, &build, &LaunchFacts::default(), usize::MAX)?;
        let all = singles.edits.iter().cloned().zip(singles.builds.iter().cloned());
        let (inert, builds): (Vec<Edit>, Vec<_>) = all.filter(|(_, other)| is_same(other, &build)).unzip();
        let all_at_once = compile_edited(scorer, &build, (inert.len() > 1).then_some(&inert[..]))?;
        match all_at_once.into_iter().chain(builds).find(|other| is_same(other, &build)).flatten() {
            Some(shorter) => build = shorter,
            None => return Ok((build, singles)),
        }
    }
}

/// One step toward a shorter list of controls, or a wider guard.
#[derive(Clone, PartialEq)]
struct Edit {
    control: Control,
    /// The fact that takes its place. With none, it is dropped.
    weaker: Option<Control>,
}

/// Each edit of a build, and the build with that alone.
struct SingleEdits {
    edits: Vec<Edit>,
    builds: Vec<Option<BuildInfo>>,
    /// Those that there was no time to build.
    untried: Vec<Edit>,
}

impl SingleEdits {
    fn of(scorer: &Scorer<'_>, build: &BuildInfo, facts: &LaunchFacts, most: usize) -> Result<Self> {
        let edits = |control: &Control| {
            let replacements = [None].into_iter().chain(facts.weaker(control).cloned().map(Some));
            Vec::from_iter(replacements.map(|weaker| Edit { control: control.clone(), weaker }))
        };
        let mut edits = Vec::from_iter(build.controls.iter().filter(|it| !it.is_parameter()).flat_map(edits));
        if edits.len() > most {
            edits.sort_by_key(|edit| (edit.weaker.is_some(), !edit.control.is_fact()));
        }
        let untried = edits.split_off(most.min(edits.len()));
        Ok(Self { builds: compile_edited(scorer, build, edits.chunks(1))?, edits, untried })
    }
}

/// The build with each list of edits, unless that fails. Of two edits of a control, the first counts.
fn compile_edited<'e>(
    scorer: &Scorer<'_>,
    build: &BuildInfo,
    lists: impl IntoIterator<Item = &'e [Edit]>,
) -> Result<Vec<Option<BuildInfo>>> {
    let edited = |edits: &[Edit]| {
        let after = |control: &Control| match edits.iter().find(|edit| edit.control == *control) {
            Some(edit) => edit.weaker.clone(),
            None => Some(control.clone()),
        };
        Vec::from_iter(build.controls.iter().filter_map(after))
    };
    scorer.compile_all(&Vec::from_iter(lists.into_iter().map(edited))).into_iter().map(if_valid).collect()
}

fn is_same(other: &Option<BuildInfo>, build: &BuildInfo) -> bool {
    other.as_ref().is_some_and(|other| other.fingerprint == build.fingerprint)
}

/// How many edits to try, the most first, where so many `inert` ones come before the `idle`.
fn lengths_to_try(inert: usize, idle: &[Edit]) -> Vec<usize> {
    let facts = idle.iter().filter(|edit| edit.control.is_fact()).count();
    let of_idle = (0..=QUARTERS).map(|quarters| idle.len() * quarters / QUARTERS).chain([facts]);
    let lengths = of_idle.map(|length| inert + length).chain([(inert + idle.len()).min(1)]);
    BTreeSet::from_iter(lengths).into_iter().rev().filter(|length| *length > 0).collect()
}

struct Weighed {
    slowdowns: BTreeMap<String, f64>,
    /// The controls that can be dropped with no change to the code.
    inert: Vec<Edit>,
    /// The other edits that cost nothing: those that widen a guard and then the rest, the cheapest first.
    idle: Vec<Edit>,
}

/// The scores of builds from the same rounds. One that is absent or fails has none.
struct Scores {
    medians: Vec<Option<f64>>,
    /// The relative standard error of one of them. Figures have none.
    error: Option<f64>,
}

impl Scores {
    /// The largest ratio of two scores that so many standard `errors` could explain, or that is too small to matter.
    fn within(&self, errors: f64) -> f64 {
        self.error.map_or(1.0, |error| 1.0 + SMALLEST_EFFECT.max(errors * error))
    }
}

struct Pruner<'a> {
    scorer: &'a Scorer<'a>,
    run_noise: f64,
    /// In one weighing, unless that would leave too few rounds.
    most_scores: usize,
}

impl Pruner<'_> {
    /// `builds` has `build` with each of the `edits`. Nothing is measured if that would take too long.
    fn weigh(&self, build: &BuildInfo, edits: Vec<Edit>, builds: &[Option<BuildInfo>]) -> Result<Weighed> {
        let is_inert =
            |(edit, other): &(Edit, &Option<BuildInfo>)| edit.weaker.is_none() && is_same(other, build);
        let (inert, mut changing): (Vec<_>, Vec<_>) = edits.into_iter().zip(builds).partition(is_inert);
        let inert = Vec::from_iter(inert.into_iter().map(|(edit, _)| edit));
        changing.retain(|(edit, _)| inert.iter().all(|it| it.control != edit.control));
        let drops = changing.iter().filter(|(edit, _)| edit.weaker.is_none()).count();
        if drops == 0 || drops * FEWEST_ROUNDS / 2 > self.most_scores {
            return Ok(Weighed { slowdowns: BTreeMap::new(), inert, idle: Vec::new() });
        }
        let scores = self.measure(build, changing.iter().map(|(_, other)| other.as_ref()))?;
        let ratio =
            |((edit, _), with): ((Edit, _), &Option<f64>)| Some((edit, (*with)? / scores.medians[0]?));
        let mut ratios = Vec::from_iter(changing.into_iter().zip(&scores.medians[1..]).filter_map(ratio));
        let rank = |edit: &Edit| (!edit.control.is_fact(), edit.weaker.is_some());
        ratios.sort_by(|a, b| rank(&a.0).cmp(&rank(&b.0)).then(a.1.total_cmp(&b.1)));
        let drops = ratios.iter().filter(|(edit, _)| edit.weaker.is_none() && scores.error.is_some());
        let slowdowns = drops.map(|(edit, ratio)| (edit.control.name(), *ratio)).collect();
        let idle =
            ratios.into_iter().filter(|it| it.1 <= scores.within(IDLE_WITHIN)).map(|it| it.0).collect();
        Ok(Weighed { slowdowns, inert, idle })
    }

    /// `kept` with so many of the first `idle` edits, for the first length that leaves it as good as `unpruned`. Those of a batch
    /// are built together.
    fn shorten<'l>(
        &self,
        unpruned: &BuildInfo,
        kept: &Pruned,
        idle: &[Edit],
        batches: impl Iterator<Item = &'l [usize]>,
    ) -> Result<Option<Pruned>> {
        for lengths in batches {
            let builds = compile_edited(self.scorer, &kept.build, lengths.iter().map(|it| &idle[..*it]))?;
            for shorter in builds.into_iter().flatten() {
                if shorter.fingerprint == kept.build.fingerprint {
                    return Ok(Some(kept.clone().with_build(shorter)));
                }
                let scores = self.measure(unpruned, [Some(&shorter)])?;
                if let [before, Some(after)] = scores.medians[..]
                    && before.is_none_or(|before| after <= before * scores.within(AS_GOOD_WITHIN))
                {
                    let mut shorter = kept.clone().with_build(shorter);
                    shorter.before_and_after = before.map(|before| [before, after]);
                    // One that was idle may now do the work of another that is gone.
                    let drops = idle.iter().filter(|edit| edit.weaker.is_none());
                    drops.for_each(|edit| _ = shorter.slowdowns.remove(&edit.control.name()));
                    return Ok(Some(shorter));
                }
            }
        }
        Ok(None)
    }

    /// Measures `first` and the `others`, in turns.
    fn measure<'b>(
        &self,
        first: &'b BuildInfo,
        others: impl IntoIterator<Item = Option<&'b BuildInfo>>,
    ) -> Result<Scores> {
        let builds = Vec::from_iter([Some(first)].into_iter().chain(others));
        let is_timed = self.scorer.run.is_timed();
        let needed = (self.run_noise / SMALLEST_EFFECT).powi(2).ceil() as usize;
        let rounds = if is_timed {
            needed.min(self.most_scores / builds.len()).clamp(FEWEST_ROUNDS, MOST_ROUNDS)
        } else {
            1
        };
        let present = Vec::from_iter(builds.iter().flatten().copied());
        let mut measured = self.scorer.measure_in_turns(&present, rounds)?.into_iter();
        let samples = Vec::from_iter(builds.iter().map(|build| build.and_then(|_| measured.next()?.ok())));
        let noise = noise(samples.iter().flatten().map(Vec::as_slice));
        Ok(Scores {
            medians: samples.iter().map(|samples| samples.as_deref().map(median)).collect(),
            error: is_timed.then(|| noise / (rounds as f64).sqrt()),
        })
    }
}
