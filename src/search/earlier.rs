//! What a search takes over from an earlier one.

use std::time::Duration;

use super::{Search, SearchResult, Trial};
use crate::error::{Error, Result};
use crate::space::Point;
use crate::text::list;

#[derive(Default)]
pub(super) struct Earlier {
    /// Only a baseline can be outside the space, and so have no point.
    pub trials: Vec<(Trial, Option<Point>)>,
    /// The index of this search's baseline among them.
    pub baseline: Option<usize>,
    /// The first index that is free.
    pub end: usize,
    /// How much of the search's own budgets they have used.
    pub spent: usize,
    pub time: Duration,
}

impl Earlier {
    pub fn of(search: &Search) -> Result<Self> {
        let Some(earlier) = &search.earlier else { return Ok(Self::default()) };
        check_objectives(search, earlier)?;
        let (space, baseline) = (&search.space, baseline(search, earlier));
        let valid = || earlier.trials.iter().filter(|trial| trial.invalid().is_none());
        let others = valid().filter(|trial| baseline.is_none_or(|base| base.index != trial.index));
        let others = others.filter_map(|trial| Some((trial, Some(space.point(&trial.config).ok()?))));
        let renumber = |(index, (trial, point)): (usize, (&Trial, Option<Point>))| {
            let config = point.as_ref().map_or_else(|| trial.config.clone(), |point| space.config(point));
            let generation = index / search.pool_size;
            (Trial { index, generation, config, at: Duration::ZERO, ..trial.clone() }, point)
        };
        let first = baseline.map(|trial| (trial, space.point(&trial.config).ok()));
        let trials: Vec<_> = first.into_iter().chain(others).enumerate().map(renumber).collect();
        if trials.is_empty()
            && let Some(Err(cause)) = valid().next_back().map(|last| space.point(&last.config))
        {
            let error = Error::input("no trial of the earlier search is in this space");
            return Err(error.note(format!("in its last, {cause}")));
        }
        Ok(Self { end: trials.len(), trials, baseline: baseline.map(|_| 0), ..Self::default() })
    }

    /// The trials in the search's own journal, failures too, of which the first `inherited` cost it nothing.
    pub fn resumed(search: &Search, journal: SearchResult, inherited: usize) -> Result<Self> {
        check_objectives(search, &journal)?;
        let baseline = baseline(search, &journal).map(Trial::index);
        let end = journal.trials.last().map_or(0, |trial| trial.index + 1);
        let time = journal.trials.iter().map(|trial| trial.at).max().unwrap_or_default();
        let place = |trial: Trial| match search.space.point(&trial.config) {
            Ok(point) => Some((Trial { config: search.space.config(&point), ..trial }, Some(point))),
            Err(_) => (baseline == Some(trial.index)).then_some((trial, None)),
        };
        let trials: Vec<_> = journal.trials.into_iter().filter_map(place).collect();
        Ok(Self { spent: trials.len().saturating_sub(inherited), trials, baseline, end, time })
    }
}

fn check_objectives(search: &Search, earlier: &SearchResult) -> Result<()> {
    let [then, now] = [&earlier.objectives, &search.objectives]
        .map(|all| list(all.iter().map(|(name, direction)| format!("{direction} {name}"))));
    match then == now {
        true => Ok(()),
        false => Err(Error::input(format!("the earlier search was to {then}, and this one is to {now}"))),
    }
}

/// The trial of this search's baseline, or if it has none, the earlier one's if that is in the space.
fn baseline<'a>(search: &Search, earlier: &'a SearchResult) -> Option<&'a Trial> {
    let space = &search.space;
    let found = match search.baseline.as_ref().map(|config| space.complete(config)) {
        Some(config) => earlier.trials.iter().rfind(|trial| trial.config == config),
        None => earlier.baseline().filter(|trial| space.contains(&trial.config)),
    };
    found.filter(|trial| trial.invalid().is_none())
}
