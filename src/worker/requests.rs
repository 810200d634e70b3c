//! All that the pipeline asks of a worker. A request names builds by their controls, so any worker can answer it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::artifact::{Origin, Shape, SourceFile, Winner};
use crate::compile::{BuildInfo, Fingerprint, Offer, Project};
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::measure::in_place::{Bandwidth, ChangedKernel, Changes, InPlaceSummary, Shadowed};
use crate::measure::workloads::Workload;
use crate::measure::{FewRuns, Goal};
use crate::ptx::{Fact, Subject};
use crate::remote::{decode, encode};
use crate::search::{Attempt, Failure, Invalid};
use crate::space::Portable;
use crate::stats::{Comparison, geometric_mean};
use crate::sys::cancel::CancelToken;
use crate::target::ToolkitVersion;

/// Makes the trait, and the two ends of the wire that carry its calls.
macro_rules! requests {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $kind:ty),*) -> $reply:ty;)*) => {
        pub(crate) trait Worker: Sync {
            $($(#[$doc])* fn $name(&self, $($argument: $kind,)* cancel: &CancelToken) -> $reply;)*
        }

        #[derive(Serialize, Deserialize)]
        #[allow(non_camel_case_types)]
        pub(crate) enum Request {
            $($name { $($argument: $kind),* },)*
        }

        impl Request {
            pub fn serve(self, worker: &dyn Worker, cancel: &CancelToken) -> Attempt<Value> {
                match self {
                    $(Self::$name { $($argument),* } => Ok(encode(worker.$name($($argument,)* cancel)?)),)*
                }
            }
        }

        impl<T: Wire> Worker for T {
            $(fn $name(&self, $($argument: $kind,)* cancel: &CancelToken) -> $reply {
                let reply = self.send(&Request::$name { $($argument),* }, cancel);
                reply.and_then(|value| Ok(decode(value)?)).map_err(FromFailure::from_failure)
            })*
        }
    };
}

/// The error of a request. Only those that put a candidate on trial can find it invalid.
trait FromFailure {
    fn from_failure(failure: Failure) -> Self;
}

impl FromFailure for Failure {
    fn from_failure(failure: Failure) -> Self {
        failure
    }
}

impl FromFailure for Error {
    fn from_failure(failure: Failure) -> Self {
        failure.into_error()
    }
}

/// Whatever can send a request to a worker elsewhere is a worker too.
pub(crate) trait Wire: Sync {
    fn send(&self, request: &Request, cancel: &CancelToken) -> Attempt<Value>;
}

requests! {
    /// What is being tuned, and with what. Nothing is run.
    fn describe() -> Result<Description>;
    /// Builds the program as written, and runs it if it is to be timed.
    fn baseline() -> Result<Baseline>;
    /// The user's macros, from every place that declares them.
    fn macros() -> Result<Portable>;
    /// Gets ready to score by a method.
    fn open(method: Method) -> Result<Opened>;
    /// The compiler's controls that could matter to that method's scores.
    /// With `by_instance`, those of a kernel leave alone the instances of it that are not timed.
    fn offer(method: Method, by_instance: bool) -> Result<Offer>;

    /// The lowest `ticket` gets a core first.
    fn compile(method: Method, controls: Vec<Control>, ticket: usize) -> Attempt<BuildInfo>;
    /// Compiles with the blob that is to be replayed, if there is one, and warns if it does not fit.
    fn compile_blob() -> Result<Option<BuildInfo>>;
    /// All that a program fixes before a launch: its host code, and how its variables start.
    fn surroundings(controls: Vec<Control>) -> Attempt<Fingerprint>;

    /// Fresh scores of the base, which has to pass.
    fn measure_base(method: Method, runs: usize) -> Result<Vec<f64>>;
    /// Scores a candidate of the search, and again for as long as it seems to beat `best`.
    fn screen(method: Method, controls: Vec<Control>, ticket: usize, best: f64) -> Attempt<Screening>;
    /// Scores each of several builds once a round. One that fails is left out of the later rounds.
    fn measure_in_turns(method: Method, lists: Vec<Vec<Control>>, rounds: usize) -> Result<Vec<Scores>>;
    /// Times a build against the base, in interleaved pairs.
    fn compare(method: Method, controls: Vec<Control>, pairs: usize) -> Attempt<Comparison>;
    /// The energy of what a build's score times, from a window of a second or more at each timed launch.
    fn joules(method: Method, controls: Vec<Control>) -> Attempt<f64>;
    /// As many of a winner's controls as leave alone each kernel that cannot be verified, or would get `doubted` code.
    fn confine(method: Method, controls: Vec<Control>, doubted: Vec<Fingerprint>) -> Attempt<Vec<Control>>;
    /// The candidate that is clearly faster than `controls` at one timed launch, if there has been one.
    fn rival_at(method: Method, launch: usize, controls: Vec<Control>, doubted: Vec<Fingerprint>) -> Attempt<Option<Vec<Control>>>;
    /// The kernel that `controls` give, in a layout that is proved faster than it at one timed launch: a variant for each shape that this stands for.
    fn variants_at(method: Method, launch: usize, controls: Vec<Control>, search: VariantSearch) -> Attempt<Vec<ChangedKernel>>;
    /// Times the second of two builds against the first at one timed launch, in interleaved pairs.
    fn compare_at(method: Method, launch: usize, lists: [Vec<Control>; 2]) -> Attempt<Comparison>;
    /// The kernels that differ from the method's base, or `only` that of one timed launch.
    fn changes(method: Method, controls: Vec<Control>, only: Option<usize>) -> Attempt<Changes>;
    /// Runs the program of the method's base, and checks the changed kernels at its launches.
    fn shadow(method: Method, changes: Changes) -> Result<Shadowed>;
    /// Runs the program a few times, as it is written, and as it is with these controls and these winners swapped in.
    fn run_few(controls: Vec<Control>, winners: Vec<Winner>) -> Attempt<FewRuns>;
    /// A line that the program as written prints in every run, and does not with these controls.
    fn lost_line(controls: Vec<Control>) -> Result<Option<String>>;
    /// Ends its replay servers, until they are next needed.
    fn rest() -> Result<()>;
    /// How often it has started the user's program, and how long that has run.
    fn program_starts() -> Result<(usize, Duration)>;
    /// Frees the GPU, warns if something else is using it, and reads the user's files again.
    fn finish() -> Result<Vec<SourceFile>>;
}

/// A compiler and a measurer, and the base that candidates have to beat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Method {
    /// The whole program, by the time that it prints or by the compiler's figures.
    Whole,
    /// The whole program, by the total time of its kernels.
    KernelTotals,
    /// Cubins, at launches of the program that these macros give.
    InPlace(Vec<Control>),
    /// Cubins, in the replay server, at the launches of a job or a capture.
    Replay,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Description {
    pub input: Described,
    /// What results are named after.
    pub stem: String,
    pub goal: Goal,
    pub origin: Origin,
    pub nvcc: PathBuf,
    pub release: ToolkitVersion,
    pub may_time_in_place: bool,
    /// The bytes of the blob that the compiler's options named, if they did.
    #[serde(with = "hex")]
    pub blob: Vec<u8>,
}

impl Description {
    /// Whether it has launches, and no program to run.
    pub fn is_replayed(&self) -> bool {
        matches!(self.input, Described::Job { .. } | Described::Capture { .. })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Described {
    Sources(Project),
    Commands,
    Job { digest: String },
    Capture { command: Vec<String> },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub whole: Opened,
    /// Whether a run that passes has vouched for its result.
    pub has_verdict: bool,
    /// Whether it was still running at its time limit, so that only its launches can be timed.
    #[serde(default)]
    pub is_endless: bool,
    /// The error that it would be, if timing in place did not excuse it a time, a verdict and an end.
    pub lack: Option<String>,
}

/// What the pipeline has to know of a method.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Opened {
    pub base: BuildInfo,
    /// There is at least one.
    pub workloads: Vec<Workload>,
    /// Whether each time is a total over the launches of one run.
    pub is_total: bool,
    /// The most times that a candidate is scored in the search.
    pub most_runs: usize,
    /// How many compilers run at once.
    pub jobs: usize,
    /// The launches at which it times in place, unless they are a job's, and how far those vouch for what passes there.
    pub timed: Vec<TimedLaunch>,
    pub summary: Option<InPlaceSummary>,
    /// The names of the kernels that keep their code, since nothing would vouch for a change.
    pub kept: Vec<String>,
    /// Warnings for a search with it.
    pub caveats: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TimedLaunch {
    pub mangled: String,
    pub shape: Shape,
    /// How many such launches the time of its workload holds. With none, it only verifies.
    pub weight: f64,
    pub workload: usize,
    /// The place of its kernel's source in the builder's list.
    pub unit: usize,
    pub argument_count: usize,
    /// What may be assumed there.
    pub facts: Vec<Fact>,
    /// The positions of the arguments among their subjects that are floats.
    pub floats: Vec<usize>,
    /// What the baseline took when it was first replayed, and how near that is to the limit of the memory.
    pub ms: f64,
    pub bandwidth: Option<Bandwidth>,
}

impl Opened {
    /// The base's scores from the runs that have been made already.
    pub fn known_scores(&self) -> Vec<f64> {
        let of_run =
            |run: usize| geometric_mean(&Vec::from_iter(self.workloads.iter().map(|it| it.times_ms[run])));
        (0..self.workloads[0].times_ms.len()).map(of_run).collect()
    }
}

/// One for each run of a build, or why it failed.
pub(crate) type Scores = Result<Vec<f64>, Invalid>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Screening {
    pub scores: Scores,
    /// What each timed launch adds to the last of those.
    pub launches_ms: Vec<f64>,
    pub on_gpu: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct VariantSearch {
    /// For each of its steps.
    pub time: Duration,
    /// Whether the variants will be checked in a run of the program.
    pub has_program: bool,
}

impl TimedLaunch {
    pub fn is_of_float(&self, fact: &Fact) -> bool {
        matches!(fact.subject, Subject::Argument(position, _) if self.floats.contains(&position))
    }
}
