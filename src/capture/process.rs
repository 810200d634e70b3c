//! Following one process of a command, through the agent in it.
//!
//! It is first told to `watch`, to `swap`, which leaves out all that only a profile needs, to `count` as it swaps, or to
//! `fail`. It then sends lines, each a word, whole numbers, and perhaps a name.
//!
//! | it says | when |
//! | --- | --- |
//! | `device`, `managed`, `mapped`, `pinned` or `free`, and `ADDRESS SIZE` | memory comes or goes |
//! | `image MODULE ADDRESS`, `file MODULE PATH` | code has been loaded. It then answers questions |
//! | `lasting MODULE ADDRESS`, `unload MODULE` | code has been loaded that can be read later; code is about to go |
//! | `handle NEW OLD NAME` | a kernel, a function or a module has been taken from another handle |
//! | `input MAKER ADDRESS SIZE`, `made MAKER ADDRESS SIZE` | NVRTC or the linker has this PTX, or with no size other code; it has made this cubin. It then answers questions |
//! | `program`, `header`, `text`, `option` or `expression`, and `MAKER ADDRESS 0` | NVRTC has been given the name of a source or a header, the text of that, an option or an instance. It then answers questions |
//! | `launch HANDLE CONTEXT SHAPE ARGUMENTS EXTRA ATTRIBUTES COUNT WAY` | a launch is about to be made, or with no handle, a whole graph's. The way is 1 if it is cooperative, and 2 in a graph. It then answers questions |
//! | `kernel HANDLE CONTEXT` | it swaps, and has met a new kernel. It then answers questions |
//! | `cache HANDLE CONFIG` | a kernel has been given a split of cache and shared memory |
//! | `time NUMBER NS` | a launch that was timed has finished |
//! | `served REPLACEMENT`, `node GRAPH NODE REPLACEMENT`, `graph GRAPH` | it counts, and a winner has been launched; has been put in a graph; a graph has been launched |
//! | `unswapped REPLACEMENT IS_UPDATE` | a winner cannot be put in a graph, for its constants, or after an update |
//!
//! It answers each question with `answer STATUS SIZE`, and so many bytes. replacements.rs has those that load winners,
//! and agent/shadow.h those that check one.
//!
//! | it is asked | for |
//! | --- | --- |
//! | `host ADDRESS SIZE`, `text ADDRESS` | the memory there |
//! | `save ADDRESS SIZE PATH` | the error number from writing that of the GPU to a file |
//! | `pid` | its process's id |
//! | `wait` | nothing, once the launch's stream has done all that comes before it |
//! | `locate ADDRESS`, `variable REPLACEMENT NAME` | the start and the size of an allocation, or of a variable of a winner's, or with 0 the program's |
//! | `attribute NUMBER`, `name`, `gpu` | an attribute or the name of the function; the name of its GPU |
//! | `parameter INDEX` | its offset and its size |
//! | `cache`, `window` | the context's split of cache and its bytes of persisting L2; the stream's access policy |
//! | `apart ADDRESS ADDRESS` | nothing, and only if those are in distinct allocations |
//! | `elsewhere ADDRESS` | nothing, and only if that memory is another GPU's |
//! | `go NUMBER` | no answer. It lets the program go on, and times the launch under that number, unless it is 0 |

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use super::image::{Image, number};
use super::memory::{Allocations, Kind};
use super::nvrtc_source::NvrtcSource;
use crate::job::Shape;
use crate::target::Arch;
use crate::text::regex;

/// The longest line has a kernel's name.
const MOST_LINE_BYTES: u64 = 1 << 20;
/// So many fit the buffer of a socket, so that neither end waits for the other to read.
const QUESTIONS_AT_ONCE: usize = 64;
/// How the launch of a graph is listed, if its nodes cannot be launched one by one.
const GRAPH: &str = "(whole CUDA graphs)";

/// A kernel, which is equal in any process that has the same code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub mangled: String,
    /// The hash of its image, if that was seen and can be read.
    pub code: Option<blake3::Hash>,
}

impl Kernel {
    pub fn is_graph(&self) -> bool {
        self.mangled == GRAPH
    }
}

/// A kernel, as one process has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub mangled: String,
    /// Which of the process's loads it came from, if that is known.
    load: Option<usize>,
    /// The id of the one in which it is launched.
    pub context: u64,
}

impl Function {
    pub fn is_graph(&self) -> bool {
        self.mangled == GRAPH
    }
}

