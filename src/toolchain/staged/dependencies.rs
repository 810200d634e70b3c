//! Dependency files, which nvcc writes itself and so must be asked for apart.

use std::path::Path;

use crate::toolchain::Arguments;

/// The nvcc arguments that write to `file` just what compiling `source` with `arguments` would.
pub(super) fn arguments_for(arguments: &Arguments, source: &str, file: &Path) -> Vec<String> {
    let mut rest = arguments.clone();
    let skips_system_headers =
        arguments.find(&["MMD", "generate-nonsystem-dependencies-with-compile"]).is_some();
    let output = arguments.values(&["o", "output-file"]).last();
    let target = arguments.values(&["MT", "dependency-target-name"]).last().or(output);
    let phony_targets = arguments.find(&["MP", "generate-dependency-targets"]);
    rest.keep_only_options();

    let mode = if skips_system_headers { "-MM" } else { "-M" };
    rest.extend(
        [mode, source, "-MF", &file.to_string_lossy()]
            .into_iter()
            .chain(phony_targets)
            .chain(target.into_iter().flat_map(|target| ["-MT", target])),
    );
    rest.words()
}
