//! Showing a blob to the tools that decide whether to compile again: build systems, ccache and Triton.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::compile::Arguments;
use crate::compile::arguments::DEPENDENCY_MODES;
use crate::error::{Error, Result};
use crate::sys::files;
use crate::sys::process::Output;
use crate::text::regex;

const BESIDE_COMPILE: &[&str] =
    &["MD", "generate-dependencies-with-compile", "MMD", "generate-nonsystem-dependencies-with-compile"];

/// Text that changes when the blob does, or can no longer be read.
pub(super) fn identity(blob: &Path) -> String {
    files::hash(blob)
        .map_or("warptune blob that cannot be read".into(), |hash| format!("warptune blob {hash}"))
}

/// What is added to the output of one call of nvcc.
pub(super) enum Mention {
    /// In each of these dependency files, or with none, in the rules that are printed.
    Dependency { blob: PathBuf, files: Vec<PathBuf> },
    /// After the preprocessed code that ccache hashes.
    Preprocessed { blob: Option<PathBuf>, file: Option<PathBuf> },
}

impl Mention {
    pub fn wanted_by(arguments: &Arguments, blob: Option<&Path>) -> Option<Self> {
        let blob = blob.and_then(|blob| std::path::absolute(blob).ok());
        let output = arguments.output();
        if arguments.has(&["E", "preprocess"]) {
            return is_run_by_ccache().then_some(Self::Preprocessed { blob, file: output });
        }
        let files = match (arguments.value(&["MF", "dependency-output"]), output) {
            _ if !arguments.has(BESIDE_COMPILE) && !arguments.has(DEPENDENCY_MODES) => return None,
            (Some(file), _) => vec![arguments.output_folder().join(file)],
            (None, output) if arguments.has(DEPENDENCY_MODES) => Vec::from_iter(output),
            (None, Some(output)) => vec![output.with_extension("d")],
            (None, None) => arguments.sources().map(|source| arguments.output_for(source, "d")).collect(),
        };
        Some(Self::Dependency { blob: blob?, files })
    }

    pub fn add_to(&self, output: &mut Output) -> Result<()> {
        match self {
            Self::Dependency { blob, files } => {
                if files.is_empty() {
                    output.stdout =
                        String::from_utf8_lossy(&with_dependency(output.stdout.as_bytes(), blob)).into();
                }
                let mut written = files.iter().filter(|file| file.is_file());
                written.try_for_each(|file| files::write(file, with_dependency(&files::read(file)?, blob)))
            }
            Self::Preprocessed { blob, file } => {
                let text = for_ccache(blob.as_deref());
                let Some(file) = file else {
                    output.stdout += &text;
                    return Ok(());
                };
                let opened = File::options().append(true).open(file);
                let appended = opened.and_then(|mut file| file.write_all(text.as_bytes()));
                appended.map_err(|cause| Error::unwritable(file, &cause))
            }
        }
    }
}

/// Make's `rules`, with `blob` last in each that has prerequisites. It gets an empty rule of its own, or make would stop once
/// the blob is gone, whether or not the build still names it.
fn with_dependency(rules: &[u8], blob: &Path) -> Vec<u8> {
    let name = regex!(r"[ #]").replace_all(&blob.to_string_lossy(), r"\$0").into_owned();
    let mut edited = Vec::new();
    for line in rules.split_inclusive(|byte| *byte == b'\n') {
        match line.trim_ascii_end() {
            [] | [.., b'\\' | b':'] => edited.extend(line),
            last => edited.extend([last, format!(" \\\n    {name}\n").as_bytes()].concat()),
        }
    }
    [edited, format!("\n{name}:\n").into()].concat()
}

fn is_run_by_ccache() -> bool {
    let parent = fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    parent.is_ok_and(|program| program.ends_with("ccache"))
}

/// In its direct mode, ccache does not call us at all if the files that the line markers name are unchanged, and it
/// would miss a change of `TUNE_CONTROLS`. It leaves that mode for code that includes `__TIME__`.
fn for_ccache(blob: Option<&Path>) -> String {
    let uses_time = files::cache_folder().map(|folder| folder.join("uses-time.h")).ok();
    if let Some(file) = uses_time.as_ref().filter(|file| !file.exists()) {
        let _ = files::create_folder(files::folder_of(file))
            .and_then(|()| files::write_atomically(file, b"// __TIME__\n"));
    }
    let markers =
        uses_time.as_deref().into_iter().chain(blob).map(|file| format!("# 1 \"{}\"\n", file.display()));
    markers.chain(blob.map(|blob| format!("/* {} */\n", identity(blob)))).collect()
}
