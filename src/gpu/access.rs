//! A run's use of its GPU: having it alone, and telling the user when something else is there.

use std::sync::Once;

use super::lock::GpuLock;
use super::{Gpu, Monitor};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::sys::cancel::CancelToken;
use crate::sys::queue::TicketQueue;

pub(crate) struct GpuAccess<'a> {
    threads: TicketQueue,
    /// With no GPU there is nothing to share.
    lock: Option<GpuLock>,
    pub monitor: Monitor,
    pub log: Log<'a>,
    told_of_waiting: Once,
    told_of_load: Once,
}

impl<'a> GpuAccess<'a> {
    pub fn new(gpu: Option<&Gpu>, log: Log<'a>) -> Result<Self> {
        let (lock, monitor) = (gpu.map(GpuLock::of).transpose()?, Monitor::of(gpu));
        let threads = TicketQueue::new(1);
        Ok(Self { threads, lock, monitor, log, told_of_waiting: Once::new(), told_of_load: Once::new() })
    }

    /// Runs `work` while nothing else of ours, in any process, uses the GPU. The lowest `ticket` goes first.
    pub fn alone<T, E: From<Error>>(
        &self,
        ticket: usize,
        cancel: &CancelToken,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let warn = || self.log.warn("another tuner is using this GPU, so the two take turns");
        let on_wait = || self.told_of_waiting.call_once(warn);
        let _turn = self.threads.wait(ticket);
        let _across_processes = self.lock.as_ref().map(|lock| lock.lock(cancel, on_wait)).transpose()?;
        work()
    }

    /// Call it when none of our own programs or servers is running.
    pub fn warn_of_outside_load(&self, cancel: &CancelToken) -> Result<()> {
        let warn = || {
            self.log.warn("another program is using this GPU, which can disturb every time that is measured")
        };
        if self.monitor.is_working()
            && self.alone(0, cancel, || Ok::<_, Error>(self.monitor.processes()))? > 0
        {
            self.told_of_load.call_once(warn);
        }
        Ok(())
    }
}
