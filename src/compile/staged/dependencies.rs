//! Dependency files, which nvcc writes itself and so must be asked for apart.

use std::path::Path;

use crate::compile::Arguments;
use crate::compile::unit::file_name;

/// The nvcc arguments that write to `file` just what compiling `source` with `arguments` would.
pub(super) fn arguments_for(arguments: &Arguments, source: &str, file: &Path) -> Vec<String> {
    let mut rest = arguments.clone();
    let skips_system_headers =
        arguments.find(&["MMD", "generate-nonsystem-dependencies-with-compile"]).is_some();
    let folder = Path::new(arguments.values(&["odir", "output-directory"]).last().unwrap_or(""));
    let object = Path::new(&file_name(source)).with_extension("o");
    let output = folder
        .join(arguments.values(&["o", "output-file"]).last().map_or(object.as_path(), Path::new))
        .display()
        .to_string();
    let target = arguments.values(&["MT", "dependency-target-name"]).last().unwrap_or(&output);
    let phony_targets = arguments.find(&["MP", "generate-dependency-targets"]);
    rest.keep_only_options();

    let mode = if skips_system_headers { "-MM" } else { "-M" };
    rest.extend(
        [mode, source, "-MF", &file.to_string_lossy(), "-MT", target].into_iter().chain(phony_targets),
    );
    rest.words()
}
