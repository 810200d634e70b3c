//! Putting together what a run searches.

use std::path::PathBuf;

use super::session::Session;
use crate::controls::{Catalog, ControlSpace, FileOption, Tool, read_annotations};
use crate::error::{Error, Result};
use crate::files;
use crate::space::SpaceBuilder;
use crate::text::{count, list};
use crate::toolchain::check_macros;

/// The user's macros, from every place that declares them, with the compiler's controls.
pub(super) fn assemble(session: &Session<'_>, user_files: &[PathBuf]) -> Result<ControlSpace> {
    let (settings, project) = (session.settings, session.builder.project());
    let annotate = |space, path: &PathBuf| read_annotations(space, path, &files::read_text(path)?);
    let annotated =
        user_files.iter().filter(|_| !project.is_ptx()).try_fold(SpaceBuilder::default(), annotate)?;
    let macros = annotated.overridden_by(settings.macros.clone());
    let names: Vec<String> = macros.parameters().iter().map(|parameter| parameter.name.clone()).collect();
    if project.is_ptx() && !names.is_empty() {
        return Err(Error::input(format!("a .ptx file has no macros, so {} cannot be tuned", list(&names))));
    }

    // An option that the user set stays as they set it.
    let is_free = |option: &FileOption| {
        !project.options().sets(option) && (!project.is_ptx() || option.tools.contains(&Tool::Ptxas))
    };
    let catalog = Catalog::for_release(session.builder.toolkit().version())?;
    let space = ControlSpace::with_options(&catalog, settings.controls, macros.clone(), is_free)?;
    let controls = space.space().parameters().len() - names.len();
    if names.is_empty() && controls == 0 {
        return Err(Error::input("there is nothing to search")
            .note("declare a macro with --param NAME=1,2,4, or leave out --controls none"));
    }
    for warning in check_macros(&session.builder, &macros.build()?, user_files, &settings.cancel)? {
        session.warn(warning);
    }

    let macros = (!names.is_empty()).then(|| list(&names));
    let controls = (controls > 0).then(|| {
        format!("{} from the catalog for CUDA {}", count(controls, "compiler control"), catalog.release)
    });
    session.note(format!(
        "Search space: {}",
        macros.into_iter().chain(controls).collect::<Vec<_>>().join(" and ")
    ));
    Ok(space)
}
