//! Running a build as a whole program.

use std::sync::Arc;
use std::time::Duration;

use super::{Effort, Measurer, Rules, Sample, run_swapped, workloads};
use crate::artifact::Winner;
use crate::capture::{Recording, Session};
use crate::compile::{Build, ExternalBuild};
use crate::controls::Choices;
use crate::error::Result;
use crate::gpu::Gpu;
use crate::log::Log;
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{Output, Starts, UserCommand};

pub(crate) struct ProgramRunner {
    /// A project with its own build, and the command that runs it.
    pub project: Option<(Arc<ExternalBuild>, String)>,
    /// The one that it is timed on, if there is one.
    pub gpu: Option<Gpu>,
    pub choices: Choices,
    pub timeout: Duration,
    pub starts: Starts,
}

/// The command for a line that the user gave.
pub(crate) fn shell_command(line: &str, time_limit: Duration, starts: &Starts) -> UserCommand {
    let words = ["/bin/sh", "-c", line].map(String::from).into();
    UserCommand { words, time_limit, starts: starts.clone(), ..UserCommand::default() }
}

impl ProgramRunner {
    /// One run, read by `rules`. The caller has the GPU to itself, here and below.
    pub fn run(
        &self,
        build: &Build,
        arguments: &[String],
        rules: &Rules,
        cancel: &CancelToken,
    ) -> Attempt<Sample> {
        let judge = |command: UserCommand| {
            let _marks = rules.mark_files();
            let sample = match self.gpu.as_ref().filter(|_| !rules.has_timer()) {
                Some(gpu) => {
                    let recording = Recording::with_winners(&Session { command, gpu }, &[], cancel)?;
                    rules.judge(&recording.output, Some(recording.total_ms()))
                }
                None => rules.judge(&command.run(&command.limits(cancel))?, None),
            };
            Ok((sample.is_ok(), sample))
        };
        Ok(self.with_command(build, arguments, cancel, judge)??)
    }

    /// One run with these `winners` swapped in, which nothing judges.
    pub fn output(
        &self,
        build: &Build,
        winners: &[Winner],
        arguments: &[String],
        log: &Log<'_>,
        cancel: &CancelToken,
    ) -> Attempt<Output> {
        self.with_command(build, arguments, cancel, |it| Ok((false, run_swapped(&it, winners, log, cancel)?)))
    }

    /// Gives `watch` a session with the agent, in which it makes one run.
    pub fn watched<T>(
        &self,
        build: &Build,
        arguments: &[String],
        cancel: &CancelToken,
        watch: impl FnOnce(&Session<'_>) -> Result<T>,
    ) -> Attempt<T> {
        let gpu = self.gpu.as_ref().ok_or_else(|| Invalid::NoScore("there is no GPU to watch".into()))?;
        self.with_command(build, arguments, cancel, |command| Ok((false, watch(&Session { command, gpu })?)))
    }

    /// Gives `run` the command for the program of `build`. That says whether the program passed, beside its result.
    fn with_command<T>(
        &self,
        build: &Build,
        arguments: &[String],
        cancel: &CancelToken,
        run: impl FnOnce(UserCommand) -> Result<(bool, T)>,
    ) -> Attempt<T> {
        let controls = &build.info.controls;
        let Some((project, line)) = &self.project else {
            let words =
                [vec![build.executable.display().to_string()], self.choices.fill_all(arguments, controls)]
                    .concat();
            let (time_limit, starts) = (self.timeout, self.starts.clone());
            return Ok(run(UserCommand { words, time_limit, starts, ..UserCommand::default() })?.1);
        };
        project.install(&Vec::from_iter(controls.iter().filter(|it| !it.is_choice()).cloned()), cancel)?;
        let command = shell_command(&self.choices.fill(line, controls), self.timeout, &self.starts);
        let (passed, result) = run(project.command(command, false)?)?;
        Ok(project.check_run(passed).map(|()| result)?)
    }
}

/// Scores a build by one run for each workload.
pub(crate) struct WholeProgram {
    pub runner: Arc<ProgramRunner>,
    /// The arguments of each, and the rules that its first run settled.
    pub workloads: Vec<(Vec<String>, Rules)>,
}

impl Measurer for WholeProgram {
    fn measure(&self, build: &Build, _: Effort, cancel: &CancelToken) -> Attempt<Vec<f64>> {
        let time = |(arguments, rules): &(Vec<String>, Rules)| {
            let blame = |failure| workloads::blame(failure, arguments, self.workloads.len());
            Ok(self.runner.run(build, arguments, rules, cancel).map_err(blame)?.ms)
        };
        self.workloads.iter().map(time).collect()
    }
}
