//! A run of a command with each of its launches timed.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};

use super::constancy::Constancies;
use super::image::Image;
use super::launch::{Launch, as_ms};
use super::nvrtc_source::NvrtcSource;
use super::process::{Kernel, PendingLaunch, Process, Watcher};
use super::replacements::{Replacements, may_be_for};
use super::session::Session;
use super::shapes::CountedShapes;
use crate::artifact::{Shape, Winner};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{End, Output};
use crate::target::Arch;
use crate::text::tail;

/// Later ones are not timed, which bounds the memory of a profile.
const MOST_LAUNCHES: usize = 1_000_000;

pub(crate) struct Recording {
    pub output: Output,
    pub(super) seen: Seen,
}

#[derive(Default)]
pub(super) struct Seen {
    pub images: HashMap<blake3::Hash, Image>,
    /// The PTX from which the program made an image as it ran.
    made_from: HashMap<blake3::Hash, Vec<u8>>,
    /// By the hash of the PTX that NVRTC made of each.
    pub sources: HashMap<blake3::Hash, Arc<NvrtcSource>>,
    /// With how often each has been launched.
    pub kernels: IndexMap<Kernel, u64>,
    /// One that was never seen to finish has no time.
    pub launches: Vec<Launch>,
    /// By the kernels' places.
    pub constancies: HashMap<usize, Constancies>,
}

/// The first run of a program that can also be timed whole.
#[derive(Clone)]
pub(crate) struct FirstRun {
    pub recording: Arc<Recording>,
    /// How it ended with no agent in it, if it was run so as well.
    pub plain_end: Option<End>,
}

impl FirstRun {
    /// One that fails or runs too long with the agent in it may still work without. Gives the output of its last run.
    pub fn take(session: &Session<'_>, cancel: &CancelToken) -> Result<(Self, Output)> {
        let (recording, command) = (Arc::new(Recording::take(session, cancel)?), &session.command);
        let is_needed = !recording.output.succeeded();
        let plain = is_needed.then(|| command.run(&command.limits(cancel))).transpose()?;
        let plain_end = plain.as_ref().map(|output| output.end);
        Ok((Self { recording: Arc::clone(&recording), plain_end }, plain.unwrap_or(recording.output.clone())))
    }
}

impl Recording {
    pub fn take(session: &Session<'_>, cancel: &CancelToken) -> Result<Self> {
        Self::record(session, &[], true, cancel)
    }

    /// It is for their times alone. Those of `winners` that fit take the place of the program's kernels.
    pub fn with_winners(session: &Session<'_>, winners: &[Winner], cancel: &CancelToken) -> Result<Self> {
        Self::record(session, winners, false, cancel)
    }

    fn record(
        session: &Session<'_>,
        winners: &[Winner],
        reads_arguments: bool,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let recorder = Recorder { arch: session.gpu.arch, winners, reads_arguments, seen: Mutex::default() };
        Ok(Self { output: session.run(&recorder, cancel)?, seen: recorder.seen.into_inner() })
    }

    /// The shape and the time of each launch of the kernel that a winner is for.
    pub fn launches_of(&self, winner: &Winner) -> Vec<(Shape, f64)> {
        let is_it = |kernel: &Kernel| {
            may_be_for(winner, &kernel.mangled)
                && self.seen.original(kernel).as_ref() == Some(&winner.original)
        };
        let places = Vec::from_iter(self.seen.kernels.keys().map(is_it));
        self.seen
            .launches
            .iter()
            .filter(|launch| places[launch.kernel])
            .map(|launch| (launch.shape, launch.ms))
            .collect()
    }

