//! Setting up a kernel that has no program, in a server of our own, from what its job declares.

use std::sync::Arc;

use bytesize::ByteSize;

use super::channel::Channel;
use super::code::{Code, Side};
use super::memory::{ALIGNMENT, Block, Memory, Restore, Rule};
use super::{MeasureError, ReplayServer};
use crate::compile::{Builder, DeviceModule};
use crate::error::Error;
use crate::job::{Array, Datum, Fill, Plan, Role};
use crate::ptx::Entry;
use crate::search::Invalid;
use crate::target::Arch;
use crate::text::{count, list};

/// Each buffer is followed by so many bytes of this value, which no launch may change.
const GUARD_BYTES: u64 = 1024;
const GUARD: u8 = 0xa5;

pub(crate) struct JobLaunch {
    pub(super) plan: Arc<Plan>,
    pub(super) server: ReplayServer,
    pub(super) waiting: Option<Channel>,
}

impl JobLaunch {
    /// Starts a server, and meanwhile builds the kernels that it needs.
    pub fn start(
        plan: &Arc<Plan>,
        server: ReplayServer,
        builder: &Builder,
        arch: Arch,
    ) -> Result<Self, MeasureError> {
        let waiting = Some(server.start(&[])?);
        server.build_helpers(builder, arch)?;
        Ok(Self { plan: Arc::clone(plan), server, waiting })
    }

    /// Loads the baseline, fills its arguments, and learns what it leaves in its outputs.
    pub(super) fn set_up(
        &self,
        mut channel: Channel,
        own: Code<'_>,
        module: &DeviceModule,
        entry: &Entry,
    ) -> Result<Memory, MeasureError> {
        let plan = &self.plan;
        check_arguments(plan, entry)?;
        channel.queue(format!("start from {}", self.server.helpers().display()));
        channel.load(Side::Own, own)?;
        let (mut addresses, mut variables) = (Vec::new(), Vec::new());
        for (seed, datum) in plan.data.iter().enumerate() {
            let (name, bytes) = (&datum.name, datum.bytes());
            let address = match (&datum.fill, datum.is_symbol, datum.is_buffer) {
                (_, true, _) => {
                    let variable = module.variable(name)?;
                    variables.push(variable.clone());
                    match channel.ask(format!("variable 0 {}", variable.name))?[..] {
                        [address, size] if size >= bytes => address,
                        _ => return Err(fault(format!("the variable {name} has no room for {bytes} bytes"))),
                    }
                }
                (Fill::Constant(bits), _, false) => {
                    channel.queue(format!("pass {bits}"));
                    continue;
                }
                _ => {
                    let room = (bytes + GUARD_BYTES).next_multiple_of(ALIGNMENT);
                    let Some(&address) = channel.ask(format!("allocate {room}"))?.first() else {
                        let size = ByteSize(bytes);
                        return Err(fault(format!("the GPU has no room for the {size} of {name}")));
                    };
                    let (end, guard_bytes) = (address + bytes, room - bytes);
                    channel.queue(format!("buffer {address} {bytes}"));
                    channel.queue(format!("buffer {end} {guard_bytes}"));
                    channel.queue(format!("helper {end} {guard_bytes} 1 0 {GUARD} {GUARD} 0 fill_evenly"));
                    channel.queue(format!("pass {address}"));
                    address
                }
            };
            let helper = format!("helper {address} {} {}", datum.count, datum.kind.size());
            let fraction = datum.kind.fraction_bits();
            channel.queue(match &datum.fill {
                Fill::Constant(bits) => format!("{helper} 0 {bits} {bits} 0 fill_evenly"),
                Fill::Random([low, high]) => format!("{helper} {fraction} {low} {high} {seed} fill_evenly"),
                Fill::File(array) => upload(address, datum, array),
            });
            addresses.push((address, datum));
        }

        // A variable that the job does not name stays each candidate's own, since its size may be tuned.
        let mut memory = Memory::copy(channel, &DeviceModule { variables, ..module.clone() }, entry)?;
        for (address, datum) in addresses {
            if let Some(block) = memory.blocks.iter_mut().find(|block| block.range().start == address) {
                block.declared = Some((datum.name.clone(), datum.kind, datum.role));
            } else if datum.role != Role::Input {
                return Err(fault(format!("{} is a __constant__, which a kernel cannot write", datum.name)));
            }
        }
        let end_of = |block: &Block| Some((block.range().end, block.declared.clone()?.0));
        let ends: Vec<_> = memory.blocks.iter().filter_map(end_of).collect();
        for guard in memory.blocks.iter_mut().filter(|block| block.declared.is_none()) {
            let buffer = ends.iter().find(|(end, _)| *end == guard.range().start);
            guard.guards = buffer.map(|(_, name)| name.clone());
        }
        memory.learn_declared_outputs(plan.job.undeclared)?;
        Ok(memory)
    }

