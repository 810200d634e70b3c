//! Telling whether the user's macros can be tuned in place, or need runs of the whole program.

use super::run::{Run, side_by_side};
use crate::controls::{Control, macro_controls};
use crate::error::{Error, Result};
use crate::search::{Failure, if_valid};
use crate::space::{Parameter, SpaceBuilder};
use crate::text::list;

/// Of each macro, spread over its list. The winner's are checked again.
const MOST_VALUES: usize = 8;

/// Whether one changes the host's code or a variable, which a paused program cannot follow.
pub(super) fn need_whole_runs(run: &Run<'_>, macros: &SpaceBuilder) -> Result<bool> {
    let sample = |it: &'_ Parameter| {
        Vec::from_iter(macro_controls(it).step_by(it.values.len().div_ceil(MOST_VALUES)).enumerate())
    };
    let mut settings: Vec<(usize, Control)> = macros.parameters().iter().flat_map(sample).collect();
    // One value of each macro comes before the next of any, since the first finding settles it.
    settings.sort_by_key(|(place, _)| *place);
    let lists: Vec<Vec<Control>> = settings.into_iter().map(|(_, control)| vec![control]).collect();
    let mut findings =
        lists.chunks(run.baseline.whole.jobs.max(1)).map(|lists| changing_surroundings(run, &[], lists));
    let Some(why) = findings.find_map(Result::transpose).transpose()? else { return Ok(false) };

    if run.goals().len() > 1 {
        return Err(Error::unfit(format!("{why}, and several objectives need everything in one search")));
    } else if !run.baseline.has_verdict && !run.spec.no_check {
        let fault = format!("{why}, so only the program can check it, and that prints no verdict");
        let advice = "if it reports success in other words, use --pass-regex; to go without, --no-check";
        return Err(Error::input(fault).note(advice));
    }
    let note = format!("Tuning the macros by whole runs, which only the program itself checks, since {why}");
    run.log.note(note);
    Ok(true)
}

/// The first of `lists` of macros that builds, and differs from `base` outside its kernels.
pub(super) fn changing_surroundings(
    run: &Run<'_>,
    base: &[Control],
    lists: &[Vec<Control>],
) -> Result<Option<String>> {
    let surroundings = |macros: &[Control]| run.lead().surroundings(macros.into(), run.cancel);
    let usual = surroundings(base).map_err(Failure::into_error)?;
    for (macros, own) in lists.iter().zip(side_by_side(lists, |macros| surroundings(macros))) {
        if if_valid(own)?.is_some_and(|own| own != usual) {
            return Ok(Some(format!("{} changes the host's code or a variable", list(macros))));
        }
    }
    Ok(None)
}

/// A space in which each of these macros has its one value.
pub(super) fn fixed(macros: &[Control]) -> SpaceBuilder {
    let choices = macros.iter().map(|control| Parameter::choice(control.name(), [control.value()]));
    choices.fold(SpaceBuilder::default(), SpaceBuilder::parameter)
}
