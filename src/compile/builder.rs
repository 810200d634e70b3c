//! Building a program's sources under controls, each build in a private folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use rayon::prelude::*;
use tempfile::TempDir;

use super::arguments::{ARCH_OPTIONS, LTO_OPTIONS};
use super::build::{Notes, executable_in, files_ending};
use super::complaint::failed_build;
use super::nvrtc::{Nvrtc, Request};
use super::sources::Hidden;
use super::staged::{Cache, Caches, Compilation, Staging, Until};
use super::{Arguments, Build, Project, Sources, Toolkit, Unit, preprocessed, shell};
use crate::controls::{Control, Tool};
use crate::error::Result;
use crate::job::Generator;
use crate::search::{Attempt, Failure, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, Limits, Output};
use crate::sys::queue::{Permit, TicketQueue};

/// How far a build goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    /// The PTX alone, with line information. It is not assembled, which crashes some releases of ptxas.
    AnnotatedPtx,
    /// The PTX alone.
    Ptx,
    /// The device code alone, which needs no `main`.
    DeviceCode,
    /// Enough to tell one program from another, and the program itself if the builder can link it.
    Program,
}

/// NVRTC in the place of nvcc's preprocessor and front end.
pub(super) struct FrontEnd {
    pub nvrtc: Nvrtc,
    pub sources: Sources,
    pub instances: Vec<String>,
    pub hidden: Hidden,
}

pub(crate) struct Builder {
    toolkit: Toolkit,
    pub(super) units: Vec<Unit>,
    /// For the units that NVRTC compiles, by their places.
    pub(super) front_ends: HashMap<usize, FrontEnd>,
    /// It makes the PTX that stands for each of the units.
    generator: Option<Generator>,
    /// The options that link the units. There are none if the user's own build does that.
    link: Option<Arguments>,
    timeout: Duration,
    /// For the compilers that may run at once.
    places: TicketQueue,
    lasting: Option<Cache>,
    snapshot: Cache,
    pub(super) scratch: TempDir,
}

impl Builder {
    pub fn new(
        toolkit: Toolkit,
        units: Vec<Unit>,
        link: Option<Arguments>,
        timeout: Duration,
    ) -> Result<Self> {
        let (scratch, limit) = (shell::scratch_folder()?, Cache::limit()?);
        let snapshot = Cache::new(scratch.path().join("cache"), limit);
        let (places, lasting) = (TicketQueue::new(1), Cache::lasting(limit));
        Ok(Self {
            toolkit,
            units,
            front_ends: HashMap::new(),
            generator: None,
            link,
            timeout,
            places,
            lasting,
            snapshot,
            scratch,
        })
    }

    /// For sources that it also links.
    pub fn of_project(toolkit: Toolkit, project: &Project, timeout: Duration) -> Result<Self> {
        Self::new(toolkit, project.units()?, Some(project.link_options()), timeout)
    }

    pub fn with_generator(self, generator: Generator) -> Self {
        Self { generator: Some(generator), ..self }
    }

    pub fn with_jobs(self, jobs: usize) -> Self {
        Self { places: TicketQueue::new(jobs), ..self }
    }

