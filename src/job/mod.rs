//! A kernel with no `main`: its arguments, its launch, and the space to tune it over.

mod element;
mod file;
mod npy;
mod plan;

use std::path::PathBuf;

use crate::space::{SpaceBuilder, Value};
pub use element::DataType;
pub(crate) use npy::Array;
pub(crate) use plan::{Datum, Fill, Plan, Role, Shape};

/// A kernel to tune by itself, as a job file describes one. Give it to [`Tuner::job`](crate::Tuner::job).
///
/// A size or a value is a number, or text with an expression such as `"ceil_div(N, BLOCK)"`. Those of the
/// launch can read the parameters, and `SMS`, the GPU's count of multiprocessors.
///
/// ```no_run
/// use warptune::{Argument, DataType::*, Job, Parameter, Space, Tuner};
///
/// let job = Job::new("saxpy.cu", "saxpy")
///     .constant("N", 1 << 24)
///     .argument(Argument::scalar("n", I32, "N"))
///     .argument(Argument::scalar("a", F32, 2.0))
///     .argument(Argument::buffer("x", F32, "N").random(-1, 1))
///     .argument(Argument::buffer("y", F32, "N").filled(0.5).output())
///     .grid(["ceil_div(N, BLOCK)"])
///     .block(["BLOCK"])
///     .space(Space::builder().parameter(Parameter::choice("BLOCK", [128, 256, 512])));
/// let outcome = Tuner::job(job).run(|_event| {})?;
/// println!("{}", outcome.blob().params()["BLOCK"]);
/// # Ok::<(), warptune::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    /// The job file, if it came from one.
    pub(crate) file: Option<PathBuf>,
    pub(crate) source: PathBuf,
    pub(crate) kernel: String,
    constants: Vec<(String, Value)>,
    arguments: Vec<Argument>,
    grid: Vec<Value>,
    block: Vec<Value>,
    shared_memory: Value,
    space: SpaceBuilder,
    defaults: Vec<(String, Value)>,
    /// Its `rtol` and `atol`.
    pub(crate) tolerance: Option<[f64; 2]>,
    pub(crate) includes: Vec<PathBuf>,
    pub(crate) options: Vec<String>,
}

/// One argument of a [`Job`]'s kernel. A buffer starts as zeros, and must be left as it was unless it is
/// an [`output`](Self::output) or [`scratch`](Self::scratch).
#[derive(Clone, Debug)]
#[must_use]
pub struct Argument {
    name: String,
    kind: DataType,
    is_buffer: bool,
    /// Only a buffer from a file can go without.
    count: Option<Value>,
    contents: Contents,
    role: Role,
    reference: Option<PathBuf>,
    is_symbol: bool,
}

#[derive(Clone, Debug)]
enum Contents {
    Constant(Value),
    Random([Value; 2]),
    File(PathBuf),
}

impl Job {
    /// `kernel` is its name in the source, with any template arguments, which may be parameters.
    pub fn new(source: impl Into<PathBuf>, kernel: impl Into<String>) -> Self {
        Self {
            file: None,
            source: source.into(),
            kernel: kernel.into(),
            constants: Vec::new(),
            arguments: Vec::new(),
            grid: Vec::new(),
            block: Vec::new(),
            shared_memory: 0.into(),
            space: SpaceBuilder::default(),
            defaults: Vec::new(),
            tolerance: None,
            includes: Vec::new(),
            options: Vec::new(),
        }
    }

    /// Names a number for later constants, sizes, values and constraints. The source does not see it.
    pub fn constant(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.constants.push((name.into(), value.into()));
        self
    }

    /// Adds the kernel's next argument.
    pub fn argument(mut self, argument: Argument) -> Self {
        self.arguments.push(argument);
        self
    }

    /// Sets the blocks of the grid, in one to three dimensions.
    pub fn grid(self, sizes: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { grid: sizes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the threads of a block, in one to three dimensions.
    pub fn block(self, sizes: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { block: sizes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the bytes of dynamic shared memory.
    pub fn shared_memory(self, bytes: impl Into<Value>) -> Self {
        Self { shared_memory: bytes.into(), ..self }
    }

    /// Sets the parameters, each of which is a macro, beside those of `// tune:` lines in the source.
    pub fn space(self, space: SpaceBuilder) -> Self {
        Self { space, ..self }
    }

    /// Sets a parameter's value in the baseline, in place of the source's own default or else its first value.
    pub fn default_value(mut self, parameter: impl Into<String>, value: impl Into<Value>) -> Self {
        self.defaults.push((parameter.into(), value.into()));
        self
    }

    /// The .npy files that it names.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = &PathBuf> {
        self.arguments.iter().flat_map(|argument| {
            argument.reference.iter().chain(if let Contents::File(path) = &argument.contents {
                Some(path)
            } else {
                None
            })
        })
    }

    /// Lets each float of an output be within `atol + rtol * |expected|`, and not only bit for bit the same.
    pub fn tolerance(self, rtol: f64, atol: f64) -> Self {
        Self { tolerance: Some([rtol, atol]), ..self }
    }
}

impl Argument {
    /// One that is passed by value.
    pub fn scalar(name: impl Into<String>, kind: DataType, value: impl Into<Value>) -> Self {
        Self { is_buffer: false, ..Self::buffer(name, kind, 1).filled(value) }
    }

    /// A pointer to `count` elements on the GPU.
    pub fn buffer(name: impl Into<String>, kind: DataType, count: impl Into<Value>) -> Self {
        Self {
            name: name.into(),
            kind,
            is_buffer: true,
            count: Some(count.into()),
            contents: Contents::Constant(0.into()),
            role: Role::Input,
            reference: None,
            is_symbol: false,
        }
    }

    /// A buffer with the contents of a NumPy .npy file, and as many elements.
    pub fn npy(name: impl Into<String>, kind: DataType, file: impl Into<PathBuf>) -> Self {
        Self { count: None, contents: Contents::File(file.into()), ..Self::buffer(name, kind, 0) }
    }

    /// Gives every element this value.
    pub fn filled(self, value: impl Into<Value>) -> Self {
        Self { contents: Contents::Constant(value.into()), ..self }
    }

    /// Spreads the elements evenly from `low` to `high`, both included. They are the same in every run.
    pub fn random(self, low: impl Into<Value>, high: impl Into<Value>) -> Self {
        Self { contents: Contents::Random([low.into(), high.into()]), ..self }
    }

    /// Compares what each candidate leaves in it with what the baseline does.
    pub fn output(self) -> Self {
        Self { role: Role::Output, ..self }
    }

    /// Compares what each candidate leaves in it, and the baseline too, with a .npy file.
    pub fn reference(self, file: impl Into<PathBuf>) -> Self {
        Self { reference: Some(file.into()), ..self.output() }
    }

    /// Lets a candidate leave anything in it.
    pub fn scratch(self) -> Self {
        Self { role: Role::Scratch, ..self }
    }

    /// Makes it the contents of the `__constant__` or `__device__` variable of its name, and no argument.
    pub fn symbol(self) -> Self {
        Self { is_symbol: true, ..self }
    }
}
