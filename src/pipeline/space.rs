//! Putting together what a search covers.

use super::level::Level;
use super::run::Scorer;
use crate::compile::ControlSpace;
use crate::controls::{Catalog, Control};
use crate::error::{Error, Result};
use crate::ptx::{Pass, Target};
use crate::space::SpaceBuilder;
use crate::text::{count, excerpt, list};
use crate::worker::{Described, Method};

/// `macros`, with the controls that could matter to the scores, unless only macros are searched. Gives nothing if
/// every kernel that could be tuned has to keep its code.
pub(super) fn assemble(
    level: Level,
    Scorer { run, method, opened, .. }: &Scorer<'_>,
    macros: SpaceBuilder,
    by_instance: bool,
) -> Result<Option<ControlSpace>> {
    if level == Level::Macros {
        return ControlSpace::of_parameters(macros, &run.spec.choices()).map(Some);
    }
    opened.caveats.iter().for_each(|caveat| run.log.warn(caveat));
    let catalog = Catalog::for_release(run.input.release)?;
    let offer = run.lead().offer(method.clone(), by_instance, run.cancel)?;
    let space = ControlSpace::for_offer(catalog, run.spec.controls, macros, offer)?;
    if run.spec.specialize == Some(true) && space.facts().launches.iter().all(Vec::is_empty) {
        run.log.warn(
            "no kernel is specialised: that takes a launch of a program that can be replayed and verified",
        );
    }
    if !opened.kept.is_empty() && run.spec.searches_controls() {
        let has_other_instance = |name: &String| {
            opened.summary.as_ref().is_some_and(|summary| {
                summary.kernels.iter().any(|kernel| kernel.tuned && kernel.name == *name)
                    && !summary.unverified.iter().flatten().any(|other| other == name)
            })
        };
        let named = |name| {
            if has_other_instance(name) { format!("another instance of {name}") } else { String::clone(name) }
        };
        run.log.note(format!(
            "Kernels that are never launched or cannot be verified keep their code, so no option for a whole file is tried: {}\n  --no-check lets them change",
            excerpt(&list(opened.kept.iter().map(named)))
        ));
    }
    if space.choices().next().is_none() && !opened.kept.is_empty() && run.spec.searches_controls() {
        return Ok(None);
    } else if space.choices().next().is_none() {
        return Err(Error::input("there is nothing to search")
            .note("declare a macro with --param NAME=1,2,4, or leave out --controls none"));
    }
    run.log.note(format!("Search space: {}", describe(&space, catalog)));
    if matches!(run.input.input, Described::Capture { .. }) && space.before_front_end().next().is_none() {
        run.log.note("These come from the PTX alone; --build and --run would add loops, macros and the front end's options");
    } else if let Method::InPlace(_) = method {
        run.log.note(format!(
            "Timing in place, at {}; each time in the search is a total over all the launches that those stand for",
            count(opened.timed.len(), "launch")
        ));
    }
    Ok(Some(space))
}

fn describe(space: &ControlSpace, catalog: &Catalog) -> String {
    let firsts = || space.choices().filter_map(<[Control]>::first);
    let sites = |target: Option<Target>| {
        let all = firsts().filter(|control| !control.is_fact()).filter_map(Control::site);
        let names =
            all.filter(|(setting, ..)| setting.pass().map(Pass::target) == target).map(|(_, name, _)| name);
        names.collect::<std::collections::HashSet<_>>().len()
    };
    let files = space.choices().flatten().filter(|control| matches!(control, Control::Acf { .. }));
    let from_catalog = format!(" from the catalog for CUDA {}", catalog.release);
    let counts = [
        (sites(None), "loop", ""),
        (sites(Some(Target::Kernel)), "kernel", ""),
        (sites(Some(Target::Loads)) + sites(Some(Target::Stores)), "group", " of loads or stores"),
        (firsts().filter(|control| control.is_fact()).count(), "fact", " about launches"),
        (files.count(), "use", " of a controls file"),
        (firsts().filter_map(Control::option).count(), "option", &from_catalog),
    ];
    let present = counts.into_iter().filter(|(number, ..)| *number > 0);
    let counts = present.map(|(number, noun, rest)| count(number, noun) + rest);
    list(firsts().filter(|control| control.is_parameter()).map(Control::name).chain(counts))
}