    /// Checks that a kernel that wrote nothing would fail, and puts each reference in the place of the baseline's answer.
    pub(super) fn settle(&self, memory: &mut Memory) -> Result<(), MeasureError> {
        for datum in self.plan.data.iter().filter(|datum| datum.role == Role::Output) {
            let is_its = |block: usize| {
                memory.blocks[block].declared.as_ref().is_some_and(|(name, ..)| *name == datum.name)
            };
            let Some(span) = memory.spans.iter().find(|span| is_its(span.block)).cloned() else { continue };
            let is_changed =
                memory.compare(&[(span.before, span.expected(), span.size(), Rule::Exact)])?[0].is_some();
            if !is_changed && span.output.is_some_and(|output| output.poisoned.is_none()) {
                let error = Error::input(format!(
                    "the baseline leaves the output {} as it was, so nothing can be checked by it",
                    datum.name
                ));
                return Err(error.note("see that the sizes and the order of the arguments are right, and the inputs not all zeros").into());
            }
            if let Some(reference) = &datum.reference {
                memory.channel.queue(upload(span.expected(), datum, reference));
            }
        }
        memory.launch(Side::Own, Restore::Everything);
        match memory.check(Side::Own, false) {
            Err(MeasureError::Failed(Invalid::WrongResult(how))) if self.plan.has_references() => {
                let error = Error::input("the baseline does not give the reference").note(how);
                Err(error.note(r#"if rounding explains that, allow for it with "rtol" and "atol""#).into())
            }
            checked => checked,
        }
    }
}

/// For when the job itself is wrong.
fn fault(text: String) -> MeasureError {
    Error::input(text).into()
}

fn upload(address: u64, datum: &Datum, array: &Array) -> String {
    format!("upload {address} {} {} from {}", array.offset, datum.bytes(), array.path.display())
}

/// A kernel reads as many arguments as it has, whatever it is given.
fn check_arguments(plan: &Plan, entry: &Entry) -> Result<(), Error> {
    let given: Vec<&Datum> = plan.data.iter().filter(|datum| !datum.is_symbol).collect();
    let kernel = &plan.job.kernel;
    if given.len() != entry.argument_sizes.len() {
        let (takes, gives) = (count(entry.argument_sizes.len(), "argument"), given.len());
        let error = Error::input(format!("the kernel {kernel} takes {takes}, and the job gives {gives}"));
        return Err(error.note(list(given.iter().map(|datum| &datum.name))));
    }
    for ((datum, &size), &is_float) in given.iter().zip(&entry.argument_sizes).zip(&entry.float_arguments) {
        let (ours, what) = match datum.is_buffer {
            true => (8, "a pointer".into()),
            false => (datum.kind.size(), format!("of the type {}", datum.kind)),
        };
        let is_misread =
            is_float.is_some_and(|is_float| is_float != (!datum.is_buffer && datum.kind.fraction_bits() > 0));
        if ours != size as u64 || is_misread {
            let kind = is_float
                .map_or("", |is_float| if is_float { "a float of " } else { "an integer or a pointer of " });
            let (name, takes) = (&datum.name, format!("{kind}{}", count(size, "byte")));
            let text = format!("the argument {name} is {what}, where the kernel {kernel} takes {takes}");
            return Err(Error::input(text));
        }
    }
    Ok(())
}

impl Memory {
    /// Keeps what the baseline leaves in each buffer that it may write, and checks that it writes no other. An input that it
    /// writes takes the role of the `undeclared`, if they have one.
    fn learn_declared_outputs(&mut self, undeclared: Option<Role>) -> Result<(), MeasureError> {
        self.launch(Side::Own, Restore::Everything);
        self.channel.ask("times")?;
        if let Some(undeclared) = undeclared {
            for (index, _) in self.differences(Side::Own, true)? {
                if let Some((_, _, role @ Role::Input)) = &mut self.blocks[self.spans[index].block].declared {
                    *role = undeclared;
                }
            }
        }
        for index in 0..self.spans.len() {
            let span = self.spans[index].clone();
            let rule = match self.blocks[span.block].declared {
                Some((_, _, Role::Output)) => Rule::Exact,
                Some((_, _, Role::Scratch)) => Rule::Scratch,
                _ => continue,
            };
            self.spans[index].output = Some(self.keep_output(&span, rule)?);
        }
        let Some((index, _)) = self.differences(Side::Own, true)?.into_iter().next() else { return Ok(()) };
        let block = &self.blocks[self.spans[index].block];
        let advice = match block.guards {
            Some(_) => "its count is too small, or the kernel runs over",
            None => r#"that is an input; mark it as an "output" to have it compared, or as "scratch""#,
        };
        Err(Error::input(format!("the baseline writes to {}", block.describe())).note(advice).into())
    }
}
