//! The worker's side of a run.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{ChildStdin, Command};
use std::time::Duration;
use std::{env, fs, thread};

use parking_lot::Mutex;
use serde_json::Value;

use super::{HostMessage, PART_BYTES, RunRequest};
use crate::compile::scratch_folder;
use crate::error::{Error, Result};
use crate::remote::{Caller, encode, from_base64, to_base64};
use crate::sys::files;
use crate::sys::process::{End, Piped};

#[derive(Default)]
pub(crate) struct Host {
    input: Mutex<Option<ChildStdin>>,
}

impl Host {
    pub fn run(&self, order: &RunRequest, caller: &Caller) -> Result<Value> {
        let folder = scratch_folder()?;
        let copy = folder.path().join("program");
        let mut command = Command::new(env::current_exe().unwrap_or("/proc/self/exe".into()));
        command.args(["run", "--on-worker"]);
        order.wants_program.then(|| command.arg("--copy-to").arg(&copy));
        let (child, stdin, stdout, stderr) = Piped::start_guarded(command.args(&order.words))?;
        *self.input.lock() = Some(stdin);
        caller.tell(HostMessage::Started);
        let pass_on = |mut stream: Box<dyn Read>, is_error: bool| {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut chunk) {
                caller.tell(HostMessage::Output { base64: to_base64(&chunk[..length]), is_error });
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| pass_on(Box::new(stdout), false));
            scope.spawn(|| pass_on(Box::new(stderr), true));
            attend(child, &copy, caller)
        })
    }

    /// Waits until the program has room for it, or has ended.
    pub fn feed(&self, base64: Option<&str>) -> Result<Value> {
        let (bytes, mut input) = (base64.map(from_base64).transpose()?, self.input.lock());
        input.take_if(|pipe| bytes.is_none_or(|bytes| pipe.write_all(&bytes).is_err()));
        Ok(encode(input.is_some()))
    }
}

/// Gives the exit status. Dropping the child also ends whatever still holds its pipes.
fn attend(mut child: Piped, copy: &Path, caller: &Caller) -> Result<Value> {
    loop {
        let end = child.wait(Duration::from_millis(20));
        send_program(copy, caller)?;
        match end {
            Some(End::Exited(status)) => return Ok(encode(status)),
            Some(end) => return Err(Error::failed(format!("tune run {end} on the worker"))),
            None => caller.cancel.check()?,
        }
    }
}

/// Sends the program, if one has been built since the last look.
fn send_program(copy: &Path, caller: &Caller) -> Result<()> {
    // A watch may put the next one there at any time.
    let taken = copy.with_extension("taken");
    if fs::rename(copy, &taken).is_ok() {
        let bytes = files::read_up_to(&taken, u64::MAX - 1)?;
        for (part, number) in bytes.chunks(PART_BYTES).zip(1..) {
            let is_last = number * PART_BYTES >= bytes.len();
            caller.tell(HostMessage::Program { base64: to_base64(part), is_last });
        }
    }
    Ok(())
}
