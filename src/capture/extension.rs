//! Making the PTX of a PyTorch extension, which is often built with none. Its folder says how it was compiled.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rayon::prelude::*;
use serde::Deserialize;

use super::recording::Seen;
use crate::compile::{Arguments, Builder, Product, Toolkit, Unit, machine_code};
use crate::controls::Tool;
use crate::error::{Error, ErrorKind, Result};
use crate::log::Log;
use crate::search::Failure;
use crate::sys::cancel::CancelToken;
use crate::sys::files;
use crate::sys::process::{self, Limits};
use crate::target::Arch;

const TIME_LIMIT: Duration = Duration::from_secs(300);
/// PyTorch gives every compile of an extension this macro.
const SIGN: &str = "-DTORCH_EXTENSION_NAME=";

/// An entry of a compilation database.
#[derive(Deserialize)]
struct Compile {
    directory: PathBuf,
    command: String,
    file: String,
}

/// Gives PTX to each image of an extension whose source still compiles to the same machine code.
pub(super) fn add_ptx(seen: &mut Seen, arch: Arch, log: &Log<'_>, cancel: &CancelToken) -> Result<()> {
    let libraries = seen.images.values().filter_map(|image| image.library.clone());
    for library in indexmap::IndexSet::<PathBuf>::from_iter(libraries) {
        let folder = files::folder_of(&library);
        if !files::read_text(&folder.join("build.ninja")).is_ok_and(|rules| rules.contains(SIGN)) {
            continue;
        }
        log.note(format!("Compiling the extension in {} to PTX", folder.display()));
        let modules = match compile_again(folder, arch, cancel) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            made => made.inspect_err(|error| log.warn(error.to_string())).unwrap_or_default(),
        };
        for (hash, image) in seen.images.iter_mut().filter(|(_, it)| it.library.as_ref() == Some(&library)) {
            let launched = seen.kernels.keys().filter(|kernel| kernel.code == Some(*hash));
            let ran = image.cubin.as_deref().unwrap_or_default();
            let is_same = |cubin| {
                launched.clone().all(|it| machine_code(cubin, &it.mangled) == machine_code(ran, &it.mangled))
            };
            image.ptx = modules.iter().find(|[_, cubin]| is_same(cubin)).map(|[ptx, _]| ptx.clone());
        }
    }
    Ok(())
}

/// The PTX and the cubin of each CUDA source. Nothing is written in the folder.
fn compile_again(folder: &Path, arch: Arch, cancel: &CancelToken) -> Result<Vec<[Vec<u8>; 2]>> {
    let mut ninja = Command::new("ninja");
    let listing =
        process::run(ninja.args(["-t", "compdb"]).current_dir(folder), &Limits::new(TIME_LIMIT, cancel))?;
    let compiles: Vec<Compile> =
        files::parse_json(&listing.stdout).map_err(|error| error.at("ninja -t compdb"))?;
    let make = |Compile { directory, command, file }: Compile| {
        let words = shlex::split(&command).unwrap_or_default();
        let Some(nvcc) = words.iter().position(|word| Path::new(word).ends_with("nvcc")) else {
            return Ok(None);
        };
        let mut options = Arguments::parse(Tool::Nvcc, &words[nvcc + 1..]);
        options.keep_only_options();
        options.keep_architecture_for(arch);
        let unit = Unit { folder: directory, source: file, options, is_generated: false };
        let builder = Builder::new(Toolkit::named(words[nvcc].as_ref())?, vec![unit], None, TIME_LIMIT)?;
        let unbuilt = |failure: Failure| failure.fatal(|why| Error::failed(format!("the extension {why}")));
        let build = builder.build(&[], Product::DeviceCode, cancel).map_err(unbuilt)?;
        let files = build.modules()?.first().and_then(|module| Some([module.ptx.as_ref()?, &module.cubin]));
        files.map(|[ptx, cubin]| Ok([files::read(ptx)?, files::read(cubin)?])).transpose()
    };
    compiles.into_par_iter().map(make).filter_map(Result::transpose).collect()
}
