//! Making a kernel that has no `main` ready to build.

use std::path::PathBuf;
use std::sync::Arc;

use super::RunSpec;
use crate::compile::{Arguments, Builder, Product, Project, Sources, Toolkit, Unit};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::job::{Generator, JobSpec, Plan};
use crate::log::Log;
use crate::search::if_valid;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::target::Arch;
use crate::text::list;

pub(crate) struct OpenJob {
    pub plan: Arc<Plan>,
    /// The source and its headers.
    pub sources: Vec<PathBuf>,
    /// The compiler's options that did not come from the job.
    pub options: Vec<String>,
    /// The parameters whose names the source or a library has another use for.
    pub not_macros: Vec<String>,
}

impl OpenJob {
    /// `given` is the job's source with the options of `spec`.
    pub(super) fn new(
        job: JobSpec,
        given: &Project,
        toolkit: Toolkit,
        multiprocessors: u32,
        spec: &RunSpec,
        log: &Log<'_>,
        cancel: &CancelToken,
    ) -> Result<(Self, Builder)> {
        let options = given.options().words();
        let all = Arguments::parse(Tool::Nvcc, job.options.iter().chain(&options));
        let project = Project::of_kernels(&job.source, &job.includes, &[], all, given.arch())?;
        let sources = Sources::read(&job.source, &project.arguments().expanded())?;
        let texts: Vec<_> = sources.contents().map(|(path, bytes)| (path, files::decode(bytes))).collect();
        let defines = project.arguments().expanded().take_macros();
        let plan =
            Plan::new(job, &defines, &texts, sources.is_complete, spec.macros.0.clone(), multiprocessors)?;
        drop(texts);

        let mut plan = if spec.no_check { plan.without_checks() } else { plan };
        let paths = sources.paths().map(files::from_here).collect();
        let mut builder = Builder::of_project(toolkit, &project, spec.compile_timeout())?;
        let instances = Vec::from_iter(plan.job.kernel.contains('<').then(|| plan.job.kernel.clone()));
        let choice = builder.for_kernels(sources, &instances, &plan.defaults, cancel)?;
        log.note(match (builder.nvrtc(), choice.refusal) {
            (Some(library), _) => format!("Compiling with NVRTC, from {}", library.display()),
            (None, None) => "Compiling with nvcc, which is slower: this toolkit has no NVRTC".into(),
            (None, Some(why)) => format!("Compiling with nvcc, which is slower, since NVRTC says: {why}"),
        });
        for name in &choice.hidden.names {
            let mut instead = "the source reads it as a constant";
            if choice.hidden.is_unread(name) {
                plan.keep_from_source(name)?;
                instead = "only the launch and template arguments read it";
            }
            log.note(format!("{name} is not made a macro, since its name may be in use: {instead}"));
        }
        Ok((Self { sources: paths, plan: Arc::new(plan), options, not_macros: choice.hidden.names }, builder))
    }

    /// For one whose PTX another compiler makes.
    pub(super) fn generated(
        job: JobSpec,
        generator: Generator,
        toolkit: Toolkit,
        arch: Arch,
        spec: &RunSpec,
    ) -> Result<(Self, Builder)> {
        let options = Arguments::parse(Tool::Ptxas, [format!("-arch={arch}")].iter().chain(&job.options));
        let unit = Unit::generated(files::folder_of(&job.source), &job.source, options);
        let builder =
            Builder::new(toolkit, vec![unit], None, spec.compile_timeout())?.with_generator(generator);
        let plan = Plan::new(job, &[], &[], false, spec.macros.0.clone(), 0)?;
        let plan = Arc::new(if spec.no_check { plan.without_checks() } else { plan });
        Ok((Self { plan, sources: Vec::new(), options: Vec::new(), not_macros: Vec::new() }, builder))
    }

    /// Fails if the source defines a parameter for itself, as the compiler's warnings show.
    pub fn check_obeyed(&self, builder: &Builder, cancel: &CancelToken) -> Result<()> {
        let Some(macros) = self.plan.provoking() else { return Ok(()) };
        // Each of those values is the source's own again at once, so they need not go together.
        let build = if_valid(builder.build(&macros, Product::Ptx, cancel))?;
        let warnings = build.map(|build| build.warnings()).unwrap_or_default();
        let is_overridden = |name: &&String| {
            let quoted = format!("\"{name}\"");
            warnings.lines().any(|line| line.contains(&quoted) && line.contains("redefin"))
        };
        let mut names = self.plan.space.parameters().iter().map(|parameter| &parameter.name);
        let Some(name) = names.find(is_overridden) else { return Ok(()) };
        Err(Error::input(format!("the source sets {name} itself, so it cannot be tuned"))
            .note(format!("make that a default: `#ifndef {name}`, `#define {name} ...`, `#endif`")))
    }
}

/// Fails if `spec` has options that only a program can obey.
pub(super) fn check_options(spec: &RunSpec) -> Result<()> {
    let for_programs = spec
        .options_for_programs()
        .chain([("--kernel", !spec.kernels.is_empty()), ("--shape", !spec.shapes.are_all())]);
    match list(for_programs.filter(|(_, is_given)| *is_given).map(|(option, _)| option)) {
        given if given.is_empty() => Ok(()),
        given => Err(Error::input(format!("a job has no program to run, so it cannot take {given}"))),
    }
}
