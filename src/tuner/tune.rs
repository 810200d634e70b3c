//! A tuning run from start to end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::baseline::Baseline;
use super::confirm::{Finding, compare, confirm};
use super::destination::{Level, UNCONFIRMED};
use super::distributed::{RunStore, WorkerSession};
use super::front::{self, Rival};
use super::job::OnServer;
use super::outcome::SearchSummary;
use super::prune::{Pruned, prune};
use super::searches::{Leader, Searches};
use super::session::{Session, failed_with_blob};
use super::stopwatch::{Stopwatch, Whole};
use super::{Observer, Outcome, Timing, TradeOff, Tuner, Verdict, commands, in_place, space, workloads};
use crate::artifact::run_folder::Saved;
use crate::controls::{Blob, ControlSpace, Origin, SourceFile};
use crate::error::{Error, ErrorKind, Result};
use crate::measure::Goal;
use crate::remote::Caller;
use crate::search::Failures;
use crate::stats::{self, Comparison};

/// `on_failure` gets the run folder, if the run fails once its search has begun. A worker has a `client`.
pub(crate) fn tune(
    settings: &Tuner,
    observe: Observer<'_>,
    on_failure: fn(&Path, &Error),
    client: Option<(&WorkerSession, &Caller<'_>)>,
) -> Result<Outcome> {
    let start = Instant::now();
    let session = Session::open(settings, observe)?;
    if session.blob.is_some() {
        return Err(Error::input("a search starts from the program as written, not from a blob")
            .note("add --benchmark-only to measure the blob"));
    }
    let user_files = session.user_files()?;
    let origin = session.origin(&user_files)?;
    let destination = RunStore::plan(&session, &origin, client)?;
    let baseline = session.baseline(|| in_place::prepare(&session))?;

    let mut searches = Searches::new(&session, &origin, destination);
    let run = Run { session: &session, baseline: &baseline, origin: &origin, user_files: &user_files };
    let found = run.find(&mut searches).and_then(|finding| run.conclude(finding, &searches.destination));
    let (saved, outcome) = match (found, &searches.leader) {
        (Ok(outcome), _) => (searches.destination.save_winner(&outcome.blob)?, outcome),
        (Err(error), Some(leader)) if error.kind() == ErrorKind::Interrupted => {
            let outcome = run.unconfirmed(leader);
            (
                Saved { path: searches.destination.save_aside(UNCONFIRMED, &outcome.blob)?, earlier: None },
                outcome,
            )
        }
        (Err(error), _) => {
            let error = run.salvage(error, &searches);
            searches.first_start.inspect(|_| on_failure(searches.destination.run_dir(), &error));
            return Err(error);
        }
    };
    saved.warning().into_iter().for_each(|warning| session.warn(warning));
    let Saved { path, earlier } = saved;
    let search = SearchSummary {
        earlier_config: earlier,
        trials: searches.trials.len(),
        distinct: searches.distinct,
        failures: Failures::group(&searches.trials),
        duration: searches.duration,
        setup: searches.first_start.unwrap_or(start) - start,
        total: start.elapsed() + searches.earlier,
        warnings: session.warnings.lock().clone(),
        tune_command: settings.command_line.clone(),
        seed: settings.seed,
        run_dir: searches.destination.run_dir().into(),
        replay_command: commands::replay(&session, &path),
        build_command: commands::build(&session, &path),
        export_command: commands::export(&session, &path),
    };
    Ok(Outcome { config_path: Some(path), search: Some(search), ..outcome })
}

pub(super) struct Run<'a> {
    pub session: &'a Session<'a>,
    pub baseline: &'a Baseline,
    pub origin: &'a Origin,
    pub user_files: &'a [PathBuf],
}

