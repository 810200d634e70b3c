//! Building a project under controls, in a private folder.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, slice};

use indexmap::IndexMap;
use tempfile::TempDir;

use super::cubin::{Fingerprint, Fingerprinter};
use super::{Figures, Project, Toolkit, preprocessed, shell};
use crate::cancel::CancelToken;
use crate::controls::Control;
use crate::error::{Error, Result};
use crate::files;
use crate::process::{self, End, Limits, Output};
use crate::search::Invalid;
use crate::text::{excerpt, regex};

/// How far a build goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    /// The device code alone, which needs no `main`.
    DeviceCode,
    Program,
}

/// A finished build. Its files go when it is dropped.
#[derive(Debug)]
pub(crate) struct Build {
    folder: TempDir,
    pub fingerprint: Fingerprint,
    pub figures: Figures,
}

impl Build {
    /// The program, if that is what was built.
    pub fn executable(&self) -> PathBuf {
        self.folder.path().join("program")
    }
}

/// Why a build stopped: the candidate's fault, or the machine's.
enum Stop {
    Invalid(Invalid),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn judge<T>(attempt: Result<T, Stop>) -> Result<Result<T, Invalid>> {
    match attempt {
        Ok(done) => Ok(Ok(done)),
        Err(Stop::Invalid(invalid)) => Ok(Err(invalid)),
        Err(Stop::Error(error)) => Err(error),
    }
}

pub(crate) struct Builder {
    toolkit: Toolkit,
    project: Project,
    timeout: Duration,
    scratch: TempDir,
}

impl Builder {
    pub fn new(toolkit: Toolkit, project: Project, timeout: Duration) -> Result<Self> {
        let scratch = files::scratch_folder(&env::temp_dir())?;
        shell::check_list_item(scratch.path())
            .map_err(|error| error.note("it is the folder for temporary files: set TMPDIR to another"))?;
        Ok(Self { toolkit, project, timeout, scratch })
    }

