//! What a program offers to search: its macros, and the compiler's controls.

use std::path::PathBuf;

use rayon::prelude::*;

use super::requests::{Opened, TimedLaunch};
use crate::artifact::read_control_files;
use crate::compile::{ControlSet, Offer, Product, Unit, check_macros};
use crate::controls::{Catalog, Control, FileOption, Setting, Site, Tool, read_annotations};
use crate::error::{Error, Result};
use crate::input::TuningInput;
use crate::ptx::{Fact, Subject, find_kernel, instance_name, is_site_of, is_template, kernel_name};
use crate::search::{Failure, Invalid};
use crate::space::SpaceBuilder;
use crate::sys::files;
use crate::text::list;

pub(super) fn macros(input: &TuningInput<'_>, user_files: &[PathBuf]) -> Result<SpaceBuilder> {
    if let Some(job) = input.job() {
        return Ok(job.plan.space.clone());
    }
    let is_ptx = input.capture().is_some() || input.builder.units().iter().all(Unit::is_ptx);
    let annotate = |space, path: &PathBuf| read_annotations(space, path, &files::read_text(path)?);
    let annotated = user_files.iter().filter(|_| !is_ptx).try_fold(SpaceBuilder::default(), annotate)?;
    let macros = annotated.overridden_by(input.spec.macros.0.clone());
    let names = list(macros.parameters().iter().map(|it| &it.name).filter(|name| !input.choices.has(name)));
    if is_ptx && !names.is_empty() {
        return Err(Error::input(format!("PTX has no macros, so {names} cannot be tuned")));
    }
    let warnings =
        check_macros(&input.builder, (&macros.clone().build()?, &input.choices), user_files, &input.cancel)?;
    warnings.into_iter().for_each(|warning| input.log.warn(warning));
    Ok(macros)
}

/// The controls that the compiler offers, and those of the kernels that are tuned by the method that was `opened`.
pub(super) fn offer(
    input: &TuningInput<'_>,
    user_files: &[PathBuf],
    opened: &Opened,
    by_instance: bool,
) -> Result<Offer> {
    let (settled, shares) =
        (&opened.base.controls, opened.summary.as_ref().map_or(&[][..], |it| &it.kernels));
    // Another instance of the same name may be one that is kept.
    let is_unverified = |name: &String| {
        let mut unverified = opened.summary.iter().flat_map(|summary| summary.unverified.iter().flatten());
        by_instance && opened.kept.contains(name) && unverified.any(|other| other == name)
    };
    let tuned = || {
        shares.iter().filter(|share| share.tuned).map(|share| &share.name).filter(|name| !is_unverified(name))
    };
    let is_wanted = |mangled: &str| match input.job() {
        Some(job) => find_kernel([mangled], &job.plan.job.kernel, true).is_ok(),
        None if shares.is_empty() => true,
        None => {
            tuned().any(|name| *name == kernel_name(mangled))
                && (!by_instance || opened.timed.iter().any(|it| it.mangled == mangled))
        }
    };
    // A capture has only the modules that its launches came from.
    let may_have_others = |mangled: &str| input.capture().is_some() && is_template(mangled);
    let units = input.builder.units();
    let is_ptx = units.iter().all(Unit::is_ptx);
    // An option that the user set stays as they set it.
    let is_free = |option: &FileOption| {
        units.iter().all(|unit| unit.options.setting_of(&option.overrides()).is_none())
            && (!is_ptx || option.tools.contains(&Tool::Ptxas))
            && (!by_instance || opened.kept.is_empty() || option.changes_results)
    };
    let mut offer = Offer {
        control_files: control_files(input, is_ptx)?,
        is_ptx: is_ptx && input.job().is_none_or(|job| job.plan.job.generator.is_none()),
        choices: input.choices.clone(),
        ..Offer::of(is_free)
    };
    if input.spec.specializes(!by_instance) {
        // Facts go by an instance's name, so one source's copy of it could get a guard that only another's launch hits.
        let has_copy = |launch: &TimedLaunch| {
            let name = instance_name(&launch.mangled);
            opened
                .timed
                .iter()
                .any(|other| other.unit != launch.unit && instance_name(&other.mangled) == name)
        };
        let launches = opened.timed.iter().filter(|launch| is_wanted(&launch.mangled) && !has_copy(launch));
        for launch in launches {
            let controls = facts(input, user_files, launch);
            let is_float = |it: &&Control| it.fact().is_some_and(|(_, fact)| launch.is_of_float(&fact));
            offer.facts.floats.extend(controls.iter().filter(is_float).map(Control::name));
            offer.facts.launches.push(controls);
        }
    }
    if input.spec.controls != ControlSet::None {
        match input.builder.sites(user_files, settled, is_wanted, may_have_others, &input.cancel) {
            Ok(sites) => offer.sites = sites,
            Err(failure) => {
                let why = failure.invalid()?;
                input.log.warn(format!("single loops, kernels and loads are not tuned: {}", why.headline()));
            }
        }
    }
    if input.capture().is_some() {
        // A site in a function that they call would reach every kernel of the user's build that calls it too.
        let is_own = |site: &Site| tuned().any(|name| is_site_of(&site.name, name));
        offer.sites.retain(|site| shares.is_empty() || site.setting == Setting::Unroll || is_own(site));
    }
    Ok(offer)
}

