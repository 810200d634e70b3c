//! The worker's end: it takes files and calls from its standard input, and answers on its standard output.

use std::collections::HashMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use crossbeam_channel::RecvTimeoutError;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::protocol::{self, BEAT, Fault, FromWorker, Hello, ToWorker, encode, misunderstood};
use super::store::Store;
use crate::error::{Error, Result};
use crate::search::Attempt;
use crate::sys::cancel::CancelToken;

/// A broken network does not close the input, and the machine may be a paid one.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// A call that has not ended by then is stuck, and the guardian ends its children.
const LONGEST_EXIT: Duration = Duration::from_secs(10);

/// The client, as a call sees it.
#[derive(Clone)]
pub(crate) struct Caller {
    id: Option<u64>,
    pub cancel: CancelToken,
    /// Each call's token is a child of this, so it shows whether any of them moves.
    work: CancelToken,
    /// The start of every path of the client's, as JSON spells it.
    root: String,
}

impl Caller {
    fn say(&self, message: &FromWorker) {
        let line = encode(message).to_string().replace(&self.root, "") + "\n";
        let mut stdout = io::stdout().lock();
        // If nobody listens, the input closes too.
        let _ = stdout.write_all(line.as_bytes()).and_then(|()| stdout.flush());
    }

    pub fn tell(&self, news: impl Serialize) {
        self.say(&FromWorker::News { id: self.id, news: encode(news) });
    }

    /// The same for work that outlasts this call.
    pub fn detached(&self) -> Self {
        Self { id: None, cancel: self.work.child(), ..self.clone() }
    }
}

/// Serves until the input closes or `stop` is cancelled. Each call gets a thread, and `folder` holds every file.
pub(crate) fn serve(
    hello: Hello,
    folder: &Path,
    stop: &CancelToken,
    handle: impl Fn(&str, Value, &Caller) -> Attempt<Value> + Sync,
) -> Result<()> {
    let mut store = Store::new(folder)?;
    let all = &stop.child();
    let root = encode(store.root().to_string_lossy()).to_string().trim_matches('"').into();
    let client = &Caller { id: None, cancel: all.clone(), work: all.child(), root };
    client.say(&FromWorker::Hello(hello));
    let (sender, lines) = crossbeam_channel::bounded(16);
    thread::spawn(move || protocol::lines(io::stdin()).try_for_each(|line| sender.send(line)));

    let calls = &Mutex::new(HashMap::<u64, CancelToken>::new());
    let handle = &handle;
    thread::scope(|scope| {
        // By itself, so that copying a large file does not look like a stall.
        scope.spawn(|| {
            let mut last = Instant::now();
            while !all.is_cancelled() {
                thread::sleep(BEAT / 20);
                if last.elapsed() >= BEAT {
                    client.say(&FromWorker::Alive { is_busy: client.work.is_heeded() });
                    last = Instant::now();
                }
            }
        });
        let mut obey = |line: &str| -> Result<()> {
            match serde_json::from_str(line).map_err(|cause| misunderstood(&cause))? {
                ToWorker::Alive {} => {}
                ToWorker::Part { hash, base64, is_last } => store.add_part(&hash, &base64, is_last)?,
                ToWorker::Place { files, folders, folder, is_shared } => {
                    let folder = match is_shared {
                        true => Path::new("/").join(folder),
                        false => store.place(files, &folders, &folder)?,
                    };
                    env::set_current_dir(&folder).map_err(|cause| {
                        Error::unreadable(&folder, &cause)
                            .note("--shared-folder needs the current folder at the same path there")
                    })?;
                    client.say(&FromWorker::Placed {});
                }
                ToWorker::Call { id, kind, task } => {
                    let caller = Caller { id: Some(id), ..client.detached() };
                    calls.lock().insert(id, caller.cancel.clone());
                    scope.spawn(move || {
                        let result = catch_unwind(AssertUnwindSafe(|| handle(&kind, task, &caller)))
                            .unwrap_or_else(|_| Err(Error::failed("the worker panicked").into()));
                        calls.lock().remove(&id);
                        // When the worker is being ended, what its calls make of that is no news of theirs.
                        if !all.is_cancelled() {
                            client.say(&FromWorker::Done { id, result: result.map_err(Fault::of) });
                        }
                    });
                }
                ToWorker::Cancel { id } => calls.lock().get(&id).into_iter().for_each(CancelToken::cancel),
            }
            Ok(())
        };
        let mut heard = Instant::now();
        let result = loop {
            match lines.recv_timeout(BEAT / 10) {
                _ if stop.is_cancelled() => break Err(Error::interrupted()),
                Err(RecvTimeoutError::Disconnected) => break Ok(()),
                Err(_) if heard.elapsed() > LONGEST_SILENCE => {
                    break Err(Error::failed("the client has gone silent"));
                }
                Err(_) => {}
                Ok(line) => {
                    if let Err(error) = obey(&line) {
                        client.say(&FromWorker::Fatal(Fault::of(error.clone())));
                        break Err(error);
                    }
                    heard = Instant::now();
                }
            }
        };
        all.cancel();

        thread::spawn(|| {
            thread::sleep(LONGEST_EXIT);
            std::process::exit(1)
        });
        result
    })
}
