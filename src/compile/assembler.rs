//! Making cubins quickly: the front end runs once for all the candidates that differ only after it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::build::files_ending;
use super::{Build, Builder, KernelId, Product, Unit};
use crate::controls::Control;
use crate::error::Result;
use crate::search::{Attempt, Invalid};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::target::Arch;

pub(crate) struct Assembler {
    builder: Arc<Builder>,
    /// Those that are wanted, each with its place in the builder's list.
    units: Vec<(usize, Unit)>,
    /// Whether relocatable ones are linked.
    links: bool,
    /// In a unit that has any of these, ptxas is given no other kernel.
    entries: Vec<KernelId>,
    /// Filled by the first candidate that needs it, while the others wait.
    fronts: Arc<Mutex<Fronts>>,
}

type Fronts = HashMap<String, Arc<Mutex<Option<MadeFront>>>>;
type MadeFront = Result<Arc<Front>, Invalid>;

/// The PTX of each unit, with the arguments that nvcc would give ptxas for it.
struct Front {
    _folder: TempDir,
    units: Vec<(usize, Unit)>,
}

impl Assembler {
    /// For the units at these `places`, and a GPU of `arch`.
    pub fn new(builder: Arc<Builder>, places: impl IntoIterator<Item = usize>, arch: Arch) -> Self {
        let mut units =
            Vec::from_iter(places.into_iter().map(|place| (place, builder.units()[place].clone())));
        units.iter_mut().for_each(|(_, unit)| unit.options.keep_architecture_for(arch));
        Self { builder, units, links: false, entries: Vec::new(), fronts: Arc::default() }
    }

    /// The same for a program, whose relocatable units need each other.
    pub fn linking(builder: Arc<Builder>, places: impl IntoIterator<Item = usize>, arch: Arch) -> Self {
        let mut places = BTreeSet::from_iter(places);
        let is_relocatable = |place: &usize| builder.units()[*place].is_relocatable();
        if places.iter().any(is_relocatable) {
            places.extend((0..builder.units().len()).filter(is_relocatable));
        }
        Self { links: true, ..Self::new(builder, places, arch) }
    }

    /// Has it use the front ends of `other`, if that is for the same units.
    pub fn sharing_with(self, other: &Self) -> Self {
        let places = |it: &Self| Vec::from_iter(it.units.iter().map(|(place, _)| *place));
        if places(&self) == places(other) { Self { fronts: Arc::clone(&other.fronts), ..self } } else { self }
    }

    /// The same for these kernels alone, unless it links.
    pub fn only(&self, kernels: &[KernelId]) -> Self {
        let is_linked = self.links && self.units.iter().any(|(_, unit)| unit.is_relocatable());
        let (builder, units, fronts) =
            (Arc::clone(&self.builder), self.units.clone(), Arc::clone(&self.fronts));
        Self {
            builder,
            units,
            links: self.links,
            entries: if is_linked { Vec::new() } else { kernels.into() },
            fronts,
        }
    }

    /// Gives the cubins that a full build would.
    pub fn build(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let mut build = self.assemble(controls, ticket, cancel)?;
        if self.links {
            self.builder.link_cubins(&mut build, ticket, cancel)?;
        }
        Ok(build)
    }

    fn assemble(&self, controls: &[Control], ticket: usize, cancel: &CancelToken) -> Attempt<Build> {
        let build_sources = |controls, product| {
            let _turn = self.builder.turn(ticket);
            let sources = self.units.iter().map(|(index, unit)| (*index, unit));
            self.builder.build_units(sources, controls, product, cancel)
        };
        if controls.iter().any(|control| matches!(control, Control::Acf { .. })) {
            return build_sources(controls, Product::DeviceCode);
        }
        let is_ptx = self.units.iter().all(|(_, unit)| unit.is_ptx());
        let (late, early): (Vec<Control>, Vec<Control>) =
            controls.iter().cloned().partition(|it| it.follows_front_end() || is_ptx && it.is_fact());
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
        let mut units = front.units.clone();
        for (index, unit) in &mut units {
            let own = self.entries.iter().filter(|kernel| kernel.unit == *index);
            unit.keep_only_kernels(own.map(|kernel| &*kernel.mangled));
        }
        let units = units.iter().map(|(index, unit)| (*index, unit));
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
