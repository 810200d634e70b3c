//! A tuning run from start to end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use super::baseline::Baseline;
use super::confirm::confirm;
use super::destination::Destination;
use super::objective::{Contender, CudaObjective};
use super::outcome::SearchSummary;
use super::prune::{Pruned, prune};
use super::session::{Session, failed_with_blob};
use super::{Event, Failures, Observer, Outcome, Timing, Tuner, Verdict, commands, space};
use crate::controls::{Blob, ControlSpace, Origin, SourceFile};
use crate::error::{Error, ErrorKind, Result};
use crate::search::Search;
use crate::toolchain::Figures;

const UNCONFIRMED: &str = "unconfirmed_config.bin";
/// Beyond the compiling ones, this many candidates may wait for the GPU.
const READY_CANDIDATES: usize = 16;

pub(super) fn tune(settings: &Tuner, observe: Observer<'_>) -> Result<Outcome> {
    let session = Session::open(settings, observe)?;
    if session.blob.is_some() {
        return Err(Error::input("a search starts from the program as written, not from a blob")
            .note("add --benchmark-only to measure the blob"));
    }
    let mut destination = Destination::plan(settings, &session.subject.stem()?, session.is_timed())?;
    let user_files = session.user_files()?;
    let origin = session.origin(&user_files)?;
    let baseline = session.baseline()?;
    let space = space::assemble(&session, &user_files)?;
    let objective = CudaObjective::new(&session, &baseline)?;

    let search = configure(space.search(), settings).journal(destination.open()?).subject(json!(origin));
    observe(Event::SearchStarted { goal: session.goal, baseline: objective.best_score() });
    let start = Instant::now();
    let result = search.run_observed(&objective, |trial| observe(Event::Trial(trial)));
    let duration = start.elapsed();
    observe(Event::SearchEnded);

    let contenders = objective.contenders();
    let run = Run {
        session: &session,
        baseline: &baseline,
        contenders: &contenders,
        origin: &origin,
        destination: &destination,
    };
    let result = result.map_err(|error| run.salvage(error))?;
    let failures = Failures::group(result.trials());
    if result.best().is_none() && !settings.cancel.is_cancelled() {
        return Err(run.nothing_worked(&failures, &space)?);
    }
    let Decision { verdict, blob, figures, timing } = match run.decide(&user_files) {
        Ok(decision) => decision,
        Err(error) if error.kind() == ErrorKind::Interrupted => run.unconfirmed(),
        Err(error) => return Err(run.salvage(error)),
    };

    let path = if verdict == Verdict::Interrupted {
        destination.save_aside(UNCONFIRMED, &blob)
    } else {
        destination.save_winner(&blob)
    }?;
    let search = SearchSummary {
        trials: result.trials().len(),
        distinct: contenders.len() - 1,
        failures,
        duration,
        seed: settings.seed,
        run_dir: destination.run_dir().into(),
        replay_command: commands::replay(&session, &path),
        build_command: commands::build(&session, &path),
        export_command: commands::export(&session, &path),
    };
    Ok(Outcome {
        verdict,
        timing,
        blob,
        is_checked: settings.check,
        baseline_figures: baseline.build.figures,
        best_figures: Some(figures),
        config_path: Some(path),
        search: Some(search),
        origin,
    })
}

fn configure(search: Search, settings: &Tuner) -> Search {
    let search = search.generations(settings.generations).pool_size(settings.pool_size).seed(settings.seed);
    let search =
        search.workers(settings.jobs.saturating_add(READY_CANDIDATES)).cancel_token(settings.cancel.clone());
    settings.time_budget.into_iter().fold(search, Search::time_budget)
}

struct Decision {
    verdict: Verdict,
    blob: Blob,
    figures: Figures,
    timing: Timing,
}

/// A run whose search is over.
struct Run<'a> {
    session: &'a Session<'a>,
    baseline: &'a Baseline,
    /// Best first. The baseline is always among them.
    contenders: &'a [Contender],
    origin: &'a Origin,
    destination: &'a Destination,
}

