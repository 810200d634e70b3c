//! The kernels that a candidate changes, as winners that are yet to be proved.

use std::path::PathBuf;
use std::time::SystemTime;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{Coverage, VerificationCoverage};
use crate::artifact::{Guard, Sharing, Winner, from_base64, to_base64};
use crate::compile::{Build, Builder, DeviceModule, Fingerprint, KernelId, machine_code};
use crate::controls::Control;
use crate::gpu::Gpu;
use crate::ptx::{Entry, Fact, Float, instance_name, kernel_name};
use crate::search::{Attempt, Invalid};
use crate::stats::Comparison;
use crate::sys::cancel::CancelToken;
use crate::sys::files;

/// From sm_70 on.
const INSTRUCTION_BYTES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChangedKernel {
    /// It has no results yet. If the program's own code was not seen, it has no `original` either.
    pub winner: Winner,
    pub code: Fingerprint,
    /// Whether it is another of these, assembled again so that the agent can swap it in.
    pub is_twin: bool,
    /// Whether the program has the same original when it is not being tuned.
    pub is_usual: bool,
    /// The places of its launches among those that are replayed, and what comparing them was worth.
    pub scored: Vec<usize>,
    pub replayed: Vec<VerificationCoverage>,
    /// A variant's against the base, at its one replayed launch. No list of controls would give its code again.
    pub comparison: Option<Comparison>,
    /// In the original, and in the winner.
    pub instructions: [usize; 2],
    pub(super) reach: Reach,
}

/// What the original or the winner may do to memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Reach {
    pub argument_sizes: Vec<usize>,
    pub follows_pointers: bool,
    pub variables: Vec<String>,
    pub floats: Vec<Float>,
    /// Each with the position of the argument that it goes through, if that is known.
    pub float_atomics: Vec<(Option<usize>, Float)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    /// Any twins come last.
    pub kernels: Vec<ChangedKernel>,
    /// The names of those that the program never launched.
    pub unlaunched: Vec<String>,
    /// The cubin of the kernels that compare outputs.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub helpers: Vec<u8>,
}

/// What a changed kernel is described from.
pub(crate) struct Baseline<'a> {
    pub builder: &'a Builder,
    pub base: &'a Build,
    pub gpu: &'a Gpu,
    pub coverage: &'a Coverage,
    /// The kernel of each launch that is replayed, if that counts in the score.
    pub scored: &'a [Option<KernelId>],
    pub user_files: &'a [PathBuf],
    pub is_of_capture: bool,
}

impl ChangedKernel {
    pub fn into_twin(self) -> Self {
        Self { is_twin: true, ..self }
    }

    pub fn shares(&self, sharing: Sharing) -> bool {
        self.winner.code.as_ref().is_some_and(|code| code.has(sharing))
    }
}

impl Baseline<'_> {
    /// Under `--run`, Triton assembles its PTX with our ptxas in place of its own.
    fn is_usual(&self, kernel: &KernelId) -> bool {
        self.is_of_capture || !self.builder.units()[kernel.unit].is_generated
    }

    /// Those of a build's controls that can reach a kernel, and what each does.
    pub fn changes(&self, build: &Build, kernel: &KernelId) -> Attempt<(Vec<Control>, Vec<String>)> {
        let (module, mangled) = (build.kernel(kernel)?.0, &kernel.mangled);
        Ok(self.changes_at(build, (mangled, &entry_of(module, mangled)?)))
    }

    fn changes_at(&self, build: &Build, kernel: (&str, &Entry)) -> (Vec<Control>, Vec<String>) {
        self.builder.changes(&build.info.controls, kernel, self.user_files).into_iter().unzip()
    }

    /// `original` is the hash of the program's own code for it. If it `takes_addresses` of variables, its machine code is
    /// not what was replayed.
    pub fn changed(
        &self,
        build: &Build,
        kernel: &KernelId,
        original: Option<String>,
        takes_addresses: bool,
        cancel: &CancelToken,
    ) -> Attempt<ChangedKernel> {
        let ((module, code), own, mangled) =
            (build.kernel(kernel)?, self.base.kernel(kernel)?.0, &kernel.mangled);
        let (entry, own_entry) = (entry_of(module, mangled)?, entry_of(own, mangled)?);
        let both = [&own_entry, &entry];
        let follows_pointers = both.iter().any(|it| it.follows_pointers);
        let is_reached = |name: &String| follows_pointers || both.iter().any(|it| it.names.contains(name));
        let variables = own.variables.iter().filter(|it| !it.is_constant && is_reached(&it.name));
        let atomics = both
            .iter()
            .flat_map(|it| &it.float_atomics)
            .map(|(argument, float)| (argument.map(|it| it.0), *float));
        let reach = Reach {
            argument_sizes: own_entry.argument_sizes.clone(),
            follows_pointers,
            variables: variables.map(|variable| variable.name.clone()).collect(),
            floats: own_entry.floats.clone(),
            float_atomics: IndexSet::<_>::from_iter(atomics).into_iter().collect(),
        };
        let scored =
            (0..self.scored.len()).filter(|launch| self.scored[*launch].as_ref() == Some(kernel)).collect();
        let (controls, changes) = self.changes_at(build, (mangled, &entry));
        let is_fit = entry.argument_sizes == own_entry.argument_sizes && entry.obstacle.is_none();
        let original = original.filter(|_| is_fit);
        let instance = instance_name(mangled);
        let facts = controls.iter().filter_map(Control::fact).filter(|(own, _)| *own == instance);
        let winner = Winner {
            facts: facts.map(|(_, fact)| fact).filter(Fact::is_of_argument).collect(),
            kernel: instance,
            code: original
                .is_some()
                .then(|| self.builder.winner_code(build, kernel, &entry, own, takes_addresses, cancel))
                .transpose()?,
            original: original.unwrap_or_default(),
            gpu: self.gpu.name.clone(),
            arch: self.gpu.arch,
            guard: Guard::AllShapesBut(Vec::new()),
            variant: None,
            controls,
            changes,
            date: format!("{:.10}", humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
            verification: None,
            measured: Vec::new(),
        };
        let count = |cubin| {
            files::read(cubin)
                .map(|it| machine_code(&it, mangled).map_or(0, |code| code.len() / INSTRUCTION_BYTES))
        };
        let (instructions, replayed) = (
            [count(&own.cubin)?, count(&module.cubin)?],
            self.coverage.0.get(kernel).cloned().unwrap_or_default(),
        );
        let mut changed = ChangedKernel {
            winner,
            code,
            is_twin: false,
            is_usual: self.is_usual(kernel),
            scored,
            replayed,
            comparison: None,
            instructions,
            reach,
        };
        if let Some(new) = changed.winner.code.as_ref().filter(|code| code.has(Sharing::Address)) {
            (changed.code, changed.scored) = (Fingerprint::of(&new.cubin), Vec::new());
            changed.replayed.iter_mut().for_each(|coverage| coverage.is_blind = true);
        }
        Ok(changed)
    }
}

fn entry_of(module: &DeviceModule, mangled: &str) -> Attempt<Entry> {
    let missing = || Invalid::Build(format!("its PTX has no kernel {}", kernel_name(mangled)));
    Ok(module.entry(mangled)?.ok_or_else(missing)?)
}
