//! A program whose build is known, watched by the agent: its kernels are scored at replayed launches.

use std::sync::Arc;

use indexmap::IndexMap;

use super::coverage::names;
use super::replay::{Replayed, Replayer};
use super::{Coverage, InPlaceSummary};
use crate::capture::{CountedShapes, Draft, KernelShare, Profile, Recording, Saving, Wanted};
use crate::compile::{Assembler, Build, Builder, KernelId};
use crate::error::{Error, Result};
use crate::gpu::GpuAccess;
use crate::ptx::Module;
use crate::sys::files;

/// Runs the program of a workload, as it is built under the base's macros, to save launches of a profile in a draft.
pub(crate) type Save<'a> = &'a dyn Fn(usize, &Profile, &[Wanted], &Draft) -> Result<Vec<Saving>>;

pub(crate) struct WatchedProgram {
    builder: Arc<Builder>,
    replayer: Replayer,
    /// For all the units that have device code.
    pub assembler: Assembler,
    pub base: Arc<Build>,
    /// One for each workload.
    profiles: Vec<Profile>,
    /// The largest first. Each is the mean of its shares in the workloads.
    pub shares: Vec<KernelShare>,
    /// At the launches that are scored.
    pub coverage: Coverage,
    /// Those launches' memory, from which a server is started again.
    saved: Vec<Draft>,
    /// Whether it does not end, and so cannot be timed whole.
    is_endless: bool,
}

impl WatchedProgram {
    /// `base` is what `assembler` makes of the program that ran for `recordings`.
    pub fn new(
        builder: Arc<Builder>,
        replayer: Replayer,
        (assembler, base): (Assembler, Build),
        (recordings, shapes): (&[Arc<Recording>], &CountedShapes),
        is_endless: bool,
    ) -> Result<Self> {
        if !base.has_whole_modules() {
            return Err(Error::unfit(
                "its device code is compiled for debugging, or with link-time optimisation",
            ));
        }
        let profile = |recording: &Arc<Recording>| Profile::of(recording, Some(base.modules()?), shapes);
        let profiles = recordings.iter().map(profile).collect::<Result<_>>()?;
        let (shares, coverage, saved) = Default::default();
        Ok(Self {
            builder,
            replayer,
            assembler,
            base: base.into(),
            profiles,
            shares,
            coverage,
            saved,
            is_endless,
        })
    }

    /// Marks the kernels that are `asked` for as tuned, or with none, those that take enough of any workload's time.
    /// Gives the launches to be saved in each.
    pub fn choose(&mut self, asked: &[String]) -> Result<Vec<Vec<Wanted>>> {
        let wanted = self.profiles.iter_mut().map(|profile| profile.choose(asked)).collect();
        let mut all = IndexMap::<&str, KernelShare>::new();
        for share in self.profiles.iter().flat_map(|profile| &profile.shares) {
            let sum =
                all.entry(&share.name).or_insert(KernelShare { launches: 0, share: 0.0, ..share.clone() });
            sum.launches += share.launches;
            sum.share += share.share / self.profiles.len() as f64;
            sum.tuned |= share.tuned;
        }
        self.shares =
            all.sorted_by(|_, a, _, b| b.share.total_cmp(&a.share)).map(|(_, share)| share).collect();
        wanted
    }

    /// Runs each workload once more, and replays what is `wanted` of it.
    pub fn replay(
        &mut self,
        wanted: &[Vec<Wanted>],
        save: Save<'_>,
        gpu: &GpuAccess<'_>,
    ) -> Result<Replayed> {
        let mut replayed = Replayed::default();
        for (workload, wanted) in wanted.iter().enumerate() {
            let draft = Draft::temporary(self.builder.scratch_folder()?);
            let saved = save(workload, &self.profiles[workload], wanted, &draft)?;
            let kernel = |wanted| self.profiles[workload].kernels_of(wanted).swap_remove(0);
            // A launch that only verifies is not missed if it was not saved.
            let all = wanted
                .iter()
                .zip(saved)
                .filter(|(wanted, it)| wanted.is_scored() || matches!(it, Saving::Saved(_)));
            let launches = Vec::from_iter(all.map(|(wanted, saving)| (kernel(wanted), saving.launch())));
            self.replayer.open(&mut replayed, (workload, draft.path()), &launches, &self.base, gpu)?;
            self.saved.push(draft);
        }
        replayed.settle(&mut self.shares, wanted.len(), gpu)?;
        self.coverage = replayed.coverage.clone();
        Ok(replayed)
    }

    pub fn may_have_run(&self, id: &KernelId) -> bool {
        self.profiles.iter().any(|it| it.has_launched(&id.mangled) || it.has_whole_graphs())
    }

    /// Whether nothing is known to vouch for a change to a kernel. The program's own check does for all that it launches.
    pub fn is_kept(&self, id: &KernelId, has_verdict: bool) -> bool {
        let is_replayed = self.profiles.iter().any(|profile| profile.can_replay(id));
        let is_doubted = self.coverage.unverified().any(|other| other == id);
        !self.may_have_run(id) || !has_verdict && (!is_replayed || is_doubted)
    }

    /// The names of the kernels that have to stay as they are. One that does nothing is the same under any option.
    pub fn kept(&self, has_verdict: bool) -> Result<Vec<String>> {
        let mut kept = Vec::new();
        for module in self.base.modules()? {
            let text = module.ptx.as_deref().map(files::read).transpose()?.unwrap_or_default();
            let ptx = Module::parse(&text);
            let ids = ptx.working_kernels().map(|it| KernelId { unit: module.unit, mangled: it.into() });
            kept.extend(
                ids.filter(|id| module.kernels.contains_key(&id.mangled) && self.is_kept(id, has_verdict)),
            );
        }
        Ok(names(&kept))
    }

    /// The hash by which a winner knows a kernel.
    pub fn original(&self, id: &KernelId) -> Option<String> {
        self.profiles.iter().find_map(|profile| profile.original(id))
    }

    pub fn summary(&self) -> InPlaceSummary {
        InPlaceSummary { is_of_capture: self.is_endless, ..self.coverage.summary(&self.shares) }
    }
}
