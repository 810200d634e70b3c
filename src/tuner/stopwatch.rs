//! What the search, the race and the pruning need of a way to score builds, and the way that runs them whole.

use std::sync::Arc;

use rayon::prelude::*;

use super::baseline::Baseline;
use super::session::Session;
use crate::cancel::CancelToken;
use crate::controls::Control;
use crate::error::Result;
use crate::search::Invalid;
use crate::toolchain::{Build, Tree};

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
    fn glance(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        self.time(build, cancel)
    }

    /// A time of the base that is known already.
    fn known_base_time(&self) -> Option<f64> {
        None
    }

    /// The most times that a candidate is timed in the search, its glance among them.
    fn most_runs(&self) -> usize;

    /// One step of the last digit of a time.
    fn step_ms(&self) -> f64 {
        0.0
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
        let _turn = (self.session.compiler(ticket), self.session.subject.tree().map(Tree::hold_still));
        self.session.builder.build(controls, self.session.product(), cancel)
    }

    fn time(&self, build: &Build, cancel: &CancelToken) -> Result<Result<f64, Invalid>> {
        Ok(self.session.run(build, &self.baseline.rules, cancel)?.map(|sample| sample.ms))
    }

    fn time_base(&self) -> Result<f64> {
        self.time(self.base(), &self.session.settings.cancel)?
            .map_err(|invalid| super::baseline::failed_again(&invalid))
    }

    fn known_base_time(&self) -> Option<f64> {
        self.baseline.first_run.as_ref().map(|sample| sample.ms)
    }

    fn most_runs(&self) -> usize {
        self.session.settings.runs.unwrap_or(DEFAULT_RUNS)
    }

    fn step_ms(&self) -> f64 {
        self.baseline.first_run.as_ref().map_or(0.0, |sample| sample.step_ms)
    }
}
