//! Finding the fastest layout of a kernel at one replayed launch, and making variants of it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::replaying::Replaying;
use super::requests::VariantSearch;
use crate::artifact::{Guard, Variant};
use crate::compile::{Build, VariantSource};
use crate::controls::Control;
use crate::input::TuningInput;
use crate::job::Shape;
use crate::measure::Effort;
use crate::measure::in_place::{Baseline, ChangedKernel, VerificationCoverage};
use crate::ptx::{Fact, Layout, Subject};
use crate::search::{Attempt, if_valid};
use crate::stats::{self, Comparison, Side};
use crate::sys::cancel::CancelToken;

/// The run of the program times a variant and the general winner at each shape, in so many launches. Those for the shapes of one
/// replayed launch may take so long.
const LAUNCHES_FOR_SHAPE: f64 = 4.0 * stats::ROUNDS as f64;
const MOST_TIMING_MS: f64 = 500.0;

struct Timed {
    layout: Layout,
    made: Build,
    ms: f64,
}

/// The launch at which layouts are tried.
struct Trials<'a> {
    replaying: &'a Replaying,
    input: &'a TuningInput<'a>,
    launch: usize,
    shape: Shape,
    cancel: &'a CancelToken,
}

impl Trials<'_> {
    fn measure(&self, made: &Build, layout: &Layout, effort: Effort) -> Attempt<f64> {
        self.replaying
            .with_launch(self.launch, |it| it.measure_variant(made, layout.launch(&self.shape), effort))?
    }

    /// The fastest layout, if it takes less than `to_beat`. It tries other blocks, then several threads in one, and then other blocks for
    /// the best of those. Each step has so much `time`, and none starts once ptxas has taken twice that.
    fn fastest(&self, source: &VariantSource<'_>, to_beat: f64, time: Duration) -> Attempt<Option<Timed>> {
        let (gpu, cancel, own) = (&self.input.gpu, self.cancel, Layout::of(&self.shape));
        let (mut best, mut tried) = (None::<Timed>, HashSet::new());
        let steps: [&dyn Fn(Layout) -> Vec<Layout>; 3] = [
            &|_| [vec![own], own.with_other_blocks()].concat(),
            &|best| [own.coarsened(), best.coarsened()].concat(),
            &Layout::with_other_blocks,
        ];
        let mut assembling = Duration::ZERO;
        for step in steps {
            if assembling / 2 > time {
                break;
            }
            let asked = Instant::now();
            let mut layouts = step(best.as_ref().map_or(own, |it| it.layout));
            // Dynamic shared memory goes by the block.
            layouts.retain(|layout| (self.shape[6] == 0 || layout.is_original()) && tried.insert(*layout));
            layouts.sort_by_key(Layout::rank);
            let assembled = layouts.par_iter().map(|it| source.assemble(&self.input.builder, it, cancel));
            let (assembled, start) = (assembled.collect::<Result<Vec<_>, _>>()?, Instant::now());
            assembling += start - asked;
            for (layout, made) in layouts.into_iter().zip(assembled) {
                let Some(made) = made else { continue };
                let ms = |effort| if_valid(gpu.alone(0, cancel, || self.measure(&made, &layout, effort)));
                let wins = |ms: &f64| *ms < best.as_ref().map_or(to_beat, |it| it.ms);
                if ms(Effort::Quick)?.is_some_and(|ms| wins(&ms))
                    && let Some(ms) = ms(Effort::Thorough)?.filter(wins)
                {
                    best = Some(Timed { layout, made, ms });
                }
                if start.elapsed() > time {
                    break;
                }
            }
        }
        Ok(best)
    }

    fn compare(&self, other: &Build, made: &Build, layout: &Layout) -> Attempt<Comparison> {
        let time = |side| match side {
            Side::Baseline => self.replaying.time_at(self.launch, other, Effort::Thorough),
            Side::Challenger => self.measure(made, layout, Effort::Thorough),
        };
        self.input.gpu.alone(0, self.cancel, || stats::compare(stats::ROUNDS, 0.0, time))
    }
}

