//! Sharing a run out among workers in other processes.
//!
//! All of them score the search's candidates. Every other request goes to one, the lead. A request says all that is
//! needed to answer it, so if the lead is lost, another is simply asked again.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::level::Level;
use super::run::{Scoring, Workers, base_scores};
use crate::artifact::run_folder::RESUME;
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::input::RunSpec;
use crate::log::{Log, Message};
use crate::remote::{Pool, Remote, RemoteWorker, decode, encode};
use crate::search::{Attempt, Candidate, DEFAULT_POOL_SIZE, Evaluation, Failure, SearchResult, Study, Trial};
use crate::stats::median;
use crate::sys::cancel::CancelToken;
use crate::worker::{self, END, Method, REQUEST, Request, START, Wire, Worker};

const MOST_LEADS: usize = 4;
/// In a search, a worker has stalled if it answers nothing in so many times the limits of a compile and a run.
const PATIENCE_FACTOR: u32 = 10;
/// Whole runs are few, so each worker has only enough of them to compile one while it runs another.
const WHOLE_RUNS_PER_WORKER: usize = 3;

/// The base's score on each worker that is ready for a search.
type Bases = Mutex<Vec<(Arc<RemoteWorker>, f64)>>;

pub(crate) struct Coordinator<'a> {
    pool: Pool,
    /// As the workers are sent it.
    spec: Value,
    log: Log<'a>,
    cancel: &'a CancelToken,
    /// Every one so far, the present one last.
    leads: Mutex<Vec<Arc<RemoteWorker>>>,
    /// That of the first lead.
    compiler: OnceLock<String>,
    /// Each request that has shown how results are checked, with what it showed.
    checks: Mutex<Vec<(Value, Value)>>,
    warned: Mutex<HashSet<String>>,
    has_searched: AtomicBool,
}

/// One worker, whose notes the user hears only if it leads.
struct Link<'a> {
    coordinator: &'a Coordinator<'a>,
    worker: &'a RemoteWorker,
    is_lead: bool,
}

impl Link<'_> {
    fn call(&self, kind: &str, task: impl Serialize, cancel: &CancelToken) -> Attempt<Value> {
        let Coordinator { log, warned, .. } = self.coordinator;
        self.worker.call(kind, task, cancel, |news| match decode(news) {
            Ok(Message::Warning(text)) if warned.lock().insert(String::clone(&text)) => log.warn(text),
            Ok(Message::Note(text)) if self.is_lead => log.note(text),
            _ => {}
        })
    }

    /// Sends it the spec, and checks its compiler.
    fn start(&self, cancel: &CancelToken) -> Result<()> {
        let answer = self.call(START, &self.coordinator.spec, cancel).map_err(Failure::into_error)?;
        let own: String = decode(answer)?;
        match self.coordinator.compiler.get_or_init(|| own.clone()) {
            first if *first == own => Ok(()),
            first => Err(Error::input(format!("it has nvcc {own}, and the first worker has {first}"))
                .note("they would make different code; give all of them one with --fetch-toolkit=X.Y")),
        }
    }

    /// Starts it, and makes sure that what the pipeline has been told of the program's checks holds there too.
    fn take_lead(&self, cancel: &CancelToken) -> Result<()> {
        self.start(cancel)?;
        let earlier = self.coordinator.checks.lock().clone();
        for (request, checks) in earlier {
            let reply = self.call(REQUEST, &request, cancel).map_err(Failure::into_error)?;
            if checks_in(&request, &reply) != Some(checks) {
                return Err(Error::failed(
                    "the program cannot be checked there as it was on the first worker",
                ));
            }
        }
        Ok(())
    }
}

/// The part of a reply on which the words "checked" and "verified" rest, if it has one.
fn checks_in(request: &Value, reply: &Value) -> Option<Value> {
    let Value::Object(request) = request else { return None };
    let opened = if request.contains_key("baseline") { &reply["whole"] } else { reply };
    let Value::Bool(is_total) = &opened["is_total"] else { return None };
    let summary = &opened["summary"];
    // One that is derived may differ a little from machine to machine.
    let is_exact = summary["tolerances"].as_array().map(|each| each.iter().all(Value::is_null));
    Some(json!([reply["has_verdict"], is_total, summary["unverified"], is_exact]))
}

