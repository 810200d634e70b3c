//! Making cubins quickly: the front end runs once for all the candidates that differ only after it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::build::files_ending;
use super::{Build, Builder, Product, Unit};
use crate::controls::Control;
use crate::error::Result;
use crate::search::Invalid;
use crate::sys::cancel::CancelToken;
use crate::sys::files;

pub(crate) struct Assembler<'a> {
    builder: &'a Builder,
    /// The places of the units that are wanted.
    units: Vec<usize>,
    /// Filled by the first candidate that needs it, while the others wait.
    fronts: Mutex<HashMap<String, Arc<Mutex<Option<MadeFront>>>>>,
}

type MadeFront = Result<Arc<Front>, Invalid>;

/// The PTX of each unit, with the arguments that nvcc would give ptxas for it.
struct Front {
    _folder: TempDir,
    units: Vec<(usize, Unit)>,
}

impl<'a> Assembler<'a> {
    pub fn new(builder: &'a Builder, units: Vec<usize>) -> Self {
        Self { builder, units, fronts: Mutex::default() }
    }

    /// Gives the cubins that a full build would. What `turn` returns is held while a compiler runs.
    pub fn build<T>(
        &self,
        controls: &[Control],
        turn: impl Fn() -> T,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        let build_sources = |controls, product| {
            let _turn = turn();
            let sources = self.units.iter().map(|&index| (index, &self.builder.units()[index]));
            self.builder.build_units(sources, controls, product, cancel)
        };
        if controls.iter().any(|control| matches!(control, Control::Acf { .. })) {
            return build_sources(controls, Product::DeviceCode);
        }
        let (late, early): (Vec<Control>, Vec<Control>) =
            controls.iter().cloned().partition(Control::follows_front_end);
        let slot = Arc::clone(self.fronts.lock().entry(format!("{early:?}")).or_default());
        let (mut ran, mut duration) = (Vec::new(), Duration::ZERO);
        let made = {
            let mut slot = slot.lock();
            match &*slot {
                Some(made) => made.clone(),
                None => slot
                    .insert(match build_sources(&early, Product::Ptx)? {
                        Ok(build) => {
                            (ran, duration) = (build.notes.ran.clone(), build.duration);
                            Ok(Arc::new(self.keep(&build)?))
                        }
                        Err(invalid) => Err(invalid),
                    })
                    .clone(),
            }
        };
        let front = match made {
            Ok(front) => front,
            Err(invalid) => return Ok(Err(invalid)),
        };

        let _turn = turn();
        let units = front.units.iter().map(|(index, unit)| (*index, unit));
        Ok(self.builder.build_units(units, &late, Product::DeviceCode, cancel)?.map(|mut build| {
            build.controls = controls.into();
            build.duration += duration;
            build.notes.ran.splice(0..0, ran);
            build
        }))
    }

    /// Copies the PTX out of a build, whose other files take megabytes.
    fn keep(&self, build: &Build) -> Result<Front> {
        let (folder, mut units) = (self.builder.scratch_folder()?, Vec::new());
        for (index, work) in &build.notes.units {
            let Some((ptx, options)) =
                files_ending(work, ".ptx").pop().zip(build.notes.assembling.get(index))
            else {
                continue;
            };
            let (copy, mut options) = (folder.path().join(format!("{index}.ptx")), options.clone());
            files::write(&copy, files::read(&ptx)?)?;
            options.keep_only_options();
            let folder = self.builder.units()[*index].folder.clone();
            units.push((
                *index,
                Unit { folder, source: copy.display().to_string(), options, is_generated: true },
            ));
        }
        Ok(Front { _folder: folder, units })
    }
}
