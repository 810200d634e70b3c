//! The program as written: building it, running it, and learning how to read what it prints.

use std::sync::Arc;

use rayon::prelude::*;

use super::evaluator::{Builds, Evaluator};
use super::requests::{Baseline, Opened};
use crate::capture::{FirstRun, Recording, Session};
use crate::compile::{Build, Compiler, Product, ProgramCompiler};
use crate::error::{Error, Result};
use crate::input::TuningInput;
use crate::measure::workloads::{self, Workload};
use crate::measure::{Measurer, ProgramRunner, Rules, Sample, WholeProgram, failed_again};
use crate::search::{Failure, Invalid};
use crate::sys::process::End;
use crate::text::{excerpt, significant};

/// The runs of the base, and the most that a candidate gets, unless the user says otherwise.
pub(super) const DEFAULT_RUNS: usize = 3;
/// With several workloads, it takes so many runs to know each one's noise.
pub(super) const RUNS_OF_SEVERAL: usize = 5;
/// The baseline and two kinds of PTX.
const FEWEST_JOBS_TO_PREPARE: usize = 3;

pub(super) struct AsWritten<'a> {
    pub whole: Arc<Evaluator<'a>>,
    /// For each workload, its arguments and how every later run is read.
    pub rules: Vec<(Vec<String>, Rules)>,
    /// For each workload, its first run, if the agent watched that.
    pub recordings: Vec<Option<Arc<Recording>>>,
    pub reply: Baseline,
}

impl<'a> AsWritten<'a> {
    pub fn new(input: &TuningInput<'a>, runner: &Arc<ProgramRunner>) -> Result<Self> {
        let TuningInput { spec, cancel, builder, .. } = input;
        let (product, project) = (input.product(), input.external_build());
        let compiler = ProgramCompiler { builder: Arc::clone(builder), product, project };
        let (build, ()) = rayon::join(|| compiler.compile(input.defaults(), 0, cancel), || prepare(input));
        let build = build.map_err(|failure| input.baseline_error(failure))?;
        input.job().map_or(Ok(()), |job| job.check_obeyed(builder, cancel))?;

        let (mut rules, mut workloads, mut lacks, mut recordings) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        if !input.is_timed() {
            if build.info.figures.code_bytes == 0 {
                return Err(Error::input("the program has no device code, so the compiler has no figures to improve")
                    .note("a kernel template has to be instantiated; to time the program instead, use --objective time"));
            }
            input.log.note(format!("Baseline: {}", build.info.figures));
        }
        input.gpu.warn_of_outside_load(cancel)?;
        for arguments in spec.workloads().into_iter().filter(|_| product == Product::Program) {
            let learnt = input.gpu.alone(0, cancel, || {
                let first = first_run(input, runner, &build, &arguments)?;
                recordings.push(first.as_ref().map(|first| Arc::clone(&first.recording)));
                learn(input, runner, (&build, &arguments), first.as_ref(), &mut lacks)
            })?;
            let Some((first, times_ms)) = learnt else {
                workloads.push(Workload { arguments: arguments.clone(), ..Workload::default() });
                rules.push((arguments, input.rules.without_timer()));
                continue;
            };
            workloads.push(Workload { arguments: arguments.clone(), step_ms: first.step_ms, times_ms });
            rules.push((arguments, first.rules));
        }

        let is_endless = lacks.iter().any(|lack| matches!(lack, Invalid::Timeout(_)));
        if is_endless {
            workloads.iter_mut().for_each(|workload| workload.times_ms.clear());
        }
        // A verdict that only the first workload gives says nothing of the others.
        let has_verdict = match &rules[..] {
            [] => input.rules.has_verdict(),
            all => !is_endless && all.iter().all(|(_, rules)| rules.has_verdict()),
        };
        let is_total = rules.first().map_or(input.is_timed(), |(_, rules)| !rules.has_timer());
        let (measurer, most_runs): (Box<dyn Measurer>, _) = if rules.is_empty() {
            workloads.push(Workload::default());
            (Box::new(input.goal), 1)
        } else {
            let program = WholeProgram { runner: Arc::clone(runner), workloads: rules.clone() };
            (Box::new(program), spec.runs.unwrap_or(DEFAULT_RUNS))
        };
        let opened = Opened { workloads, is_total, most_runs, jobs: spec.jobs(), ..Opened::default() };
        let whole = Evaluator::new(Builds::new(compiler, build), measurer, opened, Arc::clone(&input.gpu));
        let lack = lacks.into_iter().next().map(|lack| input.baseline_error(lack.into()).to_string());
        let reply = Baseline { whole: whole.opened.clone(), has_verdict, is_endless, lack };
        Ok(Self { whole: Arc::new(whole), rules, recordings, reply })
    }
}

