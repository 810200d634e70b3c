//! Command lines of nvcc and ptxas: reading them, and setting controls on them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::valued_options::takes_value;
use crate::controls::{Control, FileOption, Tool};
use crate::sys::files;
use crate::target::Arch;
use crate::text::regex;

pub(super) const ARCH_OPTIONS: &[&str] =
    &["arch", "gpu-architecture", "gpu-name", "code", "gpu-code", "gencode", "generate-code"];
/// Options that say where things are written.
#[rustfmt::skip]
pub(super) const OUTPUT_OPTIONS: &[&str] = &[
    "o", "output-file", "odir", "output-directory", "keep", "save-temps", "keep-dir", "MF", "dependency-output",
    "MD", "generate-dependencies-with-compile", "MMD", "generate-nonsystem-dependencies-with-compile",
    "MT", "dependency-target-name", "MP", "generate-dependency-targets",
];
/// Options with which nvcc does something other than build a program.
#[rustfmt::skip]
pub(super) const MODE_OPTIONS: &[&str] = &[
    "c", "compile", "dc", "device-c", "dw", "device-w", "dlink", "device-link", "E", "preprocess", "M", "generate-dependencies",
    "MM", "generate-nonsystem-dependencies", "cuda", "ptx", "cubin", "fatbin", "lib", "shared", "run",
];
/// Options with which nvcc writes a dependency file and compiles nothing.
pub(super) const DEPENDENCY_MODES: &[&str] =
    &["M", "generate-dependencies", "MM", "generate-nonsystem-dependencies"];
/// nvcc adds these variables to its command line.
pub(super) const HIDDEN_FLAGS: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
pub(super) const LTO_OPTIONS: &[&str] = &["dlto", "dlink-time-opt", "lto"];
const PTXAS_LISTS: &[&str] = &["Xptxas", "ptxas-options"];

/// An input file, or an option with its value.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Argument {
    /// The option without its dashes. An input has none.
    name: Option<String>,
    value: Option<String>,
    /// The words as they were written.
    words: Vec<String>,
}

impl Argument {
    fn is(&self, names: &[&str]) -> bool {
        self.name.as_deref().is_some_and(|name| names.contains(&name))
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Arguments {
    tool: Tool,
    list: Vec<Argument>,
}

impl Arguments {
    pub fn parse(tool: Tool, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut arguments = Self { tool, list: Vec::new() };
        arguments.extend(words);
        arguments
    }

    pub fn extend(&mut self, words: impl IntoIterator<Item = impl Into<String>>) {
        let mut words = words.into_iter().map(Into::into);
        while let Some(word) = words.next() {
            let (name, mut value) = self.split(&word);
            let mut written = vec![word];
            if value.is_none() && name.as_deref().is_some_and(|name| takes_value(self.tool, name)) {
                value = words.next();
                written.extend(value.clone());
            }
            self.list.push(Argument { name, value, words: written });
        }
    }

    /// The name and the attached value of one word.
    fn split(&self, word: &str) -> (Option<String>, Option<String>) {
        let option = word.strip_prefix("--").or(word.strip_prefix('-')).unwrap_or("");
        if option.is_empty() {
            return (None, Some(word.into()));
        }
        let (name, value) =
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        let is_glued = option.starts_with(['D', 'U', 'I', 'L'])
            || option.starts_with('O') && option[1..].starts_with(|c: char| c.is_ascii_digit());
        if is_glued && name.len() > 1 {
            return (Some(option[..1].into()), Some(option[1..].into()));
        }
        (Some(name.into()), value.map(Into::into))
    }

    /// With the flags from nvcc's environment and from options files written out, so that they can
    /// be seen and a control can take their place.
    pub fn expanded(mut self) -> Self {
        const MOST_NESTED: usize = 8;
        if self.tool == Tool::Nvcc {
            let [before, after] = HIDDEN_FLAGS.map(|name| {
                std::env::var(name).ok().and_then(|flags| shlex::split(&flags)).unwrap_or_default()
            });
            self = Self::parse(self.tool, [before, self.words(), after].concat());
        }
        let read = |file: &str| shlex::split(&files::read_text(file.trim_matches('"').as_ref()).ok()?);
        // A file that cannot be read stays, for the tool to report.
        let words = |argument: &Argument| {
            let list = argument.value.as_deref().filter(|_| argument.is(&["optf", "options-file"]));
            let held = list.and_then(|list| list.split(',').map(read).collect::<Option<Vec<_>>>());
            held.map_or(argument.words.clone(), |files| files.concat())
        };
        for _ in 0..MOST_NESTED {
            self = Self::parse(self.tool, self.list.iter().flat_map(words));
        }
        self
    }

    pub fn tool(&self) -> Tool {
        self.tool
    }

    pub fn words(&self) -> Vec<String> {
        self.list.iter().flat_map(|argument| argument.words.iter().cloned()).collect()
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.list.iter().filter(|it| it.name.is_none()).filter_map(|it| it.value.as_deref())
    }

    /// The inputs that are compiled, and not only linked.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let has_language = self.tool == Tool::Ptxas || self.has(&["x"]);
        self.inputs().filter(move |input| has_language || is_source(input))
    }

    /// The first word of the first option that has one of these names.
    pub fn find(&self, names: &[&str]) -> Option<&str> {
        self.list.iter().find(|argument| argument.is(names)).map(|argument| argument.words[0].as_str())
    }

    pub fn values<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.list.iter().filter(|it| it.is(names)).filter_map(|it| it.value.as_deref())
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.find(names).is_some()
    }