    /// Waits for a place in which to build a candidate. The lowest `ticket` goes first.
    pub fn turn(&self, ticket: usize) -> Permit<'_> {
        self.places.wait(ticket)
    }

    pub fn toolkit(&self) -> &Toolkit {
        &self.toolkit
    }

    pub(super) fn links(&self) -> bool {
        self.link.is_some()
    }

    pub fn units(&self) -> &[Unit] {
        &self.units
    }

    /// A control whose site is missing does not fail a build: see [`Build::missing_sites`].
    pub fn build(&self, controls: &[Control], product: Product, cancel: &CancelToken) -> Attempt<Build> {
        self.build_units(self.units.iter().enumerate(), controls, product, cancel)
    }

    pub(super) fn limits(&self, cancel: &CancelToken) -> Limits {
        Limits::new(self.timeout, cancel).in_background()
    }

    fn cache(&self) -> &Cache {
        self.lasting.as_ref().unwrap_or(&self.snapshot)
    }

    /// A private folder, which goes when it is dropped.
    pub fn scratch_folder(&self) -> Result<TempDir> {
        files::scratch_folder(self.scratch.path())
    }

    /// Builds some of the units, or others in their places.
    pub(super) fn build_units<'u>(
        &self,
        units: impl Iterator<Item = (usize, &'u Unit)>,
        controls: &[Control],
        product: Product,
        cancel: &CancelToken,
    ) -> Attempt<Build> {
        let limits = &self.limits(cancel);
        let (start, folder) = (Instant::now(), self.scratch_folder()?);
        let link = self.link.as_ref().filter(|_| product == Product::Program);
        let (until, extra) = match product {
            Product::AnnotatedPtx => (Until::Ptx, &["-lineinfo", "-w"][..]),
            Product::Ptx => (Until::Ptx, &[][..]),
            _ => (if link.is_some() { Until::Done } else { Until::Cubins }, &[][..]),
        };
        let caches = Caches { lasting: Some(self.cache()), snapshot: Some(&self.snapshot) };
        let mut notes = Notes::default();
        let needs_nvcc =
            controls.iter().any(|control| matches!(control, Control::Acf { stage: Tool::Nvcc, .. }));

        for (index, unit) in units.filter(|(_, unit)| product == Product::Program || unit.is_cuda()) {
            // A folder each, since two sources may have one name.
            let work = folder.path().join(index.to_string());
            files::create_folder(&work)?;
            // The unit may be one that was made from the user's, and has earlier controls among its options.
            let (allowed, withheld) = self.units[index].options.sift(controls);
            notes.withheld.extend(withheld);
            notes.found.extend(controls.iter().filter(|it| !allowed.contains(it)).map(Control::name));
            let (controls, mut unit) = (&allowed[..], unit.clone());
            if let Some(front_end) = self.front_ends.get(&index).filter(|_| !unit.is_ptx() && !needs_nvcc) {
                unit.options.extend(extra.iter().copied());
                unit = front_end
                    .make_ptx(&unit, controls, self.cache(), &work, limits, &mut notes)
                    .map_err(|failure| self.blame(failure))?;
            } else if let Some(generator) =
                self.generator.as_ref().filter(|_| unit.source == self.units[index].source)
            {
                let source = work.join("0.ptx");
                files::write(&source, &generator.get(controls).map_err(Invalid::Build)?.0)?;
                unit = Unit::generated(&unit.folder, &source, unit.options);
            }
            let is_cubin = unit.options.tool() == Tool::Ptxas
                || self.link.is_some() && link.is_none() && !unit.options.has_lto();
            let ending = if is_cubin { "cubin" } else { "o" };
            let output = work.join(format!("unit{index}.{ending}")).display().to_string();
            let mut arguments = unit.options.clone();
            arguments.apply(controls);
            let mode = if is_cubin { "-cubin" } else { "-c" };
            match arguments.tool() {
                Tool::Ptxas => arguments.extend(["-v"]),
                Tool::Nvcc => arguments.extend([&["-Xptxas=-v", mode], extra].concat()),
            }
            arguments.extend([&unit.source, "-o", &output]);
            let (toolkit, folder) = (&self.toolkit, &unit.folder);
            let compilation = Compilation { toolkit, folder, work: &work, controls, limits, caches, until };
            self.compile(&compilation, arguments, index, &mut notes)?;
            notes.units.push((index, work));
            notes.objects.push(output);
        }

        if matches!(product, Product::DeviceCode | Product::Program) {
            self.link_device_code(controls, limits, &mut notes)?;
        }
        if link.is_some() {
            self.link(&notes.objects, controls, &executable_in(folder.path()), limits)?;
        }
        let mut build = Build::inspect(folder, controls, notes, product == Product::Program)?;
        build.info.duration = start.elapsed();
        Ok(build)
    }

    /// With link-time optimisation, only a link makes the machine code that a build's figures are of.
    fn link_device_code(&self, controls: &[Control], limits: &Limits, notes: &mut Notes) -> Attempt<()> {
        let made = notes.units.iter().zip(&notes.objects);
        let units = made.map(|((index, work), object)| (&self.units[*index], work, object));
        let units: Vec<_> = units.filter(|(unit, ..)| unit.is_cuda() && unit.options.has_lto()).collect();
        let Some((first, work, _)) = units.first() else { return Ok(()) };
        self.toolkit.check_lto()?;
        let mut arguments = Arguments::parse(Tool::Nvcc, units.iter().map(|(.., object)| *object));
        arguments.extend(self.link.as_ref().unwrap_or(&first.options).words());
        arguments.take(&["x"]);
        let newest = arguments.architectures().max();
        arguments.take(&[ARCH_OPTIONS, LTO_OPTIONS].concat());
        arguments.extend(newest.map(|arch| format!("-arch={arch}")));
        arguments.apply(&arguments.sift(controls).0);
        arguments.extend(["-dlto", "-dlink", "-cubin", "-Xptxas=-v"]);
        match self.make(arguments, &work.join("linked.cubin"), limits) {
            // A project's own link may have libraries that are not known here.
            Err(Failure::Invalid(_)) if self.link.is_none() => {}
            made => notes.log += &made?.text(),
        }
        Ok(())
    }

    fn link(&self, inputs: &[String], controls: &[Control], program: &Path, limits: &Limits) -> Attempt<()> {
        // Libraries among the options must follow the objects that need them.
        let mut arguments = Arguments::parse(Tool::Nvcc, inputs);
        arguments.extend(self.link.iter().flat_map(Arguments::words));
        arguments.apply(&arguments.sift(controls).0);
        self.make(arguments, program, limits).map(drop)
    }

    pub(super) fn make(&self, mut arguments: Arguments, output: &Path, limits: &Limits) -> Attempt<Output> {
        arguments.extend(["-o".into(), output.display().to_string()]);
        let mut command = self.toolkit.command(&arguments);
        self.succeeded(process::run(command.env("TMPDIR", files::folder_of(output)), limits)?)
    }

    /// Compiles a source of our own for the program's host compiler and GPU, with none of its other options.
    pub fn compile_beside(&self, words: &[&str], output: &Path, cancel: &CancelToken) -> Attempt<()> {
        let mut arguments = Arguments::parse(Tool::Nvcc, words.iter().copied());
        arguments.extend(self.link.iter().flat_map(Arguments::choice_of_machine));
        self.make(arguments, output, &self.limits(cancel)).map(drop)
    }

    /// Compiles one unit in stages, or with plain nvcc where its steps are not understood.
    fn compile(
        &self,
        compilation: &Compilation<'_>,
        mut arguments: Arguments,
        index: usize,
        notes: &mut Notes,
    ) -> Attempt<()> {
        let output = match compilation.run(&arguments, |_| Ok(()))? {
            Staging::Done(compiled) => {
                notes.found.extend(compiled.found);
                notes.withheld.extend(compiled.withheld);
                notes.ran.extend(compiled.ran);
                notes.is_whole_program.insert(index, compiled.is_whole_program);
                notes.assembling.extend(compiled.assembling.map(|arguments| (index, arguments)));
                compiled.output
            }
            staging => {
                if let Staging::NotUnderstood(why) = staging {
                    if compilation.controls.iter().any(Control::needs_stages) {
                        let refusal = "controls for single loops, kernels and loads cannot be applied";
                        return Err(Invalid::Build(format!("{refusal}: {why}")).into());
                    }
                    notes.unstaged = Some(why);
                }
                arguments.extend(["--keep".into(), format!("--keep-dir={}", compilation.work.display())]);
                arguments.extend(compilation.control_file(Tool::Nvcc)?);
                notes.ran.push("nvcc");
                process::run(&mut compilation.in_place(self.toolkit.command(&arguments)), compilation.limits)?
            }
        };
        notes.log += &self.succeeded(output)?.text();
        Ok(())
    }

    /// Each unit's folder with its host code, and with its device code, after the preprocessor.
    pub(super) fn preprocess<'a>(
        &'a self,
        controls: &[Control],
        extra: &[&str],
        cancel: &CancelToken,
    ) -> Attempt<Vec<(&'a Path, String)>> {
        let (limits, work) = (Limits::new(self.timeout, cancel), self.scratch_folder()?);
        let pass = |(place, &(unit, side)): (usize, &(&'a Unit, &[&str]))| {
            let output = work.path().join(format!("{place}.ii"));
            let mut arguments = unit.options.clone();
            arguments.apply(controls);
            // `nvcc -E` takes one architecture, and shows a .cu file as the device compiler sees it.
            arguments.keep_newest_architecture();
            arguments.extend([&["-E", &unit.source, "-o", &output.to_string_lossy()], side, extra].concat());
            let mut command = self.toolkit.command(&arguments);
            command.current_dir(&unit.folder).env("TMPDIR", work.path());
            self.succeeded(process::run(&mut command, &limits)?)?;
            Ok((unit.folder.as_path(), files::read_text(&output)?))
        };
        let sides: [&[&str]; 2] = [&["-U__CUDA_ARCH__"], &[]];
        let of_unit = |unit: &'a Unit| {
            sides.into_iter().take(1 + usize::from(unit.is_cuda())).map(move |side| (unit, side))
        };
        let passes = Vec::from_iter(self.units.iter().filter(|unit| !unit.is_ptx()).flat_map(of_unit));
        // The first failure in their order is the one that is told.
        passes.par_iter().enumerate().map(pass).collect::<Vec<_>>().into_iter().collect()
    }

    /// The sources, then the user's own headers that they include.
    pub fn user_files(&self, cancel: &CancelToken) -> Attempt<Vec<PathBuf>> {
        let outputs = self.preprocess(&[], &[], cancel)?;
        let sources =
            self.units.iter().filter(|unit| !unit.is_generated).map(|unit| unit.folder.join(&unit.source));
        let headers = outputs.iter().flat_map(|(at, code)| preprocessed::user_files(code, at, &self.toolkit));
        let mut by_real_path = IndexMap::new();
        for file in sources.chain(headers) {
            by_real_path.entry(file.canonicalize().ok()).or_insert(files::from_here(&file));
        }
        Ok(by_real_path.into_values().collect())
    }

    /// The PTX and the cubins of a build, each with a name made from its source's.
    pub fn device_files(&self, build: &Build) -> Vec<(String, PathBuf)> {
        let mut named: Vec<(String, PathBuf)> = Vec::new();
        for (index, work) in &build.notes.units {
            let stem = Path::new(&self.units[*index].source).file_stem().unwrap_or_default().display();
            for ending in [".ptx", ".cubin"] {
                for file in files_ending(work, ending) {
                    let plain = format!("{stem}{ending}");
                    let is_taken = named.iter().any(|(name, _)| *name == plain);
                    named.push((if is_taken { format!("{stem}-{index}{ending}") } else { plain }, file));
                }
            }
        }
        named
    }

    fn succeeded(&self, output: Output) -> Attempt<Output> {
        if output.succeeded() {
            return Ok(output);
        }
        self.check_machine(&output.stderr)?;
        Err(failed_build(&output).into())
    }

    fn blame(&self, failure: Failure) -> Failure {
        let Failure::Invalid(invalid) = &failure else { return failure };
        self.check_machine(invalid.parts().1).map_or_else(Failure::Error, |()| failure)
    }

    /// Fails if what a compiler said shows that no candidate could be built.
    fn check_machine(&self, said: &str) -> Result<()> {
        crate::sys::disk::check_complaint(said, Some(self.scratch.path()))?;
        self.units.iter().try_for_each(|unit| Sources::check_named_in(said, &unit.folder))
    }
}

impl FrontEnd {
    /// Writes the PTX of `unit` in `work`, and gives that as a unit for ptxas.
    fn make_ptx(
        &self,
        unit: &Unit,
        controls: &[Control],
        cache: &Cache,
        work: &Path,
        limits: &Limits,
        notes: &mut Notes,
    ) -> Attempt<Unit> {
        let request = Request::new(&self.sources, &unit.options, controls, &self.instances, &self.hidden)?;
        let made = self.nvrtc.compile(&request, false, Some(cache), work, limits)?;
        // The step that assembles it writes the edited PTX under this name, in place of this.
        let source = work.join("0.ptx");
        files::write(
            &source,
            self.nvrtc.specialize((&request, &made.ptx), controls, Some(cache), work, limits)?,
        )?;
        notes.log += &made.log;
        notes.ran.extend((!made.was_cached).then_some("nvrtc"));
        notes.found.extend(request.found);
        Ok(Unit::generated(&unit.folder, &source, request.assembling))
    }
}
