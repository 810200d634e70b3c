//! What stderr shows while a run goes on: a bar on a terminal, plain lines elsewhere.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};

use crate::measure::Goal;
use crate::text::significant;
use crate::tuner::{Event, Tuner};
use crate::turns::lock;

pub(super) struct Progress<'a> {
    settings: &'a Tuner,
    search: Mutex<Option<Searching>>,
}

struct Searching {
    bar: ProgressBar,
    goal: Goal,
    baseline: f64,
    best: f64,
}

impl<'a> Progress<'a> {
    pub fn new(settings: &'a Tuner) -> Self {
        Self { settings, search: Mutex::new(None) }
    }

    pub fn show(&self, event: Event<'_>) {
        let mut search = lock(&self.search);
        let say = |search: &Option<Searching>, line: &str| {
            let write = || drop(writeln!(io::stderr(), "{line}"));
            search.as_ref().map_or_else(write, |search| search.bar.suspend(write));
        };
        match event {
            Event::Note(text) => say(&search, text),
            Event::Warning(text) => say(&search, &format!("warning: {text}")),
            Event::SearchStarted { goal, baseline } => {
                let started = search.insert(Searching { bar: self.bar(), goal, baseline, best: baseline });
                started.bar.set_message(self.status(started, 0));
            }
            Event::Trial(trial) => {
                let Some(searching) = search.as_mut() else { return };
                searching.best = searching.best.min(trial.score());
                searching.bar.inc(1);
                let done = searching.bar.position() as usize;
                searching.bar.set_message(self.status(searching, done));
                if searching.bar.is_hidden() && done.is_multiple_of(self.settings.pool_size) {
                    let line = self.status(searching, done - 1);
                    say(&search, &line);
                }
            }
            Event::SearchEnded => search.take().into_iter().for_each(|search| search.bar.finish_and_clear()),
        }
    }

    fn bar(&self) -> ProgressBar {
        let budget = self.settings.time_budget.unwrap_or(Duration::MAX);
        let time_left = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = match state.pos() {
                0 => write!(out, "starting"),
                _ => write!(
                    out,
                    "{:#} left",
                    HumanDuration(state.eta().min(budget.saturating_sub(state.elapsed())))
                ),
            };
        };
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {time_left}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let candidates = self.settings.generations.saturating_mul(self.settings.pool_size);
        let bar = ProgressBar::new(candidates as u64)
            .with_style(style.progress_chars("=> ").with_key("time_left", time_left));
        bar.enable_steady_tick(Duration::from_millis(250));
        bar
    }

    fn status(&self, search: &Searching, done: usize) -> String {
        let generations = self.settings.generations;
        let generation = (done / self.settings.pool_size + 1).min(generations);
        let best = match search.goal {
            Goal::Time => {
                format!("{} ms (baseline {})", significant(search.best), significant(search.baseline))
            }
            goal => format!("{} {} (baseline {})", goal.name(), search.best.floor(), search.baseline.floor()),
        };
        format!("Generation {generation}/{generations}, best so far {best}")
    }
}
