//! Where the GPU's time goes in a command, and which launches stand for it.

use indexmap::IndexMap;

use super::choice::{KernelShare, choose_tuned, scored};
use super::constancy::Constancies;
use super::launch::Launch;
use super::origin::{KernelCode, Origin, code_of};
use super::process::Kernel;
use super::recording::{Recording, Seen};
use super::shapes::CountedShapes;
use crate::compile::{DeviceModule, KernelId};
use crate::error::{Error, Result};
use crate::job::Shape;
use crate::ptx::kernel_name;

/// A kernel that can be replayed.
pub(super) struct Tunable {
    pub kernel: Kernel,
    pub code: KernelCode,
    /// The hash by which a winner knows it.
    original: Option<String>,
    launches: Vec<Launch>,
    pub constancies: Constancies,
}

/// A launch that is to be saved.
pub(crate) struct Wanted {
    /// The kernel's place among the tunable ones.
    pub(super) kernel: usize,
    pub(super) launch: Launch,
    pub role: Role,
    /// Whether all that it stands for have its shape.
    pub(super) has_one_shape: bool,
    /// If not, those that can have a variant.
    pub(super) large_shapes: Vec<Shape>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It stands for so many such launches.
    Scored(f64),
    /// It verifies in place of the scored one before it, if that can vouch for nothing.
    Spare,
}

pub(crate) struct Profile {
    /// The largest first.
    pub shares: Vec<KernelShare>,
    pub(super) tunable: Vec<Tunable>,
    /// Every one, tunable or not.
    pub(super) launched: Vec<Kernel>,
    total_ms: f64,
    pub was_stopped: bool,
}

impl Profile {
    /// With the `modules` of the program's build, only their kernels can be tuned.
    pub fn of(
        recording: &Recording,
        modules: Option<&[DeviceModule]>,
        shapes: &CountedShapes,
    ) -> Result<Self> {
        recording.check()?;
        shapes.check(recording.seen.launches.iter().filter(|it| it.ms > 0.0).map(|it| &it.shape))?;
        let (total_ms, was_stopped) = (recording.counted_ms(shapes), recording.was_stopped());

        let Seen { kernels, launches, constancies, .. } = &recording.seen;
        let mut by_kernel = vec![Vec::new(); kernels.len()];
        let finished = launches.iter().filter(|launch| launch.ms > 0.0 && shapes.has(&launch.shape));
        finished.for_each(|launch| by_kernel[launch.kernel].push(*launch));
        let (mut shares, mut tunable) = (IndexMap::<String, KernelShare>::new(), Vec::new());
        for (place, ((kernel, count), launches)) in kernels.iter().zip(by_kernel).enumerate() {
            let name = kernel_name(&kernel.mangled);
            let share = shares.entry(name.clone()).or_insert(KernelShare { name, ..KernelShare::default() });
            let code = code_of(kernel, &recording.seen, modules);
            // One instance that can be tuned is enough.
            let has_none = share.launches == 0 || share.obstacle.is_some();
            share.obstacle = code.as_ref().err().cloned().filter(|_| has_none);
            share.launches += *count as usize;
            share.share += launches.iter().map(|launch| launch.ms).sum::<f64>() / total_ms;
            tunable.extend(code.map(|code| Tunable {
                kernel: kernel.clone(),
                code,
                original: recording.seen.original(kernel),
                launches,
                constancies: constancies.get(&place).cloned().unwrap_or_default(),
            }));
        }
        let shares =
            shares.sorted_by(|_, a, _, b| b.share.total_cmp(&a.share)).map(|(_, share)| share).collect();
        Ok(Self { shares, tunable, launched: kernels.keys().cloned().collect(), total_ms, was_stopped })
    }

    /// Marks the kernels that are tuned, and gives the launches at which candidates are scored. After each come the
    /// first and the last of its kind, as spares for where it can vouch for nothing.
    pub fn choose(&mut self, asked: &[String]) -> Result<Vec<Wanted>> {
        let is_asked = |share: &&KernelShare| asked.iter().any(|name| share.is_called(name));
        let blocked = |share: &KernelShare| {
            Some(format!("{} cannot be tuned: {}", share.name, share.obstacle.as_ref()?))
        };
        if let Some(why) = self.shares.iter().filter(is_asked).find_map(blocked) {
            return Err(Error::unfit(why));
        }
        choose_tuned(self.shares.iter_mut().filter(|share| share.obstacle.is_none()).collect(), asked)?;
        let all =
            self.tunable.iter().enumerate().filter_map(|(place, Tunable { kernel, code, launches, .. })| {
                let name = kernel_name(&kernel.mangled);
                let share = self.shares.iter().find(|share| share.name == name)?;
                // Only a build has options, which can slow a kernel that is not tuned.
                (share.tuned || matches!(code.origin, Origin::Units(_))).then_some((
                    place,
                    share,
                    &launches[..],
                ))
            });
        let mut wanted = Vec::new();
        for (kernel, pick) in scored(all, self.total_ms) {
            let role = Role::Scored(pick.total_ms / pick.typical.ms);
            wanted.push(Wanted {
                kernel,
                launch: pick.typical,
                role,
                has_one_shape: pick.has_one_shape,
                large_shapes: pick.large_shapes,
            });
            let spares = [Some(pick.first), (!self.was_stopped).then_some(pick.last)].into_iter().flatten();
            let spare = |launch| Wanted {
                kernel,
                launch,
                role: Role::Spare,
                has_one_shape: false,
                large_shapes: Vec::new(),
            };
            wanted.extend(spares.filter(|launch| launch.nth != pick.typical.nth).map(spare));
        }
        match self.shares.iter().find_map(blocked).filter(|_| wanted.is_empty()) {
            Some(why) => Err(Error::unfit(format!("none of the command's kernels can be tuned; {why}"))),
            None => Ok(wanted),
        }
    }

    /// The kernels of a build that a wanted launch stands for.
    pub fn kernels_of(&self, wanted: &Wanted) -> Vec<KernelId> {
        self.tunable[wanted.kernel].ids()
    }

    pub fn can_replay(&self, kernel: &KernelId) -> bool {
        self.tunable.iter().any(|tunable| tunable.ids().contains(kernel))
    }

    pub fn has_launched(&self, mangled: &str) -> bool {
        self.launched.iter().any(|kernel| kernel.mangled == mangled)
    }

    /// Whether it launched a graph whose kernels are not known.
    pub fn has_whole_graphs(&self) -> bool {
        self.launched.iter().any(Kernel::is_graph)
    }

    /// The hash by which a winner knows a kernel of a build, if that can be replayed and its code was seen.
    pub fn original(&self, kernel: &KernelId) -> Option<String> {
        self.tunable.iter().find(|tunable| tunable.ids().contains(kernel))?.original.clone()
    }
}

impl Wanted {
    pub fn is_scored(&self) -> bool {
        matches!(self.role, Role::Scored(_))
    }
}

impl Tunable {
    fn ids(&self) -> Vec<KernelId> {
        let Origin::Units(units) = &self.code.origin else { return Vec::new() };
        units.iter().map(|&unit| KernelId { unit, mangled: self.kernel.mangled.clone() }).collect()
    }
}
