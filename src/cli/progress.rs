//! What stderr shows while a run goes on: a bar on a terminal, plain lines elsewhere.

use std::cell::Cell;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use crate::log::{Log, Message};
use crate::measure::Goal;
use crate::pipeline::Event;
use crate::report::findings::scores;
use crate::search::{DEFAULT_POOL_SIZE, SearchResult, Trial};
use crate::text::{count, significant};

/// How often a search that is bounded by time prints a plain line.
const LINE_EVERY: Duration = Duration::from_secs(5);

/// For a command that has no bar.
pub(super) fn log() -> Log<'static> {
    Log::new(|message| {
        let _ = match message {
            Message::Note(text) => writeln!(io::stderr(), "{text}"),
            Message::Warning(text) => writeln!(io::stderr(), "warning: {text}"),
        };
    })
}

/// What takes each line, in place of standard error.
pub type Lines = Box<dyn Fn(&str) + Send + Sync>;

pub(super) struct Progress {
    lines: Option<Lines>,
    pool_size: usize,
    search: Mutex<Option<Searching>>,
    /// Outside a search, it shows how long the latest step has taken.
    step: ProgressBar,
}

struct Searching {
    bar: ProgressBar,
    goal: Goal,
    baseline: f64,
    is_total: bool,
    best: f64,
    candidates: Option<usize>,
    done: usize,
    next_line: Duration,
}

impl Progress {
    pub fn new(pool_size: Option<usize>, lines: Option<Lines>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let step = if lines.is_some() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new_spinner().with_style(style)
        };
        step.enable_steady_tick(Duration::from_millis(250));
        Self { lines, pool_size: pool_size.unwrap_or(DEFAULT_POOL_SIZE), search: Mutex::new(None), step }
    }

    pub fn show(&self, event: Event<'_>) {
        let mut search = self.search.lock();
        let say = |line: &str| match &*search {
            Some(search) => self.say(&search.bar, line),
            None => {
                self.say(&self.step, line);
                self.step.reset_elapsed();
            }
        };
        match event {
            Event::Note(text) => say(text),
            Event::Warning(text) => say(&format!("warning: {text}")),
            Event::SearchStarted { goal, baseline, is_total, candidates, budget } => {
                self.step.finish_and_clear();
                let bar = if self.lines.is_some() { ProgressBar::hidden() } else { bar(candidates, budget) };
                let (best, next_line) = (baseline, LINE_EVERY);
                let started =
                    Searching { bar, goal, baseline, is_total, best, candidates, done: 0, next_line };
                started.bar.set_message(self.status(&started, 0));
                *search = Some(started);
            }
            Event::Trial(trial) => {
                let Some(search) = search.as_mut() else { return };
                search.best = search.best.min(trial.score());
                search.done += 1;
                let (done, elapsed) = (search.done, search.bar.elapsed());
                let (position, is_due) = match search.candidates {
                    Some(_) => (done as u64, done.is_multiple_of(self.pool_size)),
                    None => (elapsed.as_secs(), elapsed >= search.next_line),
                };
                search.bar.set_position(position);
                search.bar.set_message(self.status(search, done));
                if search.bar.is_hidden() && is_due {
                    search.next_line = elapsed + LINE_EVERY;
                    self.say(&search.bar, &self.status(search, done - 1));
                }
            }
            Event::SearchEnded => {
                search.take().into_iter().for_each(|search| search.bar.finish_and_clear());
                self.step.reset();
                self.step.enable_steady_tick(Duration::from_millis(250));
            }
        }
    }

    fn say(&self, bar: &ProgressBar, line: &str) {
        self.lines.as_ref().map_or_else(|| say_above(bar, line), |lines| lines(line));
    }

    fn status(&self, search: &Searching, done: usize) -> String {
        let stage = search.candidates.map_or(count(search.done, "candidate"), |candidates| {
            let generations = candidates.div_ceil(self.pool_size.max(1));
            format!("Generation {}/{generations}", (done / self.pool_size.max(1) + 1).min(generations))
        });
        let best = match search.goal {
            Goal::Time => {
                let [best, baseline] = [search.best, search.baseline].map(significant);
                let total = if search.is_total { " over all launches" } else { "" };
                format!("{best} ms{total} (baseline {baseline}), unconfirmed")
            }
            goal => format!("{} {} (baseline {})", goal.name(), search.best.floor(), search.baseline.floor()),
        };
        format!("{stage}, best so far {best}")
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.step.finish_and_clear();
    }
}

/// The same for `tune search`.
pub(super) struct SearchProgress {
    bar: ProgressBar,
    is_counted: bool,
    next_line: Cell<Duration>,
    has_failed: Cell<bool>,
}

impl SearchProgress {
    pub fn new(candidates: usize, done: usize, budget: Option<Duration>) -> Self {
        let candidates = (candidates < usize::MAX).then(|| candidates.saturating_sub(done));
        let bar = bar(candidates, budget);
        if candidates.is_none() && budget.is_none() {
            bar.set_style(ProgressStyle::default_spinner());
        }
        Self { bar, is_counted: candidates.is_some(), next_line: LINE_EVERY.into(), has_failed: false.into() }
    }

    /// What prints a line above the bar, from any thread.
    pub fn log(&self) -> Log<'static> {
        let (bar, plain) = (self.bar.clone(), log());
        Log::new(move |message| bar.suspend(|| plain.say(message)))
    }

    /// The first failure is shown at once, since it may be that of every candidate.
    pub fn show(&self, trial: &Trial, so_far: &SearchResult) {
        let say = |line: &str| say_above(&self.bar, line);
        if let Some(invalid) = trial.invalid().filter(|_| !self.has_failed.replace(true)) {
            say(&format!("warning: trial {} {}", trial.index(), invalid.to_string().replace('\n', "\n  ")));
        }
        let best = so_far.best().map_or("none".into(), |best| scores(so_far, best));
        let status = format!("{}, best so far {best}", count(so_far.trials().len(), "candidate"));
        let elapsed = self.bar.elapsed();
        self.bar.set_position(if self.is_counted { self.bar.position() + 1 } else { elapsed.as_secs() });
        if self.bar.is_hidden() && elapsed >= self.next_line.get() {
            self.next_line.set(elapsed + LINE_EVERY);
            say(&status);
        }
        self.bar.set_message(status);
    }

    pub fn end(&self) {
        self.bar.finish_and_clear();
    }
}

fn say_above(bar: &ProgressBar, line: &str) {
    bar.suspend(|| drop(writeln!(io::stderr(), "{line}")));
}

/// It counts candidates, or else seconds.
fn bar(candidates: Option<usize>, budget: Option<Duration>) -> ProgressBar {
    let budget = budget.unwrap_or(Duration::MAX);
    let time_left = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let left = HumanDuration(state.eta().min(budget.saturating_sub(state.elapsed())));
        let _ = if state.pos() == 0 { write!(out, "starting") } else { write!(out, "{left:#} left") };
    };
    let style = ProgressStyle::with_template("{msg} [{wide_bar}] {time_left}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(candidates.map_or(budget.as_secs(), |candidates| candidates as u64))
        .with_style(style.progress_chars("=> ").with_key("time_left", time_left));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}
