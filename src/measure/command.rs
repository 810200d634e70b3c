//! Running a user's command on this machine, with winners swapped in and without.

use std::time::Duration;

use super::in_place::{Changes, ProofSpec, Shadowed};
use super::{FewRuns, Rules, Sample};
use crate::artifact::Winner;
use crate::capture::{Recording, Session, Swapper, local_gpu};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuAccess};
use crate::log::Log;
use crate::search::{Attempt, Invalid};
use crate::stats::Side;
use crate::sys::cancel::CancelToken;
use crate::sys::process::{Output, UserCommand};

pub(crate) struct LocalCommand<'a> {
    pub command: UserCommand,
    pub gpu: Gpu,
    /// Its first run, and the rules that this settled.
    pub recording: Recording,
    pub rules: Rules,
    /// One step of the last digit of its time.
    pub step_ms: f64,
    access: GpuAccess<'a>,
}

impl<'a> LocalCommand<'a> {
    /// It need print no time and no verdict, unless the `rules` say how it does.
    pub fn new(
        command: UserCommand,
        gpu: Gpu,
        recording: Recording,
        mut rules: Rules,
        log: &Log<'a>,
    ) -> Result<Self> {
        let (rules, step_ms) = loop {
            let invalid =
                match rules.judge(&recording.output, (!rules.has_timer()).then(|| recording.total_ms())) {
                    Ok(Sample { rules, step_ms, .. }) => break (rules, step_ms),
                    Err(Invalid::Timeout(_)) => break (rules.without_timer(), 0.0),
                    Err(invalid) => invalid,
                };
            let unread = || {
                Error::input(format!("the command {invalid}"))
                    .note("see that --time-regex and --pass-regex fit what it prints")
            };
            rules = rules.excusing(&invalid).or(rules.without_silent_check()).ok_or_else(unread)?;
        };
        Ok(Self { access: GpuAccess::new(Some(&gpu), log.clone())?, command, gpu, recording, rules, step_ms })
    }

    /// Runs a command that is to be timed whole, to learn how it reports.
    pub fn learn(
        words: Vec<String>,
        time_limit: Duration,
        rules: Rules,
        log: &Log<'a>,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let (command, gpu) = (UserCommand { words, time_limit, ..UserCommand::default() }, local_gpu()?);
        let profile =
            || Recording::with_winners(&Session { command: command.clone(), gpu: &gpu }, &[], cancel);
        let recording = GpuAccess::new(Some(&gpu), log.clone())?.alone(0, cancel, profile)?;
        recording.check().map_err(Error::without_fallback)?;
        if recording.was_stopped() {
            return Err(Error::input("the command ran too long to be timed whole")
                .note("allow longer with --run-timeout, or name its capture in its place"));
        }
        Self::new(command, gpu, recording, rules, log)
    }

    fn session(&self) -> Session<'_> {
        Session { command: self.command.clone(), gpu: &self.gpu }
    }

    pub fn shadow(&self, changes: &Changes, spec: ProofSpec<'_>, cancel: &CancelToken) -> Result<Shadowed> {
        let (mut shadowed, log) = (Shadowed::default(), &self.access.log);
        self.access
            .alone(0, cancel, || shadowed.add(&self.session(), &self.recording, changes, spec, log, cancel))
            .map(|()| shadowed)
    }

    pub fn run_few(&self, winners: &[Winner], cancel: &CancelToken) -> Attempt<FewRuns> {
        let run = |side, _: &[String]| {
            Ok(run_swapped(&self.command, winners_of(side, winners), &self.access.log, cancel)?)
        };
        self.access.alone(0, cancel, || FewRuns::make(&[(Vec::new(), self.rules.clone())], run))
    }

    /// One run with these `words`, by its own timer or else by the total of its kernels.
    pub fn time(&self, words: &[String], winners: &[Winner], cancel: &CancelToken) -> Attempt<Sample> {
        let command = UserCommand { words: words.into(), ..self.command.clone() };
        self.access.alone(0, cancel, || {
            if self.rules.has_timer() {
                return Ok(self
                    .rules
                    .judge(&run_swapped(&command, winners, &self.access.log, cancel)?, None)?);
            }
            let recording = Recording::with_winners(&Session { command, gpu: &self.gpu }, winners, cancel)?;
            Ok(self.rules.judge(&recording.output, Some(recording.total_ms()))?)
        })
    }
}

pub(crate) fn winners_of(side: Side, winners: &[Winner]) -> &[Winner] {
    if side == Side::Challenger { winners } else { &[] }
}

/// With no winners it has no agent either.
pub(crate) fn run_swapped(
    command: &UserCommand,
    winners: &[Winner],
    log: &Log<'_>,
    cancel: &CancelToken,
) -> Result<Output> {
    let (swapper, run) = (Swapper::new(winners, log.clone()), |it: UserCommand| it.run(&it.limits(cancel)));
    if winners.is_empty() {
        run(command.clone())
    } else {
        swapper.run(command, run).inspect(|_| drop(swapper.finish()))
    }
}
