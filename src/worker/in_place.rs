//! Getting ready to time cubins: at a job's launch, or at any others.

use std::sync::Arc;

use super::baseline::{DEFAULT_RUNS, RUNS_OF_SEVERAL};
use super::evaluator::{Builds, Evaluator};
use super::requests::{Opened, TimedLaunch};
use crate::compile::{Compiler, JobCompiler};
use crate::error::{Error, Result};
use crate::input::TuningInput;
use crate::job::Plan;
use crate::measure::in_place::{
    Conditions, InPlace, InPlaceSummary, JobLaunch, Launched, MeasureError, ReplayServer, ReplayedLaunch,
    ScoredLaunch, Tolerance,
};
use crate::measure::workloads::Workload;
use crate::measure::{Effort, Measurer};
use crate::ptx::kernel_name;
use crate::text::{list, significant};

/// Starts a server, and checks and times the baseline in it.
pub(super) fn open_job<'a>(input: &TuningInput<'a>, plan: &Arc<Plan>) -> Result<Evaluator<'a>> {
    let TuningInput { spec, log, cancel, builder, .. } = input;
    let compiler = JobCompiler::new(Arc::clone(builder), Arc::clone(plan), input.arch);
    let launched = Launched::Job(Arc::clone(plan));
    let (launcher, base) = rayon::join(
        || {
            JobLaunch::start(
                plan,
                ReplayServer::new(builder, spec.run_timeout(), cancel)?,
                builder,
                input.arch,
            )
        },
        || compiler.compile(&plan.defaults, 0, cancel),
    );
    let base = base.map_err(|failure| input.baseline_error(failure))?;
    let stated = plan.job.tolerance.map(|[rtol, atol]| Tolerance { rtol, atol });
    let conditions = Conditions { tolerance: spec.conditions.tolerance.or(stated), ..spec.conditions };
    let (code, _) =
        launched.code(&base).map_err(|failure| failure.fatal(|invalid| Error::input(invalid.parts().1)))?;
    let open = || {
        let mut replayed = ReplayedLaunch::of_job(launcher?, code, &base.modules()?[0], conditions)?;
        Ok((input.gpu.alone(0, cancel, || replayed.open())?, replayed))
    };
    let (checked, replayed) = open().map_err(|failure| match failure {
        MeasureError::Error(error) => error,
        failure => Error::input(format!("the baseline, with {}, does not run", list(&plan.defaults)))
            .note(failure.to_string())
            .note(r#"see that the job's sizes are the kernel's, or choose another baseline with "defaults""#),
    })?;

    let against = match (checked.is_blind, plan.has_references()) {
        (true, _) => "nothing",
        (_, true) => "the reference",
        _ => "the baseline's",
    };
    let is_unverified = checked.is_blind || checked.has_gaps;
    let summary = InPlaceSummary {
        unverified: Some(Vec::from_iter(is_unverified.then(|| kernel_name(&plan.job.kernel)))),
        tolerances: checked.tolerances,
        against: against.into(),
        ..InPlaceSummary::default()
    };
    let launch = ScoredLaunch::new(replayed, launched, 1.0);
    let opened = Opened { summary: Some(summary), ..Opened::default() };
    let (evaluator, _) = evaluator(input, Builds::new(compiler, base), vec![launch], opened)?;
    let ms = evaluator.measure_base(1, cancel)?[0];
    log.note(format!("Baseline: {} ms a launch, with {}", significant(ms), list(&plan.defaults)));
    if checked.has_gaps {
        log.warn(
            "an output differs from launch to launch by more than a tolerance covers, so it is unverified",
        );
    } else if let (Some(_), None) = (checked.tolerances.overall(), conditions.tolerance)
        && !plan.job.allows_rounding()
    {
        log.warn(format!(
            "an output can differ from launch to launch, so its floats are compared within {}",
            checked.tolerances
        ));
    }
    Ok(evaluator)
}

pub(super) fn evaluator<'a>(
    input: &TuningInput<'a>,
    builds: Arc<Builds>,
    launches: Vec<ScoredLaunch>,
    opened: Opened,
) -> Result<(Evaluator<'a>, InPlace)> {
    let timed = |it: &ScoredLaunch| {
        let Launched::Captured { kernel, shape, .. } = &it.launched else { return None };
        Some(TimedLaunch {
            mangled: kernel.mangled.clone(),
            shape: *shape,
            weight: it.weight,
            workload: it.workload,
            unit: kernel.unit,
            argument_count: it.replayed.argument_count(),
            facts: it.facts.clone(),
            floats: it.replayed.float_arguments(),
            ms: it.replayed.first.0,
            bandwidth: it.replayed.first.1,
        })
    };
    let timed: Vec<TimedLaunch> = launches.iter().filter_map(timed).collect();
    let estimate = |it: &TimedLaunch| {
        Some((kernel_name(&it.mangled), it.shape, it.bandwidth.filter(|_| it.weight > 0.0)?))
    };
    let summary = opened.summary.map(|summary| InPlaceSummary {
        bandwidths: timed.iter().filter_map(estimate).collect(),
        is_of_some_shapes: !input.spec.shapes.are_all(),
        ..summary
    });
    let measurer = InPlace { launches: Arc::new(launches.into()), has_program: input.has_program() };
    let new = |arguments| Workload { arguments, ..Workload::default() };
    let mut workloads = Vec::from_iter(input.spec.workloads().into_iter().map(new));
    for _ in (0..RUNS_OF_SEVERAL).filter(|_| input.spec.workloads.len() > 1) {
        let run = || measurer.measure(&builds.base, Effort::Thorough, &input.cancel);
        let times =
            input.gpu.alone(0, &input.cancel, run).map_err(|it| it.fatal(|it| measurer.base_failed(it)))?;
        workloads.iter_mut().zip(times).for_each(|(workload, ms)| workload.times_ms.push(ms));
    }
    let opened = Opened {
        workloads,
        // A new best always gets more than a quick time, since that compares only the outputs.
        most_runs: input.spec.runs.unwrap_or(DEFAULT_RUNS).max(2),
        jobs: input.spec.jobs(),
        timed,
        summary,
        ..opened
    };
    Ok((Evaluator::new(builds, Box::new(measurer.clone()), opened, Arc::clone(&input.gpu)), measurer))
}
