//! Where a program's GPU time goes, which kernels are tuned, and at which launches they are scored and verified.

use std::sync::Arc;

use indexmap::IndexMap;

use super::code::Code;
use super::coverage::names;
use super::paused_launch::verify_in_turn;
use super::{
    Conditions, Coverage, InPlaceSummary, Launched, MeasureError, PausedLaunch, ProbedProgram, Profile,
    ScoredLaunch,
};
use crate::capture::{KernelShare, Launch, Pick, choose_tuned, picks, scored};
use crate::compile::{Build, DeviceModule, KernelId};
use crate::error::{Error, Result};
use crate::gpu::GpuAccess;
use crate::measure::Rules;
use crate::ptx::kernel_name;
use crate::search::Attempt;
use crate::text::list;

pub(crate) struct KernelProfile {
    pub build: Arc<Build>,
    target: ProbedProgram,
    conditions: Conditions,
    /// Those that were launched, and are in our own sources.
    kernels: Vec<Kernel>,
    /// The largest first. A template's instances count as one.
    pub shares: Vec<KernelShare>,
    total_ms: f64,
    /// What each of its two runs printed.
    pub printed: [String; 2],
    /// At the launches that are scored.
    pub coverage: Coverage,
}

struct Kernel {
    id: KernelId,
    name: String,
    module: DeviceModule,
    launches: Vec<Launch>,
}

impl KernelProfile {
    /// `target` is `build` with the probe in it, and has to pass `rules`.
    pub fn take(
        build: Arc<Build>,
        target: ProbedProgram,
        rules: &Rules,
        conditions: Conditions,
        gpu: &GpuAccess<'_>,
    ) -> Result<Self> {
        if !build.has_whole_modules() {
            return Err(Error::unfit("its device code is compiled for a later link, or for debugging"));
        }
        let profile = || {
            let profile =
                gpu.alone(0, &target.cancel, || Profile::take(&target).map_err(MeasureError::into_error))?;
            let why = match rules.judge(&profile.output, Some(profile.total_ms())) {
                Ok(_) => return Ok(profile),
                Err(_) if profile.launches.is_empty() => "no launch through the CUDA runtime was seen".into(),
                Err(invalid) => format!("with its launches timed one by one, the program {invalid}"),
            };
            Err(Error::unfit(why))
        };
        let (mut first, second) = (profile()?, profile()?);
        first.steady_with(&second);

        let (modules, total_ms) = (build.modules()?, first.total_ms());
        let mut launches: IndexMap<usize, Vec<Launch>> = IndexMap::new();
        first.launches.iter().for_each(|launch| launches.entry(launch.kernel).or_default().push(*launch));
        let (owners, mut kernels, mut shares) = (first.owners(modules), Vec::new(), IndexMap::new());
        for (number, launches) in launches {
            let (mangled, module) = owners[number];
            let name = if mangled.is_empty() { "(unknown)".into() } else { kernel_name(mangled) };
            let unseen = KernelShare { name: name.clone(), ..KernelShare::default() };
            let share = shares.entry(name.clone()).or_insert(unseen);
            share.launches += launches.len();
            share.share += launches.iter().map(|launch| launch.ms).sum::<f64>() / total_ms;
            if let Some(module) = module {
                let id = KernelId { unit: module.unit, mangled: mangled.into() };
                kernels.push(Kernel { id, name, module: module.clone(), launches });
            }
        }
        let shares =
            shares.sorted_by(|_, a, _, b| b.share.total_cmp(&a.share)).map(|(_, share)| share).collect();
        let (printed, coverage) = ([first.output.stdout, second.output.stdout], Coverage::default());
        Ok(Self { build, target, conditions, kernels, shares, total_ms, printed, coverage })
    }

    /// Marks the kernels that are `asked` for as tuned, or with none, those that take enough of the time.
    pub fn choose(&mut self, asked: &[String]) -> Result<()> {
        let is_ours = |share: &&mut KernelShare| self.kernels.iter().any(|kernel| kernel.name == share.name);
        let ours: Vec<&mut KernelShare> = self.shares.iter_mut().filter(is_ours).collect();
        if ours.is_empty() {
            return Err(Error::unfit("every kernel that it launches is in code that was not compiled here"));
        }
        choose_tuned(ours, asked)
    }

