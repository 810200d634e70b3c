//! Building the probe with the user's own toolkit, and linking it into a program.

use std::path::PathBuf;
use std::time::Duration;

use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use super::MeasureError;
use crate::compile::{Build, Builder};
use crate::search::Failure;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::Starts;

pub(super) const HELPERS: &str = include_str!("probe/helpers.cu");
const SOURCES: [(&str, &str); 5] = [
    ("hooks.cpp", include_str!("probe/hooks.cpp")),
    ("server.h", include_str!("probe/server.h")),
    ("driver.h", include_str!("probe/driver.h")),
    ("line.h", include_str!("probe/line.h")),
    ("helpers.cu", HELPERS),
];

pub(crate) struct Probe {
    _folder: TempDir,
    helpers: PathBuf,
    /// What a link needs in order to hold the probe.
    linking: Vec<String>,
}

/// A program with the probe in it, and how it is run.
#[derive(Clone, Debug)]
pub(crate) struct ProbedProgram {
    pub executable: PathBuf,
    pub helpers: PathBuf,
    pub arguments: Vec<String>,
    pub timeout: Duration,
    pub cancel: CancelToken,
    pub starts: Starts,
}

impl Probe {
    pub fn build(builder: &Builder, cancel: &CancelToken) -> Result<Self, MeasureError> {
        let folder = builder.scratch_folder()?;
        SOURCES.iter().try_for_each(|(name, text)| files::write(&folder.path().join(name), text))?;
        let compile = |source: &str, options: &[&str], output: &str| {
            let (source, output) = (folder.path().join(source), folder.path().join(output));
            let source = source.to_string_lossy();
            let built =
                builder.compile_beside(&[&["-std=c++17", &source], options].concat(), &output, cancel);
            built.map(|()| output).map_err(|failure| unbuilt("the probe does not build", failure))
        };
        let (hooks, helpers) = rayon::join(
            || compile("hooks.cpp", &["-c", "-Xcompiler=-fPIC"], "hooks.o"),
            || compile("helpers.cu", &["-cubin"], "helpers.cubin"),
        );
        let (hooks, helpers) = (hooks?, helpers?);

        let bytes = files::read(&hooks)?;
        let object = object::File::parse(&*bytes)
            .map_err(|cause| MeasureError::Unfit(format!("the probe's object cannot be read: {cause}")))?;
        let wrapped = object.symbols().filter_map(|symbol| symbol.name().ok()?.strip_prefix("__wrap_"));
        let mut linking = vec![hooks.display().to_string(), "-ldl".into()];
        linking.extend(wrapped.map(|name| format!("-Xlinker=--wrap={name}")));
        Ok(Self { _folder: folder, helpers, linking })
    }

    /// The program of `build` with the probe in it. That lasts as long as the build.
    pub fn link(
        &self,
        builder: &Builder,
        build: &Build,
        arguments: &[String],
        timeout: Duration,
        starts: &Starts,
        cancel: &CancelToken,
    ) -> Result<ProbedProgram, MeasureError> {
        let executable = build.executable.with_extension("probed");
        if !executable.exists() {
            let linked = builder.link_with(build, &self.linking, &executable, cancel);
            linked.map_err(|failure| unbuilt("the program does not link with the probe", failure))?;
        }
        let helpers = self.helpers.clone();
        Ok(ProbedProgram {
            executable,
            helpers,
            arguments: arguments.into(),
            timeout,
            cancel: cancel.clone(),
            starts: starts.clone(),
        })
    }
}

fn unbuilt(what: &str, failure: Failure) -> MeasureError {
    match failure {
        Failure::Invalid(invalid) => MeasureError::Unfit(format!("{what}: {}", invalid.headline())),
        Failure::Error(error) => error.into(),
    }
}
