//! Which of the client's files a worker needs in order to build and run the program.

use std::path::{Path, PathBuf};

use crate::compile::{Project, Sources};
use crate::error::{Error, Result};
use crate::remote::{Bundle, Remote};
use crate::tuner::Tuner;

/// A folder of headers that is not here is taken to be there.
pub(crate) fn bundle(settings: &Tuner, remote: &Remote) -> Result<Bundle> {
    let (mut bundle, job) = (remote.bundle()?, settings.read_job()?);
    let commands = settings.build_command.iter().chain(&settings.run_command);
    if settings.build_command.is_some() && remote.sent.is_empty() && !remote.is_shared {
        return Err(Error::input("a worker needs the project's files in order to build it")
            .note("send them with --send ., or if it has this folder already, say so with --shared-folder"));
    }
    let sources: Vec<PathBuf> = match &job {
        Some(job) => vec![job.source.clone()],
        None if commands.clone().next().is_some() => Vec::new(),
        None => Project::check_sources(&settings.sources).map(|_| settings.sources.clone())?,
    };
    let mut options = settings.compiler_options();
    if let Some(job) = &job {
        options.extend(
            job.includes.iter().map(|folder| format!("-I{}", folder.display())).chain(job.options.clone()),
        );
        job.file
            .iter()
            .chain(job.arrays().filter(|path| path.is_relative() || job.source.is_absolute()))
            .try_for_each(|path| bundle.add(path))?;
    }
    bundle.add_named(
        settings
            .nvcc_options
            .iter()
            .chain(settings.workloads.iter().flatten())
            .chain(commands)
            .map(String::as_str),
    )?;

    let mut options = options.expanded();
    options
        .include_folders()
        .filter(|folder| folder.is_dir())
        .try_for_each(|folder| bundle.add_empty_folder(folder))?;
    options.take_controls_files().iter().flatten().try_for_each(|blob| bundle.add(Path::new(blob)))?;
    settings.control_files.iter().try_for_each(|path| bundle.add(path))?;
    for source in &sources {
        Sources::read(source, &options)?.names().try_for_each(|name| bundle.add(name))?;
    }
    Ok(bundle)
}
