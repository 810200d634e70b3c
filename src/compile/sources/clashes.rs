//! Keeping a kernel's parameters from being macros where its source, or a library, has another use for their names.
//!
//! The compiler is the judge. Whatever compiles with every parameter as a macro is compiled that way.

use std::collections::{HashMap, HashSet};

use super::Sources;
use super::directives::Directives;
use crate::compile::Arguments;
use crate::controls::{Control, code_only};
use crate::error::Result;
use crate::search::Attempt;
use crate::space::Value;
use crate::text::{list, regex};

/// Which macros the source is kept from seeing. Template arguments can read them all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Hidden {
    pub names: Vec<String>,
    /// Those that it reads all the same, as global constants, which its own names can shadow. A type has `true`.
    constants: Vec<(String, bool)>,
    /// Whether nvcc's own headers have to be kept from seeing any of the macros, as NVRTC's always are.
    pub is_late: bool,
}

impl Hidden {
    /// Whether nothing in the source reads this parameter.
    pub fn is_unread(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name) && self.constants.iter().all(|(it, _)| it != name)
    }

    /// The lines of `code`, with the macros hidden from them.
    pub(in crate::compile) fn around(&self, code: &str) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        let kind = |is_type: &bool| if *is_type { "using" } else { "constexpr auto" };
        for (name, is_type) in &self.constants {
            before += &format!("#ifdef {name}\n{} warptune_{name} = {name};\n#endif\n", kind(is_type));
        }
        for name in &self.names {
            before += &format!("#pragma push_macro(\"{name}\")\n#ifdef {name}\n#undef {name}\n");
            if let Some((_, is_type)) = self.constants.iter().find(|(it, _)| it == name) {
                before += &format!("{} {name} = warptune_{name};\n", kind(is_type));
            }
            before += "#endif\n";
            after += &format!("#pragma pop_macro(\"{name}\")\n");
        }
        before + code + &after
    }

    pub(in crate::compile) fn all(names: impl Iterator<Item = String>) -> Self {
        Self { names: names.collect(), ..Self::default() }
    }
}

/// What the sources do with the names of the macros among some controls.
#[derive(Default)]
pub(crate) struct Clashes<'a> {
    macros: Vec<(&'a str, &'a Value)>,
    /// The preprocessor tests or sets these, and would silently take 0 for one that is no macro.
    pinned: HashSet<&'a str>,
    mentioned: HashSet<&'a str>,
    /// They seem to be declared, as variables, members or parameters.
    declared: HashSet<&'a str>,
    /// After `typename`, some values of a macro compile and others do not.
    has_type_parameter: bool,
}

impl<'a> Clashes<'a> {
    pub fn of(sources: &Sources, options: &Arguments, controls: &'a [Control]) -> Self {
        let macros = Vec::from_iter(controls.iter().filter_map(|control| match control {
            Control::Macro { name, value } => Some((name.as_str(), value)),
            _ => None,
        }));
        let names: HashSet<&str> = macros.iter().map(|(name, _)| *name).collect();
        let mut clashes = Self { macros, ..Self::default() };
        let (mut tested, mut bodies) = (Vec::new(), HashMap::<String, Vec<String>>::new());
        let given = options.clone().take_macros().into_iter().filter_map(|(name, body)| Some((name, body?)));
        let values = clashes.macros.iter().map(|(name, value)| ((*name).to_owned(), value.to_string()));
        for (name, body) in given.chain(values) {
            clashes.mentioned.extend(words(&body).filter_map(|word| names.get(word)));
            bodies.entry(name).or_default().push(body);
        }
        for source in sources.files.values().filter(|_| !names.is_empty()) {
            let directives = Directives::of(&source.bytes);
            tested.extend(directives.conditions());
            for (name, body) in directives.definitions() {
                clashes.pinned.extend(names.get(&*name));
                bodies.entry(name).or_default().push(body);
            }
            drop(directives);
            clashes.read_code(&code_only(&String::from_utf8_lossy(&source.bytes)), &names);
        }
        while let Some(text) = tested.pop() {
            for word in words(&text) {
                clashes.pinned.extend(names.get(word));
                tested.extend(bodies.remove(word).unwrap_or_default());
            }
        }
        clashes
    }

