//! A worker's part in a tuning run: leading it or following, and scoring the candidates that come in.

use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::{ScoreRequest, Stage, TuneRequest, WorkerMessage, check_compiler};
use crate::error::{Error, Result};
use crate::remote::{Caller, decode, encode};
use crate::sys::cancel::CancelToken;
use crate::tuner::destination::Level;
use crate::tuner::job::OnServer;
use crate::tuner::objective::CudaObjective;
use crate::tuner::session::Session;
use crate::tuner::stopwatch::Stopwatch;
use crate::tuner::tune::{Run, tune};
use crate::tuner::{Event, Outcome, Tuner, in_place};

const TELL_EVERY: Duration = Duration::from_secs(1);

type Queued = (ScoreRequest, CancelToken, crossbeam_channel::Sender<Result<Value>>);

#[derive(Default)]
pub(crate) struct WorkerSession {
    /// Leads to the request in hand, while that is at a search.
    inbox: Mutex<Option<crossbeam_channel::Sender<Queued>>>,
    /// One request has to be wound up before the next starts.
    request: Mutex<()>,
}

impl WorkerSession {
    /// Only the lead gives an outcome. A follower goes on until it is cancelled.
    pub fn attend(
        &self,
        request: TuneRequest,
        settings: &Tuner,
        is_benchmark: bool,
        caller: &Caller<'_>,
    ) -> Result<Outcome> {
        let _duty = self.request.lock();
        let observe = |event: Event<'_>| match event {
            Event::Note(text) if request.stage.is_none() => caller.tell(WorkerMessage::Note(text.into())),
            Event::Warning(text) => caller.tell(WorkerMessage::Warning(text.into())),
            _ => {}
        };
        showing_progress(caller, || match &request.stage {
            _ if is_benchmark => settings.benchmark(observe),
            None => tune(settings, &observe, |_, _| {}, Some((self, caller))),
            Some(stage) => {
                self.follow(&Session::open(settings, &observe)?, stage, caller).and(Err(Error::interrupted()))
            }
        })
    }

    pub fn score(&self, scoring: Value, cancel: &CancelToken) -> Result<Value> {
        let (sender, reply) = crossbeam_channel::unbounded();
        let request = (decode(scoring)?, cancel.clone(), sender);
        self.inbox.lock().as_ref().map(|inbox| inbox.send(request).ok());
        // With no search in hand, the request is dropped.
        reply.recv().unwrap_or_else(|_| Err(Error::failed("it has left the search")))
    }

    /// Scores whatever comes in, for as long as `work` takes.
    pub(super) fn open_while<T>(&self, objective: &CudaObjective<'_>, work: impl FnOnce() -> T) -> T {
        let (sender, inbox) = crossbeam_channel::unbounded::<Queued>();
        *self.inbox.lock() = Some(sender);
        let score = |ScoreRequest { index, controls, reference, best }, cancel| {
            let evaluation = objective.score(&controls, index, Some([reference, best]), &cancel)?;
            Ok(encode((evaluation.scores?, evaluation.details)))
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                for (scoring, cancel, reply) in inbox {
                    scope.spawn(move || reply.send(score(scoring, cancel)));
                }
            });
            let result = work();
            *self.inbox.lock() = None;
            result
        })
    }

    fn follow(&self, session: &Session<'_>, stage: &Stage, caller: &Caller<'_>) -> Result<()> {
        check_compiler(session.builder.toolkit().build(), &stage.compiler)?;
        let (origin, baseline) = (session.origin(&[])?, session.baseline(|| in_place::prepare(session))?);
        let run = Run { session, baseline: &baseline, origin: &origin, user_files: &[] };
        let serve = |watch: &dyn Stopwatch| {
            self.open_while(&CudaObjective::new(session, watch)?, || {
                caller.tell(WorkerMessage::Ready(stage.level.in_flight(session.settings)));
                while !caller.cancel.is_cancelled() {
                    thread::sleep(Duration::from_millis(10));
                }
                Ok(())
            })
        };
        match (stage.level, session.input.job()) {
            (Level::InPlace, Some(kernel)) => serve(&OnServer::open(session, kernel)?),
            (Level::InPlace, None) => in_place::with_stopwatch(&run, &stage.base, serve),
            _ => serve(&run.whole()),
        }
    }
}

/// Tells the client that `work` goes on, unless it is stuck where no time limit reaches, as in a call to the driver.
fn showing_progress<T>(caller: &Caller<'_>, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_until_done, done) = crossbeam_channel::unbounded::<()>();
        scope.spawn(move || {
            while done.recv_timeout(TELL_EVERY) == Err(crossbeam_channel::RecvTimeoutError::Timeout) {
                caller.cancel.is_heeded().then(|| caller.tell(WorkerMessage::Busy));
            }
        });
        work()
    })
}
