//! One run's work on this machine. Whatever a request needs is set up when it is first asked for, and kept.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::baseline::AsWritten;
use super::evaluator::Evaluator;
use super::replaying::{Replaying, Source};
use super::requests::{
    Baseline, Described, Description, Method, Opened, Scores, Screening, VariantSearch, Worker,
};
use super::watched::open_watched;
use super::{captured, in_place, space};
use crate::artifact::{Blob, SourceFile, Winner};
use crate::compile::{Build, BuildInfo, Fingerprint, Offer};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::input::TuningInput;
use crate::measure::in_place::{ChangedKernel, Changes, Shadowed};
use crate::measure::workloads::Workload;
use crate::measure::{FewRuns, ProgramRunner, WholeProgram, lost_line, winners_of};
use crate::search::{Attempt, Failure};
use crate::space::Portable;
use crate::stats::{Comparison, Side};
use crate::sys::cancel::CancelToken;

type OpenMethod<'a> = (Arc<Evaluator<'a>>, Option<Arc<Replaying>>);

pub(crate) struct WorkerSession<'a> {
    methods: Mutex<Vec<(Method, OpenMethod<'a>)>>,
    as_written: OnceLock<Result<AsWritten<'a>>>,
    user_files: OnceLock<Result<Vec<PathBuf>>>,
    /// The build with the blob that is replayed.
    replayed: OnceLock<Arc<Build>>,
    runner: Arc<ProgramRunner>,
    pub input: TuningInput<'a>,
}

impl<'a> WorkerSession<'a> {
    pub fn new(input: TuningInput<'a>) -> Self {
        let runner = Arc::new(ProgramRunner {
            project: input.external_build().zip(input.spec.run_command.clone()),
            gpu: input.timed_on().cloned(),
            choices: input.choices.clone(),
            timeout: input.spec.run_timeout(),
            starts: input.starts.clone(),
        });
        let (as_written, user_files, replayed) = Default::default();
        Self { methods: Mutex::default(), as_written, user_files, replayed, runner, input }
    }

    fn user_files(&self) -> Result<&[PathBuf]> {
        self.user_files.get_or_init(|| self.input.user_files()).as_deref().map_err(Error::clone)
    }

    fn as_written(&self) -> Result<&AsWritten<'a>> {
        let build = || AsWritten::new(&self.input, &self.runner);
        self.as_written.get_or_init(build).as_ref().map_err(Error::clone)
    }

    fn method(&self, method: &Method) -> Result<OpenMethod<'a>> {
        let (input, as_written, mut methods) = (&self.input, self.as_written()?, self.methods.lock());
        if let Some((_, open)) = methods.iter().find(|(known, ..)| known == method) {
            return Ok(open.clone());
        }
        let (evaluator, profile) = match (method, input.job()) {
            (Method::Whole, _) => (Arc::clone(&as_written.whole), None),
            (Method::KernelTotals, None) => {
                let rules = as_written.rules.iter();
                let workloads = rules.map(|(words, rules)| (words.clone(), rules.without_timer())).collect();
                let measurer = Box::new(WholeProgram { runner: Arc::clone(&self.runner), workloads });
                let opened = Opened {
                    workloads: vec![Workload::default(); as_written.rules.len()],
                    ..Opened::default()
                };
                let builds = Arc::clone(&as_written.whole.builds);
                (Evaluator::new(builds, measurer, opened, Arc::clone(&input.gpu)).into(), None)
            }
            (Method::InPlace(macros), None) if input.may_time_in_place() => {
                methods.iter().for_each(|(_, (other, _))| other.measurer.rest());
                let (evaluator, profile) = open_watched(input, &self.runner, as_written, macros)?;
                (evaluator.into(), Some(profile.into()))
            }
            (Method::Replay, Some(job)) => (in_place::open_job(input, &job.plan)?.into(), None),
            (Method::Replay, None) => {
                let open = input.capture().ok_or_else(|| Error::failed("it has nothing to replay"))?;
                let (evaluator, replaying) = captured::open_capture(input, open)?;
                (evaluator.into(), Some(replaying.into()))
            }
            _ => return Err(Error::failed("it cannot measure as the first worker does")),
        };
        self.replayed.get().into_iter().for_each(|build| evaluator.builds.keep(Arc::clone(build)));
        methods.push((method.clone(), (Arc::clone(&evaluator), profile.clone())));
        Ok((evaluator, profile))
    }

    /// Ends the servers of other methods, so that the GPU's memory is free.
    fn rest_all_but(&self, kept: Option<&Method>) {
        for (_, (other, _)) in self.methods.lock().iter().filter(|(method, _)| Some(method) != kept) {
            other.measurer.rest();
        }
    }

    fn measuring(&self, method: &Method) -> Result<Arc<Evaluator<'a>>> {
        self.rest_all_but(Some(method));
        Ok(self.method(method)?.0)
    }

    fn replaying(&self, method: &Method) -> Result<Arc<Replaying>> {
        self.method(method)?.1.ok_or_else(|| Error::failed("it replays no launch of a program"))
    }

    fn program(&self, controls: &[Control], cancel: &CancelToken) -> Attempt<Arc<Build>> {
        self.method(&Method::Whole)?.0.builds.get(controls, cancel)
    }

    /// The standard output of one run of each workload.
    fn printed_by(&self, controls: &[Control], cancel: &CancelToken) -> Result<String> {
        let program = self.program(controls, cancel).map_err(Failure::into_error)?;
        let run = |arguments: &Vec<String>| {
            let output = self
                .input
                .gpu
                .alone(0, cancel, || self.runner.output(&program, &[], arguments, &self.input.log, cancel));
            Ok(output.map_err(Failure::into_error)?.stdout + "\n")
        };
        self.input.spec.workloads().iter().map(run).collect()
    }
}

