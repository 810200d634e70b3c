//! The second run of a command: saving each chosen launch, with all the memory that it can reach.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytesize::ByteSize;
use indexmap::{IndexMap, IndexSet};
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;

use super::arguments::words;
use super::constancy::Constancy;
use super::folder::{ATTRIBUTE_BYTES, Buffer, Draft, Hex, SavedLaunch, Variable};
use super::image::number;
use super::memory::{Allocations, Kind};
use super::origin::{KernelCode, Origin};
use super::process::{Kernel, PendingLaunch, Process, Watcher};
use super::profile::{Profile, Role, Tunable, Wanted};
use super::session::Session;
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::log::Log;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::text::{regex, tail};

/// Of the whole capture.
const MOST_BYTES: ByteSize = ByteSize::gib(8);
/// A spare that reaches more is saved only if its kernel reads all that it writes, so that poison is of no use.
const MOST_SPARE_BYTES: ByteSize = ByteSize::mib(256);
/// Memory is searched for pointers in parts of this size.
const PART_BYTES: u64 = 1 << 20;
/// The dynamic shared memory and its carve-out; that odd clusters are allowed; their size and scheduling; the mode of
/// shared memory.
const FUNCTION_ATTRIBUTES: [u32; 8] = [8, 9, 14, 11, 12, 13, 15, 17];
/// The attributes of a launch that mean the same in another process: the access policy, a cooperative launch, the
/// size, scheduling and preferred size of clusters, the carve-out, that odd clusters are allowed, and the mode of shared memory.
const LAUNCH_ATTRIBUTES: [u64; 8] = [ACCESS_POLICY, COOPERATIVE as u64, 4, 5, 11, 14, 17, 18];
const ACCESS_POLICY: u64 = 1;
const COOPERATIVE: u8 = 2;

struct Saver<'a> {
    profile: &'a Profile,
    /// The one on which they will be replayed.
    gpu: &'a Gpu,
    draft: &'a Draft,
    wanted: &'a [Wanted],
    progress: Mutex<Progress>,
    /// Stops a command that would never end, once all is saved.
    enough: CancelToken,
}

struct Progress {
    launched: HashMap<Kernel, u64>,
    /// The places of those that are being saved, or have been.
    claimed: Vec<usize>,
    /// One for each that is wanted.
    saved: Vec<Option<Result<SavedLaunch>>>,
}

/// What became of a launch that was wanted.
pub(crate) enum Saving {
    Saved(Box<SavedLaunch>),
    /// It cannot be replayed, for this reason.
    Refused(String),
    /// This run went well, and did not make it.
    Missed,
}

impl Saving {
    pub fn launch(self) -> Result<SavedLaunch, String> {
        match self {
            Self::Saved(launch) => Ok(*launch),
            Self::Refused(why) => Err(why),
            Self::Missed => Err("the second run did not make it".into()),
        }
    }
}

/// Runs the command, and saves each `wanted` launch in `draft`.
pub(crate) fn save(
    session: &Session<'_>,
    profile: &Profile,
    wanted: &[Wanted],
    draft: &Draft,
    log: &Log<'_>,
    cancel: &CancelToken,
) -> Result<Vec<Saving>> {
    let progress =
        Progress { launched: HashMap::new(), claimed: Vec::new(), saved: vec![None; wanted.len()] }.into();
    let saver = Saver { profile, gpu: session.gpu, draft, wanted, progress, enough: cancel.child() };
    let mut has_failed = false;
    match session.run(&saver, &saver.enough) {
        Err(_) if saver.enough.is_cancelled() => cancel.check()?,
        Ok(output) if !output.succeeded() && !profile.was_stopped => {
            has_failed = true;
            log.warn(format!("this time the command {}\n  {}", output.end, tail(&output.text(), 1)));
        }
        ended => drop(ended?),
    }
    let outcome = |saved: Option<Result<SavedLaunch>>| match saved {
        None if has_failed => Ok(Saving::Refused("the command failed before it".into())),
        None => Ok(Saving::Missed),
        Some(Ok(launch)) => Ok(Saving::Saved(launch.into())),
        Some(Err(error)) if error.is_unfit() => Ok(Saving::Refused(error.to_string())),
        Some(Err(error)) => Err(error),
    };
    saver.progress.into_inner().saved.into_iter().map(outcome).collect()
}

