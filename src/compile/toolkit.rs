//! One installed CUDA compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::arguments::HIDDEN_FLAGS;
use super::{Arguments, shell};
use crate::controls::{Catalog, Control, Tool};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::sys::process::{self, Limits};
use crate::target::{Arch, ToolkitVersion};
use crate::text::{list, regex, shell_line, tail};

/// Names the program that external_build/hook.cpp starts in place of nvcc.
pub(super) const HOOK_VARIABLE: &str = "WARPTUNE_WRAPPER";

/// An nvcc that runs, and its release.
///
/// ```no_run
/// let toolkit = warptune::Toolkit::find()?;
/// println!("CUDA {} at {}", toolkit.version(), toolkit.path().display());
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Toolkit {
    nvcc: PathBuf,
    version: ToolkitVersion,
    /// The full version, such as `13.0.88`.
    build: String,
}

impl Toolkit {
    /// The nvcc at this path, or in this folder or its `bin`.
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let inside = [path.join("nvcc"), path.join("bin/nvcc")].into_iter().find(|file| file.is_file());
        // Called through a link, nvcc does not find its headers.
        let nvcc = inside.as_deref().unwrap_or(path).canonicalize();
        let nvcc =
            nvcc.map_err(|cause| Error::input(format!("there is no nvcc at {}: {cause}", path.display())))?;
        if nvcc.is_dir() {
            return Err(Error::input(format!("there is no nvcc in {}", path.display())));
        }
        shell::check_path(&nvcc)?;
        let banner = process::run(Command::new(&nvcc).arg("--version"), &Limits::brief())
            .map_err(|error| Error::input(error.to_string()))?
            .text();
        let version = ToolkitVersion::from_banner(&banner).ok_or_else(|| {
            Error::input(format!("{} is not nvcc: its --version names no CUDA release", nvcc.display()))
                .note(tail(&banner, 2))
        })?;
        Catalog::for_release(version).map_err(|error| error.at(nvcc.display()))?;
        let build = regex!(r"\bV(\d[\d.]*)").captures(&banner).map_or(version.to_string(), |it| it[1].into());
        Ok(Self { nvcc, version, build })
    }

    /// The path of nvcc itself.
    pub fn path(&self) -> &Path {
        &self.nvcc
    }

    /// Its CUDA release.
    pub fn version(&self) -> ToolkitVersion {
        self.version
    }

    pub(crate) fn build(&self) -> &str {
        &self.build
    }

    /// The folder above `bin`.
    pub(super) fn root(&self) -> &Path {
        self.nvcc.ancestors().nth(2).unwrap_or(Path::new("/"))
    }

    pub(super) fn path_of(&self, tool: Tool) -> PathBuf {
        if tool == Tool::Nvcc { self.nvcc.clone() } else { self.nvcc.with_file_name(tool.name()) }
    }

    /// The tool with these arguments, which already hold any flags from the environment.
    pub(super) fn command(&self, arguments: &Arguments) -> Command {
        let mut command = self.command_as_given(arguments);
        HIDDEN_FLAGS.iter().fold(&mut command, Command::env_remove);
        command
    }

    /// The tool with these arguments, and what this installation needs in order to link.
    pub(super) fn command_as_given(&self, arguments: &Arguments) -> Command {
        let mut command = Command::new(self.path_of(arguments.tool()));
        command.args(arguments.words()).env_remove(HOOK_VARIABLE);
        // The PyPI packages keep their libraries in `lib`, and some have nvcc look in `lib64`.
        let libraries = self.root().join("lib");
        if arguments.tool() == Tool::Nvcc
            && arguments.inputs().next().is_some()
            && libraries.join("libcudart_static.a").exists()
            && !self.root().join("lib64").exists()
        {
            command.arg("-L").arg(libraries);
        }
        command
    }

    /// The architectures that it builds for, oldest first, less their `a` and `f` forms.
    pub(super) fn architectures(&self) -> Result<Vec<Arch>> {
        let listing = process::run(Command::new(&self.nvcc).arg("--list-gpu-code"), &Limits::brief())?;
        let mut known: Vec<Arch> = listing.stdout.split_whitespace().flat_map(str::parse).collect();
        known.sort();
        Ok(known)
    }

    /// The architectures that a command line builds for, as nvcc itself reads it if it does not name them.
    pub(super) fn targets_of(&self, arguments: &Arguments) -> Vec<Arch> {
        let mut targets: Vec<Arch> = arguments.architectures().collect();
        if arguments.tool() == Tool::Nvcc && (targets.is_empty() || arguments.leaves_architecture_open()) {
            let listing = process::run(self.command(arguments).arg("--dryrun"), &Limits::brief());
            let steps = listing.map(|output| output.stderr).unwrap_or_default();
            let named = regex!(r"-arch[= ](?:sm|compute)_(\w+)").captures_iter(&steps);
            targets.extend(named.flat_map(|found| found[1].parse::<Arch>()));
        }
        targets.sort();
        targets.dedup();
        targets
    }

    /// Where PyPI's packages put the library for link-time optimisation, and where nvlink wants it, if it is not there.
    pub(super) fn misplaced_nvvm(&self) -> Option<[PathBuf; 2]> {
        let places = ["lib/libnvvm.so.4", "nvvm/lib64/libnvvm.so"].map(|place| self.root().join(place));
        (places[0].exists() && !places[1].exists()).then_some(places)
    }

    pub(super) fn check_lto(&self) -> Result<()> {
        let Some([library, wanted]) = self.misplaced_nvvm() else { return Ok(()) };
        let (folder, link) = (shell_line([files::folder_of(&wanted)]), shell_line([&library, &wanted]));
        let why = "-dlto needs libnvvm.so, which this toolkit does not have where nvlink looks for it";
        Err(Error::input(why).note(format!("to mend that: mkdir -p {folder} && ln -s {link}")))
    }

    /// Refuses an architecture that this compiler cannot build for, naming those that it can.
    pub(crate) fn check_arch(&self, arch: Arch) -> Result<()> {
        let known = self.architectures()?;
        // The listing leaves out the `a` and `f` forms, so nvcc is asked about those.
        let words = [&arch.gencode(), "--dryrun", "-cubin", "x.cu"];
        let ask = || process::run(Command::new(&self.nvcc).args(words), &Limits::brief());
        let accepts = || ask().is_ok_and(|output| !output.stderr.contains("architecture"));
        if known.is_empty() || known.contains(&arch) || known.contains(&arch.plain()) && accepts() {
            return Ok(());
        }
        Err(Error::input(format!("nvcc {} cannot build for {arch}", self.version))
            .note(format!("it supports {}", list(known)))
            .note("choose one with --arch, or another compiler with --nvcc"))
    }

    /// Refuses controls that came with a later release.
    pub(crate) fn check_controls(&self, controls: &[Control]) -> Result<()> {
        for control in controls {
            if let Some(needed) = Catalog::first_with(control).filter(|needed| *needed > self.version) {
                let (name, own) = (control.name(), self.version);
                let why = format!("the blob sets {name}, which needs CUDA {needed}; this is CUDA {own}");
                return Err(Error::input(why).note("use a newer compiler, or tune again with this one"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
impl Toolkit {
    /// The machine's own compiler, or else one from PyPI, and then those in `WARPTUNE_TEST_NVCC`.
    pub(crate) fn for_tests() -> Vec<Self> {
        let extra = std::env::var_os("WARPTUNE_TEST_NVCC").unwrap_or_default();
        let extra = std::env::split_paths(&extra).filter(|path| !path.as_os_str().is_empty()).map(Self::at);
        let own = Self::find().or_else(|_| Self::fetch(ToolkitVersion::new(13, 0)));
        [own].into_iter().chain(extra).collect::<Result<_>>().unwrap()
    }
}
