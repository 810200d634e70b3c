//! The machine that compiles and measures. It answers requests, the same here as over a wire, and decides nothing.

mod baseline;
mod captured;
mod evaluator;
mod in_place;
mod program;
mod replaying;
mod requests;
mod session;
mod space;
mod variants;
mod watched;
mod wire;

#[cfg(test)]
pub(crate) use evaluator::{Builds, Evaluator};

pub(crate) use requests::{
    Baseline, Described, Description, Method, Opened, Request, Scores, TimedLaunch, VariantSearch, Wire,
    Worker,
};
pub(crate) use session::WorkerSession;
pub(crate) use wire::{
    END, REQUEST, START, SessionServer, bundle, for_cuda, for_tuning, translate, with_their_paths,
};