    /// Fails unless it ran well, and was seen to use the GPU.
    pub fn check(&self) -> Result<()> {
        let output = &self.output;
        if !self.was_stopped() && !output.succeeded() {
            return Err(Error::unfit(format!("the command {}", output.end)).note(tail(&output.text(), 10)));
        } else if self.total_ms() > 0.0 {
            return Ok(());
        }
        Err(Error::unfit("the command was not seen to finish a launch of any kernel").note(match self.was_stopped() {
            true => "it was stopped at its time limit; allow longer with --run-timeout",
            false => "launches are seen through LD_PRELOAD, which sudo, ssh, containers and some launchers drop",
        }))
    }

    /// The time of all its launches.
    pub fn total_ms(&self) -> f64 {
        self.counted_ms(&CountedShapes::default())
    }

    pub fn counted_ms(&self, shapes: &CountedShapes) -> f64 {
        self.seen.launches.iter().filter(|launch| shapes.has(&launch.shape)).map(|launch| launch.ms).sum()
    }

    /// Whether it was still running at its time limit.
    pub fn was_stopped(&self) -> bool {
        matches!(self.output.end, End::TimedOut(_))
    }
}

impl Seen {
    /// The hash by which a winner knows a kernel, if its code was seen.
    pub fn original(&self, kernel: &Kernel) -> Option<String> {
        Some(self.images.get(&kernel.code?)?.identity(&kernel.mangled)?.hash)
    }
}

struct Recorder<'a> {
    arch: Arch,
    winners: &'a [Winner],
    /// Whether the run is to show what stays the same over launches. That slows them.
    reads_arguments: bool,
    seen: Mutex<Seen>,
}

impl Watcher for Recorder<'_> {
    type State = Replacements;
    const WANTS_PTX: bool = true;

    fn on_ptx(&self, hash: blake3::Hash, ptx: Vec<u8>) {
        self.seen.lock().made_from.insert(hash, ptx);
    }

    fn on_source(&self, ptx: &[u8], source: NvrtcSource) {
        self.seen.lock().sources.insert(blake3::hash(ptx), source.into());
    }

    fn on_launch(
        &self,
        process: &mut Process<'_>,
        loaded: &mut Replacements,
        launch: PendingLaunch,
    ) -> Option<u64> {
        let PendingLaunch { ref function, shape, .. } = launch;
        for replacement in loaded.of(process, self.winners, function).serving(self.winners, &shape) {
            process.queue(format!("instead {replacement}"));
        }
        let image = process.image(function, self.arch);
        let mut seen = self.seen.lock();
        let Seen { kernels, images, made_from, .. } = &mut *seen;
        if let Some((hash, image)) = image.as_ref().filter(|(hash, _)| !images.contains_key(hash)) {
            let ptx = image.ptx.clone().or_else(|| made_from.get(hash).cloned());
            images.insert(*hash, Image { ptx, ..Image::clone(image) });
        }
        let entry =
            kernels.entry(Kernel { mangled: function.mangled.clone(), code: image.map(|(hash, _)| hash) });
        let (kernel, count) = (entry.index(), entry.or_default());
        let nth = std::mem::replace(count, *count + 1);

        let constancies = seen.constancies.entry(kernel).or_default();
        if self.reads_arguments && !function.is_graph() && constancies.count(&shape) {
            let known = constancies.sizes.clone();
            let (arguments, sizes) = MutexGuard::unlocked(&mut seen, || {
                let sizes = known.unwrap_or_else(|| process.argument_sizes());
                (process.arguments(&launch, &sizes).unwrap_or_default(), sizes)
            });
            let constancies = seen.constancies.entry(kernel).or_default();
            constancies.sizes = Some(sizes);
            constancies.add(&shape, &arguments);
        }
        (seen.launches.len() < MOST_LAUNCHES).then(|| {
            seen.launches.push(Launch { kernel, nth, shape, ms: 0.0 });
            seen.launches.len() as u64
        })
    }

    fn on_time(&self, number: u64, nanoseconds: u64) {
        if let Some(launch) = self.seen.lock().launches.get_mut((number as usize).wrapping_sub(1)) {
            launch.ms = as_ms(nanoseconds);
        }
    }
}
