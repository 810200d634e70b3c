//! The client's part in a tuning run: it drives the searches, keeps the files, and replaces a lead that is lost.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{Conclusion, SCORE, ScoreRequest, Stage, TUNE, TuneRequest, WorkerMessage, check_compiler};
use crate::artifact::run_folder::{RESUME, Saved};
use crate::controls::{Blob, ControlSpace};
use crate::error::{Error, ErrorKind, Result};
use crate::remote::{Lost, Pool, Task, Worker, decode, encode};
use crate::search::{Candidate, DEFAULT_POOL_SIZE, Evaluation, Invalid, SearchResult, Study, Trial};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::text::{excerpt, regex};
use crate::tuner::destination::{Destination, Level, UNCONFIRMED};
use crate::tuner::search_spec::SearchSpec;
use crate::tuner::{Event, Observer, Tuner};

const MOST_LEADS: usize = 4;
/// Whole runs are few, so each worker has only enough of them to compile one while it runs another.
const WHOLE_RUNS_PER_WORKER: usize = 3;
/// A worker has stalled if it finishes no candidate in the time of so many builds and runs.
const STALL_FACTOR: u32 = 10;
/// So has one whose request stands still for so many times the longest silence. Making a job's arrays can take a while.
const STANDSTILL_FACTOR: u32 = 4;

pub(crate) struct Coordinator<'a> {
    settings: &'a Tuner,
    observe: Observer<'a>,
    pool: &'a Pool,
    words: Vec<String>,
    destination: Option<Destination>,
    /// That of the first lead.
    compiler: Option<String>,
    /// A new lead is told how these ended.
    concluded: Vec<(Stage, Conclusion)>,
    /// The best of the latest search, until a lead has saved that itself.
    leader: Option<Blob>,
    warned: Mutex<HashSet<String>>,
}

impl<'a> Coordinator<'a> {
    /// `words` are the arguments from which a worker makes the same `settings`.
    pub fn new(settings: &'a Tuner, words: Vec<String>, pool: &'a Pool, observe: Observer<'a>) -> Self {
        Self {
            settings,
            observe,
            pool,
            words,
            destination: None,
            compiler: None,
            concluded: Vec::new(),
            leader: None,
            warned: Mutex::default(),
        }
    }

    /// The run folder, once a search has begun.
    pub fn run_dir(&self) -> Option<&Path> {
        self.destination.as_ref().map(Destination::run_dir).filter(|_| !self.concluded.is_empty())
    }

    /// Gives what the lead does.
    pub fn run(&mut self) -> Result<Value> {
        self.find_lead().map_err(|error| {
            let saved = self.leader.as_ref().zip(self.destination.as_ref());
            match saved.map(|(blob, destination)| destination.save(Some(UNCONFIRMED), blob)) {
                Some(Ok(Saved { path, .. })) => {
                    error.note(format!("the best so far, unconfirmed, is in {}", path.display()))
                }
                _ => error,
            }
        })
    }

    fn find_lead(&mut self) -> Result<Value> {
        let cancel = &self.settings.cancel;
        for attempt in 0..MOST_LEADS {
            let lead = self.pool.first(cancel).map_err(|error| self.resumable(error))?;
            if attempt > 0 {
                (self.observe)(Event::Note(&format!("The run goes on with {lead}")));
            }
            if let Ok(result) = lead.call(&self.request(None), cancel, |news| self.hear(&lead, decode(news)?))
            {
                // One that has just been left out is as good as lost.
                if result.is_ok() || self.pool.workers().iter().any(|worker| Arc::ptr_eq(worker, &lead)) {
                    let place = |error: Error| match error.kind() {
                        ErrorKind::Interrupted => error,
                        _ => error.note(format!("the run was led by {lead}")),
                    };
                    return result.map_err(place);
                }
            }
            // There is no use in a new lead for a search that has failed.
            if let Some(fault) = self.concluded.last().and_then(|(_, conclusion)| conclusion.fault.clone()) {
                return Err(self.resumable(fault.into_error()));
            }
        }
        Err(self.resumable(Error::failed(format!("the worker that led the run was lost {MOST_LEADS} times"))))
    }

    fn resumable(&self, error: Error) -> Error {
        if self.concluded.is_empty() || error.kind() == ErrorKind::Interrupted {
            error
        } else {
            error.note(RESUME)
        }
    }

