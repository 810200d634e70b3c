//! Learning from the program's own kernel what a launch writes, and what counts as the same result.

use std::ops::Range;

use super::code::Side;
use super::memory::{ALIGNMENT, Memory, Output, Restore, Rule, Span};
use super::tolerance::{Tolerances, float_type, sample_of, typical_size};
use super::{MeasureError, Tolerance};
use crate::ptx::{Entry, Float};

/// The baseline must agree with itself in this many launches in a row.
pub(super) const STEADY_LAUNCHES: usize = 3;
/// A tolerance that is derived is this many times what the baseline needs, and grows in such steps.
pub(super) const MARGIN: f64 = 4.0;
const MOST_POISONINGS: usize = 16;

/// How far a comparison at one launch can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct VerificationCoverage {
    /// A kernel that wrote nothing would pass: memory holds the answer already, and cannot be poisoned.
    pub is_blind: bool,
    /// The baseline differs from itself, or may.
    pub is_unsteady: bool,
    /// It does so by more than the tolerance, so some output is not compared.
    pub has_gaps: bool,
    pub tolerances: Tolerances,
}

impl VerificationCoverage {
    /// What it is worth together with that of another launch.
    pub fn with(self, other: Self) -> Self {
        Self {
            is_blind: self.is_blind && other.is_blind,
            is_unsteady: self.is_unsteady || other.is_unsteady,
            has_gaps: self.has_gaps || other.has_gaps,
            tolerances: Tolerances::loosest(self.tolerances.each().chain(other.tolerances.each())),
        }
    }

    pub fn vouches(&self) -> bool {
        !self.is_blind && !self.has_gaps
    }
}

impl Memory {
    /// Marks the parts of memory that the kernel changes, and keeps what it leaves there.
    pub(super) fn learn_outputs(&mut self) -> Result<(), MeasureError> {
        let mut changes = || {
            self.launch(Side::Own, Restore::Everything);
            self.differences(Side::Own, true)
        };
        let (once, again) = (changes()?, changes()?);
        for (index, whole) in std::mem::take(&mut self.spans).into_iter().enumerate() {
            let changed = |found: &[(usize, Range<u64>)]| {
                let (_, bytes) = found.iter().find(|(span, _)| *span == index)?;
                let end = bytes.end.next_multiple_of(ALIGNMENT).min(whole.size());
                Some(bytes.start / ALIGNMENT * ALIGNMENT..end)
            };
            let (once, again) = (changed(&once), changed(&again));
            // A kernel that changes other bytes each time may write anywhere in the block.
            let written = if once == again { once.unwrap_or(0..0) } else { whole.bytes.clone() };
            let parts =
                [(0..written.start, false), (written.clone(), true), (written.end..whole.size(), false)];
            for (bytes, is_output) in parts.into_iter().filter(|(bytes, _)| !bytes.is_empty()) {
                let mut span = Span { before: whole.before + bytes.start, bytes, ..whole.clone() };
                if is_output {
                    span.output = Some(self.keep_output(&span, Rule::Exact)?);
                }
                self.spans.push(span);
            }
        }
        Ok(())
    }

    /// Copies what the program's own kernel has just left in a span.
    pub(super) fn keep_output(&mut self, span: &Span, rule: Rule) -> Result<Output, MeasureError> {
        let expected = self.allocate(span.size())?;
        self.channel.queue(format!("copy {expected} {} {}", self.live(span, Side::Own), span.size()));
        Ok(Output { expected, poisoned: None, rule })
    }

    /// Loosens the rule of each output in which the baseline differs from itself, to the `stated` tolerance or else to
    /// one that is derived. Says whether there was such an output.
    pub(super) fn learn_unsteadiness(
        &mut self,
        stated: Option<Tolerance>,
        entry: &Entry,
    ) -> Result<bool, MeasureError> {
        let (mut steady, mut is_unsteady) = (0, false);
        let margin = if stated.is_some() { 1.0 } else { MARGIN };
        while steady < STEADY_LAUNCHES {
            self.launch(Side::Own, Restore::Changes);
            self.scale_tolerances(margin.recip());
            let differences = self.differences(Side::Own, false)?;
            self.scale_tolerances(margin);
            steady += 1;
            for (index, _) in differences {
                (steady, is_unsteady) = (0, true);
                if !self.allow(index, stated, entry)? {
                    let Some(output) = &mut self.spans[index].output else { continue };
                    output.rule = match output.rule {
                        Rule::Near(float, tolerance)
                            if stated.is_none() && tolerance.times(MARGIN).suits(float) =>
                        {
                            Rule::Near(float, tolerance.times(MARGIN))
                        }
                        _ => Rule::Ignored,
                    };
                }
            }
        }
        Ok(is_unsteady)
    }

    fn scale_tolerances(&mut self, factor: f64) {
        for output in self.spans.iter_mut().filter_map(|span| span.output.as_mut()) {
            if let Rule::Near(_, tolerance) = &mut output.rule {
                *tolerance = tolerance.times(factor);
            }
        }
    }

