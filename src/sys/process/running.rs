//! A child that has been started: reading its pipes, and ending its process group.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, setpriority_pgrp, waitid};

use super::guardian::Guarded;
use super::{End, Limits, MAX_OUTPUT_BYTES, Output, cannot_run};
use crate::error::{Error, Result};

/// How often the deadline and the cancel token are looked at.
const TICK: Duration = Duration::from_millis(20);
/// How long a child's pipes may outlive it.
const LINGER: Duration = Duration::from_millis(300);
const BACKGROUND_NICENESS: i32 = 15;

/// Runs a command to its end and collects its output. Nothing of its process group survives.
pub(crate) fn run(command: &mut Command, limits: &Limits) -> Result<Output> {
    let mut child = Running::start(command.stdin(Stdio::null()).stdout(Stdio::piped()), limits)?;
    let forced_end = child.watch(limits, |_| false);
    child.finish(forced_end, limits)
}

#[derive(Default)]
pub(super) struct Pipe {
    source: Option<File>,
    pub bytes: Vec<u8>,
}

impl Pipe {
    pub fn new(end: Option<impl Into<OwnedFd>>) -> Self {
        Self { source: end.map(|end| end.into().into()), bytes: Vec::new() }
    }
}

/// Its whole group is killed when this is dropped.
pub(super) struct Running {
    child: Child,
    is_reaped: bool,
    stdout: Pipe,
    stderr: Pipe,
    /// What it says in a conversation.
    pub replies: Pipe,
    guarded: Guarded,
}

impl Running {
    pub fn start(command: &mut Command, limits: &Limits) -> Result<Self> {
        limits.cancel.check()?;
        let guarded = Guarded::new(command);
        let spawned = command.stderr(Stdio::piped()).process_group(0).spawn();
        let mut child = spawned.map_err(|cause| cannot_run(command, &cause))?;
        if limits.background {
            // Best effort: the child may be gone already.
            let _ = setpriority_pgrp(Some(Pid::from_child(&child)), BACKGROUND_NICENESS);
        }
        let (stdout, stderr) = (Pipe::new(child.stdout.take()), Pipe::new(child.stderr.take()));
        Ok(Self { child, is_reaped: false, stdout, stderr, replies: Pipe::default(), guarded })
    }

    /// Reads until the child exits, or `enough`, or a limit is passed, which it then gives.
    pub fn watch(&mut self, limits: &Limits, enough: impl Fn(&Self) -> bool) -> Option<End> {
        while !enough(self) && !self.has_exited() && !limits.cancel.is_cancelled() {
            if self.flooded() {
                return Some(End::Flooded);
            } else if let Some(limit) = limits.passed() {
                return Some(End::TimedOut(limit));
            }
            self.pump();
        }
        None
    }

    /// Ends whatever is left of the group, and gives all that was printed.
    pub fn finish(&mut self, forced_end: Option<End>, limits: &Limits) -> Result<Output> {
        if !self.has_exited() {
            self.signal(Signal::TERM);
            self.pump_until(Self::has_exited, limits.grace);
            self.guarded.kill_strays();
        }
        self.signal(Signal::KILL);
        self.is_reaped = true;
        let status = self.child.wait();
        let status = status.map_err(|cause| Error::failed(format!("cannot wait for a child: {cause}")))?;
        self.pump_until(Self::closed, LINGER);
        limits.cancel.check()?;

        let end = forced_end.or(self.flooded().then_some(End::Flooded)).unwrap_or(status.into());
        let [stdout, stderr] =
            [&self.stdout, &self.stderr].map(|pipe| String::from_utf8_lossy(&pipe.bytes).into_owned());
        Ok(Output { end, stdout, stderr })
    }

    fn signal(&self, signal: Signal) {
        // Until the leader is reaped, its id cannot pass to another group.
        if !self.is_reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    /// Whether the child has ended, without reaping it.
    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let child = WaitId::Pid(Pid::from_child(&self.child));
        self.is_reaped || !matches!(waitid(child, options), Ok(None) | Err(rustix::io::Errno::INTR))
    }

    fn pipes(&self) -> impl Iterator<Item = &Pipe> {
        [&self.stdout, &self.stderr, &self.replies].into_iter()
    }

    fn closed(&self) -> bool {
        self.pipes().all(|pipe| pipe.source.is_none())
    }

    fn flooded(&self) -> bool {
        self.pipes().any(|pipe| pipe.bytes.len() > MAX_OUTPUT_BYTES)
    }

    /// Reads what is there, waiting at most one tick for it.
    fn pump(&mut self) {
        if self.closed() {
            // A process closes its pipes just before it can be waited for.
            thread::sleep(Duration::from_micros(300));
            return;
        }
        let open = self.pipes().filter_map(|pipe| pipe.source.as_ref());
        let mut watched: Vec<_> = open.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        if poll(&mut watched, Timespec::try_from(TICK).ok().as_ref()).is_err() {
            return;
        }
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let pipes = [&mut self.stdout, &mut self.stderr, &mut self.replies];
        let open = pipes.into_iter().filter(|pipe| pipe.source.is_some());
        for (pipe, _) in open.zip(ready).filter(|(_, ready)| *ready) {
            let mut chunk = [0; 1 << 16];
            match pipe.source.as_mut().map(|source| source.read(&mut chunk)) {
                Some(Ok(length)) if length > 0 && pipe.bytes.len() <= MAX_OUTPUT_BYTES => {
                    pipe.bytes.extend_from_slice(&chunk[..length]);
                }
                Some(Err(cause)) if cause.kind() == io::ErrorKind::Interrupted => {}
                _ => pipe.source = None,
            }
        }
    }

    fn pump_until(&mut self, done: impl Fn(&Self) -> bool, longest: Duration) {
        let start = Instant::now();
        while !done(self) && start.elapsed() < longest {
            self.pump();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}
