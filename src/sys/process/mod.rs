//! The only place that starts other programs.
//!
//! A child gets a process group of its own, so that its whole tree can be ended. Its output is
//! bounded, and so is the wait for pipes that its own children may still hold.

mod attached;
mod conversation;
mod embedded;
mod foreground;
mod guardian;
mod piped;
mod running;
mod user_command;

use std::fmt;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::sys::cancel::CancelToken;
pub(crate) use attached::Attached;
pub(crate) use conversation::{Conversation, Heard};
pub(crate) use embedded::{Embedded, embedded};
pub(crate) use foreground::{die_of, is_ignored, leave_running, run_in_foreground};
pub(crate) use guardian::{remove_files_if_killed, remove_if_killed};
pub(crate) use piped::Piped;
pub(crate) use running::run;
pub(crate) use user_command::{Starts, UserCommand};

/// A child that prints more than this on one stream is ended.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// When a child is ended, and how it shares the processor.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    deadline: Option<(Instant, Duration)>,
    cancel: CancelToken,
    background: bool,
    /// How long a child has to clean up after SIGTERM.
    grace: Duration,
    /// How much longer it has if this file is there.
    extension: Option<(Duration, PathBuf)>,
}

impl Limits {
    /// The clock starts now, and is shared by every child run under these limits.
    pub fn new(timeout: Duration, cancel: &CancelToken) -> Self {
        let deadline = Instant::now().checked_add(timeout).map(|at| (at, timeout));
        Self {
            deadline,
            cancel: cancel.clone(),
            background: false,
            grace: Duration::from_millis(300),
            extension: None,
        }
    }

    /// For quick questions to a tool, such as its version.
    pub fn brief() -> Self {
        Self::new(Duration::from_secs(60), &CancelToken::new())
    }

    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    pub fn with_extension(self, extension: Option<(Duration, PathBuf)>) -> Self {
        Self { extension, ..self }
    }

    /// The time that it had, if that is up.
    fn passed(&self) -> Option<Duration> {
        let (at, limit) = self.deadline.filter(|(at, _)| Instant::now() >= *at)?;
        let more =
            self.extension.as_ref().filter(|(_, file)| file.exists()).map_or(Duration::ZERO, |it| it.0);
        (at.elapsed() >= more).then(|| limit.saturating_add(more))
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

/// Becomes the command, which keeps this process's streams, signals and exit status.
/// Returns only if that fails.
pub(crate) fn replace_with(command: &mut Command) -> Error {
    let cause = command.exec();
    cannot_run(command, &cause)
}

/// How a child ended, if it does so within `time`.
fn wait_up_to(child: &mut Child, time: Duration) -> Option<End> {
    let start = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if start.elapsed() < time => std::thread::sleep(Duration::from_millis(2)),
            status => return status.ok().flatten().map(End::from),
        }
    }
}

fn cannot_run(command: &Command, cause: &io::Error) -> Error {
    Error::failed(format!("cannot run {}: {cause}", Path::new(command.get_program()).display()))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::{ErrorKind, Result};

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
        let limits = Limits::new(limit, &CancelToken::new());
        let output = shell("trap '' TERM; sleep 600 & echo $!; wait", &limits).unwrap();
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
        let output = shell("kill -SEGV $$", &Limits::brief()).unwrap();
        assert_eq!(output.end.to_string(), "was killed by SIGSEGV");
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
