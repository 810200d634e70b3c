//! What a run tells its observer.

use std::time::Duration;

use crate::log::{Log, Message};
use crate::search::Trial;

/// News from a running [`Tuner`](crate::Tuner). It may come from any thread.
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

/// A log whose lines are events.
pub(crate) fn log_to(observe: Observer<'_>) -> Log<'_> {
    Log::new(move |message| match &message {
        Message::Note(text) => observe(Event::Note(text)),
        Message::Warning(text) => observe(Event::Warning(text)),
    })
}
