//! `tune run` on a worker: that runs the same command, and its output is passed back as it comes.

use std::io::{self, Read, Write};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use serde_json::Value;

use super::progress::say;
use crate::error::{Error, Result};
use crate::process::{End, Piped};
use crate::remote::{Caller, Lost, Pool, Remote, Task, decode, encode, from_base64, to_base64};
use crate::tuner::{Tuner, spread};

pub(super) const KIND: &str = "run";
const LOOK_EVERY: Duration = Duration::from_millis(300);

/// Gives the exit status. With `watch`, files are sent again as they change, and the worker's own watch does the rest.
pub(super) fn run(settings: &Tuner, remote: Remote, watch: bool) -> Result<u8> {
    let bundle = spread::bundle(settings, &remote)?;
    let task = Task::new(KIND, &bundle.translate(&super::workers::own_words()?)[1..]);
    let pool = Pool::start(&remote.clone().workers(1), bundle.clone(), 0, Box::new(say))?;
    let (worker, over) = (pool.first(&settings.cancel)?, settings.cancel.child());
    // A program may have done half its work, so it is never started a second time.
    pool.start_no_more();
    let ended = thread::scope(|scope| {
        scope.spawn(|| {
            let mut sent = bundle;
            while watch && !over.is_cancelled() {
                thread::sleep(LOOK_EVERY);
                if let Some(now) = spread::bundle(settings, &remote).ok().filter(|now| *now != sent) {
                    worker.place(&now);
                    sent = now;
                }
            }
        });
        let ended = worker.call(&task, &settings.cancel, |news| {
            let (is_error, text): (bool, String) = decode(news)?;
            let stream: &mut dyn Write = if is_error { &mut io::stderr() } else { &mut io::stdout() };
            // As when the reader was `head`.
            if stream.write_all(&from_base64(&text)?).and_then(|()| stream.flush()).is_err() {
                settings.cancel.cancel();
            }
            Ok(Value::Null)
        });
        over.cancel();
        ended
    });
    match ended {
        Ok(status) => decode(status?),
        Err(Lost) => {
            Err(pool.first(&settings.cancel).err().unwrap_or_else(|| Error::failed("the worker is lost")))
        }
    }
}

/// The worker's side. `words` follow `tune run`.
pub(super) fn attend(words: &[String], caller: &Caller<'_>) -> Result<Value> {
    let mut command = Command::new(env::current_exe().unwrap_or("/proc/self/exe".into()));
    let (mut child, stdout, stderr) = Piped::start_guarded(command.args(["run", "--on-worker"]).args(words))?;
    let pass_on = |mut stream: Box<dyn Read>, is_error: bool| {
        let mut chunk = [0; 1 << 16];
        while let Ok(length @ 1..) = stream.read(&mut chunk) {
            caller.tell((is_error, to_base64(&chunk[..length])));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| pass_on(Box::new(stdout), false));
        scope.spawn(|| pass_on(Box::new(stderr), true));
        let end = loop {
            match child.wait(Duration::from_millis(20)) {
                None if !caller.cancel.is_cancelled() => {}
                end => break end,
            }
        };
        // This also ends whatever still holds the pipes.
        drop(child);
        match end {
            Some(End::Exited(status)) => Ok(encode(status)),
            Some(end) => Err(Error::failed(format!("tune run {end} on the worker"))),
            None => Err(Error::interrupted()),
        }
    })
}
