//! One launch of the user's program, held by the agent while a winner and the original run from the same memory.
//!
//! The original runs first, and its result is put back at the end. So the program goes on as if that had been all.

use std::ops::Range;
use std::time::Duration;

use super::changed::Reach;
use super::memory::{ALIGNMENT, Rule, difference};
use super::reference::{MARGIN, STEADY_LAUNCHES};
use super::tolerance::{Tolerances, float_type, sample_of, typical_size};
use super::{Tolerance, VerificationCoverage};
use crate::capture::{Process, as_ms, words};
use crate::search::Invalid;
use crate::stats::ROUNDS;

/// The driver's status for work that is not done, and those for a fault that has spoilt the context.
const NOT_READY: u64 = 600;
const FAULTS: Range<u64> = 700..720;
/// A kernel has hung after so long, and so many times what the original is known to take.
const SHORTEST_HANG: Duration = Duration::from_secs(2);
const HANG_FACTOR: f64 = 20.0;
/// The time of a shorter launch depends on what the last one left in the caches. So it is timed only after a launch of its own code.
const CACHE_SHOWS_MS: f64 = 1.0;
// A pair then takes up to three runs, and the agent queues at most `kMostRuns`.
const _: () = assert!(3 * ROUNDS < 32);
/// In place of a replacement.
pub(super) const ORIGINAL: u64 = 0;

/// An allocation or a variable that the launch may write.
#[derive(Clone)]
pub(super) struct Region {
    pub range: Range<u64>,
    pub name: String,
    /// The position of an argument that points into it.
    pub argument: Option<usize>,
}

/// Why a check did not pass.
pub(super) enum Stop {
    /// Nothing can be said of this launch, for this reason.
    Skipped(&'static str),
    /// What was queued last is at fault.
    Failed(Invalid),
}

/// A part of a region that is treated alike.
struct Span {
    region: usize,
    live: Range<u64>,
    /// A copy of what it held before the launch, and one of what the original leaves. They are the same unless it is an output.
    before: u64,
    expected: u64,
    rule: Rule,
}

/// The times of one launch, and of the copies of variables before it.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub ms: f64,
    pub copies_ms: f64,
}

pub(super) struct HeldLaunch<'p, 's> {
    process: &'p mut Process<'s>,
    /// The replacement that has the kernels which compare.
    helpers: u64,
    regions: Vec<Region>,
    spans: Vec<Span>,
    /// Where comparisons leave their results, and how far the copy of a result is from that of the start.
    findings: u64,
    apart: u64,
    patience: Duration,
    /// Whether nothing but the outputs is known to have been written.
    is_clean: bool,
}

impl Span {
    fn size(&self) -> u64 {
        self.live.end - self.live.start
    }

    fn is_output(&self) -> bool {
        self.before != self.expected
    }
}

/// The bytes that one copy of some regions takes, and that all which a check needs does.
pub(super) fn room_for(regions: &[Region]) -> [u64; 2] {
    let copy: u64 =
        regions.iter().map(|it| (it.range.end - it.range.start).next_multiple_of(ALIGNMENT)).sum();
    [copy, 2 * copy + 48 * regions.len() as u64 + 16]
}

impl<'p, 's> HeldLaunch<'p, 's> {
    /// Copies the `regions` to the `room` that is there for them. `expected_ms` is the longest that the original has taken.
    pub fn save(
        process: &'p mut Process<'s>,
        helpers: u64,
        regions: Vec<Region>,
        room: u64,
        expected_ms: f64,
    ) -> Result<Self, Stop> {
        let ([apart, _], mut spans, mut before) = (room_for(&regions), Vec::new(), room);
        for (region, Region { range, .. }) in regions.iter().enumerate() {
            let span = Span { region, live: range.clone(), before, expected: before, rule: Rule::Exact };
            process.queue(format!("copy {before} {} {}", range.start, span.size()));
            before += span.size().next_multiple_of(ALIGNMENT);
            spans.push(span);
        }
        let patience = SHORTEST_HANG + Duration::from_secs_f64(HANG_FACTOR * expected_ms / 1e3);
        let mut held = Self {
            process,
            helpers,
            regions,
            spans,
            findings: room + 2 * apart,
            apart,
            patience,
            is_clean: true,
        };
        held.finish().map_err(|_| Stop::Skipped("its memory cannot be copied")).map(|_| held)
    }

