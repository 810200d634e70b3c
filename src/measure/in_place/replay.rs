//! Getting saved launches ready to be timed in the replay server.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rayon::prelude::*;

use super::code::Code;
use super::tolerance::Tolerances;
use super::{
    CapturedLaunch, Conditions, Coverage, Launched, MeasureError, ReplayServer, ReplayedLaunch, ScoredLaunch,
    VerificationCoverage,
};
use crate::capture::{KernelShare, SavedLaunch};
use crate::compile::{Build, DeviceModule, KernelId};
use crate::error::{Error, Result};
use crate::gpu::GpuAccess;
use crate::measure::Effort;
use crate::ptx::kernel_name;
use crate::search::Failure;

/// For a launch that is compared nowhere.
const GAP: VerificationCoverage = VerificationCoverage {
    is_blind: false,
    is_unsteady: false,
    has_gaps: true,
    tolerances: Tolerances::NONE,
};

#[derive(Clone)]
pub(crate) struct Replayer {
    pub server: ReplayServer,
    pub conditions: Conditions,
}

/// The launches that are scored, and what comparing them is worth.
#[derive(Default)]
pub(crate) struct Replayed {
    pub launches: Vec<ScoredLaunch>,
    pub coverage: Coverage,
    /// Each kernel of which a launch is left out, and why.
    left_out: Vec<(KernelId, String)>,
}

impl Replayer {
    /// Starts a server for each of a workload's `launches`, whose files are in `folder`. Those with no weight are spares
    /// for the one before them. `base` has to outlast them.
    pub fn open(
        &self,
        replayed: &mut Replayed,
        (workload, folder): (usize, &Path),
        launches: &[(KernelId, Result<SavedLaunch, String>)],
        base: &Build,
        gpu: &GpuAccess<'_>,
    ) -> Result<()> {
        let groups =
            Vec::from_iter(launches.chunk_by(|_, (_, next)| next.as_ref().is_ok_and(|it| it.weight == 0.0)));
        let prepare = |kernel: &KernelId, launch: &SavedLaunch, fills_zeros| {
            let rebuilt = base.kernel(kernel).map_err(Failure::into_error)?.0;
            let cubin = own_code(folder, launch).unwrap_or_else(|| rebuilt.cubin.clone());
            self.launch(folder, launch.clone(), &DeviceModule { cubin, ..rebuilt.clone() }, fills_zeros)
        };
        gpu.alone(0, &self.server.cancel, || {
            let start = |(kernel, launch): &(KernelId, Result<SavedLaunch, String>)| {
                let launch = launch.clone().map_err(MeasureError::Unfit)?;
                let mut replayed = prepare(kernel, &launch, false)?;
                replayed.start();
                Ok((replayed, launch))
            };
            let started: Vec<Result<_, MeasureError>> =
                groups.par_iter().map(|group| start(&group[0])).collect();
            for (group, started) in groups.iter().zip(started) {
                let kernel = &group[0].0;
                let score = |replayed, launch: &SavedLaunch, weight| {
                    let (launched, mut replayed) =
                        choose_base(replayed, own_code(folder, launch), kernel, base)?;
                    let checked = replayed.open()?;
                    // Code for this launch alone is verified by this launch alone.
                    let facts = if checked.vouches() { launch.facts.clone() } else { Vec::new() };
                    Ok((
                        checked,
                        ScoredLaunch { workload, facts, ..ScoredLaunch::new(replayed, launched, weight) },
                    ))
                };
                let typical = match started.and_then(|(it, launch)| score(it, &launch, launch.weight)) {
                    Ok(typical) => typical,
                    Err(MeasureError::Error(error)) => return Err(error),
                    Err(why) => {
                        replayed.left_out.push((kernel.clone(), why.to_string()));
                        continue;
                    }
                };
                // Where it can vouch for nothing, another launch may, or else the same with other data.
                let saved = || group.iter().flat_map(|(_, launch)| launch);
                let spares =
                    saved().skip(1).map(|it| (it, false)).chain(saved().take(1).map(|it| (it, true)));
                let spares = spares.filter(|_| typical.0.is_blind).map(|(launch, fills_zeros)| {
                    prepare(kernel, launch, fills_zeros).and_then(|it| score(it, launch, 0.0))
                });
                let spare = spares.flatten().find(|(checked, _)| !checked.is_blind && !checked.has_gaps);
                for (checked, scored) in [typical].into_iter().chain(spare) {
                    replayed.coverage.0.entry(kernel.clone()).or_default().push(checked);
                    replayed.launches.push(scored);
                }
            }
            self.server.cancel.check()
        })
    }

