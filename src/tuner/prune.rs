//! Cutting a winner down to the controls that matter.
//!
//! A genetic search carries along whatever did no harm. Macros are left alone: without one, the
//! rest may break the user's constraints.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::session::Session;
use super::stopwatch::Stopwatch;
use crate::compile::Build;
use crate::controls::Control;
use crate::error::Result;
use crate::stats::{median, noise};

/// A control that is worth less than this, or than noise can show, does nothing.
const SMALLEST_EFFECT: f64 = 0.005;
/// What noise can show, in standard errors of one median. The second is the wider, or noise alone
/// would often bring back a control that was just found idle.
const IDLE_WITHIN: f64 = 2.0;
const AS_GOOD_WITHIN: f64 = 3.5;
const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 7;

pub(super) struct Pruned {
    pub build: Arc<Build>,
    /// For each control's name, the time without it over the time with it.
    pub slowdowns: BTreeMap<String, f64>,
    /// If a control that changed the code was dropped, the scores with all and with those that are left, from the same rounds.
    pub before_and_after: Option<[f64; 2]>,
}

impl Pruned {
    pub fn unweighed(build: Arc<Build>) -> Self {
        Self { build, slowdowns: BTreeMap::new(), before_and_after: None }
    }
}

/// `run_noise` is the relative noise of one run, as far as it is known.
pub(super) fn prune(
    session: &Session<'_>,
    watch: &dyn Stopwatch,
    winner: Arc<Build>,
    run_noise: f64,
) -> Result<Pruned> {
    let pruner = Pruner { session, watch, run_noise };
    let (unpruned, variants) = pruner.without_inert(winner)?;
    if variants.is_empty() {
        return Ok(Pruned::unweighed(unpruned));
    }
    session.note("Removing the controls that do nothing");
    let mut kept = pruner.weigh(&unpruned, Arc::clone(&unpruned), variants)?;
    // Two controls may each do nothing only because the other is there. So all that are idle go
    // together if the result holds up against the unpruned winner, and otherwise one at a time.
    let (mut all_at_once, mut needed) = (true, Vec::new());
    loop {
        let idle = kept.idle.iter().filter(|name| !needed.contains(*name)).cloned();
        let idle: Vec<String> = idle.take(if all_at_once { usize::MAX } else { 1 }).collect();
        if idle.is_empty() {
            break;
        }
        match pruner.attempt(&unpruned, &kept.pruned.build, &idle)? {
            Some(shorter) => kept = shorter,
            None if idle.len() > 1 => all_at_once = false,
            None => needed.extend(idle),
        }
    }
    Ok(kept.pruned)
}

/// Drops only the controls that change no code, which takes no run.
pub(super) fn without_inert(
    session: &Session<'_>,
    watch: &dyn Stopwatch,
    build: Arc<Build>,
) -> Result<Arc<Build>> {
    Ok(Pruner { session, watch, run_noise: 0.0 }.without_inert(build)?.0)
}

/// A control's name, and the build without it, unless that fails.
type Variant = (String, Option<Build>);

struct Weighed {
    pruned: Pruned,
    /// The controls that do nothing, the most useless first.
    idle: Vec<String>,
    is_as_good: bool,
}

struct Pruner<'a> {
    session: &'a Session<'a>,
    watch: &'a dyn Stopwatch,
    run_noise: f64,
}