    fn scored(&self) -> Vec<(&Kernel, Pick)> {
        let share_of = |kernel: &Kernel| self.shares.iter().find(|share| share.name == kernel.name);
        let all =
            self.kernels.iter().filter_map(|kernel| Some((kernel, share_of(kernel)?, &kernel.launches[..])));
        scored(all, self.total_ms)
    }

    fn pause_at(&self, kernel: &Kernel, launch: Launch) -> Result<PausedLaunch, MeasureError> {
        PausedLaunch::new(&self.target, launch, &kernel.id.mangled, &kernel.module, self.conditions)
    }

    /// Pauses a copy of the program at each launch that is scored. Only the first has to succeed, and a kernel that
    /// is then timed nowhere is not tuned.
    pub fn pause(&mut self, gpu: &GpuAccess<'_>) -> Result<Vec<ScoredLaunch>> {
        let (mut scored, mut coverage) = (Vec::new(), Coverage::default());
        let open = |mut pause: PausedLaunch| Ok((gpu.alone(0, &self.target.cancel, || pause.open())?, pause));
        for (kernel, pick) in self.scored() {
            for (launch, weight) in [(pick.typical, pick.total_ms / pick.typical.ms), (pick.first, 0.0)] {
                let (checked, pause) = match self.pause_at(kernel, launch).and_then(open) {
                    Err(MeasureError::Unfit(why)) if !scored.is_empty() => {
                        gpu.log.warn(format!("a launch of {} is not scored: {why}", kernel.name));
                        break;
                    }
                    opened => opened.map_err(MeasureError::into_error)?,
                };
                if weight > 0.0 || !checked.is_blind {
                    coverage.0.entry(kernel.id.clone()).or_default().push(checked);
                    let launched = Launched::Kernel(kernel.id.clone());
                    scored.push(ScoredLaunch::new(pause, launched, weight));
                }
                if !checked.is_blind || pick.first.nth == pick.typical.nth {
                    break;
                }
            }
        }
        let is_timed = |name: &str| coverage.0.keys().any(|kernel| kernel_name(&kernel.mangled) == name);
        let mut left = Vec::new();
        for share in self.shares.iter_mut().filter(|share| share.tuned && !is_timed(&share.name)) {
            share.tuned = false;
            left.push(&share.name);
        }
        if !left.is_empty() {
            let left = list(left);
            gpu.log.warn(format!("not every kernel can be scored at once, so these are not tuned: {left}"));
        }
        self.coverage = coverage;
        Ok(scored)
    }

    /// Compares each kernel whose code is not the same in `program`, at the first and the last launch of each of its shapes.
    pub fn verify(&self, program: &Build, gpu: &GpuAccess<'_>) -> Attempt<InPlaceSummary> {
        let (modules, mut coverage, mut pauses) = (program.modules()?, Coverage::default(), Vec::new());
        for kernel @ Kernel { id, .. } in &self.kernels {
            let Some(module) = modules.iter().find(|module| module.unit == id.unit) else { continue };
            if module.kernels.get(&id.mangled) == kernel.module.kernels.get(&id.mangled) {
                continue;
            }
            coverage.0.insert(id.clone(), self.coverage.0.get(id).cloned().unwrap_or_default());
            let mut launches: Vec<_> =
                picks(&kernel.launches).iter().flat_map(|pick| [pick.first, pick.last]).collect();
            launches.dedup_by_key(|launch| launch.nth);
            let code = Code { cubin: &module.cubin, mangled: &id.mangled, shape: None };
            for launch in launches {
                match self.pause_at(kernel, launch) {
                    Ok(pause) => pauses.push((launch.order, id, (pause, code))),
                    Err(MeasureError::Error(error)) => return Err(error.into()),
                    Err(_) => {}
                }
            }
        }
        pauses.sort_by_key(|(order, ..)| *order);
        let (kernels, pauses): (Vec<_>, Vec<_>) =
            pauses.into_iter().map(|(_, id, pause)| (id, pause)).unzip();
        let all_checked = gpu.alone(0, &self.target.cancel, || verify_in_turn(pauses))?;
        kernels.into_iter().zip(all_checked).for_each(|(id, checked)| coverage.0[id].extend(checked));
        let mut unlaunched = program.kernels_changed_from(&self.build)?;
        unlaunched.retain(|id| self.kernels.iter().all(|kernel| kernel.id != *id));
        Ok(InPlaceSummary { unlaunched: names(&unlaunched), ..coverage.summary(&self.shares) })
    }
}
