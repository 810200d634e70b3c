//! Where a run's searches are driven and its files are kept: here, or on the client that this is a worker for.

use std::path::{Path, PathBuf};

use super::{Conclusion, Stage, WorkerMessage, WorkerSession};
use crate::artifact::run_folder::Saved;
use crate::controls::{Blob, ControlSpace, Origin};
use crate::error::Result;
use crate::remote::{Caller, decode};
use crate::search::SearchResult;
use crate::tuner::destination::Destination;
use crate::tuner::objective::CudaObjective;
use crate::tuner::search_spec::{SearchSpec, Spent};
use crate::tuner::session::Session;

pub(in crate::tuner) enum RunStore<'a> {
    Here(Destination),
    Client { worker: &'a WorkerSession, caller: &'a Caller<'a>, run_dir: PathBuf },
}

impl<'a> RunStore<'a> {
    /// Fails if results could not be saved, or the run cannot be resumed.
    pub fn plan(
        session: &Session<'_>,
        origin: &Origin,
        client: Option<(&'a WorkerSession, &'a Caller<'a>)>,
    ) -> Result<Self> {
        let (stem, method) = (session.input.stem()?, session.method());
        let Some((worker, caller)) = client else {
            return Destination::plan(session.settings, &stem, origin, &method).map(Self::Here);
        };
        let run_dir =
            decode(caller.ask(WorkerMessage::Plan { stem, origin: origin.clone().into(), method })?)?;
        Ok(Self::Client { worker, caller, run_dir })
    }

    /// Afterwards `objective` knows every program that was measured, whatever the inner result is.
    pub fn search(
        &mut self,
        session: &Session<'_>,
        spec: SearchSpec,
        space: &ControlSpace,
        objective: &CudaObjective<'_>,
    ) -> Result<(Result<SearchResult>, Spent)> {
        match self {
            Self::Here(destination) => spec.conduct(
                (session.settings, session.observe),
                space,
                destination,
                |search| search,
                |study, on_trial| {
                    objective.recall(study.result().trials(), space, None);
                    study.run(objective, |trial, _| on_trial(trial))
                },
            ),
            Self::Client { worker, caller, run_dir } => {
                let (level, compiler) = (spec.level, session.builder.toolkit().build().into());
                let stage = Stage { level, base: objective.base().controls.clone(), compiler };
                let question = WorkerMessage::Search {
                    stage,
                    spec: spec.into(),
                    space: space.to_portable(),
                    slots: level.in_flight(session.settings),
                };
                let conclusion: Conclusion = decode(worker.open_while(objective, || caller.ask(question))?)?;
                let result = SearchResult::parse(&conclusion.run_dir, &conclusion.journal)?;
                objective.recall(result.trials(), space, Some(conclusion.reference));
                *run_dir = conclusion.run_dir;
                if conclusion.is_interrupted {
                    caller.cancel.cancel();
                }
                Ok((conclusion.fault.map_or(Ok(result), |fault| Err(fault.into_error())), conclusion.spent))
            }
        }
    }

    pub fn run_dir(&self) -> &Path {
        match self {
            Self::Here(destination) => destination.run_dir(),
            Self::Client { run_dir, .. } => run_dir,
        }
    }

    pub fn save_winner(&self, blob: &Blob) -> Result<Saved> {
        self.save(None, blob)
    }

    /// Saves a blob that must not take the place of an earlier result.
    pub fn save_aside(&self, name: &str, blob: &Blob) -> Result<PathBuf> {
        self.save(Some(name), blob).map(|saved| saved.path)
    }

    fn save(&self, name: Option<&str>, blob: &Blob) -> Result<Saved> {
        match self {
            Self::Here(destination) => destination.save(name, blob),
            Self::Client { caller, .. } => decode(caller.ask(WorkerMessage::Save {
                name: name.map(Into::into),
                hex: hex::encode(blob.to_bytes()),
            })?),
        }
    }
}
