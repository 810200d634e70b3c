//! nvcc and ptxas with our `--apply-controls`.

mod caches;
mod fit;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::build::files_ending;
use super::external_build::{IGNORE_VARIABLE, Records, is_cmake_probe};
use super::staged::{Cache, Caches, Compilation, Staging, Until};
use super::unit::file_name;
use super::{Arguments, Toolkit, shell};
use crate::artifact::{Blob, ControlsFile, Origin};
use crate::controls::{Catalog, Control, Tool};
use crate::error::{Error, Result};
use crate::sys::cancel::CancelToken;
use crate::sys::process::{self, Limits, Output};
use crate::text::{list, regex, tail};
use caches::Mention;
use fit::Fit;

/// Names a controls file for every command line that names none itself.
pub(crate) const CONTROLS_VARIABLE: &str = "TUNE_CONTROLS";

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
    /// Where to say what was compiled, under `tune build` or a tuner.
    pub records: Option<Records>,
}

pub(crate) enum Wrapped {
    /// The real tool can do it all, with this command.
    Real(Command),
    /// It was run here, with edits between its steps or after them.
    Ran(Output),
}

impl Wrapped {
    fn finish(self, limits: &Limits) -> Result<Output> {
        match self {
            Self::Real(mut command) => process::run(&mut command, limits),
            Self::Ran(output) => Ok(output),
        }
    }
}

