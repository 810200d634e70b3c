//! The ways to turn a candidate's controls into code.

use std::sync::Arc;

use super::assembler::Assembler;
use super::{Build, Builder, ExternalBuild, Fingerprint, KernelId, Product};
use crate::controls::Control;
use crate::job::Plan;
use crate::search::{Attempt, Invalid, if_valid};
use crate::sys::cancel::CancelToken;
use crate::target::Arch;

pub(crate) trait Compiler: Send + Sync {
    /// Builds whose fingerprints are equal get equal scores. The lowest `ticket` gets a core first.
    fn compile(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build>;
}

/// Builds all the sources, or what a project's own build was seen to compile.
pub(crate) struct ProgramCompiler {
    pub builder: Arc<Builder>,
    pub product: Product,
    pub project: Option<Arc<ExternalBuild>>,
}

impl Compiler for ProgramCompiler {
    fn compile(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let _turn = (self.builder.turn(ticket), self.project.as_deref().map(ExternalBuild::hold_still));
        self.builder.build(controls, self.product, cancel)
    }
}

/// Makes only the cubins that hold some kernels. The fingerprint is of those kernels alone.
pub(crate) struct KernelCompiler(Assembler, Vec<KernelId>);

impl KernelCompiler {
    pub fn new(builder: Arc<Builder>, kernels: Vec<KernelId>, arch: Arch) -> Self {
        Self(Assembler::linking(builder, kernels.iter().map(|kernel| kernel.unit), arch), kernels)
    }

    pub fn sharing_with(self, other: &Assembler) -> Self {
        Self(self.0.sharing_with(other), self.1)
    }

    /// Has ptxas leave out all other kernels, if that gives these the code that they have in the `whole` build. Gives it
    /// with its own build of the same controls.
    pub fn narrowed(self, whole: &Build, cancel: &CancelToken) -> Attempt<(Self, Build)> {
        let (controls, narrow) = (&whole.info.controls, Self(self.0.only(&self.1), self.1.clone()));
        match if_valid(narrow.compile(controls, 0, cancel))? {
            Some(build) if build.info.fingerprint == self.fingerprint(whole)? => Ok((narrow, build)),
            _ => self.compile(controls, 0, cancel).map(|build| (self, build)),
        }
    }

    pub fn fingerprint(&self, build: &Build) -> Attempt<Fingerprint> {
        let prints: Attempt<Vec<_>> = self.1.iter().map(|kernel| Ok(build.kernel(kernel)?.1)).collect();
        prints.map(Fingerprint::of_all)
    }
}

impl Compiler for KernelCompiler {
    fn compile(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let mut build = self.0.build(controls, ticket, cancel)?;
        build.info.fingerprint = self.fingerprint(&build)?;
        Ok(build)
    }
}

/// Makes a job's cubin. The fingerprint is of the code and the launch together.
pub(crate) struct JobCompiler(Assembler, Arc<Plan>);

impl JobCompiler {
    pub fn new(builder: Arc<Builder>, plan: Arc<Plan>, arch: Arch) -> Self {
        Self(Assembler::new(builder, [0], arch), plan)
    }
}

impl Compiler for JobCompiler {
    fn compile(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let invalid = if self.1.job.generator.is_some() { Invalid::Build } else { Invalid::NoScore };
        let shape = Fingerprint::of(format!("{:?}", self.1.shape(controls).map_err(invalid)?).as_bytes());
        let mut build = self.0.build(&self.1.for_compiler(controls), ticket, cancel)?;
        build.info.controls = controls.into();
        build.info.fingerprint = Fingerprint::of_all([build.info.device_code, shape]);
        Ok(build)
    }
}
