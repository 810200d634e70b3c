//! The user's program: its sources, and how it is built when no control is set.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{Arguments, shell};
use crate::controls::{Control, Tool};
use crate::error::{Error, Result};
use crate::target::Arch;

/// Options that say what nvcc makes and where, which is for the tuner to decide.
#[rustfmt::skip]
const OUTPUT_OPTIONS: &[&str] = &[
    "o", "output-file", "odir", "output-directory", "c", "compile", "dc", "device-c", "dw", "device-w", "dlink", "device-link",
    "E", "preprocess", "M", "MM", "cuda", "ptx", "cubin", "fatbin", "lib", "shared", "run", "dryrun", "keep-dir",
];
const ARCH_OPTIONS: &[&str] = &["arch", "gpu-architecture", "code", "gpu-code", "gencode", "generate-code"];

#[derive(Clone, Debug)]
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
        if let Some(option) = options.find(ARCH_OPTIONS) {
            return Err(Error::input(format!("the compiler's options cannot hold {option}"))
                .note("choose the architecture with --arch"));
        }
        if let Some(option) = options.find(OUTPUT_OPTIONS) {
            return Err(Error::input(format!("the compiler's options cannot hold {option}"))
                .note("tune builds each candidate in a folder of its own"));
        }
        for folder in includes {
            shell::check_list_item(folder)?;
            options.extend([format!("-I{}", folder.display())]);
        }
        // nvcc would split a value at a bare comma.
        options.extend(
            defines.iter().map(|define| format!("-D{}", define.replace("\\,", ",").replace(',', "\\,"))),
        );
        options.words().iter().try_for_each(|word| shell::check_option(word))?;
        shell::check_paths_in(&options)?;
        Ok(Self { sources: Self::check_sources(sources)?, options, arch })
    }

    /// Checks that the sources can be read and built together, and gives them as arguments.
    pub fn check_sources(paths: &[PathBuf]) -> Result<Vec<String>> {
        let mut sources = Vec::new();
        for path in paths {
            if File::open(path)
                .and_then(|file| file.metadata())
                .map_err(|cause| Error::unreadable(path, &cause))?
                .is_dir()
            {
                return Err(Error::input(format!(
                    "{} is a folder; name the source files in it",
                    path.display()
                )));
            }
            shell::check_path(path)?;
            shell::check_list_item(Path::new(path.file_name().unwrap_or_default()))?;
            if !["cu", "cpp", "cc", "cxx", "c", "ptx"]
                .iter()
                .any(|extension| path.extension().is_some_and(|actual| actual == *extension))
            {
                return Err(Error::input(format!(
                    "{} is not a .cu, .cpp, .cc, .cxx, .c or .ptx file",
                    path.display()
                ))
                .note("give objects and libraries in --nvcc-options"));
            }
            if sources
                .iter()
                .any(|earlier| Path::new(earlier).canonicalize().ok() == path.canonicalize().ok())
            {
                return Err(Error::input(format!("{} is named twice", path.display())));
            }
            // A bare name that starts with a dash would be read as an option.
            let text = path.to_string_lossy();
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

    /// The name of the first source, without its folder or extension.
    pub fn stem(&self) -> String {
        Path::new(&self.sources[0]).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The user's own options.
    pub fn options(&self) -> &Arguments {
        &self.options
    }

    pub fn is_ptx(&self) -> bool {
        self.sources[0].ends_with(".ptx")
    }

    /// Whether nvcc looks for device code in this source.
    pub fn is_cuda(&self, source: &str) -> bool {
        source.ends_with(".cu")
            || source.ends_with(".ptx")
            || self.options.values(&["x"]).last() == Some("cu")
    }

    /// Everything on nvcc's command line but the inputs and the output.
    pub fn arguments(&self, controls: &[Control]) -> Arguments {
        let defaults = [("-O3", &["O", "optimize"][..]), ("-std=c++17", &["std"])];
        let defaults =
            defaults.into_iter().filter(|(_, names)| !self.is_ptx() && self.options.find(names).is_none());
        let mut arguments = Arguments::parse(Tool::Nvcc, defaults.map(|(default, _)| default));
        arguments.extend([self.arch.gencode()]);
        arguments.extend(self.options.words());
        arguments.apply(controls);
        arguments
    }
}
