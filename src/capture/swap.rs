//! A run of a command with winners in the place of its kernels.

use std::collections::{HashMap, HashSet};
use std::os::unix::net::UnixStream;

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;

use super::process::{Function, PendingLaunch, Process, Watcher};
use super::replacements::{Mismatch, Replacements};
use super::session::with_agent;
use crate::artifact::{Guard, Shape, Winner};
use crate::error::Result;
use crate::log::Log;
use crate::ptx::kernel_name;
use crate::sys::process::UserCommand;
use crate::target::Arch;
use crate::text::{excerpt, list};

const CHANGED: &str = "its code has changed since it was tuned";

pub(crate) struct Swapper<'a> {
    winners: &'a [Winner],
    /// It hears why a kernel that has a winner runs as it is.
    log: Log<'a>,
    pub is_counting: bool,
    /// Whether a process is ended when one of its kernels does not fit its winner.
    pub ends_on_mismatch: bool,
    usage: Mutex<Usage>,
}

/// What became of the winners.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    /// For the place of each that was loaded, how many launches it served, if those were counted.
    pub served: HashMap<usize, u64>,
    pub has_mismatch: bool,
    /// The names of kernels that were launched and have a winner only for another instance, each with what may have changed.
    namesakes: IndexMap<String, &'static str>,
    told: HashSet<String>,
}

#[derive(Default)]
pub(crate) struct InProcess {
    replacements: Replacements,
    /// The place of the winner of each replacement.
    places: HashMap<u64, usize>,
    /// For each executable graph, its nodes that have a replacement.
    graphs: HashMap<u64, HashMap<u64, Vec<u64>>>,
}

impl<'a> Swapper<'a> {
    pub fn new(winners: &'a [Winner], log: Log<'a>) -> Self {
        Self { winners, log, is_counting: false, ends_on_mismatch: false, usage: Mutex::default() }
    }

    /// Gives `run` the command with the agent in it, and serves that until `run` returns.
    pub fn run<T>(&self, command: &UserCommand, run: impl FnOnce(UserCommand) -> Result<T>) -> Result<T> {
        with_agent(command, &self.architectures(), self, run)
    }

    /// Serves one process, until it ends.
    pub fn serve(&self, socket: &UnixStream) {
        drop(Process::follow(socket, &self.architectures(), self));
    }

    fn architectures(&self) -> Vec<Arch> {
        IndexSet::<Arch>::from_iter(self.winners.iter().map(|winner| winner.arch)).into_iter().collect()
    }

    /// To be called at the end. Only then is it known that a kernel is no other instance, but has changed.
    pub fn finish(&self) -> Usage {
        let Usage { served, namesakes, .. } = self.usage.lock().clone();
        let is_served = |name: &String| served.keys().any(|place| self.winners[*place].name() == name);
        for (name, why) in namesakes.iter().filter(|(name, _)| !is_served(name)) {
            self.tell(name, why);
            self.usage.lock().has_mismatch = true;
        }
        self.usage.lock().clone()
    }

    fn tell(&self, name: &str, why: &str) {
        if self.usage.lock().told.insert(name.into()) {
            self.log.warn(excerpt(&format!("{name} runs as it is, since {why}")));
        }
    }
}

impl Watcher for Swapper<'_> {
    type State = InProcess;

    fn mode(&self) -> &'static str {
        if self.is_counting { "count" } else { "swap" }
    }

    fn on_launch(&self, _: &mut Process<'_>, _: &mut InProcess, _: PendingLaunch) -> Option<u64> {
        None
    }

    fn on_kernel(&self, process: &mut Process<'_>, state: &mut InProcess, function: Function) {
        let found = state.replacements.of(process, self.winners, &function);
        let is_named = |winner: &&Winner| {
            function.mangled.contains(winner.name().rsplit(':').next().unwrap_or(""))
                && winner.name() == kernel_name(&function.mangled)
        };
        let Some(name) = self.winners.iter().find(is_named).map(Winner::name) else { return };
        // What compiles as it runs has many kernels of one name.
        let may_be_other = found.mismatch == Some(Mismatch::Code) && !process.is_built_in(&function);
        if let Some(mismatch) = found.mismatch.as_ref().filter(|_| !may_be_other) {
            let gpus = IndexSet::<&String>::from_iter(
                self.winners.iter().filter(is_named).map(|winner| &winner.gpu),
            );
            self.tell(
                name,
                &match mismatch {
                    Mismatch::Gpu(gpu) => format!("it was tuned on {}, and this is {gpu}", list(gpus)),
                    Mismatch::Code => CHANGED.into(),
                    Mismatch::Unread => "its code cannot be read".into(),
                    Mismatch::Refused => "its winner cannot be loaded, or given its variables".into(),
                },
            );
            self.usage.lock().has_mismatch = true;
            self.ends_on_mismatch.then(|| process.queue("fail"));
        }
        let mut usage = self.usage.lock();
        let why = if may_be_other { CHANGED } else { "its parameters are not those that it was tuned with" };
        usage.namesakes.extend(found.loaded.is_empty().then(|| (name.into(), why)));
        for &(place, replacement) in &found.loaded {
            usage.served.entry(place).or_default();
            state.places.insert(replacement, place);
        }
        let mut choose = |replacement, shape: &Shape| {
            process.queue(format!("choose {replacement} {}", shape.map(|it| it.to_string()).join(" ")))
        };
        for (winner, replacement) in found.in_order(self.winners).into_iter().rev() {
            match &winner.guard {
                Guard::OnlyShapes(shapes) => {
                    shapes.iter().filter(|shape| shape[0] > 0).for_each(|shape| choose(replacement, shape))
                }
                Guard::AllShapesBut(shapes) => {
                    choose(replacement, &Shape::default());
                    shapes.iter().for_each(|shape| choose(0, shape));
                }
            }
        }
    }

    fn on_use(&self, InProcess { places, graphs, .. }: &mut InProcess, verb: &str, numbers: &[u64]) {
        let count = |replacement: &u64| {
            places
                .get(replacement)
                .inspect(|place| *self.usage.lock().served.entry(**place).or_default() += 1);
        };
        match (verb, numbers) {
            ("served", [replacement]) => count(replacement),
            ("graph", [graph]) => {
                graphs.get(graph).into_iter().flat_map(HashMap::values).flatten().for_each(count)
            }
            ("node", [graph, 0, _]) => drop(graphs.remove(graph)),
            ("node", [graph, node, 0]) => drop(graphs.entry(*graph).or_default().remove(node)),
            ("node", [graph, node, replacement]) => {
                graphs.entry(*graph).or_default().entry(*node).or_default().push(*replacement)
            }
            ("unswapped", [replacement, is_update]) => {
                let why = match is_update {
                    0 => "it is in a graph, where its winner would not see its __constant__ variables",
                    _ => "it is in a graph that has been updated, and that the driver cannot copy",
                };
                places.get(replacement).inspect(|place| self.tell(self.winners[**place].name(), why));
            }
            _ => {}
        }
    }
}
