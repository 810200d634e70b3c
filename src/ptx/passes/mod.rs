//! The rewrites, one a file.

mod cache;
mod division;
mod lookahead;
mod min_blocks;
mod miss_guard;
mod multiply_add;
mod peel;
mod prefetch;
mod registers;
mod smem_spilling;

use super::pass::Pass;
pub(crate) use miss_guard::MissGuard;
pub(crate) use registers::Registers;

/// A seed gives the same search only while they stay in this order.
pub(crate) static PASSES: &[&dyn Pass] = &[
    &Registers,
    &min_blocks::MinBlocks,
    &smem_spilling::SmemSpilling,
    &prefetch::Prefetch,
    &cache::Cache::Loads,
    &cache::Cache::Stores,
    &lookahead::Lookahead,
    &multiply_add::MultiplyAdd,
    &peel::Peel,
    &division::Division,
    &MissGuard,
];

/// `ptx` with one pass applied to its kernel `k`, if that has a place for it.
#[cfg(test)]
fn applied(ptx: &str, pass: &'static dyn Pass, value: impl Into<crate::space::Value>) -> Option<String> {
    let choice = super::Choice { pass, site: "k", value: &value.into() };
    let rewritten = super::Module::parse(ptx.as_bytes()).rewrite(&[choice], true);
    let text = String::from_utf8(rewritten.text).unwrap();
    assert_eq!(text.lines().count(), ptx.lines().count());
    (!rewritten.found.is_empty()).then_some(text)
}