/// The controls for what may be assumed at a launch. A seed stays the same all through a run, and seldom in the next.
fn facts(input: &TuningInput<'_>, user_files: &[PathBuf], launch: &TimedLaunch) -> Vec<Control> {
    let TimedLaunch { mangled, unit, argument_count, facts, .. } = launch;
    let names = input.builder.argument_names(mangled, *argument_count, user_files);
    let is_seed = |fact: &&Fact| {
        let Subject::Argument(position, _) = fact.subject else { return false };
        names.get(position).is_some_and(|name| name.to_lowercase().contains("seed"))
    };
    // A build is held to a site by its source's name, so that has to be the only one of its name.
    let units = input.builder.units();
    let is_only =
        |name: &String| units.iter().filter(|other| other.name().as_ref() == Some(name)).count() == 1;
    let has_front_end = !units[*unit].is_ptx();
    let (instance, unit) = (instance_name(mangled), units[*unit].name().filter(is_only));
    facts
        .iter()
        .filter(|fact| !is_seed(fact) && (has_front_end || !launch.is_of_float(fact)))
        .map(|fact| Control::assuming(&instance, unit.clone(), *fact))
        .collect()
}

/// The files of `--acf`, each at the stages where the compiler takes it.
fn control_files(input: &TuningInput<'_>, is_ptx: bool) -> Result<Vec<Control>> {
    let (toolkit, release) = (input.builder.toolkit(), input.builder.toolkit().version());
    let stages = if is_ptx { &[Tool::Ptxas][..] } else { &[Tool::Nvcc, Tool::Ptxas] };
    let offered = read_control_files(&input.spec.control_files, stages)?;
    if offered.is_empty() {
        return Ok(offered);
    } else if !Catalog::for_release(release)?.takes_control_files() {
        return Err(Error::input(format!("--acf needs CUDA 13.3 or later, and this is CUDA {release}"))
            .note("use --fetch-toolkit=13.3, or name another compiler with --nvcc"));
    }
    let refusal = |file: &Control| {
        let _turn = input.builder.turn(0);
        let controls = [input.defaults(), std::slice::from_ref(file)].concat();
        let failure = input.builder.build(&controls, Product::DeviceCode, &input.cancel).err();
        failure.map(Failure::invalid).transpose()
    };
    let refusals: Vec<_> = offered.par_iter().map(refusal).collect::<Result<_>>()?;
    for (at_each_stage, refusals) in offered.chunks(stages.len()).zip(refusals.chunks(stages.len())) {
        let reason = |(stage, why): (&Tool, &Option<Invalid>)| {
            Some(format!("\n  {}: {}", stage.name(), why.as_ref()?.headline()))
        };
        let reasons: Option<String> = stages.iter().zip(refusals).map(reason).collect();
        if let (Control::Acf { name, .. }, Some(reasons)) = (&at_each_stage[0], reasons) {
            let warning =
                format!("the compiler refuses the controls file {name}, so it is left out{reasons}");
            input.log.warn(warning);
        }
    }
    if refusals.iter().all(Option::is_some) {
        let compiler = format!("nvcc {} for {}", toolkit.build(), input.arch);
        return Err(Error::input("the compiler refuses every file of --acf")
            .note(format!("a controls file suits one compiler and architecture; this is {compiler}")));
    }
    let taken = offered.into_iter().zip(refusals).filter(|(_, refusal)| refusal.is_none());
    Ok(taken.map(|(file, _)| file).collect())
}
