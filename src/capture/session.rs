//! Running a command with the agent in each of its processes.

use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::process::{Process, Watcher};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::Gpu;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, Output, UserCommand};
use crate::target::Arch;

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/warptune-agent.so"));
/// Where the agent finds its tuner, and the file for which it starts one if there is none.
const SOCKET_VARIABLE: &str = "WARPTUNE_AGENT";
pub(crate) const WINNERS_VARIABLE: &str = "WARPTUNE_WINNERS";
/// A command that is stopped has so long to save its work.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Session<'a> {
    pub command: UserCommand,
    /// The one on which launches will be replayed.
    pub gpu: &'a Gpu,
}

impl Session<'_> {
    pub fn run(&self, watcher: &impl Watcher, cancel: &CancelToken) -> Result<Output> {
        let run = |command: UserCommand| command.run(&command.limits(cancel).with_grace(GRACE));
        with_agent(&self.command, &[self.gpu.arch], watcher, run).map_err(|error| {
            if error.kind() == ErrorKind::Failed { Error::input(error.to_string()) } else { error }
        })
    }
}

/// Gives `run` the command with the agent in it, and follows each of its processes until `run` returns.
pub(super) fn with_agent<T>(
    command: &UserCommand,
    architectures: &[Arch],
    watcher: &impl Watcher,
    run: impl FnOnce(UserCommand) -> Result<T>,
) -> Result<T> {
    // Not TMPDIR, whose path may be too long for a socket. Only this user can enter the folder.
    let folder = tempfile::Builder::new().permissions(files::private()).tempdir_in("/tmp");
    let folder = folder.map_err(|cause| Error::unwritable("/tmp".as_ref(), &cause))?;
    let (socket, mut preloaded) = (folder.path().join("socket"), agent()?);
    let listener = UnixListener::bind(&socket).map_err(|cause| Error::unwritable(&socket, &cause))?;
    if !can_be_preloaded(&preloaded) {
        let own = std::mem::replace(&mut preloaded, folder.path().join("warptune-agent.so"));
        std::os::unix::fs::symlink(own, &preloaded).map_err(|cause| Error::unwritable(&preloaded, &cause))?;
    }
    process::remove_if_killed(folder.path());

    let mut command = command.clone();
    command.environment.push((SOCKET_VARIABLE.into(), socket.display().to_string()));
    preload(&mut command, &preloaded);

    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut sockets: Vec<Weak<UnixStream>> = Vec::new();
            for socket in listener.incoming().take_while(|_| !has_ended.load(Ordering::SeqCst)).flatten() {
                // Its follower is its only owner, so it closes however that ends, and the process goes on.
                let socket = Arc::new(socket);
                sockets.retain(|socket| socket.strong_count() > 0);
                sockets.push(Arc::downgrade(&socket));
                scope.spawn(move || Process::follow(&socket, architectures, watcher));
            }
            // What has been sent is still read. A process that has left the command's group goes on unwatched.
            sockets.iter().filter_map(Weak::upgrade).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        });
        let result = run(command);
        has_ended.store(true, Ordering::SeqCst);
        if UnixStream::connect(&socket).is_err() {
            // SAFETY: the listener is open. With its file removed, only this ends the wait for it.
            unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RDWR) };
        }
        result
    })
}

/// The loader splits its list at spaces and colons.
pub(crate) fn can_be_preloaded(library: &Path) -> bool {
    library.to_str().is_some_and(|path| !path.contains([' ', ':']))
}

pub(crate) fn preload(command: &mut UserCommand, agent: &Path) {
    command.append("LD_PRELOAD", &agent.to_string_lossy());
    // A program that was built with AddressSanitizer would refuse to start after another library.
    command.append("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/// Its path is named by its content, so that releases do not replace each other's.
pub(crate) fn agent() -> Result<PathBuf> {
    let folder = files::cache_folder()?.join("agents");
    let path = folder.join(format!("{:.16}.so", blake3::hash(AGENT).to_hex()));
    if !files::read(&path).is_ok_and(|held| held == AGENT) {
        files::create_folder(&folder).and_then(|()| files::write_atomically(&path, AGENT))?;
    }
    Ok(path)
}
