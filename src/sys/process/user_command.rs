//! A user's command, as a value that can be run again.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Limits, Output, run};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;

/// Counts how often a user's program is started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Starts(Arc<AtomicUsize>);

impl Starts {
    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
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
        self.starts.add_one();
        run(Command::new(program).args(arguments).envs(self.environment.iter().cloned()), limits)
    }
}
