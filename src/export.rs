//! Writing a blob out as files that need no `tune`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::artifact::{Blob, Origin, write_export};
use crate::compile::{Arguments, check_missing_sites};
use crate::controls::unroll::{unroll_source, unrolls_in};
use crate::controls::{Control, Tool};
use crate::error::{Error, Result};
use crate::input::{RunSpec, TuningInput};
use crate::log::Log;
use crate::measure::Goal;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::text::{excerpt, regex, shell_line};

const OPTIONS_FILE: &str = "nvcc.options";
const PATCH_FILE: &str = "source.patch";
const CONTROLS_FILE: &str = "controls.acf";

/// What an export wrote.
pub(crate) struct Export {
    pub options_file: PathBuf,
    /// The patch, and the folder in which it applies.
    pub patch: Option<(PathBuf, PathBuf)>,
    /// The tuned PTX and cubins.
    pub code: Vec<PathBuf>,
    /// The controls that the options and the patch leave out.
    pub not_portable: Vec<Control>,
    /// The stock command that builds the program, if its sources are known.
    pub command: Option<String>,
}

/// Exports `blob` to `folder`. Sources and options that `spec` lacks are taken from the blob.
pub(crate) fn export(
    blob: &Blob,
    spec: RunSpec,
    folder: &Path,
    log: &Log<'_>,
    cancel: &CancelToken,
) -> Result<Export> {
    let warn = |text: &str| log.warn(text);
    let spec = completed(spec, blob.origin())?;
    let input = (!spec.sources.is_empty())
        .then(|| TuningInput::open(spec.clone(), log.clone(), cancel.clone()))
        .transpose()?;
    let recorded = blob.origin().into_iter().flat_map(|origin| &origin.files);
    let user_files = match &input {
        Some(input) => input.user_files()?,
        None => recorded.map(|file| file.path.clone().into()).collect(),
    };
    let build = input.as_ref().map(|input| input.rebuild(blob, &user_files, input.product())).transpose()?;
    let (patch, patch_root, unrolled) = patch(blob.controls(), &user_files)?;
    if input.is_none() {
        let lost = blob.controls().iter().filter(|it| it.is_unroll() && it.lacks_site(&unrolled));
        check_missing_sites(&Vec::from_iter(lost), spec.ignore_missing_sites, warn)?;
        warn(
            "the blob names no sources of its own, so no PTX or cubin is written; name the sources, with their options",
        );
    }

    let mut contents: Vec<(String, Vec<u8>)> = Vec::new();
    let mut flags = Arguments::parse(Tool::Nvcc, [""; 0]);
    let own = input.as_ref().and_then(|input| input.builder.units().first());
    let mut applied = own.map_or(blob.controls().into(), |unit| unit.options.sift(blob.controls()).0);
    let job = input.as_ref().and_then(|input| input.job());
    applied.retain(|control| job.is_none_or(|job| !job.not_macros.contains(&control.name())));
    flags.apply(&applied);
    for control in blob.controls() {
        if let Control::Acf { stage, bytes, .. } = control {
            let through = if *stage == Tool::Ptxas { "-Xptxas=" } else { "" };
            flags.extend([format!("{through}--apply-controls={}", folder.join(CONTROLS_FILE).display())]);
            contents.push((CONTROLS_FILE.into(), bytes.clone()));
        }
    }
    let patch_file = (!patch.is_empty()).then(|| (folder.join(PATCH_FILE), patch_root));
    if patch_file.is_some() {
        // The host compiler sees the pragmas in __host__ __device__ functions.
        flags.extend(["-Xcompiler=-Wno-unknown-pragmas"]);
        contents.push((PATCH_FILE.into(), patch));
    }
    let quoted = |word: String| if word.contains(' ') { format!("\"{word}\"") } else { word };
    let lines: Vec<String> = flags.words().into_iter().map(quoted).collect();
    contents.push((OPTIONS_FILE.into(), (lines.join("\n") + "\n").into()));
    let mut code = Vec::new();
    for (name, file) in input.iter().zip(&build).flat_map(|(input, build)| input.builder.device_files(build))
    {
        code.push(folder.join(&name));
        contents.push((name, files::read(&file)?));
    }
    write_export(folder, &contents, &warn)?;

    let options_file = folder.join(OPTIONS_FILE);
    let project = input.as_ref().and_then(|input| input.project());
    let command = project.map(|project| {
        let mode = project.is_ptx().then(|| "-cubin".to_owned());
        let more = ["--options-file".into(), options_file.display().to_string()];
        project.command(&["nvcc".into()], &more, mode.as_slice())
    });
    let not_portable = blob
        .controls()
        .iter()
        .filter(|control| control.site().is_some() && !control.is_unroll())
        .cloned()
        .collect();
    Ok(Export { code, not_portable, options_file, patch: patch_file, command })
}

