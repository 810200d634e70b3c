//! The searches of one run, and what they have found so far.

use std::time::{Duration, Instant};

use serde_json::json;

use super::commands;
use super::destination::Level;
use super::distributed::RunStore;
use super::objective::{Contender, CudaObjective};
use super::search_spec::SearchSpec;
use super::session::Session;
use super::stopwatch::Stopwatch;
use crate::artifact::run_folder::{NO_RETRY, RESUME};
use crate::controls::{ControlSpace, Origin};
use crate::error::{Error, Result};
use crate::search::{Failures, Invalid, Trial};
use crate::text::count;

pub(super) struct Searches<'a> {
    session: &'a Session<'a>,
    origin: &'a Origin,
    pub destination: RunStore<'a>,
    pub trials: Vec<Trial>,
    /// How many different programs were measured without failing, the baseline aside.
    pub distinct: usize,
    pub duration: Duration,
    /// How much of that was before the run was resumed.
    pub earlier: Duration,
    pub first_start: Option<Instant>,
    pub leader: Option<Leader>,
    /// The speedup that the base of the next search already has over the baseline.
    pub head_start: f64,
}

/// The best of the latest search, which is not confirmed.
pub(super) struct Leader {
    pub contender: Contender,
    pub baseline_score: f64,
    pub level: Level,
}

impl<'a> Searches<'a> {
    pub fn new(session: &'a Session<'a>, origin: &'a Origin, destination: RunStore<'a>) -> Self {
        Self {
            session,
            origin,
            destination,
            trials: Vec::new(),
            distinct: 0,
            duration: Duration::ZERO,
            earlier: Duration::ZERO,
            first_start: None,
            leader: None,
            head_start: 1.0,
        }
    }

    /// Every program that got a score, the base among them, best first.
    pub fn run(
        &mut self,
        level: Level,
        space: &ControlSpace,
        watch: &dyn Stopwatch,
    ) -> Result<Vec<Contender>> {
        let session = self.session;
        let objective = CudaObjective::new(session, watch)?;
        let (mut subject, baseline) = (json!(self.origin), objective.best_score());
        subject["method"] = session.method();
        subject["baseline_score"] = baseline.into();
        subject["is_total"] = watch.is_total().into();
        let spec = SearchSpec {
            level,
            goal: session.goal.name().into(),
            baseline,
            is_total: watch.is_total(),
            subject,
            spent: self.duration,
        };
        self.first_start.get_or_insert_with(Instant::now);
        let (result, spent) = self.destination.search(session, spec, space, &objective)?;
        self.duration += spent.in_all;
        self.earlier += spent.earlier;

        let contenders = objective.contenders();
        self.distinct += contenders.len() - 1;
        self.leader = Some(Leader {
            contender: contenders[0].clone(),
            baseline_score: baseline * self.head_start,
            level,
        });
        let result = result.map_err(|error| error.note(RESUME))?;
        self.trials.extend_from_slice(result.trials());
        session.settings.cancel.check()?;
        if result.best().is_none() {
            return Err(self.nothing_worked(level, &Failures::group(result.trials()), space)?);
        }
        let differed = result
            .trials()
            .iter()
            .filter(|trial| matches!(trial.invalid(), Some(Invalid::WrongResult(_))))
            .count();
        if level == Level::InPlace && differed > 0 {
            let advice = self.looser_checks();
            session.warn(format!(
                "the output of {} differed from the baseline's\n  {advice}",
                count(differed, "candidate")
            ));
        }
        Ok(contenders)
    }

    fn looser_checks(&self) -> &'static str {
        match self.session.input.job() {
            Some(_) => {
                "--rtol and --atol let floats differ; a constraint can rule out parameters that the kernel cannot take"
            }
            None => "--rtol and --atol let floats differ, and --timing whole goes by the program's own check",
        }
    }

    fn nothing_worked(&self, level: Level, failures: &[Failures], space: &ControlSpace) -> Result<Error> {
        let Some(commonest) = failures.first() else {
            return Ok(Error::failed("the time budget ran out before any candidate was measured")
                .note("allow longer with --time-budget"));
        };

        let error = failures
            .iter()
            .fold(Error::failed("every candidate failed, though the baseline works"), |error, group| {
                error.note(group.to_string())
            });
        let error = if self.session.settings.is_resumed { error.note(NO_RETRY) } else { error };
        if level == Level::InPlace {
            return Ok(error.note(self.looser_checks()));
        }
        let path = self.destination.save_aside("failed_config.bin", &space.blob(commonest.first.config()))?;
        Ok(error.note(format!(
            "to repeat trial {}: {}",
            commonest.first.index(),
            commands::replay(self.session, &path)
        )))
    }
}
