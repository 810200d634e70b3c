//! The whole flow as one call: baseline, search, race, confirm, save.

mod baseline;
mod commands;
mod confirm;
mod destination;
pub(crate) mod distributed;
pub(crate) mod doctor;
mod execute;
mod export;
mod export_folder;
mod front;
mod in_place;
mod input;
mod job;
mod objective;
mod outcome;
mod prune;
mod remote_search;
mod replay;
mod search_spec;
mod searches;
mod session;
mod settings;
mod shortfall;
mod space;
mod stopwatch;
mod tune;
pub(crate) mod workloads;

use std::time::Duration;

use crate::search::Trial;
pub(crate) use execute::Execution;
pub(crate) use export::{Export, export};
pub use front::TradeOff;
pub(crate) use outcome::{InPlaceSummary, Timing};
pub use outcome::{Outcome, Verdict};
pub(crate) use settings::Fetch;
pub use settings::{TimingMode, Tuner};
pub(crate) use shortfall::{Shortfall, Stage};
pub(crate) use tune::tune;

/// News from a running [`Tuner`]. It may come from any thread.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// What was found, or what is being done, as a line of text.
    Note(&'a str),
    /// Something that may make the result less than the user expects.
    Warning(&'a str),
    /// A search starts. A run that times in place may have two.
    #[non_exhaustive]
    SearchStarted {
        /// What it minimises.
        goal: crate::Goal,
        /// The score to beat: a time in ms, or the goal's figure.
        baseline: f64,
        /// Whether each time is the total over the kernels' launches in one run, and not the time that the program prints.
        is_total: bool,
        /// The most candidates that it tries, if it counts them.
        candidates: Option<usize>,
        /// The longest that it takes, if it has a limit.
        budget: Option<Duration>,
    },
    /// A candidate was scored.
    Trial(&'a Trial),
    /// A search has ended, and what it found is not yet confirmed.
    SearchEnded,
}

pub(crate) type Observer<'a> = &'a (dyn Fn(Event<'_>) + Sync);
