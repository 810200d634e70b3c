//! Running a build as a whole program.

use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::in_place::{MeasureError, Probe, ProbedProgram, Profile};
use super::{Effort, Measurer, Rules, Sample, workloads};
use crate::compile::{Build, Builder, ExternalBuild};
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{self, Limits};

pub(crate) struct ProgramRunner {
    pub builder: Arc<Builder>,
    /// A project with its own build, and the command that runs it.
    pub project: Option<(Arc<ExternalBuild>, String)>,
    pub timeout: Duration,
    /// That of the whole run.
    pub cancel: CancelToken,
    pub probe: OnceLock<Result<Probe, MeasureError>>,
}

impl ProgramRunner {
    /// It is built when it is first asked for.
    pub fn probe(&self) -> Result<&Probe, MeasureError> {
        if self.project.is_some() {
            return Err(MeasureError::Unfit("its own build links it, so the probe cannot be added".into()));
        }
        self.probe.get_or_init(|| Probe::build(&self.builder, &self.cancel)).as_ref().map_err(Clone::clone)
    }

    /// The program of `build`, with the probe linked in.
    pub fn with_probe(
        &self,
        build: &Build,
        arguments: &[String],
        cancel: &CancelToken,
    ) -> Result<ProbedProgram, MeasureError> {
        self.probe()?.link(&self.builder, build, arguments, self.timeout, cancel)
    }

    /// One run, read by `rules`. The caller has the GPU to itself.
    pub fn run(
        &self,
        build: &Build,
        arguments: &[String],
        rules: &Rules,
        cancel: &CancelToken,
    ) -> Attempt<Sample> {
        if !rules.has_timer() {
            let _marks = rules.mark_files();
            return match self.with_probe(build, arguments, cancel).and_then(|target| Profile::take(&target)) {
                Ok(profile) => Ok(rules.judge(&profile.output, Some(profile.total_ms()))?),
                Err(MeasureError::Error(error)) => Err(error.into()),
                Err(failure) => {
                    Err(Invalid::NoScore(format!("its kernels cannot be timed: {failure}")).into())
                }
            };
        }
        let judge = |command: &mut Command| {
            let _marks = rules.mark_files();
            process::run(command, &Limits::new(self.timeout, cancel)).map(|output| rules.judge(&output, None))
        };
        let Some((project, line)) = &self.project else {
            return Ok(judge(Command::new(&build.executable).args(arguments))??);
        };
        project.install(&build.info.controls, cancel)?;
        let sample = judge(Command::new("/bin/sh").args(["-c", line]).envs(project.environment()))?;
        project.check_build()?;
        let was_compiled = project.check_run();
        let sample = sample?;
        Ok(was_compiled.map(|()| sample)?)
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
