//! The program under some macros, and what the agent has seen of it.

use std::sync::Arc;

use crate::capture::{Recording, Session};
use crate::compile::Build;
use crate::input::TuningInput;
use crate::measure::ProgramRunner;
use crate::measure::in_place::{Changes, Shadowed, WatchedProgram};
use crate::search::Attempt;
use crate::sys::cancel::CancelToken;

pub(super) struct Watched {
    pub program: Arc<Build>,
    /// The profile of each workload.
    pub recordings: Vec<Arc<Recording>>,
    pub kernels: WatchedProgram,
}

impl Watched {
    pub fn shadow(
        &self,
        input: &TuningInput<'_>,
        runner: &ProgramRunner,
        changes: &Changes,
        cancel: &CancelToken,
    ) -> Attempt<Shadowed> {
        let mut shadowed = Shadowed::default();
        for (arguments, recording) in input.spec.workloads().iter().zip(&self.recordings) {
            let check = |session: &Session<'_>| {
                shadowed.add(session, recording, changes, input.spec.proof(), &input.log, cancel)
            };
            input.gpu.alone(0, cancel, || runner.watched(&self.program, arguments, cancel, check))?;
            if shadowed.fault.is_some() {
                break;
            }
        }
        Ok(shadowed)
    }
}
