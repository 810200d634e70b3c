//! Reading a command line on which people also type what they would give nvcc, or the program.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command};
use indexmap::IndexSet;

use crate::capture::Capture;
use crate::compile::{self, Arguments};
use crate::controls::Tool;
use crate::error::{Error, Result};
use crate::target::Arch;
use crate::text::{list, regex, shell_line};

/// The long options of nvcc that are taken as they stand. Any other may be a slip for one of ours.
#[rustfmt::skip]
const LONG: &[&str] = &[
    "use_fast_math", "std", "optimize", "device-debug", "generate-line-info", "maxrregcount", "ftz", "fmad",
    "prec-div", "prec-sqrt", "extended-lambda", "expt-extended-lambda", "expt-relaxed-constexpr", "restrict",
    "relocatable-device-code", "dlink-time-opt", "compiler-options", "linker-options", "ptxas-options", "library",
    "library-path", "include-path", "system-include", "pre-include", "define-macro", "undefine-macro", "cudart",
    "compiler-bindir", "default-stream", "extra-device-vectorization", "disable-warnings", "diag-suppress", "Werror",
    "allow-unsupported-compiler", "Wno-deprecated-gpu-targets", "forward-unknown-to-host-compiler", "options-file",
];
/// Those that choose the architecture.
const ARCH: &[&str] = &["gpu-architecture", "gpu-code", "generate-code", "gencode", "code"];
/// Those with one dash that would pass for a short option of ours with its value.
#[rustfmt::skip]
const LIKE_OURS: &[&str] = &[
    "gen-opt-lto", "odir", "optf", "opt-info", "optix-ir", "objtemp", "jtd", "jobserver", "hls",
];

const ONE_ARCH: &str = "tune builds for one at a time; choose it with --arch";

/// The same words, with nvcc's options under `--nvcc-options` and `--arch`.
pub(super) fn normalise(mut root: Command, words: &[OsString]) -> Result<Vec<OsString>> {
    root.build();
    let subcommand = words.get(1).and_then(|word| root.find_subcommand(word));
    let (command, start) = subcommand.map_or((&root, 1), |command| (command, 2));
    let texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into()).collect();
    let (builds, mut place) = (long(command, "nvcc-options").is_some(), start.min(words.len()));
    let (mut kept, mut architectures, mut has_source) = (words[..place].to_vec(), IndexSet::new(), false);
    let mut own_arch = None;
    while let Some(word) = texts.get(place).filter(|word| *word != "--") {
        let next = texts.get(place + 1).map(String::as_str);
        if builds && is_for_nvcc(command, word, next) {
            let taken = texts.get(place..=place + usize::from(nvcc_takes_next(word)));
            let taken = taken.ok_or_else(|| Error::input(format!("nvcc's option {word} needs a value")))?;
            match name_of(word) {
                name if name == "arch" || ARCH.contains(&name) => architectures.extend(named_in(taken)?),
                _ => kept.push(format!("--nvcc-options={}", shell_line(taken)).into()),
            }
            place += taken.len();
            continue;
        }
        let is_positional = !word.starts_with('-');
        let is_long = word.starts_with("--") && long(command, name_of(word)).is_some();
        let is_ours = is_long || short(command, word).is_some();
        // The rest is the command of a search, or follows a slip that clap will name.
        if is_positional && !builds || !is_positional && !is_ours {
            break;
        } else if is_positional && has_source && word.parse::<f64>().is_ok() {
            return Err(for_program(&texts, place, place, subcommand.is_none()));
        }
        has_source |= is_positional
            && (is_source(word) || Capture::is_in(word.as_ref()))
            && subcommand.is_none_or(|it| it.get_name() == "run");
        let end = words.len().min(place + 1 + usize::from(takes_next(command, word)));
        if name_of(word) == "param" {
            check_param(texts[end - 1].trim_start_matches("--param="), texts.get(end))?;
        }
        if name_of(word) == "arch" {
            own_arch = texts[end - 1].trim_start_matches("--arch=").parse::<Arch>().ok();
        }
        kept.extend_from_slice(&words[place..end]);
        place = end;
    }
    architectures.extend(own_arch);
    if architectures.len() > 1 {
        let error = Error::input(format!("the options name several architectures: {}", list(&architectures)));
        return Err(error.note(ONE_ARCH));
    }
    kept.extend(architectures.first().filter(|_| own_arch.is_none()).map(|it| format!("--arch={it}").into()));
    if subcommand.is_none() && texts.get(place).is_some_and(|word| word == "--") {
        check_after_dashes(&texts, place, has_source)?;
        let is_command =
            texts.get(place + 1).is_some_and(|word| !is_source(word) && !Capture::is_in(word.as_ref()));
        kept.extend(is_command.then(|| "--is-command".into()));
    }
    kept.extend_from_slice(&words[place..]);
    Ok(kept)
}

