//! The whole flow as one call: baseline, search, race, confirm, save.

mod baseline;
mod commands;
mod confirm;
mod destination;
mod export;
mod export_folder;
mod objective;
mod outcome;
mod prune;
mod replay;
mod session;
mod settings;
mod space;
mod subject;
mod tune;

use crate::search::Trial;
pub(crate) use export::{Export, export};
pub(crate) use outcome::{Failures, Timing};
pub use outcome::{Outcome, Verdict};
pub(crate) use settings::Fetch;
pub use settings::Tuner;

/// News from a running [`Tuner`]. It may come from any thread.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// What was found, or what is being done, as a line of text.
    Note(&'a str),
    /// Something that may make the result less than the user expects.
    Warning(&'a str),
    /// The search starts.
    #[non_exhaustive]
    SearchStarted {
        /// What it minimises.
        goal: crate::Goal,
        /// The baseline's score: a time in ms, or the goal's figure.
        baseline: f64,
    },
    /// A candidate was scored.
    Trial(&'a Trial),
    /// The search has ended, and what it found is not yet confirmed.
    SearchEnded,
}

type Observer<'a> = &'a (dyn Fn(Event<'_>) + Sync);
