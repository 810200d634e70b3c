//! A worker as its client sees it: something to call, which may be lost at any time.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::Value;

use super::Bundle;
use super::connection::{Connection, Outgoing};
use super::protocol::{BEAT, Fault, FromWorker, Hello, ToWorker, encode};
use crate::error::{Cause, Error};
use crate::search::Attempt;
use crate::sys::cancel::CancelToken;

/// How long a call that is cancelled may take to wind up.
const WINDING_UP: Duration = Duration::from_secs(2);

/// A worker with calls in hand is stuck if none moves for so many times the longest silence. Making a job's arrays can take a while.
const STANDSTILL_FACTOR: u32 = 4;

pub(crate) struct RemoteWorker {
    /// Its place, from 1. One that is started in place of a lost one has the same.
    pub number: usize,
    pub hello: Hello,
    outgoing: Sender<Outgoing>,
    /// There are none once it is lost.
    calls: Mutex<Option<HashMap<u64, Sender<FromWorker>>>>,
    next_id: AtomicU64,
    /// The hashes of the files that it has.
    sent: Mutex<HashSet<String>>,
    patience: Mutex<Duration>,
}

impl RemoteWorker {
    pub(super) fn new(number: usize, hello: Hello, connection: &Connection) -> Self {
        Self {
            number,
            hello,
            outgoing: connection.outgoing.clone(),
            calls: Mutex::new(Some(HashMap::new())),
            next_id: AtomicU64::new(0),
            sent: Mutex::default(),
            patience: Mutex::new(Duration::MAX),
        }
    }

    /// From now on it is given up if it has calls in hand and ends none for so long, however busy it is.
    pub fn expect_answers_every(&self, patience: Duration) {
        *self.patience.lock() = patience;
    }

    /// Sends the files that it lacks. Calls that are made after this find them in place.
    pub fn place(&self, bundle: &Bundle) {
        let mut sent = self.sent.lock();
        for content in bundle.contents().filter(|content| sent.insert(content.hash.clone())) {
            let _ = self.outgoing.send(Outgoing::File(content.clone()));
        }
        self.send(bundle.placing());
    }

    /// Has it do a `task` of this `kind`. `hear` gets the call's news, and what the worker says to no call of its own.
    pub fn call(
        &self,
        kind: &str,
        task: impl Serialize,
        cancel: &CancelToken,
        mut hear: impl FnMut(Value),
    ) -> Attempt<Value> {
        let lost = || Error::failed(format!("{self} is lost")).because(Cause::WorkerLost);
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, replies) = crossbeam_channel::unbounded();
        self.calls.lock().as_mut().ok_or_else(lost)?.insert(id, sender);
        self.send(ToWorker::Call { id, kind: kind.into(), task: encode(task) });
        let mut cancelled = None;
        while cancelled.is_none_or(|since: Instant| since.elapsed() < WINDING_UP) {
            if cancel.is_cancelled() && cancelled.is_none() {
                self.send(ToWorker::Cancel { id });
                cancelled = Some(Instant::now());
            }
            match replies.recv_timeout(BEAT / 50) {
                Ok(FromWorker::Done { result, .. }) => return result.map_err(Fault::into_failure),
                Ok(FromWorker::News { news, .. }) => hear(news),
                Err(RecvTimeoutError::Disconnected) => return Err(lost().into()),
                _ => {}
            }
        }
        self.calls.lock().as_mut().map(|calls| calls.remove(&id));
        Err(Error::interrupted().into())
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
        let [mut heard, mut moved, mut answered, mut beaten] = [Instant::now(); 4];
        let standstill = longest_silence.saturating_mul(STANDSTILL_FACTOR);
        let after =
            |what: &str, time| Error::failed(format!("it has {what} {}", humantime::format_duration(time)));
        let why = loop {
            if beaten.elapsed() > BEAT {
                // If we were asleep ourselves, its silence means nothing.
                if beaten.elapsed() > 3 * BEAT {
                    [heard, moved, answered] = [Instant::now(); 3];
                }
                self.send(ToWorker::Alive {});
                beaten = Instant::now();
            }
            let patience = *self.patience.lock();
            let message = match stop.check().and_then(|()| connection.message()) {
                Err(why) => break why,
                Ok(None) if heard.elapsed() > longest_silence => {
                    break after("been silent for", longest_silence);
                }
                Ok(None) if moved.elapsed() > standstill => break after("made no progress in", standstill),
                Ok(None) if answered.elapsed() > patience => break after("finished no trial in", patience),
                Ok(None) => continue,
                Ok(Some(message)) => message,
            };
            let mut calls = MutexGuard::map(self.calls.lock(), Option::get_or_insert_default);
            heard = Instant::now();
            if calls.is_empty() || !matches!(message, FromWorker::Alive { is_busy: false }) {
                moved = heard;
            }
            if calls.is_empty() || matches!(message, FromWorker::Done { .. }) {
                answered = heard;
            }
            let call = match message {
                FromWorker::Done { id, .. } => calls.remove(&id),
                FromWorker::News { id, .. } => id.map_or(calls.values().next(), |id| calls.get(&id)).cloned(),
                _ => None,
            };
            drop(calls);
            match message {
                FromWorker::Fatal(fault) => break fault.into_failure().into_error(),
                FromWorker::Placed {} => on_ready.take().into_iter().for_each(|admit| admit()),
                message => call.and_then(|call| call.send(message).ok()).unwrap_or(()),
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

impl fmt::Display for RemoteWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {} on {}", self.number, crate::text::excerpt(&self.hello.host))
    }
}
