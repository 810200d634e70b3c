//! The commands that put a saved blob to use, ready to paste into a shell.

use std::env;
use std::path::Path;

use super::input::TuningInput;
use super::session::Session;
use super::{Fetch, TimingMode, Tuner};
use crate::text::shell_line;

/// The command that measures `blob` under the conditions of this run.
pub(super) fn replay(session: &Session<'_>, blob: &Path) -> String {
    if is_only_in_code(session) {
        return String::new();
    }
    let (settings, defaults) = (session.settings, Tuner::new([""; 0]));
    let conditions = session.input.job().map(|_| settings.conditions).unwrap_or_default();
    let timeout = |set, default| (set != default).then(|| humantime::format_duration(set).to_string());
    let options = [
        ("--build", settings.build_command.clone()),
        ("--run", settings.run_command.clone()),
        ("--arch", settings.arch.map(|arch| arch.to_string())),
        ("--objective", settings.goals.first().map(|goal| goal.name().into())),
        ("--timing", (settings.timing == TimingMode::Whole).then(|| "whole".into())),
        ("--time-regex", settings.time_regex.clone()),
        ("--pass-regex", settings.pass_regex.clone()),
        ("--rtol", conditions.tolerance.map(|tolerance| format!("{:e}", tolerance.rtol))),
        ("--atol", conditions.tolerance.map(|tolerance| format!("{:e}", tolerance.atol))),
        ("--compile-timeout", timeout(settings.compile_timeout, defaults.compile_timeout)),
        ("--run-timeout", timeout(settings.run_timeout, defaults.run_timeout)),
    ];
    let mut words = [vec!["tune".into()], program_words(session), given(options)].concat();
    words.extend(
        settings.workloads.iter().flat_map(|arguments| ["--exec-args".into(), shell_line(arguments)]),
    );
    words.extend(
        settings.compared_files.iter().flat_map(|path| ["--compare-file".into(), path.display().to_string()]),
    );
    words.extend(conditions.cold_cache.then(|| "--cold-cache".into()));
    words.extend(settings.sums_times.then(|| "--sum-times".into()));
    words.extend((!settings.check).then(|| "--no-check".into()));
    words.extend_from_slice(&settings.whereabouts);
    words.extend(["--benchmark-only".into(), "--apply-controls".into(), blob.display().to_string()]);
    shell_line(words)
}

/// The command that builds the program with `blob`. A job has no program.
pub(super) fn build(session: &Session<'_>, blob: &Path) -> String {
    match &session.input {
        TuningInput::Sources(project) => {
            let start = ["tune", "nvcc", "--apply-controls", &blob.display().to_string()].map(String::from);
            let output = match (session.is_timed(), project.is_ptx()) {
                (true, _) => vec!["-o".into(), session.input.stem().unwrap_or_default()],
                (false, true) => vec!["-cubin".into()],
                (false, false) => vec!["-c".into()],
            };
            let named = named_nvcc(session).map(|nvcc| ["env".into(), format!("CUDACXX={nvcc}")]);
            project.command(&Vec::from_iter(named.into_iter().flatten().chain(start)), &[], &output)
        }
        TuningInput::Job(_) => String::new(),
        TuningInput::Commands(_) => {
            let text = |path: &Path| std::path::absolute(path).unwrap_or(path.into()).display().to_string();
            // That of a worker is of no use here.
            let tune = env::current_exe().ok().filter(|_| session.settings.whereabouts.is_empty());
            let command = session.settings.build_command.as_ref().or(session.settings.run_command.as_ref());
            let start = [
                tune.as_deref().map_or("tune".into(), text),
                "build".into(),
                "--apply-controls".into(),
                text(blob),
            ];
            let end = ["--", "sh", "-c", command.map_or("", String::as_str)].map(String::from);
            shell_line([&start[..], &given([("--nvcc", named_nvcc(session))]), &end].concat())
        }
    }
}

/// The command that writes `blob` out for stock nvcc.
pub(super) fn export(session: &Session<'_>, blob: &Path) -> String {
    if is_only_in_code(session) {
        return String::new();
    }
    shell_line(
        [
            &["tune", "export", &blob.display().to_string()].map(String::from)[..],
            &program_words(session),
            &["--out-dir".into(), "tuned".into()],
        ]
        .concat(),
    )
}

/// No command can name a job that has no file.
fn is_only_in_code(session: &Session<'_>) -> bool {
    session.input.job().is_some_and(|kernel| kernel.plan.job.file.is_none())
}

/// The sources, the compiler and its options.
fn program_words(session: &Session<'_>) -> Vec<String> {
    let [sources, options] = session.input.words();
    [sources, given([("--nvcc", named_nvcc(session)), ("--nvcc-options", joined(&options))])].concat()
}

fn given<const N: usize>(options: [(&str, Option<String>); N]) -> Vec<String> {
    options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
}

fn joined(words: &[String]) -> Option<String> {
    (!words.is_empty()).then(|| shell_line(words))
}

/// The compiler, if it is not the one that would be found anyway.
fn named_nvcc(session: &Session<'_>) -> Option<String> {
    let is_named = session.settings.nvcc.is_some() || matches!(session.settings.fetch, Fetch::Release(_));
    is_named.then(|| session.builder.toolkit().path().display().to_string())
}
