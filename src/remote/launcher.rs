//! The ways to get a shell on another machine. Scheduling is left to each of them.

use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

use super::slurm;
use crate::error::{Error, Result};
use crate::sys::files::path_from_env;
use crate::sys::process::{self, Limits};
use crate::target::GpuName;
use crate::text::{excerpt, list, regex, tail};

const RAY: &str = include_str!("relays/ray_relay.py");
const MODAL: &str = include_str!("relays/modal_relay.py");
/// Runs a relay as `-c` would, but with no import from the current folder.
const LOADER: &str =
    "import sys; sys.path[:] = filter(None, sys.path); exec(compile(sys.argv.pop(1), 'relay', 'exec'))";
const MODAL_IMAGE: &str = "nvidia/cuda:13.0.1-devel-ubuntu24.04";
/// Modal asks for CUDA 13.1 or later with this card.
const MODAL_B300_IMAGE: &str = "nvidia/cuda:13.1.0-devel-ubuntu24.04";
/// Our names and Modal's, the cheapest of each architecture first. It may serve a plain H100 with an H200.
#[rustfmt::skip]
const MODAL_GPUS: [(&str, &str); 13] = [
    ("T4", "T4"), ("L4", "L4"), ("L40S", "L40S"), ("A100", "A100"), ("A100-40GB", "A100-40GB"), ("A100-80GB", "A100-80GB"),
    ("A10", "A10"), ("A10G", "A10"), ("H100", "H100!"), ("H200", "H200"), ("B200", "B200"), ("B300", "B300"),
    ("RTX-PRO-6000", "RTX-PRO-6000"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Launcher {
    /// A shell on this machine.
    Local,
    /// The host may start with `USER@`.
    Ssh { host: String, port: Option<String> },
    /// With the user's options for srun.
    Slurm(Vec<String>),
    /// With the address of its cluster, or `auto`.
    Ray { address: String },
    /// With the user's image, if there is one.
    Modal { image: Option<String> },
    /// The user's command, which has at least one word.
    Exec(Vec<String>),
}

impl FromStr for Launcher {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once([':', '=']).unwrap_or((text, ""));
        let unclosed = || Error::input(format!("{} has a quote that is not closed", excerpt(text)));
        let words = || shlex::split(rest).ok_or_else(unclosed);
        let ssh = regex!(r"^//((?:[\w.][\w.@\\-]*@)?(?:[\w.][\w.-]*|\[[0-9a-fA-F:.]+\]))(?::([0-9]+))?/?$")
            .captures(rest);
        Ok(match (kind, ssh) {
            ("local", _) if rest.is_empty() => Self::Local,
            ("ssh", Some(found)) => Self::Ssh {
                host: found[1].replace(['[', ']'], ""),
                port: found.get(2).map(|port| port.as_str().into()),
            },
            ("slurm", _) => Self::Slurm(words()?),
            ("ray", _) if rest.starts_with("//") => Self::Ray { address: text.into() },
            ("ray", _) => Self::Ray { address: if rest.is_empty() { "auto" } else { rest }.into() },
            ("modal", _) => Self::Modal { image: (!rest.is_empty()).then(|| rest.into()) },
            ("exec", _) if !words()?.is_empty() => Self::Exec(words()?),
            _ => {
                return Err(Error::input(format!("{} is not a place for workers", excerpt(text)))
                    .note("write ssh://[USER@]HOST[:PORT], slurm[=OPTIONS], ray[=ADDRESS], modal[=IMAGE], exec:COMMAND or local"));
            }
        })
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("this machine"),
            Self::Ssh { host, .. } => write!(f, "ssh://{host}"),
            Self::Slurm(_) => f.write_str("Slurm"),
            Self::Ray { .. } => f.write_str("Ray"),
            Self::Modal { .. } => f.write_str("Modal"),
            Self::Exec(words) => write!(f, "exec:{}", words[0]),
        }
    }
}

impl Launcher {
    pub fn modal() -> Self {
        Self::Modal { image: None }
    }

    /// Whether each start reaches the same machine, and costs nothing.
    pub(super) fn is_one_machine(&self) -> bool {
        matches!(self, Self::Local | Self::Ssh { .. })
    }

    /// Whether the user's command starts the worker itself, and not a shell.
    pub(super) fn is_direct(&self) -> bool {
        matches!(self, Self::Exec(words) if regex!(r"tune\s+worker\b").is_match(&words.join(" ")))
    }

    /// Whether words that are added to that reach the worker. They would not in a script.
    pub(super) fn takes_arguments(&self) -> bool {
        self.is_direct()
            && matches!(self, Self::Exec(words) if words.last().is_some_and(|word| word == "worker"))
    }

    /// How long it gets to give its machine back.
    pub(super) fn grace(&self) -> Duration {
        Duration::from_secs(if let Self::Modal { .. } = self { 60 } else { 3 })
    }

