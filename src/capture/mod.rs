//! Watching any command at the CUDA driver, and saving some of its launches so that they can be replayed without it.

mod arguments;
mod choice;
mod constancy;
mod extension;
mod folder;
mod image;
mod launch;
mod memory;
mod nvrtc_source;
mod origin;
mod picks;
mod process;
mod profile;
mod recording;
mod replacements;
mod save;
mod session;
mod shapes;
mod swap;

use std::path::Path;
use std::time::Duration;

use crate::compile::scratch_folder;
use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuAccess, Survey};
use crate::log::Log;
use crate::ptx::{instance_name, is_template, kernel_name};
use crate::sys::cancel::CancelToken;
use crate::sys::process::UserCommand;
use crate::text::count;
pub(crate) use arguments::words;
pub(crate) use choice::{KernelShare, describe_shares};
use folder::Contents;
pub(crate) use folder::{Buffer, Capture, Draft, SavedLaunch};
pub(crate) use image::number;
pub(crate) use launch::as_ms;
pub(crate) use memory::Kind;
pub(crate) use nvrtc_source::NvrtcSource;
pub(crate) use process::{Function, PendingLaunch, Process, Watcher};
pub(crate) use profile::{Profile, Wanted};
pub(crate) use recording::{FirstRun, Recording};
pub(crate) use replacements::{Replacements, load};
pub(crate) use save::{Saving, save};
pub(crate) use session::{Session, WINNERS_VARIABLE, agent, can_be_preloaded, preload};
pub(crate) use shapes::{CountedShapes, ShapePattern, describe_shape};
pub(crate) use swap::{Swapper, Usage};

/// A command that has been captured on this machine, and can be run again.
pub(crate) struct Captured {
    pub capture: Capture,
    pub command: UserCommand,
    pub gpu: Gpu,
    /// Its first run.
    pub recording: Recording,
}

/// What the user asks of a capture.
pub(crate) struct CaptureSpec<'a> {
    pub command: &'a [String],
    /// With none, a new one in `warptune-captures`.
    pub folder: Option<&'a Path>,
    /// With none, those that take enough of the time.
    pub kernels: &'a [String],
    pub shapes: &'a CountedShapes,
    /// A command that still runs after this long is stopped.
    pub time_limit: Duration,
}

/// Runs the command once to learn where its time goes, and once more to save the launches that stand for that.
pub(crate) fn capture(spec: &CaptureSpec<'_>, log: &Log<'_>, cancel: &CancelToken) -> Result<Captured> {
    let gpu = local_gpu()?;
    let (folder, scratch) = (folder::plan(spec.folder, spec.command)?, scratch_folder()?);
    // CuPy has to compile, since its cache keeps no PTX.
    let environment = vec![("CUPY_CACHE_DIR".into(), scratch.path().display().to_string())];
    let (words, time_limit) = (spec.command.into(), spec.time_limit);
    let session =
        Session { command: UserCommand { words, environment, time_limit, ..Default::default() }, gpu: &gpu };
    let access = GpuAccess::new(Some(&gpu), log.clone())?;

    log.note("Running the command, to see where the GPU's time goes");
    let mut recording = access.alone(0, cancel, || Recording::take(&session, cancel))?;
    extension::add_ptx(&mut recording.seen, gpu.arch, log, cancel)?;
    let mut profile = Profile::of(&recording, None, spec.shapes).map_err(Error::without_fallback)?;
    if profile.was_stopped {
        log.note(describe_stop(time_limit));
    }
    let chosen = profile.choose(spec.kernels);
    log.note(describe_shares(&profile.shares));
    let advice = "for kernels that you build, add PTX, as -arch=sm_90 does, or use --build and --run";
    let wanted = chosen
        .map_err(|error| if error.is_unfit() { error.note(advice).without_fallback() } else { error })?;

    log.note(format!(
        "Running it again, to save {}",
        count(wanted.iter().filter(|it| it.is_scored()).count(), "launch")
    ));
    let draft = Draft::new(&folder)?;
    let saved = access.alone(0, cancel, || save(&session, &profile, &wanted, &draft, log, cancel))?;
    let capture = draft.finish(contents(&session, &profile, wanted.iter().zip(saved), log)?)?;
    log.note(format!("The capture is in {}, and holds the program's data", capture.folder.display()));
    // Later runs have the caches of the user, as those with the winners will.
    let command = UserCommand { environment: Vec::new(), ..session.command };
    Ok(Captured { capture, command, gpu, recording })
}

pub(crate) fn local_gpu() -> Result<Gpu> {
    let lacking = |why| {
        Error::input(format!("a command can be captured or timed only on a GPU, and there is none: {why}"))
    };
    Survey::of_this_machine().gpu.map_err(lacking)
}

pub(crate) fn describe_stop(limit: Duration) -> String {
    let limit = humantime::format_duration(limit);
    format!("It was stopped after {limit}, so the shares are of that time; --run-timeout changes it")
}

/// A kernel of which no launch was saved is not tuned after all.
fn contents<'a>(
    session: &Session<'_>,
    profile: &Profile,
    saved: impl Iterator<Item = (&'a Wanted, Saving)>,
    log: &Log<'_>,
) -> Result<Contents> {
    let (mut kernels, mut launches) = (profile.shares.clone(), Vec::<SavedLaunch>::new());
    let (mut unsaved, mut with_gaps) = (profile.launched.clone(), Vec::new());
    for (wanted, saving) in saved {
        let kernel = &profile.tunable[wanted.kernel].kernel;
        match saving.launch() {
            Ok(launch) => {
                unsaved.retain(|other| other != kernel);
                launches.push(launch);
            }
            Err(_) if !wanted.is_scored() => {}
            Err(why) => {
                let name = kernel_name(&kernel.mangled);
                log.warn(format!("a launch of {name} is not saved: {why}"));
                kernels
                    .iter_mut()
                    .filter(|share| share.name == name)
                    .for_each(|it| it.obstacle = Some(why.clone()));
                with_gaps.push(kernel);
            }
        }
    }
    for share in &mut kernels {
        share.tuned = launches.iter().any(|it| it.weight > 0.0 && kernel_name(&it.kernel) == share.name);
        share.obstacle.take_if(|_| share.tuned);
    }
    if !kernels.iter().any(|share| share.tuned) {
        return Err(Error::input("no launch of the command could be saved"));
    }
    let is_tuned = |name: &String| kernels.iter().any(|share| share.tuned && share.name == *name);
    // Controls are for one instance of a template, so they reach another launch only if that has the same name.
    unsaved.retain(|it| {
        !is_template(&it.mangled)
            || launches.iter().any(|launch| instance_name(&launch.kernel) == instance_name(&it.mangled))
    });
    // Nothing is known of what such a graph launches.
    with_gaps.extend(profile.launched.iter().filter(|_| profile.has_whole_graphs()));
    let partly_saved =
        unsaved.iter().chain(with_gaps).map(|it| kernel_name(&it.mangled)).filter(is_tuned).collect();
    let Session { command, gpu } = session;
    Ok(Contents::new(&command.words, &gpu.name, gpu.arch, kernels, partly_saved, launches))
}
