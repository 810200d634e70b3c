//! `tune exec`

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::this_process::{exit_code, print};
use crate::apply::{Applying, COUNT_VARIABLE, STRICT_VARIABLE};
use crate::capture::WINNERS_VARIABLE;
use crate::error::{Error, Result};
use crate::log::{Log, Message};
use crate::sys::files;
use crate::sys::process::{self, End};
use crate::text::shell_line;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The blob whose winners are swapped in. It holds code that will run
    #[arg(long, value_name = "FILE", required_unless_present = "for_agent")]
    apply_controls: Option<PathBuf>,
    /// Fail if the blob is damaged, if a kernel no longer fits its winner, or if no winner is used
    #[arg(long)]
    strict: bool,
    /// At the end, say how many launches each winner served. Counting slows those launches
    #[arg(long)]
    count: bool,
    /// Run nothing, and print the variables that do the same for any process
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// An agent that has only those variables starts this, with its socket as the input. It then starts itself again.
    #[arg(long, hide = true)]
    for_agent: bool,
    #[arg(long, hide = true)]
    is_detached: bool,
    /// The command, such as ./app or python3 serve.py
    #[arg(trailing_var_arg = true, required_unless_present_any = ["print_env", "for_agent"], value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    if options.for_agent && !options.is_detached {
        let mut again = Command::new(env::current_exe().unwrap_or("/proc/self/exe".into()));
        return process::leave_running(again.args(["exec", "--for-agent", "--is-detached"]))
            .map(|()| ExitCode::SUCCESS);
    }
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    let file = options.apply_controls.clone().or(files::path_from_env(WINNERS_VARIABLE)).unwrap_or_default();
    // Its lines stand among the program's.
    let log = Log::new(|(Message::Note(text) | Message::Warning(text))| {
        drop(writeln!(io::stderr(), "warptune: {text}"))
    });
    let (is_strict, is_counting) =
        (options.strict || is_set(STRICT_VARIABLE), options.count || is_set(COUNT_VARIABLE));
    let applying = Applying { file: &file, is_strict, is_counting, log };
    if options.print_env {
        let line = |(name, value)| format!("export {name}={}\n", shell_line([value]));
        return print(&applying.environment()?.into_iter().map(line).collect::<String>());
    } else if options.for_agent {
        let socket = io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map_err(|cause| Error::failed(format!("there is no agent: {cause}")))?;
        return applying.serve(&socket.into()).map(|()| ExitCode::SUCCESS);
    }
    match applying.run(&options.command)? {
        End::Exited(status) => Ok(exit_code(status)),
        End::Signalled(signal) => {
            process::die_of(signal);
            Ok(exit_code(128 + signal))
        }
        end => Err(Error::failed(format!("the command {end}"))),
    }
}
