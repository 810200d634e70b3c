//! Running a command with the agent in each of its processes.

use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use super::process::{Process, Watcher};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, Limits, Output};
use crate::target::Arch;

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/warptune-agent.so"));
/// A command that is stopped has so long to save its work.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Session<'a> {
    pub command: &'a [String],
    /// That of the GPU.
    pub arch: Arch,
    pub time_limit: Duration,
}

impl Session<'_> {
    pub fn run(&self, watcher: &dyn Watcher, cancel: &CancelToken) -> Result<Output> {
        // Not TMPDIR, whose path may be too long for a socket. Only this user can enter the folder.
        let folder = tempfile::Builder::new().permissions(files::private()).tempdir_in("/tmp");
        let folder = folder.map_err(|cause| Error::unwritable("/tmp".as_ref(), &cause))?;
        let (socket, preloaded) = (folder.path().join("socket"), folder.path().join("warptune-agent.so"));
        let listener = UnixListener::bind(&socket).map_err(|cause| Error::unwritable(&socket, &cause))?;
        // The loader splits its list at spaces, which the cache's path may have.
        std::os::unix::fs::symlink(agent()?, &preloaded)
            .map_err(|cause| Error::unwritable(&preloaded, &cause))?;
        process::remove_if_killed(folder.path());

        let (program, arguments) =
            self.command.split_first().ok_or_else(|| Error::input("the command is empty"))?;
        let append =
            |name: &str, item: &str| env::var(name).map_or(item.into(), |list| format!("{list}:{item}"));
        let mut command = Command::new(program);
        command.args(arguments).env("WARPTUNE_AGENT", &socket);
        command.env("LD_PRELOAD", append("LD_PRELOAD", &preloaded.to_string_lossy()));
        // A program that was built with AddressSanitizer would refuse to start after another library.
        command.env("ASAN_OPTIONS", append("ASAN_OPTIONS", "verify_asan_link_order=0"));

        let has_ended = AtomicBool::new(false);
        let output = thread::scope(|scope| {
            scope.spawn(|| {
                let mut sockets = Vec::new();
                for socket in listener.incoming().flatten().take_while(|_| !has_ended.load(Ordering::SeqCst))
                {
                    sockets.extend(socket.try_clone());
                    scope.spawn(|| Process::follow(socket, self.arch, watcher));
                }
                // What has been sent is still read. A process that has left the command's group goes on unwatched.
                sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
            });
            let output = process::run(&mut command, &Limits::new(self.time_limit, cancel).with_grace(GRACE));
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
