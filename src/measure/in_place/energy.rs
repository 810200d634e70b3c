//! The energy of a launch: the card's power while it is made over and over, times how long each takes.

use std::time::{Duration, Instant};
use std::{panic, thread};

use super::MeasureError;
use super::code::Side;
use super::memory::{Memory, Restore};
use crate::error::Error;
use crate::gpu::Monitor;

/// The sensor samples only now and then, and its counter moves about ten times a second.
const WINDOW: Duration = Duration::from_secs(1);
/// The GPU is idle for a moment after each batch.
const BATCH_MS: f64 = 20.0;
const MOST_RESTORES_IN_BATCH: u64 = 500;
/// The share of the energy beyond which subtracting them leaves mostly error.
const MOST_IN_RESTORES: f64 = 0.8;

impl Memory {
    /// That of one launch of the candidate that is loaded, which takes about `ms`.
    pub(super) fn joules(&mut self, ms: f64, monitor: &Monitor) -> Result<f64, MeasureError> {
        let launches = ((BATCH_MS / ms) as u64).clamp(1, 20_000);
        if self.can_repeat()? {
            return self
                .joules_of_each(launches, monitor, |it| it.channel.queue(format!("repeat 1 {launches}")));
        }
        let launches = launches.min(MOST_RESTORES_IN_BATCH);
        let mut with_restores = |each: u64| {
            self.joules_of_each(launches, monitor, |it| {
                for _ in 0..launches {
                    it.restore(Side::Candidate, Restore::Changes);
                    it.channel.queue(format!("repeat 1 {each}"));
                }
            })
        };
        let (restores, both) = (with_restores(0)?, with_restores(1)?);
        if restores > MOST_IN_RESTORES * both {
            let why =
                "a kernel's energy is too small to tell from that of putting back the memory that it changes";
            return Err(Error::input(why).note("tune for time instead").into());
        }
        Ok(both - restores)
    }

    /// Whether a launch does the same work on what the one before it has left. Passing with poison in an output shows that
    /// the kernel does not read its results there, but a counter may lie among them.
    fn can_repeat(&mut self) -> Result<bool, MeasureError> {
        if self.spans.iter().filter_map(|span| span.output).any(|it| it.poisoned.is_none()) {
            return Ok(false);
        }
        self.restore(Side::Candidate, Restore::Changes);
        self.channel.queue("repeat 1 2".into());
        Ok(self.differences(Side::Candidate, true)?.is_empty())
    }

    /// `queue` queues a batch of `count` things.
    fn joules_of_each(
        &mut self,
        count: u64,
        monitor: &Monitor,
        queue: impl Fn(&mut Self),
    ) -> Result<f64, MeasureError> {
        thread::scope(|scope| {
            let (watts, start, mut done) = (scope.spawn(|| monitor.mean_watts(WINDOW)), Instant::now(), 0);
            while done == 0 || !watts.is_finished() {
                queue(self);
                self.channel.ask("times")?;
                done += count;
            }
            let seconds = start.elapsed().as_secs_f64() / done as f64;
            Ok(seconds * watts.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?)
        })
    }
}
