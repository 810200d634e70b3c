//! nvcc and ptxas with our `--apply-controls`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::build::files_ending;
use super::staged::{Cache, Caches, Compilation, Staging, Until};
use super::unit::{file_name, is_source};
use super::{Arguments, Toolkit, shell};
use crate::cancel::CancelToken;
use crate::controls::{Blob, Catalog, Control, ControlsFile, Tool};
use crate::error::{Error, Result};
use crate::process::{self, Limits, Output};
use crate::text::{list, regex, tail};

/// Names a controls file for every command line that names none itself.
pub(crate) const CONTROLS_VARIABLE: &str = "TUNE_CONTROLS";
/// Set to anything but 0, it means `--ignore-missing-sites`.
pub(super) const IGNORE_VARIABLE: &str = "TUNE_IGNORE_MISSING_SITES";
pub(crate) fn ignores_missing_sites() -> bool {
    std::env::var_os(IGNORE_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0")
}

/// One call of a wrapped tool.
pub(crate) struct Wrapper<'a> {
    pub toolkit: &'a Toolkit,
    pub arguments: Arguments,
    /// The file that applies if the arguments name none.
    pub default_controls: Option<PathBuf>,
    pub ignore_missing_sites: bool,
    /// Whether to share the tuner's cache. An ordinary build does not, so it always has the tools'
    /// own side effects.
    pub use_cache: bool,
}

pub(crate) enum Wrapped {
    /// The real tool can do it all, with this command.
    Real(Command),
    /// The steps were run here, with edits between them.
    Staged(Output),
}

impl Wrapper<'_> {
    /// `limits` is asked for only if steps are to be run, and `warn` hears of what is not applied.
    pub fn run(mut self, limits: impl FnOnce() -> Result<Limits>, warn: impl Fn(&str)) -> Result<Wrapped> {
        let (toolkit, tool) = (self.toolkit, self.arguments.tool());
        let as_given = self.arguments.clone();
        self.arguments = self.arguments.expanded();
        let expanded = self.arguments.words();
        self.ignore_missing_sites |= !self.arguments.take(&["ignore-missing-sites"]).is_empty();
        if let Some(file) =
            self.default_controls.as_ref().filter(|_| self.arguments.clone().take_controls_files().is_empty())
        {
            self.arguments.extend([format!("--apply-controls={}", file.display())]);
        }
        let blob = toolkit.take_blob(&mut self.arguments)?.unwrap_or_default();
        if tool == Tool::Nvcc {
            shell::check_paths_in(&self.arguments)?;
        }
        let has_input = self.arguments.inputs().next().is_some();
        if blob.controls().is_empty() && !self.use_cache || !has_input {
            let is_untouched = self.arguments.words() == expanded;
            return Ok(Wrapped::Real(if is_untouched {
                toolkit.command_as_given(&as_given)
            } else {
                toolkit.command(&self.arguments)
            }));
        }

        let (controls, skipped): (Vec<Control>, Vec<Control>) = blob
            .controls()
            .iter()
            .cloned()
            .partition(|control| tool == Tool::Nvcc || control.applies_to_ptx());
        if !skipped.is_empty() {
            warn(&format!(
                "ptxas cannot apply {}; make the PTX with `tune nvcc -ptx`",
                list(skipped.iter().map(Control::name))
            ));
        }

        self.arguments.apply(&controls);
        let real = || Wrapped::Real(toolkit.command(&self.arguments));
        let needs_stages =
            controls.iter().any(|control| control.needs_stages() || matches!(control, Control::Acf { .. }));
        if !needs_stages && !self.use_cache || self.arguments.find(&["dryrun"]).is_some() {
            return Ok(real());
        }

        let (work, limits) = (shell::scratch_folder()?, limits()?);
        let cache = if self.use_cache { Cache::lasting(Cache::limit()?) } else { None };
        let folder = &crate::files::current_folder()?;
        let caches = Caches { lasting: cache.as_ref(), snapshot: None };
        let compilation = Compilation {
            toolkit,
            folder,
            work: work.path(),
            controls: &controls,
            limits: &limits,
            caches,
            until: Until::Done,
        };
        match compilation.run(&self.arguments, |found| self.check_sites(&controls, found, &warn))? {
            Staging::Done(compiled) => {
                self.keep_intermediates(work.path())?;
                Ok(Wrapped::Staged(compiled.output))
            }
            Staging::NotUnderstood(why) if needs_stages && self.arguments.inputs().any(is_source) => {
                Err(Error::failed(
                    "the blob's controls for single loops, kernels and loads cannot be applied to this build",
                )
                .note(why)
                .note("compile in a step of its own, or tune without -dlto"))
            }
            _ => Ok(real()),
        }
    }

    /// A site has to be found only in the source in which it was tuned: other files of a project
    /// are built with the same blob.
    fn check_sites(&self, controls: &[Control], found: &HashSet<String>, warn: &impl Fn(&str)) -> Result<()> {
        let is_ptxas = self.arguments.tool() == Tool::Ptxas;
        // The PTX of k.cu is k.ptx.
        let is_from = |input: &str, unit: &str| {
            file_name(input) == unit
                || input.ends_with(".ptx") && Path::new(input).file_stem() == Path::new(unit).file_stem()
        };
        let missing =
            controls.iter().filter(|control| control.site().is_some() && !found.contains(&control.name()));
        let (gone, elsewhere): (Vec<_>, Vec<_>) = missing.partition(
            |control| matches!(control, Control::Site { unit: Some(unit), .. } if self.arguments.inputs().any(|input| is_from(input, unit))),
        );
        if !elsewhere.is_empty()
            && (is_ptxas || self.arguments.builds_program())
            && self.default_controls.is_none()
        {
            warn(&format!(
                "these sources do not have {}",
                list(elsewhere.iter().map(|control| control.name()))
            ));
        }
        check_missing_sites(&gone, self.ignore_missing_sites, warn)
    }

    /// Does what `--keep` would have.
    fn keep_intermediates(&self, work: &Path) -> Result<()> {
        let folder = Path::new(self.arguments.values(&["keep-dir"]).last().unwrap_or("."));
        for file in files_ending(work, "")
            .into_iter()
            .filter(|_| self.arguments.find(&["keep", "save-temps"]).is_some())
        {
            let copy = folder.join(file_name(&file));
            fs::copy(&file, &copy).map_err(|cause| Error::unwritable(&copy, &cause))?;
        }
        Ok(())
    }
}