    fn request(&self, stage: Option<Stage>) -> Task {
        let request = TuneRequest {
            words: self.words.clone(),
            command_line: self.settings.command_line.clone(),
            stage,
        };
        Task {
            patience: self.pool.longest_silence().saturating_mul(STANDSTILL_FACTOR),
            ..Task::new(TUNE, request)
        }
    }

    fn warn(&self, text: String) {
        if self.warned.lock().insert(text.clone()) {
            (self.observe)(Event::Warning(&text));
        }
    }

    fn hear(&mut self, lead: &Arc<Worker>, news: WorkerMessage) -> Result<Value> {
        let unplanned = || Error::failed("a worker spoke out of turn");
        match news {
            WorkerMessage::Note(text) => (self.observe)(Event::Note(&text)),
            WorkerMessage::Warning(text) => self.warn(text),
            WorkerMessage::Busy | WorkerMessage::Ready(_) => {}
            WorkerMessage::Plan { stem, origin, method } => {
                check_name(&stem)?;
                if let Err(why) =
                    check_compiler(&origin.compiler, self.compiler.get_or_insert(origin.compiler.clone()))
                {
                    self.pool.leave_out(lead, why.clone());
                    return Err(why);
                }
                let plan = || Destination::plan(self.settings, &stem, &origin, &method);
                let destination = self.destination.take().map_or_else(plan, Ok)?;
                return Ok(encode(self.destination.insert(destination).run_dir().to_string_lossy()));
            }
            WorkerMessage::Save { name, hex } => {
                if let Some(name) = name.as_ref().filter(|name| !regex!(r"^\w+_config\.bin$").is_match(name))
                {
                    return Err(Error::failed(format!("a worker asked to save {}", excerpt(name))));
                }
                let blob = Blob::from_bytes(&hex::decode(hex).unwrap_or_default())?;
                let saved = self.destination.as_ref().ok_or_else(unplanned)?.save(name.as_deref(), &blob)?;
                self.leader.take_if(|_| name.as_deref() == Some(UNCONFIRMED));
                return Ok(encode(saved));
            }
            WorkerMessage::Search { stage, spec, space, slots } => {
                if let Some((_, conclusion)) = self.concluded.iter().find(|(known, _)| *known == stage) {
                    return Ok(encode(conclusion));
                }
                let mut destination = self.destination.take().ok_or_else(unplanned)?;
                self.pool.employ(lead, Ok(slots));
                let searched = ControlSpace::from_portable(space)
                    .and_then(|space| self.search(lead, &stage, *spec, &space, &mut destination));
                self.pool.workers().iter().for_each(|worker| self.pool.employ(worker, Ok(0)));
                self.destination = Some(destination);
                let conclusion = searched?;
                if stage.level != Level::Macros && conclusion.fault.is_none() {
                    // The rest would only wait, perhaps at a price. If the lead is lost, its place is filled again.
                    let workers = self.pool.workers();
                    workers
                        .iter()
                        .find(|worker| Arc::ptr_eq(worker, lead))
                        .or(workers.first())
                        .inspect(|kept| self.pool.keep_only(kept));
                }
                self.concluded.push((stage, conclusion.clone()));
                return Ok(encode(conclusion));
            }
        }
        Ok(Value::Null)
    }

