//! One run of the user's command, as a plain value that can happen here or on a worker.

use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};
use crate::measure::output::{Score, plain, read_scores};
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{self, End, Limits};
use crate::text::tail;

const LINES_OF_A_FAILURE: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// Whether a parameter names the program, so that one that is missing is the candidate's fault.
    pub is_program_tuned: bool,
    pub objectives: Vec<String>,
    pub timeout: Duration,
}

impl Invocation {
    /// The kind of a call that holds one.
    pub const KIND: &str = "command";

    pub fn run(&self, cancel: &CancelToken) -> Attempt<Vec<Score>> {
        let Some((program, arguments)) = self.words.split_first() else {
            return Err(Invalid::Crash("nothing is left of the command".into()).into());
        };
        let mut command = Command::new(program);
        command.args(arguments).envs(self.environment.iter().cloned());
        let output = match process::run(&mut command, &Limits::new(self.timeout, cancel)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error.into()),
            Err(error) if self.is_program_tuned => return Err(Invalid::Crash(error.to_string()).into()),
            output => output.map_err(|error| Error::input(error.to_string()))?,
        };
        let scores = match output.end {
            End::Exited(0) => read_scores(&plain(&output.stdout), &self.objectives).map_err(Invalid::NoScore),
            End::TimedOut(_) => {
                Err(Invalid::Timeout(format!("it {}; --run-timeout allows longer", output.end)))
            }
            end => {
                let detail = format!("it {end}\n{}", tail(&plain(&output.text()), LINES_OF_A_FAILURE));
                Err(Invalid::Crash(detail.trim_end().into()))
            }
        };
        scores.map_err(|invalid| Failure::from(invalid).unless_disk_is_full())
    }
}
