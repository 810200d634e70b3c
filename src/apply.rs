//! Running any command with the winners of a blob swapped in.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use crate::artifact::{Blob, Winner};
use crate::capture::{Swapper, Usage, WINNERS_VARIABLE, agent, can_be_preloaded, preload};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::report::describe_guard;
use crate::sys::process::{self, End, UserCommand};
use crate::sys::tune_program;
use crate::text::{count, excerpt};

/// The `tune` program that an agent starts, and the settings below, for where only variables can be set.
const PROGRAM_VARIABLE: &str = "WARPTUNE_PROGRAM";
pub(crate) const STRICT_VARIABLE: &str = "WARPTUNE_STRICT";
pub(crate) const COUNT_VARIABLE: &str = "WARPTUNE_COUNT";

pub(crate) struct Applying<'a> {
    pub file: &'a Path,
    /// Whether it is an error that a winner cannot be used.
    pub is_strict: bool,
    pub is_counting: bool,
    pub log: Log<'a>,
}

impl Applying<'_> {
    /// Gives nothing, and says why, if the command is to run as it is.
    fn blob(&self) -> Result<Option<Blob>> {
        let read = Blob::read(self.file).and_then(|blob| {
            blob.runnable_winners().map_err(|it| it.at(self.file.display())).map(drop).map(|()| blob)
        });
        match read {
            Err(error) if !self.is_strict => {
                self.log.warn(format!("the program runs as it is, with no winner: {error}"));
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// The command shares our streams and our signals.
    pub fn run(&self, words: &[OsString]) -> Result<End> {
        self.file.metadata().map_err(|cause| Error::unreadable(self.file, &cause))?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let Some(blob) = self.blob()? else { return Err(process::replace_with(&mut command)) };
        let swapper = self.swapper(blob.winners());
        let run = |with_agent: UserCommand| process::run_in_foreground(command.envs(with_agent.environment));
        let (end, usage) = (swapper.run(&UserCommand::default(), run)?, swapper.finish());
        self.tell_counts(blob.winners(), &usage);
        if usage.served.is_empty() && !usage.has_mismatch && end == End::Exited(0) {
            self.log.warn("no kernel that has a winner was seen to launch\n  launches are seen through LD_PRELOAD, which sudo, ssh, containers and some launchers drop");
        }
        match end {
            End::Exited(0) if self.is_strict && (usage.has_mismatch || usage.served.is_empty()) => {
                Err(Error::failed("the winners were not all used, and --strict was given").note("tune again"))
            }
            end => Ok(end),
        }
    }

    /// Serves one process that has only the [`environment`](Self::environment), until that ends.
    pub fn serve(&self, mut socket: &UnixStream) -> Result<()> {
        let Some(blob) = self.blob().inspect_err(|_| drop(socket.write_all(b"fail\n")))? else {
            return Ok(());
        };
        let mut swapper = self.swapper(blob.winners());
        swapper.ends_on_mismatch = self.is_strict;
        swapper.serve(socket);
        self.tell_counts(blob.winners(), &swapper.finish());
        Ok(())
    }

    /// The variables that have any process apply the winners by itself.
    pub fn environment(&self) -> Result<Vec<(String, String)>> {
        Blob::read(self.file)?.runnable_winners().map_err(|error| error.at(self.file.display()))?;
        let (mut command, agent) = (UserCommand::default(), agent()?);
        if !can_be_preloaded(&agent) {
            let fault =
                format!("LD_PRELOAD cannot name {}, which has a space or a colon in it", agent.display());
            return Err(Error::input(fault).note("name another folder for it with WARPTUNE_CACHE"));
        }
        preload(&mut command, &agent);
        let paths = [
            (WINNERS_VARIABLE, std::path::absolute(self.file).ok()),
            (PROGRAM_VARIABLE, tune_program::find()),
        ];
        let paths =
            paths.into_iter().filter_map(|(name, path)| Some((name.into(), path?.display().to_string())));
        let switches = [(STRICT_VARIABLE, self.is_strict), (COUNT_VARIABLE, self.is_counting)];
        let switches =
            switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (name.into(), "1".into()));
        Ok(command.environment.into_iter().chain(paths).chain(switches).collect())
    }

    fn swapper<'w>(&'w self, winners: &'w [Winner]) -> Swapper<'w> {
        let mut swapper = Swapper::new(winners, self.log.clone());
        swapper.is_counting = self.is_counting;
        swapper
    }

    fn tell_counts(&self, winners: &[Winner], usage: &Usage) {
        for (place, winner) in winners.iter().enumerate().filter(|_| self.is_counting) {
            let launches = count(usage.served.get(&place).map_or(0, |it| *it as usize), "launch");
            self.log.note(excerpt(&format!(
                "the winner for {} on {}, {}, served {launches}",
                winner.name(),
                winner.gpu,
                describe_guard(&winner.guard)
            )));
        }
    }
}