impl Run<'_> {
    pub fn whole(&self) -> Whole<'_> {
        Whole { session: self.session, baseline: self.baseline }
    }

    fn find(&self, searches: &mut Searches<'_>) -> Result<Finding> {
        let session = self.session;
        let macros = space::macros(session, self.user_files)?;
        if let Some(finding) = in_place::find(self, &macros, searches)? {
            return Ok(finding);
        }
        let job = session.input.job();
        let server =
            job.filter(|_| session.is_timed()).map(|kernel| OnServer::open(session, kernel)).transpose()?;
        let is_wanted = |mangled: &str| job.is_none_or(|kernel| kernel.is_named(mangled));
        let space = space::assemble(session, self.user_files, macros, session.input.defaults(), is_wanted)?;
        let Some(server) = server else { return self.search(Level::Whole, &space, &self.whole(), searches) };
        let mut finding = self.search(Level::InPlace, &space, &server, searches)?;
        finding.rivals.iter_mut().for_each(|rival| rival.is_verified = server.is_verified());
        Ok(Finding { in_place: Some(server.close()), ..finding })
    }

    /// One search, whose winner is confirmed by the same stopwatch.
    fn search(
        &self,
        level: Level,
        space: &ControlSpace,
        watch: &dyn Stopwatch,
        searches: &mut Searches<'_>,
    ) -> Result<Finding> {
        let (session, cancel) = (self.session, &self.session.settings.cancel);
        let contenders = searches.run(level, space, watch)?;
        let noise = stats::noise(contenders.iter().map(|contender| &contender.scores[..]));
        let rivals = front::measure(session, watch, &contenders, |build, factor| {
            let compared = session
                .is_timed()
                .then(|| compare(session, watch, &build, stats::pairs_needed(factor, noise)));
            // One that is slower on the whole says so itself. One that hides a loss in its mean does not.
            let is_fair = |comparison: Option<Comparison>| match &comparison {
                Some(pairs) if !pairs.proves_loss() => {
                    workloads::check(&self.baseline.workloads, pairs).map(|()| comparison)
                }
                _ => Ok(comparison),
            };
            Ok(compared.transpose()?.transpose().and_then(is_fair).map(|comparison| Rival {
                build,
                comparison,
                is_verified: false,
            }))
        })?;
        if session.is_timed() {
            let confirmed = confirm(session, watch, &contenders, |(_, pairs)| {
                Ok(workloads::check(&self.baseline.workloads, pairs))
            })?;
            let as_written = contenders.into_iter().find(|contender| contender.is_base);
            let finding = Finding::of(confirmed, watch, as_written.map_or(Vec::new(), |base| base.scores));
            return Ok(Finding { rivals, ..finding });
        }
        let best =
            watch.build(&contenders[0].controls, 0, cancel)?.map_err(|invalid| failed_with_blob(&invalid))?;
        let winner = prune(session, watch, Arc::new(best), 0.0)?;
        Ok(Finding {
            verdict: Verdict::Untimed,
            winner,
            timing: Timing::None,
            shortfall: None,
            in_place: None,
            rivals,
        })
    }

    fn conclude(&self, finding: Finding, destination: &RunStore<'_>) -> Result<Outcome> {
        let (gain, Finding { verdict, winner, timing, shortfall, in_place, rivals }) =
            (finding.gain().cloned(), finding);
        self.session.warn_of_outside_load()?;
        // After the last build: an edit would have set a new program against the old baseline.
        if let Some((_, file)) = SourceFile::read_all(self.user_files)?
            .iter()
            .zip(&self.origin.files)
            .find(|(now, then)| now != then)
        {
            return Err(Error::failed(format!(
                "{} changed during the search, so its trials cannot be compared",
                file.path
            ))
            .note("tune again"));
        }
        for (kernel, before, threads) in winner.build.smaller_blocks_than(&self.baseline.build) {
            self.session.warn(format!(
                "the kernel {kernel} can now launch with at most {threads} threads a block, where it could with {before}"
            ));
        }
        let outcome = self.outcome(verdict, timing);
        let is_verified_in_place = in_place.as_ref().is_some_and(|summary| summary.is_verified());
        let own =
            Rival { build: Arc::clone(&winner.build), comparison: gain, is_verified: is_verified_in_place };
        Ok(Outcome {
            front: self.save_front(&outcome, [own].into_iter().chain(rivals), destination)?,
            blob: self.blob(&winner),
            best_figures: Some(winner.build.figures),
            is_checked: outcome.is_checked || is_verified_in_place && self.session.settings.check,
            in_place,
            shortfall,
            ..outcome
        })
    }

    fn save_front(
        &self,
        outcome: &Outcome,
        rivals: impl Iterator<Item = Rival>,
        destination: &RunStore<'_>,
    ) -> Result<Vec<TradeOff>> {
        let goals = self.session.goals();
        if goals.len() == 1 {
            return Ok(Vec::new());
        }
        let as_written =
            Rival { build: Arc::clone(&self.baseline.build), comparison: None, is_verified: true };
        let save = |(Rival { build, comparison, is_verified }, number): (Rival, usize)| {
            let time = comparison.as_ref().map(Comparison::challenger).or(outcome.baseline_ms());
            let (figures, blob) = (build.figures, self.blob(&Pruned::unweighed(build)));
            Ok(TradeOff {
                path: destination.save_aside(&format!("front_{number}_config.bin"), &blob)?,
                scores: Goal::scores(&goals, time.unwrap_or(f64::NAN), figures),
                is_checked: outcome.is_checked || is_verified && self.session.settings.check,
                blob,
                figures,
                comparison,
            })
        };
        front::settle(&goals, [as_written].into_iter().chain(rivals).collect())
            .into_iter()
            .zip(1..)
            .map(save)
            .collect()
    }

    pub fn blob(&self, Pruned { build, slowdowns, .. }: &Pruned) -> Blob {
        let origin = Origin {
            device_code: Some(build.device_code.to_string()),
            kernel_parameters: build.kernel_parameters.clone(),
            ..self.origin.clone()
        };
        Blob::new(build.controls.clone(), Some(origin)).with_slowdowns(slowdowns.clone())
    }

    fn outcome(&self, verdict: Verdict, timing: Timing) -> Outcome {
        Outcome::new(verdict, timing, self.origin.clone(), self.baseline)
    }

    fn unconfirmed(&self, Leader { contender, baseline_score, level }: &Leader) -> Outcome {
        let times = Timing::Unconfirmed { baseline_ms: *baseline_score, best_ms: contender.score() };
        let outcome =
            self.outcome(Verdict::Interrupted, if self.session.is_timed() { times } else { Timing::None });
        Outcome {
            blob: Blob::new(contender.controls.clone(), Some(self.origin.clone())),
            best_figures: Some(contender.figures),
            times_kernels: outcome.times_kernels || *level == Level::InPlace,
            ..outcome
        }
    }

    /// Keeps the best so far when the run cannot be finished, and says where.
    fn salvage(&self, error: Error, searches: &Searches<'_>) -> Error {
        let leader = searches.leader.as_ref().filter(|leader| !leader.contender.controls.is_empty());
        match leader
            .map(|leader| searches.destination.save_aside(UNCONFIRMED, &self.unconfirmed(leader).blob))
        {
            Some(Ok(path)) => error.note(format!("the best so far, unconfirmed, is in {}", path.display())),
            _ => error,
        }
    }
}
