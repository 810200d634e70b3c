//! The commands that put a saved blob to use, ready to paste into a shell.

use std::path::Path;

use super::Fetch;
use super::session::Session;
use crate::text::shell_line;

/// The command that measures `blob` under the conditions of this run.
pub(super) fn replay(session: &Session<'_>, blob: &Path) -> String {
    let (settings, project) = (session.settings, session.builder.project());
    let joined = |words: &[String]| (!words.is_empty()).then(|| shell_line(words));
    let options = [
        ("--arch", settings.arch.map(|arch| arch.to_string())),
        ("--objective", settings.goal.map(|goal| goal.name().into())),
        ("--nvcc", named_nvcc(session)),
        ("--nvcc-options", joined(&project.options().words())),
        ("--exec-args", joined(&settings.exec_args)),
        ("--time-regex", settings.time_regex.clone()),
        ("--pass-regex", settings.pass_regex.clone()),
    ];
    let mut words = [&["tune".to_owned()], project.sources()].concat();
    words.extend(options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten());
    words.extend((!settings.check).then(|| "--no-check".into()));
    words.extend(["--benchmark-only".into(), "--apply-controls".into(), blob.display().to_string()]);
    shell_line(words)
}

/// The command that builds the program with `blob`.
pub(super) fn build(session: &Session<'_>, blob: &Path) -> String {
    let project = session.builder.project();
    let start = ["tune", "nvcc", "--apply-controls", &blob.display().to_string()].map(String::from);
    let output = match (session.is_timed(), project.is_ptx()) {
        (true, _) => vec!["-o".into(), project.stem()],
        (false, true) => vec!["-cubin".into()],
        (false, false) => vec!["-c".into()],
    };
    let environment =
        named_nvcc(session).map_or(String::new(), |nvcc| format!("CUDACXX={} ", shell_line([nvcc])));
    environment
        + &shell_line([&start[..], project.sources(), &project.arguments(&[]).words(), &output].concat())
}

/// The compiler, if it is not the one that would be found anyway.
fn named_nvcc(session: &Session<'_>) -> Option<String> {
    let is_named = session.settings.nvcc.is_some() || matches!(session.settings.fetch, Fetch::Release(_));
    is_named.then(|| session.builder.toolkit().path().display().to_string())
}
