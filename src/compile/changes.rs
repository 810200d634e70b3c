//! What controls change in one kernel, in the names and the lines of its source.

use std::path::{Path, PathBuf};

use super::unit::file_name;
use super::{Builder, DeviceModule};
use crate::controls::{Control, Setting, argument_names, find_loops};
use crate::ptx::{Entry, instance_name, kernel_name};
use crate::sys::files;
use crate::text::regex;

impl Builder {
    /// Those of `controls` that can reach the kernel of this `mangled` name, each with what it does.
    pub fn changes(
        &self,
        controls: &[Control],
        (module, mangled, entry): (&DeviceModule, &str, &Entry),
        user_files: &[PathBuf],
    ) -> Vec<(Control, String)> {
        let for_nvrtc = self.front_ends.values().flat_map(|front_end| front_end.sources.paths());
        let sources = Vec::from_iter(user_files.iter().map(PathBuf::as_path).chain(for_nvrtc));
        let (name, instance) = (kernel_name(mangled), instance_name(mangled));
        let others =
            Vec::from_iter(module.kernels.keys().map(|it| kernel_name(it)).filter(|other| *other != name));
        let read =
            |path: &&Path| argument_names(&files::read_text(path).ok()?, &name, entry.argument_sizes.len());
        let arguments = sources.iter().find_map(read).unwrap_or_default();

        let in_words = |control: &Control| {
            let place = match control.site() {
                None => return Some(control.to_string()),
                Some((Setting::UnrollIn, ..)) => return None,
                Some((Setting::Unroll, site, _)) => {
                    let (file, rest) = site.split_once(':')?;
                    let is_in = |other: &String| {
                        rest.strip_prefix(other).is_some_and(|rest| regex!(r"^:[^:]").is_match(rest))
                    };
                    let line = |path: &&Path| {
                        let loops = find_loops(file, &files::read(path).ok()?).ok()?;
                        Some(format!(
                            "the loop at {file}:{}",
                            loops.iter().find(|it| it.name == site)?.lines.start()
                        ))
                    };
                    let mut named = sources.iter().filter(|path| file_name(path) == file);
                    (!others.iter().any(is_in)).then(|| named.find_map(line).unwrap_or(site.into()))?
                }
                Some((_, site, _)) => {
                    let (function, argument) = site.split_once(":arg").unwrap_or((site, ""));
                    if function != name && function != instance {
                        let is_called = entry.names.iter().any(|word| {
                            word.contains(function.rsplit(':').next().unwrap_or(function))
                                && kernel_name(word) == function
                        });
                        return is_called.then(|| control.to_string());
                    }
                    let (position, offset) = argument.split_at(argument.find('+').unwrap_or(argument.len()));
                    match position.parse::<usize>() {
                        Ok(position) => {
                            arguments
                                .get(position)
                                .filter(|it| !it.is_empty())
                                .cloned()
                                .unwrap_or(format!("argument {position}"))
                                + offset
                        }
                        Err(_) => name.clone(),
                    }
                }
            };
            control.site().map(|(setting, _, value)| setting.describe(&place, value))
        };
        controls.iter().filter_map(|control| Some((control.clone(), in_words(control)?))).collect()
    }
}
