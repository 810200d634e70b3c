//! The options of nvcc and ptxas whose value may be the next word, which must not be taken for an option or an input.

use crate::controls::{FileOption, Tool};

#[rustfmt::skip]
const BOTH: &[&str] = &[
    "o", "output-file", "O", "m", "machine", "arch", "e", "optf", "options-file", "apply-controls", "split-compile",
    "Ofc", "Ofast-compile", "device-stack-protector", "sanitize",
];
#[rustfmt::skip]
const NVCC: &[&str] = &[
    "MF", "dependency-output", "MT", "dependency-target-name", "include", "pre-include", "l", "library",
    "D", "define-macro", "U", "undefine-macro", "I", "include-path", "isystem", "system-include", "L", "library-path",
    "odir", "output-directory", "ccbin", "compiler-bindir", "arbin", "archiver-binary", "cudart", "cudadevrt",
    "ldir", "libdevice-directory", "target-dir", "target-directory", "optimize", "dopt", "x", "std", "stdlib",
    "ftemplate-backtrace-limit", "ftemplate-depth", "fmax-errors", "Xcompiler", "compiler-options", "Xlinker", "linker-options",
    "Xarchive", "archive-options", "Xptxas", "ptxas-options", "Xnvlink", "nvlink-options", "Xfatbin", "Xcudafe",
    "Xnvprune", "nvprune-options", "Xtileiras", "tileiras-options", "tile-preview", "hls", "host-linker-script",
    "t", "threads", "split-compile-extended", "keep-dir", "time", "run-args", "gpu-architecture", "entries",
    "code", "gpu-code", "gencode", "generate-code", "rdc", "relocatable-device-code", "default-stream",
    "Werror", "diag-error", "diag-suppress", "diag-warn", "brief-diag", "brief-diagnostics", "opt-info", "optimization-info",
    "compress-mode", "frandom-seed", "static-global-template-stub", "device-entity-has-hidden-visibility",
    "fdevice-sanitize", "fdevice-time-trace", "fdevice-time-trace-granularity", "dQ", "version-ident",
    "dp", "drive-prefix", "ddp", "dependency-drive-prefix", "idp", "input-drive-prefix",
];
const PTXAS: &[&str] = &[
    "gpu-name",
    "entry",
    "maxntid",
    "func-maxrregcount",
    "device-function-maxrregcount",
    "ias",
    "input-as-string",
];

/// `name` has no dashes.
pub(super) fn takes_value(tool: Tool, name: &str) -> bool {
    let is_a_control =
        |option: &FileOption| option.takes_value() && [option.name, option.short].contains(&name);
    BOTH.contains(&name)
        || if tool == Tool::Nvcc { NVCC } else { PTXAS }.contains(&name)
        || FileOption::all().iter().any(is_a_control)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::compile::Toolkit;
    use crate::text::regex;

    #[test]
    fn the_lists_agree_with_each_toolkits_help() {
        // Their help shows no value, though each needs one.
        let unmarked = [
            "dependency-output",
            "apply-controls",
            "def-load-cache",
            "def-store-cache",
            "force-load-cache",
            "force-store-cache",
        ];
        for toolkit in Toolkit::for_tests() {
            for tool in [Tool::Nvcc, Tool::Ptxas] {
                let help = Command::new(toolkit.path_of(tool)).arg("--help").output().unwrap().stdout;
                let help = String::from_utf8_lossy(&help);
                let options: Vec<_> =
                    regex!(r"(?m)^--(\S+) +(.*?) *\(-(\S+)\) *$").captures_iter(&help).collect();
                assert!(options.len() > 30, "{help}");
                for (_, [long, value, short]) in options.iter().map(regex::Captures::extract) {
                    let expected = !value.is_empty() || unmarked.contains(&long);
                    let listed = [long, short].map(|name| takes_value(tool, name));
                    assert_eq!(listed, [expected; 2], "{} {}: --{long}", tool.name(), toolkit.version());
                }
            }
        }
    }
}
