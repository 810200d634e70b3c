//! A small process that cleans up if this one is killed outright.
//!
//! It waits on a pipe that only we can write to, so the pipe's end means that we are gone. It then finds
//! our children and theirs by a mark in their environment. A list of process ids would miss a child that
//! was started in our last moment, and any that left its group.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::error::Result;
use crate::sys::files;

/// `$0` is the mark. If no child was running, what is left is a daemon that a build meant to leave.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
while IFS= read -r line; do
    case $line in /*) set -- "$@" "$line" ;; *) state=$line ;; esac
done
remove_listed() {
    for folder; do [ ! -f "$folder/remove-if-killed" ] || xargs -0 rm -f -- < "$folder/remove-if-killed"; done
}
remove_listed "$@"
for round in 1 2 3 4 5 6 7 8 9 10; do
    [ "$state" = busy ] || break
    found=$(grep -lsz "^$0=" /proc/[0-9]*/environ)
    [ -z "$found" ] && [ $round -gt 1 ] && break
    for file in $found; do
        id=${file#/proc/}
        kill -s KILL -- "-${id%/environ}" "${id%/environ}"
    done
    sleep 0.05
done
remove_listed "$@"
rm -rf -- "$@"
"#;

struct Guardian {
    /// Without one, as where there is no shell, the work goes on unguarded.
    process: Option<Child>,
    running: usize,
    started: u64,
}

/// The name of a variable that no other process has.
static MARK: LazyLock<String> = LazyLock::new(|| {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("WARPTUNE_PARENT_{}_{}", std::process::id(), now.as_nanos())
});

static GUARDIAN: LazyLock<Mutex<Guardian>> = LazyLock::new(|| {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, &MARK]).env("PATH", "/usr/bin:/bin").current_dir("/");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    Mutex::new(Guardian { process: shell.spawn().ok(), running: 0, started: 0 })
});

impl Guardian {
    fn tell(&mut self, line: &[u8]) {
        if let Some(process) = &mut self.process
            && matches!(process.try_wait(), Ok(None))
            && let Some(pipe) = &mut process.stdin
        {
            let _ = pipe.write_all(&[line, b"\n"].concat());
        }
    }
}

/// While this lives, the command's process and all that it starts would not outlive us.
pub(super) struct Guarded {
    /// The value of its mark.
    serial: u64,
}

impl Guarded {
    pub fn new(command: &mut Command) -> Self {
        let mut guardian = GUARDIAN.lock();
        guardian.started += 1;
        command.env(&*MARK, guardian.started.to_string());
        guardian.running += 1;
        if guardian.running == 1 {
            guardian.tell(b"busy");
        }
        Self { serial: guardian.started }
    }

    /// Kills whatever the command started that has left its process group.
    pub fn kill_strays(&self) {
        let mark = format!("{}={}", *MARK, self.serial);
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let id = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            let is_marked =
                |all: Vec<u8>| all.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes());
            if let Some(id) = id.filter(|_| fs::read(entry.path().join("environ")).is_ok_and(is_marked)) {
                let _ = kill_process(id, Signal::KILL);
            }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let mut guardian = GUARDIAN.lock();
        guardian.running -= 1;
        if guardian.running == 0 {
            guardian.tell(b"idle");
        }
    }
}

/// Has a scratch folder of our own making removed, should it still be there when we are gone.
pub(crate) fn remove_if_killed(folder: &Path) {
    let name = folder.as_os_str().as_bytes();
    if folder.is_absolute() && !name.contains(&b'\n') {
        GUARDIAN.lock().tell(name);
    }
}

/// Has these files removed with `scratch`, which is such a folder. The list replaces any earlier one.
pub(crate) fn remove_files_if_killed<'a>(
    scratch: &Path,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<()> {
    let list: Vec<&[u8]> = paths.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).collect();
    files::write_atomically(&scratch.join("remove-if-killed"), &list.concat())
}
