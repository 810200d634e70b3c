//! The controls that assume facts about a launch, applied to PTX.

use std::collections::HashSet;

use super::Control;
use crate::ptx::{Module, Specialization};

/// The PTX with a second body for each kernel that `controls` have facts about, and that has none yet. The name of each
/// control whose site is there goes into `found`.
///
/// `front_end` compiles the source again with the facts of some kernels in it, if it can.
pub(crate) fn specialize<E>(
    ptx: &[u8],
    controls: &[Control],
    found: &mut HashSet<String>,
    mut front_end: impl FnMut(&[Specialization]) -> Result<Option<Vec<u8>>, E>,
) -> Result<Vec<u8>, E> {
    let (names, facts): (Vec<_>, Vec<_>) =
        controls.iter().filter_map(|it| Some((it.name(), it.fact()?))).unzip();
    let mut text = ptx.to_vec();
    if facts.is_empty() {
        return Ok(text);
    }
    let mut waiting =
        Module::parse(ptx).specializations(&facts, |place| _ = found.insert(names[place].clone()));
    while !waiting.is_empty() {
        // The instances of a template share one definition, which can hold the facts of only one at a time.
        let mut taken = HashSet::new();
        let kernels = Vec::from_iter(waiting.extract_if(.., |kernel| taken.insert(kernel.bare_name())));
        let assumed = front_end(&kernels)?;
        text = Module::parse(&text).specialized(&kernels, assumed.as_deref().map(Module::parse).as_ref());
    }
    Ok(text)
}
