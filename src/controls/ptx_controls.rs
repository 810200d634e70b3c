//! The passes over PTX, as sites and controls.

use std::collections::HashSet;
use std::convert::Infallible;

use super::{Control, Setting, Site, specialize};
use crate::ptx::{Choice, Module};

/// `is_whole_program` says that ptxas compiles the module alone, and not for a later link.
pub(crate) fn ptx_sites(
    module: &Module<'_>,
    is_whole_program: bool,
    is_named_alone: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Site> {
    module.sites(is_whole_program, is_named_alone).into_iter().map(|site| Site {
        weight: site.weight,
        ceiling: site.ceiling,
        ..Site::new(Setting::Pass(site.pass), site.name, module.arch)
    })
}

/// The PTX with `controls` applied, and a warning for each that would have overruled the author. The name of each
/// whose site is there goes into `found`.
pub(crate) fn rewrite_ptx(
    text: &[u8],
    controls: &[Control],
    is_whole_program: bool,
    found: &mut HashSet<String>,
) -> (Vec<u8>, Vec<String>) {
    let Ok(text) = specialize::<Infallible>(text, controls, found, |_| Ok(None));
    let choices = controls.iter().filter_map(|control| {
        let (setting, site, value) = control.site()?;
        Some((control.name(), Choice { pass: setting.pass()?, site, value }))
    });
    let (names, choices): (Vec<String>, Vec<Choice<'_>>) = choices.unzip();
    if choices.is_empty() {
        return (text, Vec::new());
    }
    let rewritten = Module::parse(&text).rewrite(&choices, is_whole_program);
    found.extend(rewritten.found.into_iter().map(|number| names[number].clone()));
    let why = "since the kernel has a register cap or a count of blocks of its own";
    let warning = |number: usize| format!("{} is not applied, {why}", names[number]);
    (rewritten.text, rewritten.withheld.into_iter().map(warning).collect())
}
