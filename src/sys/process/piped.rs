//! A child whose three streams are ours to use, for as long as it lives.

use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use std::os::unix::process::CommandExt;

use super::guardian::Guarded;
use super::{End, cannot_run, wait_up_to};
use crate::error::{Error, Result};

/// It is ended when this is dropped.
pub(crate) struct Piped {
    child: Child,
    /// How long it may take to end once it has been told to.
    grace: Duration,
    guarded: Option<Guarded>,
}

impl Piped {
    /// For one that ends when its input closes. No guardian kills it: it may have a machine to give back first.
    pub fn start(
        command: &mut Command,
        grace: Duration,
    ) -> Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(|cause| cannot_run(command, &cause))?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((Self { child, grace, guarded: None }, stdin, stdout, stderr))
            }
            _ => Err(Error::failed("a child has no pipes")),
        }
    }

    /// For one of which nothing is to be left.
    pub fn start_guarded(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        let guarded = Guarded::new(command);
        let (mut piped, stdin, stdout, stderr) = Self::start(command, Duration::from_secs(1))?;
        piped.guarded = Some(guarded);
        Ok((piped, stdin, stdout, stderr))
    }

    pub fn wait(&mut self, time: Duration) -> Option<End> {
        wait_up_to(&mut self.child, time)
    }

    /// Gives how it ended, if it does so by itself within `time`. If not, it is ended.
    pub fn finish(&mut self, time: Duration) -> Option<End> {
        let end = self.wait(time);
        for (signals, wait) in
            [(&[Signal::TERM, Signal::CONT][..], self.grace), (&[Signal::KILL], Duration::from_secs(5))]
        {
            // Until the leader is reaped, its id cannot pass to another group.
            if self.wait(Duration::ZERO).is_none() {
                for signal in signals {
                    let _ = kill_process_group(Pid::from_child(&self.child), *signal);
                }
                self.wait(wait);
            }
        }
        end
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        self.finish(Duration::ZERO);
        self.guarded.iter().for_each(Guarded::kill_strays);
    }
}
