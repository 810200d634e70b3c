//! An autotuner for CUDA, and a genetic search for anything else.
//!
//! - [`Tuner`] does what the `tune` command does: a program in, a proven speedup out. It also takes a [`Job`],
//!   which is a kernel with no `main`.
//! - [`Jit`] compiles a .cu file at run time, with or without what was tuned.
//! - [`Search`] minimises or maximises any [`Objective`] over a [`Space`], or leaves the loop to
//!   the caller as a [`Study`].
//! - [`ControlSpace`], [`Blob`] and [`Toolkit`] are the parts for a tuning loop of your own.
//!
//! ```
//! use warptune::{Candidate, Parameter, Search, Space};
//!
//! let space = Space::builder()
//!     .parameter(Parameter::choice("block", [64, 128, 256, 512]))
//!     .parameter(Parameter::range("items", 1..=16, 1))
//!     .constraint("block * items <= 2048")
//!     .build()?;
//! let tile = |candidate: &Candidate| {
//!     candidate["block"].as_f64().unwrap() * candidate["items"].as_f64().unwrap()
//! };
//! let result = Search::new(space).maximize().workers(2).run(&tile)?;
//! assert_eq!(result.best().unwrap().score(), 2048.0);
//! # Ok::<(), warptune::Error>(())
//! ```
//!
//! The library prints nothing and installs no signal handler. It reports through observers, and
//! stops through a [`CancelToken`].

// Each module uses only those above it, as tests/library/layers.rs checks.
mod text;

mod diagnostic;

mod error;

mod log;

mod sys;

mod target;

mod stats;

mod space;

mod search;

mod ptx;

mod controls;

mod artifact;

mod job;

mod compile;

mod gpu;

mod jit;

mod capture;

mod measure;

mod input;

mod remote;

mod worker;

mod command;

mod pipeline;

mod doctor;

mod execute;

mod export;

mod report;

mod apply;

mod tuner;

// Here so that the command can use what the library keeps private. It is not part of the API.
#[doc(hidden)]
pub mod cli;

pub use artifact::Blob;
pub use compile::{ControlSet, ControlSpace, Toolkit};
pub use diagnostic::Diagnostic;
pub use error::{Error, ErrorKind, Result};
pub use input::TimingMode;
pub use jit::{Jit, Module};
pub use job::{Argument, DataType, Job};
pub use measure::Goal;
pub use pipeline::{Event, Outcome, TradeOff, Verdict};
pub use remote::Remote;
pub use search::{
    Candidate, Direction, Evaluation, INVALID_SCORE, Invalid, Objective, Search, SearchResult, StopReason,
    Strategy, Study, Trial,
};
pub use space::{Config, Parameter, Space, SpaceBuilder, Value};
pub use sys::cancel::CancelToken;
pub use target::{Arch, ToolkitVersion};
pub use tuner::Tuner;