impl Run<'_> {
    fn as_written(&self) -> &Contender {
        self.contenders.iter().find(|contender| contender.is_baseline).unwrap_or(&self.contenders[0])
    }

    fn blob(&self, contender: &Contender) -> Blob {
        Blob::new(contender.controls.clone(), Some(self.origin.clone()))
    }

    fn decide(&self, user_files: &[PathBuf]) -> Result<Decision> {
        let (session, baseline) = (self.session, self.baseline);
        session.settings.cancel.check()?;
        let as_written = Pruned { build: Arc::clone(&baseline.build), slowdowns: BTreeMap::new() };
        let (verdict, winner, timing) = if session.is_timed() {
            match confirm(session, baseline, self.contenders)? {
                Some((winner, comparison)) if comparison.proves_gain() => {
                    (Verdict::Improved, winner, Timing::Compared(comparison))
                }
                Some((_, comparison)) => (Verdict::NoGain, as_written, Timing::Compared(comparison)),
                None => (Verdict::NoGain, as_written, Timing::Baseline(self.as_written().scores.clone())),
            }
        } else {
            let best = session.builder.build(
                &self.contenders[0].controls,
                session.product(),
                &session.settings.cancel,
            )?;
            (
                Verdict::Untimed,
                prune(session, baseline, Arc::new(best.map_err(|invalid| failed_with_blob(&invalid))?), 0.0)?,
                Timing::None,
            )
        };
        // After the last build: an edit would have set a new program against the old baseline.
        if let Some((_, file)) =
            SourceFile::read_all(user_files)?.iter().zip(&self.origin.files).find(|(now, then)| now != then)
        {
            return Err(Error::failed(format!(
                "{} changed during the search, so its trials cannot be compared",
                file.path
            ))
            .note("tune again"));
        }

        let Pruned { build, slowdowns } = winner;
        for (kernel, threads) in &build.largest_blocks {
            if let Some(before) = baseline.build.largest_blocks.get(kernel).filter(|before| *before > threads)
            {
                session.warn(format!("the kernel {kernel} can now launch with at most {threads} threads a block, where it could with {before}"));
            }
        }
        let origin = Origin { device_code: Some(build.device_code.to_string()), ..self.origin.clone() };
        Ok(Decision {
            verdict,
            blob: Blob::new(build.controls.clone(), Some(origin)).with_slowdowns(slowdowns),
            figures: build.figures,
            timing,
        })
    }

    fn unconfirmed(&self) -> Decision {
        let best = &self.contenders[0];
        let times = Timing::Unconfirmed { baseline_ms: self.as_written().score(), best_ms: best.score() };
        Decision {
            verdict: Verdict::Interrupted,
            blob: self.blob(best),
            figures: best.figures,
            timing: if self.session.is_timed() { times } else { Timing::None },
        }
    }

    /// Keeps the best so far when the run cannot be finished, and says where.
    fn salvage(&self, error: Error) -> Error {
        let best = Some(&self.contenders[0]).filter(|best| !best.is_baseline);
        match best.map(|best| self.destination.save_aside(UNCONFIRMED, &self.blob(best))) {
            Some(Ok(path)) => error.note(format!("the best so far, unconfirmed, is in {}", path.display())),
            _ => error,
        }
    }

    fn nothing_worked(&self, failures: &[Failures], space: &ControlSpace) -> Result<Error> {
        let Some(commonest) = failures.first() else {
            return Ok(Error::failed("the time budget ran out before any candidate was measured")
                .note("allow longer with --time-budget"));
        };
        let path = self.destination.save_aside("failed_config.bin", &space.blob(commonest.first.config()))?;
        let error = failures
            .iter()
            .fold(Error::failed("every candidate failed, though the baseline works"), |error, group| {
                error.note(group.to_string())
            });
        Ok(error.note(format!(
            "to repeat trial {}: {}",
            commonest.first.index(),
            commands::replay(self.session, &path)
        )))
    }
}
