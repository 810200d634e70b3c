//! Describing a job in code.

use std::path::{Path, PathBuf};

use super::DataType;
use super::spec::{ArgumentSpec, Contents, JobSpec, Role};
use crate::error::Result;
use crate::space::{Portable, SpaceBuilder, Value};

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
pub struct Job(pub(crate) JobSpec);

/// One argument of a [`Job`]'s kernel. A buffer starts as zeros, and must be left as it was unless it is
/// an [`output`](Self::output) or [`scratch`](Self::scratch).
#[derive(Clone, Debug)]
#[must_use]
pub struct Argument(ArgumentSpec);

impl Job {
    /// `kernel` is its name in the source, with any template arguments, which may be parameters.
    pub fn new(source: impl Into<PathBuf>, kernel: impl Into<String>) -> Self {
        Self(JobSpec { source: source.into(), kernel: kernel.into(), ..JobSpec::default() })
    }

    /// Reads a job file. The paths in it are from its own folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        super::file::read(path.as_ref()).map(Self)
    }

    /// Names a number for later constants, sizes, values and constraints. The source does not see it.
    pub fn constant(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.constants.push((name.into(), value.into()));
        self
    }

    /// Adds the kernel's next argument.
    pub fn argument(mut self, argument: Argument) -> Self {
        self.0.arguments.push(argument.0);
        self
    }

    /// Sets the blocks of the grid, in one to three dimensions.
    pub fn grid(self, sizes: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(JobSpec { grid: sizes.into_iter().map(Into::into).collect(), ..self.0 })
    }

    /// Sets the threads of a block, in one to three dimensions.
    pub fn block(self, sizes: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(JobSpec { block: sizes.into_iter().map(Into::into).collect(), ..self.0 })
    }

    /// Sets the bytes of dynamic shared memory.
    pub fn shared_memory(self, bytes: impl Into<Value>) -> Self {
        Self(JobSpec { shared_memory: Some(bytes.into()), ..self.0 })
    }

    /// Sets the parameters, each of which is a macro, beside those of `// tune:` lines in the source.
    pub fn space(self, space: SpaceBuilder) -> Self {
        Self(JobSpec { space: Portable(space), ..self.0 })
    }

    /// Sets a parameter's value in the baseline, in place of the source's own default or else its first value.
    pub fn default_value(mut self, parameter: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.defaults.push((parameter.into(), value.into()));
        self
    }

    /// Lets each float of an output be within `atol + rtol * |expected|`, and not only bit for bit the same.
    pub fn tolerance(self, rtol: f64, atol: f64) -> Self {
        Self(JobSpec { tolerance: Some([rtol, atol]), ..self.0 })
    }
}

impl Argument {
    /// One that is passed by value.
    pub fn scalar(name: impl Into<String>, kind: DataType, value: impl Into<Value>) -> Self {
        Self(ArgumentSpec { is_buffer: false, ..Self::buffer(name, kind, 1).filled(value).0 })
    }

    /// A pointer to `count` elements on the GPU.
    pub fn buffer(name: impl Into<String>, kind: DataType, count: impl Into<Value>) -> Self {
        Self(ArgumentSpec {
            name: name.into(),
            kind,
            is_buffer: true,
            count: Some(count.into()),
            contents: Contents::Constant(0.into()),
            role: Role::Input,
            reference: None,
            is_symbol: false,
        })
    }

    /// A buffer with the contents of a NumPy .npy file, and as many elements.
    pub fn npy(name: impl Into<String>, kind: DataType, file: impl Into<PathBuf>) -> Self {
        let contents = Contents::File(file.into());
        Self(ArgumentSpec { count: None, contents, ..Self::buffer(name, kind, 0).0 })
    }

    /// Gives every element this value.
    pub fn filled(self, value: impl Into<Value>) -> Self {
        Self(ArgumentSpec { contents: Contents::Constant(value.into()), ..self.0 })
    }

    /// Spreads the elements evenly from `low` to `high`, both included. They are the same in every run.
    pub fn random(self, low: impl Into<Value>, high: impl Into<Value>) -> Self {
        Self(ArgumentSpec { contents: Contents::Random([low.into(), high.into()]), ..self.0 })
    }

    /// Compares what each candidate leaves in it with what the baseline does.
    pub fn output(self) -> Self {
        Self(ArgumentSpec { role: Role::Output, ..self.0 })
    }

    /// Compares what each candidate leaves in it, and the baseline too, with a .npy file.
    pub fn reference(self, file: impl Into<PathBuf>) -> Self {
        Self(ArgumentSpec { reference: Some(file.into()), ..self.output().0 })
    }

    /// Lets a candidate leave anything in it.
    pub fn scratch(self) -> Self {
        Self(ArgumentSpec { role: Role::Scratch, ..self.0 })
    }

    /// Makes it the contents of the `__constant__` or `__device__` variable of its name, and no argument.
    pub fn symbol(self) -> Self {
        Self(ArgumentSpec { is_symbol: true, ..self.0 })
    }
}