/// A launch that the process is about to make. The addresses are in that process.
pub(crate) struct PendingLaunch {
    pub function: Function,
    pub shape: Shape,
    pub arguments: u64,
    /// The list that gives them in one buffer instead.
    pub extra: u64,
    pub attributes: u64,
    pub attribute_count: u64,
    pub is_cooperative: bool,
    pub is_in_graph: bool,
}

/// What a run of a command is for. Its methods are called on a thread for each process.
pub(crate) trait Watcher: Sync {
    /// What it keeps of one process.
    type State: Default;

    /// Whether images are read whole, and not only as far as the GPU runs them.
    const WANTS_PTX: bool = false;

    /// What the agent is told first.
    fn mode(&self) -> &'static str {
        "watch"
    }

    /// The image of this hash was made from this PTX.
    fn on_ptx(&self, _hash: blake3::Hash, _ptx: Vec<u8>) {}

    /// This PTX was compiled from this source.
    fn on_source(&self, _ptx: &[u8], _source: NvrtcSource) {}

    /// Gives the number under which to time it, if it is to be.
    fn on_launch(
        &self,
        process: &mut Process<'_>,
        state: &mut Self::State,
        launch: PendingLaunch,
    ) -> Option<u64>;

    fn on_time(&self, _number: u64, _nanoseconds: u64) {}

    fn on_kernel(&self, _process: &mut Process<'_>, _state: &mut Self::State, _function: Function) {}

    /// For what the agent says of the winners that it has.
    fn on_use(&self, _state: &mut Self::State, _verb: &str, _numbers: &[u64]) {}
}

/// With its hash.
type HashedImage = Option<(blake3::Hash, Arc<Image>)>;

/// Code that a process has loaded.
#[derive(Default)]
struct Load {
    /// Where it still is, if it is read only once a kernel of it is wanted.
    address: Option<u64>,
    images: HashMap<Arch, HashedImage>,
}

pub(crate) struct Process<'a> {
    socket: BufReader<&'a UnixStream>,
    /// Orders that have no answer, and go with the next question.
    queued: String,
    wants_ptx: bool,
    pub allocations: Allocations,
    /// A module has no name, and none has a context.
    handles: HashMap<u64, Function>,
    loads: Vec<Load>,
    /// The split of cache and shared memory that each kernel has been given, if it has.
    pub cache_configs: HashMap<String, u64>,
    /// What each compiler or linker has been given.
    inputs: HashMap<u64, Vec<Option<Vec<u8>>>>,
    sources: HashMap<u64, NvrtcSource>,
}

