//! How far one compile is what a blob was tuned for.

use std::path::{Component, Path, PathBuf};

use crate::artifact::{Origin, SourceFile};
use crate::compile::build::files_ending;
use crate::compile::unit::file_name;
use crate::compile::{Arguments, Sources, Toolkit, is_source};
use crate::controls::{Control, Setting, Tool};
use crate::error::Result;
use crate::ptx::Module;
use crate::sys::files;
use crate::target::Arch;
use crate::text::{excerpt, list};

#[derive(Default)]
pub(super) struct Fit {
    /// The blob's, with their sites named as they are in this compile.
    pub controls: Vec<Control>,
    pub warnings: Vec<String>,
    /// The recorded path of each of the blob's files that this compile reads.
    pub read: Vec<String>,
    /// The sources that the blob does not know, and of which no warning speaks yet.
    pub unknown: Vec<String>,
    /// Whether one of the blob's sources is not where it was, so that an unknown source may be that one.
    pub has_lost_a_source: bool,
}

/// The record in a blob, and the folders that its paths may start from.
struct Record<'a> {
    origin: &'a Origin,
    folders: [&'a Path; 2],
}

impl Fit {
    /// `blob` is the file that `controls` and `origin` came from.
    pub fn of(
        controls: &[Control],
        origin: Option<&Origin>,
        blob: &Path,
        arguments: &Arguments,
        toolkit: &Toolkit,
    ) -> Self {
        let mut fit = Self { controls: controls.into(), ..Self::default() };
        let Some(origin) = origin.filter(|_| !controls.is_empty()) else { return fit };
        if origin.is_of_capture() && controls.iter().any(|control| control.option().is_some()) {
            let options =
                list(fit.controls.extract_if(.., |control| control.option().is_some()).map(|it| it.name()));
            let why = "since it would reach kernels that were not captured; tune exec applies it";
            fit.warnings.extend(arguments.sources().next().map(|_| format!("{options} is left out, {why}")));
        }
        let record = Record { origin, folders: [Path::new("."), files::folder_of(blob)] };
        for source in arguments.sources() {
            fit.add_source(&record, source, arguments);
        }
        if arguments.tool() == Tool::Ptxas {
            // PTX is made from what was tuned, so the blob need not know it.
            fit.unknown.clear();
        }
        fit.has_lost_a_source =
            origin.files.iter().any(|file| is_source(&file.path) && record.places(file).is_empty());
        let may_be_captured = origin.is_of_capture() && !fit.unknown.is_empty();
        if !fit.read.is_empty() || may_be_captured || arguments.tool() == Tool::Ptxas {
            fit.compare_machines(origin, arguments, toolkit);
        }
        fit
    }

    fn add_source(&mut self, record: &Record<'_>, source: &str, arguments: &Arguments) {
        let Ok(now) = SourceFile::read(source.as_ref()) else { return };
        let known =
            record.same_as(&now).or_else(|| record.named_as(&now).find(|then| record.is_at(then, source)));
        let Some(then) = known else {
            let Some(other) = record.named_as(&now).next() else { return self.unknown.push(source.into()) };
            let other = excerpt(&other.path);
            self.warnings.push(format!("the blob was tuned for {other}, and {source} is another file"));
            self.rename(now.name(), None);
            return;
        };
        self.compare_files(then, &now);
        let all = Sources::read(source.as_ref(), arguments).ok();
        for now in all.iter().flat_map(Sources::paths).skip(1).flat_map(SourceFile::read) {
            if let Some(then) = record.same_as(&now).or_else(|| record.named_as(&now).next()) {
                self.compare_files(then, &now);
            }
        }
    }

    fn compare_files(&mut self, then: &SourceFile, now: &SourceFile) {
        self.read.push(then.path.clone());
        let (old, new) = (then.name(), now.name());
        if then.blake3 != now.blake3 {
            let risk = "so its controls may land on other code; tune again";
            self.warnings.push(format!("{new} has changed since the blob was tuned, {risk}"));
        } else if old != new && self.rename(old, Some(new)) {
            let taken = format!("{new} is taken for that file under another name");
            self.warnings.push(format!("the blob was tuned for {}, and {taken}", excerpt(old)));
        }
    }

