//! The second run of a command: saving each chosen launch, with all the memory that it can reach.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use bytesize::ByteSize;
use indexmap::IndexSet;
use parking_lot::Mutex;

use super::folder::{ATTRIBUTE_BYTES, Buffer, Capture, Contents, Draft, Hex, SavedLaunch, Variable};
use super::image::number;
use super::memory::Kind;
use super::process::{Kernel, PendingLaunch, Process, Watcher};
use super::profile::{Profile, Tunable, Wanted};
use super::session::Session;
use crate::error::{Cause, Error, Result};
use crate::log::Log;
use crate::ptx::kernel_name;
use crate::sys::cancel::CancelToken;
use crate::target::Arch;
use crate::text::{regex, tail};

/// Of the whole capture.
const MOST_BYTES: ByteSize = ByteSize::gib(8);
const PART_BYTES: u64 = 16 << 20;
/// The dynamic shared memory and its carve-out; that odd clusters are allowed; their size and scheduling.
const FUNCTION_ATTRIBUTES: [u32; 7] = [8, 9, 14, 11, 12, 13, 15];
/// The attributes of a launch that mean the same in another process: the access policy, a
/// cooperative launch, the size, scheduling and preferred size of clusters, and the carve-out.
const LAUNCH_ATTRIBUTES: [u64; 6] = [1, COOPERATIVE as u64, 4, 5, 11, 14];
const COOPERATIVE: u8 = 2;

struct Saver<'a> {
    profile: &'a Profile,
    arch: Arch,
    draft: &'a Draft,
    wanted: &'a [Wanted],
    progress: Mutex<Progress>,
    /// Stops a command that would never end, once all is saved.
    enough: CancelToken,
}

struct Progress {
    launched: HashMap<Kernel, u64>,
    /// One for each that is wanted.
    saved: Vec<Option<Result<SavedLaunch>>>,
}

pub(super) fn save(
    session: &Session<'_>,
    profile: Profile,
    wanted: Vec<Wanted>,
    folder: &Path,
    gpu: &str,
    log: &Log<'_>,
    cancel: &CancelToken,
) -> Result<Capture> {
    let draft = Draft::new(folder)?;
    let progress = Progress { launched: HashMap::new(), saved: vec![None; wanted.len()] }.into();
    let saver = Saver {
        profile: &profile,
        arch: session.arch,
        draft: &draft,
        wanted: &wanted,
        progress,
        enough: cancel.child(),
    };
    match session.run(&saver, &saver.enough) {
        Err(_) if saver.enough.is_cancelled() => cancel.check()?,
        Ok(output) if !output.succeeded() && !profile.was_stopped => {
            log.warn(format!("this time the command {}\n  {}", output.end, tail(&output.text(), 1)));
        }
        ended => drop(ended?),
    }

    let (saved, mut kernels, mut launches) =
        (saver.progress.into_inner().saved, profile.shares.clone(), Vec::new());
    let mut unsaved = profile.launched.clone();
    for (wanted, saved) in wanted.iter().zip(saved) {
        let kernel = &profile.tunable[wanted.kernel].kernel;
        let name = kernel_name(&kernel.mangled);
        match saved.unwrap_or_else(|| Err(Error::unfit("the second run did not make it"))) {
            Ok(launch) => {
                unsaved.retain(|other| other != kernel);
                launches.push(launch);
            }
            Err(error) if matches!(error.cause(), Cause::Unfit(_)) => {
                log.warn(format!("a launch of {name} is not saved: {error}"));
                kernels
                    .iter_mut()
                    .filter(|share| share.name == name)
                    .for_each(|share| share.obstacle = Some(error.to_string()));
            }
            Err(error) => return Err(error),
        }
    }
    for share in &mut kernels {
        share.tuned =
            launches.iter().any(|launch| launch.weight > 0.0 && kernel_name(&launch.kernel) == share.name);
        share.obstacle.take_if(|_| share.tuned);
    }
    if !kernels.iter().any(|share| share.tuned) {
        return Err(Error::input("no launch of the command could be saved"));
    }
    let is_tuned = |name: &String| kernels.iter().any(|share| share.tuned && share.name == *name);
    let partly_saved = unsaved.iter().map(|kernel| kernel_name(&kernel.mangled)).filter(is_tuned).collect();
    draft.finish(Contents::new(session.command, gpu, session.arch, kernels, partly_saved, launches))
}

