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
use crate::sys::cancel::CancelToken;

/// A broken network does not close the input, and the machine may be a paid one.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// A call that has not ended by then is stuck, and the guardian ends its children.
const LONGEST_EXIT: Duration = Duration::from_secs(10);

/// The client, as one call sees it.
pub(crate) struct Caller<'a> {
    id: u64,
    voice: &'a Voice,
    answers: Mutex<crossbeam_channel::Receiver<Result<Value, Fault>>>,
    pub cancel: CancelToken,
}

struct Voice {
    /// The start of every path of the client's, as JSON spells it.
    root: String,
}

impl Voice {
    fn say(&self, message: &FromWorker) {
        let line = encode(message).to_string().replace(&self.root, "") + "\n";
        let mut stdout = io::stdout().lock();
        // If nobody listens, the input closes too.
        let _ = stdout.write_all(line.as_bytes()).and_then(|()| stdout.flush());
    }
}

impl Caller<'_> {
    pub fn tell(&self, news: impl Serialize) {
        self.voice.say(&FromWorker::News { id: self.id, news: encode(news), is_question: false });
    }

    /// Waits for the answer, which comes even if the call is cancelled.
    pub fn ask(&self, question: impl Serialize) -> Result<Value> {
        let answers = self.answers.lock();
        self.voice.say(&FromWorker::News { id: self.id, news: encode(question), is_question: true });
        answers.recv().map_err(|_| Error::interrupted())?.map_err(Fault::into_error)
    }
}

/// Serves until the input closes or `stop` is cancelled. Each call gets a thread, and `folder` holds every file.
pub(crate) fn serve(
    hello: Hello,
    folder: &Path,
    stop: &CancelToken,
    handle: impl Fn(&str, Value, &Caller<'_>) -> Result<Value> + Sync,
) -> Result<()> {
    let mut store = Store::new(folder)?;
    let voice = &Voice { root: encode(store.root().to_string_lossy()).to_string().trim_matches('"').into() };
    voice.say(&FromWorker::Hello(hello));
    let (sender, lines) = crossbeam_channel::bounded(16);
    thread::spawn(move || protocol::lines(io::stdin()).try_for_each(|line| sender.send(line)));

    let calls = &Mutex::new(HashMap::<u64, (CancelToken, crossbeam_channel::Sender<_>)>::new());
    let (handle, all) = (&handle, &stop.child());
    thread::scope(|scope| {
        // By itself, so that copying a large file does not look like a stall.
        scope.spawn(|| {
            let mut last = Instant::now();
            while !all.is_cancelled() {
                thread::sleep(BEAT / 20);
                if last.elapsed() >= BEAT {
                    voice.say(&FromWorker::Alive {});
                    last = Instant::now();
                }
            }
        });
        let mut obey = |line: &str| -> Result<()> {
            match serde_json::from_str(line).map_err(|cause| misunderstood(&cause))? {
                ToWorker::Alive {} => {}
                ToWorker::Part { hash, base64, is_last } => store.add_part(&hash, &base64, is_last)?,
                ToWorker::Place { files, folders, folder, is_shared } => {
                    let folder = if is_shared {
                        Path::new("/").join(folder)
                    } else {
                        store.place(files, &folders, &folder)?
                    };
                    env::set_current_dir(&folder).map_err(|cause| {
                        Error::unreadable(&folder, &cause)
                            .note("--shared-folder needs the current folder at the same path there")
                    })?;
                    voice.say(&FromWorker::Placed {});
                }
                ToWorker::Call { id, kind, task } => {
                    let ((sender, answers), cancel) = (crossbeam_channel::unbounded(), all.child());
                    calls.lock().insert(id, (cancel.clone(), sender));
                    let caller = Caller { id, voice, answers: Mutex::new(answers), cancel };
                    scope.spawn(move || {
                        let result = catch_unwind(AssertUnwindSafe(|| handle(&kind, task, &caller)));
                        let result = result.unwrap_or_else(|_| Err(Error::failed("the worker panicked")));
                        calls.lock().remove(&id);
                        // When the worker is being ended, what its calls make of that is no news of theirs.
                        if !all.is_cancelled() {
                            voice.say(&FromWorker::Done { id, result: result.map_err(Fault::from) });
                        }
                    });
                }
                ToWorker::Cancel { id } => {
                    calls.lock().get(&id).into_iter().for_each(|(cancel, _)| cancel.cancel())
                }
                ToWorker::Answer { id, answer } => {
                    drop(calls.lock().get(&id).map(|(_, answers)| answers.send(answer)))
                }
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
                        voice.say(&FromWorker::Fatal(error.clone().into()));
                        break Err(error);
                    }
                    heard = Instant::now();
                }
            }
        };
        all.cancel();
        calls.lock().clear();
        thread::spawn(|| {
            thread::sleep(LONGEST_EXIT);
            std::process::exit(1)
        });
        result
    })
}
