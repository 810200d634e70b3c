//! The memory in a replay server: a copy of it, and putting it back or comparing it after a launch.

use std::ops::Range;

use bytesize::ByteSize;

use super::channel::Channel;
use super::code::{Code, Side};
use super::{MeasureError, Tolerance};
use crate::compile::DeviceModule;
use crate::job::{DataType, Role};
use crate::ptx::{Entry, Float};
use crate::search::Invalid;

/// Copies start at multiples of this, and so do the parts of a block.
pub(super) const ALIGNMENT: u64 = 256;

/// An allocation or a variable.
pub(super) struct Block {
    /// For each [`Side`]. Only a variable has two.
    addresses: [u64; 2],
    size: u64,
    variable: Option<String>,
    /// The pointers to it among the kernel's arguments, each a position and an offset.
    pub arguments: Vec<(usize, usize)>,
    /// Its name, its type and its use, if a job says those.
    pub declared: Option<(String, DataType, Role)>,
    /// The buffer that it follows, if it is only there to catch an overrun.
    pub guards: Option<String>,
}

/// A part of a block that is treated alike.
#[derive(Clone)]
pub(super) struct Span {
    pub block: usize,
    pub bytes: Range<u64>,
    /// A copy of what it held before the launch.
    pub before: u64,
    /// None if the kernel was not seen to write it.
    pub output: Option<Output>,
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    /// A copy of what the program's own kernel leaves. It is `before` if that held the answer already.
    pub expected: u64,
    /// Contents from which the kernel reaches the same result, with a wrong value in every byte that it writes.
    pub poisoned: Option<u64>,
    pub rule: Rule,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    Exact,
    Near(Float, Tolerance),
    /// The baseline does not agree with itself.
    Ignored,
    /// The user says that it does not matter.
    Scratch,
}

/// What is put back before a launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Restore {
    /// What the kernel changes.
    Changes,
    /// Every output, poisoned where it can be.
    Poison,
    Everything,
}

pub(super) struct Memory {
    pub channel: Channel,
    pub blocks: Vec<Block>,
    pub spans: Vec<Span>,
    /// The name, address and size of each `__constant__` variable.
    constants: Vec<(String, u64, u64)>,
    /// Where comparisons leave their results.
    findings: u64,
}

impl Rule {
    /// Those of the helper kernel that compares by it, if anything is compared. Unless the memory `is_declared` to hold
    /// floats, it may hold integers too.
    pub fn arguments(self, [actual, expected, size, found]: [u64; 4], is_declared: bool) -> Option<String> {
        let widest = [8, 4, 2].into_iter().find(|width| (actual | expected | size) % width == 0).unwrap_or(1);
        let ([width, fraction], rtol, atol) = match self {
            Self::Ignored | Self::Scratch => return None,
            Self::Near(float, Tolerance { rtol, atol }) if float.size() <= widest => {
                let fraction = if is_declared || float.size() == 2 { float.fraction_bits() } else { 0 };
                ([float.size(), fraction], rtol, atol)
            }
            _ => ([widest, 0], -1.0, 0.0),
        };
        let [rtol, atol] = [rtol, atol].map(f64::to_bits);
        Some(format!("{actual} {expected} {size} {found} {width} {rtol} {atol} {fraction}"))
    }
}

/// Where memory of this `size` differs, from the two words that the helper kernel left.
pub(super) fn difference([from_end, end]: [u64; 2], size: u64) -> Option<Range<u64>> {
    (end > 0).then(|| size.saturating_sub(from_end)..end)
}

impl Span {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub fn expected(&self) -> u64 {
        self.output.map_or(self.before, |output| output.expected)
    }
}

impl Block {
    fn new(address: u64, size: u64, variable: Option<String>) -> Self {
        Self { addresses: [address; 2], size, variable, arguments: Vec::new(), declared: None, guards: None }
    }

    pub fn range(&self) -> Range<u64> {
        self.addresses[0]..self.addresses[0].saturating_add(self.size)
    }

