//! What a worker knows of the launches that it replays from a program or a capture, beyond their total time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

use super::evaluator::Builds;
use super::program::Watched;
use crate::artifact::Sharing;
use crate::compile::{Build, Fingerprint, KernelId};
use crate::controls::Control;
use crate::error::Error;
use crate::input::TuningInput;
use crate::measure::Effort;
use crate::measure::in_place::{
    Baseline, ChangedKernel, Changes, Coverage, InPlace, ReplayServer, ScoredLaunch, confine, names,
};
use crate::search::{Attempt, if_valid};
use crate::stats::{self, Comparison, Side};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

/// A candidate is looked at again for one launch if it seemed to be this much faster there, and only so many are.
const CLEARLY_FASTER: f64 = 1.02;
const MOST_RIVALS: usize = 3;

pub(super) struct Replaying {
    pub measurer: InPlace,
    pub builds: Arc<Builds>,
    pub coverage: Coverage,
    pub server: ReplayServer,
    pub source: Source,
}

pub(super) enum Source {
    Program(Box<Watched>),
    /// With the hash by which a winner knows each kernel.
    Capture(HashMap<KernelId, String>),
}

/// Its methods answer the [requests](super::Worker) of the same names.
impl Replaying {
    /// With all the kernels that the controls can change.
    fn build(&self, controls: &[Control], cancel: &CancelToken) -> Attempt<Arc<Build>> {
        match &self.source {
            Source::Program(watched) if controls == watched.kernels.base.info.controls => {
                Ok(Arc::clone(&watched.kernels.base))
            }
            Source::Program(watched) => Ok(watched.kernels.assembler.build(controls, 0, cancel)?.into()),
            Source::Capture(_) => self.builds.get(controls, cancel),
        }
    }

    /// With no `has_verdict`, nothing is checked, and only `doubted` code is kept out.
    pub fn confine(
        &self,
        controls: &[Control],
        doubted: &[Fingerprint],
        has_verdict: Option<bool>,
        cancel: &CancelToken,
    ) -> Attempt<Vec<Control>> {
        let is_kept = |id: &KernelId| match (&self.source, has_verdict) {
            (Source::Program(watched), Some(has_verdict)) => watched.kernels.is_kept(id, has_verdict),
            _ => false,
        };
        confine(|controls| self.build(controls, cancel), controls, is_kept, doubted)
    }

    pub fn changes(
        &self,
        input: &TuningInput<'_>,
        user_files: &[PathBuf],
        controls: &[Control],
        only: Option<usize>,
        cancel: &CancelToken,
    ) -> Attempt<Changes> {
        self.with_baseline(input, user_files, cancel, |baseline| {
            self.changes_from(baseline, controls, only, cancel)
        })
    }