    /// The command whose standard streams are those of a `sh` there.
    pub(super) fn command(
        &self,
        gpu: Option<&GpuName>,
        sandbox_limit: Duration,
        slurm_workers: usize,
        compiles: bool,
    ) -> Result<Command> {
        let mut command = match self {
            Self::Local => return Ok(Command::new("/bin/sh")),
            Self::Ray { address } => return Ok(relay(RAY, &[address])),
            Self::Modal { image } => {
                let gpu = gpu.map(modal_name).transpose()?.unwrap_or_default();
                let (image, seconds) = (modal_image(image.as_deref(), gpu)?, sandbox_limit.as_secs());
                return Ok(relay(MODAL, &["serve", image, gpu, &seconds.to_string()]));
            }
            Self::Ssh { host, port } => {
                // The child has no terminal to ask for a password on.
                let mut ssh = Command::new("ssh");
                ssh.args(["-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15"]);
                ssh.args(port.iter().flat_map(|port| ["-p", port])).args(["--", host]);
                ssh
            }
            Self::Slurm(options) => slurm::srun(options, slurm_workers, compiles, |name| env::var(name).ok()),
            Self::Exec(words) => {
                let mut program = Command::new(&words[0]);
                program.args(&words[1..]);
                program
            }
        };
        command.args((!self.is_direct()).then_some("sh"));
        Ok(command)
    }
}

fn relay(source: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(path_from_env("WARPTUNE_PYTHON").unwrap_or(PathBuf::from("python3")));
    command.args(["-c", LOADER, source]).args(arguments);
    command
}

fn modal_image<'a>(own: Option<&'a str>, gpu: &str) -> Result<&'a str> {
    match (own, gpu) {
        (Some(own), "B300") if regex!(r"nvidia/cuda:(?:1[0-2]\.|13\.0\b)").is_match(own) => {
            Err(Error::input(format!("Modal's B300 needs CUDA 13.1 or later, which {} lacks", excerpt(own)))
                .note(format!("use --remote modal={MODAL_B300_IMAGE}")))
        }
        (Some(own), _) => Ok(own),
        (None, "B300") => Ok(MODAL_B300_IMAGE),
        (None, _) => Ok(MODAL_IMAGE),
    }
}

fn modal_name(gpu: &GpuName) -> Result<&'static str> {
    let mut offered =
        MODAL_GPUS.iter().filter_map(|(ours, theirs)| Some((ours.parse::<GpuName>().ok()?, *theirs)));
    let found = match gpu.model {
        Some(_) => offered.find(|(ours, _)| ours == gpu),
        None => offered.filter(|(ours, _)| gpu.arch.runs_on(ours.arch)).min_by_key(|(it, _)| it.arch.plain()),
    };
    let all = format!("it has {}", list(MODAL_GPUS.map(|(ours, _)| ours)));
    found.map(|(_, theirs)| theirs).ok_or_else(|| Error::input(format!("Modal has no {gpu}")).note(all))
}

/// Fails unless Modal offers this GPU, and is installed and signed in. Its service is not asked.
pub(crate) fn check_modal(gpu: &GpuName) -> Result<()> {
    modal_name(gpu)?;
    let output = process::run(&mut relay(MODAL, &["check"]), &Limits::brief())?;
    if output.succeeded() { Ok(()) } else { Err(Error::input(tail(&output.text(), 1))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> String {
        let command = text.parse::<Launcher>().unwrap().command(None, Duration::ZERO, 0, false).unwrap();
        crate::text::shell_line([command.get_program()].into_iter().chain(command.get_args()))
    }

    #[test]
    fn each_place_gives_its_command() {
        assert!(line("ssh://me@gpu-1.lab:2222").ends_with(" -p 2222 -- me@gpu-1.lab sh"));
        assert!(line("ssh://[::1]").ends_with(" -- ::1 sh"));
        assert!(line("slurm=-p 'a b'").ends_with(" -p 'a b' --gres=gpu:1 sh"));
        assert!(line("slurm:--gpus=h100:1").ends_with(" --gpus=h100:1 sh"));
        assert_eq!(line("exec:kubectl exec -i pod --"), "kubectl exec -i pod -- sh");
        assert_eq!(line("exec:docker run -i image /opt/tune worker"), "docker run -i image /opt/tune worker");
        assert!(line("ray=10.0.0.1:6379").ends_with(" 10.0.0.1:6379"));
        assert!(line("ray://head:10001").ends_with(" ray://head:10001"));
        for text in ["", "host", "ssh://", "ssh://-oProxyCommand=x", "ssh://a b", "exec:", "slurm='"] {
            assert!(text.parse::<Launcher>().is_err(), "{text}");
        }
    }

    #[test]
    fn modal_is_asked_for_the_very_card() {
        let name = |text: &str| modal_name(&text.parse().unwrap()).unwrap_or("none");
        let asked = ["H100", "a10g", "A100-80GB", "sm_80", "86", "100a", "120", "V100", "H800"];
        let given = ["H100!", "A10", "A100-80GB", "A100", "A10", "B200", "RTX-PRO-6000", "none", "none"];
        assert_eq!(asked.map(name), given);
    }
}
