//! `tune worker`

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::process::ExitCode;
use std::{fs, thread};

use super::run_elsewhere::{Host, INPUT, RUN};
use super::this_process::{cancel_on_signals, print, start_again};
use crate::command::Invocation;
use crate::compile::{Toolkit, scratch_folder};
use crate::error::{Error, Result};
use crate::gpu::{Monitor, Survey};
use crate::remote::{Hello, decode, encode, serve};
use crate::sys::tune_program::IDENTITY;
use crate::target::GpuName;
use crate::text::excerpt;
use crate::worker::{END, REQUEST, START, SessionServer};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Use only a GPU of this name or architecture
    #[arg(long, value_name = "NAME")]
    gpu: Option<GpuName>,
    /// Which of the machine's GPUs to use, counting on from the first again after the last
    #[arg(long, value_name = "N", default_value_t = 0)]
    index: usize,
    /// Print the protocol and the release, and exit
    #[arg(long)]
    identify: bool,
    /// How many GPUs there were to choose from, once one has been chosen
    #[arg(long, hide = true)]
    chosen_from: Option<usize>,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    if options.identify {
        return print(IDENTITY);
    }
    if io::stdin().is_terminal() {
        let error = Error::input("a worker talks to another tune, not to a terminal");
        return Err(error.note("start one with --remote"));
    }
    let survey = Survey::of_this_machine();
    let alike = survey.alike(options.gpu.as_ref())?;
    let chosen =
        alike.get(options.index % alike.len().max(1)).and_then(|place| survey.showing_only(&[*place]));
    if let Some(visible) = chosen.filter(|_| options.chosen_from.is_none()) {
        return Err(start_again(&visible, &["--chosen-from", &alike.len().to_string()]));
    }

    let (gpu, gpus) = (survey.gpu.as_ref().ok(), options.chosen_from.unwrap_or(alike.len()));
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let hello = Hello {
        identity: IDENTITY.into(),
        host: fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        gpu: gpu.map(|gpu| format!("{} ({})", gpu.name, gpu.arch)),
        gpus,
        driver: Monitor::of(gpu).driver().or(survey.driver.map(|release| format!("for CUDA {release}"))),
        toolkit: Toolkit::search(|| survey.driver).ok().map(|toolkit| toolkit.build().into()),
        cores,
    };
    let (folder, server, host) = (scratch_folder()?, SessionServer::default(), Host::default());
    serve(hello, folder.path(), &cancel_on_signals()?, |kind, task, caller| match kind {
        Invocation::KIND => decode::<Invocation>(task)?.run(&caller.cancel).map(encode),
        START => server.start(decode(task)?, cores.div_ceil(gpus.max(1)), caller),
        REQUEST => server.answer(task, caller),
        END => server.end(),
        RUN => Ok(host.run(&decode(task)?, caller)?),
        INPUT => Ok(host.feed(decode::<Option<String>>(task)?.as_deref())?),
        _ => Err(Error::input(format!("a worker has no call of the kind {}", excerpt(kind))).into()),
    })?;
    Ok(ExitCode::SUCCESS)
}
