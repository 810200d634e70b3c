//! A child that shares our terminal: its input, its output and its Ctrl-C.

use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::guardian::Guarded;
use super::{End, cannot_run, wait_up_to};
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

    /// Ends it, and whatever it has left running even if it has ended itself.
    pub fn end_all(mut self) {
        self.end();
        self.guarded.kill_strays();
    }

    /// Says whether it was still running.
    fn end(&mut self) -> bool {
        let is_running = self.wait(Duration::ZERO).is_none();
        if is_running {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            self.wait(GRACE);
            let _ = (self.child.kill(), self.child.wait());
        }
        is_running
    }

    /// How it ended, if it does so within `time`.
    pub fn wait(&mut self, time: Duration) -> Option<End> {
        wait_up_to(&mut self.child, time)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.end() {
            self.guarded.kill_strays();
        }
    }
}
