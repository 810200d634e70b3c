//! A job with every size worked out and every file checked.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::spec::{ArgumentSpec, Contents, JobSpec, Role};
use super::{Array, DataType};
use crate::controls::{Control, as_config, check_macro, code_only, read_annotations};
use crate::error::{Error, Result};
use crate::space::{Config, Formula, Parameter, SpaceBuilder, Value};
use crate::text::{excerpt, list, regex};

/// The name by which a launch can read the GPU's count of multiprocessors.
const MULTIPROCESSORS: &str = "SMS";
const SIZES: [&str; 7] = ["grid x", "grid y", "grid z", "block x", "block y", "block z", "shared memory"];
/// Beyond any GPU, and far from overflow.
const MOST_BYTES: u64 = 1 << 48;

pub(crate) use crate::artifact::Shape;

#[derive(Debug)]
pub(crate) struct Plan {
    pub job: JobSpec,
    pub data: Vec<Datum>,
    pub space: SpaceBuilder,
    /// The macros of the baseline.
    pub defaults: Vec<Control>,
    /// The parameters that only the launch reads, and so need no compile.
    launch_only: Vec<String>,
    /// The macros that the source defines with no `#ifndef` of their own.
    defined: Vec<String>,
    shape: Vec<Formula>,
}

/// An argument, or the contents of a variable.
#[derive(Debug)]
pub(crate) struct Datum {
    pub name: String,
    pub kind: DataType,
    pub count: u64,
    pub is_buffer: bool,
    pub is_symbol: bool,
    pub fill: Fill,
    pub role: Role,
    pub reference: Option<Array>,
}

#[derive(Debug)]
pub(crate) enum Fill {
    /// The bytes of each element.
    Constant(u64),
    /// The least and the most, as the bits of an `i64`, or for floats of an `f64`.
    Random([u64; 2]),
    File(Array),
}

type Constants = IndexMap<String, Value>;