impl Replaying {
    pub fn variants_at(
        &self,
        input: &TuningInput<'_>,
        baseline: &Baseline<'_>,
        (launch, controls): (usize, &[Control]),
        search: VariantSearch,
        cancel: &CancelToken,
    ) -> Attempt<Vec<ChangedKernel>> {
        let (kernel, shape, mut known, mut shapes) = self.with_launch(launch, |it| {
            let shapes = it.replayed.variant_shapes(search.has_program);
            (it.launched.kernel().cloned(), it.replayed.shape(), it.facts.clone(), shapes)
        })?;
        let Some(kernel) = &kernel.filter(|_| !shapes.is_empty()) else { return Ok(Vec::new()) };
        // The agent checks a dimension only as part of a variant's shape, so such a fact has to hold at each of them.
        known.retain(|fact| shapes.iter().all(|other| is_settled_alike(fact, &shape, other)));
        let Some(original) = self.original(kernel) else { return Ok(Vec::new()) };
        let winner = self.builds.get(controls, cancel)?;
        // A cap on registers or an option of ptxas may suit only the layout at which it was chosen.
        let plain = Vec::from_iter(controls.iter().filter(|it| !it.follows_front_end()).cloned());
        let mut builds = vec![Arc::clone(&winner)];
        builds.extend(if_valid(self.builds.get(&plain, cancel))?);
        builds.dedup_by_key(|build| build.kernel(kernel).ok().map(|(_, code)| code));

        let mut sources = Vec::new();
        for build in &builds {
            sources.extend(VariantSource::new(build, kernel, &known)?);
        }
        let distinct = self.with_launch(launch, |it| it.replayed.distinct_pointers())?;
        sources.extend(sources.last().and_then(|source| source.with_read_only_loads(&distinct)));

        let time = search.time / sources.len().max(1) as u32;
        let trials = Trials { replaying: self, input, launch, shape, cancel };
        let mut ms =
            input.gpu.alone(0, cancel, || self.time_at(launch, &winner, Effort::Quick))? / stats::LEAST_LEAD;
        let mut found = None;
        for source in &sources {
            // A narrower guard has to earn its place.
            let margin = if found.is_some() && !source.distinct.is_empty() { stats::LEAST_LEAD } else { 1.0 };
            if let Some(best) = trials.fastest(source, ms / margin, time)? {
                ms = best.ms;
                found = Some((source, best));
            }
        }
        let Some((source, Timed { layout, made, .. })) = found else { return Ok(Vec::new()) };
        let further = trials.compare(&winner, &made, &layout)?;
        if !further.proves_lead() {
            return Ok(Vec::new());
        }

        let describe = |made: &Build, layout: &Layout, shape: &Shape| {
            let mut changed = baseline.changed(made, kernel, Some(original.clone()), true, cancel)?;
            (changed.winner.controls, changed.winner.changes) = baseline.changes(source.build, kernel)?;
            let notes = [
                (!source.facts.is_empty())
                    .then(|| "have tune exec check those facts, and drop the general code".into()),
                (!source.distinct.is_empty()).then(|| {
                    "have tune exec check that its inputs and outputs are in distinct allocations, and load ahead of its stores".into()
                }),
                (!layout.is_original()).then(|| layout.to_string()),
            ];
            let facts = source.facts.iter().copied().filter(Fact::is_of_argument);
            let changes = notes.into_iter().flatten().collect();
            changed.winner.variant = Some(Variant {
                facts: facts.collect(),
                distinct: source.distinct.clone(),
                launch: layout.launch(shape),
                changes,
            });
            (changed.winner.guard, changed.winner.facts) = (Guard::OnlyShapes(vec![*shape]), Vec::new());
            Attempt::Ok(changed)
        };
        let replayed = input
            .gpu
            .alone(0, cancel, || Attempt::Ok(self.with_launch(launch, |it| it.replayed.open())??))?;
        if self.with_launch(launch, |it| it.replayed.is_plain())? {
            let is_of_base = controls == self.builds.base.info.controls;
            let comparison =
                if is_of_base { further } else { trials.compare(&self.builds.base, &made, &layout)? };
            let mut changed = describe(&made, &layout, &shape)?;
            // It has run at no other launch.
            changed.scored.retain(|scored| *scored == launch);
            changed.replayed = vec![VerificationCoverage {
                is_blind: replayed.is_blind || changed.scored.is_empty(),
                ..replayed
            }];
            changed.comparison = Some(comparison);
            return Ok(vec![changed]);
        }
        // The replayed launch's weight and outputs are not theirs, so they are left to the run of the program.
        shapes.truncate(((MOST_TIMING_MS / (LAUNCHES_FOR_SHAPE * ms)) as usize).max(1));
        let for_shape = |shape: &Shape| {
            let layout = layout.at(shape);
            let Some(made) = source.assemble(&input.builder, &layout, cancel)? else { return Ok(None) };
            let mut changed = describe(&made, &layout, shape)?;
            (changed.scored, changed.replayed) =
                (Vec::new(), vec![VerificationCoverage { is_blind: true, ..replayed }]);
            Ok(Some(changed))
        };
        Ok(shapes.par_iter().map(for_shape).collect::<Attempt<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// Whether what `fact` says of the dimensions of one shape is as true of another.
fn is_settled_alike(fact: &Fact, shape: &Shape, other: &Shape) -> bool {
    match fact.subject {
        Subject::Grid(axis) => shape[axis] == other[axis],
        Subject::Block(axis) => shape[3 + axis] == other[3 + axis],
        Subject::Argument(..) => true,
    }
}
