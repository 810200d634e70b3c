//! Telling whether the user's macros can be tuned in place, or need runs of the whole program.

use crate::compile::Build;
use crate::controls::{Control, macro_controls};
use crate::error::Result;
use crate::space::SpaceBuilder;
use crate::text::list;
use crate::tuner::stopwatch::Stopwatch;
use crate::tuner::tune::Run;

/// Of each macro, spread over its list. The winner's are checked again.
const MOST_VALUES: usize = 8;

/// A macro that changes the host's code or a variable, which a paused program cannot follow.
pub(super) fn beyond_kernels(run: &Run<'_>, macros: &SpaceBuilder) -> Result<Option<String>> {
    let mut settings: Vec<(usize, Control)> = Vec::new();
    for parameter in macros.parameters() {
        settings.extend(
            macro_controls(parameter).step_by(parameter.values.len().div_ceil(MOST_VALUES)).enumerate(),
        );
    }
    // One value of each macro comes before the next of any, since the first finding settles it.
    settings.sort_by_key(|(place, _)| *place);
    let lists: Vec<Vec<Control>> = settings.into_iter().map(|(_, control)| vec![control]).collect();

    for lists in lists.chunks(run.session.settings.jobs) {
        if let Some(macros) = changing_surroundings(run, &run.baseline.build, lists)? {
            return Ok(Some(macros));
        }
    }
    Ok(None)
}

/// The first of `lists` of macros that builds, and differs from `base` outside its kernels.
pub(super) fn changing_surroundings(
    run: &Run<'_>,
    base: &Build,
    lists: &[Vec<Control>],
) -> Result<Option<String>> {
    let usual = base.surroundings()?;
    for build in run.whole().build_all(lists, &run.session.settings.cancel)?.into_iter().flatten() {
        if build.surroundings()? != usual {
            return Ok(Some(format!("{} changes the host's code or a variable", list(&build.controls))));
        }
    }
    Ok(None)
}