impl<'a> Process<'a> {
    /// Follows it until it ends. Its code is read for these `architectures`.
    pub fn follow<W: Watcher>(socket: &'a UnixStream, architectures: &[Arch], watcher: &W) -> io::Result<()> {
        let (queued, allocations, handles, loads, cache_configs, inputs, sources) = Default::default();
        let (socket, wants_ptx) = (BufReader::new(socket), W::WANTS_PTX);
        let mut process =
            Self { socket, queued, wants_ptx, allocations, handles, loads, cache_configs, inputs, sources };
        let state = &mut W::State::default();
        process.say(watcher.mode())?;
        loop {
            let line = process.line()?;
            let (verb, rest) = line.split_once(' ').unwrap_or_default();
            let numbers: Vec<u64> = rest.split(' ').map_while(|word| word.parse().ok()).collect();
            let after = |numbers: usize| rest.splitn(numbers + 1, ' ').nth(numbers).unwrap_or("");
            match (verb, &numbers[..]) {
                ("device", &[start, size]) => process.allocations.add(start, size, Kind::Device),
                ("managed", &[start, size]) => process.allocations.add(start, size, Kind::Managed),
                ("mapped", &[start, size]) => process.allocations.add(start, size, Kind::Mapped),
                ("pinned", &[start, size]) => process.allocations.add(start, size, Kind::Pinned),
                ("free", &[start, size]) => process.allocations.remove(start..start.saturating_add(size)),
                ("lasting", &[module, address]) => {
                    process.add(module, Load { address: Some(address), ..Load::default() })
                }
                ("image" | "file", &[module, ref address @ ..]) => {
                    let read = |&arch: &Arch| match address.first().filter(|_| verb == "image") {
                        Some(&address) => (arch, hashed(process.read_image(address, arch))),
                        None => (
                            arch,
                            hashed(std::fs::read(after(1)).ok().and_then(|it| Image::of_bytes(&it, arch))),
                        ),
                    };
                    let images = architectures.iter().map(read).collect();
                    process.add(module, Load { address: None, images });
                    process.say("go 0")?;
                }
                ("unload", &[module]) => {
                    let Some(load) = process.handles.remove(&module).and_then(|it| it.load) else { continue };
                    process.loads[load] = Load::default();
                }
                ("handle", &[new, old, ..]) => {
                    let old = process.handles.get(&old).cloned().unwrap_or_default();
                    let mangled = if after(2).is_empty() { old.mangled } else { after(2).into() };
                    process.handles.insert(new, Function { mangled, ..old });
                }
                ("cache", &[handle, config]) => {
                    process
                        .cache_configs
                        .extend(process.handles.get(&handle).map(|it| (it.mangled.clone(), config)));
                }
                ("input", &[maker, address, size]) => {
                    let ptx = (size > 0 && wants_ptx).then(|| process.host(address, Some(size))).flatten();
                    process.inputs.entry(maker).or_default().push(ptx);
                    process.say("go 0")?;
                }
                ("program" | "header" | "text" | "option" | "expression", &[maker, address, _]) => {
                    let text = String::from_utf8_lossy(&process.host(address, None).unwrap_or_default())
                        .into_owned();
                    process.sources.entry(maker).or_default().add(verb, text);
                    process.say("go 0")?;
                }
                ("made", &[maker, address, _]) => {
                    // A cubin that was linked from several inputs cannot be made again from one.
                    if let Some(Ok([Some(mut ptx)])) = process.inputs.remove(&maker).map(<[_; 1]>::try_from)
                        && let Some(image) =
                            architectures.first().and_then(|arch| process.read_image(address, *arch))
                    {
                        ptx.truncate(memchr::memchr(0, &ptx).unwrap_or(ptx.len()));
                        process.sources.remove(&maker).into_iter().for_each(|it| watcher.on_source(&ptx, it));
                        watcher.on_ptx(image.hash(), ptx);
                    }
                    process.say("go 0")?;
                }
                (
                    "launch",
                    &[handle, context, ref shape @ .., arguments, extra, attributes, attribute_count, way],
                ) => {
                    let shape = shape.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
                    let (function, is_cooperative, is_in_graph) =
                        (process.function(handle, context), way == 1, way == 2);
                    let launch = PendingLaunch {
                        function,
                        shape,
                        arguments,
                        extra,
                        attributes,
                        attribute_count,
                        is_cooperative,
                        is_in_graph,
                    };
                    let number = watcher.on_launch(&mut process, state, launch);
                    process.say(&format!("go {}", number.unwrap_or(0)))?;
                }
                ("kernel", &[handle, context]) => {
                    let function = process.function(handle, context);
                    watcher.on_kernel(&mut process, state, function);
                    process.say("go 0")?;
                }
                ("time", &[number, nanoseconds]) => watcher.on_time(number, nanoseconds),
                ("served" | "node" | "graph" | "unswapped", _) => watcher.on_use(state, verb, &numbers),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn add(&mut self, module: u64, load: Load) {
        self.handles.insert(module, Function { load: Some(self.loads.len()), ..Function::default() });
        self.loads.push(load);
    }

    fn read_image(&mut self, address: u64, arch: Arch) -> Option<Image> {
        let wants_ptx = self.wants_ptx;
        Image::read(&mut |at, size| self.host(at, size), address, arch, wants_ptx)
    }

    /// The code that a function came from, if that was seen and can be read.
    pub fn image(&mut self, function: &Function, arch: Arch) -> HashedImage {
        let load = function.load?;
        if let Some(address) =
            self.loads[load].address.filter(|_| !self.loads[load].images.contains_key(&arch))
        {
            let mut image = self.read_image(address, arch);
            if let Some(image) = image.as_mut().filter(|image| self.wants_ptx && image.ptx.is_none()) {
                image.library = self.file_at(address);
            }
            self.loads[load].images.insert(arch, hashed(image));
        }
        self.loads[load].images.get(&arch)?.clone()
    }

    /// The program or the library that is mapped at an address.
    fn file_at(&mut self, address: u64) -> Option<PathBuf> {
        let maps = std::fs::read(format!("/proc/{}/maps", number(&self.ask("pid")?, 0, 8))).ok()?;
        String::from_utf8_lossy(&maps).lines().find_map(|line| {
            let (_, [start, end, path]) = regex!(r"^(\w+)-(\w+) [^/]*(/.*)").captures(line)?.extract();
            let [start, end] = [start, end].map(|digits| u64::from_str_radix(digits, 16).unwrap_or(0));
            (start..end).contains(&address).then(|| path.into())
        })
    }

    /// One that came by a way that is not watched still has a name, from driver 12.3 on.
    fn function(&mut self, handle: u64, context: u64) -> Function {
        let is_loaded = |loads: &[Load], it: &Function| {
            it.load.is_none_or(|load| loads[load].address.is_some() || !loads[load].images.is_empty())
        };
        if let Some(known) = self.handles.get(&handle).filter(|it| is_loaded(&self.loads, it)) {
            return Function { context, ..known.clone() };
        }
        let mangled = if handle == 0 { GRAPH.into() } else { self.name().unwrap_or("(unknown)".into()) };
        // A graph's node has the function of a kernel that the program took from a library.
        let alike = self.handles.values().filter(|it| it.mangled == mangled && is_loaded(&self.loads, it));
        let loads: HashSet<_> = alike.map(|it| it.load).collect();
        Function {
            mangled,
            load: loads.iter().next().filter(|_| loads.len() == 1).copied().flatten(),
            context,
        }
    }

    /// That of the function which is about to be launched, by the driver.
    pub fn name(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.ask("name")?).into_owned())
    }

    /// Whether a function's code is part of the program's files, and was not made or read as it ran.
    pub fn is_built_in(&self, function: &Function) -> bool {
        function.load.is_some_and(|load| self.loads[load].address.is_some())
    }

    pub fn gpu(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.ask("gpu")?).into_owned())
    }

    /// Where a variable of a replacement's is, or with 0, of the program's own module.
    pub fn variable(&mut self, replacement: u64, name: &str) -> Option<Range<u64>> {
        self.ask(&format!("variable {replacement} {name}")).map(range)
    }

    /// The allocation around an address, by the driver.
    pub fn locate(&mut self, address: u64) -> Option<Range<u64>> {
        self.ask(&format!("locate {address}")).map(range).filter(|range| range.contains(&address))
    }

    pub fn is_on_other_gpu(&mut self, address: u64) -> bool {
        self.ask(&format!("elsewhere {address}")).is_some()
    }

    /// So many bytes of its own memory, or with no size, the text there.
    pub fn host(&mut self, address: u64, size: Option<u64>) -> Option<Vec<u8>> {
        self.ask(&size.map_or(format!("text {address}"), |size| format!("host {address} {size}")))
    }

    /// Gives nothing if the driver refused, or the process has gone.
    pub fn ask(&mut self, question: &str) -> Option<Vec<u8>> {
        self.say(question).ok()?;
        self.answer()
    }

    /// The same for several questions, with far fewer waits.
    pub fn ask_all(&mut self, questions: impl Iterator<Item = String>) -> Option<Vec<Vec<u8>>> {
        let mut answers = Vec::new();
        for batch in Vec::from_iter(questions).chunks(QUESTIONS_AT_ONCE) {
            self.say(&batch.join("\n")).ok()?;
            answers.extend(batch.iter().map(|_| self.answer()));
        }
        answers.into_iter().collect()
    }

    /// The same for bytes that it has agreed to take.
    pub fn give(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.socket.get_mut().write_all(bytes).ok()?;
        self.answer()
    }

    pub fn queue(&mut self, order: impl AsRef<str>) {
        self.queued.extend([order.as_ref(), "\n"]);
    }

    fn answer(&mut self) -> Option<Vec<u8>> {
        let line = self.line().ok()?;
        let (status, size) = line.strip_prefix("answer ")?.split_once(' ')?;
        let (size, mut bytes): (u64, _) = (size.parse().ok()?, Vec::new());
        (&mut self.socket).take(size).read_to_end(&mut bytes).ok()?;
        (status == "0" && bytes.len() as u64 == size).then_some(bytes)
    }

    fn say(&mut self, line: &str) -> io::Result<()> {
        self.queue(line);
        self.socket.get_mut().write_all(std::mem::take(&mut self.queued).as_bytes())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        (&mut self.socket).take(MOST_LINE_BYTES).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(line.strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof)?).into())
    }
}

fn hashed(image: Option<Image>) -> HashedImage {
    image.map(|image| (image.hash(), image.into()))
}

/// From an answer that is a start and a size.
fn range(answer: Vec<u8>) -> Range<u64> {
    number(&answer, 0, 8)..number(&answer, 0, 8).saturating_add(number(&answer, 8, 8))
}
