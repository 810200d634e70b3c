//! Finding the fastest variant of a kernel for one replayed launch.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::replaying::Replaying;
use crate::artifact::{Guard, Variant};
use crate::compile::{Build, VariantSource};
use crate::controls::Control;
use crate::error::Error;
use crate::input::TuningInput;
use crate::measure::Effort;
use crate::measure::in_place::{Baseline, ChangedKernel, VerificationCoverage};
use crate::ptx::{Layout, Subject};
use crate::search::{Attempt, if_valid};
use crate::stats::{self, Comparison, Side};
use crate::sys::cancel::CancelToken;

/// A variant serves fewer launches than the code that it is made from, so it has to be shown this much faster.
const LEAST_GAIN: f64 = 1.01;

struct Timed {
    layout: Layout,
    /// With none, it is the kernel as the controls give it.
    made: Option<Build>,
    ms: f64,
}

impl Replaying {
    /// It tries other blocks, and then several threads in one with the best of those. Each of the two has so much `time`.
    pub fn variant_at(
        &self,
        input: &TuningInput<'_>,
        baseline: &Baseline<'_>,
        (launch, controls): (usize, &[Control]),
        time: Duration,
        cancel: &CancelToken,
    ) -> Attempt<Option<ChangedKernel>> {
        let (kernel, shape, known, can_have_variant) = self.with_launch(launch, |it| {
            (
                it.launched.kernel().cloned(),
                it.replayed.shape(),
                it.facts.clone(),
                it.replayed.can_have_variant(),
            )
        })?;
        let Some(kernel) = &kernel.filter(|_| can_have_variant) else { return Ok(None) };
        let (build, own) = (self.builds.get(controls, cancel)?, Layout::of(&shape));
        let (Some(source), Some(original)) =
            (VariantSource::new(&build, kernel, &known)?, self.original(kernel))
        else {
            return Ok(None);
        };
        let measure = |made: &Build, layout: &Layout, effort| {
            self.with_launch(launch, |it| it.measure_variant(made, layout.launch(&shape), effort))?
        };
        let improve = |best: &mut Timed, mut layouts: Vec<Layout>| {
            // Dynamic shared memory goes by the block.
            layouts.retain(|layout| shape[6] == 0 || layout.is_original());
            let assembled = layouts.par_iter().map(|layout| source.assemble(&input.builder, layout, cancel));
            let (assembled, start) = (assembled.collect::<Result<Vec<_>, _>>()?, Instant::now());
            for (layout, made) in layouts.into_iter().zip(assembled) {
                let Some(made) = made else { continue };
                let ms = |effort| if_valid(input.gpu.alone(0, cancel, || measure(&made, &layout, effort)));
                let wins = |ms: &f64| *ms < best.ms;
                if ms(Effort::Quick)?.is_some_and(|ms| wins(&ms))
                    && let Some(ms) = ms(Effort::Thorough)?.filter(wins)
                {
                    *best = Timed { layout, made: Some(made), ms };
                }
                if start.elapsed() > time {
                    break;
                }
            }
            Ok::<_, Error>(())
        };
        let ms = input.gpu.alone(0, cancel, || self.time_at(launch, &build, Effort::Quick))?;
        let best = &mut Timed { layout: own, made: None, ms: ms / LEAST_GAIN };
        improve(best, [vec![own], own.with_other_blocks()].concat())?;
        improve(best, best.layout.coarsened())?;
        let Timed { layout, made: Some(made), .. } = best else { return Ok(None) };

        let against = |other: &Build| -> Attempt<Comparison> {
            let time = |side| match side {
                Side::Baseline => self.time_at(launch, other, Effort::Thorough),
                Side::Challenger => measure(made, layout, Effort::Thorough),
            };
            input.gpu.alone(0, cancel, || stats::compare(stats::ROUNDS, 0.0, time))
        };
        let further = against(&build)?;
        if !further.proves_gain() || further.speedup() < LEAST_GAIN {
            return Ok(None);
        }
        let is_of_base = controls == self.builds.base.info.controls;
        let comparison = if is_of_base { further } else { against(&self.builds.base)? };

        let mut changed = baseline.changed(made, kernel, Some(original), true, cancel)?;
        (changed.winner.controls, changed.winner.changes) = baseline.changes(&build, kernel)?;
        let notes = [
            (!source.facts.is_empty())
                .then(|| "have tune exec check those facts, and drop the general code".into()),
            (!layout.is_original()).then(|| layout.to_string()),
        ];
        // The shape settles the others.
        let facts = source.facts.iter().filter(|fact| matches!(fact.subject, Subject::Argument(..))).copied();
        let changes = notes.into_iter().flatten().collect();
        changed.winner.variant =
            Some(Variant { facts: facts.collect(), launch: layout.launch(&shape), changes });
        changed.winner.guard = Guard::OnlyShapes(vec![shape]);
        changed.scored.retain(|scored| *scored == launch);
        // It has run at no other launch.
        let own = input
            .gpu
            .alone(0, cancel, || Attempt::Ok(self.with_launch(launch, |it| it.replayed.open())??))?;
        changed.replayed =
            vec![VerificationCoverage { is_blind: own.is_blind || changed.scored.is_empty(), ..own }];
        changed.comparison = Some(comparison);
        Ok(Some(changed))
    }
}