impl Watcher for Saver<'_> {
    fn on_launch(&self, process: &mut Process, launch: PendingLaunch) -> Option<u64> {
        if launch.is_in_graph {
            return None;
        }
        let Progress { launched, saved } = &mut *self.progress.lock();
        let count = launched.entry(launch.kernel.clone()).or_default();
        let nth = std::mem::replace(count, *count + 1);
        // Threads and processes may come in another order this time, so a later launch of the same shape will do.
        let is_due = |(wanted, saved): &(&Wanted, &mut Option<_>)| {
            let is_alike = self.profile.tunable[wanted.kernel].kernel == launch.kernel
                && wanted.launch.shape == launch.shape;
            saved.is_none() && is_alike && nth >= wanted.launch.nth
        };
        let (wanted, slot) = self.wanted.iter().zip(&mut *saved).find(is_due)?;
        *slot = Some(self.save(process, &launch, wanted));
        if self.profile.was_stopped && saved.iter().all(Option::is_some) {
            self.enough.cancel();
        }
        None
    }
}

impl Saver<'_> {
    fn save(&self, process: &mut Process, launch: &PendingLaunch, wanted: &Wanted) -> Result<SavedLaunch> {
        let Tunable { kernel, ptx, entry, .. } = &self.profile.tunable[wanted.kernel];
        let gpu = process.ask("gpu").map(|bytes| format!("{}{}", number(&bytes, 0, 4), number(&bytes, 4, 4)));
        if gpu.and_then(|digits| digits.parse().ok()) != Some(self.arch) {
            return Err(Error::unfit("it is on a GPU of another architecture than the first; --gpu chooses"));
        } else if launch.arguments == 0 && !entry.argument_sizes.is_empty() {
            return Err(Error::unfit("its arguments are passed in one buffer"));
        }
        process
            .ask("wait")
            .ok_or_else(|| Error::unfit("the work before it did not finish while the program was held"))?;

        let arguments = arguments(process, launch.arguments, &entry.argument_sizes).ok_or_else(ended)?;
        let mut reached = Reached::default();
        for word in arguments.iter().flat_map(|argument| words(&argument.0)) {
            reached.add_argument(process, word)?;
        }
        let mut variables = Vec::new();
        for name in entry.names.iter().filter(|name| regex!(r"^[A-Za-z_$][\w$]*$").is_match(name)) {
            if let Some(range) = process.ask(&format!("variable 0 0 {name}")).map(range) {
                // In a replay the two would be apart.
                if arguments.iter().flat_map(|argument| words(&argument.0)).any(|word| range.contains(&word))
                {
                    return Err(Error::unfit(format!(
                        "it is given a pointer to the variable {name}, which it also names"
                    )));
                }
                let (size, file) = (range.end - range.start, self.copy(process, range, &mut reached)?);
                variables.push(Variable { name: name.clone(), size, file });
            }
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        let mut buffers = Vec::new();
        while let Some(range) = reached.0.get_index(buffers.len()).cloned() {
            let (address, size) = (range.start, range.end - range.start);
            buffers.push(Buffer { address, size, file: self.copy(process, range, &mut reached)? });
        }
        buffers.sort_by_key(|buffer| buffer.address);

        let cubin = kernel.code.and_then(|hash| self.profile.images[&hash].cubin.as_ref());
        let attribute = |id| Some((id, number(&process.ask(&format!("attribute {id}"))?, 0, 4) as i32));
        Ok(SavedLaunch {
            kernel: kernel.mangled.clone(),
            ptx: self.draft.add("ptx", [Ok(ptx.clone())])?,
            cubin: cubin.map(|cubin| self.draft.add("cubin", [Ok(cubin.clone())])).transpose()?,
            weight: wanted.weight,
            shape: launch.shape,
            function_attributes: FUNCTION_ATTRIBUTES
                .into_iter()
                .filter_map(attribute)
                .collect::<BTreeMap<_, _>>(),
            launch_attributes: launch_attributes(process, launch).ok_or_else(ended)?,
            arguments,
            buffers,
            variables,
        })
    }

    /// Copies memory to a file, and adds what the pointers in it lead to.
    fn copy(&self, process: &mut Process, range: Range<u64>, reached: &mut Reached) -> Result<String> {
        if self.draft.bytes().saturating_add(range.end - range.start) > MOST_BYTES.as_u64() {
            return Err(Error::unfit(format!("its memory would take the capture past {MOST_BYTES}")));
        }
        let part = |start: u64| {
            let question = format!("device {start} {}", PART_BYTES.min(range.end - start));
            let bytes = process.ask(&question).ok_or_else(|| Error::unfit("its memory cannot be read"))?;
            let bounds = process.allocations.bounds();
            let found = words(&bytes)
                .filter(|word| bounds.contains(word))
                .filter_map(|word| process.allocations.around(word));
            // Data may look like a pointer by chance. If the kernel does follow one to the host, its replay fails.
            reached.0.extend(found.filter(|(_, kind)| *kind != Kind::Pinned).map(|(range, _)| range));
            Ok(bytes)
        };
        self.draft.add("bin", range.clone().step_by(PART_BYTES as usize).map(part))
    }
}

