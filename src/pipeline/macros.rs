//! Telling whether the user's macros can be tuned in place, or need runs of the whole program.

use super::run::{Run, Scorer, side_by_side};
use crate::compile::BuildInfo;
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::search::{Failure, if_valid};
use crate::space::{Parameter, SpaceBuilder};
use crate::text::list;

/// Of each macro, spread over its list. The winner's are checked again.
const MOST_VALUES: usize = 8;

/// Whether one changes the host's code or a variable, which a replayed launch cannot follow.
pub(super) fn need_whole_runs(run: &Run<'_>, macros: &SpaceBuilder) -> Result<bool> {
    let mut settings =
        Vec::from_iter(macros.parameters().iter().flat_map(|it| sample(run, it).into_iter().enumerate()));
    // One value of each macro comes before the next of any, since the first finding settles it.
    settings.sort_by_key(|(place, _)| *place);
    let lists: Vec<Vec<Control>> = settings.into_iter().map(|(_, control)| vec![control]).collect();
    let mut findings =
        lists.chunks(run.baseline.whole.jobs.max(1)).map(|lists| changing_surroundings(run, &[], lists));
    let Some(why) = findings.find_map(Result::transpose).transpose()? else { return Ok(false) };

    if run.baseline.is_endless {
        let fault = format!("{why}, so it needs whole runs, and the program does not end in time");
        return Err(Error::input(fault).note("allow longer with --run-timeout"));
    } else if run.goals().len() > 1 {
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

fn sample(run: &Run<'_>, parameter: &Parameter) -> Vec<Control> {
    run.spec.choices().controls(parameter).step_by(parameter.values.len().div_ceil(MOST_VALUES)).collect()
}

/// The macros for a search in place, after whole runs have settled those of the scorer's base. One stays open if only
/// device code reads it, and another value of it leaves the same memory.
pub(super) fn left_open(scorer: &Scorer<'_>, macros: &SpaceBuilder) -> Result<SpaceBuilder> {
    let (settled, mut open) = (&scorer.opened.base.controls, Vec::new());
    let for_device = |parameter: &Parameter| {
        let others = settled.iter().filter(|control| control.name() != parameter.name);
        let with = |value: Control| Vec::from_iter(others.clone().cloned().chain([value]));
        let lists = Vec::from_iter(
            sample(scorer.run, parameter).into_iter().filter(|value| !settled.contains(value)).map(with),
        );
        // One value is usually enough to show that the host reads it.
        let is_hosts = |lists| changing_surroundings(scorer.run, settled, lists).map(|why| why.is_some());
        let (first, rest) = lists.split_at(lists.len().min(1));
        Ok::<_, Error>((!is_hosts(first)? && !is_hosts(rest)?).then_some(lists))
    };
    let parameters = macros.parameters().chunks(scorer.opened.jobs.max(1));
    for (parameter, lists) in
        macros.parameters().iter().zip(parameters.flat_map(|some| side_by_side(some, for_device)))
    {
        let Some(lists) = lists? else { continue };
        let builds: Vec<_> = scorer.compile_all(&lists).into_iter().map(if_valid).collect::<Result<_>>()?;
        let is_new = |build: &&BuildInfo| build.fingerprint != scorer.opened.base.fingerprint;
        let scores = scorer.measure_in_turns(&Vec::from_iter(builds.iter().flatten().filter(is_new)), 1)?;
        open.extend(scores.iter().any(Result::is_ok).then_some(&parameter.name));
    }
    let closed = Vec::from_iter(settled.iter().filter(|control| !open.contains(&&control.name())).cloned());
    let is_kept =
        |it: &Parameter| open.contains(&&it.name) || closed.iter().any(|control| control.name() == it.name);
    let space = macros.clone().only(is_kept).map(|space| space.overridden_by(fixed(&closed)));
    let has_all = |space: &SpaceBuilder| settled.iter().all(|control| space.find(&control.name()).is_some());
    Ok(space
        .filter(|it| !open.is_empty() && has_all(it) && it.clone().build().is_ok())
        .unwrap_or(fixed(settled)))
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
            let is_command = macros.iter().any(Control::changes_command);
            let what =
                if is_command { "the program's command line" } else { "the host's code or a variable" };
            return Ok(Some(format!("{} changes {what}", list(macros))));
        }
    }
    Ok(None)
}

/// A space in which each of these macros has its one value.
fn fixed(macros: &[Control]) -> SpaceBuilder {
    let choices = macros.iter().map(|control| Parameter::choice(control.name(), [control.value()]));
    choices.fold(SpaceBuilder::default(), SpaceBuilder::parameter)
}
