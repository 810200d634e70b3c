//! Running a command with the agent in each of its processes.

use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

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

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/warptune-agent.so"));
/// A command that is stopped has so long to save its work.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Session<'a> {
    pub command: UserCommand,
    /// The one on which launches will be replayed.
    pub gpu: &'a Gpu,
}

impl Session<'_> {
    pub(super) fn run(&self, watcher: &dyn Watcher, cancel: &CancelToken) -> Result<Output> {
        // Not TMPDIR, whose path may be too long for a socket. Only this user can enter the folder.
        let folder = tempfile::Builder::new().permissions(files::private()).tempdir_in("/tmp");
        let folder = folder.map_err(|cause| Error::unwritable("/tmp".as_ref(), &cause))?;
        let (socket, preloaded) = (folder.path().join("socket"), folder.path().join("warptune-agent.so"));
        let listener = UnixListener::bind(&socket).map_err(|cause| Error::unwritable(&socket, &cause))?;
        // The loader splits its list at spaces, which the cache's path may have.
        std::os::unix::fs::symlink(agent()?, &preloaded)
            .map_err(|cause| Error::unwritable(&preloaded, &cause))?;
        process::remove_if_killed(folder.path());

        let mut command = self.command.clone();
        command.environment.push(("WARPTUNE_AGENT".into(), socket.display().to_string()));
        command.append("LD_PRELOAD", &preloaded.to_string_lossy());
        // A program that was built with AddressSanitizer would refuse to start after another library.
        command.append("ASAN_OPTIONS", "verify_asan_link_order=0");

        let has_ended = AtomicBool::new(false);
        let output = thread::scope(|scope| {
            scope.spawn(|| {
                let mut sockets: Vec<Weak<UnixStream>> = Vec::new();
                for socket in listener.incoming().take_while(|_| !has_ended.load(Ordering::SeqCst)).flatten()
                {
                    // Its follower is its only owner, so it closes however that ends, and the process goes on.
                    let socket = Arc::new(socket);
                    sockets.retain(|socket| socket.strong_count() > 0);
                    sockets.push(Arc::downgrade(&socket));
                    scope.spawn(move || Process::follow(&socket, self.gpu.arch, watcher));
                }
                // What has been sent is still read. A process that has left the command's group goes on unwatched.
                sockets
                    .iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
            });
            let output = command.run(&command.limits(cancel).with_grace(GRACE));
            has_ended.store(true, Ordering::SeqCst);
            drop(UnixStream::connect(&socket));
            output
        });
        output.map_err(|error| {
            if error.kind() == ErrorKind::Failed { Error::input(error.to_string()) } else { error }
        })
    }
}

/// Its path is named by its content, so that releases do not replace each other's.
fn agent() -> Result<PathBuf> {
    let folder = files::cache_folder()?.join("agents");
    let path = folder.join(format!("{:.16}.so", blake3::hash(AGENT).to_hex()));
    if !files::read(&path).is_ok_and(|held| held == AGENT) {
        files::create_folder(&folder).and_then(|()| files::write_atomically(&path, AGENT))?;
    }
    Ok(path)
}
