//! This process: its arguments, its signals, its output and its exit status.

use std::env;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Error, Result};
use crate::gpu::VISIBLE_DEVICES;
use crate::sys::cancel::CancelToken;
use crate::sys::process::{is_ignored, replace_with};

pub(super) const FAILED: u8 = 1;
pub(super) const BAD_INPUT: u8 = 2;
pub(super) const INTERRUPTED: u8 = 130;

/// A child's status, as our own.
pub(super) fn exit_code(status: i32) -> ExitCode {
    u8::try_from(status).unwrap_or(FAILED).into()
}

/// This process's arguments, as they would be typed.
pub(super) fn command_line() -> String {
    crate::text::shell_line(["tune".into()].into_iter().chain(env::args_os().skip(1)))
}

/// Becomes this command again, with `more` arguments and only these GPUs in sight: the driver reads their list once.
pub(super) fn start_again(visible: &str, more: &[&str]) -> Error {
    let mut again = Command::new(env::current_exe().unwrap_or("/proc/self/exe".into()));
    replace_with(again.args(env::args_os().skip(1)).args(more).env(VISIBLE_DEVICES, visible))
}

/// A token that Ctrl-C, SIGTERM and a closed terminal cancel.
pub(super) fn cancel_on_signals() -> Result<CancelToken> {
    cancel_on(&[SIGINT, SIGTERM, SIGHUP])
}

/// One that leaves Ctrl-C to a child, whose own business it is.
pub(super) fn cancel_on_termination() -> Result<CancelToken> {
    cancel_on(&[SIGTERM, SIGHUP])
}

fn cancel_on(signals: &[i32]) -> Result<CancelToken> {
    let cancel = CancelToken::new();
    for &signal in signals {
        // Under nohup the run must outlive its terminal.
        if signal != SIGHUP || !is_ignored(signal) {
            signal_hook::flag::register(signal, cancel.flag())
                .map_err(|cause| Error::failed(format!("cannot handle signals: {cause}")))?;
        }
    }
    Ok(cancel)
}

/// Prints a result, and gives the status of success. A reader that has gone away, as `head` does, is no error.
pub(super) fn print(text: &str) -> Result<ExitCode> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot print the result: {cause}")))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