impl Watcher for Saver<'_> {
    type State = ();

    fn on_launch(&self, process: &mut Process<'_>, (): &mut (), launch: PendingLaunch) -> Option<u64> {
        let mangled = launch.function.mangled.clone();
        self.wanted.iter().find(|wanted| self.profile.tunable[wanted.kernel].kernel.mangled == mangled)?;
        let kernel =
            Kernel { mangled, code: process.image(&launch.function, self.gpu.arch).map(|(hash, _)| hash) };
        let mut progress = self.progress.lock();
        let count = progress.launched.entry(kernel.clone()).or_default();
        let nth = std::mem::replace(count, *count + 1);
        // Threads and processes may come in another order this time, so a later launch of the same shape will do.
        let is_due = |place: &usize| {
            let wanted = &self.wanted[*place];
            let is_alike =
                self.profile.tunable[wanted.kernel].kernel == kernel && wanted.launch.shape == launch.shape;
            !progress.claimed.contains(place) && is_alike && nth >= wanted.launch.nth
        };
        let place =
            (0..self.wanted.len()).filter(is_due).min_by_key(|place| self.wanted[*place].launch.nth)?;
        progress.claimed.push(place);
        // The work before it may wait for a launch of another process.
        let saved = MutexGuard::unlocked(&mut progress, || self.save(process, &launch, &self.wanted[place]));
        progress.saved[place] = Some(saved);
        if self.profile.was_stopped && progress.saved.iter().all(Option::is_some) {
            self.enough.cancel();
        }
        None
    }
}

impl Saver<'_> {
    fn save(
        &self,
        process: &mut Process<'_>,
        launch: &PendingLaunch,
        wanted: &Wanted,
    ) -> Result<SavedLaunch> {
        let Tunable { kernel, code: KernelCode { entry, variables: names, origin }, constancies, .. } =
            &self.profile.tunable[wanted.kernel];
        let gpu = process.gpu().ok_or_else(ended)?;
        if gpu != self.gpu.name {
            return Err(Error::unfit(format!(
                "it is on {gpu}, and the first GPU is {}; --gpu chooses",
                self.gpu.name
            )));
        }
        process
            .ask("wait")
            .ok_or_else(|| Error::unfit("the work before it did not finish while the program was held"))?;

        let arguments = process.arguments(launch, &entry.argument_sizes);
        let arguments = arguments.ok_or_else(|| Error::unfit("its arguments cannot be read"))?;
        // This is another run, so what differs from run to run drops out here.
        let constancy = constancies.at(&launch.shape).with(&Constancy::of(&launch.shape, &arguments));
        let distinct = process.distinct_pointers(entry, &arguments);
        let arguments = Vec::from_iter(arguments.into_iter().map(Hex));
        let mut reached = Reached::default();
        for word in arguments.iter().flat_map(|argument| words(&argument.0)) {
            reached.add_argument(process, word)?;
        }
        let bytes: u64 = reached.0.keys().map(|range| range.end - range.start).sum();
        let may_be_blind = entry.stores.iter().all(|pointer| entry.loads.contains(pointer));
        let has_room = may_be_blind && self.draft.bytes() + bytes < MOST_BYTES.as_u64() / 4;
        if wanted.role == Role::Spare && bytes > MOST_SPARE_BYTES.as_u64() && !has_room {
            return Err(Error::unfit("it is too large for a spare"));
        }
        let mut variables = Vec::new();
        for name in names.iter().filter(|name| regex!(r"^[A-Za-z_$][\w$]*$").is_match(name)) {
            if let Some(range) = process.variable(0, name) {
                // In a replay the two would be apart.
                if arguments.iter().flat_map(|it| words(&it.0)).any(|word| range.contains(&word)) {
                    if entry.names.contains(name) {
                        let why =
                            format!("it is given a pointer to the variable {name}, which it also names");
                        return Err(Error::unfit(why));
                    }
                    reached.0.entry(range.clone()).or_default();
                }
                let (size, file) = (range.end - range.start, self.copy(process, range, &mut reached)?);
                variables.push(Variable { name: name.clone(), size, file });
            }
        }
        variables.sort_by(|a, b| a.name.cmp(&b.name));
        let mut buffers = Vec::new();
        while let Some((range, &is_host)) = reached.0.get_index(buffers.len()) {
            let (address, size) = (range.start, range.end - range.start);
            buffers.push(Buffer {
                address,
                size,
                is_host,
                file: self.copy(process, range.clone(), &mut reached)?,
            });
        }
        // A variable that an argument points to may lie inside an allocation that the driver made for its module.
        buffers.sort_by_key(|buffer| (buffer.address, u64::MAX - buffer.size));
        buffers.dedup_by(|next, last| next.address + next.size <= last.address + last.size);

        let add = |ending, bytes: &[u8]| self.draft.add(ending, |path| files::write(path, bytes));
        let (ptx, cubin, source) = match origin {
            Origin::Driver { ptx, cubin, source } => (
                add("ptx", ptx)?,
                cubin.as_ref().map(|it| add("cubin", it)).transpose()?,
                source
                    .as_ref()
                    .map(|it| add("json", serde_json::json!(**it).to_string().as_bytes()))
                    .transpose()?,
            ),
            Origin::Units(_) => Default::default(),
        };
        let cache = process.ask("cache").ok_or_else(ended)?;
        let cache_config = process.cache_configs.get(&kernel.mangled).copied().filter(|config| *config != 0);
        let attribute = |id| Some((id, number(&process.ask(&format!("attribute {id}"))?, 0, 4) as i32));
        let is_plain = launch.extra == 0 && launch.attribute_count == 0 && !launch.is_cooperative;
        Ok(SavedLaunch {
            kernel: kernel.mangled.clone(),
            ptx,
            cubin,
            source,
            weight: if let Role::Scored(weight) = wanted.role { weight } else { 0.0 },
            ms: Some(wanted.launch.ms),
            shape: launch.shape,
            cache_config: cache_config.unwrap_or(number(&cache, 0, 8)),
            persisting_l2: number(&cache, 8, 8),
            function_attributes: FUNCTION_ATTRIBUTES
                .into_iter()
                .filter_map(attribute)
                .collect::<BTreeMap<_, _>>(),
            launch_attributes: launch_attributes(process, launch).ok_or_else(ended)?,
            arguments,
            facts: [constancy.facts(&entry.subjects), constancy.float_facts(&entry.float_subjects)].concat(),
            distinct,
            is_plain: is_plain && wanted.has_one_shape,
            plain_shapes: if is_plain { wanted.large_shapes.clone() } else { Vec::new() },
            buffers,
            variables,
        })
    }

    /// Copies memory to a file, and adds what the pointers in it lead to.
    fn copy(&self, process: &mut Process<'_>, range: Range<u64>, reached: &mut Reached) -> Result<String> {
        if self.draft.bytes().saturating_add(range.end - range.start) > MOST_BYTES.as_u64() {
            return Err(Error::unfit(format!("its memory would take the capture past {MOST_BYTES}")));
        }
        self.draft.add("bin", |path| {
            let (start, size) = (range.start, range.end - range.start);
            let answer = process.ask(&format!("save {start} {size} {}", path.display()));
            let code = number(&answer.ok_or_else(|| Error::unfit("its memory cannot be read"))?, 0, 4) as i32;
            if code != 0 {
                return Err(Error::unwritable(path, &io::Error::from_raw_os_error(code)));
            }
            let found = pointed_to(path, size, &process.allocations);
            reached.0.extend(found.map_err(|cause| Error::unreadable(path, &cause))?);
            Ok(())
        })
    }
}