/// Fails on controls whose sites are gone, unless told to `ignore` them.
pub(crate) fn check_missing_sites(gone: &[&Control], ignore: bool, warn: impl Fn(&str)) -> Result<()> {
    let names: Vec<String> = gone.iter().map(|control| control.name()).collect();
    if ignore || gone.is_empty() {
        names.iter().for_each(|name| warn(&format!("{name} is not in this build, so it is not applied")));
        return Ok(());
    }
    Err(Error::input(format!(
        "the blob names {} no longer in the program",
        if gone.len() == 1 { "a site that is" } else { "sites that are" }
    ))
    .note(names.join("\n"))
    .note(format!("tune again, or go on without with --ignore-missing-sites or {IGNORE_VARIABLE}=1")))
}

impl Toolkit {
    /// Runs nvcc as `tune nvcc` does, expanding a blob given with `--apply-controls FILE`.
    /// If the build fails or outlasts `timeout`, the error holds the compiler's message.
    pub fn compile(&self, arguments: &[&str], timeout: Duration) -> Result<()> {
        let limits = Limits::new(timeout, &CancelToken::new());
        let arguments = Arguments::parse(Tool::Nvcc, arguments.iter().copied());
        let wrapper = Wrapper {
            toolkit: self,
            arguments,
            default_controls: None,
            ignore_missing_sites: false,
            use_cache: false,
        };
        let output = match wrapper.run(|| Ok(limits.clone()), |_| {})? {
            Wrapped::Real(mut command) => process::run(&mut command, &limits)?,
            Wrapped::Staged(output) => output,
        };
        if output.succeeded() {
            Ok(())
        } else {
            Err(Error::failed(format!("nvcc {}", output.end)).note(tail(&output.text(), 20)))
        }
    }

    /// Removes our blob from a command line. Any other controls file stays, for the compiler.
    pub(crate) fn take_blob(&self, arguments: &mut Arguments) -> Result<Option<Blob>> {
        let mut without = arguments.clone();
        let files = without.take_controls_files();
        let mut ours = None;
        for file in &files {
            let path = Path::new(
                file.as_deref().ok_or_else(|| Error::input("--apply-controls needs the name of a file"))?,
            );
            match ControlsFile::read(path)? {
                ControlsFile::Ours(_) if files.iter().any(|other| other != file) => {
                    return Err(Error::input("--apply-controls is given more than once"));
                }
                ControlsFile::Ours(blob) => ours = Some(*blob),
                ControlsFile::Foreign => self.check_foreign(path, arguments)?,
            }
        }
        if let Some(blob) = &ours {
            self.check_controls(blob.controls())?;
            *arguments = without;
        }
        Ok(ours)
    }

    fn check_foreign(&self, path: &Path, arguments: &Arguments) -> Result<()> {
        if !Catalog::for_release(self.version())?.takes_control_files() {
            return Err(Error::input(format!("{} is not a warptune blob", path.display())).note(format!(
                "NVIDIA's own controls files need CUDA 13.3 or later, and this is CUDA {}",
                self.version()
            )));
        }
        // nvcc hands the items of -Xptxas to its shell with no quotes.
        let is_unquoted = arguments.tool() == Tool::Nvcc
            && !arguments.clone().take_from_ptxas(&["apply-controls"]).is_empty();
        if is_unquoted && !regex!(r"^[\w./+=@%:-]+$").is_match(&path.to_string_lossy()) {
            return Err(Error::input(format!("-Xptxas cannot safely pass on the path {}", path.display()))
                .note("use one of letters, digits and . _ - /"));
        }
        Ok(())
    }
}
