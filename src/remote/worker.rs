//! A worker as its client sees it: something to call, which may be lost at any time.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::Bundle;
use super::connection::{Connection, Outgoing};
use super::protocol::{BEAT, Fault, FromWorker, Hello, ToWorker, encode};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;

/// How long a call that is cancelled may take to wind up.
const WINDING_UP: Duration = Duration::from_secs(2);

pub(crate) struct Worker {
    /// Its place, from 1. One that is started in place of a lost one has the same.
    pub number: usize,
    pub hello: Hello,
    outgoing: Sender<Outgoing>,
    /// There are none once it is lost.
    calls: Mutex<Option<HashMap<u64, Sender<FromWorker>>>>,
    next_id: AtomicU64,
    /// The hashes of the files that it has.
    sent: Mutex<HashSet<String>>,
    last_done: Mutex<Instant>,
    /// Why it is being given up, once it is.
    verdict: OnceLock<Error>,
}

/// The worker went away before it had answered.
#[derive(Debug)]
pub(crate) struct Lost;

/// What the other end is to do.
pub(crate) struct Task {
    pub kind: &'static str,
    pub input: Value,
    /// A worker that has no news of this call for so long, and finishes no other, has stalled.
    pub patience: Duration,
}

impl Task {
    pub fn new(kind: &'static str, input: impl Serialize) -> Self {
        Self { kind, input: encode(input), patience: Duration::MAX }
    }
}

impl Worker {
    pub(super) fn new(number: usize, hello: Hello, connection: &Connection) -> Self {
        Self {
            number,
            hello,
            outgoing: connection.outgoing.clone(),
            calls: Mutex::new(Some(HashMap::new())),
            next_id: AtomicU64::new(0),
            sent: Mutex::default(),
            last_done: Mutex::new(Instant::now()),
            verdict: OnceLock::new(),
        }
    }

    /// Sends the files that it lacks. Calls that are made after this find them in place.
    pub fn place(&self, bundle: &Bundle) {
        let mut sent = self.sent.lock();
        for content in bundle.contents().filter(|content| sent.insert(content.hash.clone())) {
            let _ = self.outgoing.send(Outgoing::File(content.clone()));
        }
        self.send(bundle.placing());
    }

    /// `hear` gets the call's news, and what it returns answers those that are questions.
    pub fn call(
        &self,
        task: &Task,
        cancel: &CancelToken,
        mut hear: impl FnMut(Value) -> Result<Value>,
    ) -> Result<Result<Value>, Lost> {
        let (id, (sender, replies)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), crossbeam_channel::unbounded());
        self.calls.lock().as_mut().ok_or(Lost)?.insert(id, sender);
        self.send(ToWorker::Call { id, kind: task.kind.into(), task: task.input.clone() });
        let (mut heard, mut looked, mut cancelled) = (Instant::now(), Instant::now(), None);
        let result = loop {
            // If we were asleep ourselves, its silence means nothing.
            if std::mem::replace(&mut looked, Instant::now()).elapsed() > 3 * BEAT {
                heard = looked;
            }
            if cancel.is_cancelled() && cancelled.is_none() {
                self.send(ToWorker::Cancel { id });
                cancelled = Some(Instant::now());
            }
            match replies.recv_timeout(BEAT / 50) {
                Ok(FromWorker::Done { result, .. }) => break result.map_err(Fault::into_error),
                Ok(FromWorker::News { news, is_question, .. }) => {
                    let answer = hear(news).map_err(Fault::from);
                    if is_question {
                        self.send(ToWorker::Answer { id, answer });
                    }
                    heard = Instant::now();
                }
                Err(RecvTimeoutError::Disconnected) => return Err(Lost),
                _ if cancelled.is_some_and(|since| since.elapsed() > WINDING_UP) => {
                    break Err(Error::interrupted());
                }
                _ if heard.max(*self.last_done.lock()).elapsed() > task.patience => {
                    self.give_up(Error::failed(format!(
                        "it has made no progress in {}",
                        humantime::format_duration(task.patience)
                    )));
                }
                _ => {}
            }
        };
        self.calls.lock().as_mut().map(|calls| calls.remove(&id));
        Ok(result)
    }

    fn give_up(&self, why: Error) {
        let _ = self.verdict.set(why);
    }

    /// Hands on its messages until it is lost, and gives the reason. Every call then ends. `on_ready` is called
    /// when it first has its files.
    pub(super) fn listen(
        &self,
        connection: &mut Connection,
        longest_silence: Duration,
        stop: &CancelToken,
        on_ready: impl FnOnce(),
    ) -> Error {
        let mut on_ready = Some(on_ready);
        let (mut heard, mut beaten) = (Instant::now(), Instant::now());
        let why = loop {
            if let Some(why) = self.verdict.get().cloned().or(stop.check().err()) {
                break why;
            }
            if beaten.elapsed() > BEAT {
                // If we were asleep ourselves, its silence means nothing.
                heard = if beaten.elapsed() > 3 * BEAT { Instant::now() } else { heard };
                self.send(ToWorker::Alive {});
                beaten = Instant::now();
            }
            match connection.message() {
                Err(why) => break why,
                Ok(Some(FromWorker::Fatal(fault))) => break fault.into_error(),
                Ok(Some(FromWorker::Placed {})) => on_ready.take().into_iter().for_each(|call| call()),
                Ok(Some(message)) => {
                    heard = Instant::now();
                    if let FromWorker::Done { .. } = message {
                        *self.last_done.lock() = heard;
                    }
                    if let FromWorker::Done { id, .. } | FromWorker::News { id, .. } = message {
                        self.calls.lock().as_ref().and_then(|calls| calls.get(&id)?.send(message).ok());
                    }
                }
                Ok(None) if heard.elapsed() > longest_silence => {
                    break Error::failed(format!(
                        "it has been silent for {}",
                        humantime::format_duration(longest_silence)
                    ));
                }
                Ok(None) => {}
            }
        };
        *self.calls.lock() = None;
        why
    }

    pub(super) fn is_lost(&self) -> bool {
        self.calls.lock().is_none()
    }

    fn send(&self, message: ToWorker) {
        // If the line is down, `listen` finds that out.
        let _ = self.outgoing.send(Outgoing::Message(message));
    }
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {} on {}", self.number, crate::text::excerpt(&self.hello.host))
    }
}
