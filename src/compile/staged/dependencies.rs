//! Dependency files, which nvcc writes itself and so must be asked for apart.

use std::path::Path;

use crate::compile::Arguments;

/// The nvcc arguments that write to `file` just what compiling `source` with `arguments` would.
pub(super) fn arguments_for(arguments: &Arguments, source: &str, file: &Path) -> Vec<String> {
    let mut rest = arguments.clone();
    let skips_system_headers = arguments.has(&["MMD", "generate-nonsystem-dependencies-with-compile"]);
    let output = arguments.output().unwrap_or_else(|| arguments.output_for(source, "o"));
    let (output, file) = (output.to_string_lossy(), file.to_string_lossy());
    let target = arguments.value(&["MT", "dependency-target-name"]).unwrap_or(&output);
    let phony_targets = arguments.find(&["MP", "generate-dependency-targets"]);
    rest.keep_only_options();

    let mode = if skips_system_headers { "-MM" } else { "-M" };
    rest.extend([mode, source, "-MF", &file, "-MT", target].into_iter().chain(phony_targets));
    rest.words()
}
