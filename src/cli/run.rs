//! `tune run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use super::compiler::CompilerOptions;
use super::progress::log;
use super::this_process::{cancel_on_signals, cancel_on_termination, exit_code};
use super::values::split;
use super::workers::WorkerOptions;
use crate::error::{Cause, Error, Result};
use crate::execute::Execution;
use crate::remote::{Launcher, Remote, check_modal};
use crate::sys::process::End;
use crate::target::GpuName;
use crate::worker::for_cuda;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The program's .cu and .cpp files
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The GPU to run on: a name such as H100, or an architecture such as 100a [default: the first]
    #[arg(short, long, value_name = "NAME")]
    gpu: Option<GpuName>,
    /// The program's arguments, split as a shell would
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    exec_args: Vec<String>,
    /// More arguments for the program, as they are
    #[arg(last = true, value_name = "ARGUMENT")]
    arguments: Vec<String>,
    /// A blob to build with
    #[arg(long, value_name = "FILE")]
    apply_controls: Option<String>,
    /// Keep the program under this name
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the program, named after its first source, in the current folder
    #[arg(long)]
    keep_binary: bool,
    /// Stop after the build, which needs no GPU, and keep the program
    #[arg(long)]
    compile_only: bool,
    /// Build and run again whenever a source, a header or the blob changes
    #[arg(long)]
    watch: bool,
    /// Never fall back on Modal, which costs money, when this machine has no such GPU
    #[arg(long, conflicts_with = "remote")]
    local: bool,
    /// This is the worker that the other options ask for
    #[arg(long, hide = true)]
    on_worker: bool,
    /// Where that worker looks for a copy of each program that is built
    #[arg(long, hide = true, requires = "on_worker")]
    copy_to: Option<PathBuf>,
    #[command(flatten)]
    compiler: CompilerOptions,
    #[command(flatten)]
    workers: WorkerOptions,
}

/// The GPU to ask Modal for, or else every other way to go on.
fn fall_back(missing: Error, wanted: Option<GpuName>, is_forbidden: bool) -> Result<GpuName> {
    let why_not = match wanted {
        _ if is_forbidden => "--local rules out Modal".into(),
        None => "to run it on Modal, which costs money, name a GPU, as in --gpu H100".into(),
        Some(gpu) => match check_modal(&gpu) {
            Ok(()) => return Ok(gpu),
            Err(error) => format!("Modal could run it for a price, but: {error}"),
        },
    };
    Err(missing
        .note("to run it on another machine, add --remote ssh://HOST, slurm, ray or exec:COMMAND")
        .note("to build it without running it, add --compile-only")
        .note(why_not))
}

/// `words` are those that the options were read from.
pub(super) fn run(options: Options, words: &[OsString]) -> Result<ExitCode> {
    let Options { sources, gpu, compile_only, .. } = options;
    let by_stem = sources[0].file_stem().filter(|_| options.keep_binary || compile_only).map(PathBuf::from);
    let arguments = split("--exec-args", &options.exec_args)?;
    let mut spec = options.compiler.configure(sources)?;
    spec.output = options.output.or(by_stem).filter(|_| !options.on_worker);
    // A worker has chosen its GPU already.
    spec.arch = spec.arch.or(gpu.as_ref().map(|gpu| gpu.arch).filter(|_| options.on_worker));
    let gpu = gpu.filter(|_| !options.on_worker);
    spec.nvcc_options.extend(options.apply_controls.map(|file| format!("--apply-controls={file}")));
    spec.workloads.push([arguments.concat(), options.arguments].concat());
    let (log, cancel) = (log(), cancel_on_signals()?);
    let execution = Execution { spec, cancel, gpu, compile_only, copy: options.copy_to };
    let wanted = GpuName::asked_for(execution.gpu.as_ref(), execution.spec.arch)?;
    let elsewhere = |remote: Remote| {
        let advice = Some("see that the launcher asks for one").filter(|_| !compile_only);
        if options.workers.workers.is_some_and(|workers| workers > 1) {
            return Err(Error::input("a program runs on one worker, so --workers cannot be more"));
        }
        let remote = for_cuda(remote, &execution.spec, advice)?;
        super::run_elsewhere::run(&execution, words, remote, options.watch, &log).map(ExitCode::from)
    };
    let asked = options.workers.asked(wanted.as_ref().filter(|_| !compile_only))?;
    if let Some(remote) = asked.filter(|_| !options.on_worker) {
        return elsewhere(remote);
    }
    let placement = match execution.place() {
        Ok(placement) => placement,
        Err(error) if *error.cause() != Cause::NoGpu => return Err(error),
        Err(missing) if options.on_worker => return Err(missing.at("on the worker")),
        Err(missing) => {
            let gpu = fall_back(missing, wanted, options.local)?;
            log.note(format!("This machine has no {gpu}, so the program runs on Modal, which costs money. --local forbids that"));
            return elsewhere(options.workers.adjust(Remote::of(vec![Launcher::modal()]), Some(&gpu)));
        }
    };
    if options.watch {
        return Err(execution.watch(&placement, &log));
    }
    Ok(match execution.once(&placement, &log, &cancel_on_termination()?)? {
        Some(End::Exited(status)) => exit_code(status),
        Some(end @ End::Signalled(signal)) => {
            log.note(format!("The program {end}"));
            exit_code(128 + signal)
        }
        _ => ExitCode::SUCCESS,
    })
}
