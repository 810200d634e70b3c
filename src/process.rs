//! The only place that starts other programs.
//!
//! A child gets a process group of its own, so that its whole tree can be ended. Its output is
//! bounded, and so is the wait for pipes that its own children may still hold.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, setpriority_pgrp, waitid};

use crate::cancel::CancelToken;
use crate::error::{Error, Result};

/// A child that prints more than this on one stream is ended.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// How often the deadline and the cancel token are looked at.
const TICK: Duration = Duration::from_millis(20);
/// How long a child has to clean up after SIGTERM, and how long its pipes may outlive it.
const GRACE: Duration = Duration::from_millis(300);
const BACKGROUND_NICENESS: i32 = 15;

/// When a child is ended, and how it shares the processor.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    deadline: Option<(Instant, Duration)>,
    cancel: CancelToken,
    background: bool,
}

impl Limits {
    /// The clock starts now, and is shared by every child run under these limits.
    pub fn new(timeout: Duration, cancel: &CancelToken) -> Self {
        let deadline = Instant::now().checked_add(timeout).map(|at| (at, timeout));
        Self { deadline, cancel: cancel.clone(), background: false }
    }

    /// For quick questions to a tool, such as its version.
    pub fn brief() -> Self {
        Self::new(Duration::from_secs(60), &CancelToken::new())
    }

    /// Yields the processor to a program that is being timed.
    pub fn in_background(mut self) -> Self {
        self.background = true;
        self
    }
}

/// How a child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut(Duration),
    Flooded,
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signalled(status.signal().unwrap_or(0)), Self::Exited)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(signal) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
            Self::TimedOut(limit) => write!(f, "did not finish in {}", humantime::format_duration(limit)),
            Self::Flooded => write!(f, "printed more than {} MiB", MAX_OUTPUT_BYTES >> 20),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub end: End,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.end == End::Exited(0)
    }

    /// Standard output, then standard error.
    pub fn text(&self) -> String {
        let separator = if self.stdout.is_empty() || self.stdout.ends_with('\n') { "" } else { "\n" };
        format!("{}{separator}{}", self.stdout, self.stderr)
    }
}

/// Runs a command to its end and collects its output. Nothing of its process group survives.
pub(crate) fn run(command: &mut Command, limits: &Limits) -> Result<Output> {
    limits.cancel.check()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|cause| cannot_run(command, &cause))?;
    let group = Pid::from_child(&child);
    if limits.background {
        // Best effort: the child may be gone already.
        let _ = setpriority_pgrp(Some(group), BACKGROUND_NICENESS);
    }
    let mut pipes = Pipes::of(&mut child);

    let mut forced_end = None;
    while !has_exited(group) && !limits.cancel.is_cancelled() && forced_end.is_none() {
        pipes.pump();
        if pipes.flooded() {
            forced_end = Some(End::Flooded);
        } else if let Some((_, limit)) = limits.deadline.filter(|(at, _)| Instant::now() >= *at) {
            forced_end = Some(End::TimedOut(limit));
        }
    }
    if !has_exited(group) {
        let _ = kill_process_group(group, Signal::TERM);
        pipes.pump_until(|_| has_exited(group));
    }
    // The leader is not reaped yet, so its id cannot have passed to another group.
    let _ = kill_process_group(group, Signal::KILL);
    let status = child.wait().map_err(|cause| cannot_run(command, &cause))?;
    pipes.pump_until(Pipes::closed);
    limits.cancel.check()?;

    let end = forced_end.or(pipes.flooded().then_some(End::Flooded)).unwrap_or(status.into());
    let [stdout, stderr] = pipes.0.map(|pipe| String::from_utf8_lossy(&pipe.bytes).into_owned());
    Ok(Output { end, stdout, stderr })
}

/// Becomes the command, which keeps this process's streams, signals and exit status.
/// Returns only if that fails.
pub(crate) fn replace_with(command: &mut Command) -> Error {
    let cause = command.exec();
    cannot_run(command, &cause)
}

fn cannot_run(command: &Command, cause: &io::Error) -> Error {
    Error::failed(format!("cannot run {}: {cause}", Path::new(command.get_program()).display()))
}

/// Whether the child has ended, without reaping it.
fn has_exited(child: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(child), options), Ok(None) | Err(rustix::io::Errno::INTR))
}

struct Pipe {
    source: Option<File>,
    bytes: Vec<u8>,
}

struct Pipes([Pipe; 2]);

impl Pipes {
    fn of(child: &mut Child) -> Self {
        let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        Self(ends.map(|end| Pipe { source: end.map(File::from), bytes: Vec::new() }))
    }

    fn closed(&self) -> bool {
        self.0.iter().all(|pipe| pipe.source.is_none())
    }

    fn flooded(&self) -> bool {
        self.0.iter().any(|pipe| pipe.bytes.len() > MAX_OUTPUT_BYTES)
    }

    /// Reads what is there, waiting at most one tick for it.
    fn pump(&mut self) {
        if self.closed() {
            // A process closes its pipes just before it can be waited for.
            thread::sleep(Duration::from_micros(300));
            return;
        }
        let open = self.0.iter().filter_map(|pipe| pipe.source.as_ref());
        let mut watched: Vec<_> = open.map(|source| PollFd::new(source, PollFlags::IN)).collect();
        if poll(&mut watched, Timespec::try_from(TICK).ok().as_ref()).is_err() {
            return;
        }
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let open = self.0.iter_mut().filter(|pipe| pipe.source.is_some());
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

    fn pump_until(&mut self, done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !done(self) && start.elapsed() < GRACE {
            self.pump();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn shell(script: &str, limits: &Limits) -> Result<Output> {
        run(Command::new("sh").args(["-c", script]), limits)
    }

    fn is_running(pid: &str) -> bool {
        (0..200).all(|_| {
            thread::sleep(Duration::from_millis(10));
            std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
                .is_ok_and(|stat| !stat.contains(") Z"))
        })
    }

    #[test]
    fn collects_both_streams_and_the_status_even_when_not_utf8() {
        let output = shell(r"printf 'a\377b'; echo e >&2; exit 3", &Limits::brief()).unwrap();
        assert_eq!((output.end, output.text().as_str()), (End::Exited(3), "a\u{fffd}b\ne\n"));
    }

    #[test]
    fn a_timeout_ends_the_whole_tree_even_if_it_ignores_sigterm() {
        let limit = Duration::from_secs(1);
        let output =
            shell("trap '' TERM; sleep 600 & echo $!; wait", &Limits::new(limit, &CancelToken::new()))
                .unwrap();
        assert_eq!(output.end, End::TimedOut(limit));
        assert!(!is_running(&output.stdout));
    }

    #[test]
    fn a_child_left_behind_neither_blocks_nor_survives() {
        let output = shell("sleep 600 & echo $!", &Limits::brief()).unwrap();
        assert!(output.succeeded());
        assert!(!is_running(&output.stdout));
    }

    #[test]
    fn endless_output_is_cut_off() {
        assert_eq!(shell("yes", &Limits::brief()).unwrap().end, End::Flooded);
    }

    #[test]
    fn a_signal_is_named() {
        assert_eq!(
            shell("kill -SEGV $$", &Limits::brief()).unwrap().end.to_string(),
            "was killed by SIGSEGV"
        );
    }

    #[test]
    fn cancelling_interrupts() {
        let cancel = CancelToken::new();
        let limits = Limits::new(Duration::MAX, &cancel);
        let waiting = thread::spawn(move || shell("sleep 600", &limits));
        thread::sleep(Duration::from_millis(50));
        cancel.cancel();
        assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
    }
}
