//! The commands that put a saved blob to use, ready to paste into a shell.

use std::path::Path;

use super::run::Run;
use crate::controls::Control;
use crate::input::{Fetch, TimingMode};
use crate::sys::tune_program;
use crate::text::shell_line;
use crate::worker::Described;

/// The command that measures `blob` under the conditions of this run.
pub(super) fn replay(run: &Run<'_>, blob: &Path) -> String {
    if is_only_in_code(run) || run.baseline.is_endless {
        return String::new();
    }
    let spec = run.spec;
    // A capture has the launches of only one value of each choice.
    let is_replayed = run.input.is_replayed() && run.chosen.is_none();
    let conditions = if is_replayed { spec.conditions } else { Default::default() };
    let timeout = |set: Option<_>| set.map(|time| humantime::format_duration(time).to_string());
    let options = [
        ("--build", spec.build_command.clone()),
        ("--run", spec.run_command.clone()),
        ("--arch", spec.arch.map(|arch| arch.to_string())),
        ("--objective", spec.goals.first().map(|goal| goal.name().into())),
        ("--timing", (spec.timing() == TimingMode::Whole).then(|| "whole".into())),
        ("--time-regex", spec.time_regex.clone()),
        ("--pass-regex", spec.pass_regex.clone()),
        ("--rtol", conditions.tolerance.map(|tolerance| format!("{:e}", tolerance.rtol))),
        ("--atol", conditions.tolerance.map(|tolerance| format!("{:e}", tolerance.atol))),
        ("--compile-timeout", timeout(spec.compile_timeout)),
        ("--run-timeout", timeout(spec.run_timeout)),
    ];
    let mut words = [
        vec!["tune".into()],
        if run.chosen.is_some() { Vec::new() } else { program_words(run) },
        given(options),
    ]
    .concat();
    words.extend(
        spec.shapes.0.iter().filter(|_| is_replayed).flat_map(|it| ["--shape".into(), it.to_string()]),
    );
    words.extend(spec.workloads.iter().flat_map(|arguments| ["--exec-args".into(), shell_line(arguments)]));
    let compared = spec.compared_files.iter().map(|path| path.display().to_string());
    words.extend(compared.flat_map(|path| ["--compare-file".into(), path]));
    words.extend(conditions.cold_cache.then(|| "--cold-cache".into()));
    words.extend(spec.sums_times.then(|| "--sum-times".into()));
    words.extend(spec.no_check.then(|| "--no-check".into()));
    words.extend_from_slice(&spec.placement_options);
    words.extend(["--benchmark-only".into(), "--apply-controls".into(), blob.display().to_string()]);
    words.extend(
        run.chosen.into_iter().flat_map(|chosen| ["--".into()].into_iter().chain(chosen.with_braces.clone())),
    );
    shell_line(words)
}

/// The command that builds the program with `blob`. A job has no program, and a capture does not know its build.
pub(super) fn build(run: &Run<'_>, blob: &Path, controls: &[Control]) -> String {
    match &run.input.input {
        Described::Sources(project) => {
            let start = ["tune", "nvcc", "--apply-controls", &blob.display().to_string()].map(String::from);
            let output = match (run.is_timed(), project.is_ptx()) {
                (true, _) => vec!["-o".into(), run.input.stem.clone()],
                (false, true) => vec!["-cubin".into()],
                (false, false) => vec!["-c".into()],
            };
            let named = named_nvcc(run).map(|nvcc| ["env".into(), format!("CUDACXX={nvcc}")]);
            project.command(&Vec::from_iter(named.into_iter().flatten().chain(start)), &[], &output)
        }
        Described::Job { .. } | Described::Capture { .. } => String::new(),
        Described::Commands => {
            let text = |path: &Path| std::path::absolute(path).unwrap_or(path.into()).display().to_string();
            // That of a worker is of no use here.
            let tune = run.spec.placement_options.is_empty().then(tune_program::find).flatten();
            let filled =
                run.spec.run_command.as_ref().map(|line| run.spec.choices().fill(line, controls).into());
            let command = run.spec.build_command.as_ref().or(filled.as_ref());
            let tune = tune.as_deref().map_or("tune".into(), text);
            let start = [tune, "build".into(), "--apply-controls".into(), text(blob)];
            let end = ["--", "sh", "-c", command.map_or("", String::as_str)].map(String::from);
            shell_line([&start[..], &given([("--nvcc", named_nvcc(run))]), &end].concat())
        }
    }
}

/// The command that runs the program with the winners in `blob` swapped in.
pub(super) fn exec(run: &Run<'_>, blob: &Path, controls: &[Control]) -> String {
    let start = ["tune", "exec", "--apply-controls", &blob.display().to_string(), "--"].map(String::from);
    // The winners of a run with macros are for the program as written, and as the baseline runs it.
    let controls = if controls.iter().any(Control::is_macro) { &[] } else { controls };
    // The files that held candidates are gone.
    let build = run.spec.build_command.iter().map(|line| format!("({line}) && "));
    build.chain([shell_line([&start[..], &program(run, controls)].concat())]).collect()
}

/// The command that runs the program with its run-time choices, if `controls` have any.
pub(super) fn with_choices(run: &Run<'_>, controls: &[Control]) -> String {
    if controls.iter().any(Control::is_choice) { shell_line(program(run, controls)) } else { String::new() }
}

fn program(run: &Run<'_>, controls: &[Control]) -> Vec<String> {
    let choices = run.spec.choices();
    match (&run.input.input, &run.spec.run_command.as_ref().map(|line| choices.fill(line, controls))) {
        (_, Some(line)) => match shlex::split(line)
            .filter(|words| shell_line(words) == *line && words.first().is_some_and(|it| !it.contains('=')))
        {
            Some(words) => words,
            None => ["sh", "-c", line].map(String::from).into(),
        },
        (Described::Capture { command }, _) => command.clone(),
        _ => [vec![format!("./{}", run.input.stem)], choices.fill_all(&run.spec.workloads()[0], controls)]
            .concat(),
    }
}

/// The command that writes `blob` out for stock nvcc.
pub(super) fn export(run: &Run<'_>, blob: &Path) -> String {
    if is_only_in_code(run) || matches!(run.input.input, Described::Capture { .. }) {
        return String::new();
    }
    let start = ["tune", "export", &blob.display().to_string()].map(String::from);
    shell_line([&start[..], &program_words(run), &["--out-dir".into(), "tuned".into()]].concat())
}

/// No command can name a job that has no file.
fn is_only_in_code(run: &Run<'_>) -> bool {
    run.is_job() && run.input.origin.sources.is_empty()
}

/// The sources, the compiler and its options.
fn program_words(run: &Run<'_>) -> Vec<String> {
    let (sources, options) = (&run.input.origin.sources, &run.input.origin.nvcc_options);
    let options = (!options.is_empty()).then(|| shell_line(options));
    [sources.clone(), given([("--nvcc", named_nvcc(run)), ("--nvcc-options", options)])].concat()
}

fn given<const N: usize>(options: [(&str, Option<String>); N]) -> Vec<String> {
    options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
}

/// The compiler, if it is not the one that would be found anyway.
fn named_nvcc(run: &Run<'_>) -> Option<String> {
    let is_named = run.spec.nvcc.is_some() || matches!(run.spec.fetch, Fetch::Release(_));
    is_named.then(|| run.input.nvcc.display().to_string())
}