impl Wire for Link<'_> {
    fn send(&self, request: &Request, cancel: &CancelToken) -> Attempt<Value> {
        self.call(REQUEST, request, cancel)
    }
}

impl<'a> Coordinator<'a> {
    /// Waits for the first worker. `pool_log` hears of workers that start or are lost.
    pub fn start(
        spec: &RunSpec,
        remote: &Remote,
        pool_log: Log<'static>,
        log: Log<'a>,
        cancel: &'a CancelToken,
    ) -> Result<Self> {
        let remote = worker::for_tuning(remote.clone(), spec)?;
        let bundle = worker::bundle(spec, &remote)?;
        let (spec, pool) = (worker::translate(spec, &bundle)?, Pool::start(&remote, bundle, 0, pool_log)?);
        pool.first(cancel)?;
        let (leads, compiler, checks, warned, has_searched) = Default::default();
        Ok(Self { pool, spec, log, cancel, leads, compiler, checks, warned, has_searched })
    }

    fn link<'b>(&'b self, worker: &'b RemoteWorker, is_lead: bool) -> Link<'b> {
        Link { coordinator: self, worker, is_lead }
    }

    /// The lead, or another if that has gone.
    fn present_lead(&self) -> Result<Arc<RemoteWorker>> {
        let mut leads = self.leads.lock();
        let advise = |error: Error| match self.has_searched.load(Ordering::Relaxed) {
            true if error.kind() != ErrorKind::Interrupted => error.note(RESUME),
            _ => error,
        };
        loop {
            if let Some(lead) = leads.last().filter(|lead| self.pool.has(lead)) {
                return Ok(Arc::clone(lead));
            } else if leads.len() == MOST_LEADS {
                let error = Error::failed(format!("the worker that led the run was lost {MOST_LEADS} times"));
                return Err(advise(error));
            }
            let lead = self.pool.first(self.cancel).map_err(advise)?;
            if !leads.is_empty() {
                self.log.note(format!("The run goes on with {lead}"));
            }
            leads.push(Arc::clone(&lead));
            match self.link(&lead, true).take_lead(self.cancel) {
                Err(error) if *error.cause() == Cause::WorkerLost => {}
                // The first lead has shown that the fault is this one's own.
                Err(error) if self.compiler.get().is_some() && error.kind() != ErrorKind::Interrupted => {
                    self.pool.leave_out(&lead, error)
                }
                started => started.map_err(|error| led_by(&lead, error))?,
            }
        }
    }

    /// Has each worker that is there, or comes, get ready for the search, until that is `over`.
    fn enlist(&self, level: Level, method: &Method, bases: &Bases, over: &CancelToken) {
        let mut enlisted = Vec::from_iter(bases.lock().iter().map(|(lead, _)| Arc::clone(lead)));
        let prepare = |worker: &Arc<RemoteWorker>| -> Result<usize> {
            let link = self.link(worker, false);
            link.start(over)?;
            let opened = link.open(method.clone(), over)?;
            let baseline = median(&base_scores(&link, method, &opened, over)?);
            bases.lock().push((Arc::clone(worker), baseline));
            Ok(level.in_flight(opened.jobs))
        };
        thread::scope(|scope| {
            while !over.is_cancelled() {
                for worker in self.pool.workers() {
                    if !enlisted.iter().any(|known| Arc::ptr_eq(known, &worker)) {
                        enlisted.push(Arc::clone(&worker));
                        scope.spawn(move || self.pool.employ(&worker, prepare(&worker)));
                    }
                }
                thread::sleep(Duration::from_millis(20));
            }
        });
    }
}

