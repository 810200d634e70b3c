//! A session on another machine: the files and the spec that it is sent, and the calls that it serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::requests::Request;
use super::session::WorkerSession;
use crate::compile::{Project, Sources};
use crate::error::{Error, Result};
use crate::input::{Fetch, RunSpec, TuningInput};
use crate::log::Log;
use crate::measure::Goal;
use crate::remote::{Bundle, Caller, Launcher, Remote, decode, encode};
use crate::search::Attempt;

/// The kinds of call. The first holds the spec, gives the compiler's version, and may be repeated.
pub(crate) const START: &str = "start";
pub(crate) const REQUEST: &str = "request";
pub(crate) const END: &str = "end";

#[derive(Default)]
pub(crate) struct SessionServer(Mutex<Option<Arc<WorkerSession<'static>>>>);

impl SessionServer {
    /// `cores` is this worker's share of its machine's.
    pub fn start(&self, spec: RunSpec, cores: usize, caller: &Caller) -> Attempt<Value> {
        let mut held = self.0.lock();
        let session = match &mut *held {
            Some(session) => session,
            None => {
                let (spec, client) = (RunSpec { jobs: spec.jobs.or(Some(cores)), ..spec }, caller.detached());
                let (cancel, log) = (client.cancel.clone(), Log::new(move |message| client.tell(message)));
                held.insert(Arc::new(WorkerSession::new(TuningInput::open(spec, log, cancel)?)))
            }
        };
        Ok(encode(session.input.builder.toolkit().build()))
    }

    pub fn answer(&self, request: Value, caller: &Caller) -> Attempt<Value> {
        let session = self.0.lock().clone().ok_or_else(|| Error::failed("it has no session"))?;
        decode::<Request>(request)?.serve(&*session, &caller.cancel)
    }

    /// Leaves a project with no candidate in it, before the client goes on.
    pub fn end(&self) -> Attempt<Value> {
        self.0.lock().take().inspect(|session| session.input.cancel.cancel());
        Ok(Value::Null)
    }
}

/// Has workers turned away that could not build the program, or if there is `advice` for that case, have no GPU.
pub(crate) fn for_cuda(remote: Remote, spec: &RunSpec, advice: Option<&'static str>) -> Result<Remote> {
    let is_modal = |launcher: &Launcher| matches!(launcher, Launcher::Modal { .. });
    if advice.is_some() && remote.gpu.is_none() && remote.launchers.iter().any(is_modal) {
        return Err(Error::input("--remote modal needs to know which GPU to pay for")
            .note("name one, as in --gpu H100"));
    }
    let needs_toolkit = spec.nvcc.is_none() && spec.fetch == Fetch::Never;
    Ok(Remote { needs_gpu: advice, compiles: true, needs_toolkit, ..remote })
}

/// The same for a tuning run, with no more workers than it can use.
pub(crate) fn for_tuning(mut remote: Remote, spec: &RunSpec) -> Result<Remote> {
    let shares_folder = spec.needs_own_folder() && remote.is_shared;
    if shares_folder && remote.workers.is_some_and(|workers| workers > 1) {
        let fault = "with --build, --run or --compare-file, each worker needs a folder of its own";
        return Err(Error::input(fault).note("use --workers 1, or send the files with --send"));
    }
    if spec.is_benchmark || shares_folder {
        remote.workers = Some(1);
    }
    // Time that was asked for is taken even where there is no GPU, but Modal still has to be told of one.
    let advice = Some("to go by the compiler's figures, add --objective spills");
    let may_time = spec.goals.first().is_none_or(|goal| *goal == Goal::Time);
    let remote = for_cuda(remote, spec, advice.filter(|_| may_time))?;
    Ok(Remote { needs_gpu: advice.filter(|_| spec.goals.is_empty() && !spec.is_ptx()), ..remote })
}

pub(crate) fn with_their_paths(value: Value, bundle: &Bundle) -> Value {
    let inner = |value| with_their_paths(value, bundle);
    match value {
        Value::String(text) => bundle.translate(&text).into(),
        Value::Array(items) => items.into_iter().map(inner).collect(),
        Value::Object(members) => members.into_iter().map(|(name, member)| (name, inner(member))).collect(),
        other => other,
    }
}

/// The spec with its paths as a worker has them.
pub(crate) fn translate(spec: &RunSpec, bundle: &Bundle) -> Result<Value> {
    let sent = RunSpec { run_dir: None, output: None, command: Vec::new(), ..spec.clone() };
    let Ok(value) = serde_json::to_value(sent) else {
        return Err(Error::input("the run cannot be sent to workers")
            .note("each path has to be UTF-8, and each constraint text, not a closure"));
    };
    Ok(with_their_paths(value, bundle))
}

/// The files that a worker needs in order to build and run the program. A folder of headers that is not here is taken to be there.
pub(crate) fn bundle(spec: &RunSpec, remote: &Remote) -> Result<Bundle> {
    let (mut bundle, job) = (remote.bundle()?, spec.read_job()?);
    let commands = spec.build_command.iter().chain(&spec.run_command);
    if spec.build_command.is_some() && remote.sent.is_empty() && !remote.is_shared {
        return Err(Error::input("a worker needs the project's files in order to build it")
            .note("send them with --send ., or if it has this folder already, say so with --shared-folder"));
    }
    let sources: Vec<PathBuf> = match &job {
        Some(job) => vec![job.source.clone()],
        None if spec.has_commands() || spec.capture().is_some() => Vec::new(),
        None => Project::check_sources(&spec.sources).map(|_| spec.sources.clone())?,
    };
    spec.capture().map_or(Ok(()), |folder| bundle.add(folder))?;
    let mut options = spec.compiler_options();
    if let Some(job) = &job {
        let includes = job.includes.iter().map(|folder| format!("-I{}", folder.display()));
        options.extend(includes.chain(job.options.clone()));
        let arrays = job.arrays().filter(|path| path.is_relative() || job.source.is_absolute());
        job.file.iter().chain(arrays).try_for_each(|path| bundle.add(path))?;
    }
    let words = spec.nvcc_options.iter().chain(spec.workloads.iter().flatten()).chain(commands);
    bundle.add_named(words.map(String::as_str))?;

    let mut options = options.expanded();
    for folder in options.include_folders().filter(|folder| folder.is_dir()) {
        bundle.add_empty_folder(folder)?;
    }
    options.take_controls_files().iter().flatten().try_for_each(|blob| bundle.add(Path::new(blob)))?;
    spec.control_files.iter().try_for_each(|path| bundle.add(path))?;
    for source in &sources {
        Sources::read(source, &options)?.names().try_for_each(|name| bundle.add(name))?;
    }
    Ok(bundle)
}