    /// `module` has the code with which outputs are compared. Nothing is started yet.
    fn launch(
        &self,
        folder: &Path,
        launch: SavedLaunch,
        module: &DeviceModule,
        fills_zeros: bool,
    ) -> Result<ReplayedLaunch, MeasureError> {
        let captured =
            CapturedLaunch { server: self.server.clone(), folder: folder.into(), launch, fills_zeros };
        ReplayedLaunch::of_capture(captured, module, self.conditions)
    }
}

/// The program's own code, if the launch was saved with that.
fn own_code(folder: &Path, launch: &SavedLaunch) -> Option<PathBuf> {
    launch.cubin.as_ref().or(Some(&launch.ptx).filter(|file| !file.is_empty())).map(|file| folder.join(file))
}

/// A candidate has to beat both the program's `own` code and our build of the same PTX, or a newer ptxas would pass
/// for a gain by a control.
fn choose_base(
    mut replayed: ReplayedLaunch,
    mut own: Option<PathBuf>,
    kernel: &KernelId,
    base: &Build,
) -> Result<(Launched, ReplayedLaunch), MeasureError> {
    let shape = replayed.own().shape;
    if let Some(cubin) = &own {
        let mut time =
            |cubin| replayed.measure(Code { cubin, mangled: &kernel.mangled, shape }, Effort::Thorough);
        let own_ms = time(cubin)?;
        let rebuilt_ms = time(&base.kernel(kernel).map_err(Failure::into_error)?.0.cubin).map_err(|failure| match failure {
            MeasureError::Failed(invalid) => MeasureError::Unfit(format!(
                "what this ptxas makes of its PTX does not do what the program's code does: {}\n  use the program's compiler with --nvcc, or allow for rounding with --rtol",
                invalid.parts().1
            )),
            other => other,
        })?;
        own.take_if(|_| rebuilt_ms < own_ms);
    }
    Ok((Launched::Captured { kernel: kernel.clone(), shape, base: own }, replayed))
}

impl Replayed {
    /// Says which launches are left out. A kernel that has none left is not tuned, and one that has some is unverified.
    /// It fails if that leaves one of so many `workloads` with no launch, or no kernel to tune.
    pub fn settle(
        &mut self,
        shares: &mut [KernelShare],
        workloads: usize,
        gpu: &GpuAccess<'_>,
    ) -> Result<()> {
        let is_timed = |name: &str| self.coverage.0.keys().any(|kernel| kernel_name(&kernel.mangled) == name);
        let why_not =
            |name: &str| self.left_out.iter().find(|(kernel, _)| kernel_name(&kernel.mangled) == name);
        for share in shares.iter_mut().filter(|share| share.tuned && !is_timed(&share.name)) {
            let why = why_not(&share.name).map_or("not every kernel can be scored at once", |(_, why)| why);
            (share.tuned, share.obstacle) = (false, Some(why.into()));
        }
        let has_launch = |workload| self.launches.iter().any(|it| it.workload == workload && it.weight > 0.0);
        let describe = |(kernel, why): &(KernelId, String)| {
            format!("a launch of {} cannot be replayed: {why}", kernel_name(&kernel.mangled))
        };
        if !shares.iter().any(|share| share.tuned) || !(0..workloads).all(has_launch) {
            return Err(Error::unfit(
                self.left_out.first().map_or("no launch can be replayed".into(), describe),
            ));
        }
        for left_out @ (kernel, _) in &self.left_out {
            gpu.log.warn(describe(left_out));
            let name = kernel_name(&kernel.mangled);
            if shares.iter().any(|share| share.tuned && share.name == name) {
                self.coverage.0.entry(kernel.clone()).or_default().push(GAP);
            }
        }
        Ok(())
    }

    /// Those whose code a candidate's score depends on.
    pub fn kernels(&self) -> Vec<KernelId> {
        let timed = self.launches.iter().filter_map(|launch| launch.launched.kernel().cloned());
        IndexSet::<KernelId>::from_iter(timed).into_iter().collect()
    }
}
