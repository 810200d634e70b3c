//! One launcher's process: getting a worker out of its shell, and the threads that carry its lines.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::Launcher;
use super::bundle::Content;
use super::protocol::{self, BEAT, FromWorker, Hello, ToWorker, encode, misunderstood, to_base64};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::Piped;
use crate::sys::tune_program::IDENTITY;
use crate::text::{excerpt, shell_line};

const LINES_KEPT: usize = 6;
/// After this long with no worker, the user hears that it is being waited for.
const LONG_WAIT: Duration = Duration::from_secs(15);

/// What the writing thread is given. It may block, and nothing else does.
pub(super) enum Outgoing {
    Message(ToWorker),
    Text(String),
    /// A file as it is, for the shell.
    Raw(PathBuf),
    /// A file in parts, under its hash.
    File(Content),
    /// Closes the worker's input.
    End,
}

enum Incoming {
    Line(String),
    Complaint(String),
    /// A file could not be sent.
    Unsent(Error),
    End,
}

/// The `tune` that can be sent along.
#[derive(Clone, Debug)]
pub(super) struct Binary {
    path: PathBuf,
    hash: String,
    size: u64,
}

impl Binary {
    pub fn at(path: &Path) -> Option<Self> {
        let hash = files::hash(path).ok()?.to_hex()[..16].into();
        Some(Self { path: path.into(), hash, size: path.metadata().ok()?.len() })
    }
}

pub(super) struct Connection {
    process: Piped,
    pub outgoing: Sender<Outgoing>,
    incoming: Receiver<Incoming>,
    /// The last lines that were no messages.
    said: VecDeque<String>,
}

/// What is learnt while a worker starts.
pub(super) enum Progress<'a> {
    /// The launcher has room for so many.
    Places(usize),
    Waiting(Option<&'a str>),
}

impl Connection {
    pub fn open(
        launcher: &Launcher,
        mut command: std::process::Command,
        arguments: &[String],
        binary: Option<&Binary>,
    ) -> Result<Self> {
        command.args(arguments.iter().filter(|_| launcher.takes_arguments()));
        let (process, stdin, stdout, stderr) = Piped::start(&mut command, launcher.grace())?;
        let (outgoing, queue) = crossbeam_channel::unbounded();
        let (sender, incoming) = crossbeam_channel::unbounded();
        let (complaints, faults) = (sender.clone(), sender.clone());
        thread::spawn(move || write_all(queue, stdin, |error| drop(faults.send(Incoming::Unsent(error)))));
        let mut errors = protocol::lines(stderr).map(Incoming::Complaint);
        thread::spawn(move || errors.try_for_each(|line| complaints.send(line)));
        let mut lines = protocol::lines(stdout).map(Incoming::Line).chain([Incoming::End]);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        if !launcher.is_direct() {
            let (hash, size, own) =
                binary.map_or(("none", 0, Path::new("tune")), |it| (&it.hash, it.size, &it.path));
            let (identity, own, arguments) =
                (shell_line([IDENTITY]), shell_line([own]), shell_line(arguments));
            let script = include_str!("bootstrap.sh");
            let _ = outgoing.send(Outgoing::Text(format!(
                "identity={identity} hash={hash} size={size} own={own}\n{script}start {arguments}\n"
            )));
        }
        Ok(Self { process, outgoing, incoming, said: VecDeque::new() })
    }

