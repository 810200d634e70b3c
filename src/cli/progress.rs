//! What stderr shows while a run goes on: a bar on a terminal, plain lines elsewhere.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};

use crate::measure::Goal;
use crate::search::DEFAULT_POOL_SIZE;
use crate::text::{count, significant};
use crate::tuner::{Event, Tuner};
use crate::turns::lock;

/// How often a search that is bounded by time prints a plain line.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Progress {
    pool_size: usize,
    search: Mutex<Option<Searching>>,
}

struct Searching {
    bar: ProgressBar,
    goal: Goal,
    baseline: f64,
    best: f64,
    candidates: Option<usize>,
    done: usize,
    next_line: Duration,
}

impl Progress {
    pub fn new(settings: &Tuner) -> Self {
        Self { pool_size: settings.pool_size.unwrap_or(DEFAULT_POOL_SIZE), search: Mutex::new(None) }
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
            Event::SearchStarted { goal, baseline, candidates, budget } => {
                let bar = bar(candidates, budget.unwrap_or(Duration::MAX));
                let started = search.insert(Searching {
                    bar,
                    goal,
                    baseline,
                    best: baseline,
                    candidates,
                    done: 0,
                    next_line: LINE_EVERY,
                });
                started.bar.set_message(self.status(started, 0));
            }
            Event::Trial(trial) => {
                let Some(searching) = search.as_mut() else { return };
                searching.best = searching.best.min(trial.score());
                searching.done += 1;
                let (done, elapsed) = (searching.done, searching.bar.elapsed());
                searching.bar.set_position(if searching.candidates.is_some() {
                    done as u64
                } else {
                    elapsed.as_secs()
                });
                searching.bar.set_message(self.status(searching, done));
                let is_due = searching
                    .candidates
                    .map_or(elapsed >= searching.next_line, |_| done.is_multiple_of(self.pool_size));
                if searching.bar.is_hidden() && is_due {
                    searching.next_line = elapsed + LINE_EVERY;
                    let line = self.status(searching, done - 1);
                    say(&search, &line);
                }
            }
            Event::SearchEnded => search.take().into_iter().for_each(|search| search.bar.finish_and_clear()),
        }
    }

    fn status(&self, search: &Searching, done: usize) -> String {
        let stage = search.candidates.map_or(count(search.done, "candidate"), |candidates| {
            let generations = candidates / self.pool_size.max(1);
            format!("Generation {}/{generations}", (done / self.pool_size.max(1) + 1).min(generations))
        });
        let best = match search.goal {
            Goal::Time => {
                format!("{} ms (baseline {})", significant(search.best), significant(search.baseline))
            }
            goal => format!("{} {} (baseline {})", goal.name(), search.best.floor(), search.baseline.floor()),
        };
        format!("{stage}, best so far {best}")
    }
}

/// It counts candidates, or else seconds.
fn bar(candidates: Option<usize>, budget: Duration) -> ProgressBar {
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
    let bar = ProgressBar::new(candidates.map_or(budget.as_secs(), |candidates| candidates as u64))
        .with_style(style.progress_chars("=> ").with_key("time_left", time_left));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}