    fn read_code(&mut self, code: &str, names: &HashSet<&'a str>) {
        const BEFORE_VALUES: &str =
            "return case else do new sizeof const volatile unsigned signed and or not unroll";
        for word in regex!(r"(?-u:\w)+").find_iter(code) {
            let Some(&name) = names.get(word.as_str()) else { continue };
            let (before, after) = (code[..word.start()].trim_end(), code[word.end()..].trim_start());
            let previous = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or("");
            let is_declarator = !previous.is_empty()
                && !BEFORE_VALUES.split(' ').any(|it| it == previous)
                && after.starts_with([',', ';', '>', ')', '[', '{', '(']);
            let is_member = [".", "->", "::"].iter().any(|it| before.ends_with(it));
            self.mentioned.insert(name);
            if is_declarator || is_member || after.starts_with('=') && !after.starts_with("==") {
                self.declared.insert(name);
                self.has_type_parameter |= ["typename", "class"].contains(&previous);
            }
        }
    }

    pub fn is_possible(&self) -> bool {
        !self.macros.is_empty()
    }

    /// Finds what has to be hidden for `compile` to succeed. If nothing helps, this gives the attempt whose log says most.
    pub fn settle<T>(
        &self,
        is_nvcc: bool,
        mut compile: impl FnMut(&Hidden) -> Attempt<T>,
    ) -> Result<(Hidden, Result<T, String>)> {
        let hiding = |is_wanted: &dyn Fn(&str, &Value) -> bool| {
            let free = self.macros.iter().filter(|(name, _)| !self.pinned.contains(name));
            let names = free.filter(|(name, value)| is_wanted(name, value)).map(|(name, _)| (*name).into());
            Hidden { is_late: is_nvcc && self.is_possible(), ..Hidden::all(names) }
        };
        let mut attempts = vec![
            Hidden::default(),
            hiding(&|name, _| self.is_declared_or_absent(name)),
            // A library's headers are not read here, and may use any name.
            hiding(&|name, value| self.is_declared_or_absent(name) || value.as_str().is_none()),
        ];
        attempts.dedup();
        if self.has_type_parameter && attempts.len() > 1 {
            attempts.swap(0, 1);
        }
        let mut failure = None;
        for mut hidden in attempts {
            let log = loop {
                let log = match compile(&hidden) {
                    Ok(made) => return Ok((hidden, Ok(made))),
                    Err(failure) => failure.invalid()?.parts().1.to_owned(),
                };
                if !self.add_constants(&mut hidden, &log) {
                    break log;
                }
            };
            // Otherwise a clash would be blamed, and not the error that remains without it.
            let is_clear =
                |name: &String| self.is_declared_or_absent(name) && !log.contains(&format!("\"{name}\""));
            let is_rid_of_clash = hidden.names.iter().any(|name| self.declared.contains(&**name))
                && hidden.names.iter().all(is_clear);
            if failure.is_none() || is_rid_of_clash {
                failure = Some((hidden, log));
            }
        }
        let (hidden, log) = failure.unwrap_or_default();
        Ok((hidden, Err(log)))
    }

    fn is_declared_or_absent(&self, name: &str) -> bool {
        self.declared.contains(name) || !self.mentioned.contains(name)
    }

    /// Makes a constant of each hidden macro that the compiler missed, and says whether there was one.
    fn add_constants(&self, hidden: &mut Hidden, log: &str) -> bool {
        let is_missed =
            |name: &str| hidden.is_unread(name) && log.contains(&format!("\"{name}\" is undefined"));
        let is_type = |value: &Value| {
            value.as_str().is_some_and(|text| text.starts_with(|c: char| c.is_alphabetic() || c == '_'))
        };
        let missed = self.macros.iter().filter(|(name, _)| is_missed(name));
        let more: Vec<_> = missed.map(|(name, value)| ((*name).to_owned(), is_type(value))).collect();
        hidden.constants.extend_from_slice(&more);
        !more.is_empty()
    }

    /// What to say of a source that does not compile, if it has a clash that cannot be avoided.
    pub fn advice(&self) -> Option<String> {
        let stuck = self.macros.iter().map(|(name, _)| *name);
        let stuck = list(stuck.filter(|name| self.pinned.contains(name) && self.declared.contains(name)));
        (!stuck.is_empty()).then(|| {
            format!("the preprocessor tests or sets {stuck}, so that has to be a macro; the source also seems to declare it, and then one of the two needs another name")
        })
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    regex!(r"\w+").find_iter(text).map(|word| word.as_str())
}
