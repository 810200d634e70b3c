//! A tuning run from start to end. It runs where the user is, and asks workers to compile and to measure.
//!
//! ```text
//! input -> baseline -> [ propose -> compile -> dedupe -> measure -> record ]* -> race -> prune -> prove -> save
//! ```

mod allowance;
mod benchmark;
mod checks;
mod choices;
mod commands;
mod confirm;
mod coordinator;
mod energy;
mod event;
mod evidence;
mod front;
mod general_body;
mod level;
mod macros;
mod objective;
mod outcome;
mod prove;
mod prune;
mod reserve;
mod rivals;
mod run;
mod run_store;
mod save;
mod search;
mod search_spec;
mod space;
mod terms;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::controls::Control;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Energy;
use crate::measure::in_place::InPlaceSummary;
use crate::space::SpaceBuilder;
use crate::stats::Comparison;
use crate::text::list;
use crate::worker::Method;
pub(crate) use benchmark::{benchmark, benchmark_command};
pub(crate) use choices::choose;
use confirm::Finding;
pub(crate) use coordinator::Coordinator;
pub use event::Event;
pub(crate) use event::{Observer, log_to};
use level::Level;
pub use outcome::{Outcome, TradeOff, Verdict};
pub(crate) use outcome::{Shortfall, Stage, Timing};
pub(crate) use run::{Context, OneWorker, Workers};
use run::{Run, Scorer};
use run_store::RunStore;
use search::Searches;

const MACROS_ALONE: &str = "the controls could not be tuned, so the macros' gain stands alone";

/// `on_failure` gets the run folder, if the run fails once its search has begun.
pub(crate) fn tune(context: Context<'_>, on_failure: fn(&Path, &Error)) -> Result<Outcome> {
    let input = context.describe()?;
    let mut searches = Searches::new(RunStore::plan(&context, &input)?);
    let run = Run::from_baseline(context, input, searches.store.is_of_first_release)?;
    let found = find(&run, &mut searches).and_then(|found| choices::against_baseline(&run, found));
    save::save(&run, found, &searches, on_failure)
}

fn find(run: &Run<'_>, searches: &mut Searches) -> Result<Finding> {
    let (macros, choices) = (run.lead().macros(run.cancel)?.0, run.spec.choices());
    if !choices.baseline().is_empty() && run.command.is_none() {
        run.log
            .note(format!("The baseline has the first value of each choice: {}", list(choices.baseline())));
    }
    for name in run
        .spec
        .choices_among(macros.parameters())
        .baseline()
        .iter()
        .map(Control::name)
        .filter(|it| !choices.has(it))
    {
        run.log.warn(format!("{{{name}}} reaches the program as it is, since only --param or --space declares a run-time choice"));
    }
    if run.input.may_time_in_place && searches.store.goes_on_whole {
        run.fall_back(Error::unfit("the run that is resumed was timed by whole runs"))?;
    } else if run.input.may_time_in_place {
        match find_in_place(run, &macros, searches) {
            Err(error) => run.fall_back(error)?,
            found => return found,
        }
    }
    let scorer = run.usual_scorer()?;
    let level = if scorer.method == Method::Replay { Level::InPlace } else { Level::Whole };
    search_and_prove(level, &scorer, macros, searches)
}

/// One search, and then the fresh measurements on which any claim rests.
fn search_and_prove(
    level: Level,
    scorer: &Scorer<'_>,
    macros: SpaceBuilder,
    searches: &mut Searches,
) -> Result<Finding> {
    let Some(space) = space::assemble(level, scorer, macros, !searches.store.is_of_first_release)? else {
        return searches.store.open(level).and_then(|_| Finding::as_written(scorer, None, None));
    };
    let contenders = searches.run(level, scorer, &space)?;
    if scorer.run.spec.energy == Some(Energy::Alone) {
        return energy::race_and_prove(scorer, &contenders);
    }
    let finding = confirm::race_prune_and_prove(scorer, &contenders, searches)?;
    Ok(Finding { rivals: front::measure(scorer, &contenders)?, ..finding })
}

/// Macros that reach the host's code are settled first, by whole runs. All else is searched in place.
fn find_in_place(run: &Run<'_>, macros: &SpaceBuilder, searches: &mut Searches) -> Result<Finding> {
    let as_written = run.scorer(Method::InPlace(Vec::new()))?;
    if !macros::need_whole_runs(run, macros)? {
        return search_and_prove(Level::InPlace, &as_written, macros.clone(), searches);
    }
    if run.spec.energy.is_some() {
        return Err(Error::input("these macros change the host's code, so they are tuned by whole runs, whose energy cannot be measured")
            .note("tune them for time first, and then give each one value with --param"));
    }
    let alone = search_and_prove(Level::Macros, &run.whole(), macros.clone(), searches)?;
    if run.spec.searches_controls() {
        let head_start = alone.gain().map_or(1.0, Comparison::speedup);
        let mut search = |scorer: Scorer<'_>| {
            searches.head_start = head_start;
            let none = SpaceBuilder::default();
            let open =
                macros::left_open(&scorer, if searches.store.is_of_first_release { &none } else { macros })?;
            search_and_prove(Level::InPlace, &scorer, open, searches)
        };
        let Some(gain) = alone.gain() else { return search(as_written) };
        match run.scorer(Method::InPlace(alone.winner.build.controls.clone())).and_then(search) {
            Ok(both) if both.is_as_good_as(gain) => {
                let both = both.unverified().with_kernels_compared(run)?;
                let has_macros = both.winner.build.controls.iter().any(Control::is_macro);
                return if has_macros { both.with_winners_for(&as_written) } else { Ok(both) };
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => run.log.warn(format!("{MACROS_ALONE}: {error}")),
        }
    }
    let in_place =
        as_written.opened.summary.map(|summary| InPlaceSummary { tolerances: Default::default(), ..summary });
    Finding { in_place, ..alone }.unverified().with_kernels_compared(run)
}
