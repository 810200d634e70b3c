//! The `tune` command: arguments in, a library call, an exit status out.

mod build;
mod capture;
mod compiler;
mod doctor;
pub mod embedded;
mod exec;
mod export;
mod limits;
mod merge;
mod placement;
mod progress;
mod report;
mod run;
mod run_elsewhere;
mod search;
mod show;
mod this_process;
mod timing;
mod tune;
mod values;
mod words;
mod worker;
mod workers;
mod wrap;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Error, ErrorKind, Result};
use this_process::{BAD_INPUT, FAILED, INTERRUPTED, print};

/// Finds the compiler controls and kernel parameters that make a CUDA program fastest, proves the
/// gain, and saves it.
#[derive(Parser)]
#[command(
    name = "tune",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    tune: tune::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Compile a program and run it
    Run(Box<run::Options>),
    /// Save a command's typical launches, to tune later or elsewhere
    Capture(capture::Options),
    /// Run any command with the winners of a blob swapped in, and no rebuild
    Exec(exec::Options),
    /// Run nvcc, with a blob from --apply-controls FILE expanded
    Nvcc,
    /// Run ptxas, with a blob from --apply-controls FILE expanded
    Ptxas,
    /// Run a build, or a program that compiles as it runs, with a blob applied
    Build(build::Options),
    /// Write a blob out as files for stock nvcc
    Export(Box<export::Options>),
    /// Explain a blob in words
    Show(show::Options),
    /// Make one blob of several, for other GPUs, kernels or shapes
    Merge(merge::Options),
    /// Tune any command that prints a score
    Search(Box<search::Options>),
    /// Write a run's report.html and trials.csv again
    Report(report::Options),
    /// Check the compiler, the driver, the GPU and the cache
    Doctor(doctor::Options),
    /// Work for another tune, over standard input and output. --remote starts these
    Worker(worker::Options),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    give_back_large_blocks();
    crate::sys::tune_program::declare_own();
    run().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error}");
        ExitCode::from(match error.kind() {
            ErrorKind::Input => BAD_INPUT,
            ErrorKind::Failed => FAILED,
            ErrorKind::Interrupted => INTERRUPTED,
        })
    })
}

/// Left to itself, glibc keeps freed blocks of up to 32 MB for each thread, and so many copies of a large source.
fn give_back_large_blocks() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
        // SAFETY: it takes two numbers, and no other thread has been started.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

fn run() -> Result<ExitCode> {
    let words: Vec<_> = env::args_os().collect();
    if let Some(call) = wrap::Call::recognise(&words) {
        return call.run();
    }
    let plain_words = words::normalise(Cli::command(), &words)?;
    let cli = Cli::try_parse_from(&plain_words)
        .unwrap_or_else(|error| words::with_advice(error, &Cli::command(), &words).exit());
    match cli.command {
        None => tune::run(cli.tune),
        Some(Command::Run(options)) => run::run(*options, &plain_words),
        Some(Command::Capture(options)) => capture::run(&options),
        Some(Command::Exec(options)) => exec::run(&options),
        Some(Command::Merge(options)) => merge::run(&options),
        Some(Command::Worker(options)) => worker::run(&options),
        Some(Command::Show(options)) => show::run(&options),
        Some(Command::Search(options)) => search::run(*options),
        Some(Command::Report(options)) => report::run(&options),
        Some(Command::Doctor(options)) => doctor::run(&options),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tune", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Some(Command::Build(options)) => build::run(&options),
        Some(Command::Export(options)) => export::run(*options),
        Some(Command::Nvcc | Command::Ptxas) => Err(Error::input("nvcc or ptxas must be the first argument")),
    }
}
