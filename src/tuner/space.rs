//! Putting together what a run searches.

use std::path::PathBuf;

use super::session::Session;
use crate::compile::{Product, Unit, check_macros};
use crate::controls::{
    Catalog, Control, ControlSet, ControlSpace, FileOption, Offer, Tool, read_annotations, read_control_files,
};
use crate::error::{Error, Result};
use crate::ptx::{Pass, Target};
use crate::space::SpaceBuilder;
use crate::sys::files;
use crate::text::{count, list};

/// The user's macros, from every place that declares them.
pub(super) fn macros(session: &Session<'_>, user_files: &[PathBuf]) -> Result<SpaceBuilder> {
    if let Some(kernel) = session.input.job() {
        return Ok(kernel.plan.space.clone());
    }
    let (settings, units) = (session.settings, session.builder.units());
    let is_ptx = units.iter().all(Unit::is_ptx);
    let annotate = |space, path: &PathBuf| read_annotations(space, path, &files::read_text(path)?);
    let annotated = user_files.iter().filter(|_| !is_ptx).try_fold(SpaceBuilder::default(), annotate)?;
    let macros = annotated.overridden_by(settings.macros.clone());
    if is_ptx && !macros.parameters().is_empty() {
        return Err(Error::input(format!(
            "PTX has no macros, so {} cannot be tuned",
            list(macros.parameters().iter().map(|parameter| &parameter.name))
        )));
    }
    for warning in check_macros(&session.builder, &macros.clone().build()?, user_files, &settings.cancel)? {
        session.warn(warning);
    }

    Ok(macros)
}

/// The macros alone.
pub(super) fn of_macros(session: &Session<'_>, macros: SpaceBuilder) -> Result<ControlSpace> {
    ControlSpace::new(session.builder.toolkit().version(), ControlSet::None, macros)
}

/// `macros`, with the controls that the compiler offers, and the wanted kernels do under `settled` macros.
pub(super) fn assemble(
    session: &Session<'_>,
    user_files: &[PathBuf],
    macros: SpaceBuilder,
    settled: &[Control],
    is_wanted: impl Fn(&str) -> bool,
) -> Result<ControlSpace> {
    let (settings, units) = (session.settings, session.builder.units());
    let is_ptx = units.iter().all(Unit::is_ptx);
    // An option that the user set stays as they set it.
    let is_free = |option: &&FileOption| {
        units.iter().all(|unit| unit.options.setting_of(&option.overrides()).is_none())
            && (!is_ptx || option.tools.contains(&Tool::Ptxas))
    };
    let catalog = Catalog::for_release(session.builder.toolkit().version())?;
    let mut offer = Offer {
        options: FileOption::all().iter().filter(is_free).collect(),
        sites: Vec::new(),
        control_files: control_files(session, catalog, is_ptx)?,
    };
    if settings.controls != ControlSet::None {
        match session.builder.sites(user_files, settled, is_wanted, &settings.cancel)? {
            Ok(sites) => offer.sites = sites,
            Err(why) => session.warn(format!(
                "single loops, kernels and loads are not tuned: {}",
                why.lines().next().unwrap_or("")
            )),
        }
    }
    let space = ControlSpace::for_offer(catalog, settings.controls, macros, offer)?;
    if space.choices().next().is_none() {
        return Err(Error::input("there is nothing to search")
            .note("declare a macro with --param NAME=1,2,4, or leave out --controls none"));
    }
    session.note(format!("Search space: {}", describe(&space, catalog)));
    Ok(space)
}

/// The files of `--acf`, each at the stages where the compiler takes it.
fn control_files(session: &Session<'_>, catalog: &Catalog, is_ptx: bool) -> Result<Vec<Control>> {
    let stages = if is_ptx { &[Tool::Ptxas][..] } else { &[Tool::Nvcc, Tool::Ptxas] };
    let offered = read_control_files(&session.settings.control_files, stages)?;
    if !offered.is_empty() && !catalog.takes_control_files() {
        return Err(Error::input(format!(
            "--acf needs CUDA 13.3 or later, and this is CUDA {}",
            session.builder.toolkit().version()
        ))
        .note("use --fetch-toolkit=13.3, or name another compiler with --nvcc"));
    }
    let lists: Vec<_> =
        offered.iter().map(|file| [session.input.defaults(), std::slice::from_ref(file)].concat()).collect();
    let builds = session.build_all(lists.iter().map(Vec::as_slice), Product::DeviceCode)?;
    let mut taken = Vec::new();
    for (at_each_stage, builds) in offered.chunks(stages.len()).zip(builds.chunks(stages.len())) {
        let refusals: Vec<String> = stages
            .iter()
            .zip(builds)
            .filter_map(|(stage, build)| {
                Some(format!("{}: {}", stage.name(), build.as_ref().err()?.parts().1.lines().next()?.trim()))
            })
            .collect();
        if let (Control::Acf { name, .. }, true) = (&at_each_stage[0], refusals.len() == stages.len()) {
            session.warn(format!(
                "the compiler refuses the controls file {name}, so it is left out\n  {}",
                refusals.join("\n  ")
            ));
        }
        taken.extend(
            at_each_stage
                .iter()
                .zip(builds)
                .filter(|(_, build)| build.is_ok())
                .map(|(control, _)| control.clone()),
        );
    }
    if taken.is_empty() && !offered.is_empty() {
        return Err(Error::input("the compiler refuses every file of --acf").note(format!(
            "a controls file suits one compiler and architecture; this is nvcc {} for {}",
            session.builder.toolkit().build(),
            session.arch
        )));
    }
    Ok(taken)
}

fn describe(space: &ControlSpace, catalog: &Catalog) -> String {
    let firsts = || space.choices().filter_map(<[Control]>::first);
    let sites = |target: Option<Target>| {
        let all = firsts().filter_map(Control::site);
        let names =
            all.filter(|(setting, ..)| setting.pass().map(Pass::target) == target).map(|(_, name, _)| name);
        names.collect::<std::collections::HashSet<_>>().len()
    };
    let counts = [
        (sites(None), "loop", String::new()),
        (sites(Some(Target::Kernel)), "kernel", String::new()),
        (sites(Some(Target::Loads)) + sites(Some(Target::Stores)), "group", " of loads or stores".into()),
        (
            space.choices().flatten().filter(|control| matches!(control, Control::Acf { .. })).count(),
            "use",
            " of a controls file".into(),
        ),
        (
            firsts().filter_map(Control::option).count(),
            "option",
            format!(" from the catalog for CUDA {}", catalog.release),
        ),
    ];
    let counts = counts
        .into_iter()
        .filter(|(number, ..)| *number > 0)
        .map(|(number, noun, rest)| count(number, noun) + &rest);
    list(firsts().filter(|control| control.is_macro()).map(Control::name).chain(counts))
}