/// The allocations that the words of a file point into, and whether each is the host's. Data may look like a pointer by
/// chance, which only costs room.
fn pointed_to(path: &Path, size: u64, allocations: &Allocations) -> io::Result<Vec<(Range<u64>, bool)>> {
    let (file, bounds) = (File::open(path)?, allocations.bounds());
    let search = |part: &mut Vec<u8>, place: u64| {
        part.resize(PART_BYTES.min(size - place * PART_BYTES) as usize, 0);
        file.read_exact_at(part, place * PART_BYTES)?;
        let found =
            words(part).filter(|word| bounds.contains(word)).filter_map(|word| allocations.around(word));
        Ok(IndexSet::<_>::from_iter(found.map(|(range, kind)| (range, kind == Kind::Pinned))))
    };
    let parts: io::Result<Vec<_>> =
        (0..size.div_ceil(PART_BYTES)).into_par_iter().map_init(Vec::new, search).collect();
    Ok(parts?.into_iter().flatten().collect())
}

/// The allocations that a launch can reach, in the order in which they were found, and whether each is the host's.
#[derive(Default)]
struct Reached(IndexMap<Range<u64>, bool>);

impl Reached {
    fn add_argument(&mut self, process: &mut Process<'_>, word: u64) -> Result<()> {
        let Some((range, kind)) = process.allocation_around(word) else { return Ok(()) };
        if kind != Kind::Pinned && process.is_on_other_gpu(word) {
            return Err(Error::unfit("it is given another GPU's memory"));
        }
        self.0.insert(range, kind == Kind::Pinned);
        Ok(())
    }
}

fn launch_attributes(process: &mut Process<'_>, launch: &PendingLaunch) -> Option<Vec<Hex>> {
    let mut bytes = process.host(launch.attributes, Some(launch.attribute_count * ATTRIBUTE_BYTES as u64))?;
    if launch.is_cooperative {
        let mut attribute = [0; ATTRIBUTE_BYTES];
        (attribute[0], attribute[8]) = (COOPERATIVE, 1);
        bytes.extend(attribute);
    }
    // A launch with no access policy of its own has that of its stream.
    if bytes.chunks(ATTRIBUTE_BYTES).all(|attribute| number(attribute, 0, 4) != ACCESS_POLICY)
        && let Some(window) = process.ask("window").filter(|window| number(window, 8, 8) > 0)
    {
        bytes.extend(ACCESS_POLICY.to_le_bytes().into_iter().chain(window));
    }
    let kept = bytes
        .chunks(ATTRIBUTE_BYTES)
        .filter(|attribute| LAUNCH_ATTRIBUTES.contains(&number(attribute, 0, 4)));
    Some(kept.map(|attribute| Hex(attribute.into())).collect())
}

fn ended() -> Error {
    Error::unfit("its process ended meanwhile")
}