    /// Has the sites of the file `old` looked for in `new`, or demanded of no file. Says whether there are any.
    fn rename(&mut self, old: &str, new: Option<&str>) -> bool {
        let before = self.controls.clone();
        for control in &mut self.controls {
            let Control::Site { setting, site, unit, .. } = control else { continue };
            if unit.as_deref() == Some(old) {
                *unit = new.map(Into::into);
            }
            let rest =
                site.strip_prefix(old).filter(|rest| *setting == Setting::Unroll && rest.starts_with(':'));
            if let Some((new, rest)) = new.zip(rest) {
                *site = format!("{new}{rest}");
            }
        }
        self.controls != before
    }

    fn compare_machines(&mut self, origin: &Origin, arguments: &Arguments, toolkit: &Toolkit) {
        if origin.compiler != toolkit.build() {
            let (then, now) = (excerpt(&origin.compiler), toolkit.build());
            self.warnings.push(format!("the blob was tuned with CUDA {then}, and this is {now}"));
        }
        let built: Vec<Arch> = toolkit.targets_of(arguments);
        if !built.is_empty() && built.iter().all(|arch| arch.plain() != origin.arch.plain()) {
            let (then, now) = (origin.arch, list(built));
            self.warnings.push(format!("the blob was tuned for {then}, and this builds for {now}"));
        } else if !built.is_empty() && arguments.leaves_code_to_driver() {
            self.warnings
                .push("this builds only PTX, which the driver compiles without the options for ptxas".into());
        }
    }
}

/// Warns of each kernel, in the PTX in `folder`, whose arguments are not those that its sites were counted among.
pub(super) fn compare_parameters(origin: &Origin, folder: &Path, warn: impl Fn(&str)) -> Result<()> {
    let mut changed = std::collections::BTreeSet::new();
    for ptx in files_ending(folder, ".ptx").iter().filter(|_| !origin.kernel_parameters.is_empty()) {
        let is_other = |(kernel, types): &(String, String)| {
            origin.kernel_parameters.get(kernel).is_some_and(|then| !then.contains(types))
        };
        let text = files::read(ptx)?;
        changed.extend(Module::parse(&text).parameter_types().filter(is_other).map(|(kernel, _)| kernel));
    }
    for kernel in changed {
        warn(&format!(
            "{kernel} has other parameters than when it was tuned, so hints may land on other arguments; tune again"
        ));
    }
    Ok(())
}

impl<'a> Record<'a> {
    /// A file with the same contents, and if there is one, the same name.
    fn same_as(&self, now: &SourceFile) -> Option<&'a SourceFile> {
        let equal = self.origin.files.iter().filter(|then| then.blake3 == now.blake3);
        equal.min_by_key(|then| then.name() != now.name())
    }

    fn named_as(&self, now: &SourceFile) -> impl Iterator<Item = &'a SourceFile> + use<'a> {
        let name = file_name(&now.path);
        self.origin.files.iter().filter(move |then| then.name() == name)
    }

    /// The files that its recorded path leads to.
    fn places(&self, then: &SourceFile) -> Vec<PathBuf> {
        self.folders.iter().flat_map(|folder| folder.join(&then.path).canonicalize()).collect()
    }

    /// Whether `source`, which has other contents, is an edit of that file and not just its namesake.
    fn is_at(&self, then: &SourceFile, source: &str) -> bool {
        let (places, real) = (self.places(then), Path::new(source).canonicalize().unwrap_or_default());
        if places.iter().flat_map(|place| SourceFile::read(place)).any(|there| there.blake3 == then.blake3) {
            return false;
        }
        let ending: PathBuf =
            Path::new(&then.path).components().filter(|part| matches!(part, Component::Normal(_))).collect();
        if places.is_empty() { real.ends_with(ending) } else { places.contains(&real) }
    }
}