impl Pruner<'_> {
    fn build_without(&self, build: &Build, removals: &[&[String]]) -> Result<Vec<Option<Build>>> {
        let without = |names: &&[String]| {
            build.controls.iter().filter(|control| !names.contains(&control.name())).cloned().collect()
        };
        let lists: Vec<Vec<Control>> = removals.iter().map(without).collect();
        Ok(self.watch.build_all(&lists, &self.session.settings.cancel)?.into_iter().map(Result::ok).collect())
    }

    /// Drops the controls that change no code, which takes no run. Returns what is left, and the
    /// build without each of its controls.
    fn without_inert(&self, mut build: Arc<Build>) -> Result<(Arc<Build>, Vec<Variant>)> {
        loop {
            let names: Vec<String> =
                build.controls.iter().filter(|control| !control.is_macro()).map(Control::name).collect();
            let builds = self.build_without(&build, &names.chunks(1).collect::<Vec<_>>())?;
            let is_same = |other: &Build| other.fingerprint == build.fingerprint;
            let (inert, variants): (Vec<Variant>, Vec<Variant>) =
                names.into_iter().zip(builds).partition(|(_, other)| other.as_ref().is_some_and(is_same));
            let (names, builds): (Vec<String>, Vec<Option<Build>>) = inert.into_iter().unzip();
            let all_at_once =
                if names.len() > 1 { self.build_without(&build, &[&names])? } else { Vec::new() };
            match all_at_once.into_iter().chain(builds).flatten().find(is_same) {
                Some(shorter) => build = Arc::new(shorter),
                None => return Ok((build, variants)),
            }
        }
    }

    /// `build` without the `idle` controls, if that is as good as `unpruned`.
    fn attempt(&self, unpruned: &Build, build: &Build, idle: &[String]) -> Result<Option<Weighed>> {
        let Some(shorter) = self.build_without(build, &[idle])?.pop().flatten() else { return Ok(None) };
        let (shorter, variants) = self.without_inert(Arc::new(shorter))?;
        Ok(Some(self.weigh(unpruned, shorter, variants)?).filter(|weighed| weighed.is_as_good))
    }

    /// Measures `build`, each of its variants and the unpruned winner, in turns.
    fn weigh(&self, unpruned: &Build, build: Arc<Build>, variants: Vec<Variant>) -> Result<Weighed> {
        let reference = (unpruned.fingerprint != build.fingerprint).then_some(unpruned);
        let builds: Vec<Option<&Build>> = [Some(&*build), reference]
            .into_iter()
            .chain(variants.iter().map(|(_, build)| build.as_ref()))
            .collect();
        let samples = self.scores(&builds)?;
        let noise = noise(samples.iter().flatten().map(Vec::as_slice));
        let rounds = samples[0].as_ref().map_or(1, Vec::len) as f64;
        let within = |errors: f64| {
            if self.session.is_timed() {
                1.0 + SMALLEST_EFFECT.max(errors * noise / rounds.sqrt())
            } else {
                1.0
            }
        };

        let scores: Vec<Option<f64>> = samples.iter().map(|samples| samples.as_deref().map(median)).collect();
        let ratios = variants
            .iter()
            .zip(&scores[2..])
            .filter_map(|((name, _), without)| Some((name.clone(), (*without)? / scores[0]?)));
        let mut ratios: Vec<(String, f64)> = ratios.collect();
        ratios.sort_by(|a, b| a.1.total_cmp(&b.1));
        let idle = ratios
            .iter()
            .filter(|(_, ratio)| *ratio <= within(IDLE_WITHIN))
            .map(|(name, _)| name.clone())
            .collect();
        let is_as_good = scores[0]
            .is_some_and(|score| scores[1].is_none_or(|unpruned| score <= unpruned * within(AS_GOOD_WITHIN)));
        let slowdowns = ratios.into_iter().filter(|_| self.session.is_timed()).collect();
        let before_and_after = scores[1].zip(scores[0]).map(Into::into);
        Ok(Weighed { pruned: Pruned { build, slowdowns, before_and_after }, idle, is_as_good })
    }

    /// The scores of each build. One that is absent or fails has none.
    fn scores(&self, builds: &[Option<&Build>]) -> Result<Vec<Option<Vec<f64>>>> {
        let (session, cancel) = (self.session, &self.session.settings.cancel);
        if !session.is_timed() {
            return Ok(builds
                .iter()
                .map(|build| build.map(|build| vec![session.goal.score(build.figures)]))
                .collect());
        }
        let rounds =
            ((self.run_noise / SMALLEST_EFFECT).powi(2).ceil() as usize).clamp(FEWEST_ROUNDS, MOST_ROUNDS);
        let mut samples: Vec<Option<Vec<f64>>> =
            builds.iter().map(|build| build.map(|_| Vec::new())).collect();
        session.on_gpu(0, cancel, || {
            for index in (0..builds.len()).cycle().take(rounds * builds.len()) {
                if let (Some(build), Some(times)) = (builds[index], samples[index].take()) {
                    samples[index] =
                        self.watch.time(build, cancel)?.ok().map(|time| [times, vec![time]].concat());
                }
            }
            Ok(samples)
        })
    }
}