impl Plan {
    /// `sources` are the text of the kernel's files, and `is_whole` says that no header is missing from them.
    /// `defines` are the macros among the compiler's options, and `more` takes the place of the job's own parameters.
    pub fn new(
        mut job: JobSpec,
        defines: &[(String, Option<String>)],
        sources: &[(&Path, String)],
        is_whole: bool,
        more: SpaceBuilder,
        multiprocessors: u32,
    ) -> Result<Self> {
        let annotate = |space, (path, text): &(&Path, String)| read_annotations(space, path, text);
        let space = sources.iter().try_fold(SpaceBuilder::default(), annotate)?;
        let space = space.overridden_by(job.space.0.clone()).overridden_by(more);
        let mut code: String = sources.iter().map(|(_, text)| code_only(text) + "\n").collect();
        for (name, value) in defines.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            code += &format!("{value}\n");
            let is_parameter = space.find(name).is_some();
            job.defaults.extend(is_parameter.then(|| (name.clone(), Value::from_typed(value))));
        }
        let place = job.file.clone();
        let plan = Self::work_out(job, space, &code, is_whole, multiprocessors);
        plan.map_err(|error| place.iter().fold(error, |error, file| error.at(file.display())))
    }

    fn work_out(
        mut job: JobSpec,
        space: SpaceBuilder,
        code: &str,
        is_whole: bool,
        multiprocessors: u32,
    ) -> Result<Self> {
        if !regex!(r"^[A-Za-z_:][\w:]*\s*(?:<[\w\s:,<>*+\-/()]*>)?$").is_match(&job.kernel) {
            return Err(Error::input(format!("`{}` is not the name of a kernel", excerpt(&job.kernel))));
        }
        if job.tolerance.into_iter().flatten().any(|bound| !bound.is_finite() || bound < 0.0) {
            return Err(Error::input("a tolerance has to be a number, 0 or more"));
        }
        space.parameters().iter().try_for_each(check_macro)?;
        let mut constants = Constants::new();
        for (name, value) in &job.constants {
            if space.find(name).is_some() {
                return Err(Error::input(format!("{name} is both a constant and a parameter")));
            }
            let value = fixed(value, &constants).map_err(|error| error.at(format!("the constant {name}")))?;
            constants.insert(name.clone(), value);
        }
        job.kernel = with_values(&job.kernel, |name| constants.get(name));
        let datum = |argument: &ArgumentSpec| {
            Datum::new(argument, &constants)
                .map_err(|error| error.at(format!("the argument {}", argument.name)))
        };
        let data: Vec<Datum> = job.arguments.iter().map(datum).collect::<Result<_>>()?;
        let mut names = HashSet::new();
        if let Some(twice) = data.iter().find(|datum| !names.insert(&datum.name)) {
            return Err(Error::input(format!("two arguments are named {}", twice.name)));
        }

        if space.find(MULTIPROCESSORS).is_none() {
            constants.entry(MULTIPROCESSORS.into()).or_insert(i64::from(multiprocessors).into());
        }
        let mut sizes = Vec::new();
        for (what, given) in [("grid", &job.grid), ("block", &job.block)] {
            if !(1..=3).contains(&given.len()) {
                let count = given.len();
                return Err(Error::input(format!("the {what} needs one to three sizes, and has {count}")));
            }
            sizes.extend(given.iter().cloned().chain(std::iter::repeat(1.into())).take(3));
        }
        sizes.push(job.shared_memory.clone().unwrap_or(0.into()));
        let formula = |(size, what): (&Value, &str)| {
            Formula::parse(size, &constants, space.parameters()).map_err(|error| error.at(what))
        };
        let shape: Vec<Formula> = sizes.iter().zip(SIZES).map(formula).collect::<Result<_>>()?;

        let space = space.with_constants(&constants);
        let defaults = defaults(&job, &space, code)?;
        // A name that is pasted together, or is in a header that was not found, cannot be seen here.
        let sees_all = is_whole && !code.contains("##");
        let read: HashSet<&str> = words(code).chain(words(&job.kernel)).collect();
        let unread =
            space.parameters().iter().filter(|parameter| sees_all && !read.contains(&*parameter.name));
        let mut launch_only = Vec::new();
        for Parameter { name, values, .. } in unread {
            if shape.iter().any(|size| size.reads(name)) {
                launch_only.push(name.clone());
            } else if values.len() > 1 {
                let what = format!("neither the source nor the launch reads {name}, so it cannot be tuned");
                return Err(Error::input(what).note("check its spelling"));
            }
        }
        let defined = regex!(r"(#\s*ifndef\s+\w+\s*)?#\s*define\s+(\w+)").captures_iter(code);
        let unguarded = defined
            .filter(|found| found.get(1).is_none_or(|guard| !guard.as_str().trim_end().ends_with(&found[2])));
        let defined = unguarded.map(|found| found[2].to_owned()).collect();
        let plan = Self { job, data, space, defaults, launch_only, defined, shape };
        plan.shape(&plan.defaults)
            .map_err(|why| Error::input(format!("with {}, {why}", list(&plan.defaults))))?;
        Ok(plan)
    }

    /// The launch under these macros, or why there can be none.
    pub fn shape(&self, controls: &[Control]) -> Result<Shape, String> {
        if let Some(generator) = &self.job.generator {
            return generator.get(controls).map(|generated| generated.1);
        }
        let (config, mut shape) = (as_config(controls), Shape::default());
        for (place, formula) in self.shape.iter().enumerate() {
            let (value, least) = (formula.value(&config), i64::from(place < 6));
            let whole =
                value.as_ref().and_then(|value| DataType::I32.whole(value)).filter(|size| *size >= least);
            let value = value.map_or("no number".into(), |value| value.to_string());
            let misfit = || format!("{} is {formula}, which comes to {value}", SIZES[place]);
            shape[place] = whole.ok_or_else(misfit)?.cast_unsigned();
        }
        Ok(shape)
    }

    /// Notes that the source does not read this parameter after all. Fails if nothing else does.
    pub fn keep_from_source(&mut self, name: &str) -> Result<()> {
        let arguments = self.job.kernel.split_once('<').map_or("", |(_, arguments)| arguments);
        if words(arguments).any(|word| word == name) {
            return Ok(());
        }
        let is_tuned = self.space.parameters().iter().any(|it| it.name == name && it.values.len() > 1);
        if is_tuned && !self.shape.iter().any(|size| size.reads(name)) {
            return Err(Error::input(format!("the source declares {name} itself, so it cannot be tuned"))
                .note(format!(r#"pass it as a template argument, as in "kernel": "name<{name}>", or take its declaration out"#)));
        }
        self.launch_only.push(name.into());
        Ok(())
    }

    /// The controls that can change the code.
    pub fn for_compiler(&self, controls: &[Control]) -> Vec<Control> {
        controls.iter().filter(|control| !self.launch_only.contains(&control.name())).cloned().collect()
    }

    /// The kernel's name, with the values of these macros for its template arguments.
    pub fn kernel(&self, controls: &[Control]) -> String {
        let config = as_config(controls);
        with_values(&self.job.kernel, |name| config.get(name))
    }

    /// Macros under which the compiler would warn of each parameter that the source sets itself, if it may set any.
    pub fn provoking(&self) -> Option<Vec<Control>> {
        let other = |default: &Control| {
            let parameter = self.space.find(&default.name()).filter(|it| self.defined.contains(&it.name))?;
            crate::controls::macro_controls(parameter).find(|control| control != default)
        };
        let all: Vec<Control> =
            self.defaults.iter().map(|default| other(default).unwrap_or(default.clone())).collect();
        (all != self.defaults).then_some(all)
    }

    /// Has nothing compared.
    pub fn without_checks(mut self) -> Self {
        let is_checked = |it: &&mut Datum| it.is_buffer && !it.is_symbol || it.role != Role::Input;
        for datum in self.data.iter_mut().filter(is_checked) {
            (datum.role, datum.reference) = (Role::Scratch, None);
        }
        self
    }

    pub fn has_references(&self) -> bool {
        self.data.iter().any(|datum| datum.reference.is_some())
    }

    /// The job file and the arrays.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.job.file.iter().chain(self.job.arrays()).cloned()
    }

    /// It changes with anything but the space that gives a time another meaning.
    pub fn digest(&self) -> String {
        let all =
            format!("{:?}", (&self.job.kernel, &self.data, &self.shape, &self.defaults, self.job.tolerance));
        // A job of Python's is in a new folder each time.
        let folder =
            self.job.file.as_deref().and_then(Path::parent).filter(|_| self.job.undeclared.is_some());
        let all = folder.into_iter().fold(all, |all, folder| all.replace(&*folder.to_string_lossy(), ""));
        blake3::hash(all.as_bytes()).to_hex()[..16].into()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    regex!(r"\w+").find_iter(text).map(|word| word.as_str())
}

/// A kernel's name, with each template argument that has a value replaced by that.
fn with_values<'a>(kernel: &str, value_of: impl Fn(&str) -> Option<&'a Value>) -> String {
    let (name, arguments) = kernel.split_at(kernel.find('<').unwrap_or(kernel.len()));
    let replace = |word: &regex::Captures<'_>| value_of(&word[0]).map_or(word[0].into(), Value::to_string);
    format!("{name}{}", regex!(r"\w+").replace_all(arguments, replace))
}

/// The value of an expression that reads only constants.
fn fixed(value: &Value, constants: &Constants) -> Result<Value> {
    let formula = Formula::parse(value, constants, &[])?;
    formula.value(&Config::default()).ok_or_else(|| Error::input(format!("{formula} comes to no number")))
}

/// Each parameter's value from the job, or else from an `#ifndef` in the source, or else its first.
fn defaults(job: &JobSpec, space: &SpaceBuilder, code: &str) -> Result<Vec<Control>> {
    let parameters = space.parameters();
    if let Some((name, _)) = job.defaults.iter().find(|(name, _)| space.find(name).is_none()) {
        return Err(Error::input(format!("{name} has a default, and is not a parameter")));
    }
    let guard = regex!(r"#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]*)(\w+)[\s)]*#\s*define\s+(\w+)[ \t]+(.*\S)");
    let (built, mut chosen) = (space.clone().build()?, Vec::new());
    for Parameter { name, values, .. } in parameters {
        let given = job.defaults.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.clone());
        let written = guard.captures_iter(code).find(|found| found[1] == *name && found[2] == *name);
        let written = written.map(|found| match Value::from_typed(&found[3]) {
            listed if values.contains(&listed) => listed,
            text => fixed(&text, &chosen.iter().cloned().collect()).unwrap_or(text),
        });
        chosen.push((name.clone(), given.or(written).unwrap_or_else(|| values[0].clone())));
    }
    let mut pairs = parameters.iter().zip(&chosen);
    let is_within = pairs.all(|(it, (_, value))| !it.can_be_absent() && it.values.contains(value));
    let config: Config = chosen.iter().cloned().collect();
    if let Some(why) = built.point(&config).err().filter(|_| is_within) {
        return Err(Error::input(format!("the baseline would be {config}, but {why}"))
            .note(r#"choose another with "defaults""#));
    }
    let control = |(name, value)| {
        let control = Control::Macro { name, value };
        control.check().map(|()| control).map_err(|error| error.note(r#"give it another in "defaults""#))
    };
    chosen.into_iter().map(control).collect()
}

impl Datum {
    fn new(argument: &ArgumentSpec, constants: &Constants) -> Result<Self> {
        let ArgumentSpec { kind, is_buffer, is_symbol, role, .. } = *argument;
        let misfit = |value: &Value| Error::input(format!("{value} is not a value of the type {kind}"));
        let fill = match &argument.contents {
            Contents::Constant(value) => {
                let special = value.as_str().and_then(|word| word.parse::<f64>().ok());
                let special = special.filter(|number| !number.is_finite());
                let value = special.map_or_else(|| fixed(value, constants), |number| Ok(number.into()))?;
                Fill::Constant(kind.encode(&value).ok_or_else(|| misfit(&value))?)
            }
            Contents::Random([low, high]) => {
                let [low, high] = [fixed(low, constants)?, fixed(high, constants)?];
                let wide = if kind.fraction_bits() > 0 { DataType::F64 } else { DataType::I64 };
                let bits = |end: &Value| kind.encode(end).and(wide.encode(end)).ok_or_else(|| misfit(end));
                if low.as_f64() > high.as_f64() {
                    return Err(Error::input(format!("its range runs backwards, from {low} to {high}")));
                }
                Fill::Random([bits(&low)?, bits(&high)?])
            }
            Contents::File(path) => Fill::File(Array::open(path, kind)?),
        };
        if !is_buffer && (role != Role::Input || !matches!(fill, Fill::Constant(_))) {
            return Err(Error::input("it is passed by value, so it can only have a value")
                .note("a buffer needs a count"));
        }
        let reference = argument.reference.as_deref().map(|path| Array::open(path, kind)).transpose()?;
        let arrays = reference.iter().chain(if let Fill::File(array) = &fill { Some(array) } else { None });
        let count = match &argument.count {
            Some(count) => {
                let count = fixed(count, constants)?;
                let whole = DataType::U64.whole(&count).map(i64::cast_unsigned);
                whole.ok_or_else(|| Error::input(format!("its count is {count}")))?
            }
            None => arrays.clone().next().map_or(1, |array| array.count),
        };
        if let Some(Array { path, count: held, .. }) = arrays.clone().find(|array| array.count != count) {
            return Err(Error::input(format!("it has {count} elements, and {} has {held}", path.display())));
        }
        if !(1..=MOST_BYTES / kind.size()).contains(&count) {
            return Err(Error::input(format!("it cannot have {count} elements")));
        }
        Ok(Self { name: argument.name.clone(), kind, count, is_buffer, is_symbol, fill, role, reference })
    }

    pub fn bytes(&self) -> u64 {
        self.count * self.kind.size()
    }
}
