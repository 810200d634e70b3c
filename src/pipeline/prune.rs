//! Cutting a winner down to the controls that matter.
//!
//! A genetic search carries along whatever did no harm. Macros are left alone: without one, the
//! rest may break the user's constraints.

use std::collections::BTreeMap;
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

#[derive(Clone)]
pub(super) struct Pruned {
    pub build: BuildInfo,
    /// For each control's name, the time without it over the time with it.
    pub slowdowns: BTreeMap<String, f64>,
    /// If a control that changed the code was dropped, the scores with all and with those that are left, from the same rounds.
    pub before_and_after: Option<[f64; 2]>,
}

impl Pruned {
    pub fn unweighed(build: BuildInfo) -> Self {
        Self { build, slowdowns: BTreeMap::new(), before_and_after: None }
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
pub(super) fn prune(
    scorer: &Scorer<'_>,
    winner: BuildInfo,
    facts: &LaunchFacts,
    run_noise: f64,
    allowance: Allowance,
) -> Result<Pruned> {
    let (pruner, start) = (Pruner { scorer, run_noise, most_scores: allowance.scores }, Instant::now());
    let (unpruned, variants) = pruner.without_inert(winner)?;
    if variants.is_empty() || variants.len() * FEWEST_ROUNDS / 2 > allowance.scores {
        return Ok(Pruned::unweighed(unpruned));
    }
    scorer.run.log.note("Removing the controls that do nothing");
    let mut kept = pruner.weigh(&unpruned, unpruned.clone(), variants)?;
    // Two controls may each do nothing only because the other is there. So all that are idle go
    // together if the result holds up against the unpruned winner, and otherwise half as many.
    let (mut at_once, mut needed) = (usize::MAX, Vec::new());
    for attempt in 0.. {
        let idle = kept.idle.iter().filter(|name| !needed.contains(*name)).cloned();
        let idle: Vec<String> = idle.take(at_once).collect();
        if idle.is_empty() || attempt > 0 && allowance.is_spent(start) {
            break;
        }
        match pruner.attempt(&unpruned, &kept.pruned.build, &idle)? {
            Some(shorter) => kept = shorter,
            None if idle.len() > 1 => at_once = idle.len() / 2,
            None => needed.extend(idle),
        }
    }
    pruner.weaken(&unpruned, kept.pruned, facts)
}

/// Drops only the controls that change no code, which takes no run.
pub(super) fn without_inert(scorer: &Scorer<'_>, build: BuildInfo) -> Result<BuildInfo> {
    Ok(Pruner { scorer, run_noise: 0.0, most_scores: 0 }.without_inert(build)?.0)
}

/// A control's name, and the build without it, unless that fails.
type Variant = (String, Option<BuildInfo>);

struct Weighed {
    pruned: Pruned,
    /// The controls that do nothing, the most useless first.
    idle: Vec<String>,
    is_as_good: bool,
}

struct Pruner<'a> {
    scorer: &'a Scorer<'a>,
    run_noise: f64,
    /// In one weighing, unless that would leave too few rounds.
    most_scores: usize,
}

impl Pruner<'_> {
    fn build_without(&self, build: &BuildInfo, removals: &[&[String]]) -> Result<Vec<Option<BuildInfo>>> {
        let without = |names: &&[String]| {
            build.controls.iter().filter(|control| !names.contains(&control.name())).cloned().collect()
        };
        let lists: Vec<Vec<Control>> = removals.iter().map(without).collect();
        self.scorer.compile_all(&lists).into_iter().map(if_valid).collect()
    }

    /// Drops the controls that change no code, which takes no run. Returns what is left, and the
    /// build without each of its controls.
    fn without_inert(&self, mut build: BuildInfo) -> Result<(BuildInfo, Vec<Variant>)> {
        loop {
            let names: Vec<String> =
                build.controls.iter().filter(|control| !control.is_parameter()).map(Control::name).collect();
            let builds = self.build_without(&build, &names.chunks(1).collect::<Vec<_>>())?;
            let is_same = |other: &BuildInfo| other.fingerprint == build.fingerprint;
            let (inert, variants): (Vec<Variant>, Vec<Variant>) =
                names.into_iter().zip(builds).partition(|(_, other)| other.as_ref().is_some_and(is_same));
            let (names, builds): (Vec<String>, Vec<Option<BuildInfo>>) = inert.into_iter().unzip();
            let all_at_once =
                if names.len() > 1 { self.build_without(&build, &[&names])? } else { Vec::new() };
            match all_at_once.into_iter().chain(builds).flatten().find(is_same) {
                Some(shorter) => build = shorter,
                None => return Ok((build, variants)),
            }
        }
    }

