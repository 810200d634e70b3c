//! Compiling device code with NVRTC, which is several times quicker than nvcc and needs no host compiler.

mod find;
mod request;

use std::collections::HashSet;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use parking_lot::Mutex;

use super::complaint::failed_build;
pub(crate) use super::sources::Clashes;
use super::{Cache, Toolkit};
use crate::controls::{Control, specialize};
use crate::error::{Error, Result};
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::files;
use crate::sys::process::{Conversation, End, Heard, Limits, Output, embedded};
use crate::target::ToolkitVersion;
use crate::text::tail;
pub(crate) use request::Request;

/// Part of every key. Change it when entries or keys change their meaning.
const KEY_VERSION: &str = "warptune-nvrtc-1";
/// From this release it keeps a cache of its own, and starts the driver in order to find that.
const FIRST_WITH_CACHE: ToolkitVersion = ToolkitVersion::new(12, 9);

/// An installed NVRTC. Each compile has a process to itself, which is kept for the next.
pub(crate) struct Nvrtc {
    library: PathBuf,
    idle: Mutex<Vec<Worker>>,
}

struct Worker {
    talk: Conversation,
    version: ToolkitVersion,
}

/// What a compile made. The cubin is empty unless it was asked for.
pub(crate) struct Made {
    pub ptx: Vec<u8>,
    pub cubin: Vec<u8>,
    pub log: String,
    pub was_cached: bool,
}

impl Nvrtc {
    /// The one of `toolkit`, or with none given, any that is installed.
    pub fn find(toolkit: Option<&Toolkit>) -> Result<Option<Self>> {
        Ok(find::library(toolkit)?.map(|library| Self { library, idle: Mutex::default() }))
    }

    pub fn path(&self) -> &Path {
        &self.library
    }

    /// `work` is a folder to write in.
    pub fn compile(
        &self,
        request: &Request,
        with_cubin: bool,
        cache: Option<&Cache>,
        work: &Path,
        limits: &Limits,
    ) -> Attempt<Made> {
        let ptx_only = || vec![format!("-arch={}", request.arch).replace("sm_", "compute_")];
        let own = self.header_folders().map(|folder| format!("-I{}", folder.display())).collect();
        let target = if with_cubin { request.for_cubin() } else { ptx_only() };
        let options = [request.options.clone(), own, target].concat();
        let mut bytes = Vec::from_iter(options.iter().flat_map(|option| format!("o{option}\0").into_bytes()));
        bytes.extend(&request.inputs);

        let Some(cache) = cache.filter(|_| request.is_complete) else { return self.run(bytes, work, limits) };
        let about = format!("{KEY_VERSION} {}", files::stamp(&self.library));
        let key = blake3::Hasher::new().update(about.as_bytes()).update(&bytes).finalize();
        let turn = cache.turn_for(key);
        let _turn = turn.lock();
        if let Some([ptx, cubin, log]) = cache.get(key).and_then(|parts| <[_; 3]>::try_from(parts).ok()) {
            return Ok(Made { ptx, cubin, log: String::from_utf8_lossy(&log).into(), was_cached: true });
        }
        self.run(bytes, work, limits)
            .inspect(|made| cache.put(key, &[made.ptx.clone(), made.cubin.clone(), made.log.clone().into()]))
    }

    /// The `ptx` that was made for `request`, with a second body for each kernel that `controls` have facts about.
    pub fn specialize(
        &self,
        (request, ptx): (&Request, &[u8]),
        controls: &[Control],
        cache: Option<&Cache>,
        work: &Path,
        limits: &Limits,
    ) -> Attempt<Vec<u8>> {
        // The edits of the PTX that come later report which controls found their sites.
        specialize(ptx, controls, &mut HashSet::new(), |kernels| {
            let Some(request) = request.assuming(kernels) else { return Ok(None) };
            match self.compile(&request, false, cache, work, limits) {
                Err(Failure::Invalid(Invalid::Build(_))) => Ok(None),
                made => Ok(Some(made?.ptx)),
            }
        })
    }

    fn run(&self, mut request: Vec<u8>, work: &Path, limits: &Limits) -> Attempt<Made> {
        let idle = self.idle.lock().pop();
        let mut worker = idle.map_or_else(|| self.start(limits), Ok)?;
        if worker.version >= FIRST_WITH_CACHE {
            request.extend(b"o--no-cache\0");
        }
        let folder = files::scratch_folder(work)?;
        let path = folder.path().join("request");
        files::write(&path, request)?;
        worker.talk.say(&format!("{}\n", path.display()));
        let status = match worker.talk.hear(limits)? {
            Heard::Line(status) => status,
            Heard::End(ending) => return Err(failed_build(ending).into()),
        };
        self.idle.lock().push(worker);
        let [ptx, cubin, log] =
            ["ptx", "cubin", "log"].map(|kind| fs::read(path.with_extension(kind)).unwrap_or_default());
        let log = String::from_utf8_lossy(&log).into_owned();
        let end = End::Exited(status.parse().unwrap_or(1));
        if end != End::Exited(0) {
            return Err(failed_build(&Output { end, stdout: String::new(), stderr: log }).into());
        }
        Ok(Made { ptx, cubin, log, was_cached: false })
    }

    fn start(&self, limits: &Limits) -> Result<Worker> {
        // It loads a second library by name, from wherever the loader looks.
        let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let others = env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
        let folders = env::join_paths([files::folder_of(&self.library).into()].into_iter().chain(others));
        let mut command = Command::new(embedded!("warptune-nvrtc")?);
        command.arg(&self.library).env("LD_LIBRARY_PATH", folders.unwrap_or(listed));
        let mut talk = Conversation::start(command, Stdio::null(), limits)?;
        let broken = |why: &str| {
            Error::failed(format!("{} does not work as NVRTC", self.library.display()))
                .note(tail(why, 3))
                .note("name another with WARPTUNE_NVRTC, or set that to none in order to use nvcc")
        };
        let line = match talk.hear(limits)? {
            Heard::Line(line) => line,
            Heard::End(ending) => return Err(broken(&format!("it {}\n{}", ending.end, ending.stderr))),
        };
        let version =
            line.trim_start_matches("ready ").replace(' ', ".").parse().map_err(|_| broken(&line))?;
        Ok(Worker { talk, version })
    }

    /// Those of the toolkit that it is part of, or of the packages that pip put beside it.
    fn header_folders(&self) -> impl Iterator<Item = PathBuf> {
        let root = self.library.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned();
        let target = format!("targets/{}-linux/include", env::consts::ARCH);
        let places =
            ["include", &target, "../cuda_runtime/include", "../cuda_nvcc/include", "../cuda_cccl/include"];
        let folders = places.map(|place| root.join(place)).into_iter();
        // The system's own headers are not for NVRTC.
        let folders = folders.filter(|folder| !folder.join("stdio.h").exists());
        folders.flat_map(|folder| [folder.join("cccl"), folder]).filter(|folder| folder.is_dir())
    }
}
