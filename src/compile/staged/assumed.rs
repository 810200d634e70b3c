//! Running the front end again, with facts about launches in the preprocessed code.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::plan::Step;
use super::runner::{StepRunner, Stop};
use crate::controls::{specialize, with_assumptions};
use crate::sys::files;
use crate::sys::process::End;

impl StepRunner<'_> {
    /// Gives kernels their second bodies, in the PTX that `step` has made. All its other files stay as they are.
    pub(super) fn specialize(&mut self, step: &Step) -> Result<(), Stop> {
        let (controls, folder) = (self.compilation.controls, self.compilation.folder);
        let Some(source) = step.input(".ii").filter(|_| controls.iter().any(|it| it.is_fact())) else {
            return Ok(());
        };
        let (source, ptx, mut found) = (Path::new(source), folder.join(&step.outputs[0]), HashSet::new());
        let (code, general) = (files::read(source)?, files::read(&ptx)?);
        let others = step.outputs[1..].iter().map(|path| folder.join(path));
        let others = Vec::from_iter(others.filter_map(|path| Some((fs::read(&path).ok()?, path))));
        let text = specialize(&general, controls, &mut found, |kernels| {
            let assumed = with_assumptions(&code, kernels);
            if assumed == code {
                return Ok(None);
            }
            files::write(source, assumed)?;
            // What it says is either a repeat, or about lines that the user did not write.
            let before = self.compiled.output.clone();
            let made = match self.run_cached(step, self.compilation.caches.lasting, &[]) {
                Ok(()) => Some(files::read(&ptx)?),
                Err(Stop::Failed) if matches!(self.compiled.output.end, End::Exited(_)) => None,
                Err(stop) => return Err(stop),
            };
            self.compiled.output = before;
            Ok(made)
        });
        self.compiled.found.extend(found);
        // A build system would take code that assumes the facts, with no guard, for a finished output.
        files::write(&ptx, text.as_ref().unwrap_or(&general))?;
        files::write(source, code)?;
        others.into_iter().try_for_each(|(bytes, path)| files::write(&path, bytes))?;
        text.map(drop)
    }
}