impl Worker for WorkerSession<'_> {
    fn describe(&self, _: &CancelToken) -> Result<Description> {
        let (input, toolkit) = (&self.input, self.input.builder.toolkit());
        let job = input.job().map(|job| Described::Job { digest: job.plan.digest() });
        let replayed = job.or(input
            .capture()
            .map(|open| Described::Capture { command: open.capture.contents.command.clone() }));
        Ok(Description {
            input: input
                .project()
                .cloned()
                .map(Described::Sources)
                .or(replayed)
                .unwrap_or(Described::Commands),
            stem: input.stem()?,
            goal: input.goal,
            origin: input.origin(self.user_files()?)?,
            nvcc: toolkit.path().into(),
            release: toolkit.version(),
            may_time_in_place: input.may_time_in_place(),
            blob: input.blob.as_ref().map(Blob::to_bytes).unwrap_or_default(),
        })
    }

    fn baseline(&self, _: &CancelToken) -> Result<Baseline> {
        Ok(self.as_written()?.reply.clone())
    }

    fn macros(&self, _: &CancelToken) -> Result<Portable> {
        Ok(Portable(space::macros(&self.input, self.user_files()?)?))
    }

    fn open(&self, method: Method, _: &CancelToken) -> Result<Opened> {
        Ok(self.method(&method)?.0.opened.clone())
    }

    fn offer(&self, method: Method, by_instance: bool, _: &CancelToken) -> Result<Offer> {
        space::offer(&self.input, self.user_files()?, &self.method(&method)?.0.opened, by_instance)
    }

    fn compile(
        &self,
        method: Method,
        controls: Vec<Control>,
        ticket: usize,
        cancel: &CancelToken,
    ) -> Attempt<BuildInfo> {
        Ok(self.method(&method)?.0.builds.compile(&controls, ticket, cancel)?.info.clone())
    }

    fn compile_blob(&self, _: &CancelToken) -> Result<Option<BuildInfo>> {
        let (input, Some(blob)) = (&self.input, &self.input.blob) else { return Ok(None) };
        // A job's macros all have values, so one that the blob does not set has the baseline's.
        let is_unset =
            |default: &&Control| blob.controls().iter().all(|control| control.name() != default.name());
        let controls = input.defaults().iter().filter(is_unset).chain(blob.controls()).cloned();
        let blob = Blob::new(controls.collect(), blob.origin().cloned());
        let build = input.rebuild(&blob, self.user_files()?, input.product())?;
        Ok(Some(self.replayed.get_or_init(|| build.into()).info.clone()))
    }

    fn surroundings(&self, controls: Vec<Control>, cancel: &CancelToken) -> Attempt<Fingerprint> {
        Ok(self.program(&controls, cancel)?.surroundings()?)
    }

    fn measure_base(&self, method: Method, runs: usize, cancel: &CancelToken) -> Result<Vec<f64>> {
        self.measuring(&method)?.measure_base(runs, cancel)
    }

    fn screen(
        &self,
        method: Method,
        controls: Vec<Control>,
        ticket: usize,
        best: f64,
        cancel: &CancelToken,
    ) -> Attempt<Screening> {
        self.measuring(&method)?.screen(&controls, ticket, best, cancel)
    }

    fn measure_in_turns(
        &self,
        method: Method,
        lists: Vec<Vec<Control>>,
        rounds: usize,
        cancel: &CancelToken,
    ) -> Result<Vec<Scores>> {
        self.measuring(&method)?.measure_in_turns(&lists, rounds, cancel)
    }

    fn compare(
        &self,
        method: Method,
        controls: Vec<Control>,
        pairs: usize,
        cancel: &CancelToken,
    ) -> Attempt<Comparison> {
        self.measuring(&method)?.compare(&controls, pairs, cancel)
    }

    fn joules(&self, method: Method, controls: Vec<Control>, cancel: &CancelToken) -> Attempt<f64> {
        let (evaluator, gpu) = (self.measuring(&method)?, &self.input.gpu);
        let build = evaluator.builds.get(&controls, cancel)?;
        gpu.alone(0, cancel, || evaluator.measurer.joules(&build, &gpu.monitor))
    }

    fn confine(
        &self,
        method: Method,
        controls: Vec<Control>,
        doubted: Vec<Fingerprint>,
        cancel: &CancelToken,
    ) -> Attempt<Vec<Control>> {
        let has_verdict = (!self.input.spec.no_check).then_some(self.as_written()?.reply.has_verdict);
        self.replaying(&method)?.confine(&controls, &doubted, has_verdict, cancel)
    }

    fn rival_at(
        &self,
        method: Method,
        launch: usize,
        controls: Vec<Control>,
        doubted: Vec<Fingerprint>,
        cancel: &CancelToken,
    ) -> Attempt<Option<Vec<Control>>> {
        self.replaying(&method)?.rival_at(&self.input, launch, &controls, &doubted, cancel)
    }

    fn variants_at(
        &self,
        method: Method,
        launch: usize,
        controls: Vec<Control>,
        search: VariantSearch,
        cancel: &CancelToken,
    ) -> Attempt<Vec<ChangedKernel>> {
        let replaying = self.replaying(&method)?;
        replaying.with_baseline(&self.input, self.user_files()?, cancel, |baseline| {
            replaying.variants_at(&self.input, baseline, (launch, &controls), search, cancel)
        })
    }

    fn compare_at(
        &self,
        method: Method,
        launch: usize,
        lists: [Vec<Control>; 2],
        cancel: &CancelToken,
    ) -> Attempt<Comparison> {
        self.replaying(&method)?.compare_at(&self.input, launch, &lists, cancel)
    }

    fn changes(
        &self,
        method: Method,
        controls: Vec<Control>,
        only: Option<usize>,
        cancel: &CancelToken,
    ) -> Attempt<Changes> {
        self.replaying(&method)?.changes(&self.input, self.user_files()?, &controls, only, cancel)
    }

    fn shadow(&self, method: Method, changes: Changes, cancel: &CancelToken) -> Result<Shadowed> {
        let replaying = self.replaying(&method)?;
        let Source::Program(watched) = &replaying.source else {
            return Err(Error::failed("it has no program to run"));
        };
        watched.shadow(&self.input, &self.runner, &changes, cancel).map_err(Failure::into_error)
    }

    fn run_few(
        &self,
        controls: Vec<Control>,
        winners: Vec<Winner>,
        cancel: &CancelToken,
    ) -> Attempt<FewRuns> {
        let (programs, log) =
            ([self.program(&[], cancel)?, self.program(&controls, cancel)?], &self.input.log);
        let run = |side: Side, arguments: &[String]| {
            self.runner.output(&programs[side as usize], winners_of(side, &winners), arguments, log, cancel)
        };
        self.rest_all_but(None);
        self.input.gpu.alone(0, cancel, || FewRuns::make(&self.as_written()?.rules, run))
    }

    fn lost_line(&self, controls: Vec<Control>, cancel: &CancelToken) -> Result<Option<String>> {
        let usual = [self.printed_by(&[], cancel)?, self.printed_by(&[], cancel)?];
        Ok(lost_line(&usual, &self.printed_by(&controls, cancel)?))
    }

    fn rest(&self, _: &CancelToken) -> Result<()> {
        self.rest_all_but(None);
        Ok(())
    }

    fn program_starts(&self, _: &CancelToken) -> Result<(usize, Duration)> {
        Ok(self.input.starts.totals())
    }

    fn finish(&self, cancel: &CancelToken) -> Result<Vec<SourceFile>> {
        self.rest_all_but(None);
        self.input.gpu.warn_of_outside_load(cancel)?;
        SourceFile::read_all(self.user_files()?)
    }
}
