//! Following one process of a command, through the agent in it.
//!
//! The agent sends lines, each a word, whole numbers, and perhaps a name.
//!
//! | it says | when |
//! | --- | --- |
//! | `device`, `mapped`, `pinned` or `free`, and `ADDRESS SIZE` | memory comes or goes |
//! | `image MODULE ADDRESS`, `file MODULE PATH` | code has been loaded. It then answers questions |
//! | `handle NEW OLD NAME` | a kernel, a function or a module has been taken from another handle |
//! | `input MAKER ADDRESS SIZE`, `made MAKER ADDRESS SIZE` | NVRTC or the linker has this PTX, or with no size other code; it has made this cubin. It then answers questions |
//! | `program`, `header`, `text`, `option` or `expression`, and `MAKER ADDRESS 0` | NVRTC has been given the name of a source or a header, the text of that, an option or an instance. It then answers questions |
//! | `launch HANDLE SHAPE ARGUMENTS EXTRA ATTRIBUTES COUNT IS_COOPERATIVE` | a launch is about to be made, or with no handle, a whole graph's. It then answers questions |
//! | `cache HANDLE CONFIG` | a kernel has been given a split of cache and shared memory |
//! | `time NUMBER NS` | a launch that was timed has finished |
//!
//! It answers each question with `answer STATUS SIZE`, and so many bytes.
//!
//! | it is asked | for |
//! | --- | --- |
//! | `host ADDRESS SIZE`, `text ADDRESS` | the memory there |
//! | `save ADDRESS SIZE PATH` | the error number from writing that of the GPU to a file |
//! | `pid` | its process's id |
//! | `wait` | nothing, once the launch's stream has done all that comes before it |
//! | `locate ADDRESS`, `variable 0 0 NAME` | the start and the size of an allocation or a variable |
//! | `attribute NUMBER`, `name`, `gpu` | an attribute or the name of the function; the name of its GPU |
//! | `parameter INDEX` | its offset and its size |
//! | `cache`, `window` | the context's split of cache and its bytes of persisting L2; the stream's access policy |
//! | `elsewhere ADDRESS` | nothing, and only if that memory is another GPU's |
//! | `go NUMBER` | no answer. It lets the program go on, and times the launch under that number, unless it is 0 |

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::image::{Image, number};
use super::memory::{Allocations, Kind};
use super::nvrtc_source::NvrtcSource;
use crate::job::Shape;
use crate::target::Arch;
use crate::text::regex;

/// The longest line has a kernel's name.
const MOST_LINE_BYTES: u64 = 1 << 20;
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

/// A launch that the process is about to make. The addresses are in that process.
pub(super) struct PendingLaunch {
    pub kernel: Kernel,
    pub shape: Shape,
    pub arguments: u64,
    /// The list that gives them in one buffer instead.
    pub extra: u64,
    pub attributes: u64,
    pub attribute_count: u64,
    pub is_cooperative: bool,
}

/// What a run of a command is for. Its methods are called on a thread for each process.
pub(super) trait Watcher: Sync {
    fn on_image(&self, _hash: blake3::Hash, _image: Image) {}

    /// The image of this hash was made from this PTX.
    fn on_ptx(&self, _hash: blake3::Hash, _ptx: Vec<u8>) {}

    /// This PTX was compiled from this source.
    fn on_source(&self, _ptx: &[u8], _source: NvrtcSource) {}

    /// Gives the number under which to time it, if it is to be.
    fn on_launch(&self, process: &mut Process<'_>, launch: PendingLaunch) -> Option<u64>;

    fn on_time(&self, _number: u64, _nanoseconds: u64) {}
}

pub(super) struct Process<'a> {
    socket: BufReader<&'a UnixStream>,
    pub allocations: Allocations,
    /// A module has no name.
    handles: HashMap<u64, Kernel>,
    /// The split of cache and shared memory that each kernel has been given, if it has.
    pub cache_configs: HashMap<String, u64>,
    /// For a handle whose image has no PTX, where that is. It is read only if a kernel of it is launched.
    unread: HashMap<u64, u64>,
    /// The hashes of those that have been, by their addresses.
    read_late: HashMap<u64, Option<blake3::Hash>>,
    /// What each compiler or linker has been given.
    inputs: HashMap<u64, Vec<Option<Vec<u8>>>>,
    sources: HashMap<u64, NvrtcSource>,
}

