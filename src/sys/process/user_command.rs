//! A user's command, as a value that can be run again.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Limits, Output, run};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;

/// Counts how often a user's program is started, and how long it runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Starts(Arc<Mutex<(usize, Duration)>>);

impl Starts {
    pub fn totals(&self) -> (usize, Duration) {
        *self.0.lock()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct UserCommand {
    pub words: Vec<String>,
    /// What it gets besides our own.
    pub environment: Vec<(String, String)>,
    pub time_limit: Duration,
    /// How much longer it has if it makes this file.
    pub extension: Option<(Duration, PathBuf)>,
    pub starts: Starts,
}

impl UserCommand {
    /// Adds an item to a variable that lists them between colons.
    pub fn append(&mut self, name: &str, item: &str) {
        let own = self.environment.iter().rfind(|(set, _)| set == name).map(|(_, list)| list.clone());
        let list = own.or_else(|| std::env::var(name).ok());
        self.environment.push((name.into(), list.map_or(item.into(), |list| format!("{list}:{item}"))));
    }

    pub fn limits(&self, cancel: &CancelToken) -> Limits {
        Limits::new(self.time_limit, cancel).with_extension(self.extension.clone())
    }

    pub fn run(&self, limits: &Limits) -> Result<Output> {
        let (program, arguments) =
            self.words.split_first().ok_or_else(|| Error::input("the command is empty"))?;
        let start = Instant::now();
        let output =
            run(Command::new(program).args(arguments).envs(self.environment.iter().cloned()), limits);
        let (count, time) = &mut *self.starts.0.lock();
        (*count, *time) = (*count + 1, *time + start.elapsed());
        output
    }
}