    pub fn with_baseline<T>(
        &self,
        input: &TuningInput<'_>,
        user_files: &[PathBuf],
        cancel: &CancelToken,
        work: impl FnOnce(&Baseline<'_>) -> Attempt<T>,
    ) -> Attempt<T> {
        let kernel = |it: &ScoredLaunch| it.launched.kernel().filter(|_| it.weight > 0.0).cloned();
        let scored = Vec::from_iter(self.measurer.launches.lock().iter().map(kernel));
        work(&Baseline {
            builder: &input.builder,
            base: &*self.build(&self.builds.base.info.controls, cancel)?,
            gpu: input.timed_on().ok_or_else(|| Error::failed("it has no GPU"))?,
            coverage: &self.coverage,
            scored: &scored,
            user_files,
            is_of_capture: input.capture().is_some(),
        })
    }

    /// The hash by which a winner knows a kernel, if the program's own code for it was seen.
    pub fn original(&self, kernel: &KernelId) -> Option<String> {
        match &self.source {
            Source::Program(watched) => watched.kernels.original(kernel),
            Source::Capture(originals) => originals.get(kernel).cloned(),
        }
    }

    fn changes_from(
        &self,
        baseline: &Baseline<'_>,
        controls: &[Control],
        only: Option<usize>,
        cancel: &CancelToken,
    ) -> Attempt<Changes> {
        let Baseline { base, scored, .. } = baseline;
        let build =
            if only.is_some() { self.builds.get(controls, cancel) } else { self.build(controls, cancel) }?;
        let mut changed = build.kernels_changed_from(base)?;
        changed.retain(|id| {
            only.is_none_or(|launch| scored.get(launch).is_some_and(|it| it.as_ref() == Some(id)))
        });
        let (launched, unlaunched): (Vec<_>, Vec<_>) = match &self.source {
            Source::Program(watched) => changed.into_iter().partition(|id| watched.kernels.may_have_run(id)),
            Source::Capture(originals) => {
                (changed.into_iter().filter(|id| originals.contains_key(id)).collect(), Vec::new())
            }
        };
        let describe = |id: &KernelId| {
            let original = self.original(id);
            let first = baseline.changed(&build, id, original.clone(), only.is_some(), cancel)?;
            let needs_twin = only.is_none() && first.shares(Sharing::CopyBack);
            let twin =
                needs_twin.then(|| baseline.changed(&build, id, original, true, cancel)).transpose()?;
            Ok([Some(first), twin.filter(|it| it.shares(Sharing::Address)).map(ChangedKernel::into_twin)])
        };
        let described: Vec<_> = launched.par_iter().map(describe).collect::<Attempt<_>>()?;
        let mut kernels = Vec::from_iter(described.into_iter().flatten().flatten());
        kernels.sort_by_key(|kernel| kernel.is_twin);
        // A kernel in a header has the same code in each source that includes it.
        let mut seen = std::collections::HashSet::new();
        kernels.retain(|it| seen.insert((it.winner.kernel.clone(), it.winner.original.clone(), it.code)));
        Ok(Changes { kernels, unlaunched: names(&unlaunched), helpers: files::read(&self.server.helpers())? })
    }

    pub fn rival_at(
        &self,
        input: &TuningInput<'_>,
        launch: usize,
        controls: &[Control],
        doubted: &[Fingerprint],
        cancel: &CancelToken,
    ) -> Attempt<Option<Vec<Control>>> {
        let time = |build: &Build, effort| input.gpu.alone(0, cancel, || self.time_at(launch, build, effort));
        let mut best = (time(&*self.builds.get(controls, cancel)?, Effort::Quick)? / CLEARLY_FASTER, None);
        let mut rivals = self.measurer.launches.lock()[launch].faster_than(best.0, doubted);
        rivals.truncate(MOST_RIVALS);
        for build in rivals.par_iter().map(|rival| self.builds.get(rival, cancel)).collect::<Vec<_>>() {
            let timed =
                if_valid(build.and_then(|build| {
                    Ok((time(&build, Effort::Thorough)?, Some(build.info.controls.clone())))
                }))?;
            best = timed.filter(|(ms, _)| *ms < best.0).unwrap_or(best);
        }
        Ok(best.1)
    }

    pub fn compare_at(
        &self,
        input: &TuningInput<'_>,
        launch: usize,
        [baseline, challenger]: &[Vec<Control>; 2],
        cancel: &CancelToken,
    ) -> Attempt<Comparison> {
        let builds = [self.builds.get(baseline, cancel)?, self.builds.get(challenger, cancel)?];
        let time = |side: Side| self.time_at(launch, &builds[side as usize], Effort::Thorough);
        input.gpu.alone(0, cancel, || stats::compare(stats::ROUNDS, 0.0, time))
    }

    pub fn time_at(&self, launch: usize, build: &Build, effort: Effort) -> Attempt<f64> {
        self.with_launch(launch, |it| it.measure(build, effort))?
    }

    pub fn with_launch<T>(
        &self,
        launch: usize,
        work: impl FnOnce(&mut ScoredLaunch) -> T,
    ) -> Result<T, Error> {
        let missing = || Error::failed("it has other launches than the first worker");
        self.measurer.launches.lock().get_mut(launch).map(work).ok_or_else(missing)
    }
}
