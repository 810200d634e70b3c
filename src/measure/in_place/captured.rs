//! Setting up a captured launch in the replay server, with its memory at the addresses that it had.

use std::ops::Range;
use std::path::PathBuf;
use std::process::Stdio;

use super::channel::Channel;
use super::code::{Code, Side};
use super::{MeasureError, ProbedProgram, ReplayServer};
use crate::capture::{Buffer, SavedLaunch};

/// The driver reserves a range at a wanted address only on these bounds, and maps memory on these.
const RESERVED_ON: u64 = 32 << 20;
const MAPPED_ON: u64 = 2 << 20;
/// A server's own libraries lie at random, and now and then where the memory has to go.
const MOST_STARTS: usize = 5;

pub(crate) struct CapturedLaunch {
    pub server: ReplayServer,
    pub folder: PathBuf,
    pub launch: SavedLaunch,
}

impl CapturedLaunch {
    /// The ranges on such `bounds` that hold the buffers.
    fn covering(&self, bounds: u64) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for Buffer { address, size, .. } in &self.launch.buffers {
            let range = address / bounds * bounds..(address + size).next_multiple_of(bounds);
            match ranges.last_mut() {
                Some(last) if last.end >= range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        ranges
    }

    /// Starts a server that holds the addresses.
    pub(super) fn start(&self) -> Result<Channel, MeasureError> {
        let bounds =
            self.covering(RESERVED_ON).into_iter().flat_map(|range| [range.start, range.end - range.start]);
        let arguments = bounds.map(|number| number.to_string()).collect();
        let target = ProbedProgram { arguments, ..self.server.target.clone() };
        let start = || {
            let mut channel = Channel::start(&target, Stdio::null())?;
            channel.ask(format!("start from {}", target.helpers.display())).map(|_| channel)
        };
        let is_taken = |started: &Result<_, _>| matches!(started, Err(MeasureError::Unfit(_)));
        (1..MOST_STARTS).map(|_| start()).find(|started| !is_taken(started)).unwrap_or_else(start)
    }

    /// Loads the baseline, and puts all that it reads as it was just before the launch.
    pub(super) fn set_up(&self, mut channel: Channel, own: Code<'_>) -> Result<Channel, MeasureError> {
        let SavedLaunch { buffers, variables, arguments, function_attributes, launch_attributes, .. } =
            &self.launch;
        let upload = |address, size, file| {
            format!("upload {address} 0 {size} from {}", self.folder.join(file).display())
        };
        channel.load(Side::Own, own)?;
        for mapped in self.covering(MAPPED_ON) {
            channel.queue(format!("map {} {}", mapped.start, mapped.end - mapped.start));
            // What lies between the buffers is watched too, so that a write there is seen.
            let inside = buffers.iter().filter(|buffer| mapped.contains(&buffer.address));
            let inner_bounds = inside.flat_map(|buffer| [buffer.address, buffer.address + buffer.size]);
            let bounds: Vec<u64> =
                [mapped.start].into_iter().chain(inner_bounds).chain([mapped.end]).collect();
            for pair in bounds.windows(2).filter(|pair| pair[0] < pair[1]) {
                channel.queue(format!("buffer {} {}", pair[0], pair[1] - pair[0]));
            }
        }
        buffers.iter().for_each(|it| channel.queue(upload(it.address, it.size, &it.file)));
        for variable in variables {
            match channel.ask(format!("variable 0 {}", variable.name))?[..] {
                [address, size] if size == variable.size => {
                    channel.queue(upload(address, size, &variable.file))
                }
                _ => {
                    return Err(MeasureError::Unfit(format!(
                        "its code has no such variable as {}",
                        variable.name
                    )));
                }
            }
        }
        arguments.iter().for_each(|bytes| channel.queue(format!("pass-bytes x{}", hex::encode(&bytes.0))));
        launch_attributes
            .iter()
            .for_each(|bytes| channel.queue(format!("launch-attribute x{}", hex::encode(&bytes.0))));
        for (number, value) in function_attributes {
            channel.queue(format!("function-attribute {number} {}", value.cast_unsigned()));
        }
        Ok(channel)
    }
}
