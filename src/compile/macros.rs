//! Checking that the source obeys each macro that is to be tuned.
//!
//! Otherwise a search would report a best value for something that has no effect.

use std::collections::HashSet;
use std::path::PathBuf;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use regex::Regex;

use super::{Builder, preprocessed};
use crate::controls::{Choices, Control, code_only};
use crate::error::{Error, Result};
use crate::search::if_valid;
use crate::space::{Parameter, Sampler, Space, Value};
use crate::sys::cancel::CancelToken;
use crate::sys::files;

/// A macro may be read only for some values of the others. This many settings of them are tried.
const MOST_CONTEXTS: usize = 8;
const MOST_VALUES: usize = 8;

/// Fails if the source overrides or never reads a macro of `space`. Returns a warning for each
/// that it names, but was not seen to read.
pub(crate) fn check_macros(
    builder: &Builder,
    (space, choices): (&Space, &Choices),
    user_files: &[PathBuf],
    cancel: &CancelToken,
) -> Result<Vec<String>> {
    if space.parameters().is_empty() {
        return Ok(Vec::new());
    }
    let read = |path: &PathBuf| Ok(code_only(&files::read_text(path)?).into_owned());
    let sources: Vec<String> = user_files.iter().map(read).collect::<Result<_>>()?;
    let check = |parameter: &Parameter| {
        let checker = Checker { builder, space, choices, parameter, cancel };
        checker.refuse_override()?;
        checker.check_read(sources.iter().any(|source| is_named_in(&parameter.name, source)))
    };
    let findings: Vec<Result<Option<String>>> =
        space.parameters().par_iter().filter(|it| !choices.has(&it.name)).map(check).collect();
    findings.into_iter().filter_map(Result::transpose).collect()
}

struct Checker<'a> {
    builder: &'a Builder,
    space: &'a Space,
    choices: &'a Choices,
    parameter: &'a Parameter,
    cancel: &'a CancelToken,
}

impl Checker<'_> {
    fn define(&self, value: Value) -> Control {
        Control::Macro { name: self.parameter.name.clone(), value }
    }

    /// Fails if the source declares a constant of the macro's name, or defines it again whatever
    /// its value.
    fn refuse_override(&self) -> Result<()> {
        let (name, values) = (&self.parameter.name, &self.parameter.values);
        let redefines = pattern(&format!(r"^#define {name}\b"));
        // Defined as its own name, the macro leaves a declaration of that name to be seen.
        let mut place =
            self.find_line(name.as_str().into(), &pattern(&format!(r"^[^#]*\w\s+{name}\s*=[^=]")))?;
        if place.is_none() && self.find_line(values[0].clone(), &redefines)?.is_some() {
            place = self.find_line(values[values.len() - 1].clone(), &redefines)?;
        }
        let Some(place) = place else { return Ok(()) };
        let error = Error::input(format!("the source sets {name} itself, so it cannot be tuned")).at(place);
        Err(error.note(format!("make that a default: `#ifndef {name}`, `#define {name} ...`, `#endif`")))
    }

    /// The first of the user's lines that matches when the macro has this value.
    fn find_line(&self, value: Value, wanted: &Regex) -> Result<Option<String>> {
        let outputs = self.builder.preprocess(&[self.define(value)], &["-Xcompiler=-dD,-w"], self.cancel);
        let (outputs, toolkit) = (if_valid(outputs)?.unwrap_or_default(), self.builder.toolkit());
        let mut lines = outputs.iter().flat_map(|(at, code)| preprocessed::user_lines(code, at, toolkit));
        let name = &self.parameter.name;
        let found = lines.find(|line| line.text.contains(name) && wanted.is_match(&code_only(line.text)));
        Ok(found.map(|line| format!("{}:{}", line.file, line.number)))
    }

    /// Looks for two values that give different code.
    fn check_read(&self, is_named: bool) -> Result<Option<String>> {
        let (name, values) = (&self.parameter.name, &self.parameter.values);
        let mut tried: Vec<Value> =
            values.iter().step_by(values.len().div_ceil(MOST_VALUES)).cloned().collect();
        if tried.len() == 1 {
            tried.push(name.as_str().into());
        }
        let contexts = self.contexts(if is_named { MOST_CONTEXTS + 1 } else { 1 });
        for context in contexts.iter().take(MOST_CONTEXTS) {
            let mut first = None;
            for value in &tried {
                let controls = [&context[..], &[self.define(value.clone())]].concat();
                let outputs = if_valid(self.builder.preprocess(&controls, &[], self.cancel))?;
                let whole = outputs.map(|outputs| String::from_iter(outputs.into_iter().map(|it| it.1)));
                let code = whole.as_deref().map(preprocessed::code_hash);
                if *first.get_or_insert(code) != code || code.is_none() {
                    return Ok(None);
                }
            }
        }
        if is_named && values.len() == 1 {
            return Ok(None);
        }
        if is_named && (contexts.len() > MOST_CONTEXTS || tried.len() < values.len()) {
            return Ok(Some(format!("{name} made no difference to the code in any setting that was tried")));
        }
        let error = Error::input(format!("the source never reads the macro {name}, so it cannot be tuned"));
        Err(if is_named {
            error.note("every value gives the same code; a switch must be tested with #if, not #ifdef")
        } else {
            error.note("check its spelling, and that the code uses it")
        })
    }

    /// Up to `most` different settings of the other macros.
    fn contexts(&self, most: usize) -> Vec<Vec<Control>> {
        let place =
            self.space.parameters().iter().position(|other| other.name == self.parameter.name).unwrap_or(0);
        let others = |point: &Vec<_>| [&point[..place], &point[place + 1..]].concat();
        let (mut rng, mut seen, mut contexts) = (ChaCha8Rng::seed_from_u64(0), HashSet::new(), Vec::new());
        let mut sampler = Sampler::new(self.space);
        while let Some(point) =
            sampler.find(&mut rng, |point| !seen.contains(&others(point))).filter(|_| contexts.len() < most)
        {
            seen.insert(others(&point));
            let config = self.space.config(&point);
            let settings =
                config.iter().filter(|(name, _)| *name != self.parameter.name && !self.choices.has(name));
            let define =
                |(name, value): (&str, &Value)| Control::Macro { name: name.into(), value: value.clone() };
            contexts.push(settings.map(define).collect());
        }
        contexts
    }
}

/// Whether the name stands anywhere but in the lines that give it a default.
fn is_named_in(name: &str, source: &str) -> bool {
    let word = pattern(&format!(r"\b{name}\b"));
    let guard = pattern(&format!(r"^\s*#\s*(?:ifndef|define|if\s*!\s*defined)[\s(]*{name}\b"));
    source.lines().any(|line| word.is_match(line) && !guard.is_match(line))
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a macro's name holds nothing special to a pattern")
}
