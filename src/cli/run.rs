//! `tune run`

use std::path::PathBuf;
use std::process::ExitCode;

use super::compiler::CompilerOptions;
use super::progress::Progress;
use super::values::split;
use crate::error::Result;
use crate::process::End;
use crate::target::GpuName;
use crate::tuner::{Event, Execution, Tuner};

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
    #[command(flatten)]
    compiler: CompilerOptions,
}

pub(super) fn run(options: Options) -> Result<ExitCode> {
    let Options { sources, gpu, compile_only, .. } = options;
    let by_stem = sources[0].file_stem().filter(|_| options.keep_binary || compile_only).map(PathBuf::from);
    let arguments =
        options.exec_args.iter().map(|line| split("--exec-args", line)).collect::<Result<Vec<_>>>()?;
    let mut settings = options.compiler.configure(Tuner::new(sources))?;
    settings.output = options.output.or(by_stem);
    settings.nvcc_options.extend(options.apply_controls.map(|file| format!("--apply-controls={file}")));
    let settings = settings.exec_args([arguments.concat(), options.arguments].concat());
    let progress = Progress::new(&settings);
    let observe = |event: Event<'_>| progress.show(event);

    let execution =
        Execution { settings: settings.cancel_token(super::cancel_on_signals()?), gpu, compile_only };
    let placement = execution
        .place()?
        .map_err(|error| error.note("to build it without running it, add --compile-only"))?;
    if options.watch {
        return Err(execution.watch(&placement, &observe));
    }
    Ok(match execution.once(&placement, &observe)? {
        Some(End::Exited(status)) => u8::try_from(status).unwrap_or(super::FAILED).into(),
        Some(end @ End::Signalled(signal)) => {
            observe(Event::Note(&format!("The program {end}")));
            u8::try_from(128 + signal).unwrap_or(super::FAILED).into()
        }
        _ => ExitCode::SUCCESS,
    })
}