/// The spec, with the blob's own architecture, sources and options where they have none.
fn completed(mut spec: RunSpec, origin: Option<&Origin>) -> Result<RunSpec> {
    spec.goals = vec![Goal::Spills];
    let Some(origin) = origin else { return Ok(spec) };
    spec.arch = spec.arch.or(Some(origin.arch));
    if spec.sources.is_empty() {
        spec.sources = origin.sources.iter().map(PathBuf::from).collect();
        if let Some(moved) = spec.sources.iter().find(|source| !source.exists()) {
            let moved = excerpt(&moved.to_string_lossy());
            return Err(Error::input(format!("the blob was tuned for {moved}, which is not here"))
                .note("name the sources after the blob"));
        }
    }
    if spec.nvcc_options.is_empty() && spec.includes.is_empty() && spec.defines.is_empty() {
        // A blob may come from anywhere, so it is trusted only with options that cannot run anything.
        let harmless = regex!(
            r"^(?:-[IL][\w./+@= -]+|-l[\w+.-]+|-D\w+(?:=[\w.+ -]*)?|-O[0-3]|-std=c\+\+\d\d|-rdc=true|-lineinfo|--?(?:expt-)?(?:relaxed-constexpr|extended-lambda)|--?use_fast_math|--?maxrregcount=\d+)$"
        );
        if !origin.nvcc_options.iter().all(|word| harmless.is_match(word)) {
            let error =
                Error::input("the blob was tuned with compiler options that are not taken from a blob");
            let options = excerpt(&shell_line([shell_line(&origin.nvcc_options)]));
            return Err(error.note(format!("if you trust them, add: --nvcc-options {options}")));
        }
        spec.nvcc_options.clone_from(&origin.nvcc_options);
    }
    Ok(spec)
}

/// A patch that writes the unroll factors into `user_files`, the folder in which it applies, and
/// the names of the controls in it.
fn patch(controls: &[Control], user_files: &[PathBuf]) -> Result<(Vec<u8>, PathBuf, HashSet<String>)> {
    let (mut edits, mut unrolled) = (Vec::new(), HashSet::new());
    for file in user_files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if unrolls_in(&name, controls).next().is_some() {
            let source = files::read(file)?;
            let edited = unroll_source(&name, &source, controls, &mut unrolled)?;
            let real = file.canonicalize().map_err(|cause| Error::unreadable(file, &cause))?;
            edits.push((real, source, edited));
        }
    }
    edits.retain(|(_, source, edited)| source != edited);

    // `patch` does not follow `..`, so the root has to be above every file.
    let here = files::current_folder()?;
    let root =
        here.ancestors().find(|root| edits.iter().all(|(file, ..)| file.starts_with(root))).unwrap_or(&here);
    let mut patch = Vec::new();
    for (file, source, edited) in &edits {
        let path = file.strip_prefix(root).unwrap_or(file).display();
        // The tab tells `patch` where a name with spaces ends.
        patch.extend(format!("--- a/{path}\t\n+++ b/{path}\t\n").bytes());
        let whole = diffy::create_patch_bytes(source, edited).to_bytes();
        patch.extend(whole.splitn(3, |byte| *byte == b'\n').nth(2).unwrap_or_default());
    }
    Ok((patch, if root == here { ".".into() } else { root.into() }, unrolled))
}
