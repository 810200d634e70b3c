//! What NVRTC is given for one build: nvcc's options in its own spelling, and every file from memory.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use indexmap::IndexMap;

use crate::compile::arguments::ARCH_OPTIONS;
use crate::compile::sources::Hidden;
use crate::compile::unit::file_name;
use crate::compile::{Arguments, Sources};
use crate::controls::unroll::{unroll_source, unrolls_in};
use crate::controls::{Control, Tool, with_assumptions};
use crate::error::Result;
use crate::ptx::Specialization;
use crate::sys::files;
use crate::target::Arch;

/// What nvcc takes for its host compiler and linker, or for what NVRTC always allows.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "x", "O", "optimize", "Xlinker", "linker-options", "L", "library-path", "l", "library",
    "ccbin", "compiler-bindir", "allow-unsupported-compiler", "cudart", "extended-lambda", "expt-extended-lambda",
];

/// The headers for which standard.h stands in.
#[rustfmt::skip]
const STANDARD: &[&str] = &[
    "assert.h", "cassert", "float.h", "cfloat", "limits.h", "climits", "math.h", "cmath", "stddef.h", "cstddef",
    "stdint.h", "cstdint", "stdio.h", "cstdio", "stdlib.h", "cstdlib",
];
/// nvcc has these with no header included.
const BUILT_IN: &str =
    "#define NAN __int_as_float(0x7fc00000)\n#define INFINITY __int_as_float(0x7f800000)\n";

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) arch: Arch,
    pub(super) options: Vec<String>,
    /// The expressions and the files, as worker.cpp reads them.
    pub(super) inputs: Vec<u8>,
    pub(super) is_complete: bool,
    /// What nvcc would give ptxas.
    pub assembling: Arguments,
    /// The unroll controls that found their loops.
    pub found: HashSet<String>,
}

impl Request {
    /// `instances` are kernel templates with their arguments. The controls that edit PTX are left to the caller.
    pub fn new(
        sources: &Sources,
        options: &Arguments,
        controls: &[Control],
        instances: &[String],
        hidden: &Hidden,
    ) -> Result<Self> {
        let mut options = options.clone();
        options.apply(controls);
        let arch = options.architectures().max().unwrap_or(Arch::DEFAULT);
        let assembling = options.take_for_ptxas(arch);
        options.take(&[ARCH_OPTIONS, IGNORED].concat());
        // Left in, these have NVRTC refuse a source that it would see otherwise than nvcc does.
        if !options.steers_host_preprocessor() {
            options.take(&["Xcompiler", "compiler-options"]);
        }

        // NVRTC reads -D before its own headers, which a macro called T or N would then break.
        let macros: IndexMap<_, _> = options.take_macros().into_iter().collect();
        let define = |(name, value): (&String, &Option<String>)| match value {
            Some(value) => format!("#define {name} {value}\n"),
            None => format!("#undef {name}\n"),
        };
        let main = sources.paths().next().unwrap_or("".as_ref());
        // NVRTC's `#pragma pop_macro` does not bring back the hidden ones for the instances.
        let again = macros.iter().filter(|(name, _)| hidden.names.contains(name));
        let prelude = macros.iter().map(define).collect::<String>()
            + &hidden.around(&format!("#include \"{}\"\n", main.display()))
            + &again.map(define).collect::<String>();

        let (mut inputs, mut found) = (Vec::new(), HashSet::new());
        instances.iter().for_each(|instance| inputs.extend(format!("e{instance}\0").bytes()));
        let standard = include_str!("standard.h");
        inputs.extend(format!("f<options>\0{BUILT_IN}{prelude}\0f<standard>\0{standard}\0").bytes());
        STANDARD.iter().for_each(|name| inputs.extend(format!("f{name}\0#include \"<standard>\"\0").bytes()));
        for (place, path) in sources.paths().enumerate() {
            let (name, mut text) = (file_name(path), sources.with_real_names(place));
            if unrolls_in(&name, controls).next().is_some() {
                text = unroll_source(&name, &text, controls, &mut found)?;
            }
            inputs.extend([b"f", path.as_os_str().as_bytes(), b"\0", &text, b"\0"].concat());
        }

        // These serve only the headers that a macro names.
        let folders = options.include_folders().chain((!sources.is_complete).then(|| files::folder_of(main)));
        let folders: Vec<String> = folders.map(|folder| format!("-I{}", folder.display())).collect();
        options.take(&["I", "include-path", "isystem", "system-include"]);
        let options = [folders, options.joined_words()].concat();
        Ok(Self { arch, options, inputs, is_complete: sources.is_complete, assembling, found })
    }

    /// The same with the facts of `kernels` in its sources, unless none of their definitions is found.
    pub(super) fn assuming(&self, kernels: &[Specialization]) -> Option<Self> {
        let parts = self.inputs.split_inclusive(|byte| *byte == 0);
        let inputs = Vec::from_iter(parts.flat_map(|part| with_assumptions(part, kernels)));
        (inputs != self.inputs).then(|| Self { inputs, ..self.clone() })
    }

    /// The options with which NVRTC makes a cubin as well.
    pub(super) fn for_cubin(&self) -> Vec<String> {
        let mut rest = Arguments::parse(Tool::Ptxas, self.assembling.words());
        rest.take(&[ARCH_OPTIONS, &["m64", "maxrregcount", "fmad"]].concat());
        let passed_on = rest.words().into_iter().map(|word| format!("--ptxas-options={word}"));
        passed_on.chain([format!("-arch={}", self.arch)]).collect()
    }
}