    /// The value that counts, which is the last.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.list.iter().filter(|it| it.is(names)).filter_map(|it| it.value.as_deref()).next_back()
    }

    pub fn output_folder(&self) -> &Path {
        Path::new(self.value(&["odir", "output-directory"]).unwrap_or(""))
    }

    /// The file that `-o` names.
    pub fn output(&self) -> Option<PathBuf> {
        self.value(&["o", "output-file"]).map(|file| self.output_folder().join(file))
    }

    /// What nvcc makes of `source` where no file is named.
    pub fn output_for(&self, source: &str, ending: &str) -> PathBuf {
        self.output_folder().join(Path::new(source).file_name().unwrap_or_default()).with_extension(ending)
    }

    /// Removes the options with these names, and returns the value of each.
    pub fn take(&mut self, names: &[&str]) -> Vec<Option<String>> {
        self.list.extract_if(.., |argument| argument.is(names)).map(|argument| argument.value).collect()
    }

    /// Like [`take`](Self::take), for the options that reach ptxas, directly or through `-Xptxas`.
    pub fn take_from_ptxas(&mut self, names: &[&str]) -> Vec<Option<String>> {
        if self.tool == Tool::Ptxas {
            return self.take(names);
        }
        let items = self.values(PTXAS_LISTS).flat_map(|list| list.split(','));
        let mut inner = Self::parse(Tool::Ptxas, items.flat_map(words_of_item));
        let taken = inner.take(names);
        if !taken.is_empty() {
            self.take(PTXAS_LISTS);
            self.extend(inner.words().iter().map(|word| format!("-Xptxas={word}")));
        }
        taken
    }

    /// Removes what is for ptxas alone, and gives all that nvcc would pass to it.
    pub fn take_for_ptxas(&mut self, arch: Arch) -> Self {
        let mut taken = Self::parse(Tool::Ptxas, [format!("-arch={arch}"), "-m64".into()]);
        for name in ["maxrregcount", "fmad"] {
            taken.extend(self.value(&[name]).map(|value| format!("--{name}={value}")));
        }
        taken.extend(self.find(&["lineinfo", "generate-line-info"]).map(|_| "--generate-line-info"));
        taken.extend(self.find(&["G", "device-debug"]).map(|_| "--device-debug"));
        let lists: Vec<String> = self.take(PTXAS_LISTS).into_iter().flatten().collect();
        taken.extend(lists.iter().flat_map(|list| list.split(',')).flat_map(words_of_item));
        taken
    }

    /// Removes each `-D` and `-U`, and gives the macros in order. One that is undefined has no value.
    pub fn take_macros(&mut self) -> Vec<(String, Option<String>)> {
        let (defines, undefines) = (["D", "define-macro"], ["U", "undefine-macro"]);
        let mut macros = Vec::new();
        let unescape = |text: &str| text.replace("\\,", ",");
        for argument in self.list.extract_if(.., |it| it.is(&defines) || it.is(&undefines)) {
            for item in regex!(r"(?:\\,|[^,])+").find_iter(argument.value.as_deref().unwrap_or("")) {
                let (name, value) = item.as_str().split_once('=').unwrap_or((item.as_str(), "1"));
                macros.push((unescape(name), argument.is(&defines).then(|| unescape(value))));
            }
        }
        macros
    }

    /// The user's folders of headers, in the order in which they are searched.
    pub fn include_folders(&self) -> impl Iterator<Item = &Path> {
        let lists = self.values(&["I", "include-path"]).chain(self.values(&["isystem", "system-include"]));
        lists.flat_map(|list| list.split(',')).map(Path::new)
    }

    /// Whether the host compiler is handed something that its preprocessor acts on.
    pub fn steers_host_preprocessor(&self) -> bool {
        self.values(&["Xcompiler", "compiler-options"])
            .any(|list| regex!(r#"(?:^|[\s,"'])-(?:[DUI]|i[nsqd])"#).is_match(list))
    }

    /// One word for each option and its value.
    pub fn joined_words(&self) -> Vec<String> {
        self.list.iter().map(|argument| argument.words.join("=")).collect()
    }

    /// The words that choose the host compiler and the architecture.
    pub fn choice_of_machine(&self) -> Vec<String> {
        [self.choice_of_host(), self.words_of(ARCH_OPTIONS)].concat()
    }

    pub fn choice_of_host(&self) -> Vec<String> {
        self.words_of(&["ccbin", "compiler-bindir", "allow-unsupported-compiler"])
    }

    fn words_of(&self, names: &[&str]) -> Vec<String> {
        self.list
            .iter()
            .filter(|argument| argument.is(names))
            .flat_map(|argument| argument.words.clone())
            .collect()
    }

    /// Leaves what says how to compile, and removes what says which files and how far.
    pub fn keep_only_options(&mut self) {
        let is_relocatable = self.has(&["dc", "device-c"]);
        let modes = if self.tool == Tool::Nvcc { MODE_OPTIONS } else { &[] };
        self.list.retain(|it| it.name.is_some() && !it.is(OUTPUT_OPTIONS) && !it.is(modes));
        self.extend(is_relocatable.then_some("-rdc=true"));
    }

    pub fn builds_program(&self) -> bool {
        self.tool == Tool::Nvcc && self.find(MODE_OPTIONS).is_none()
    }

    /// The architectures that machine code is asked for.
    pub fn architectures(&self) -> impl Iterator<Item = Arch> {
        self.values(ARCH_OPTIONS)
            .flat_map(|value| regex!(r"(?:sm|lto)_(\w+)").captures_iter(value))
            .filter_map(|found| found[1].parse().ok())
    }

    /// Whether a program or an object is to hold PTX and no machine code.
    pub fn leaves_code_to_driver(&self) -> bool {
        let is_virtual = self.values(ARCH_OPTIONS).any(|value| value.contains("compute_"));
        is_virtual && self.architectures().next().is_none() && self.find(&["ptx"]).is_none()
    }

    /// Whether machine code is made only by the link, with link-time optimisation.
    pub fn has_lto(&self) -> bool {
        self.has(LTO_OPTIONS) || self.values(ARCH_OPTIONS).any(|value| value.contains("lto_"))
    }

    /// Whether more architectures may be asked for than can be seen here.
    pub fn leaves_architecture_open(&self) -> bool {
        self.values(ARCH_OPTIONS).any(|value| value == "native" || value.starts_with("all"))
    }

    /// Asks for the newest of the architectures alone.
    pub fn keep_newest_architecture(&mut self) {
        let newest = self.architectures().max();
        self.take(&[ARCH_OPTIONS, LTO_OPTIONS].concat());
        self.extend(newest.map(Arch::gencode));
    }

    /// Of several architectures, asks only for the one whose code a GPU of `gpu` would take.
    pub fn keep_architecture_for(&mut self, gpu: Arch) {
        let named = BTreeSet::from_iter(self.architectures());
        let has = |word| self.values(ARCH_OPTIONS).any(|value| value == word);
        let of_all = if has("all") { Some(gpu) } else { has("all-major").then(|| gpu.first_of_major()) };
        let best = named.iter().copied().chain(of_all).filter(|arch| arch.runs_on(gpu.plain())).max();
        let Some(best) = best.filter(|_| self.tool == Tool::Nvcc && (of_all.is_some() || named.len() > 1))
        else {
            return;
        };
        // Its PTX may be for an older one, which gives other code.
        let is_asking =
            |value: &&str| regex!(r"sm_\w+").find_iter(value).any(|code| code.as_str() == best.to_string());
        let asking = self.values(ARCH_OPTIONS).find(is_asking);
        let sources =
            asking.into_iter().chain(self.values(&["arch", "gpu-architecture"]).filter(|_| asking.is_some()));
        let from = sources.filter_map(|value| regex!(r"(?:^|arch=)(compute_\w+)").captures(value)).next();
        let option = from.map_or(best.gencode(), |found| format!("-gencode=arch={},code={best}", &found[1]));
        self.take(ARCH_OPTIONS);
        self.extend([option]);
    }

    /// Removes each `--apply-controls`, and returns the file that it named.
    pub fn take_controls_files(&mut self) -> Vec<Option<String>> {
        [self.take(&["apply-controls"]), self.take_from_ptxas(&["apply-controls"])].concat()
    }

    /// Removes every setting of `option`, and gives their values.
    fn unset(&mut self, option: &FileOption) -> Vec<Option<String>> {
        let names = [option.name, option.short];
        let mut values = if option.tools.contains(&self.tool) { self.take(&names) } else { Vec::new() };
        if option.tools.contains(&Tool::Ptxas) {
            values.extend(self.take_from_ptxas(&names));
        }
        values
    }

    /// The first of the options with these long names that is set here, and its value.
    pub fn setting_of(&self, names: &[&'static str]) -> Option<(&'static str, Option<String>)> {
        names.iter().find_map(|name| Some((*name, self.clone().unset(FileOption::named(name)?).pop()?)))
    }

    /// The controls that leave the options here standing, and a warning for each of the others that makes a difference.
    pub fn sift(&self, controls: &[Control]) -> (Vec<Control>, Vec<String>) {
        let (mut allowed, mut warnings) = (Vec::new(), Vec::new());
        for control in controls {
            let Some((name, value)) = self.setting_of(&control.overrides()) else {
                allowed.push(control.clone());
                continue;
            };
            let is_same = control.option().is_some_and(|(option, wanted)| {
                option.name == name && value.is_none_or(|value| value == wanted.to_string())
            });
            let warning = format!("{} is not applied, since the build sets --{name} itself", control.name());
            warnings.extend((!is_same).then_some(warning));
        }
        (allowed, warnings)
    }

    /// Adds the controls that are flags, in place of any other setting of the same things.
    pub fn apply(&mut self, controls: &[Control]) {
        for control in controls {
            let Some(argument) = control.argument(self.tool) else { continue };
            if let Some((option, _)) = control.option() {
                self.unset(option);
            } else if let Control::Macro { name, .. } = control {
                // The user's own definition may be anywhere, in an options file too.
                self.extend([format!("-U{name}")]);
            }
            self.extend([argument]);
        }
    }
}

pub(crate) fn is_source(path: &str) -> bool {
    is_known_to_nvcc(path) || !path.to_lowercase().ends_with(".ptx") && is_known_to_nvcc(&path.to_lowercase())
}

pub(super) fn is_known_to_nvcc(path: &str) -> bool {
    [".cu", ".cpp", ".cc", ".cxx", ".c", ".ptx"].iter().any(|ending| path.ends_with(ending))
}

/// nvcc hands an `-Xptxas` item to a shell, which splits it at spaces. The path of a controls file
/// never gets that far, so its spaces are kept.
fn words_of_item(item: &str) -> Vec<&str> {
    let is_one_path = item.contains("apply-controls=") && !item.contains(" -");
    if is_one_path { vec![item.trim()] } else { item.split_whitespace().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nvcc(line: &str) -> Arguments {
        Arguments::parse(Tool::Nvcc, shlex::split(line).unwrap())
    }

    #[test]
    fn values_are_told_from_inputs_and_options() {
        let arguments = nvcc("-o app -Xcompiler -O1 -Iinc -I more -DA=1 a.cu --maxrregcount 32 -x cu b.cpp");
        assert_eq!(arguments.inputs().collect::<Vec<_>>(), ["a.cu", "b.cpp"]);
        assert_eq!(arguments.values(&["I", "D"]).collect::<Vec<_>>(), ["inc", "more", "A=1"]);
        assert_eq!(arguments.find(&["O"]), None);
    }

    #[test]
    fn a_control_replaces_the_users_setting_and_nothing_else() {
        let mut arguments =
            nvcc("-O3 -maxrregcount 32 -Xptxas '-v -O3' --ptxas-options=-dlcm=cg,-maxrregcount=40 a.cu");
        let option = |name: &str, value: i32| Control::Option { name: name.into(), value: value.into() };
        arguments.apply(&[option("maxrregcount", 64), option("opt-level", 1)]);
        let expected = "-O3 a.cu --maxrregcount=64 -Xptxas=-v -Xptxas=-dlcm=cg -Xptxas=--opt-level=1";
        assert_eq!(arguments.words().join(" "), expected);
    }

    #[test]
    fn a_controls_file_is_found_in_every_spelling() {
        for line in ["--apply-controls 'a b'", "'--apply-controls=a b'", "-apply-controls 'a b'"] {
            assert_eq!(nvcc(line).take(&["apply-controls"]), [Some("a b".into())]);
        }
        for line in ["'-Xptxas=--apply-controls=a b'", "-Xptxas '-v,--apply-controls=a b'"] {
            assert_eq!(nvcc(line).take_from_ptxas(&["apply-controls"]), [Some("a b".into())]);
        }
    }
}
