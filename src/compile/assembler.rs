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
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

pub(crate) struct Assembler {
    builder: Arc<Builder>,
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

impl Assembler {
    pub fn new(builder: Arc<Builder>, units: Vec<usize>) -> Self {
        Self { builder, units, fronts: Mutex::default() }
    }

    /// Gives the cubins that a full build would.
    pub fn build(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let build_sources = |controls, product| {
            let _turn = self.builder.turn(ticket);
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
        let mut slot = slot.lock();
        let made = match &*slot {
            Some(made) => made,
            None => slot.insert(match build_sources(&early, Product::Ptx) {
                Ok(build) => {
                    (ran, duration) = (build.info.steps.clone(), build.info.duration);
                    Ok(Arc::new(self.keep(&build)?))
                }
                Err(failure) => Err(failure.invalid()?),
            }),
        };
        let front = made.clone()?;
        drop(slot);

        let _turn = self.builder.turn(ticket);
        let units = front.units.iter().map(|(index, unit)| (*index, unit));
        let mut build = self.builder.build_units(units, &late, Product::DeviceCode, cancel)?;
        build.info.controls = controls.into();
        build.info.duration += duration;
        build.info.steps.splice(0..0, ran);
        Ok(build)
    }

    /// Copies the PTX out of a build, whose other files take megabytes.
    fn keep(&self, build: &Build) -> Result<Front> {
        let (folder, mut units) = (self.builder.scratch_folder()?, Vec::new());
        for (index, work) in &build.notes.units {
            let Some(ptx) = files_ending(work, ".ptx").pop() else { continue };
            let Some(mut options) = build.notes.assembling.get(index).cloned() else { continue };
            let copy = folder.path().join(format!("{index}.ptx"));
            files::write(&copy, files::read(&ptx)?)?;
            options.keep_only_options();
            units.push((*index, Unit::generated(&self.builder.units()[*index].folder, &copy, options)));
        }
        Ok(Front { _folder: folder, units })
    }
}
