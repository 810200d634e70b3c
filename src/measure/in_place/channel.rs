//! Talking to the replay server. Each message is a line: a word, whole numbers, and perhaps a name and a path.
//!
//! | it says | when |
//! | --- | --- |
//! | `ok NUMBERS`, `refused WHY` | it has obeyed a command, or could not |
//! | `fatal WHY`, `unfit WHY` | the context is spoilt, or it could not start. It then exits |
//!
//! | it is told | and |
//! | --- | --- |
//! | `memory`, `variable SIDE NAME` | gives addresses and sizes, or nothing |
//! | `argument INDEX SIZE`, `read ADDRESS SIZE`, `limits` | gives 8-byte words, or the bytes of L2 with the clock and the width of the memory |
//! | `allocate SIZE`, `free ADDRESS` | gives an address, or nothing if there is no room |
//! | `copy TO FROM SIZE`, `clear ADDRESS SIZE`, `helper ARGUMENTS NAME` | queues that on the launch's stream |
//! | `load SIDE NAME PATH` | takes that kernel of that cubin. Side 1 is the candidate, and 0 the baseline |
//! | `wait CYCLES` | keeps the stream busy for so long |
//! | `repeat SIDE COUNT` | queues so many launches, with no timing and nothing between them |
//! | `launch SIDE`, `times` | queues a timed launch; waits, and gives the nanoseconds of each |
//!
//! These set up the launch:
//!
//! | it is told | and |
//! | --- | --- |
//! | `start from PATH` | loads the helper kernels |
//! | `buffer ADDRESS SIZE`, `pass WORD` | counts an allocation among the `memory`, or adds an argument |
//! | `upload ADDRESS OFFSET SIZE from PATH` | copies a part of a file to the GPU |
//! | `shape SIDE SHAPE` | sets the grid, the block and the shared memory |
//! | `map ADDRESS SIZE IS_HOST` | puts the GPU's memory, or the host's, in a range that its command line named, by a start and a size, to be reserved |
//! | `pass-bytes xHEX`, `launch-attribute xHEX` | adds an argument, or an attribute of the launch |
//! | `cache CONFIG BYTES` | sets the split of cache for the kernels that are loaded next, and the size of persisting L2 |
//! | `function-attribute NUMBER VALUE` | sets that for the baseline, from which candidates take it |

use std::process::{Command, Stdio};
use std::time::Duration;

use super::MeasureError;
use super::code::{Code, Side};
use crate::measure::output::ending;
use crate::search::Invalid;
use crate::sys::cancel::CancelToken;
use crate::sys::process::{Conversation, End, Heard, Limits, Output};
use crate::text::excerpt;

/// So many commands, and their replies, fit in a socket's buffer.
const BATCH: usize = 128;

pub(super) struct Channel {
    talk: Conversation,
    queued: Vec<String>,
    cancel: CancelToken,
    /// How long a batch of commands may take.
    pub patience: Duration,
}

impl Channel {
    pub fn start(command: Command, patience: Duration, cancel: &CancelToken) -> Result<Self, MeasureError> {
        let talk = Conversation::start(command, Stdio::null(), &Limits::new(patience, cancel))?;
        Ok(Self { talk, queued: Vec::new(), cancel: cancel.clone(), patience })
    }

    pub fn load(&mut self, side: Side, Code { cubin, mangled, shape }: Code<'_>) -> Result<(), MeasureError> {
        self.ask(format!("load {} {mangled} {}", side as usize, cubin.display()))?;
        self.queue(format!("shape {} {}", side as usize, shape.map(|size| size.to_string()).join(" ")));
        Ok(())
    }

    /// Adds a command whose reply does not matter. Its failure is the next question's.
    pub fn queue(&mut self, command: String) {
        self.queued.push(command);
    }

    /// Sends all that is queued and then `command`, and gives the reply to that.
    pub fn ask(&mut self, command: impl Into<String>) -> Result<Vec<u64>, MeasureError> {
        self.queue(command.into());
        let (mut last, mut refusal) = (Vec::new(), None);
        for batch in std::mem::take(&mut self.queued).chunks(BATCH) {
            self.talk.say(&(batch.join("\n") + "\n"));
            let limits = Limits::new(self.patience, &self.cancel);
            for _ in batch {
                let line = match self.talk.hear(&limits)? {
                    Heard::Line(line) => line,
                    Heard::End(output) => return Err(MeasureError::Failed(lost(output))),
                };
                match line.split_once(' ').unwrap_or((&line, "")) {
                    ("ok", rest) => last = numbers(rest).ok_or_else(|| unexpected(&line))?,
                    ("refused", why) => refusal = refusal.or(Some(excerpt(why))),
                    ("fatal", why) => return Err(MeasureError::Failed(Invalid::Crash(excerpt(why)))),
                    _ => return Err(unexpected(&line)),
                }
            }
        }
        refusal.map_or(Ok(last), |why| Err(MeasureError::Refused(why)))
    }
}

fn numbers(text: &str) -> Option<Vec<u64>> {
    text.split_ascii_whitespace().map(|number| number.parse().ok()).collect()
}

fn unexpected(line: &str) -> MeasureError {
    let why = line.strip_prefix("unfit ").map(excerpt);
    MeasureError::Unfit(why.unwrap_or_else(|| format!("the server said \"{}\"", excerpt(line))))
}

/// What became of a server that was expected to answer.
fn lost(output: &Output) -> Invalid {
    match output.end {
        End::TimedOut(_) => Invalid::Timeout(format!("it {}", output.end)),
        end if output.stderr.is_empty() => Invalid::Crash(format!("the server {end}")),
        end => Invalid::Crash(format!("the server {end}; {}", ending(&output.stderr))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stand-in for the server, whose `say` sends a line.
    fn scripted(script: &str) -> Channel {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("say() {{ echo \"$*\" >&0; }}; {script}")]);
        Channel::start(shell, Duration::from_secs(60), &CancelToken::new()).unwrap()
    }

    #[test]
    fn a_refusal_in_a_long_queue_leaves_questions_and_replies_in_step() {
        let mut channel =
            scripted("while read verb n; do [ $verb = bad ] && say refused no room || say ok $n; done");
        (0..1000).for_each(|n| channel.queue(format!("{} {n}", if n == 500 { "bad" } else { "good" })));
        assert!(matches!(channel.ask("good 1"), Err(MeasureError::Refused(why)) if why == "no room"));
        assert_eq!(channel.ask("good 7 8").unwrap(), [7, 8]);
    }

    #[test]
    fn each_way_to_lose_the_server_has_its_reason() {
        let failure = |script, patience| {
            let mut channel = scripted(script);
            channel.patience = Duration::from_millis(patience);
            format!("{:?}", channel.ask("times").unwrap_err())
        };
        assert_eq!(failure("say fatal an illegal access", 60_000), r#"Failed(Crash("an illegal access"))"#);
        assert_eq!(failure("kill -SEGV $$", 60_000), r#"Failed(Crash("the server was killed by SIGSEGV"))"#);
        assert_eq!(failure("sleep 600", 100), r#"Failed(Timeout("it did not finish in 100ms"))"#);
        assert_eq!(failure("say unfit it uses graphs", 60_000), r#"Unfit("it uses graphs")"#);
        assert_eq!(failure("say ok 1 x", 60_000), r#"Unfit("the server said \"ok 1 x\"")"#);
    }
}
