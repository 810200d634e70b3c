//! What a blob was tuned for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::sys::files;
use crate::target::Arch;
use crate::text::{excerpt, shell_line};

/// The one file that a run on a capture records.
pub(crate) const CAPTURE_INDEX: &str = "capture.json";

/// The conditions of a tuning run. It is a record, and no build is controlled by it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// nvcc's full version, such as `13.0.88`.
    pub compiler: String,
    pub arch: Arch,
    pub gpu: Option<String>,
    #[serde(default)]
    pub driver: Option<String>,
    /// `time`, or the compiler's figure that was minimised instead.
    pub objective: String,
    /// As they were named. A project with its own build has none.
    pub sources: Vec<String>,
    /// The sources, and the user's own headers.
    pub files: Vec<SourceFile>,
    pub nvcc_options: Vec<String>,
    pub exec_args: Vec<String>,
    /// Those of each further workload.
    #[serde(default)]
    pub more_exec_args: Vec<Vec<String>>,
    /// The fingerprint of the device code that was measured.
    pub device_code: Option<String>,
    /// For each kernel that has a site at one argument, the parameters of each of its instances.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kernel_parameters: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    /// From the folder in which it was tuned.
    pub path: String,
    pub blake3: String,
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.display().to_string(), blake3: files::hash(path)?.to_string() })
    }

    /// Its name without its folder, which differs from machine to machine.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }

    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        paths.iter().map(|path| Self::read(path)).collect()
    }
}

impl Origin {
    /// For a command that is only timed.
    pub fn of_command(words: &[String], gpu: &str, arch: Arch) -> Self {
        let (compiler, driver, sources, files, nvcc_options, more_exec_args, device_code, kernel_parameters) =
            Default::default();
        let (gpu, objective, exec_args) =
            (Some(gpu.into()), "time".into(), words.iter().skip(1).cloned().collect());
        Self {
            compiler,
            arch,
            gpu,
            driver,
            objective,
            sources,
            files,
            nvcc_options,
            exec_args,
            more_exec_args,
            device_code,
            kernel_parameters,
        }
    }

    pub fn is_of_capture(&self) -> bool {
        matches!(&self.files[..], [file] if file.name() == CAPTURE_INDEX)
    }

    pub fn is_timed(&self) -> bool {
        self.objective == "time"
    }

    pub fn workloads(&self) -> impl Iterator<Item = &[String]> {
        [&self.exec_args].into_iter().chain(&self.more_exec_args).map(Vec::as_slice)
    }

    /// Each way in which `now` differs from this, in words.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let words = |words: &[String]| if words.is_empty() { "none".into() } else { shell_line(words) };
        let gpus = self.gpu.clone().zip(now.gpu.clone()).unwrap_or_default();
        let drivers = self.driver.clone().zip(now.driver.clone()).unwrap_or_default();
        let arguments = |origin: &Self| origin.workloads().map(words).collect::<Vec<_>>().join("; ");
        let facts = [
            ("nvcc", self.compiler.clone(), now.compiler.clone()),
            ("the architecture", self.arch.to_string(), now.arch.to_string()),
            ("the GPU", gpus.0, gpus.1),
            ("the driver", drivers.0, drivers.1),
            ("the compiler's options", words(&self.nvcc_options), words(&now.nvcc_options)),
            ("the program's arguments", arguments(self), arguments(now)),
        ];
        let changed = facts.into_iter().filter(|(_, then, now)| then != now);
        let mut differences: Vec<_> =
            changed.map(|(what, then, now)| format!("{what}: {then} then, {now} now")).collect();
        for file in self.files.iter().filter(|file| now.files.iter().all(|it| it.blake3 != file.blake3)) {
            let remains = now.files.iter().any(|other| other.name() == file.name());
            let fate = if remains { "has changed" } else { "is not part of this build" };
            differences.push(format!("{} {fate}", file.name()));
        }
        differences.iter().map(|difference| excerpt(difference)).collect()
    }
}
