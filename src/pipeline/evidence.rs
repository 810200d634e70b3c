//! What the checks of some changed kernels add up to: their total gain, and which of them the agent is to swap in.

use crate::artifact::{Guard, Measured, Sharing, Winner};
use crate::controls::Control;
use crate::measure::in_place::{ChangedKernel, Checked, KernelRow, Tolerances, VerificationCoverage};
use crate::stats::{Comparison, LEAST_LEAD, ROUNDS};

/// In ms, for a workload with no launch to count. A geometric mean cannot take 0.
const NO_TIME: f64 = 1e-9;

pub(super) struct Evidence {
    /// Those of the winning build, and then those that only the agent can apply: their twins, and rivals from other builds.
    pub kernels: Vec<ChangedKernel>,
    pub own: usize,
    pub checked: Vec<Checked>,
    /// For each workload, the time of all the kernels that are known, and the share of the GPU's time that those have.
    pub totals_ms: Vec<f64>,
    pub known_share: f64,
}

/// Which of a row's comparisons is meant.
type Timing = fn(&Checked) -> Option<&Comparison>;
pub(super) const AS_BUILT: Timing = |row| row.comparison.as_ref();
pub(super) const AS_SWAPPED: Timing = |row| row.swapped.as_ref();

/// A kernel that the agent is to swap in, and the rows that it serves.
pub(super) struct Chosen<'e> {
    kernel: usize,
    guard: Guard,
    rows: Vec<&'e Checked>,
}

pub(super) fn rows_of<'e>(chosen: &[Chosen<'e>]) -> Vec<&'e Checked> {
    chosen.iter().flat_map(|it| it.rows.iter().copied()).collect()
}

impl Evidence {
    fn rows_of(&self, kernel: usize) -> Vec<&Checked> {
        self.checked.iter().filter(|row| row.kernel == kernel).collect()
    }

    fn is_rival(&self, kernel: usize) -> bool {
        kernel >= self.own && !self.kernels[kernel].is_twin
    }

    pub fn own_rows(&self) -> Vec<&Checked> {
        self.checked.iter().filter(|row| row.kernel < self.own).collect()
    }

    /// The time of these rows in one run, before and after. A row that was not timed counts as no faster.
    pub fn total(&self, rows: &[&Checked], timing: Timing) -> Comparison {
        self.sum(rows, timing, |_| NO_TIME)
    }

    /// The same with all other kernels.
    pub fn total_of_all(&self, rows: &[&Checked], timing: Timing) -> Comparison {
        let changed = |workload| {
            rows.iter().filter(|row| row.workload == workload).map(|row| row.total_ms).sum::<f64>()
        };
        self.sum(rows, timing, |workload| (self.totals_ms[workload] - changed(workload)).max(NO_TIME))
    }

    fn sum(&self, rows: &[&Checked], timing: Timing, rest_ms: impl Fn(usize) -> f64) -> Comparison {
        let side = |times: fn(&Comparison) -> &[f64]| {
            let of = |round: usize, workload: usize| {
                let own = |row: &&Checked| {
                    row.total_ms * timing(row).map_or(1.0, |it| times(it)[round] / it.baseline())
                };
                rest_ms(workload) + rows.iter().filter(|row| row.workload == workload).map(own).sum::<f64>()
            };
            Vec::from_iter(
                (0..ROUNDS)
                    .map(|round| (0..self.totals_ms.len()).map(|workload| of(round, workload)).collect()),
            )
        };
        Comparison::of_runs(
            &side(|it| &it.baseline_ms),
            &side(|it| &it.challenger_ms),
            &vec![0.0; self.totals_ms.len()],
        )
    }

    /// What all the comparisons of a kernel's outputs are worth, replayed or not.
    pub fn coverage(&self, kernel: usize) -> Option<VerificationCoverage> {
        let in_program = self.rows_of(kernel).into_iter().filter_map(|row| row.coverage);
        self.kernels[kernel].replayed.iter().copied().chain(in_program).reduce(VerificationCoverage::with)
    }

    pub fn is_vouched_for(&self, kernel: usize) -> bool {
        self.coverage(kernel).is_some_and(|coverage| coverage.vouches())
    }