impl Wrapper<'_> {
    /// `limits` is asked for only if the tool is to be run here, and `warn` hears of what is not as it was tuned.
    pub fn run(mut self, limits: impl Fn() -> Result<Limits>, warn: impl Fn(&str)) -> Result<Wrapped> {
        let (toolkit, as_given) = (self.toolkit, self.arguments.clone());
        self.arguments = self.arguments.expanded();
        let expanded = self.arguments.words();
        self.ignore_missing_sites |= !self.arguments.take(&["ignore-missing-sites"]).is_empty();
        let records = self.records.clone();
        let warn = |text: &str| match &records {
            Some(records) if as_given.tool() == Tool::Ptxas => records.add_warning(text),
            _ => warn(text),
        };
        let file = self.choose_file(records.as_ref().and_then(Records::blob), warn);

        // Triton takes its own ptxas, and says nothing, if ours fails to give its version.
        let asks_version = self.arguments.has(&["V", "version"]);
        let is_passed_on = asks_version || is_cmake_probe(&self.arguments);
        if is_passed_on {
            self.arguments.take_controls_files();
        }
        let blob = toolkit.take_blob(&mut self.arguments)?;
        if self.arguments.tool() == Tool::Nvcc {
            shell::check_paths_in(&self.arguments)?;
        }
        let untouched = (self.arguments.words() == expanded).then(|| toolkit.command_as_given(&as_given));
        let mut real = untouched.unwrap_or_else(|| toolkit.command(&self.arguments));
        if let Some(file) = file.as_ref().filter(|_| asks_version && self.arguments.tool() == Tool::Ptxas) {
            // That text is part of the key of Triton's cache.
            let mut output = process::run(&mut real, &limits()?)?;
            output.stdout += &format!("{}\n", caches::identity(file));
            return Ok(Wrapped::Ran(output));
        }
        if is_passed_on || self.arguments.inputs().next().is_none() {
            return Ok(Wrapped::Real(real));
        }

        let recorded =
            records.as_ref().map(|records| records.add(toolkit, &self.arguments)).transpose()?.flatten();
        let is_lasting = self.arguments.tool() == Tool::Nvcc && !self.is_tuning() && !self.is_dry_run();
        let mention = is_lasting.then(|| Mention::wanted_by(&self.arguments, file.as_deref())).flatten();
        let blob = blob.filter(|blob| !blob.controls().is_empty() || self.is_tuning());
        let wrapped = match blob.zip(file) {
            Some((blob, file)) => self.apply(&blob, &file, &limits, warn)?,
            None => Wrapped::Real(real),
        };
        let recorded = records.as_ref().zip(recorded).filter(|_| self.is_tuning());
        if mention.is_none() && recorded.is_none() {
            return Ok(wrapped);
        }
        let mut output = wrapped.finish(&limits()?)?;
        if output.succeeded() {
            mention.iter().try_for_each(|mention| mention.add_to(&mut output))?;
            recorded.iter().try_for_each(|(records, invocation)| records.add_device_code(invocation))?;
        }
        Ok(Wrapped::Ran(output))
    }

    /// Has the arguments name the controls file that applies, and gives it. That of a tuner or of `tune build` is
    /// `imposed` on a project, which may name an earlier winner.
    fn choose_file(&mut self, imposed: Option<PathBuf>, warn: impl Fn(&str)) -> Option<PathBuf> {
        let named = self.arguments.clone().take_controls_files().into_iter().next();
        let own = named.clone().map_or(self.default_controls.clone(), |named| named.map(PathBuf::from));
        if let Some((own, imposed)) = own.as_ref().zip(imposed.as_ref()) {
            // One of NVIDIA's stays, and is refused beside ours.
            if !matches!(ControlsFile::read(own), Ok(ControlsFile::Foreign)) {
                self.arguments.take_controls_files();
            }
            let is_other = own.canonicalize().ok() != imposed.canonicalize().ok();
            if is_other && self.arguments.sources().next().is_some() && !self.is_tuning() {
                let (imposed, own) = (imposed.display(), own.display());
                warn(&format!("{imposed} is applied in place of {own}, which the build names"));
            }
        }
        if imposed.is_some() || named.is_none() {
            self.default_controls = imposed.or(own);
            let option = |file: &PathBuf| format!("--apply-controls={}", file.display());
            self.arguments.extend(self.default_controls.iter().map(option));
            return self.default_controls.clone();
        }
        own
    }

    /// Only a tuner's builds share its cache, so that any other has the tools' own side effects.
    fn is_tuning(&self) -> bool {
        self.records.as_ref().is_some_and(Records::are_for_tuning)
    }

    fn is_dry_run(&self) -> bool {
        self.arguments.has(&["dryrun"])
    }

    fn apply(
        &mut self,
        blob: &Blob,
        file: &Path,
        limits: impl Fn() -> Result<Limits>,
        warn: impl Fn(&str),
    ) -> Result<Wrapped> {
        let (toolkit, tool) = (self.toolkit, self.arguments.tool());
        let fit = Fit::of(blob.controls(), blob.origin(), file, &self.arguments, toolkit);
        let (controls, withheld) = self.arguments.sift(&fit.controls);
        let (controls, skipped): (Vec<Control>, Vec<Control>) =
            controls.into_iter().partition(|control| tool == Tool::Nvcc || control.applies_to_ptx());
        let mut warnings: BTreeSet<String> = fit.warnings.iter().cloned().collect();
        warnings.extend(withheld.into_iter().filter(|_| self.arguments.sources().next().is_some()));
        if !skipped.is_empty() {
            let names = list(skipped.iter().map(Control::name));
            warnings.insert(format!("ptxas cannot apply {names}; make the PTX with `tune nvcc -ptx`"));
        }
        // Another step of the same build will say it all.
        let is_quiet = self.arguments.has(&["E", "preprocess", "M", "MM"]) && tool == Tool::Nvcc;
        let warn = |text: &str| {
            if !is_quiet {
                warn(text)
            }
        };
        warnings.iter().for_each(|warning| warn(warning));

        self.arguments.apply(&controls);
        let (wrapped, found) = self.compile(&controls, blob.origin(), limits, warn)?;
        let is_alone = self.arguments.builds_program() && self.records.is_none() && fit.read.is_empty();
        let is_suspect = is_alone || fit.has_lost_a_source || fit.read.is_empty() && !found.is_empty();
        // A capture knows no source, so only its kernels tell whether this is its program.
        let is_captured = !found.is_empty() && blob.origin().is_some_and(Origin::is_of_capture);
        if is_suspect && !is_captured && !fit.unknown.is_empty() {
            warn(&format!("the blob was not tuned for {}", list(&fit.unknown)));
        }
        self.records.iter().try_for_each(|records| records.add_reached(fit.read.iter().chain(&found)))?;
        Ok(wrapped)
    }

    /// Also gives the names of the controls that found their sites.
    fn compile(
        &self,
        controls: &[Control],
        origin: Option<&Origin>,
        limits: impl Fn() -> Result<Limits>,
        warn: impl Fn(&str),
    ) -> Result<(Wrapped, HashSet<String>)> {
        let real = || Ok((Wrapped::Real(self.toolkit.command(&self.arguments)), HashSet::new()));
        let needs_stages =
            controls.iter().any(|control| control.needs_stages() || matches!(control, Control::Acf { .. }));
        if !needs_stages && !self.is_tuning() || self.is_dry_run() {
            return real();
        }

        let (work, limits) = (shell::scratch_folder()?, limits()?);
        let cache = if self.is_tuning() { Cache::lasting(Cache::limit()?) } else { None };
        let compilation = Compilation {
            toolkit: self.toolkit,
            folder: &crate::sys::files::current_folder()?,
            work: work.path(),
            controls,
            limits: &limits,
            caches: Caches { lasting: cache.as_ref(), snapshot: None },
            until: Until::Done,
        };
        match compilation.run(&self.arguments, |found| self.check_sites(controls, found, &warn))? {
            Staging::Done(compiled) => {
                BTreeSet::from_iter(compiled.withheld).iter().for_each(|warning| warn(warning));
                origin.iter().try_for_each(|origin| fit::compare_parameters(origin, work.path(), &warn))?;
                self.keep_intermediates(work.path())?;
                Ok((Wrapped::Ran(compiled.output), compiled.found))
            }
            Staging::NotUnderstood(why) if needs_stages && self.arguments.sources().next().is_some() => {
                Err(Error::failed(
                    "the blob's controls for single loops, kernels and loads cannot be applied to this build",
                )
                .note(why)
                .note("compile in a step of its own, or tune with the options of this build"))
            }
            _ => real(),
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
        let is_input = |unit: &str| self.arguments.inputs().any(|input| is_from(input, unit));
        let missing = controls.iter().filter(|control| control.lacks_site(found));
        let (gone, elsewhere): (Vec<_>, Vec<_>) =
            missing.partition(|it| matches!(it, Control::Site { unit: Some(unit), .. } if is_input(unit)));
        let is_whole = is_ptxas || self.arguments.builds_program();
        if !elsewhere.is_empty() && is_whole && self.default_controls.is_none() {
            warn(&format!("these sources do not have {}", list(elsewhere.into_iter().map(Control::name))));
        }
        check_missing_sites(&gone, self.ignore_missing_sites, warn)
    }

    /// Does what `--keep` would have.
    fn keep_intermediates(&self, work: &Path) -> Result<()> {
        let folder = Path::new(self.arguments.value(&["keep-dir"]).unwrap_or("."));
        for file in files_ending(work, "").iter().filter(|_| self.arguments.has(&["keep", "save-temps"])) {
            let copy = folder.join(file_name(file));
            fs::copy(file, &copy).map_err(|cause| Error::unwritable(&copy, &cause))?;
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
    let sites = if gone.len() == 1 { "a site that is" } else { "sites that are" };
    Err(Error::input(format!("the blob names {sites} no longer in the program"))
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
            records: None,
        };
        let output = wrapper.run(|| Ok(limits.clone()), |_| {})?.finish(&limits)?;
        if !output.succeeded() {
            return Err(Error::failed(format!("nvcc {}", output.end)).note(tail(&output.text(), 20)));
        }
        Ok(())
    }

    /// Removes our blob from a command line. Any other controls file stays, for the compiler.
    pub(crate) fn take_blob(&self, arguments: &mut Arguments) -> Result<Option<Blob>> {
        let mut without = arguments.clone();
        let files = without.take_controls_files();
        let mut ours = None;
        for file in &files {
            let unnamed = || Error::input("--apply-controls needs the name of a file");
            let path = Path::new(file.as_deref().ok_or_else(unnamed)?);
            match ControlsFile::read(path)? {
                ControlsFile::Ours(_) if files.iter().any(|other| other != file) => {
                    return Err(Error::input("--apply-controls is given more than once"));
                }
                ControlsFile::Ours(blob) => {
                    ours = Some(blob.for_build(&Vec::from_iter(arguments.architectures())))
                }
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
        let own = self.version();
        if !Catalog::for_release(own)?.takes_control_files() {
            let why = format!("NVIDIA's own controls files need CUDA 13.3 or later, and this is CUDA {own}");
            return Err(Error::input(format!("{} is not a warptune blob", path.display())).note(why));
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