/// Adds to clap's complaint of an unknown option how nvcc or the program can be given it.
pub(super) fn with_advice(mut error: clap::Error, root: &Command, words: &[OsString]) -> clap::Error {
    let command = words.get(1).and_then(|word| root.find_subcommand(word)).unwrap_or(root);
    if error.kind() == ErrorKind::UnknownArgument
        && long(command, "nvcc-options").is_some()
        && let Some(ContextValue::String(start)) = error.get(ContextKind::InvalidArg)
        && let Some(word) = words.iter().rfind(|word| word.to_string_lossy().starts_with(start))
    {
        let tip = format!("if it is for nvcc, write --nvcc-options {}", shell_line([word]));
        let for_program = long(command, "exec-args")
            .map(|_| "if it is for the program, put it with its value in --exec-args '...'".into());
        let tips = [tip.into()].into_iter().chain(for_program).collect();
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

/// An option without its dashes and its value.
fn name_of(word: &str) -> &str {
    word.strip_prefix('-').and_then(|rest| rest.trim_start_matches('-').split('=').next()).unwrap_or("")
}

fn long<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let has_name = |it: &&Arg| it.get_long_and_visible_aliases().is_some_and(|all| all.contains(&name));
    command.get_arguments().find(has_name)
}

fn short<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let letter = word.strip_prefix('-')?.chars().next()?;
    command.get_arguments().find(|it| it.get_short() == Some(letter))
}

/// Whether the word after this option of ours is its value.
fn takes_next(command: &Command, word: &str) -> bool {
    let option = match word.strip_prefix("--") {
        Some(name) => long(command, name),
        None => short(command, word).filter(|_| word.len() == 2),
    };
    option.is_some_and(|option| option.get_action().takes_values() && !option.is_require_equals_set())
}

fn nvcc_takes_next(word: &str) -> bool {
    Arguments::parse(Tool::Nvcc, [word, "value"]).inputs().next().is_none()
}

fn is_for_nvcc(command: &Command, word: &str, next: Option<&str>) -> bool {
    match name_of(word) {
        name if LONG.contains(&name) || ARCH.contains(&name) => true,
        _ if word.starts_with("--") => false,
        name if name == "arch" || LIKE_OURS.contains(&name) => true,
        // Ours names a GPU, and nvcc's asks for debug information.
        "g" if word == "-g" => next.is_none_or(|next| next.starts_with('-') || is_source(next)),
        name if short(command, word).is_some() || long(command, name).is_some() => false,
        // As the `-size=1024` of a program.
        name if word.contains('=') && !name.starts_with(['U', 'L']) => nvcc_takes_next(&format!("-{name}")),
        // Most single letters, such as -v and -t, would be meant for us.
        name => regex!(r"^(?:[A-Za-z].|[GLOUclwx]$)").is_match(name),
    }
}

/// The architectures that one of nvcc's options names. `native` is what is built for anyway.
fn named_in(option: &[String]) -> Result<Vec<Arch>> {
    let option = option.join("=");
    let value = option.split_once('=').map_or("", |(_, value)| value);
    let names = regex!(r"[\w.-]+").find_iter(value).map(|name| name.as_str());
    let names = names.filter(|name| !["arch", "code", "native"].contains(name));
    let advice = |error: Error| error.at(&option).note(ONE_ARCH);
    names.map(|name| name.replace("lto_", "sm_").parse().map_err(advice)).collect()
}

fn is_source(word: &str) -> bool {
    compile::is_source(word) || word.to_lowercase().ends_with(".json")
}

/// Fails if the shell has made several words of one list.
fn check_param(declaration: &str, next: Option<&String>) -> Result<()> {
    let (Some((name, _)), Some(next)) = (declaration.split_once('='), next) else { return Ok(()) };
    if next.starts_with(&format!("{name}=")) && !next.contains(' ')
        || regex!(r"^[\d.,]*\d[,\])]?$").is_match(next)
    {
        return Err(Error::input(format!(
            "--param {declaration} is followed by {next}, as a word of its own"
        ))
        .note(format!("write the values with commas, and no spaces or braces, as in --param {name}=1,2,4")));
    }
    Ok(())
}

/// Only sources follow the `--` at `dashes`, or a job file by itself, or a command.
fn check_after_dashes(words: &[String], dashes: usize, has_source: bool) -> Result<()> {
    let after = &words[dashes + 1..];
    let sources = after.iter().take_while(|word| is_source(word) && !word.ends_with(".json")).count();
    match (has_source, sources) {
        _ if sources == after.len() => Ok(()),
        (true, _) => Err(for_program(words, dashes, dashes + 1, true)),
        (false, 0) => Ok(()),
        (false, _) => {
            let arguments = shell_line([shell_line(&after[sources..])]);
            Err(Error::input(format!("{} is not a source", after[sources]))
                .note(format!("to give it to the program, write --exec-args {arguments} before the --")))
        }
    }
}

/// The program's arguments start at `first`, and the command is sound before `end`.
fn for_program(words: &[String], end: usize, first: usize, is_tuning: bool) -> Error {
    // With no `--`, they end at our next option.
    let count = words[first..].iter().take_while(|word| end < first || !word.starts_with("--")).count();
    let (arguments, rest) = words[first..].split_at(count);
    let line =
        [&["tune".into()], &words[1..end], &["--exec-args".into(), shell_line(arguments)], rest].concat();
    let place = if is_tuning { "in --exec-args" } else { "in --exec-args, or after --" };
    Error::input(format!("`{}` is not a source; the program's arguments go {place}", shell_line(arguments)))
        .note(shell_line(line))
}
