//! What the search, the race and the pruning need of a way to score builds, and the way that runs them whole.

use std::sync::Arc;

use rayon::prelude::*;

use super::baseline::Baseline;
use super::session::Session;
use super::workloads::{self, Workload};
use crate::compile::{Build, ExternalBuild};
use crate::controls::Control;
use crate::error::Result;
use crate::search::Invalid;
use crate::stats::geometric_mean;
use crate::sys::cancel::CancelToken;

/// The runs of the baseline, and the most that a candidate gets, unless the user says otherwise.
pub(super) const DEFAULT_RUNS: usize = 3;

/// The methods that time are called within [`Session::on_gpu`].
pub(super) trait Stopwatch: Sync {
    /// What candidates have to beat.
    fn base(&self) -> &Arc<Build>;

    /// Builds whose fingerprints are equal take equal times. The lowest `ticket` gets a compiler first.
    fn build(
        &self,
        controls: &[Control],
        ticket: usize,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>>;

    /// A fresh time, with every check made.
    fn time(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>>;

    /// The same for the base, which has to pass.
    fn time_base(&self) -> Result<f64>;

    /// A first time, which is enough to tell a loser.
    fn time_quickly(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        self.time(build, cancel)
    }

    /// Whether each time is a total over the launches of one run.
    fn is_total(&self) -> bool {
        false
    }

    /// A time of the base that is known already.
    fn known_base_time(&self) -> Option<f64> {
        None
    }

    /// The most times that a candidate is timed in the search, its quick time among them.
    fn most_runs(&self) -> usize;

    /// A fresh time for each workload.
    fn time_each(&self, build: &Build, cancel: &CancelToken) -> Result<Result<Vec<f64>, Invalid>> {
        Ok(self.time(build, cancel)?.map(|time| vec![time]))
    }

    fn time_base_each(&self) -> Result<Vec<f64>> {
        self.time_base().map(|time| vec![time])
    }

    /// One step of the last digit of each workload's time.
    fn steps_ms(&self) -> Vec<f64> {
        vec![0.0]
    }

    /// Builds several lists of controls side by side.
    fn build_all(&self, lists: &[Vec<Control>], cancel: &CancelToken) -> Result<Vec<Result<Build, Invalid>>> {
        lists.par_iter().map(|controls| self.build(controls, 0, cancel)).collect()
    }
}

/// Builds the whole program, and runs it if the goal is time.
pub(super) struct Whole<'a> {
    pub session: &'a Session<'a>,
    pub baseline: &'a Baseline,
}

impl Stopwatch for Whole<'_> {
    fn base(&self) -> &Arc<Build> {
        &self.baseline.build
    }

    fn build(
        &self,
        controls: &[Control],
        ticket: usize,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        let _turn = (
            self.session.compiler(ticket),
            self.session.input.external_build().map(ExternalBuild::hold_still),
        );
        self.session.builder.build(controls, self.session.product(), cancel)
    }

    fn time(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        let workloads = &self.baseline.workloads;
        Ok(self.time_each(build, cancel)?.map(|times| workloads::score(workloads, &times)))
    }

    fn time_base(&self) -> Result<f64> {
        self.time_base_each().map(|times| geometric_mean(&times))
    }

    fn time_each(&self, build: &Build, cancel: &CancelToken) -> Result<Result<Vec<f64>, Invalid>> {
        let (session, mut times) = (self.session, Vec::new());
        if self.baseline.workloads.is_empty() {
            let sample =
                session.run(build, session.settings.first_workload(), &self.baseline.rules, cancel)?;
            return Ok(sample.map(|sample| vec![sample.ms]));
        }
        for Workload { arguments, first_run, .. } in &self.baseline.workloads {
            match session.run(build, arguments, &first_run.rules, cancel)? {
                Ok(sample) => times.push(sample.ms),
                Err(invalid) => return Ok(Err(invalid.at(&workloads::name(arguments)))),
            }
        }
        Ok(Ok(times))
    }

    fn time_base_each(&self) -> Result<Vec<f64>> {
        self.time_each(self.base(), &self.session.settings.cancel)?
            .map_err(|invalid| super::baseline::failed_again(&invalid))
    }

    fn is_total(&self) -> bool {
        !self.baseline.rules.has_timer()
    }

    fn known_base_time(&self) -> Option<f64> {
        self.baseline.first_run.as_ref().map(|sample| sample.ms)
    }

    fn most_runs(&self) -> usize {
        self.session.settings.runs.unwrap_or(DEFAULT_RUNS)
    }

    fn steps_ms(&self) -> Vec<f64> {
        match &self.baseline.workloads[..] {
            [] => vec![self.baseline.first_run.as_ref().map_or(0.0, |sample| sample.step_ms)],
            workloads => workloads.iter().map(|workload| workload.first_run.step_ms).collect(),
        }
    }
}