impl Wire for Coordinator<'_> {
    fn send(&self, request: &Request, cancel: &CancelToken) -> Attempt<Value> {
        loop {
            let lead = self.present_lead()?;
            match self.link(&lead, true).send(request, cancel) {
                // One that has just been left out is as good as lost.
                Err(Failure::Error(_)) if !self.pool.has(&lead) => cancel.check()?,
                Err(Failure::Error(error)) => return Err(led_by(&lead, error).into()),
                answer => {
                    let request = encode(request);
                    let checks = answer.as_ref().ok().and_then(|reply| checks_in(&request, reply));
                    self.checks.lock().extend(checks.map(|checks| (request, checks)));
                    return answer;
                }
            }
        }
    }
}

impl Workers for Coordinator<'_> {
    fn lead(&self) -> &dyn Worker {
        self
    }

    fn are_remote(&self) -> bool {
        true
    }

    fn as_sent(&self, value: Value) -> Value {
        worker::with_their_paths(value, self.pool.bundle())
    }

    fn search(&self, study: Study, scoring: Scoring<'_>, on_trial: &dyn Fn(&Trial)) -> Result<SearchResult> {
        let Scoring { level, scorer, baseline, evaluate } = scoring;
        self.has_searched.store(true, Ordering::Relaxed);
        let (lead, over) = (self.leads.lock().last().cloned(), &self.cancel.child());
        let bases = &Bases::new(Vec::from_iter(lead.clone().map(|lead| (lead, baseline))));
        lead.iter().for_each(|lead| self.pool.employ(lead, Ok(level.in_flight(scorer.opened.jobs))));

        let base_on = |worker: &Arc<RemoteWorker>| {
            let base = bases.lock().iter().find(|(it, _)| Arc::ptr_eq(it, worker)).map(|(_, base)| *base);
            base.ok_or_else(|| Error::failed("it is not ready"))
        };
        let spec = scorer.run.spec;
        let patience =
            spec.compile_timeout().saturating_add(spec.run_timeout()).saturating_mul(PATIENCE_FACTOR);
        let objective = |candidate: &Candidate| {
            let on = |worker: &Arc<RemoteWorker>| {
                worker.expect_answers_every(patience);
                evaluate(candidate, &self.link(worker, false), base_on(worker)?)
            };
            let (evaluation, number) = self.pool.run(candidate.index(), candidate.cancel_token(), false, on);
            let evaluation = evaluation.unwrap_or_else(Evaluation::failed);
            if let Some(number) = number { evaluation.with("worker", number) } else { evaluation }
        };
        let pool_size = spec.pool_size.unwrap_or(DEFAULT_POOL_SIZE);
        let capacity = || match self.pool.capacity() {
            [_, slots] if level == Level::InPlace => slots,
            [workers, slots] => slots.min(pool_size.max(WHOLE_RUNS_PER_WORKER * workers)),
        };
        let result = thread::scope(|scope| {
            scope.spawn(|| self.enlist(level, &scorer.method, bases, over));
            let result = study.run_within(&objective, capacity, |trial, _| on_trial(trial));
            over.cancel();
            result
        });

        let workers = self.pool.workers();
        for worker in &workers {
            self.pool.employ(worker, Ok(0));
            worker.expect_answers_every(Duration::MAX);
        }
        if level != Level::Macros && result.is_ok() {
            // The rest would only wait, perhaps at a price. If the lead is lost, its place is filled again.
            let kept = lead.as_ref().filter(|lead| self.pool.has(lead)).or(workers.first());
            kept.inspect(|kept| self.pool.keep_only(kept));
        }
        result
    }
}

impl Drop for Coordinator<'_> {
    fn drop(&mut self) {
        self.leads.lock().last().inspect(|lead| drop(lead.call(END, (), self.cancel, drop)));
    }
}

fn led_by(lead: &RemoteWorker, error: Error) -> Error {
    let note = format!("the run was led by {lead}");
    if error.kind() == ErrorKind::Interrupted { error } else { error.note(note) }
}