/// Builds what timing in place will need, on cores that would be idle. That meets any failure again.
fn prepare(input: &TuningInput<'_>) {
    let is_needed = input.may_time_in_place() && !input.spec.is_benchmark;
    if is_needed && input.spec.jobs() >= FEWEST_JOBS_TO_PREPARE {
        let build = |product| drop(input.builder.build(&[], product, &input.cancel));
        [Product::AnnotatedPtx, Product::Ptx].into_par_iter().for_each(build);
    }
}

/// If the program may be timed in place, its first run is its profile too.
fn first_run(
    input: &TuningInput<'_>,
    runner: &ProgramRunner,
    build: &Build,
    arguments: &[String],
) -> Result<Option<FirstRun>> {
    if input.project().is_none() || !input.may_time_in_place() || input.spec.is_benchmark {
        return Ok(input.first_run().cloned());
    }
    let take = |session: &Session<'_>| FirstRun::take(session, &input.cancel).map(|(first, _)| Some(first));
    runner.watched(build, arguments, &input.cancel, take).map_err(Failure::into_error)
}

/// The first run with these arguments, and the time of each, unless it does not end. `lacks` gets the failures that
/// timing in place excuses.
fn learn(
    input: &TuningInput<'_>,
    runner: &ProgramRunner,
    (build, arguments): (&Build, &[String]),
    first_run: Option<&FirstRun>,
    lacks: &mut Vec<Invalid>,
) -> Result<Option<(Sample, Vec<f64>)>> {
    let (spec, log, mut rules) = (&input.spec, &input.log, input.rules.clone());
    let is_one_of_several = spec.workloads.len() > 1;
    let blame = |failure| workloads::blame(failure, arguments, spec.workloads.len());
    // It is read from the run that the agent watched. Files that it wrote then were not watched.
    let earlier = first_run.filter(|first| first.plain_end.is_none() && spec.compared_files.is_empty());
    let run = |rules: &Rules| match (
        earlier.map(|first| &first.recording),
        first_run.and_then(|first| first.plain_end),
    ) {
        (_, Some(end @ End::TimedOut(_))) => Err(Invalid::Timeout(format!("it {end}")).into()),
        (Some(earlier), _) => {
            let sample = rules.judge(&earlier.output, (!rules.has_timer()).then(|| earlier.total_ms()));
            sample.map_err(|invalid| blame(invalid.into()))
        }
        _ => runner.run(build, arguments, rules, &input.cancel).map_err(blame),
    };
    let first = loop {
        let invalid = match run(&rules) {
            Ok(sample) => break sample,
            Err(failure) => failure.invalid()?,
        };
        // What the user has asked to be read or checked takes a run that ends.
        let is_read = spec.time_regex.is_some()
            || spec.pass_regex.is_some()
            || spec.sums_times
            || !spec.compared_files.is_empty();
        let may_be_endless = input.may_time_in_place() && !spec.is_benchmark && !is_read && rules.has_timer();
        if matches!(invalid, Invalid::Timeout(_)) && may_be_endless {
            lacks.push(invalid);
            return Ok(None);
        }
        match (rules.excusing(&invalid).filter(|_| input.may_time_in_place()), lacks.last()) {
            (Some(looser), _) => rules = looser,
            (None, Some(untimed @ Invalid::NoScore(_))) => {
                return Err(input.baseline_error(untimed.clone().into()).note(invalid.parts().1));
            }
            (None, _) => return Err(input.baseline_error(invalid.into())),
        }
        lacks.push(invalid);
    };
    // The agent slows a program, so the time that it printed then is not one to compare with.
    let is_slowed = earlier.is_some_and(|it| it.recording.total_ms() > 0.0) && rules.has_timer();
    let mut times_ms = Vec::from_iter((!is_slowed).then_some(first.ms));
    while is_one_of_several && times_ms.len() < RUNS_OF_SEVERAL {
        let sample = runner.run(build, arguments, &first.rules, &input.cancel).map_err(blame);
        times_ms.push(sample.map_err(|failure| failure.fatal(failed_again))?.ms);
    }

    let name = if is_one_of_several { format!(" {}", workloads::name(arguments)) } else { String::new() };
    let source = match lacks.last() {
        Some(Invalid::NoScore(why)) => format!("the total of its kernels, since {why}"),
        _ if is_slowed => {
            format!("read from \"{}\", while its launches were being timed", excerpt(first.line.trim()))
        }
        _ => format!("read from \"{}\"", excerpt(first.line.trim())),
    };
    log.note(format!("Baseline{name}: {} ms, {source}", significant(first.ms)));
    if !spec.no_check && !first.rules.has_verdict() {
        log.note(
            "It prints no verdict that is known here; if it checks its result, say how with --pass-regex",
        );
    }
    if spec.sums_times && first.line.contains(" + ") && first.line.to_lowercase().contains("total") {
        log.warn("one of the times that are added up looks like a total of others; pick those that count with --time-regex");
    }
    if first.step_ms > first.ms / 100.0 {
        let share = 100.0 * first.step_ms / first.ms;
        log.warn(format!("the time is printed in steps of {share:.0}% of itself, which hides smaller gains; print more digits"));
    }
    Ok(Some((first, times_ms)))
}
