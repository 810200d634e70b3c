//! The documented nvcc and ptxas options that a control may set.
//!
//! A blob holds a name from this table and a value, never a flag, so it cannot make the compiler
//! do anything else. Blobs last, so a name is never removed or given another meaning.

use serde::{Deserialize, Serialize};

use crate::space::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tool {
    Nvcc,
    Ptxas,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Ptxas => "ptxas",
        }
    }
}

#[derive(Debug)]
enum Domain {
    /// A flag that takes no value. Its one value is `true`.
    Switch,
    Bool,
    Int(i64, i64),
    Words(&'static [&'static str]),
}

/// An option that applies to a whole file.
#[derive(Debug)]
pub(crate) struct FileOption {
    /// The long spelling, without its dashes.
    pub name: &'static str,
    /// The short spelling, without its dash.
    pub short: &'static str,
    /// The tools that take it. nvcc is given it directly if it is among them.
    pub tools: &'static [Tool],
    domain: Domain,
    /// Whether it can change what a correct program computes.
    pub changes_results: bool,
    /// How likely it is to matter, beside the other options.
    pub weight: f64,
    /// What it does, with `{}` for the value.
    meaning: &'static str,
}

/// The options of each group decide the same thing.
const REGISTER_OPTIONS: [&str; 2] = ["maxrregcount", "minnctapersm"];
const LOAD_OPTIONS: [&str; 2] = ["def-load-cache", "force-load-cache"];
const STORE_OPTIONS: [&str; 2] = ["def-store-cache", "force-store-cache"];

const NVCC: &[Tool] = &[Tool::Nvcc];
const PTXAS: &[Tool] = &[Tool::Ptxas];
const BOTH: &[Tool] = &[Tool::Nvcc, Tool::Ptxas];
const LOAD_CACHES: Domain = Domain::Words(&["ca", "cg", "cs"]);
const STORE_CACHES: Domain = Domain::Words(&["wb", "cg", "cs", "wt"]);

const fn option(
    name: &'static str,
    short: &'static str,
    tools: &'static [Tool],
    domain: Domain,
    meaning: &'static str,
) -> FileOption {
    FileOption { name, short, tools, domain, changes_results: false, weight: 1.0, meaning }
}

#[rustfmt::skip]
static OPTIONS: &[FileOption] = &[
    option("maxrregcount", "maxrregcount", BOTH, Domain::Int(16, 255), "use at most {} registers a thread").weighted(3.0),
    option("opt-level", "O", PTXAS, Domain::Int(0, 3), "run ptxas at optimisation level {}").weighted(3.0),
    option("register-usage-level", "regUsageLevel", PTXAS, Domain::Int(0, 10), "spend registers on speed at level {} of 10").weighted(8.0),
    option("allow-expensive-optimizations", "allow-expensive-optimizations", PTXAS, Domain::Bool, "turn the costly optimisations of ptxas {}"),
    option("def-load-cache", "dlcm", PTXAS, LOAD_CACHES, "give plain global loads the cache operator .{}"),
    option("def-store-cache", "dscm", PTXAS, STORE_CACHES, "give plain global stores the cache operator .{}"),
    option("disable-optimizer-constants", "disable-optimizer-consts", PTXAS, Domain::Switch, "keep the optimiser's constants out of constant memory"),
    option("dont-merge-basicblocks", "no-bb-merge", PTXAS, Domain::Switch, "leave basic blocks unmerged"),
    option("position-independent-code", "pic", PTXAS, Domain::Bool, "turn position-independent device code {}"),
    option("enable-func-clone-sc", "enable-func-clone-sc", PTXAS, Domain::Bool, "turn cloning of device functions for each kernel {}"),
    option("minnctapersm", "minnctapersm", PTXAS, Domain::Int(1, 32), "fit at least {} blocks on an SM, in kernels with launch bounds"),
    option("extra-device-vectorization", "extra-device-vectorization", NVCC, Domain::Switch, "vectorise device code more eagerly"),
    option("jump-table-density", "jtd", NVCC, Domain::Int(0, 101), "use a jump table for a switch whose cases are {}% dense"),
    option("use_fast_math", "use_fast_math", NVCC, Domain::Switch, "use fast, approximate maths").aggressive().weighted(8.0),
    option("ftz", "ftz", NVCC, Domain::Bool, "turn flushing of denormal floats to zero {}").aggressive(),
    option("prec-div", "prec-div", NVCC, Domain::Bool, "turn exact float division {}").aggressive(),
    option("prec-sqrt", "prec-sqrt", NVCC, Domain::Bool, "turn exact float square roots {}").aggressive(),
    option("fmad", "fmad", BOTH, Domain::Bool, "turn fusing of multiplies and adds {}").aggressive(),
    option("restrict", "restrict", NVCC, Domain::Switch, "assume that kernels' pointer arguments never overlap").aggressive(),
    option("optimize-float-atomics", "opt-fp-atomics", PTXAS, Domain::Switch, "optimise float atomics at some cost in precision").aggressive(),
    option("force-load-cache", "flcm", PTXAS, LOAD_CACHES, "force the cache operator .{} on every global load").aggressive(),
    option("force-store-cache", "fscm", PTXAS, STORE_CACHES, "force the cache operator .{} on every global store").aggressive(),
];

impl FileOption {
    const fn weighted(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    const fn aggressive(self) -> Self {
        Self { changes_results: true, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        OPTIONS.iter().find(|option| option.name == name)
    }

    pub fn all() -> &'static [Self] {
        OPTIONS
    }

    /// The long names of the options that it would replace or defeat, itself among them.
    pub fn overrides(&self) -> Vec<&'static str> {
        let groups = [REGISTER_OPTIONS, LOAD_OPTIONS, STORE_OPTIONS];
        let group = groups.into_iter().find(|group| group.contains(&self.name));
        [self.name].into_iter().chain(group.into_iter().flatten().filter(|name| *name != self.name)).collect()
    }

    pub fn takes_value(&self) -> bool {
        !matches!(self.domain, Domain::Switch)
    }

    pub fn accepts(&self, value: &Value) -> bool {
        match (&self.domain, value) {
            (Domain::Switch, Value::Bool(on)) => *on,
            (Domain::Bool, Value::Bool(_)) => true,
            (Domain::Int(low, high), Value::Int(number)) => (low..=high).contains(&number),
            (Domain::Words(words), Value::Text(word)) => words.contains(&word.as_str()),
            _ => false,
        }
    }

    /// The argument that sets the option on the command line of `tool`, if that tool can set it.
    pub fn argument(&self, value: &Value, tool: Tool) -> Option<String> {
        let flag =
            if self.takes_value() { format!("--{}={value}", self.name) } else { format!("--{}", self.name) };
        if self.tools.contains(&tool) {
            return Some(flag);
        }
        (tool == Tool::Nvcc).then(|| format!("-Xptxas={flag}"))
    }

    pub fn describe(&self, value: &Value) -> String {
        let value =
            value.as_bool().map_or_else(|| value.to_string(), |on| if on { "on" } else { "off" }.into());
        let warning = if self.changes_results { "; this can change results" } else { "" };
        self.meaning.replace("{}", &value) + warning
    }
}
