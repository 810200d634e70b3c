//! Getting ready to time a program's cubins at launches that the agent saves from it.

use std::sync::Arc;

use super::baseline::AsWritten;
use super::evaluator::{Builds, Evaluator};
use super::in_place::evaluator;
use super::program::Watched;
use super::replaying::{Replaying, Source};
use super::requests::Opened;
use crate::capture::{self, Draft, Profile, Recording, Saving, Wanted, describe_shares, describe_stop};
use crate::compile::{Assembler, Build, KernelCompiler};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::input::TuningInput;
use crate::measure::ProgramRunner;
use crate::measure::in_place::{ReplayServer, Replayer, WatchedProgram};
use crate::search::Failure;
use crate::sys::cancel::CancelToken;

/// Profiles the program that `macros` give, and replays the launches that matter.
pub(super) fn open_watched<'a>(
    input: &TuningInput<'a>,
    runner: &ProgramRunner,
    as_written: &AsWritten<'_>,
    macros: &[Control],
) -> Result<(Evaluator<'a>, Replaying)> {
    let TuningInput { spec, log, cancel, builder, gpu, arch, .. } = input;
    let program = as_written.whole.builds.get(macros, cancel).map_err(Failure::into_error)?;
    let record = |(arguments, first): (&Vec<String>, &Option<Arc<Recording>>)| match first
        .as_ref()
        .filter(|_| macros.is_empty())
    {
        Some(first) => Ok(Arc::clone(first)),
        None => {
            let run =
                || runner.watched(&program, arguments, cancel, |session| Recording::take(session, cancel));
            gpu.alone(0, cancel, run).map(Arc::new).map_err(Failure::into_error)
        }
    };
    let recordings: Vec<_> =
        spec.workloads().iter().zip(&as_written.recordings).map(record).collect::<Result<_>>()?;
    // Nothing is compiled for a run in which no launch was seen.
    recordings.iter().try_for_each(|recording| recording.check())?;
    if recordings.iter().any(|recording| recording.was_stopped()) {
        log.note(describe_stop(spec.run_timeout()));
    }

    let places =
        builder.units().iter().enumerate().filter(|(_, unit)| unit.is_cuda()).map(|(place, _)| place);
    let assembler = Assembler::linking(Arc::clone(builder), places, *arch);
    let server = ReplayServer::new(builder, spec.run_timeout(), cancel)?;
    let (helpers, base) =
        rayon::join(|| server.build_helpers(builder, *arch), || assembler.build(macros, 0, cancel));
    let unbuilt = |failure: Failure| failure.fatal(|it| Error::unfit(format!("its device code alone {it}")));
    let (replayer, base) = (
        Replayer { server: server.clone(), conditions: spec.conditions },
        helpers.map_err(Error::into_unfit).and(base.map_err(unbuilt))?,
    );
    let mut kernels = WatchedProgram::new(
        Arc::clone(builder),
        replayer,
        (assembler, base),
        (&recordings, &spec.shapes),
        as_written.reply.is_endless,
    )?;
    let wanted = kernels.choose(&spec.kernels);
    if macros.is_empty() {
        log.note(describe_shares(&kernels.shares));
    }
    let replayed = kernels.replay(&wanted?, &saver(input, runner, &program, cancel), gpu)?;

    let compiler =
        KernelCompiler::new(Arc::clone(builder), replayed.kernels(), *arch).sharing_with(&kernels.assembler);
    let (compiler, base) = compiler.narrowed(&kernels.base, cancel).map_err(unbuilt)?;
    let has_verdict = as_written.reply.has_verdict;
    let opened = Opened {
        is_total: true,
        summary: Some(kernels.summary()),
        caveats: kernels.coverage.caveats(has_verdict),
        kept: if spec.no_check { Vec::new() } else { kernels.kept(has_verdict)? },
        ..Opened::default()
    };
    let (evaluator, measurer) = evaluator(input, Builds::new(compiler, base), replayed.launches, opened)?;
    let (builds, source) =
        (Arc::clone(&evaluator.builds), Source::Program(Watched { program, recordings, kernels }.into()));
    Ok((evaluator, Replaying { measurer, builds, coverage: replayed.coverage, server, source }))
}

fn saver(
    input: &TuningInput<'_>,
    runner: &ProgramRunner,
    program: &Build,
    cancel: &CancelToken,
) -> impl Fn(usize, &Profile, &[Wanted], &Draft) -> Result<Vec<Saving>> {
    move |workload, profile, wanted, draft| {
        let arguments = &input.spec.workloads()[workload];
        let run = || {
            runner.watched(program, arguments, cancel, |it| {
                capture::save(it, profile, wanted, draft, &input.log, cancel).map_err(Error::into_unfit)
            })
        };
        input.gpu.alone(0, cancel, run).map_err(Failure::into_error)
    }
}
