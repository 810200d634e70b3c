//! Keeping a winner's controls away from the kernels that nothing vouches for.

use std::sync::Arc;

use indexmap::IndexSet;

use super::coverage::names;
use crate::compile::{Build, Fingerprint, KernelId};
use crate::controls::{Control, Setting};
use crate::ptx::{instance_name, kernel_name, split_site};
use crate::search::{Attempt, Invalid, if_valid};
use crate::text::list;

/// As many of `controls` as leave alone each kernel that `is_kept`, or to which they would give `doubted` code. The user's macros all stay, and so do the options
/// that can change results, which the user asked for.
pub(crate) fn confine(
    build: impl Fn(&[Control]) -> Attempt<Arc<Build>>,
    controls: &[Control],
    is_kept: impl Fn(&KernelId) -> bool,
    doubted: &[Fingerprint],
) -> Attempt<Vec<Control>> {
    let is_asked = |control: &Control| {
        control.site().is_none() && control.option().is_none_or(|(option, _)| option.changes_results)
    };
    let only = |is_wanted: &dyn Fn(&Control) -> bool| {
        Vec::from_iter(controls.iter().filter(|control| is_asked(control) || is_wanted(control)).cloned())
    };
    let (base, whole) = (build(&only(&|_| false))?, build(controls)?);
    let is_kept =
        |id: &KernelId| is_kept(id) || whole.kernel(id).is_ok_and(|(_, code)| doubted.contains(&code));
    let changed = whole.kernels_changed_from(&base)?;
    let (kept, free): (Vec<_>, Vec<_>) = changed.into_iter().partition(&is_kept);
    if kept.is_empty() {
        return Ok(controls.into());
    }
    let is_in = |kernel: &KernelId, control: &Control| {
        let Some((_, site, _)) = control.site().filter(|_| control.edits_ptx()) else { return false };
        let (function, _) = split_site(site);
        function == kernel_name(&kernel.mangled) || function == instance_name(&kernel.mangled)
    };
    let is_own = |control: &Control| {
        free.iter().any(|it| is_in(it, control)) && !kept.iter().any(|it| is_in(it, control))
    };
    let mut unrolling = only(&|control| is_own(control) || control.is_unroll());
    let instances = IndexSet::<String>::from_iter(free.iter().map(|kernel| instance_name(&kernel.mangled)));
    let named = instances.into_iter().map(|site| Control::Site {
        setting: Setting::UnrollIn,
        site,
        unit: None,
        value: true.into(),
    });
    let without_options = unrolling.clone();
    unrolling.extend(named.filter(|_| controls.iter().any(Control::is_unroll)));
    for fewer in [without_options, unrolling, only(&is_own)] {
        if let Some(build) = if_valid(build(&fewer))?
            && !build.kernels_changed_from(&base)?.iter().any(&is_kept)
        {
            return Ok(fewer);
        }
    }
    let why = format!("it cannot leave {} as written, which nothing vouches for", list(names(&kept)));
    Err(Invalid::NoScore(why).into())
}
