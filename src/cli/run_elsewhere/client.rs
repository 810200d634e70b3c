//! The user's side of a run on a worker.

use std::ffi::OsString;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use serde_json::Value;

use super::{HostMessage, INPUT, PART_BYTES, RUN, RunRequest};
use crate::error::{Cause, Error, Result};
use crate::execute::Execution;
use crate::log::Log;
use crate::remote::{Bundle, Pool, Remote, RemoteWorker, decode, from_base64, to_base64};
use crate::search::Failure;
use crate::sys::cancel::CancelToken;
use crate::worker;

const LOOK_EVERY: Duration = Duration::from_millis(300);
const TICK: Duration = Duration::from_millis(50);

/// Gives the exit status. With `watch`, files are sent again as they change, and the worker's own watch does the rest.
pub(crate) fn run(
    execution: &Execution,
    words: &[OsString],
    remote: Remote,
    watch: bool,
    log: &Log<'static>,
) -> Result<u8> {
    execution.check_output()?;
    let spec = &execution.spec;
    let look = || worker::bundle(spec, &remote);
    let bundle = look()?;
    let words = words[2..].iter().map(|word| Ok(bundle.translate(as_text(word)?))).collect::<Result<_>>()?;
    let task = RunRequest { words, wants_program: spec.output.is_some() };
    let pool = Pool::start(&remote.clone().workers(1), bundle.clone(), 0, log.clone())?;
    let (worker, over) = (&*pool.first(&execution.cancel)?, &execution.cancel.child());
    // A program may have done half its work, so it is never started a second time.
    pool.start_no_more();
    let (mut program, mut fault) = (Vec::new(), None);
    let ended = thread::scope(|scope| {
        watch.then(|| scope.spawn(|| send_changes(worker, bundle, look, over)));
        let mut hear = |news: Value| -> Result<()> {
            match decode(news)? {
                HostMessage::Started if execution.compile_only => {}
                HostMessage::Started => drop(scope.spawn(|| send_input(worker, over))),
                HostMessage::Output { base64, is_error } => {
                    let stream: &mut dyn Write = if is_error { &mut io::stderr() } else { &mut io::stdout() };
                    // As when the reader was `head`.
                    if stream.write_all(&from_base64(&base64)?).and_then(|()| stream.flush()).is_err() {
                        over.cancel();
                    }
                }
                HostMessage::Program { base64, is_last } => {
                    program.extend(from_base64(&base64)?);
                    if is_last {
                        execution.keep(&std::mem::take(&mut program), log)?;
                    }
                }
            }
            Ok(())
        };
        let ended = worker.call(RUN, task, over, |news| {
            if let Err(error) = hear(news) {
                fault.get_or_insert(error);
                over.cancel();
            }
        });
        over.cancel();
        ended
    });
    match (fault, ended) {
        (Some(fault), _) => Err(fault),
        (None, Err(Failure::Error(lost))) if *lost.cause() == Cause::WorkerLost => {
            Err(pool.first(&execution.cancel).err().unwrap_or(lost))
        }
        (None, status) => decode(status.map_err(Failure::into_error)?),
    }
}

fn send_changes(to: &RemoteWorker, mut sent: Bundle, look: impl Fn() -> Result<Bundle>, over: &CancelToken) {
    while !over.is_cancelled() {
        thread::sleep(LOOK_EVERY);
        if let Some(now) = look().ok().filter(|now| *now != sent) {
            to.place(&now);
            sent = now;
        }
    }
}

fn send_input(worker: &RemoteWorker, over: &CancelToken) {
    let (stdin, mut part) = (io::stdin(), vec![0; PART_BYTES]);
    while !over.is_cancelled() {
        let tick = Timespec::try_from(TICK).ok();
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], tick.as_ref()).unwrap_or(0) == 0 {
            continue;
        }
        // A job in the background would be stopped for reading its terminal.
        if tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) {
            thread::sleep(TICK);
            continue;
        }
        let next = match rustix::io::read(&stdin, &mut part[..]) {
            Err(Errno::INTR | Errno::AGAIN) => continue,
            Ok(0) | Err(_) => None,
            Ok(length) => Some(to_base64(&part[..length])),
        };
        if !matches!(worker.call(INPUT, next, over, drop), Ok(Value::Bool(true))) {
            return;
        }
    }
}

fn as_text(word: &OsString) -> Result<&str> {
    word.to_str().ok_or_else(|| {
        Error::input(format!("the argument {} is not UTF-8, so no worker can get it", word.display()))
    })
}
