//! A child that stands in for this process: it has our streams and our signals, and does not outlive us.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{
    DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior, set_parent_process_death_signal,
};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::{End, cannot_run};
use crate::error::{Error, Result};

const PASSED_ON: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Runs it to its end. It has to be called on the main thread.
pub(crate) fn run_in_foreground(command: &mut Command) -> Result<End> {
    let wanted = PASSED_ON.into_iter().filter(|signal| !is_ignored(*signal)).chain([SIGCHLD]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)
        .map_err(|cause| Error::failed(format!("cannot handle signals: {cause}")))?;
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn().map_err(|cause| cannot_run(command, &cause))?;
    for signal in signals.forever() {
        if let Ok(Some(status)) = child.try_wait() {
            return Ok(status.into());
        }
        // One that a terminal sent has reached the child already, unless that terminal has gone.
        let is_for_child = signal.si_signo != SIGCHLD && (signal.si_code <= 0 || signal.si_signo == SIGHUP);
        Signal::from_named_raw(signal.si_signo)
            .filter(|_| is_for_child)
            .map(|it| kill_process(Pid::from_child(&child), it));
    }
    child.wait().map(Into::into).map_err(|cause| cannot_run(command, &cause))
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
