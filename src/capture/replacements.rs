//! Finding the winners for a kernel of a process, and having the agent load them there. A loaded one is a replacement.
//!
//! | the agent is told | and |
//! | --- | --- |
//! | `load SIZE NAME` | agrees to take a cubin. Given that, it answers with the replacement for that kernel of it |
//! | `write ADDRESS WORD` | writes that to the GPU's memory |
//! | `mirror REPLACEMENT OURS THEIRS SIZE IS_WRITTEN` | will copy a variable of the program's before each launch |
//! | `check REPLACEMENT POSITION OFFSET SIZE MASK VALUE` | will launch it only where an argument has those bits |
//! | `distinct REPLACEMENT POSITION OFFSET IS_WRITTEN` | will launch it only where no such pointer that is read is in the allocation of one that is written |
//! | `reshape REPLACEMENT GRID BLOCK` | will launch it with those in place of the program's |
//! | `admits REPLACEMENT` | says whether those three let it serve the launch that is about to be made |
//! | `choose REPLACEMENT SHAPE` | has that serve the shape from now on, before any earlier choice. 0 is the original, or any shape |
//! | `instead REPLACEMENT` | has that serve the launch that is about to be made, if it is the first that admits it |

use std::collections::HashMap;

use super::image::number;
use super::process::{Function, Process};
use crate::artifact::{Code, Shape, Sharing, Variant, Winner};
use crate::compile::Identity;
use crate::ptx::{Fact, Subject, address_of, instance_name};

/// Why a kernel that has winners runs as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mismatch {
    /// They are for other GPUs than the one of this name.
    Gpu(String),
    Code,
    Unread,
    Refused,
}

/// What a list of winners has for one function.
#[derive(Default)]
pub(crate) struct Found {
    /// The place of each winner in the list, and its replacement.
    pub loaded: Vec<(usize, u64)>,
    pub identity: Option<Identity>,
    pub mismatch: Option<Mismatch>,
}

/// Those of one process.
#[derive(Default)]
pub(crate) struct Replacements(HashMap<Function, Found>);

/// Whether a winner is for a kernel of this name.
pub(super) fn may_be_for(winner: &Winner, mangled: &str) -> bool {
    mangled.contains(winner.name().rsplit(':').next().unwrap_or(""))
        && instance_name(mangled) == winner.kernel
}

impl Replacements {
    /// They are loaded when they are first asked for.
    pub fn of(&mut self, process: &mut Process<'_>, winners: &[Winner], function: &Function) -> &Found {
        self.0.entry(function.clone()).or_insert_with(|| {
            let named = Vec::from_iter(
                winners.iter().enumerate().filter(|(_, it)| may_be_for(it, &function.mangled)),
            );
            let found = if named.is_empty() { Ok(Found::default()) } else { find(process, named, function) };
            found.unwrap_or_else(|mismatch| Found { mismatch: Some(mismatch), ..Found::default() })
        })
    }
}

fn find(
    process: &mut Process<'_>,
    mut winners: Vec<(usize, &Winner)>,
    function: &Function,
) -> Result<Found, Mismatch> {
    // A handle may have gone with its context, and come again unseen.
    if process.name().is_some_and(|name| name != function.mangled) {
        return Ok(Found::default());
    }
    let gpu = process.gpu().ok_or(Mismatch::Unread)?;
    winners.retain(|(_, winner)| winner.gpu == gpu);
    let arch = winners.first().ok_or(Mismatch::Gpu(gpu))?.1.arch;
    let image = process.image(function, arch).ok_or(Mismatch::Unread)?.1;
    let identity = image.identity(&function.mangled).ok_or(Mismatch::Unread)?;
    winners.retain(|(_, winner)| winner.original == identity.hash);
    winners.first().ok_or(Mismatch::Code)?;
    let load = |(place, winner): (usize, &Winner)| {
        let replacement = replace(process, winner.code.as_ref()?, &identity)?;
        orders_for_guard(winner, replacement).iter().try_for_each(|order| process.ask(order).map(drop))?;
        Some((place, replacement))
    };
    let (wanted, loaded) = (winners.len(), Vec::from_iter(winners.into_iter().filter_map(load)));
    Ok(Found {
        mismatch: (loaded.len() < wanted).then_some(Mismatch::Refused),
        loaded,
        identity: Some(identity),
    })
}

/// Loads a cubin, and gives the replacement for the kernel of this name in it.
pub(crate) fn load(process: &mut Process<'_>, cubin: &[u8], entry: &str) -> Option<u64> {
    process.ask(&format!("load {} {entry}", cubin.len()))?;
    Some(number(&process.give(cubin)?, 0, 8))
}

fn replace(process: &mut Process<'_>, code: &Code, original: &Identity) -> Option<u64> {
    let replacement = load(process, &code.cubin, &code.entry)?;
    for variable in &code.variables {
        let has_size = |range: &std::ops::Range<u64>| range.end - range.start == variable.size;
        let theirs = process.variable(0, original.variable(&variable.name)?).filter(has_size)?.start;
        let order = if variable.sharing == Sharing::Address {
            format!("write {} {theirs}", process.variable(replacement, &address_of(&variable.name))?.start)
        } else {
            let ours = process.variable(replacement, &variable.name).filter(has_size)?.start;
            format!(
                "mirror {replacement} {ours} {theirs} {} {}",
                variable.size,
                u8::from(variable.sharing == Sharing::CopyBack)
            )
        };
        process.ask(&order)?;
    }
    Some(replacement)
}

fn orders_for_guard(winner: &Winner, replacement: u64) -> Vec<String> {
    let check = |&Fact { subject, claim }: &Fact| {
        let Subject::Argument(position, offset) = subject else { return None };
        let (size, (mask, value)) = (claim.bits() / 8, claim.mask_and_value());
        Some(format!("check {replacement} {position} {offset} {size} {mask} {value}"))
    };
    let checks = winner.checked_facts().iter().filter_map(check);
    let Some(Variant { distinct, launch, .. }) = &winner.variant else { return checks.collect() };
    let reshape = format!("reshape {replacement} {}", launch.map(|it| it.to_string())[..6].join(" "));
    let pointers = distinct.read.iter().map(|it| (it, 0)).chain(distinct.written.iter().map(|it| (it, 1)));
    let pointers = pointers.map(|((position, offset), is_written)| {
        format!("distinct {replacement} {position} {offset} {is_written}")
    });
    checks.chain(pointers).chain((!winner.guard.admits(launch)).then_some(reshape)).collect()
}

impl Found {
    /// Those for some shapes, and then any for the rest.
    pub fn in_order<'w>(&self, winners: &'w [Winner]) -> Vec<(&'w Winner, u64)> {
        let mut all =
            Vec::from_iter(self.loaded.iter().map(|&(place, replacement)| (&winners[place], replacement)));
        all.sort_by_key(|(winner, _)| winner.guard.is_general());
        all
    }

    /// Those that may serve a launch of this shape, the best first.
    pub(super) fn serving(&self, winners: &[Winner], shape: &Shape) -> Vec<u64> {
        let all = self.in_order(winners).into_iter().filter(|(winner, _)| winner.guard.admits(shape));
        all.map(|(_, replacement)| replacement).collect()
    }
}
