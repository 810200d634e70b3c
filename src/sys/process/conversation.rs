//! A child that stays alive and trades lines with us, over a socket that is its standard input.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use super::running::{Pipe, Running};
use super::{Limits, Output};
use crate::error::{Error, Result};

/// Nothing of the child's process group survives this.
pub(crate) struct Conversation {
    child: Running,
    socket: UnixStream,
    lines: VecDeque<String>,
    ending: Option<Output>,
}

pub(crate) enum Heard<'a> {
    Line(String),
    End(&'a Output),
}

impl Conversation {
    /// Starts `command`, whose standard output goes to `stdout`.
    pub fn start(mut command: Command, stdout: Stdio, limits: &Limits) -> Result<Self> {
        let sockets = UnixStream::pair().and_then(|(ours, theirs)| Ok((ours.try_clone()?, ours, theirs)));
        let (replies, socket, theirs) =
            sockets.map_err(|cause| Error::failed(format!("cannot make a socket pair: {cause}")))?;
        let mut child = Running::start(command.stdin(OwnedFd::from(theirs)).stdout(stdout), limits)?;
        child.replies = Pipe::new(Some(replies));
        Ok(Self { child, socket, lines: VecDeque::new(), ending: None })
    }

    /// Sends less than a socket holds. If the child is gone, [`hear`](Self::hear) says so.
    pub fn say(&mut self, text: &str) {
        let _ = self.socket.write_all(text.as_bytes());
    }

    /// The child's next line, or how it ended. It is ended if it says nothing within the limits.
    pub fn hear(&mut self, limits: &Limits) -> Result<Heard<'_>> {
        if self.lines.is_empty() && self.ending.is_none() {
            let has_line = |child: &Running| child.replies.bytes.contains(&b'\n');
            let forced_end = self.child.watch(limits, has_line);
            if !has_line(&self.child) {
                self.ending = Some(self.child.finish(forced_end, limits)?);
            }
            let bytes = &mut self.child.replies.bytes;
            let whole = memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1);
            self.lines.extend(String::from_utf8_lossy(&bytes[..whole]).lines().map(String::from));
            bytes.drain(..whole);
        }
        Ok(match (self.lines.pop_front(), &self.ending) {
            (None, Some(ending)) => Heard::End(ending),
            (line, _) => Heard::Line(line.unwrap_or_default()),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sys::cancel::CancelToken;
    use crate::sys::process::End;

    fn shell(script: &str) -> Conversation {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Conversation::start(command, Stdio::piped(), &Limits::brief()).unwrap()
    }

    #[test]
    fn the_last_lines_come_before_the_ending() {
        let mut talk = shell("read word; echo $word >&0; echo again >&0; echo printed; exit 3");
        talk.say("hello\n");
        for wanted in ["hello", "again"] {
            assert!(matches!(talk.hear(&Limits::brief()), Ok(Heard::Line(line)) if line == wanted));
        }
        let Ok(Heard::End(ending)) = talk.hear(&Limits::brief()) else { panic!() };
        assert_eq!((ending.end, ending.stdout.as_str()), (End::Exited(3), "printed\n"));
    }

    #[test]
    fn silence_and_endless_talk_both_end_at_the_deadline() {
        let limit = Duration::from_millis(200);
        for script in ["sleep 600", "while :; do echo more >&0; done"] {
            let (mut talk, limits) = (shell(script), Limits::new(limit, &CancelToken::new()));
            while let Ok(Heard::Line(_)) = talk.hear(&limits) {}
            let Ok(Heard::End(ending)) = talk.hear(&limits) else { panic!() };
            assert_eq!(ending.end, End::TimedOut(limit));
        }
    }
}
