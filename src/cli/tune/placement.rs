//! Where `tune SOURCE...` runs: in this process or on workers, and what a worker then does with the same options.

use std::env;
use std::sync::Arc;

use super::{Options, Rendered};
use crate::cli::progress::Progress;
use crate::cli::workers::{check_gpu_is_named, for_cuda, own_words};
use crate::cli::{Cli, start_again};
use crate::error::{Error, Result};
use crate::gpu::{Survey, VISIBLE_DEVICES};
use crate::measure::Goal;
use crate::remote::{Caller, Launcher, Pool, Remote, decode, encode};
use crate::report;
use crate::target::GpuName;
use crate::text::count;
use crate::tuner::distributed::{self, Coordinator, TuneRequest, WorkerSession};
use crate::tuner::{Event, Tuner};

impl Options {
    /// The workers to use, unless this process is to do it all. It may start the command again, with fewer GPUs in sight.
    pub(super) fn remote(&self, tuner: &Tuner, progress: &Progress) -> Result<Option<Remote>> {
        let needs_gpu = tuner.goals.first().is_none_or(|goal| *goal == Goal::Time);
        let wanted = GpuName::asked_for(self.gpu.as_ref(), tuner.arch)?.filter(|_| needs_gpu);
        // Workers that share a folder would all build, or write the same files, there.
        let needs_own_folder = self.build.is_some() || self.run.is_some() || !self.compare_file.is_empty();
        if let Some(mut remote) = self.workers.asked(wanted.as_ref())? {
            needs_gpu.then(|| check_gpu_is_named(&remote)).transpose()?;
            if needs_own_folder && remote.is_shared && remote.workers.is_some_and(|workers| workers > 1) {
                return Err(Error::input(
                    "with --build, --run or --compare-file, each worker needs a folder of its own",
                )
                .note("use --workers 1, or send the files with --send"));
            }
            if self.benchmark_only || needs_own_folder && remote.is_shared {
                remote.workers = Some(1);
            }
            remote.sent.extend(self.space.clone());
            let advice = "to go by the compiler's figures, add --objective spills";
            let is_timed = tuner.goals.is_empty() && !self.is_ptx();
            return Ok(Some(for_cuda(remote, tuner, is_timed.then_some(advice))));
        }
        if !needs_gpu {
            return Ok(None);
        }
        let survey = Survey::of_this_machine();
        let alike = survey.alike(wanted.as_ref().filter(|_| self.gpu.is_some())).map_err(|error| {
            error
                .note(
                    "to tune on another machine, add --remote ssh://HOST, slurm, ray, modal or exec:COMMAND",
                )
                .note("to go by the compiler's figures, which needs no GPU, add --objective spills")
        })?;
        let visible = survey.showing_only(&alike).filter(|_| self.gpu.is_some());
        if let Some(visible) = visible.filter(|visible| env::var(VISIBLE_DEVICES).as_ref() != Ok(visible)) {
            return Err(start_again(&visible, &[]));
        }
        if self.workers.workers.is_some_and(|workers| workers > alike.len().max(1)) {
            return Err(Error::input(format!(
                "--workers asks for more than this machine's {}",
                count(alike.len(), "such GPU")
            ))
            .note("add --remote to use other machines"));
        }
        let note = |text: String| progress.show(Event::Note(&text));
        let (workers, is_ptx) = (self.workers.workers.unwrap_or(alike.len()), self.is_ptx());
        if survey.all.len() > alike.len() && !self.benchmark_only && !is_ptx {
            note(format!(
                "Leaving out {}, of another model than the first; --gpu chooses",
                count(survey.all.len() - alike.len(), "GPU")
            ));
        }
        if workers <= 1 || self.benchmark_only || is_ptx {
            return Ok(None);
        } else if needs_own_folder {
            note("Using one GPU, since several would build or write in this one folder".into());
            return Ok(None);
        }
        note(format!(
            "Using {workers} GPUs, one for each worker; a program that needs several itself needs --workers 1"
        ));
        Ok(Some(self.workers.at(vec![Launcher::Local], None).workers(workers)))
    }

    fn is_ptx(&self) -> bool {
        self.sources.iter().any(|source| source.extension() == Some("ptx".as_ref()))
    }
}

pub(super) fn on_workers(tuner: &Tuner, remote: &Remote, progress: &Arc<Progress>) -> Result<Rendered> {
    let (bundle, shown) = (distributed::bundle(tuner, remote)?, Arc::clone(progress));
    let words = bundle.translate(&own_words()?);
    let say = move |is_warning, text: &str| {
        shown.show(if is_warning { Event::Warning(text) } else { Event::Note(text) })
    };
    let (pool, observe) =
        (Pool::start(remote, bundle, 0, Box::new(say))?, |event: Event<'_>| progress.show(event));
    let mut coordinator = Coordinator::new(tuner, words, &pool, &observe);
    let result = coordinator.run().and_then(decode::<Rendered>);
    match (coordinator.run_dir(), &result) {
        (Some(folder), Ok(rendered)) => {
            report::folder::write(folder, &rendered.json, &|text| observe(Event::Warning(text)));
        }
        (Some(folder), Err(error)) => report::folder::write_failure(folder, error),
        (None, _) => {}
    }
    result
}

/// A worker's side of that. `cores` is its share of its machine's.
pub(in crate::cli) fn attend(
    worker: &WorkerSession,
    request: TuneRequest,
    cores: usize,
    caller: &Caller<'_>,
) -> Result<serde_json::Value> {
    let words = ["tune"].into_iter().chain(request.words.iter().map(String::as_str));
    let options =
        <Cli as clap::Parser>::try_parse_from(words).map_err(|error| Error::input(error.to_string()))?.tune;
    let (jobs, command_line) = (options.jobs.unwrap_or(cores), request.command_line.clone());
    let tuner = Tuner { jobs, command_line, ..options.tuner()? }.cancel_token(caller.cancel.clone());
    worker
        .attend(request, &tuner, options.benchmark_only, caller)
        .map(|outcome| encode(Rendered::of(&outcome)))
}