    /// `build` without the `idle` controls, if that is as good as `unpruned`.
    fn attempt(&self, unpruned: &BuildInfo, build: &BuildInfo, idle: &[String]) -> Result<Option<Weighed>> {
        let Some(shorter) = self.build_without(build, &[idle])?.pop().flatten() else { return Ok(None) };
        let (shorter, variants) = self.without_inert(shorter)?;
        Ok(Some(self.weigh(unpruned, shorter, variants)?).filter(|weighed| weighed.is_as_good))
    }

    /// Puts a weaker fact in the place of each where that gains as much, so that more launches hit the guard.
    fn weaken(&self, unpruned: &BuildInfo, kept: Pruned, facts: &LaunchFacts) -> Result<Pruned> {
        let controls = &kept.build.controls;
        let weakening = |names: &[String]| {
            let weaker = |it| facts.weaker(it).filter(|_| names.contains(&it.name())).unwrap_or(it);
            Vec::from_iter(controls.iter().map(weaker).cloned())
        };
        let names =
            Vec::from_iter(controls.iter().filter(|it| facts.weaker(it).is_some()).map(Control::name));
        if names.is_empty() {
            return Ok(kept);
        }
        let builds = self.scorer.compile_all(&Vec::from_iter(names.chunks(1).map(weakening)));
        let variants = names.into_iter().zip(builds).map(|(name, build)| Ok((name, if_valid(build)?)));
        let mut idle = self.weigh(unpruned, kept.build.clone(), variants.collect::<Result<_>>()?)?.idle;
        while !idle.is_empty() {
            if let Some(build) = if_valid(self.scorer.compile(&weakening(&idle)))?
                && self.weigh(unpruned, build.clone(), Vec::new())?.is_as_good
            {
                return Ok(kept.with_build(build));
            }
            idle.truncate(idle.len() / 2);
        }
        Ok(kept)
    }

    /// Measures `build`, each of its variants and the unpruned winner, in turns.
    fn weigh(&self, unpruned: &BuildInfo, build: BuildInfo, variants: Vec<Variant>) -> Result<Weighed> {
        let reference = (unpruned.fingerprint != build.fingerprint).then_some(unpruned);
        let mut builds = vec![Some(&build), reference];
        builds.extend(variants.iter().map(|(_, build)| build.as_ref()));
        let is_timed = self.scorer.run.is_timed();
        let needed = (self.run_noise / SMALLEST_EFFECT).powi(2).ceil() as usize;
        let rounds = if is_timed {
            needed.min(self.most_scores / builds.len()).clamp(FEWEST_ROUNDS, MOST_ROUNDS)
        } else {
            1
        };
        let present = Vec::from_iter(builds.iter().flatten().copied());
        let mut measured = self.scorer.measure_in_turns(&present, rounds)?.into_iter();
        // One that is absent or fails has none.
        let samples = Vec::from_iter(builds.iter().map(|build| build.and_then(|_| measured.next()?.ok())));
        let noise = noise(samples.iter().flatten().map(Vec::as_slice));
        let within = |errors: f64| {
            if is_timed { 1.0 + SMALLEST_EFFECT.max(errors * noise / (rounds as f64).sqrt()) } else { 1.0 }
        };

        let scores: Vec<Option<f64>> = samples.iter().map(|samples| samples.as_deref().map(median)).collect();
        let ratio = |((name, _), without): (Variant, &Option<f64>)| Some((name, (*without)? / scores[0]?));
        let mut ratios = Vec::from_iter(variants.into_iter().zip(&scores[2..]).filter_map(ratio));
        ratios.sort_by(|a, b| a.1.total_cmp(&b.1));
        let idle = ratios.iter().filter(|(_, ratio)| *ratio <= within(IDLE_WITHIN));
        let idle = idle.map(|(name, _)| name.clone()).collect();
        let is_as_good = scores[0]
            .is_some_and(|score| scores[1].is_none_or(|unpruned| score <= unpruned * within(AS_GOOD_WITHIN)));
        let slowdowns = ratios.into_iter().filter(|_| is_timed).collect();
        let before_and_after = scores[1].zip(scores[0]).map(Into::into);
        Ok(Weighed { pruned: Pruned { build, slowdowns, before_and_after }, idle, is_as_good })
    }
}
