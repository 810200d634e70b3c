//! Getting saved launches ready to be timed in the replay server.

use std::path::Path;

use indexmap::IndexSet;

use super::code::Code;
use super::{
    CapturedLaunch, Conditions, Coverage, Launched, MeasureError, PausedLaunch, ReplayServer, ScoredLaunch,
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
pub(super) const GAP: VerificationCoverage =
    VerificationCoverage { is_blind: false, is_unsteady: false, has_gaps: true, tolerance: None };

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
    /// Starts a server for each of a workload's `launches`, whose files are in `folder`. `base` has to outlast them.
    pub fn open(
        &self,
        replayed: &mut Replayed,
        (workload, folder): (usize, &Path),
        launches: impl IntoIterator<Item = (KernelId, Result<SavedLaunch, String>)>,
        base: &Build,
        gpu: &GpuAccess<'_>,
    ) -> Result<()> {
        let mut wants_another = false;
        for (kernel, launch) in launches {
            // One with no weight stands in for the launch before it, where that one can vouch for nothing.
            if !std::mem::take(&mut wants_another) && launch.as_ref().is_ok_and(|launch| launch.weight == 0.0)
            {
                continue;
            }
            let open = |launch| {
                gpu.alone(0, &self.server.target.cancel, || self.score(folder, launch, &kernel, base))
            };
            match launch.map_err(MeasureError::Unfit).and_then(open) {
                Ok((scored, checked)) => {
                    wants_another = checked.is_blind;
                    replayed.coverage.0.entry(kernel).or_default().push(checked);
                    replayed.launches.push(ScoredLaunch { workload, ..scored });
                }
                Err(MeasureError::Error(error)) => return Err(error),
                Err(why) => replayed.left_out.push((kernel, why.to_string())),
            }
        }
        Ok(())
    }

    /// `module` has the code with which outputs are compared. Nothing is started yet.
    pub(super) fn pause(
        &self,
        folder: &Path,
        launch: SavedLaunch,
        module: &DeviceModule,
    ) -> Result<PausedLaunch, MeasureError> {
        let captured = CapturedLaunch { server: self.server.clone(), folder: folder.into(), launch };
        PausedLaunch::of_capture(captured, module, self.conditions)
    }

    /// Where a launch was saved with the program's own code, outputs are compared with that. A candidate then has to
    /// beat both that and our build of the same PTX, or a newer ptxas would pass for a gain by a control.
    fn score(
        &self,
        folder: &Path,
        launch: SavedLaunch,
        kernel: &KernelId,
        base: &Build,
    ) -> Result<(ScoredLaunch, VerificationCoverage), MeasureError> {
        let (shape, weight, rebuilt) =
            (launch.shape, launch.weight, base.kernel(kernel).map_err(Failure::into_error)?.0);
        let saved = launch.cubin.as_ref().or(Some(&launch.ptx).filter(|file| !file.is_empty()));
        let mut own = saved.map(|file| folder.join(file));
        let cubin = own.clone().unwrap_or_else(|| rebuilt.cubin.clone());
        let mut pause = self.pause(folder, launch, &DeviceModule { cubin, ..rebuilt.clone() })?;
        let checked = pause.open()?;
        if let Some(cubin) = &own {
            let mut time = |cubin| {
                pause.measure(Code { cubin, mangled: &kernel.mangled, shape: Some(shape) }, Effort::Thorough)
            };
            let own_ms = time(cubin)?;
            let rebuilt_ms = time(&rebuilt.cubin).map_err(|failure| match failure {
                MeasureError::Failed(invalid) => MeasureError::Unfit(format!(
                    "what this ptxas makes of its PTX does not do what the program's code does: {}\n  use the program's compiler with --nvcc, or allow for rounding with --rtol",
                    invalid.parts().1
                )),
                other => other,
            })?;
            own.take_if(|_| rebuilt_ms < own_ms);
        }
        let launched = Launched::Captured { kernel: kernel.clone(), shape, base: own };
        Ok((ScoredLaunch::new(pause, launched, weight), checked))
    }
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