    pub fn describe(&self) -> String {
        if let Some((name, ..)) = &self.declared {
            return name.clone();
        } else if let Some(name) = &self.guards {
            return format!("the memory after the end of {name}");
        }
        match (&self.variable, self.arguments.first()) {
            (Some(name), _) => format!("the variable {name}"),
            (_, Some((position, _))) => format!("the buffer of argument {position}"),
            _ => format!("a buffer of {} bytes", self.size),
        }
    }
}

impl Memory {
    /// Finds all that the kernel of `entry` can reach, and copies it.
    pub fn copy(mut channel: Channel, module: &DeviceModule, entry: &Entry) -> Result<Self, MeasureError> {
        let listed = channel.ask("memory")?;
        let blocks =
            listed.as_chunks().0.iter().map(|&[address, size]| Block::new(address, size, None)).collect();
        let (spans, constants, findings) = Default::default();
        let mut memory = Self { channel, blocks, spans, constants, findings };
        for variable in &module.variables {
            let name = variable.name.clone();
            match memory.channel.ask(format!("variable 0 {name}"))?[..] {
                [address, size] if variable.is_constant => memory.constants.push((name, address, size)),
                [address, size] => memory.blocks.push(Block::new(address, size, Some(name))),
                _ if entry.names.contains(&name) => {
                    return Err(MeasureError::Unfit(format!("the driver cannot find the variable {name}")));
                }
                _ => {}
            }
        }
        for (position, size) in entry.argument_sizes.iter().enumerate().filter(|(_, size)| **size >= 8) {
            let words = memory.channel.ask(format!("argument {position} {size}"))?;
            for (index, word) in words.into_iter().enumerate() {
                let block = memory.blocks.iter_mut().find(|block| block.range().contains(&word));
                block.into_iter().for_each(|block| block.arguments.push((position, 8 * index)));
            }
        }

        let sizes: Vec<u64> =
            memory.blocks.iter().map(|block| block.size.next_multiple_of(ALIGNMENT)).collect();
        // Two words for each span, and a block has at most three.
        let (total, findings) = (sizes.iter().sum::<u64>(), 48 * sizes.len() as u64 + 16);
        let mut before = memory.allocate(total + findings)?;
        for (block, room) in sizes.into_iter().enumerate() {
            let Block { addresses: [address, _], size, .. } = memory.blocks[block];
            memory.channel.queue(format!("copy {before} {address} {size}"));
            memory.spans.push(Span { block, bytes: 0..size, before, output: None });
            before += room;
        }
        memory.findings = before;
        Ok(memory)
    }

    pub fn allocate(&mut self, size: u64) -> Result<u64, MeasureError> {
        let reply = self.channel.ask(format!("allocate {}", size.next_multiple_of(ALIGNMENT)))?;
        let Some(&address) = reply.first() else {
            let why = format!("the GPU has no room for a copy of {} of the program's memory", ByteSize(size));
            return Err(MeasureError::Unfit(why));
        };
        Ok(address)
    }

    /// Loads a candidate, and gives its variables the values of the program's own.
    pub fn load(&mut self, code: Code<'_>) -> Result<(), MeasureError> {
        self.channel.load(Side::Candidate, code)?;
        let channel = &mut self.channel;
        let mut carry = |name: &str, from: u64, size: u64| match channel.ask(format!("variable 1 {name}"))?[..]
        {
            [to, room] if room == size => {
                channel.queue(format!("copy {to} {from} {size}"));
                Ok(to)
            }
            [] => Ok(from),
            _ => Err(MeasureError::Refused(format!("the variable {name} has another size"))),
        };
        for (name, address, size) in &self.constants {
            carry(name, *address, *size)?;
        }
        for (index, block) in self.blocks.iter_mut().enumerate() {
            let Some(name) = &block.variable else { continue };
            let before = self.spans.iter().find(|span| span.block == index).map_or(0, |span| span.before);
            let copy = carry(name, before, block.size)?;
            // An argument goes on pointing at the program's own.
            let is_apart = copy != before && block.arguments.is_empty();
            block.addresses[1] = if is_apart { copy } else { block.addresses[0] };
        }
        Ok(())
    }

