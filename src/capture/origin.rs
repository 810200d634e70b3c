//! Where the code of a launched kernel comes from, and so whether it can be tuned.

use std::sync::Arc;

use super::nvrtc_source::NvrtcSource;
use super::process::Kernel;
use super::recording::Seen;
use crate::compile::{DeviceModule, machine_code};
use crate::ptx::{Entry, Module};
use crate::sys::files;

/// What a launch is saved with.
pub(super) struct KernelCode {
    pub entry: Entry,
    /// Those that it may read.
    pub variables: Vec<String>,
    pub origin: Origin,
}

pub(super) enum Origin {
    /// The program gave the driver this PTX, or this cubin that was made from it. NVRTC may have made the PTX.
    Driver { ptx: Arc<[u8]>, cubin: Option<Arc<[u8]>>, source: Option<Arc<NvrtcSource>> },
    /// It was compiled from these units of a build, which all have the same code for it.
    Units(Vec<usize>),
}

/// With the `modules` of the program's build, only their kernels count. The error says why it cannot be replayed.
pub(super) fn code_of(
    kernel: &Kernel,
    seen: &Seen,
    modules: Option<&[DeviceModule]>,
) -> Result<KernelCode, String> {
    if kernel.is_graph() {
        return Err("their nodes cannot be launched one by one".into());
    }
    let image = kernel.code.and_then(|hash| seen.images.get(&hash));
    let (name, cubin) = (&kernel.mangled, image.and_then(|image| image.cubin.as_deref()));
    let code = match modules {
        Some(modules) => in_build(name, cubin, modules)?,
        None => {
            let ptx = image.and_then(|image| image.find_ptx(name));
            let entry = ptx.as_ref().and_then(|ptx| Module::parse(ptx).entry(name));
            let (ptx, entry) = ptx.zip(entry).ok_or("it has only machine code for this GPU")?;
            let source = seen.sources.get(&blake3::hash(&ptx)).cloned();
            let origin = Origin::Driver { ptx: ptx.into(), cubin: cubin.map(Into::into), source };
            KernelCode { variables: entry.names.iter().cloned().collect(), entry, origin }
        }
    };
    let obstacle = code.entry.obstacle.or(code.entry.uses_textures.then_some("a texture"));
    obstacle.map_or(Ok(code), |obstacle| Err(format!("it uses {obstacle}")))
}

/// `cubin` is the one that ran. It may not be known.
fn in_build(name: &str, cubin: Option<&[u8]>, modules: &[DeviceModule]) -> Result<KernelCode, String> {
    let mut owners = Vec::from_iter(modules.iter().filter(|module| module.kernels.contains_key(name)));
    if owners.is_empty() {
        return Err("it was not compiled here".into());
    } else if let Some(ran) = cubin.and_then(|cubin| machine_code(cubin, name)) {
        let is_same = |cubin| files::read(cubin).is_ok_and(|ours| machine_code(&ours, name) == Some(ran));
        // A link in another order puts variables elsewhere.
        owners.retain(|module| module.is_linked || is_same(&module.cubin));
    }
    let module = owners.first().ok_or("its machine code is not what was compiled here")?;
    if owners.iter().any(|other| other.kernels[name] != module.kernels[name]) {
        return Err("several sources have different kernels of that name".into());
    }
    let entry = module.entry(name).ok().flatten().ok_or("it is not in the PTX")?;
    // A macro may have a candidate read one that the baseline does not.
    let variables = module.variables.iter().map(|variable| variable.name.clone()).collect();
    Ok(KernelCode { entry, variables, origin: Origin::Units(owners.iter().map(|it| it.unit).collect()) })
}