    fn search(
        &mut self,
        lead: &Arc<Worker>,
        stage: &Stage,
        mut spec: SearchSpec,
        space: &ControlSpace,
        destination: &mut Destination,
    ) -> Result<Conclusion> {
        let journal = destination.open(stage.level)?;
        if self.concluded.extract_if(.., |(known, _)| known.level == stage.level).count() > 0 {
            self.warn(
                "the new lead has come to other macros than the last did, so the controls are searched again"
                    .into(),
            );
            fs::rename(&journal, journal.with_extension("abandoned"))
                .map_err(|cause| Error::unwritable(&journal, &cause))?;
        }
        let earlier = SearchResult::from_stopped(&journal)?
            .and_then(|earlier| earlier.subject["baseline_score"].as_f64());
        spec.baseline = earlier.unwrap_or(spec.baseline);

        let (this, over) = (&*self, &self.settings.cancel.child());
        let adjust = |search: crate::Search| search.eager().workers(usize::MAX);
        let (result, spent) =
            spec.conduct((self.settings, self.observe), space, destination, adjust, |study, on_trial| {
                thread::scope(|scope| {
                    scope.spawn(|| this.enlist(lead, stage, over));
                    let result = this.drive(study, stage.level, spec.baseline, space, on_trial);
                    over.cancel();
                    result
                })
            })?;
        self.leader = result.as_ref().ok().and_then(SearchResult::best).map(|best| space.blob(best.config()));
        Ok(Conclusion {
            journal: String::from_utf8_lossy(&files::read_up_to(&journal, u64::MAX - 1)?).into(),
            reference: spec.baseline,
            spent,
            fault: result.err().map(Into::into),
            is_interrupted: self.settings.cancel.is_cancelled(),
            run_dir: destination.run_dir().to_string_lossy().into_owned().into(),
        })
    }

    /// Has each worker that is there, or comes, set itself up for the search, until that is `over`.
    fn enlist(&self, lead: &Arc<Worker>, stage: &Stage, over: &CancelToken) {
        let (mut enlisted, request) = (vec![Arc::clone(lead)], &self.request(Some(stage.clone())));
        let follow = |worker: Arc<Worker>| {
            let ended = worker.call(request, over, |news| {
                match decode(news)? {
                    WorkerMessage::Ready(slots) => self.pool.employ(&worker, Ok(slots)),
                    WorkerMessage::Warning(text) => self.warn(text),
                    _ => {}
                }
                Ok(Value::Null)
            });
            match ended {
                Ok(Err(why)) if !over.is_cancelled() => self.pool.employ(&worker, Err(why)),
                Ok(_) | Err(Lost) => {}
            }
        };
        thread::scope(|scope| {
            while !over.is_cancelled() {
                for worker in self.pool.workers() {
                    if !enlisted.iter().any(|known| Arc::ptr_eq(known, &worker)) {
                        enlisted.push(Arc::clone(&worker));
                        scope.spawn(move || follow(worker));
                    }
                }
                thread::sleep(Duration::from_millis(20));
            }
        });
    }

    fn drive(
        &self,
        study: Study,
        level: Level,
        reference: f64,
        space: &ControlSpace,
        on_trial: &dyn Fn(&Trial),
    ) -> Result<SearchResult> {
        let settings = self.settings;
        let best = Mutex::new(study.result().best().map_or(reference, Trial::score).min(reference));
        let each = settings.run_timeout.saturating_mul(settings.workloads.len().max(1) as u32);
        let patience = settings.compile_timeout.saturating_add(each).saturating_mul(STALL_FACTOR);
        let score = |candidate: &Candidate| {
            let (index, blob) = (candidate.index(), space.blob(candidate.config()));
            let scoring =
                || ScoreRequest { index, controls: blob.controls().into(), reference, best: *best.lock() };
            let (answer, worker) = match self.pool.run(
                index,
                candidate.cancel_token(),
                |_| Task { patience, ..Task::new(SCORE, scoring()) },
                |_| false,
            )? {
                Ok(answered) => answered,
                Err(invalid) => return Ok(invalid.into()),
            };
            let (scores, details): (Result<Vec<f64>, Invalid>, Map<String, Value>) = decode(answer)?;
            Ok(Evaluation { details, ..scores.into() }.with("worker", worker.number))
        };
        let capacity = || match self.pool.capacity() {
            [_, slots] if level == Level::InPlace => slots,
            [workers, slots] => slots
                .min(settings.pool_size.unwrap_or(DEFAULT_POOL_SIZE).max(WHOLE_RUNS_PER_WORKER * workers)),
        };
        study.run_within(
            &|candidate: &Candidate| score(candidate).unwrap_or_else(Evaluation::abort),
            capacity,
            |trial, _| {
                let mut best = best.lock();
                *best = best.min(trial.score());
                drop(best);
                on_trial(trial);
            },
        )
    }
}

/// A worker names the results, and must not be able to put them elsewhere.
fn check_name(stem: &str) -> Result<()> {
    if stem.contains(['/', '\0']) {
        Err(Error::failed(format!("a worker named the run {}", excerpt(stem))))
    } else {
        Ok(())
    }
}