    /// Where the kernel of `side` finds a span.
    pub fn live(&self, span: &Span, side: Side) -> u64 {
        self.blocks[span.block].addresses[side as usize] + span.bytes.start
    }

    pub fn restore(&mut self, side: Side, what: Restore) {
        for span in &self.spans {
            let from = match (what, span.output) {
                (Restore::Poison, Some(Output { poisoned: Some(poisoned), .. })) => poisoned,
                _ if what == Restore::Everything || span.expected() != span.before => span.before,
                _ => continue,
            };
            self.channel.queue(format!("copy {} {from} {}", self.live(span, side), span.size()));
        }
    }

    /// Where each pair of addresses differs, over its size and by its rule.
    pub fn compare(
        &mut self,
        pairs: &[(u64, u64, u64, Rule)],
    ) -> Result<Vec<Option<Range<u64>>>, MeasureError> {
        let room = 16 * pairs.len().max(1);
        // Only a job says for certain that a buffer holds no integers.
        let is_declared = self.blocks.iter().any(|block| block.declared.is_some());
        self.channel.queue(format!("clear {} {room}", self.findings));
        for (&(actual, expected, size, rule), found) in pairs.iter().zip((self.findings..).step_by(16)) {
            self.channel.queue(match rule.arguments([actual, expected, size, found], is_declared) {
                Some(arguments) => format!("helper {arguments} compare"),
                None => continue,
            });
        }
        let found = self.channel.ask(format!("read {} {room}", self.findings))?;
        Ok(found.as_chunks().0.iter().zip(pairs).map(|(found, pair)| difference(*found, pair.2)).collect())
    }

    /// The spans that are not as the program's own kernel leaves them, and where. Only outputs count, unless `all`.
    pub fn differences(&mut self, side: Side, all: bool) -> Result<Vec<(usize, Range<u64>)>, MeasureError> {
        let spans = || self.spans.iter().enumerate().filter(|(_, span)| all || span.output.is_some());
        let pair = |span: &Span| {
            let rule = span.output.map_or(Rule::Exact, |output| output.rule);
            (self.live(span, side), span.expected(), span.size(), rule)
        };
        let (indices, pairs): (Vec<usize>, Vec<_>) = spans().map(|(index, span)| (index, pair(span))).unzip();
        let findings = indices.into_iter().zip(self.compare(&pairs)?);
        Ok(findings.filter_map(|(index, found)| Some((index, found?))).collect())
    }

    /// Fails at the first of the [`differences`](Self::differences).
    pub fn check(&mut self, side: Side, all: bool) -> Result<(), MeasureError> {
        let Some((index, found)) = self.differences(side, all)?.into_iter().next() else { return Ok(()) };
        let span = &self.spans[index];
        let [start, end] = [found.start, found.end].map(|offset| offset.saturating_add(span.bytes.start));
        let block = &self.blocks[span.block];
        let place = match &block.declared {
            Some((name, kind, _)) => {
                format!("between {name}[{}] and {name}[{}]", start / kind.size(), (end - 1) / kind.size())
            }
            None => format!("between bytes {start} and {end} of {}", block.describe()),
        };
        Err(MeasureError::Failed(Invalid::WrongResult(match span.output {
            Some(_) if block.declared.is_some() => format!("the output is not the one expected, {place}"),
            Some(_) => format!("the output differs from the baseline's {place}"),
            None => format!("memory that the baseline leaves as it is has changed, {place}"),
        })))
    }

    /// Fills the cache with a buffer of zeros. Writing that would leave the kernel dirty lines to write back.
    pub fn flush_with(&mut self, address: u64, size: u64) {
        let half = size / 2 / ALIGNMENT * ALIGNMENT;
        let (middle, findings) = (address + half, self.findings);
        self.channel.queue(format!("helper {address} {middle} {half} {findings} 8 0 0 compare"));
    }

    /// Queues one launch from restored memory.
    pub fn launch(&mut self, side: Side, from: Restore) {
        self.restore(side, from);
        self.channel.queue(format!("launch {}", side as usize));
    }
}
