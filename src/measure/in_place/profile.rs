//! One run of a program with each of its launches timed.

use std::process::Stdio;

use super::channel::{Channel, ProbeMessage};
use super::{MeasureError, ProbedProgram};
use crate::capture::Launch;
use crate::compile::DeviceModule;
use crate::sys::process::Output;

pub(crate) struct Profile {
    /// The mangled name and the module of each kernel, by its number.
    kernels: Vec<(String, u64)>,
    pub launches: Vec<Launch>,
    pub output: Output,
}

impl Profile {
    pub fn take(target: &ProbedProgram) -> Result<Self, MeasureError> {
        let mut channel = Channel::start(target, Stdio::piped())?;
        let limits = channel.release("profile", target.timeout);
        let (mut kernels, mut launches) = (vec![(String::new(), 0)], Vec::new());
        loop {
            match channel.news(&limits)? {
                ProbeMessage::Kernel { name, module } => kernels.push((name, module)),
                ProbeMessage::Launched(launch) if launch.kernel < kernels.len() => {
                    launches.push(Launch { order: launches.len(), ..launch })
                }
                ProbeMessage::Ended(output) => return Ok(Self { kernels, launches, output }),
                _ => return Err(MeasureError::Unfit("the probe reported a launch that cannot be".into())),
            }
        }
    }

    pub fn total_ms(&self) -> f64 {
        self.launches.iter().map(|launch| launch.ms).sum()
    }

    /// Keeps the lesser time of each launch that both runs made, which sets disturbances aside.
    pub fn steady_with(&mut self, other: &Self) {
        let pairs = self.launches.iter_mut().zip(&other.launches);
        for (ours, theirs) in pairs.filter(|(ours, theirs)| ours.is_same_as(theirs)) {
            ours.ms = ours.ms.min(theirs.ms);
        }
    }

    /// For each kernel's number, its mangled name and the one of `modules` that holds it, if any does.
    ///
    /// Two sources may each have a static kernel of one name. Modules register in the order of the link.
    pub fn owners<'a>(&'a self, modules: &'a [DeviceModule]) -> Vec<(&'a str, Option<&'a DeviceModule>)> {
        let (mut unclaimed, mut owners): (Vec<&DeviceModule>, _) = (modules.iter().collect(), Vec::new());
        for together in self.kernels.chunk_by(|a, b| a.1 == b.1) {
            let holds_one =
                |module: &&DeviceModule| together.iter().any(|(name, _)| module.kernels.contains_key(name));
            let owner = unclaimed.iter().position(holds_one).map(|place| unclaimed.remove(place));
            for (name, _) in together {
                owners.push((&**name, owner.filter(|owner| owner.kernels.contains_key(name))));
            }
        }
        owners
    }
}
