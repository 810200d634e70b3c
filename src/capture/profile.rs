//! The first run of a command: where the GPU's time goes, and which launches stand for it.

use std::collections::HashMap;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::choice::{KernelShare, choose_tuned, scored};
use super::image::Image;
use super::launch::{Launch, as_ms};
use super::process::{Kernel, PendingLaunch, Process, Watcher};
use super::session::Session;
use crate::error::{Error, Result};
use crate::ptx::{Entry, Module, kernel_name};
use crate::sys::cancel::CancelToken;
use crate::sys::process::End;
use crate::text::tail;

/// Later ones are not timed, which bounds the memory of a profile.
const MOST_LAUNCHES: usize = 1_000_000;

#[derive(Default)]
struct Recorder(Mutex<Recorded>);

#[derive(Default)]
struct Recorded {
    images: HashMap<blake3::Hash, Image>,
    /// With how often each has been launched outside a graph.
    kernels: IndexMap<Kernel, u64>,
    /// One that was never seen to finish has no time.
    launches: Vec<Launch>,
}

impl Watcher for Recorder {
    fn on_image(&self, hash: blake3::Hash, image: Image) {
        self.0.lock().images.insert(hash, image);
    }

    fn on_launch(
        &self,
        _: &mut Process,
        PendingLaunch { kernel, shape, is_in_graph, .. }: PendingLaunch,
    ) -> Option<u64> {
        let Recorded { kernels, launches, .. } = &mut *self.0.lock();
        if is_in_graph || launches.len() == MOST_LAUNCHES {
            return None;
        }
        let entry = kernels.entry(kernel);
        let (kernel, count) = (entry.index(), entry.or_default());
        launches.push(Launch { kernel, nth: *count, shape, ms: 0.0, order: launches.len() });
        *count += 1;
        Some(launches.len() as u64)
    }

    fn on_time(&self, number: u64, nanoseconds: u64) {
        if let Some(launch) = self.0.lock().launches.get_mut((number as usize).wrapping_sub(1)) {
            launch.ms = as_ms(nanoseconds);
        }
    }
}

/// A kernel that can be replayed.
pub(super) struct Tunable {
    pub kernel: Kernel,
    pub ptx: Vec<u8>,
    pub entry: Entry,
    launches: Vec<Launch>,
}

/// A launch that is to be saved.
pub(super) struct Wanted {
    /// The kernel's place among the tunable ones.
    pub kernel: usize,
    pub launch: Launch,
    /// How many such launches the program's time holds. With none, it only verifies the one before it.
    pub weight: f64,
}

pub(super) struct Profile {
    /// The largest first.
    pub shares: Vec<KernelShare>,
    pub tunable: Vec<Tunable>,
    /// Every one, tunable or not.
    pub launched: Vec<Kernel>,
    pub images: HashMap<blake3::Hash, Image>,
    total_ms: f64,
    pub was_stopped: bool,
}

impl Profile {
    pub fn take(session: &Session<'_>, cancel: &CancelToken) -> Result<Self> {
        let recorder = Recorder::default();
        let output = session.run(&recorder, cancel)?;
        let was_stopped = matches!(output.end, End::TimedOut(_));
        if !was_stopped && !output.succeeded() {
            return Err(Error::input(format!("the command {}", output.end)).note(tail(&output.text(), 10)));
        }
        let Recorded { images, kernels, launches } = recorder.0.into_inner();
        let total_ms: f64 = launches.iter().map(|launch| launch.ms).sum();
        if total_ms == 0.0 {
            let error = Error::input("the command was not seen to finish a launch of any kernel");
            return Err(error.note(match was_stopped {
                true => "it was stopped at its time limit; allow longer with --run-timeout",
                false => "launches are seen through LD_PRELOAD, which sudo, ssh, containers and some launchers drop",
            }));
        }

        let mut by_kernel = vec![Vec::new(); kernels.len()];
        launches
            .into_iter()
            .filter(|launch| launch.ms > 0.0)
            .for_each(|launch| by_kernel[launch.kernel].push(launch));
        let launched = kernels.keys().cloned().collect();
        let (mut shares, mut tunable) = (IndexMap::<String, KernelShare>::new(), Vec::new());
        for ((kernel, count), launches) in kernels.into_iter().zip(by_kernel) {
            let name = kernel_name(&kernel.mangled);
            let share = shares.entry(name.clone()).or_insert(KernelShare { name, ..KernelShare::default() });
            let (is_first, code) = (share.launches == 0, code_of(&kernel, &images));
            share.launches += count as usize;
            share.share += launches.iter().map(|launch| launch.ms).sum::<f64>() / total_ms;
            // One instance that can be tuned is enough.
            share.obstacle = code.as_ref().err().cloned().filter(|_| is_first || share.obstacle.is_some());
            tunable.extend(code.map(|(ptx, entry)| Tunable { kernel, ptx, entry, launches }));
        }
        let shares =
            shares.sorted_by(|_, a, _, b| b.share.total_cmp(&a.share)).map(|(_, share)| share).collect();
        Ok(Self { shares, tunable, launched, images, total_ms, was_stopped })
    }

    /// Marks the kernels that are tuned, and gives their launches.
    pub fn choose(&mut self, asked: &[String]) -> Result<Vec<Wanted>> {
        let is_asked = |share: &&KernelShare| asked.iter().any(|name| share.is_called(name));
        if let Some((name, why)) =
            self.shares.iter().filter(is_asked).find_map(|it| Some((&it.name, it.obstacle.as_ref()?)))
        {
            return Err(Error::input(format!("{name} cannot be tuned: {why}")));
        }
        choose_tuned(self.shares.iter_mut().filter(|share| share.obstacle.is_none()).collect(), asked)?;
        let tuned =
            self.tunable.iter().enumerate().filter_map(|(place, Tunable { kernel, launches, .. })| {
                let name = kernel_name(&kernel.mangled);
                Some((
                    place,
                    self.shares.iter().find(|share| share.tuned && share.name == name)?,
                    &launches[..],
                ))
            });
        let mut wanted = Vec::new();
        for (kernel, pick) in scored(tuned, self.total_ms) {
            wanted.push(Wanted { kernel, launch: pick.typical, weight: pick.total_ms / pick.typical.ms });
            wanted.extend((pick.first.nth != pick.typical.nth).then_some(Wanted {
                kernel,
                launch: pick.first,
                weight: 0.0,
            }));
        }
        if wanted.is_empty() {
            let error =
                Error::input("none of the command's kernels can be tuned from what it gives the driver");
            return Err(error
                .note("for kernels that you build, add PTX, as -arch=sm_90 does, or use --build and --run"));
        }
        Ok(wanted)
    }
}

/// A kernel's PTX and what that says of it, or why it cannot be replayed.
fn code_of(kernel: &Kernel, images: &HashMap<blake3::Hash, Image>) -> Result<(Vec<u8>, Entry), String> {
    if kernel.is_graph() {
        return Err("the kernels in a graph are not captured".into());
    }
    let ptx = kernel.code.and_then(|hash| images[&hash].find_ptx(&kernel.mangled));
    let entry = ptx.as_ref().and_then(|ptx| Module::parse(ptx).entry(&kernel.mangled));
    let (ptx, entry) = ptx.zip(entry).ok_or("it has only machine code for this GPU")?;
    match entry.obstacle.or(entry.uses_textures.then_some("a texture")) {
        Some(obstacle) => Err(format!("it uses {obstacle}")),
        None => Ok((ptx, entry)),
    }
}
