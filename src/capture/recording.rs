//! A run of a command with each of its launches timed.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::image::Image;
use super::launch::{Launch, as_ms};
use super::nvrtc_source::NvrtcSource;
use super::process::{Kernel, PendingLaunch, Process, Watcher};
use super::session::Session;
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{End, Output};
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
        let seen = Mutex::<Seen>::default();
        Ok(Self { output: session.run(&seen, cancel)?, seen: seen.into_inner() })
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
        self.seen.launches.iter().map(|launch| launch.ms).sum()
    }

    /// Whether it was still running at its time limit.
    pub fn was_stopped(&self) -> bool {
        matches!(self.output.end, End::TimedOut(_))
    }
}

impl Watcher for Mutex<Seen> {
    fn on_image(&self, hash: blake3::Hash, mut image: Image) {
        let mut seen = self.lock();
        image.ptx = image.ptx.or_else(|| seen.made_from.get(&hash).cloned());
        seen.images.insert(hash, image);
    }

    fn on_ptx(&self, hash: blake3::Hash, ptx: Vec<u8>) {
        self.lock().made_from.insert(hash, ptx);
    }

    fn on_source(&self, ptx: &[u8], source: NvrtcSource) {
        self.lock().sources.insert(blake3::hash(ptx), source.into());
    }

    fn on_launch(
        &self,
        _: &mut Process<'_>,
        PendingLaunch { kernel, shape, .. }: PendingLaunch,
    ) -> Option<u64> {
        let Seen { kernels, launches, .. } = &mut *self.lock();
        let entry = kernels.entry(kernel);
        let (kernel, count) = (entry.index(), entry.or_default());
        let nth = std::mem::replace(count, *count + 1);
        (launches.len() < MOST_LAUNCHES).then(|| {
            launches.push(Launch { kernel, nth, shape, ms: 0.0 });
            launches.len() as u64
        })
    }

    fn on_time(&self, number: u64, nanoseconds: u64) {
        if let Some(launch) = self.lock().launches.get_mut((number as usize).wrapping_sub(1)) {
            launch.ms = as_ms(nanoseconds);
        }
    }
}
