//! Following one process of a command, through the agent in it.
//!
//! The agent sends lines, each a word, whole numbers, and perhaps a name.
//!
//! | it says | when |
//! | --- | --- |
//! | `device`, `mapped`, `pinned` or `free`, and `ADDRESS SIZE` | memory comes or goes |
//! | `image MODULE ADDRESS`, `file MODULE PATH` | code has been loaded. It then answers questions |
//! | `handle NEW OLD NAME` | a kernel, a function or a module has been taken from another handle |
//! | `launch HANDLE SHAPE ARGUMENTS ATTRIBUTES COUNT IS_COOPERATIVE IS_IN_GRAPH` | a launch is about to be made, or with no handle, a graph's. It then answers questions |
//! | `time NUMBER NS` | a launch that was timed has finished |
//!
//! It answers each question with `answer STATUS SIZE`, and so many bytes.
//!
//! | it is asked | for |
//! | --- | --- |
//! | `host ADDRESS SIZE`, `text ADDRESS`, `device ADDRESS SIZE` | the memory there |
//! | `wait` | nothing, once the launch's stream has done all that comes before it |
//! | `locate ADDRESS`, `variable 0 0 NAME` | the start and the size of an allocation or a variable |
//! | `attribute NUMBER`, `name`, `gpu` | an attribute or the name of the function; the GPU's compute capability |
//! | `go NUMBER` | no answer. It lets the program go on, and times the launch under that number, unless it is 0 |

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use super::image::Image;
use super::memory::{Allocations, Kind};
use crate::job::Shape;
use crate::target::Arch;

/// The longest line has a kernel's name.
const MOST_LINE_BYTES: u64 = 1 << 20;
/// How a graph's launch is listed.
const GRAPH: &str = "(CUDA graphs)";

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
    pub attributes: u64,
    pub attribute_count: u64,
    pub is_cooperative: bool,
    /// Whether it only adds a node to a graph.
    pub is_in_graph: bool,
}

/// What a run of a command is for. Its methods are called on a thread for each process.
pub(super) trait Watcher: Sync {
    fn on_image(&self, _hash: blake3::Hash, _image: Image) {}

    /// Gives the number under which to time it, if it is to be.
    fn on_launch(&self, process: &mut Process, launch: PendingLaunch) -> Option<u64>;

    fn on_time(&self, _number: u64, _nanoseconds: u64) {}
}

pub(super) struct Process {
    socket: BufReader<UnixStream>,
    pub allocations: Allocations,
    /// A module has no name.
    handles: HashMap<u64, Kernel>,
}

impl Process {
    /// Follows it until it ends.
    pub fn follow(socket: UnixStream, arch: Arch, watcher: &dyn Watcher) -> io::Result<()> {
        let mut process =
            Self { socket: BufReader::new(socket), allocations: Default::default(), handles: HashMap::new() };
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
                    process.loaded(module, image, watcher)?;
                }
                ("file", &[module, ..]) => {
                    let image = std::fs::read(after(1)).ok().and_then(|bytes| Image::of_bytes(&bytes, arch));
                    process.loaded(module, image, watcher)?;
                }
                ("handle", &[new, old, ..]) => {
                    let old = process.handles.get(&old).cloned().unwrap_or_default();
                    let mangled = if after(2).is_empty() { old.mangled } else { after(2).into() };
                    process.handles.insert(new, Kernel { mangled, code: old.code });
                }
                (
                    "launch",
                    &[
                        handle,
                        a,
                        b,
                        c,
                        d,
                        e,
                        f,
                        g,
                        arguments,
                        attributes,
                        attribute_count,
                        cooperative,
                        graph,
                    ],
                ) => {
                    let (kernel, shape) = (process.kernel(handle), [a, b, c, d, e, f, g]);
                    let (is_cooperative, is_in_graph) = (cooperative != 0, graph != 0);
                    let launch = PendingLaunch {
                        kernel,
                        shape,
                        arguments,
                        attributes,
                        attribute_count,
                        is_cooperative,
                        is_in_graph,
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
            let hash = blake3::hash(image.cubin.as_ref().or(image.ptx.as_ref()).map_or(&[], Vec::as_slice));
            watcher.on_image(hash, image);
            hash
        });
        self.handles.insert(module, Kernel { mangled: String::new(), code });
        self.say("go 0")
    }

    /// One that came by a way that is not watched still has a name, from driver 12.3 on.
    fn kernel(&mut self, handle: u64) -> Kernel {
        if let Some(known) = self.handles.get(&handle) {
            return known.clone();
        }
        let name = if handle == 0 { Some(GRAPH.into()) } else { self.ask("name") };
        Kernel {
            mangled: name.map_or("(unknown)".into(), |name| String::from_utf8_lossy(&name).into()),
            code: None,
        }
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
