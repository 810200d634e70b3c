//! Making a capture's kernels ready to build.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::RunSpec;
use crate::capture::{Capture, CountedShapes, NvrtcSource, SavedLaunch};
use crate::compile::{Arguments, Builder, KernelId, Unit};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::ptx::{Module, kernel_name};
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::text::list;

pub(crate) struct OpenCapture {
    /// With only the launches of the kernels that are tuned.
    pub capture: Capture,
    /// One for each of those launches.
    pub kernels: Vec<KernelId>,
}

impl OpenCapture {
    /// Gives a unit for each module of PTX. With no kernels `asked` for, all that were saved are tuned.
    pub(super) fn new(
        mut capture: Capture,
        asked: &[String],
        shapes: &CountedShapes,
    ) -> Result<(Self, Vec<Unit>)> {
        let (folder, contents) = (files::current_folder()?.join(&capture.folder), &mut capture.contents);
        let saved = || contents.kernels.iter().filter(|share| share.tuned);
        if let Some(unknown) = asked.iter().find(|name| !saved().any(|share| share.is_called(name))) {
            let error = Error::input(format!("the capture has no launch of a kernel named {unknown}"));
            return Err(error.note(format!("it has those of {}", list(saved().map(|share| &share.name)))));
        }
        for share in &mut contents.kernels {
            share.tuned &= asked.is_empty() || asked.iter().any(|name| share.is_called(name));
        }
        let is_tuned = |name: String| contents.kernels.iter().any(|share| share.tuned && share.name == name);
        contents.launches.retain(|launch| is_tuned(kernel_name(&launch.kernel)));
        shapes.check(contents.launches.iter().filter(|it| it.weight > 0.0).map(|it| &it.shape))?;
        // A spare goes with the launch before it.
        let mut counts = true;
        contents.launches.retain(|launch| {
            counts = if launch.weight > 0.0 { shapes.has(&launch.shape) } else { counts };
            counts
        });
        for share in contents.kernels.iter_mut().filter(|_| !shapes.are_all()) {
            share.tuned &= contents.launches.iter().any(|launch| kernel_name(&launch.kernel) == share.name);
        }

        let mut modules = IndexSet::new();
        let id = |launch: &SavedLaunch| KernelId {
            unit: modules.insert_full(launch.ptx.clone()).0,
            mangled: launch.kernel.clone(),
        };
        let kernels: Vec<KernelId> = contents.launches.iter().map(id).collect();
        let unit = |(place, name): (usize, &String)| {
            let path = folder.join(name);
            let target = Module::parse(&files::read(&path)?).arch;
            let arch = if target.plain() == contents.arch { target } else { contents.arch };
            // A library's module may have hundreds of other kernels.
            let wanted =
                BTreeSet::from_iter(kernels.iter().filter(|id| id.unit == place).map(|id| &*id.mangled));
            let options =
                [format!("--gpu-name={arch}"), format!("--entry={}", Vec::from_iter(wanted).join(","))];
            Ok(Unit::generated(&folder, &path, Arguments::parse(Tool::Ptxas, options)))
        };
        let units = modules.iter().enumerate().map(unit).collect::<Result<_>>()?;
        Ok((Self { capture, kernels }, units))
    }

    /// Has each module that NVRTC made compiled from its source, so that its loops can be tuned too.
    pub(super) fn use_sources(
        &self,
        builder: &mut Builder,
        log: &Log<'_>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let Capture { folder, contents } = &self.capture;
        for place in 0..builder.units().len() {
            let own = || contents.launches.iter().zip(&self.kernels).filter(move |(_, id)| id.unit == place);
            let Some(file) = own().find_map(|(launch, _)| launch.source.as_ref()) else { continue };
            let source: NvrtcSource = files::parse_json(&files::read_text(&folder.join(file))?)?;
            let kernels = Vec::from_iter(own().map(|(_, id)| &*id.mangled));
            let name = kernel_name(kernels[0]);
            let arch = builder.units()[place].options.architectures().next().unwrap_or(contents.arch);
            let stem = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            let unpacked =
                source.unpack(&builder.scratch_folder()?.keep(), &format!("{stem:.100}.cu"), arch)?;
            if !builder.compile_from_source(place, unpacked, &source.expressions, &kernels, cancel)? {
                log.note(format!(
                    "This toolkit's NVRTC does not make the same code of {name}, so it is tuned from its PTX"
                ));
            }
        }
        Ok(())
    }
}

impl RunSpec {
    /// Fails if it has options that need a program's source, or runs of the program.
    pub fn check_for_capture(&self) -> Result<()> {
        let for_sources = [
            ("--param or --space", !self.macros.0.parameters().is_empty()),
            ("-I or -D", !self.includes.is_empty() || !self.defines.is_empty()),
            ("--acf", !self.control_files.is_empty()),
        ];
        match list(
            self.options_for_programs()
                .chain(for_sources)
                .filter(|(_, is_given)| *is_given)
                .map(|(it, _)| it),
        ) {
            given if given.is_empty() => Ok(()),
            given => Err(Error::input(format!(
                "captured launches are replayed from PTX, so they cannot take {given}"
            ))
            .note("name the sources, or use --build and --run")),
        }
    }
}