    /// Whether those serve every launch of every kernel that the winning build changes.
    pub fn is_whole_build(&self, chosen: &[Chosen<'_>]) -> bool {
        let serves_all = |it: &Chosen<'_>| it.guard == Guard::AllShapesBut(Vec::new());
        (0..self.own).all(|kernel| chosen.iter().any(|it| it.kernel == kernel && serves_all(it)))
    }

    pub fn tolerances(&self) -> Tolerances {
        Tolerances::loosest(
            (0..self.kernels.len())
                .filter_map(|kernel| self.coverage(kernel))
                .flat_map(|it| it.tolerances.each()),
        )
    }

    /// For each kernel, the best of those for all shapes, and those that beat it at one. If the winning build `is_checked` otherwise,
    /// its kernels need no comparison that vouches for them.
    pub fn choose(&self, is_checked: bool) -> Vec<Chosen<'_>> {
        let speedup = |rows: &[&Checked]| {
            Some(self.total(rows, AS_SWAPPED)).filter(Comparison::proves_gain).map(|it| it.speedup())
        };
        let mut fit = Vec::new();
        for (kernel, changed @ ChangedKernel { winner, .. }) in self.kernels.iter().enumerate() {
            let can_be_swapped =
                winner.code.is_some() && !changed.shares(Sharing::CopyBack) && changed.is_usual;
            let missed = Vec::from_iter(self.rows_of(kernel).iter().map(|row| row.is_missed));
            if !missed.contains(&false) || winner.variant.is_some() && missed.contains(&true) {
                continue;
            }
            let is_slower = |row: &&Checked| {
                row.shape.is_some() && row.swapped.as_ref().is_some_and(Comparison::proves_loss)
            };
            let (slower, rows): (Vec<_>, Vec<_>) = self.rows_of(kernel).into_iter().partition(is_slower);
            let guard = if winner.guard.is_general() {
                Guard::AllShapesBut(slower.iter().filter_map(|row| row.shape).collect())
            } else {
                winner.guard.clone()
            };
            let gain = speedup(&rows).filter(|_| {
                can_be_swapped && (kernel < self.own && is_checked || self.is_vouched_for(kernel))
            });
            fit.extend(gain.map(|gain| (gain, Chosen { kernel, guard, rows })));
        }
        fit.sort_by(|a, b| b.1.guard.is_general().cmp(&a.1.guard.is_general()).then(b.0.total_cmp(&a.0)));

        let mut chosen: Vec<Chosen<'_>> = Vec::new();
        for (gain, new) in fit {
            let winner = &self.kernels[new.kernel].winner;
            let is_general = |it: &&mut Chosen<'_>| {
                it.guard.is_general() && self.kernels[it.kernel].winner.is_for_same_kernel(winner)
            };
            if let Some(general) = chosen.iter_mut().find(is_general) {
                let is_contested = |row: &&Checked| row.shape.is_some_and(|shape| new.guard.admits(&shape));
                let (contested, rest): (Vec<_>, Vec<_>) =
                    general.rows.iter().copied().partition(is_contested);
                if new.guard.is_general() || gain < LEAST_LEAD * self.total(&contested, AS_SWAPPED).speedup()
                {
                    continue;
                }
                general.rows = rest;
            }
            chosen.push(new);
        }
        chosen
    }

    /// That of all kernels, if any is chosen.
    pub fn total_swapped(&self, chosen: &[Chosen<'_>]) -> Option<Comparison> {
        (!chosen.is_empty()).then(|| self.total_of_all(&rows_of(chosen), AS_SWAPPED))
    }

    pub fn winners(&self, chosen: &[Chosen<'_>]) -> Vec<Winner> {
        chosen.iter().map(|it| self.winner(it)).collect()
    }

    fn winner(&self, Chosen { kernel, guard, rows }: &Chosen<'_>) -> Winner {
        let coverage = self.coverage(*kernel).filter(VerificationCoverage::vouches);
        // The gain that is reported may be the general body's, unless the program has shown that it is not.
        let is_specialized = |row: &&Checked| row.launches > 0 && !row.is_missed && !row.ran_general_body;
        let winner = self.kernels[*kernel].winner.clone();
        Winner {
            guard: guard.clone(),
            facts: if rows.iter().all(is_specialized) { winner.facts } else { Vec::new() },
            verification: coverage.map(|coverage| coverage.tolerances.describe()),
            measured: rows
                .iter()
                .filter(|row| row.may_have(|_| true))
                .map(|row| self.measured(row, AS_SWAPPED))
                .collect(),
            ..winner
        }
    }

    fn measured(&self, row: &Checked, timing: Timing) -> Measured {
        Measured {
            shape: row.shape,
            share: self.known_share * row.total_ms / self.totals_ms[row.workload],
            launch_ms: timing(row).map(|it| [it.baseline(), it.challenger()]),
            speedup: timing(row).map(Comparison::speedup),
            interval: timing(row).and_then(Comparison::interval),
            launches: row.launches,
            verified_launches: row.verified,
        }
    }

    /// The largest first. They are the `chosen` ones', and `with_build`, all of the winning build's in place of its chosen ones.
    pub fn rows(&self, chosen: &[Chosen<'_>], with_build: bool) -> Vec<KernelRow> {
        let row = |row: &Checked, guard: &Guard, timing| {
            let ChangedKernel { winner, instructions, .. } = &self.kernels[row.kernel];
            KernelRow {
                name: winner.name().into(),
                measured: self.measured(row, timing),
                guard: guard.clone(),
                facts: winner.controls.iter().filter_map(|control| Some(control.fact()?.1)).collect(),
                needs_exec: self.is_rival(row.kernel),
                variant: winner.variant.clone(),
                changes: winner.controls.iter().map(Control::name).zip(winner.changes.clone()).collect(),
                in_graphs: row.in_graphs,
                blind: row.blind,
                skipped: row.skipped.clone(),
                resources: row.resources,
                instructions: *instructions,
            }
        };
        let built = self
            .own_rows()
            .into_iter()
            .filter(|_| with_build)
            .map(|it| row(it, &self.kernels[it.kernel].winner.guard, AS_BUILT));
        let swapped = chosen.iter().filter(|it| !with_build || self.is_rival(it.kernel));
        let mut rows = Vec::from_iter(
            built.chain(swapped.flat_map(|it| it.rows.iter().map(|own| row(own, &it.guard, AS_SWAPPED)))),
        );
        rows.sort_by(|a, b| b.measured.share.total_cmp(&a.measured.share));
        rows
    }
}
