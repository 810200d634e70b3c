//! What controls change in one kernel, in the names and the lines of its source.

use std::path::{Path, PathBuf};

use super::Builder;
use super::unit::file_name;
use crate::controls::{Control, Setting, argument_names, find_loops};
use crate::ptx::{Entry, Fact, Subject, instance_name, kernel_name, split_site};
use crate::sys::files;
use crate::text::regex;

impl Builder {
    fn sources<'a>(&'a self, user_files: &'a [PathBuf]) -> Vec<&'a Path> {
        let for_nvrtc = self.front_ends.values().flat_map(|front_end| front_end.sources.paths());
        user_files.iter().map(PathBuf::as_path).chain(for_nvrtc).collect()
    }

    /// The source's names for the arguments of a kernel that has so many, or none if those are not certain.
    pub fn argument_names(&self, mangled: &str, count: usize, user_files: &[PathBuf]) -> Vec<String> {
        let read = |path| argument_names(&files::read_text(path).ok()?, &kernel_name(mangled), count);
        self.sources(user_files).into_iter().find_map(read).unwrap_or_default()
    }

    /// Those of `controls` that can reach the kernel of this `mangled` name, each with what it does.
    pub fn changes(
        &self,
        controls: &[Control],
        (mangled, entry): (&str, &Entry),
        user_files: &[PathBuf],
    ) -> Vec<(Control, String)> {
        let sources = self.sources(user_files);
        let (name, instance) = (kernel_name(mangled), instance_name(mangled));
        let others = Vec::from_iter(entry.kernels_beside.iter().filter(|other| **other != name));
        let arguments = self.argument_names(mangled, entry.argument_sizes.len(), user_files);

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
                    (!others.iter().copied().any(is_in))
                        .then(|| named.find_map(line).unwrap_or(site.into()))?
                }
                Some((_, site, _)) => {
                    let (function, subject) = split_site(site);
                    if function != name && function != instance {
                        let is_called = entry.names.iter().any(|word| {
                            word.contains(function.rsplit(':').next().unwrap_or(function))
                                && kernel_name(word) == function
                        });
                        return is_called.then(|| control.to_string());
                    }
                    match subject {
                        Some(Subject::Argument(position, offset)) => {
                            let named = arguments.get(position).filter(|it| !it.is_empty()).cloned();
                            let offset = if offset == 0 { String::new() } else { format!("+{offset}") };
                            named.unwrap_or(format!("argument {position}")) + &offset
                        }
                        Some(dimension) => dimension.to_string(),
                        None => name.clone(),
                    }
                }
            };
            let is_float =
                |(_, fact): &(&str, Fact)| entry.float_subjects.contains(&(fact.subject, fact.claim.bits()));
            let float =
                control.fact().filter(is_float).and_then(|(_, fact)| fact.claim.as_float()).map(Into::into);
            control
                .site()
                .map(|(setting, _, value)| setting.describe(&place, float.as_ref().unwrap_or(value)))
        };
        controls.iter().filter_map(|control| Some((control.clone(), in_words(control)?))).collect()
    }
}
