//! Setting up a captured launch in the replay server, with its memory at the addresses that it had.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::channel::Channel;
use super::code::{Code, Side};
use super::{MeasureError, ReplayServer};
use crate::capture::{Buffer, SavedLaunch};
use crate::ptx::Entry;

/// The driver reserves a range at a wanted address only on these bounds, and maps memory on these.
const RESERVED_ON: u64 = 32 << 20;
const MAPPED_ON: u64 = 2 << 20;
/// A server's own libraries lie at random, and now and then where the memory has to go.
const MOST_STARTS: usize = 5;
/// A launch has hung after so many seconds, and so many times what it took in the program.
const SHORTEST_WAIT: f64 = 5.0;
const SLOWEST: f64 = 100.0;

pub(crate) struct CapturedLaunch {
    pub server: ReplayServer,
    pub folder: PathBuf,
    pub launch: SavedLaunch,
    /// Whether the zeros in its buffers become random floats, so that a kernel that has nothing to do there does something.
    pub fills_zeros: bool,
}

impl CapturedLaunch {
    /// The ranges on such `bounds` that hold the buffers, and whether each is the host's.
    fn covering(&self, bounds: u64) -> Vec<(Range<u64>, bool)> {
        let mut ranges: Vec<(Range<u64>, bool)> = Vec::new();
        for &Buffer { address, size, is_host, .. } in &self.launch.buffers {
            let range = address / bounds * bounds..(address + size).next_multiple_of(bounds);
            let is_host = is_host && bounds == MAPPED_ON;
            match ranges.last_mut() {
                Some((last, kind))
                    if last.end > range.start || (last.end, *kind) == (range.start, is_host) =>
                {
                    last.end = range.end;
                }
                _ => ranges.push((range, is_host)),
            }
        }
        ranges
    }

    /// How long its first launches may take. One that waits for the host or for another GPU never ends here.
    pub(super) fn patience(&self) -> Duration {
        let by_its_time =
            |ms: f64| Duration::try_from_secs_f64((SHORTEST_WAIT + SLOWEST * ms / 1e3).ceil()).ok();
        self.launch.ms.and_then(by_its_time).unwrap_or(Duration::MAX).min(self.server.timeout)
    }

    /// Starts a server that holds the addresses.
    fn reserve(&self) -> Result<Channel, MeasureError> {
        let ranges = self.covering(RESERVED_ON).into_iter().map(|(it, _)| [it.start, it.end - it.start]);
        let ranges = Vec::from_iter(ranges);
        let start = || {
            let mut channel = self.server.start(&ranges)?;
            channel.ask(format!("start from {}", self.server.helpers().display())).map(|_| channel)
        };
        let is_taken = |started: &Result<_, _>| matches!(started, Err(MeasureError::Unfit(_)));
        (1..MOST_STARTS).map(|_| start()).find(|started| !is_taken(started)).unwrap_or_else(start)
    }

    /// Starts a server, loads the baseline, and puts all that it reads as it was just before the launch.
    pub(super) fn start(&self, own: Code<'_>, entry: &Entry) -> Result<Channel, MeasureError> {
        let mut channel = self.reserve()?;
        let SavedLaunch { buffers, variables, arguments, function_attributes, launch_attributes, .. } =
            &self.launch;
        let upload = |address, size, file| {
            format!("upload {address} 0 {size} from {}", self.folder.join(file).display())
        };
        channel.queue(format!("cache {} {}", self.launch.cache_config, self.launch.persisting_l2));
        channel.load(Side::Own, own)?;
        for (mapped, is_host) in self.covering(MAPPED_ON) {
            channel.queue(format!(
                "map {} {} {}",
                mapped.start,
                mapped.end - mapped.start,
                u8::from(is_host)
            ));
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
        for buffer in
            buffers.iter().filter(|it| self.fills_zeros && !entry.floats.is_empty() && it.address % 4 == 0)
        {
            channel.queue(format!("helper {} {} fill_zeros", buffer.address, buffer.size / 4));
        }
        for variable in variables {
            match channel.ask(format!("variable 0 {}", variable.name))?[..] {
                [address, size] if size == variable.size => {
                    channel.queue(upload(address, size, &variable.file))
                }
                // A build may leave out one that its kernels do not use.
                [] => {}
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
        channel.ask("times").map(|_| channel)
    }
}
