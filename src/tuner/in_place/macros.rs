//! Telling whether the user's macros can be tuned in place, or need runs of the whole program.

use super::stopwatch::InPlace;
use crate::controls::{Control, macro_controls};
use crate::error::Result;
use crate::search::Invalid;
use crate::space::SpaceBuilder;
use crate::tuner::TimingMode;
use crate::tuner::stopwatch::Stopwatch;
use crate::tuner::tune::Run;

/// Of each macro, spread over its list. The last run of the whole program guards against the rest.
const MOST_VALUES: usize = 8;

/// What a macro changes that a paused program cannot follow, if any does.
pub(super) fn beyond_kernels(
    run: &Run<'_>,
    watch: &InPlace<'_>,
    macros: &SpaceBuilder,
) -> Result<Option<String>> {
    let (session, cancel, whole) = (run.session, &run.session.settings.cancel, run.whole());
    let mut settings: Vec<(usize, Control)> = Vec::new();
    for parameter in macros.parameters() {
        settings.extend(
            macro_controls(parameter).step_by(parameter.values.len().div_ceil(MOST_VALUES)).enumerate(),
        );
    }
    // One value of each macro comes before the next of any, since the first finding settles it.
    settings.sort_by_key(|(place, _)| *place);
    let lists: Vec<Vec<Control>> = settings.into_iter().map(|(_, control)| vec![control]).collect();

    let as_written = run.baseline.build.surroundings()?;
    for lists in lists.chunks(session.settings.jobs) {
        for build in whole.build_all(lists, cancel)?.into_iter().flatten() {
            let name = build.controls[0].name();
            if build.surroundings()? != as_written {
                return Ok(Some(format!("{name} changes the host's code or a variable")));
            }
            // Partial sums, say, may differ on the way to the same result.
            let differs_harmlessly = || {
                Ok(session.settings.timing == TimingMode::Auto
                    && run.baseline.rules.has_verdict()
                    && matches!(watch.glance(&build, cancel)?, Err(Invalid::WrongResult(_)))
                    && whole.time(&build, cancel)?.is_ok())
            };
            if session.on_gpu(0, cancel, differs_harmlessly)? {
                return Ok(Some(format!(
                    "{name} changes what a kernel leaves in memory, and the program still passes"
                )));
            }
        }
    }
    Ok(None)
}
