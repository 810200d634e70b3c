//! A child that shares our terminal: its input, its output and its Ctrl-C.

use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::guardian::Guarded;
use super::{End, cannot_run};
use crate::error::Result;

/// How long it has to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// If it is still running when this is dropped, it is ended, with all that it started.
pub(crate) struct Attached {
    child: Child,
    guarded: Guarded,
}

impl Attached {
    pub fn start(command: &mut Command) -> Result<Self> {
        let guarded = Guarded::new(command);
        Ok(Self { child: command.spawn().map_err(|cause| cannot_run(command, &cause))?, guarded })
    }

    /// How it ended, if it does so within `time`.
    pub fn wait(&mut self, time: Duration) -> Option<End> {
        let start = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if start.elapsed() < time => thread::sleep(Duration::from_millis(2)),
                status => return status.ok().flatten().map(End::from),
            }
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.wait(Duration::ZERO).is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            self.wait(GRACE);
            let _ = (self.child.kill(), self.child.wait());
            self.guarded.kill_strays();
        }
    }
}