    pub fn toolkit(&self) -> &Toolkit {
        &self.toolkit
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    pub fn build(
        &self,
        controls: &[Control],
        product: Product,
        cancel: &CancelToken,
    ) -> Result<Result<Build, Invalid>> {
        judge(self.try_build(controls, product, &Limits::new(self.timeout, cancel).in_background()))
    }

    fn try_build(&self, controls: &[Control], product: Product, limits: &Limits) -> Result<Build, Stop> {
        let folder = files::scratch_folder(self.scratch.path())?;
        let work = files::scratch_folder(folder.path())?;
        let (mut print, mut log) = (Fingerprinter::default(), String::new());
        let cuda_sources = || self.project.sources().iter().filter(|source| self.project.is_cuda(source));
        if product == Product::Program {
            let executable = folder.path().join("program").display().to_string();
            let words = [
                "-Xptxas=-v".into(),
                "--keep".into(),
                format!("--keep-dir={}", work.path().display()),
                "-o".into(),
                executable,
            ];
            log = self.nvcc(self.project.sources(), controls, &words, work.path(), limits)?.text();
            for host_code in files_ending(work.path(), ".cpp4.ii") {
                print.add(preprocessed::code_hash(&files::read_text(&host_code)?).as_bytes());
            }
            for source in self.project.sources().iter().filter(|source| !self.project.is_cuda(source)) {
                print.add(
                    preprocessed::code_hash(&self.preprocess_one(
                        source,
                        controls,
                        &[],
                        Side::Host,
                        limits,
                    )?)
                    .as_bytes(),
                );
            }
        } else {
            for (index, source) in cuda_sources().enumerate() {
                let cubin = work.path().join(format!("{index}.cubin")).display().to_string();
                log += &self
                    .nvcc(
                        slice::from_ref(source),
                        controls,
                        &["-Xptxas=-v".into(), "-cubin".into(), "-o".into(), cubin],
                        work.path(),
                        limits,
                    )?
                    .text();
            }
        }
        for cubin in files_ending(work.path(), ".cubin") {
            print.add_cubin(&files::read(&cubin)?)?;
        }
        Ok(Build { folder, fingerprint: print.finish(), figures: Figures::from_log(&log, print.code_bytes) })
    }

    /// The host and device code of every source after the preprocessor, with `extra` options.
    pub(super) fn preprocess(
        &self,
        controls: &[Control],
        extra: &[String],
        cancel: &CancelToken,
    ) -> Result<Result<String, Invalid>> {
        let limits = Limits::new(self.timeout, cancel);
        let passes =
            self.project.sources().iter().flat_map(|source| [(source, Side::Host), (source, Side::Device)]);
        let passes = passes.filter(|(source, side)| {
            !self.project.is_ptx() && (*side == Side::Host || self.project.is_cuda(source))
        });
        judge(
            passes
                .map(|(source, side)| self.preprocess_one(source, controls, extra, side, &limits))
                .collect(),
        )
    }

    fn preprocess_one(
        &self,
        source: &str,
        controls: &[Control],
        extra: &[String],
        side: Side,
        limits: &Limits,
    ) -> Result<String, Stop> {
        let work = files::scratch_folder(self.scratch.path())?;
        let output = work.path().join("output.ii");
        let mut words = vec!["-E".into(), "-o".into(), output.display().to_string()];
        // `nvcc -E` shows a .cu file as the device compiler sees it.
        words.extend((side == Side::Host).then(|| "-U__CUDA_ARCH__".into()));
        words.extend_from_slice(extra);
        self.nvcc(&[source.into()], controls, &words, work.path(), limits)?;
        Ok(files::read_text(&output)?)
    }

    /// The sources, then the user's own headers that they include.
    pub fn user_files(&self, cancel: &CancelToken) -> Result<Result<Vec<PathBuf>, Invalid>> {
        Ok(self.preprocess(&[], &[], cancel)?.map(|output| {
            let mut by_real_path = IndexMap::new();
            for file in self
                .project
                .sources()
                .iter()
                .map(PathBuf::from)
                .chain(preprocessed::user_files(&output, &self.toolkit))
            {
                by_real_path.entry(file.canonicalize().ok()).or_insert(file);
            }
            by_real_path.into_values().collect()
        }))
    }

    fn nvcc(
        &self,
        sources: &[String],
        controls: &[Control],
        words: &[String],
        work: &Path,
        limits: &Limits,
    ) -> Result<Output, Stop> {
        // Libraries among the user's options must follow the sources that need them.
        let all = [sources, &self.project.arguments(controls).words(), words].concat();
        let output = process::run(self.toolkit.command(&all).env("TMPDIR", work), limits)?;
        match output.end {
            End::Exited(0) => Ok(output),
            End::TimedOut(_) => Err(Stop::Invalid(Invalid::BuildTimeout(format!("nvcc {}", output.end)))),
            _ if output.stderr.contains("No space left on device") => {
                Err(Error::failed(format!("the disk that holds {} is full", self.scratch.path().display()))
                    .into())
            }
            _ => Err(Stop::Invalid(Invalid::Build(complaint(&output)))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Host,
    Device,
}

/// The compiler's own message, from its first error on.
fn complaint(output: &Output) -> String {
    const MOST_LINES: usize = 20;
    let text = output.text();
    let lines: Vec<&str> = text
        .lines()
        .filter(|line| !line.trim().is_empty() && !regex!(r"^ptxas info|bytes stack frame").is_match(line))
        .collect();
    let first = lines.iter().position(|line| {
        regex!(r"(?i)\b(?:error|fatal)\b[^:]*:|undefined reference|multiple definition|cannot find")
            .is_match(line)
    });
    let shown: Vec<String> =
        lines.iter().skip(first.unwrap_or(0)).take(MOST_LINES).map(|line| excerpt(line)).collect();
    if shown.is_empty() { format!("nvcc {}", output.end) } else { shown.join("\n") }
}

fn files_ending(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(suffix));
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controls::Tool;
    use crate::toolchain::Arguments;

    #[test]
    fn builds_differ_by_what_they_do_and_not_by_what_was_asked() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("k.cu");
        let kernel = "static __constant__ int table[] = {DATA};
            namespace { __global__ void __launch_bounds__(BOUND) k(int* p) { *p += table[0]; } }
            namespace { __global__ void unbounded(int* p) { *p += 1; } }
            static auto keep __attribute__((used)) = k, also __attribute__((used)) = unbounded;";
        fs::write(&source, kernel).unwrap();
        let toolkit = Toolkit::for_tests();
        let arch = if toolkit.check_arch("100".parse().unwrap()).is_ok() { "100" } else { "80" };
        for arch in ["90", arch] {
            let options = Arguments::parse(Tool::Nvcc, ["-DDATA=1", "-DBOUND=64"]);
            let project =
                Project::new(slice::from_ref(&source), &[], &[], options, arch.parse().unwrap()).unwrap();
            let builder = Builder::new(toolkit.clone(), project, Duration::from_secs(600)).unwrap();
            let print = |controls: &[Control]| {
                builder
                    .build(controls, Product::DeviceCode, &CancelToken::new())
                    .unwrap()
                    .unwrap()
                    .fingerprint
            };
            let as_written = print(&[]);
            assert_eq!(
                as_written,
                print(&[Control::Option { name: "maxrregcount".into(), value: 128.into() }]),
                "sm_{arch}"
            );
            assert_ne!(
                as_written,
                print(&[Control::Option { name: "def-load-cache".into(), value: "cg".into() }])
            );
            assert_ne!(as_written, print(&[Control::Macro { name: "DATA".into(), value: 2.into() }]));
            assert_ne!(as_written, print(&[Control::Macro { name: "BOUND".into(), value: 96.into() }]));
        }
    }
}
