//! Verifying the winner's real build on every kernel whose code it changed, and saying what that is worth.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::kernel_profile::KernelProfile;
use super::stopwatch::InPlace;
use crate::compile::Build;
use crate::error::Result;
use crate::measure::in_place::{MeasureError, Tolerance, VerificationCoverage, picks, verify_in_turn};
use crate::ptx::kernel_name;
use crate::search::Invalid;
use crate::text::{excerpt, list, regex};
use crate::tuner::InPlaceSummary;
use crate::tuner::session::Session;
use crate::tuner::tune::Run;

/// What the comparisons at some launches add up to, kernel by kernel.
#[derive(Default)]
pub(super) struct Coverage(IndexMap<(usize, String), Vec<VerificationCoverage>>);

impl Coverage {
    pub fn of(watch: &InPlace<'_>) -> Self {
        let mut coverage = Self::default();
        watch
            .kernels
            .iter()
            .for_each(|(unit, mangled, checked)| coverage.add((*unit, mangled.clone()), Some(*checked)));
        coverage
    }

    fn add(&mut self, kernel: (usize, String), checked: Option<VerificationCoverage>) {
        self.0.entry(kernel).or_default().extend(checked);
    }

    fn kernels(&self, has: impl Fn(&[VerificationCoverage]) -> bool) -> Vec<String> {
        let names = self.0.iter().filter(|(_, all)| has(all)).map(|((_, mangled), _)| kernel_name(mangled));
        names.collect::<IndexSet<_>>().into_iter().collect()
    }

    pub fn summary(&self, profiled: &KernelProfile) -> InPlaceSummary {
        InPlaceSummary {
            unverified: Some(
                self.kernels(|all| all.iter().all(|one| one.is_blind) || all.iter().any(|one| one.has_gaps)),
            ),
            tolerance: self.tolerance(),
            ..InPlaceSummary::new(profiled.shares.clone())
        }
    }

    fn tolerance(&self) -> Option<Tolerance> {
        self.0.values().flatten().find_map(|checked| checked.tolerance)
    }

    /// Tells the user of each kernel that is not compared bit for bit, though they did not ask for that.
    pub fn warn(&self, run: &Run<'_>) {
        let instead = if run.baseline.rules.has_verdict() {
            "so only the program's own check vouches for it"
        } else {
            "so it is unverified"
        };
        let warn = |kernels: Vec<String>, text: String| {
            if !kernels.is_empty() {
                run.session.warn(format!("the output of {} {text}", list(kernels)));
            }
        };
        let tolerance = self.tolerance().unwrap_or(Tolerance::FOR_UNSTEADY);
        warn(
            self.kernels(|all| {
                all.iter().any(|one| one.is_unsteady && one.tolerance.is_some())
                    && !all.iter().any(|one| one.has_gaps)
            }),
            format!("can differ from launch to launch, so its floats are compared within {tolerance}"),
        );
        warn(
            self.kernels(|all| all.iter().any(|one| one.has_gaps)),
            format!("differs from launch to launch by more than a tolerance covers, {instead}"),
        );
        warn(
            self.kernels(|all| all.iter().all(|one| one.is_blind)),
            format!("is the same before and after a launch, and cannot be poisoned, {instead}"),
        );
    }
}

/// Compares each kernel that differs between `profiled` and `program`, at the first and the last launch of each of its shapes.
pub(super) fn verify(
    run: &Run<'_>,
    profiled: &KernelProfile,
    watch: &InPlace<'_>,
    program: &Build,
) -> Result<Result<Coverage, Invalid>> {
    let (modules, scored) = (program.modules()?, Coverage::of(watch));
    let (mut coverage, mut pauses) = (Coverage::default(), Vec::new());
    for kernel in &profiled.kernels {
        let key = (kernel.module.unit, kernel.mangled.clone());
        let Some(module) = modules.iter().find(|module| module.unit == key.0) else { continue };
        if module.kernels.get(&key.1) == kernel.module.kernels.get(&key.1) {
            continue;
        }
        coverage.0.insert(key.clone(), scored.0.get(&key).cloned().unwrap_or_default());
        let mut launches: Vec<_> =
            picks(&kernel.launches).iter().flat_map(|pick| [pick.first, pick.last]).collect();
        launches.dedup_by_key(|launch| launch.nth);
        for launch in launches {
            match profiled.pause_at(run, kernel, launch) {
                Ok(pause) => pauses.push((launch.order, key.clone(), (pause, &*module.cubin))),
                Err(MeasureError::Error(error)) => return Err(error),
                Err(_) => {}
            }
        }
    }
    pauses.sort_by_key(|(order, ..)| *order);
    let (kernels, pauses): (Vec<_>, Vec<_>) =
        pauses.into_iter().map(|(_, kernel, pause)| (kernel, pause)).unzip();
    match run.session.on_gpu(0, &run.session.settings.cancel, || Ok(verify_in_turn(pauses)))? {
        Ok(all_checked) => {
            kernels.into_iter().zip(all_checked).for_each(|(kernel, checked)| coverage.add(kernel, checked))
        }
        Err(failure) => return watch.blame(failure).map(Err),
    }
    Ok(Ok(coverage))
}

/// A line that the baseline `printed` in both its runs and `program` does not, unless it may be about speed.
pub(in crate::tuner) fn missing_line(
    session: &Session<'_>,
    printed: &[String; 2],
    program: &Build,
) -> Result<Option<String>> {
    let now = printed_by(session, program)?;
    let [again, now] = [&printed[1], &now].map(|text| text.lines().collect::<HashSet<_>>());
    let is_about_speed =
        |line| regex!(r"(?i)time|speed|flop|/s\b|[0-9]\W*[nuµm]?s(?:ec\w*)?\b").is_match(line);
    Ok(printed[0]
        .lines()
        .find(|line| again.contains(line) && !now.contains(line) && !is_about_speed(*line))
        .map(excerpt))
}

/// The standard output of one run, or nothing if that cannot be had.
pub(in crate::tuner) fn printed_by(session: &Session<'_>, program: &Build) -> Result<String> {
    let cancel = &session.settings.cancel;
    match session.on_gpu(0, cancel, || Ok(session.profile(program, cancel)))? {
        Ok(profile) => Ok(profile.output.stdout),
        Err(MeasureError::Error(error)) => Err(error),
        Err(_) => Ok(String::new()),
    }
}