    /// Gives an output that is compared exactly the `stated` tolerance, or else the least for its type, if it holds floats.
    pub(super) fn allow(
        &mut self,
        index: usize,
        stated: Option<Tolerance>,
        entry: &Entry,
    ) -> Result<bool, MeasureError> {
        let span = self.spans[index].clone();
        let Some(output) = span.output.filter(|output| output.rule == Rule::Exact) else { return Ok(false) };
        let (sample, block) = (self.sample(&span)?, &self.blocks[span.block]);
        let is_added_to = |float: &Float| {
            block.arguments.iter().any(|it| entry.float_atomics.contains(&(Some(*it), *float)))
        };
        let float = match block.declared {
            Some((_, kind, _)) => {
                Float::ALL.into_iter().find(|float| float.fraction_bits() == kind.fraction_bits())
            }
            None => float_type(&sample, &entry.floats, Float::ALL.into_iter().find(is_added_to)),
        };
        let Some(float) = float else { return Ok(false) };
        let tolerance = stated.unwrap_or_else(|| Tolerance::least(float, typical_size(&sample, float)));
        self.spans[index].output = Some(Output { rule: Rule::Near(float, tolerance), ..output });
        Ok(true)
    }

    /// Some of what the kernel leaves in a span, from all over it.
    fn sample(&mut self, span: &Span) -> Result<Vec<u8>, MeasureError> {
        let mut sample = Vec::new();
        for (offset, size) in sample_of(span.size()) {
            let start = span.expected() + offset;
            let words = self.channel.ask(format!("read {start} {}", size.next_multiple_of(8)))?;
            sample.extend(words.into_iter().flat_map(u64::to_ne_bytes).take(size as usize));
        }
        Ok(sample)
    }

    /// The spans that the kernel may write without reading, the likeliest first. Poison in an
    /// input could make it crash or hang, so what the PTX shows to be one is left alone.
    pub(super) fn worth_poisoning(&self, entry: &Entry) -> Vec<usize> {
        let rank = |span: &Span| {
            let block = &self.blocks[span.block];
            let is_among =
                |pointers: &[_]| block.arguments.iter().any(|argument| pointers.contains(argument));
            match span.output {
                Some(output) if output.rule != Rule::Exact => None,
                _ if block.guards.is_some() => None,
                output if block.declared.is_some() => {
                    (output.is_some() || is_among(&entry.stores)).then_some(0)
                }
                _ if is_among(&entry.stores) => Some(0),
                _ if is_among(&entry.loads) || !entry.stores_elsewhere => None,
                _ => Some(1 + usize::from(block.arguments.is_empty())),
            }
        };
        let mut ranked: Vec<_> =
            self.spans.iter().enumerate().filter_map(|(index, span)| Some((rank(span)?, index))).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, index)| index).take(MOST_POISONINGS).collect()
    }

    /// Finds the bytes of a span that the kernel writes whatever they held, and spoils those for
    /// every later check. It does nothing if the kernel then gives another result.
    pub(super) fn try_poison(&mut self, index: usize) -> Result<(), MeasureError> {
        let span = self.spans[index].clone();
        let (live, before, expected, size) =
            (self.live(&span, Side::Own), span.before, span.expected(), span.size());
        let poisoned = match self.allocate(size) {
            Err(MeasureError::Unfit(_)) => return Ok(()),
            room => room?,
        };
        self.restore(Side::Own, Restore::Everything);
        self.channel.queue(format!("helper {live} {expected} {expected} {expected} {size} poison"));
        self.channel.queue("launch 0".into());
        self.channel.queue(format!("helper {poisoned} {live} {expected} {before} {size} poison"));
        let is_written = self.compare(&[(poisoned, before, size, Rule::Exact)])?.iter().any(Option::is_some);

        self.restore(Side::Own, Restore::Everything);
        if is_written {
            self.spans[index].output = Some(Output { expected, poisoned: Some(poisoned), rule: Rule::Exact });
            self.launch(Side::Own, Restore::Poison);
            if self.differences(Side::Own, true)?.is_empty() {
                return Ok(());
            }
            self.spans[index] = span;
        }
        self.channel.queue(format!("free {poisoned}"));
        Ok(())
    }

    pub(super) fn checked(&self, is_unsteady: bool) -> VerificationCoverage {
        let rules = || self.spans.iter().filter_map(|span| Some(span.output?.rule));
        VerificationCoverage {
            is_blind: rules().all(|rule| rule == Rule::Scratch),
            is_unsteady,
            has_gaps: rules().any(|rule| rule == Rule::Ignored),
            tolerances: Tolerances::loosest(
                rules().filter_map(
                    |rule| if let Rule::Near(float, it) = rule { Some((float, it)) } else { None },
                ),
            ),
        }
    }
}
