//! The library's way to search with a command on workers.

use std::thread;

use super::Event;
use crate::command::{CommandRunner, Scale};
use crate::error::{Error, Result};
use crate::remote::Remote;
use crate::search::{Search, SearchResult};

impl Remote {
    /// Runs `search` on the workers. `command` gets each candidate as JSON in `$TUNE_PARAMS` and as `{NAME}` in
    /// its words, and prints its scores as its last line. `observe` hears of trials, and of workers that start or are
    /// lost. The search is [eager](Search::eager), and these workers take the place of its own.
    pub fn search(
        &self,
        search: Search,
        command: impl IntoIterator<Item = impl Into<String>>,
        observe: impl Fn(Event<'_>) + Sync,
    ) -> Result<SearchResult> {
        search.check()?;
        let words: Vec<String> = command.into_iter().map(Into::into).collect();
        if words.is_empty() {
            return Err(Error::input("the command is empty"));
        }
        let (sender, lines) = crossbeam_channel::unbounded::<(bool, String)>();
        thread::scope(|scope| {
            // It ends with the runner, whose workers have the sender.
            scope.spawn(|| {
                lines.into_iter().for_each(|(is_warning, text)| {
                    observe(if is_warning { Event::Warning(&text) } else { Event::Note(&text) })
                })
            });
            let objectives = search.objectives.iter().map(|(name, _)| name.clone()).collect();
            let mut runner = CommandRunner {
                words,
                space: search.space.clone(),
                objectives,
                timeout: self.run_timeout,
                pool: None,
                scale: Scale::default(),
            };
            let say = move |is_warning, text: &str| drop(sender.send((is_warning, text.into())));
            runner.move_to(self, 1, Box::new(say), &search.cancel)?;
            runner.search(search.eager().workers(usize::MAX).prepare()?, |trial, _| {
                observe(Event::Trial(trial))
            })
        })
    }
}
