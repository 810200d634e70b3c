//! Lines for the user, from work that goes on.

use std::sync::Arc;
use std::thread;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Note(String),
    Warning(String),
}

#[derive(Clone)]
pub(crate) struct Log<'a>(Arc<dyn Fn(Message) + Send + Sync + 'a>);

impl<'a> Log<'a> {
    pub fn new(say: impl Fn(Message) + Send + Sync + 'a) -> Self {
        Self(Arc::new(say))
    }

    pub fn say(&self, message: Message) {
        (self.0)(message);
    }

    pub fn note(&self, text: impl Into<String>) {
        self.say(Message::Note(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.say(Message::Warning(text.into()));
    }

    /// Gives `work` a log that leads here and borrows nothing, for threads of its own. It has to drop every copy.
    pub fn lend<T>(&self, work: impl FnOnce(Log<'static>) -> T) -> T {
        let (sender, messages) = crossbeam_channel::unbounded();
        thread::scope(|scope| {
            scope.spawn(|| messages.into_iter().for_each(|message| self.say(message)));
            work(Log::new(move |message| drop(sender.send(message))))
        })
    }
}
