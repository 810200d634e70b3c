//! A child that stands in for this process: it has our streams and our signals, and does not outlive us.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{
    DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior, set_parent_process_death_signal,
};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::{End, cannot_run, wait_up_to};
use crate::error::{Error, Result};

const PASSED_ON: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Runs it to its end. It has to be called on the main thread.
pub(crate) fn run_in_foreground(command: &mut Command) -> Result<End> {
    let wanted = PASSED_ON.into_iter().filter(|signal| !is_ignored(*signal)).chain([SIGCHLD]);
    let mut signals =
        Signals::new(wanted).map_err(|cause| Error::failed(format!("cannot handle signals: {cause}")))?;
    let mut witness = Witness::start();
    let mut child = start_bound(command).map_err(|cause| cannot_run(command, &cause))?;
    for signal in signals.forever() {
        if let Ok(Some(status)) = child.try_wait() {
            return Ok(status.into());
        } else if signal != SIGCHLD && !witness.has_had_signal() {
            Signal::from_named_raw(signal).map(|signal| kill_process(Pid::from_child(&child), signal));
        }
    }
    child.wait().map(Into::into).map_err(|cause| cannot_run(command, &cause))
}

/// It is killed when this thread ends.
fn start_bound(command: &mut Command) -> io::Result<Child> {
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()
}

/// An idle process in our group. A signal that ends it was sent to the whole group, so the child has had that already.
struct Witness(io::Result<Child>);

impl Witness {
    fn start() -> Self {
        let mut sleep = Command::new("sleep");
        Self(start_bound(
            sleep.arg("1000000000").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()),
        ))
    }

    fn has_had_signal(&mut self) -> bool {
        let has_ended =
            self.0.as_mut().is_ok_and(|process| wait_up_to(process, Duration::from_millis(50)).is_some());
        if has_ended {
            *self = Self::start();
        }
        has_ended
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(|process| (process.kill(), process.wait()));
    }
}

/// Ends this process as a child was ended, and leaves the child's core dump the only one.
pub(crate) fn die_of(signal: i32) {
    let _ = (
        set_dumpable_behavior(DumpableBehavior::NotDumpable),
        signal_hook::low_level::emulate_default_handler(signal),
    );
}

/// Starts a command that outlives this process, with only our input and our errors. Every other file of ours is closed,
/// so nothing may be using one.
pub(crate) fn leave_running(command: &mut Command) -> Result<()> {
    let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|entry| entry.file_name());
    for descriptor in
        Vec::from_iter(names.filter_map(|name| name.to_str()?.parse().ok()).filter(|it| *it > 2))
    {
        // SAFETY: it was inherited, so nothing in this process owns it.
        unsafe { libc::close(descriptor) };
    }
    command
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .map(drop)
        .map_err(|cause| cannot_run(command, &cause))
}

/// Whether this process was started with `signal` ignored.
pub(crate) fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