/// The allocations that a launch can reach, in the order in which they were found.
#[derive(Default)]
struct Reached(IndexSet<Range<u64>>);

impl Reached {
    fn add_argument(&mut self, process: &mut Process, word: u64) -> Result<()> {
        match process.allocations.around(word) {
            Some((_, Kind::Pinned)) => return Err(Error::unfit("it is given the host's memory")),
            Some((range, _)) => drop(self.0.insert(range)),
            // It may come from a call that is not watched, such as one that opens another process's memory.
            None if word > u32::MAX.into() => {
                self.0.extend(
                    process.ask(&format!("locate {word}")).map(range).filter(|range| range.contains(&word)),
                );
            }
            None => {}
        }
        Ok(())
    }
}

fn arguments(process: &mut Process, list: u64, sizes: &[usize]) -> Option<Vec<Hex>> {
    let pointers = process.host(list, Some(8 * sizes.len() as u64))?;
    words(&pointers)
        .zip(sizes)
        .map(|(pointer, size)| process.host(pointer, Some(*size as u64)).map(Hex))
        .collect()
}

fn launch_attributes(process: &mut Process, launch: &PendingLaunch) -> Option<Vec<Hex>> {
    let mut bytes = process.host(launch.attributes, Some(launch.attribute_count * ATTRIBUTE_BYTES as u64))?;
    if launch.is_cooperative {
        let mut attribute = [0; ATTRIBUTE_BYTES];
        (attribute[0], attribute[8]) = (COOPERATIVE, 1);
        bytes.extend(attribute);
    }
    let kept = bytes
        .chunks(ATTRIBUTE_BYTES)
        .filter(|attribute| LAUNCH_ATTRIBUTES.contains(&number(attribute, 0, 4)));
    Some(kept.map(|attribute| Hex(attribute.into())).collect())
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// From an answer that is a start and a size.
fn range(answer: Vec<u8>) -> Range<u64> {
    number(&answer, 0, 8)..number(&answer, 0, 8).saturating_add(number(&answer, 8, 8))
}

fn ended() -> Error {
    Error::unfit("its process ended meanwhile")
}
