//! A program given as its sources, and how it is built when no control is set.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::arguments::{ARCH_OPTIONS, MODE_OPTIONS, OUTPUT_OPTIONS, is_known_to_nvcc, is_source};
use super::unit::file_name;
use super::{Arguments, Unit, shell};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::sys::files;
use crate::target::Arch;
use crate::text::shell_line;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Project {
    sources: Vec<String>,
    options: Arguments,
    arch: Arch,
}

impl Project {
    pub fn new(
        sources: &[PathBuf],
        includes: &[PathBuf],
        defines: &[String],
        mut options: Arguments,
        arch: Arch,
    ) -> Result<Self> {
        let refuse = |word: &str, advice: &str| {
            Err(Error::input(format!("the compiler's options cannot hold {word}")).note(advice))
        };
        if let Some(option) = options.find(ARCH_OPTIONS) {
            return refuse(option, "choose the architecture with --arch");
        }
        if let Some(option) = options.find(&[OUTPUT_OPTIONS, MODE_OPTIONS, &["dryrun"]].concat()) {
            return refuse(option, "tune builds each candidate in a folder of its own");
        }
        if let Some(source) = options.inputs().find(|input| is_source(input)) {
            return refuse(source, "name it among the sources");
        }
        for folder in includes {
            shell::check_list_item(folder)?;
            options.extend([format!("-I{}", folder.display())]);
        }
        // nvcc would split a value at a bare comma.
        options.extend(defines.iter().map(|it| format!("-D{}", it.replace("\\,", ",").replace(',', "\\,"))));
        options.words().iter().try_for_each(|word| shell::check_option(word))?;
        shell::check_paths_in(&options)?;
        Ok(Self { sources: Self::check_sources(sources)?, options, arch })
    }

    /// One .cu file, whose cubin is to be loaded by itself.
    pub fn of_kernels(
        source: &Path,
        includes: &[PathBuf],
        defines: &[String],
        options: Arguments,
        arch: Arch,
    ) -> Result<Self> {
        if source.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("cu")) {
            return Err(Error::input(format!("{} is not a .cu file", source.display())));
        }
        let is_relocatable = options.value(&["rdc", "relocatable-device-code"]) == Some("true");
        if is_relocatable || options.has_lto() {
            let why = "-rdc and -dlto need a link, and a file of kernels is loaded by itself";
            return Err(Error::input(why));
        }
        Self::new(&[source.into()], includes, defines, options, arch)
    }

    /// Checks that the sources can be read and built together, and gives them as arguments.
    pub fn check_sources(paths: &[PathBuf]) -> Result<Vec<String>> {
        let mut sources = Vec::new();
        for path in paths {
            let (text, about) = (path.to_string_lossy(), File::open(path).and_then(|file| file.metadata()));
            if about.map_err(|cause| Error::unreadable(path, &cause))?.is_dir() {
                return Err(Error::input(format!("{text} is a folder; name the source files in it")));
            }
            shell::check_path(path)?;
            shell::check_list_item(Path::new(&file_name(path)))?;
            if !is_source(&text) {
                return Err(Error::input(format!("{text} is not a .cu, .cpp, .cc, .cxx, .c or .ptx file"))
                    .note("give objects and libraries in --nvcc-options"));
            }
            files::check_source(path)?;
            let real = path.canonicalize().ok();
            if sources.iter().any(|earlier| Path::new(earlier).canonicalize().ok() == real) {
                return Err(Error::input(format!("{text} is named twice")));
            }
            // A bare name that starts with a dash would be read as an option.
            sources.push(if text.starts_with(['-', '@']) { format!("./{text}") } else { text.into_owned() });
        }
        if sources.is_empty() {
            return Err(Error::input("no source file was given"));
        }
        if sources.len() > 1 && sources.iter().any(|source| source.ends_with(".ptx")) {
            return Err(Error::input("a .ptx file is tuned alone, with no other source"));
        }
        Ok(sources)
    }

    pub fn sources(&self) -> &[String] {
        &self.sources
    }

    /// The user's own options.
    pub fn options(&self) -> &Arguments {
        &self.options
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    pub fn is_ptx(&self) -> bool {
        self.sources[0].ends_with(".ptx")
    }

    /// Everything on nvcc's command line but the sources and the output.
    pub fn arguments(&self) -> Arguments {
        let defaults = [("-O3", &["O", "optimize"][..]), ("-std=c++17", &["std"])];
        let defaults =
            defaults.into_iter().filter(|(_, names)| !self.is_ptx() && self.options.find(names).is_none());
        let mut arguments = Arguments::parse(Tool::Nvcc, defaults.map(|(default, _)| default));
        // nvcc refuses -dlto beside -gencode.
        let target =
            if self.options.has_lto() { format!("-arch={}", self.arch) } else { self.arch.gencode() };
        arguments.extend([target]);
        arguments.extend(self.options.words());
        arguments
    }

    /// The option that says what a source is, if its ending has capitals, which nvcc does not know.
    fn language_of(&self, source: &str) -> Option<String> {
        let language = if source.to_lowercase().ends_with(".cu") { "cu" } else { "c++" };
        (!is_known_to_nvcc(source) && self.options.find(&["x"]).is_none()).then(|| format!("-x={language}"))
    }

    /// The shell line that builds it with `compiler`, `more` options, and `output`, which says what to make.
    pub fn command(&self, compiler: &[String], more: &[String], output: &[String]) -> String {
        let (mut options, mut steps, mut inputs) = (self.arguments(), Vec::new(), Vec::new());
        options.keep_only_options();
        for source in &self.sources {
            // `-x` holds for every input of a call, so such a source gets a call of its own.
            let Some(language) = self.language_of(source) else {
                inputs.push(source.clone());
                continue;
            };
            steps.push([compiler, &[language, "-c".into(), source.clone()], &options.words(), more].concat());
            if output != ["-c"] {
                inputs.push(Path::new(&file_name(source)).with_extension("o").display().to_string());
            }
        }
        if !inputs.is_empty() {
            steps.push([compiler, &inputs, &self.arguments().words(), more, output].concat());
        }
        steps.into_iter().map(shell_line).collect::<Vec<_>>().join(" && ")
    }

    pub fn units(&self) -> Result<Vec<Unit>> {
        let (folder, mut options) = (files::current_folder()?, self.arguments().expanded());
        options.keep_only_options();
        let unit = |source: &String| {
            let words = self.language_of(source).into_iter().chain(options.words());
            let options = Arguments::parse(Tool::Nvcc, words);
            Unit { folder: folder.clone(), source: source.clone(), options, is_generated: false }
        };
        Ok(self.sources.iter().map(unit).collect())
    }

    /// The options that link the units' objects.
    pub fn link_options(&self) -> Arguments {
        let mut options = self.arguments().expanded();
        options.take(&["x"]);
        options
    }
}