    pub fn process(&mut self) -> &mut Process<'s> {
        self.process
    }

    /// Makes the program's launch, and gives its time.
    pub fn run_original(&mut self) -> Result<f64, Stop> {
        self.process.queue(format!("run {ORIGINAL} {}", self.helpers));
        let ran = self.finish();
        // One that the driver refused is left to the program, which is then told so.
        if !matches!(ran, Err(Stop::Failed(Invalid::NoScore(_)))) {
            self.process.queue("made");
        }
        ran.ok()
            .and_then(|runs| Some(runs.first()?.ms))
            .ok_or(Stop::Skipped("the original did not finish while the program was held"))
    }

    /// Finds what that launch wrote, and copies it.
    pub fn keep_result(&mut self) -> Result<(), Stop> {
        let changed = self.differences(1.0)?;
        for (index, whole) in std::mem::take(&mut self.spans).into_iter().enumerate() {
            let bytes = changed.iter().find(|(span, _)| *span == index).map_or(0..0, |(_, bytes)| {
                bytes.start / ALIGNMENT * ALIGNMENT..bytes.end.next_multiple_of(ALIGNMENT).min(whole.size())
            });
            let parts = [(0..bytes.start, 0), (bytes.clone(), self.apart), (bytes.end..whole.size(), 0)];
            for (part, apart) in parts.into_iter().filter(|(part, _)| !part.is_empty()) {
                let (live, before) =
                    (whole.live.start + part.start..whole.live.start + part.end, whole.before + part.start);
                let span = Span { live, before, expected: before + apart, ..whole };
                span.is_output().then(|| {
                    self.process.queue(format!("copy {} {} {}", span.expected, span.live.start, span.size()))
                });
                self.spans.push(span);
            }
        }
        Ok(())
    }

    /// Runs a replacement, and fails unless it leaves what the original did. `known` are the tolerances that replay found.
    pub fn check(
        &mut self,
        replacement: u64,
        reach: &Reach,
        stated: Option<Tolerance>,
        known: Tolerances,
    ) -> Result<VerificationCoverage, Stop> {
        self.spans.iter_mut().for_each(|span| span.rule = Rule::Exact);
        let mut is_unsteady =
            !reach.float_atomics.is_empty() || known.overall().is_some() && stated.is_none();
        let mut has_gaps = false;
        loop {
            let mut differing = self.run_and_compare(replacement, 1.0)?;
            if !differing.is_empty() && (is_unsteady || stated.is_some()) {
                differing.iter().try_for_each(|(index, _)| self.allow(*index, reach, stated, known))?;
                differing = self.differences(1.0)?;
            }
            self.is_clean = differing.iter().all(|(index, _)| self.spans[*index].is_output());
            let Some((index, bytes)) = differing.first().cloned() else { break };
            // The original may differ from itself as much.
            let (mut unsteady, strictness) =
                (Vec::new(), if stated.is_some() { 1.0 } else { MARGIN.recip() });
            for _ in 0..STEADY_LAUNCHES {
                let own = self
                    .run_and_compare(ORIGINAL, strictness)
                    .map_err(|_| Stop::Skipped("the original failed when it was run again"))?;
                unsteady.extend(own.into_iter().map(|(index, _)| self.spans[index].region));
            }
            if differing.iter().any(|(index, _)| !unsteady.contains(&self.spans[*index].region)) {
                let (span, region) = (&self.spans[index], &self.regions[self.spans[index].region]);
                let [start, end] =
                    [bytes.start, bytes.end].map(|offset| span.live.start - region.range.start + offset);
                return Err(Stop::Failed(Invalid::WrongResult(format!(
                    "the output differs from the original's between bytes {start} and {end} of {}",
                    region.name
                ))));
            } else if std::mem::replace(&mut is_unsteady, true) || stated.is_some() {
                has_gaps = true;
                break;
            }
        }
        let near = |span: &Span| {
            if let Rule::Near(float, tolerance) = span.rule { Some((float, tolerance)) } else { None }
        };
        let (is_blind, tolerances) = (
            !self.spans.iter().any(Span::is_output),
            Tolerances::loosest(self.spans.iter().filter_map(near)),
        );
        Ok(VerificationCoverage { is_blind, is_unsteady, has_gaps, tolerances })
    }

    /// Gives an output a tolerance, if it holds floats.
    fn allow(
        &mut self,
        index: usize,
        reach: &Reach,
        stated: Option<Tolerance>,
        known: Tolerances,
    ) -> Result<(), Stop> {
        let (span, mut sample) = (&self.spans[index], Vec::new());
        for (offset, size) in sample_of(span.size()).filter(|_| span.is_output()) {
            sample.extend(self.process.ask(&format!("read {} {size}", span.expected + offset)).ok_or(GONE)?);
        }
        let argument = self.regions[span.region].argument;
        let added = reach.float_atomics.iter().find(|(through, _)| through.is_some() && *through == argument);
        if let Some(float) =
            float_type(&sample, &reach.floats, added.map(|it| it.1)).filter(|_| span.is_output())
        {
            let least = Tolerance::least(float, typical_size(&sample, float));
            let rtol =
                known.each().find(|(other, _)| *other == float).map_or(least.rtol, |(_, known)| known.rtol);
            self.spans[index].rule =
                Rule::Near(float, stated.unwrap_or(least.or_looser(least.times(rtol / least.rtol))));
        }
        Ok(())
    }

    /// Times the original and a replacement in turns, the original first if the pair's number is even. The original takes `ms`.
    pub fn time(&mut self, replacement: u64, pairs: Range<usize>, ms: f64) -> Result<Vec<[Run; 2]>, Stop> {
        let (pairs, mut last, mut is_timed) = (Vec::from_iter(pairs.take(ROUNDS)), None, Vec::new());
        for pair in &pairs {
            let mut order = [ORIGINAL, replacement];
            order.rotate_left(pair % 2);
            for side in order {
                if last.replace(side) != Some(side) && ms < CACHE_SHOWS_MS {
                    self.queue_run(side)?;
                    is_timed.push(false);
                }
                self.queue_run(side)?;
                is_timed.push(true);
            }
        }
        self.is_clean = false;
        let runs = self.finish_within(self.patience * pairs.len().max(1) as u32)?.into_iter().zip(is_timed);
        let runs = Vec::from_iter(runs.filter_map(|(run, is_timed)| is_timed.then_some(run)));
        Ok(pairs
            .iter()
            .zip(runs.as_chunks().0)
            .map(|(pair, &[a, b])| if pair % 2 == 0 { [a, b] } else { [b, a] })
            .collect())
    }

    /// Leaves memory as the original did.
    pub fn give_back(&mut self) -> Result<(), Stop> {
        self.spans.iter_mut().for_each(|span| span.rule = Rule::Exact);
        self.mend(|span| span.expected).and_then(|()| self.finish()).map(drop)
    }

    /// Copies back each span that is not as the original left it.
    fn mend(&mut self, from: fn(&Span) -> u64) -> Result<(), Stop> {
        for (index, _) in self.differences(1.0)? {
            let span = &self.spans[index];
            self.process.queue(format!("copy {} {} {}", span.live.start, from(span), span.size()));
        }
        Ok(())
    }

    fn queue_run(&mut self, replacement: u64) -> Result<(), Stop> {
        if !std::mem::replace(&mut self.is_clean, true) {
            self.mend(|span| span.before)?;
        }
        for span in self.spans.iter().filter(|span| span.is_output()) {
            self.process.queue(format!("copy {} {} {}", span.live.start, span.before, span.size()));
        }
        self.process.queue(format!("run {replacement} {}", self.helpers));
        Ok(())
    }

    fn run_and_compare(
        &mut self,
        replacement: u64,
        strictness: f64,
    ) -> Result<Vec<(usize, Range<u64>)>, Stop> {
        self.queue_run(replacement)?;
        let differing = self.differences(strictness)?;
        self.is_clean = differing.iter().all(|(index, _)| self.spans[*index].is_output());
        Ok(differing)
    }

    /// The spans that are not as expected, with each tolerance times `strictness`, and where.
    fn differences(&mut self, strictness: f64) -> Result<Vec<(usize, Range<u64>)>, Stop> {
        let room = 16 * self.spans.len().max(1);
        self.process.queue(format!("clear {} {room}", self.findings));
        for (span, found) in self.spans.iter().zip((self.findings..).step_by(16)) {
            let rule = if let Rule::Near(float, it) = span.rule {
                Rule::Near(float, it.times(strictness))
            } else {
                span.rule
            };
            let arguments = rule.arguments([span.live.start, span.expected, span.size(), found], false);
            arguments.inspect(|arguments| {
                self.process.queue(format!("helper {} {arguments} compare", self.helpers))
            });
        }
        self.finish()?;
        let found =
            Vec::from_iter(words(&self.process.ask(&format!("read {} {room}", self.findings)).ok_or(GONE)?));
        let all = found.as_chunks().0.iter().zip(&self.spans).enumerate();
        Ok(all.filter_map(|(index, (found, span))| Some((index, difference(*found, span.size())?))).collect())
    }

    /// Waits for all that is queued, and gives the times of the launches among it.
    fn finish(&mut self) -> Result<Vec<Run>, Stop> {
        self.finish_within(self.patience)
    }

    fn finish_within(&mut self, patience: Duration) -> Result<Vec<Run>, Stop> {
        let answer = Vec::from_iter(words(
            &self.process.ask(&format!("finish {}", patience.as_millis())).ok_or(GONE)?,
        ));
        let run = |&[copies, launch]: &[u64; 2]| Run { ms: as_ms(launch), copies_ms: copies as f64 / 1e6 };
        Err(Stop::Failed(match answer.split_first().ok_or(GONE)? {
            (0, times) => return Ok(times.as_chunks().0.iter().map(run).collect()),
            (&NOT_READY, _) => Invalid::Timeout(format!("it did not finish in {}s", patience.as_secs())),
            (status, _) if FAULTS.contains(status) => {
                Invalid::Crash(format!("it ended with CUDA error {status}"))
            }
            (status, _) => Invalid::NoScore(format!("the driver refused it with CUDA error {status}")),
        }))
    }
}

const GONE: Stop = Stop::Skipped("its process ended meanwhile");