    /// There is no time limit, since a queue can be long.
    pub fn greet(
        &mut self,
        binary: Option<&Binary>,
        stop: &CancelToken,
        mut report: impl FnMut(Progress<'_>),
    ) -> Result<Hello> {
        let mut start = Some(Instant::now());
        loop {
            stop.check()?;
            if start.take_if(|start| start.elapsed() > LONG_WAIT).is_some() {
                report(Progress::Waiting(self.said.back().map(String::as_str)));
            }
            let Some(line) = self.line()? else { continue };
            // A login script may have printed half a line.
            if let Some((_, system)) = line.split_once("warptune: needs ") {
                let _ = self.outgoing.send(Outgoing::Raw(binary_for(system, binary)?.path.clone()));
            } else if let Some(Ok(places)) = line.strip_prefix("warptune: places ").map(str::parse) {
                report(Progress::Places(places));
            } else if let Some(start) = line.find("{\"hello\":") {
                return read_hello(&line[start..]);
            } else {
                self.keep(&line);
            }
        }
    }

    /// The next message, if one comes soon.
    pub fn message(&mut self) -> Result<Option<FromWorker>> {
        let Some(line) = self.line()? else { return Ok(None) };
        if !line.starts_with("{\"") {
            self.keep(&line);
            return Ok(None);
        }
        serde_json::from_str(&line).map(Some).map_err(|cause| misunderstood(&cause))
    }

    fn line(&mut self) -> Result<Option<String>> {
        match self.incoming.recv_timeout(BEAT / 20) {
            Ok(Incoming::Line(line)) => return Ok(Some(line)),
            Ok(Incoming::Complaint(line)) => self.keep(&line),
            Ok(Incoming::Unsent(error)) => return Err(error),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Incoming::End) | Err(RecvTimeoutError::Disconnected) => {
                let _ = self.outgoing.send(Outgoing::End);
                let end = self.process.finish(BEAT);
                while let Ok(Incoming::Complaint(line)) = self.incoming.recv_timeout(BEAT / 20) {
                    self.keep(&line);
                }
                let error = Error::failed(end.map_or("it hung up".into(), |end| format!("it {end}")));
                return Err(self.said.iter().fold(error, Error::note));
            }
        }
        Ok(None)
    }

    fn keep(&mut self, line: &str) {
        self.said.extend(Some(excerpt(line)).filter(|line| !line.is_empty()));
        self.said.drain(..self.said.len().saturating_sub(LINES_KEPT));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.outgoing.send(Outgoing::End);
        self.process.finish(BEAT);
    }
}

/// What to send to a machine that lacks `tune`.
fn binary_for<'a>(system: &str, binary: Option<&'a Binary>) -> Result<&'a Binary> {
    let ours = format!("Linux {}", env::consts::ARCH);
    let why = match binary {
        _ if system != ours => format!("this one is for {ours}"),
        Some(binary) => return Ok(binary),
        None => "there is no tune on the PATH here to send".into(),
    };
    let lack = format!("it has no tune of this release for its {}, and {why}", excerpt(system));
    Err(Error::failed(lack).note("install it there"))
}

fn read_hello(line: &str) -> Result<Hello> {
    let message: serde_json::Value = serde_json::from_str(line).map_err(|cause| misunderstood(&cause))?;
    match message["hello"]["identity"].as_str().unwrap_or("worker of no known kind") {
        IDENTITY => protocol::decode(message["hello"].clone()),
        other => {
            Err(Error::failed(format!("it is a {}", excerpt(other))).note(format!("this needs a {IDENTITY}")))
        }
    }
}

fn write_all(queue: Receiver<Outgoing>, mut stdin: impl Write, on_fault: impl Fn(Error)) -> io::Result<()> {
    let line = |message: ToWorker| encode(message).to_string() + "\n";
    for outgoing in queue {
        match outgoing {
            Outgoing::Message(message) => stdin.write_all(line(message).as_bytes())?,
            Outgoing::Text(text) => stdin.write_all(text.as_bytes())?,
            Outgoing::Raw(path) => drop(io::copy(&mut File::open(path)?, &mut stdin)?),
            Outgoing::File(content) => {
                for part in content.parts() {
                    let Ok((bytes, is_last)) = part.map_err(&on_fault) else { return Ok(()) };
                    let part =
                        ToWorker::Part { hash: content.hash.clone(), base64: to_base64(&bytes), is_last };
                    stdin.write_all(line(part).as_bytes())?;
                }
            }
            Outgoing::End => break,
        }
    }
    Ok(())
}
