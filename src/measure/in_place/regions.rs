//! The memory that a launch of the user's program may write, and room for copies of it.

use std::collections::HashMap;
use std::ops::Range;

use super::changed::Reach;
use super::held_launch::{Region, Stop, room_for};
use crate::capture::{Kind, PendingLaunch, Process, number, words};

/// More of the host's memory than this is not watched.
const MOST_PINNED_BYTES: u64 = 64 << 20;
/// Room that is larger is given back after each launch, since the program may come to need it.
const MOST_KEPT_BYTES: u64 = 2 << 30;
pub(super) const TALKS: Stop = Stop::Skipped("it can reach the host's memory or another GPU's");

pub(super) struct Reached {
    pub regions: Vec<Region>,
    /// The pinned and managed memory that it may follow a pointer to. That cannot be put back, since the host may be writing it.
    pinned: Vec<Range<u64>>,
}

impl Reached {
    /// `variables` are where those of the `reach` are in this process.
    pub fn by(
        process: &mut Process<'_>,
        launch: &PendingLaunch,
        reach: &Reach,
        variables: &[Region],
    ) -> Result<Self, Stop> {
        let arguments = process
            .arguments(launch, &reach.argument_sizes)
            .ok_or(Stop::Skipped("its arguments cannot be read"))?;
        let (mut regions, mut pinned) = (variables.to_vec(), Vec::new());
        let has = |regions: &[Region], address| regions.iter().any(|region| region.range.contains(&address));
        for (position, word) in arguments
            .iter()
            .enumerate()
            .flat_map(|(position, bytes)| words(bytes).map(move |word| (position, word)))
        {
            let Some((range, kind)) =
                (!has(&regions, word)).then(|| process.allocation_around(word)).flatten()
            else {
                continue;
            };
            if kind == Kind::Pinned || process.is_on_other_gpu(word) {
                return Err(TALKS);
            }
            regions.retain(|inner| !range.contains(&inner.range.start));
            regions.push(Region {
                range,
                name: format!("the buffer of argument {position}"),
                argument: Some(position),
            });
        }
        let direct = regions.len();
        for (range, kind) in Vec::from_iter(process.allocations.all().filter(|_| reach.follows_pointers)) {
            if has(&regions[..direct], range.start) {
                continue;
            } else if matches!(kind, Kind::Pinned | Kind::Managed) {
                pinned.push(range);
            } else if !process.is_on_other_gpu(range.start) {
                regions.push(Region {
                    name: format!("a buffer of {} bytes", range.end - range.start),
                    range,
                    argument: None,
                });
            }
        }
        let is_too_much = pinned.iter().map(|range| range.end - range.start).sum::<u64>() > MOST_PINNED_BYTES;
        if is_too_much { Err(TALKS) } else { Ok(Self { regions, pinned }) }
    }

    /// What the host's part holds now.
    pub fn on_host(&self, process: &mut Process<'_>) -> Vec<Option<Vec<u8>>> {
        self.pinned.iter().map(|range| process.host(range.start, Some(range.end - range.start))).collect()
    }
}

/// For each context of a process, the address and the size of its room.
#[derive(Default)]
pub(super) struct Rooms(HashMap<u64, (u64, u64)>);

impl Rooms {
    pub fn take(&mut self, process: &mut Process<'_>, context: u64, regions: &[Region]) -> Result<u64, Stop> {
        let [_, needed] = room_for(regions);
        self.release_if(process, context, |size| size < needed);
        if let Some((address, _)) = self.0.get(&context) {
            return Ok(*address);
        }
        let answer = process
            .ask(&format!("allocate {needed}"))
            .ok_or(Stop::Skipped("the GPU has no room for copies of its memory"))?;
        Ok(self.0.entry(context).or_insert((number(&answer, 0, 8), needed)).0)
    }

    /// To be called once the device is idle again.
    pub fn give_back(&mut self, process: &mut Process<'_>, context: u64) {
        self.release_if(process, context, |size| size > MOST_KEPT_BYTES);
    }

    fn release_if(&mut self, process: &mut Process<'_>, context: u64, is_unwanted: impl Fn(u64) -> bool) {
        if let Some(&(address, _)) = self.0.get(&context).filter(|(_, size)| is_unwanted(*size)) {
            process.queue(format!("release {address}"));
            self.0.remove(&context);
        }
    }
}
