//! Running nvcc's steps ourselves: to edit the code between them, and to skip those whose inputs
//! have not changed.

mod assumed;
mod cache;
mod dependencies;
mod host;
mod plan;
mod pragmas;
mod runner;

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use super::Arguments;
use crate::controls::{Control, Setting, Tool, rewrite_ptx};
use crate::error::Result;
use crate::ptx::{Module, instance_name};
use crate::sys::files;
use crate::sys::process::{self, End, Output};
use crate::text::shell_line;
pub(crate) use cache::Cache;
pub(super) use host::HOST_CODE;
use plan::{Kind, Plan, Step};
pub(super) use runner::{Caches, Compilation, Compiled, Until};
use runner::{StepRunner, Stop};

pub(super) enum Staging {
    Done(Compiled),
    /// The command makes no device code, or nvcc refuses it. Either way it is nvcc's to run.
    NotNeeded,
    /// The steps cannot be run here, for this reason.
    NotUnderstood(String),
}

impl Compilation<'_> {
    /// Runs the steps. `check` sees which controls found their sites, before any object or cubin is written.
    pub fn run(
        &self,
        arguments: &Arguments,
        check: impl FnOnce(&HashSet<String>) -> Result<()>,
    ) -> Result<Staging> {
        let plan = match self.plan(arguments)? {
            Continue(plan) => plan,
            Break(instead) => return Ok(instead),
        };
        let output = Output { end: End::Exited(0), stdout: String::new(), stderr: plan.remarks.clone() };
        let ptxas = plan.steps.iter().find(|step| step.kind == Kind::Assemble);
        let mut compiled = Compiled {
            output,
            found: HashSet::new(),
            withheld: Vec::new(),
            ran: Vec::new(),
            assembling: ptxas.map(|step| Arguments::parse(Tool::Ptxas, &step.words[1..])),
            is_whole_program: plan.is_whole_program(),
        };
        let mut runner = StepRunner { compilation: self, plan: &plan, compiled: &mut compiled };
        let attempt = runner.make_ptx().and_then(|steps| {
            // With -ptx the output is written by now, and a build system would take it as done.
            let front_ends = steps.iter().filter(|step| step.kind == Kind::FrontEnd);
            let ptx = front_ends.map(|step| self.folder.join(&step.outputs[0]));
            check(&runner.compiled.found).inspect_err(|_| {
                ptx.filter(|file| file.is_file()).for_each(|file| drop(std::fs::remove_file(file)))
            })?;
            if self.until == Until::Ptx { Ok(()) } else { runner.finish(&steps, arguments) }
        });
        match attempt {
            Ok(()) | Err(Stop::Failed) => Ok(Staging::Done(compiled)),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn plan(&self, arguments: &Arguments) -> Result<ControlFlow<Staging, Plan>> {
        let mut arguments = arguments.clone();
        if arguments.tool() == Tool::Ptxas {
            let output = arguments.value(&["o", "output-file"]).map(PathBuf::from);
            let words =
                [vec![self.toolkit.path_of(Tool::Ptxas).display().to_string()], arguments.words()].concat();
            let steps = vec![Step::new(Kind::Assemble, words, output.into_iter().collect())];
            return Ok(Continue(Plan { steps, ..Plan::default() }));
        }
        arguments.take(&["t", "threads", "keep", "save-temps", "keep-dir"]);
        arguments.extend(["--dryrun".into(), "--keep".into(), format!("--keep-dir={}", self.work.display())]);
        arguments.extend(self.control_file(Tool::Nvcc)?);
        let listing = process::run(&mut self.in_place(self.toolkit.command(&arguments)), self.limits)?;
        let has_device_code = |plan: &Plan| plan.has(Kind::FrontEnd) || plan.has(Kind::Assemble);
        Ok(match Plan::parse(&listing.stderr) {
            _ if !listing.succeeded() => Break(Staging::NotNeeded),
            Ok(plan) if has_device_code(&plan) || self.caches.snapshot.is_some() => Continue(plan),
            Ok(_) => Break(Staging::NotNeeded),
            Err(why) => Break(Staging::NotUnderstood(why)),
        })
    }
}

impl StepRunner<'_> {
    /// Runs and edits everything up to the PTX, and returns all the steps as they then stand.
    fn make_ptx(&mut self) -> Result<Vec<Step>, Stop> {
        let Compilation { caches, folder, work, .. } = *self.compilation;
        let mut steps = self.plan.steps.clone();
        for (index, step) in steps.iter_mut().enumerate() {
            match step.kind {
                Kind::Preprocess => self.run_cached(step, caches.snapshot, &[])?,
                Kind::Split => self.run_cached(step, caches.lasting, &[])?,
                Kind::FrontEnd => {
                    self.run_front_end(step)?;
                    self.specialize(step)?;
                    self.edit_ptx(&folder.join(&step.outputs[0]), &folder.join(&step.outputs[0]))?;
                }
                Kind::Assemble => {
                    let is_made_here = |ptx: &str| self.plan.outputs().any(|output| output == Path::new(ptx));
                    if let Some(users) = step.input(".ptx").filter(|ptx| !is_made_here(ptx)) {
                        let copy = work.join(format!("{index}.ptx"));
                        if self.edit_ptx(&folder.join(users), &copy)? {
                            *step = step.replacing(users, &copy.to_string_lossy());
                        }
                    }
                    // Not through -Xptxas, which would split a path at its spaces.
                    if let Some(option) = self.compilation.control_file(Tool::Ptxas)? {
                        step.line = format!("{} {}", step.line, shell_line([&option]));
                        step.words.push(option);
                    }
                }
                _ => {}
            }
        }
        Ok(steps)
    }

    /// Makes the PTX, with the unroll factors in the kernels that they are for.
    fn run_front_end(&mut self, step: &Step) -> Result<(), Stop> {
        let Compilation { caches, controls, folder, .. } = *self.compilation;
        let (ptx, mut as_written) = (folder.join(&step.outputs[0]), None);
        let named = || {
            controls.iter().filter(|it| it.site().is_some_and(|(setting, ..)| setting == Setting::UnrollIn))
        };
        if let Some(path) =
            step.input(".ii").filter(|_| controls.iter().any(Control::is_unroll)).map(Path::new)
        {
            let code = files::read(path)?;
            let unrolled = pragmas::unroll(&code, folder, controls, &mut self.compiled.found)?;
            if unrolled != code && named().next().is_some() {
                self.run_cached(step, caches.lasting, &[])?;
                as_written = Some(files::read(&ptx)?);
            }
            files::write(path, unrolled)?;
        }
        self.run_cached(step, caches.lasting, &[])?;
        if named().next().is_none() {
            return Ok(());
        }
        let naming = |mangled: &str| {
            let instance = instance_name(mangled);
            named().find(|control| control.site().is_some_and(|(_, site, _)| site == instance))
        };
        let unrolled = files::read(&ptx)?;
        let module = Module::parse(&unrolled);
        self.compiled.found.extend(module.kernels().filter_map(naming).map(Control::name));
        let Some(as_written) = as_written else { return Ok(()) };
        match module.with_kernels_from(&Module::parse(&as_written), |mangled| naming(mangled).is_none()) {
            Some(text) => files::write(&ptx, text)?,
            None => self
                .compiled
                .withheld
                .push("the unroll factors could not be kept to the kernels that they are for".into()),
        }
        Ok(())
    }

    /// Writes the PTX with its controls applied, if it has any or the caller is a tuner.
    fn edit_ptx(&mut self, from: &Path, to: &Path) -> Result<bool> {
        let Compilation { controls, caches, .. } = *self.compilation;
        let is_wanted = controls.iter().any(Control::edits_ptx) || from != to && caches.snapshot.is_some();
        if is_wanted {
            let Compiled { is_whole_program, found, .. } = self.compiled;
            let (text, withheld) = rewrite_ptx(&files::read(from)?, controls, *is_whole_program, found);
            self.compiled.withheld.extend(withheld);
            files::write(to, text)?;
        }
        Ok(is_wanted)
    }

    /// Runs what [`make_ptx`](Self::make_ptx) left.
    fn finish(&mut self, steps: &[Step], arguments: &Arguments) -> Result<(), Stop> {
        let Compilation { toolkit, caches, until, .. } = *self.compilation;
        let device_only = until == Until::Cubins;
        let mut source = None;
        for step in steps {
            match step.kind {
                Kind::Preprocess => {
                    source = arguments.inputs().find(|input| step.words.iter().any(|word| word == input))
                }
                Kind::Split | Kind::FrontEnd => {}
                Kind::Assemble => self.run_cached(step, caches.lasting, &[])?,
                Kind::PlainCompile => self.compile_plain(step, device_only)?,
                _ if device_only => {}
                Kind::HostCompile => self.compile_host(step)?,
                Kind::Fatbinary | Kind::Link => self.run(step)?,
                Kind::Dependencies => {
                    let words =
                        dependencies::arguments_for(arguments, source.unwrap_or_default(), &step.outputs[0]);
                    // Its warnings were all printed by the steps above.
                    let said = self.compiled.output.stderr.len();
                    self.run_command(toolkit.command(&Arguments::parse(Tool::Nvcc, words)))?;
                    self.compiled.output.stderr.truncate(said);
                }
            }
        }
        Ok(())
    }
}