impl<'a> Process<'a> {
    /// Follows it until it ends.
    pub fn follow(socket: &'a UnixStream, arch: Arch, watcher: &dyn Watcher) -> io::Result<()> {
        let (allocations, handles, cache_configs, unread, read_late, inputs, sources) = Default::default();
        let mut process = Self {
            socket: BufReader::new(socket),
            allocations,
            handles,
            cache_configs,
            unread,
            read_late,
            inputs,
            sources,
        };
        loop {
            let line = process.line()?;
            let (verb, rest) = line.split_once(' ').unwrap_or_default();
            let numbers: Vec<u64> = rest.split(' ').map_while(|word| word.parse().ok()).collect();
            let after = |numbers: usize| rest.splitn(numbers + 1, ' ').nth(numbers).unwrap_or("");
            match (verb, &numbers[..]) {
                ("device", &[start, size]) => process.allocations.add(start, size, Kind::Device),
                ("mapped", &[start, size]) => process.allocations.add(start, size, Kind::Mapped),
                ("pinned", &[start, size]) => process.allocations.add(start, size, Kind::Pinned),
                ("free", &[start, size]) => process.allocations.remove(start..start.saturating_add(size)),
                ("image", &[module, address]) => {
                    let image = Image::read(&mut |address, size| process.host(address, size), address, arch);
                    let is_left =
                        image.is_none() && Image::is_lasting(&mut |at, size| process.host(at, size), address);
                    process.loaded(module, image, watcher)?;
                    process.unread.extend(is_left.then_some((module, address)));
                }
                ("file", &[module, ..]) => {
                    let image = std::fs::read(after(1)).ok().and_then(|bytes| Image::of_bytes(&bytes, arch));
                    process.loaded(module, image, watcher)?;
                }
                ("handle", &[new, old, ..]) => {
                    match process.unread.get(&old).copied() {
                        Some(address) => process.unread.insert(new, address),
                        None => process.unread.remove(&new),
                    };
                    let old = process.handles.get(&old).cloned().unwrap_or_default();
                    let mangled = if after(2).is_empty() { old.mangled } else { after(2).into() };
                    process.handles.insert(new, Kernel { mangled, code: old.code });
                }
                ("cache", &[handle, config]) => {
                    process
                        .cache_configs
                        .extend(process.handles.get(&handle).map(|it| (it.mangled.clone(), config)));
                }
                ("input", &[maker, address, size]) => {
                    let ptx = (size > 0).then(|| process.host(address, Some(size))).flatten();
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
                            Image::read(&mut |at, size| process.host(at, size), address, arch)
                    {
                        ptx.truncate(memchr::memchr(0, &ptx).unwrap_or(ptx.len()));
                        process.sources.remove(&maker).into_iter().for_each(|it| watcher.on_source(&ptx, it));
                        watcher.on_ptx(image.hash(), ptx);
                    }
                    process.say("go 0")?;
                }
                (
                    "launch",
                    &[handle, ref shape @ .., arguments, extra, attributes, attribute_count, cooperative],
                ) => {
                    let shape = shape.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
                    process.read_machine_code(handle, arch, watcher);
                    let (kernel, is_cooperative) = (process.kernel(handle), cooperative != 0);
                    let launch = PendingLaunch {
                        kernel,
                        shape,
                        arguments,
                        extra,
                        attributes,
                        attribute_count,
                        is_cooperative,
                    };
                    let number = watcher.on_launch(&mut process, launch);
                    process.say(&format!("go {}", number.unwrap_or(0)))?;
                }
                ("time", &[number, nanoseconds]) => watcher.on_time(number, nanoseconds),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn loaded(&mut self, module: u64, image: Option<Image>, watcher: &dyn Watcher) -> io::Result<()> {
        let code = image.map(|image| {
            let hash = image.hash();
            watcher.on_image(hash, image);
            hash
        });
        self.handles.insert(module, Kernel { mangled: String::new(), code });
        if let Some(address) = self.unread.remove(&module) {
            self.read_late.remove(&address);
        }
        self.say("go 0")
    }

    fn read_machine_code(&mut self, handle: u64, arch: Arch, watcher: &dyn Watcher) {
        let Some(address) = self.unread.remove(&handle) else { return };
        if !self.read_late.contains_key(&address) {
            let image = Image::read_cubin(&mut |at, size| self.host(at, size), address, arch);
            let image = image.map(|image| Image { library: self.file_at(address), ..image });
            self.read_late.insert(address, image.as_ref().map(Image::hash));
            image.into_iter().for_each(|image| watcher.on_image(image.hash(), image));
        }
        self.handles.entry(handle).or_default().code = self.read_late[&address];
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
    fn kernel(&mut self, handle: u64) -> Kernel {
        if let Some(known) = self.handles.get(&handle) {
            return known.clone();
        }
        let name = if handle == 0 { Some(GRAPH.into()) } else { self.ask("name") };
        let mangled = name.map_or("(unknown)".into(), |name| String::from_utf8_lossy(&name).into_owned());
        // A graph's node has the function of a kernel that the program took from a library.
        let alike: HashSet<_> =
            self.handles.values().filter(|it| it.mangled == mangled).map(|it| it.code).collect();
        Kernel { mangled, code: alike.iter().next().filter(|_| alike.len() == 1).copied().flatten() }
    }

    /// So many bytes of its own memory, or with no size, the text there.
    pub fn host(&mut self, address: u64, size: Option<u64>) -> Option<Vec<u8>> {
        self.ask(&size.map_or(format!("text {address}"), |size| format!("host {address} {size}")))
    }

    /// Gives nothing if the driver refused, or the process has gone.
    pub fn ask(&mut self, question: &str) -> Option<Vec<u8>> {
        self.say(question).ok()?;
        let line = self.line().ok()?;
        let (status, size) = line.strip_prefix("answer ")?.split_once(' ')?;
        let (size, mut bytes): (u64, _) = (size.parse().ok()?, Vec::new());
        (&mut self.socket).take(size).read_to_end(&mut bytes).ok()?;
        (status == "0" && bytes.len() as u64 == size).then_some(bytes)
    }

    fn say(&mut self, line: &str) -> io::Result<()> {
        self.socket.get_mut().write_all(format!("{line}\n").as_bytes())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        (&mut self.socket).take(MOST_LINE_BYTES).read_until(b'\n', &mut line)?;
        Ok(String::from_utf8_lossy(line.strip_suffix(b"\n").ok_or(io::ErrorKind::UnexpectedEof)?).into())
    }
}
