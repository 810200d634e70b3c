//! A source and the user's headers that it may include, found without running a compiler.
//!
//! Conditions are ignored, so this finds every header that the preprocessor would, and perhaps more.

mod clashes;
mod directives;
mod guess;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::Arguments;
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::regex;
pub(crate) use clashes::{Clashes, Hidden};
use directives::{Directives, Header};
use guess::Macros;

/// The files as they were at one moment. Compiling these, and not the disk's, is what keeps a cache true.
#[derive(Debug)]
pub(crate) struct Sources {
    /// By real path. The first is the source itself.
    files: IndexMap<PathBuf, Source>,
    /// The files from this place on are guesses at what macros and options name. The compiler reads those for itself.
    certain: usize,
    /// Every path by which one of them is reached.
    names: IndexSet<PathBuf>,
    /// False if a header is named by a macro or an option, and so may be missing here.
    pub is_complete: bool,
}

#[derive(Debug, Default)]
struct Source {
    bytes: Vec<u8>,
    /// Where it names a header that was found, and the place of that among the files.
    includes: Vec<(Range<usize>, usize)>,
}

impl Sources {
    /// Follows the `-I` among `options`, and the host compiler's variables. Headers found nowhere there count as the compiler's own.
    pub fn read(source: &Path, options: &Arguments) -> Result<Self> {
        Self::read_with(source, options, read_source)
    }

    /// Fails if the source or a header is past the limit. Other faults are for the compiler, which may skip the header.
    pub fn check_sizes(source: &Path, options: &Arguments) -> Result<()> {
        let read =
            |path: &Path| files::check_source_size(path).map(|()| read_source(path).unwrap_or_default());
        Self::read_with(source, options, read).map(drop)
    }

    /// Fails if a compiler's `log` complains of a file that it cannot read as text. Its paths are from `folder`.
    pub fn check_named_in(log: &str, folder: &Path) -> Result<()> {
        let places = regex!(r"(?m)^([^\s:][^:\n]*?)(?:\(\d+\)|:\d+):").captures_iter(log);
        let names: IndexSet<PathBuf> = places.map(|place| folder.join(&place[1])).collect();
        let mut named = names.iter().filter(|path| path.is_file());
        named.try_for_each(|path| files::check_source(&files::from_here(path)))
    }

    fn read_with(source: &Path, options: &Arguments, read: fn(&Path) -> Result<Vec<u8>>) -> Result<Self> {
        let real = source.canonicalize().map_err(|cause| Error::unreadable(source, &cause))?;
        let listed = ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().filter_map(files::path_from_env);
        let listed = listed.flat_map(|list| Vec::from_iter(std::env::split_paths(&list)));
        // A toolkit's own headers are many, and are the compiler's business.
        let listed = listed.filter(|it| !it.join("cuda_runtime.h").exists() && !it.join("stdio.h").exists());
        let mut walk = Walk {
            folders: options.include_folders().map(PathBuf::from).chain(listed).collect(),
            files: [(real, Source::default())].into(),
            names: [source.into()].into(),
            first_names: vec![source.into()],
            unclear: Vec::new(),
        };
        let forced = options.values(&["include", "pre-include"]).flat_map(|list| list.split(','));
        walk.unclear.extend(forced.map(|name| (".".into(), format!("\"{name}\""))));
        walk.read_from(0, read)?;
        let certain = walk.files.len();
        let is_complete = walk.unclear.is_empty() && !options.steers_host_preprocessor();
        if !is_complete {
            walk.guess(options)?;
        }
        Ok(Self { files: walk.files, certain, names: walk.names, is_complete })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.contents().map(|(path, _)| path)
    }

    /// Those of the guesses too.
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.names.iter().map(PathBuf::as_path)
    }

    pub fn contents(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.files.iter().take(self.certain).map(|(path, source)| (path.as_path(), &source.bytes[..]))
    }

    /// It changes with any file's contents, and with which file a name leads to.
    pub fn hash(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (path, Source { bytes, includes }) in &self.files {
            hasher.update(format!("{path:?} {includes:?} {} ", bytes.len()).as_bytes()).update(bytes);
        }
        hasher.finalize()
    }

    /// The text of the file at this place, with each header named by its real path. No line moves.
    pub(super) fn with_real_names(&self, place: usize) -> Vec<u8> {
        let Source { bytes, includes } = &self.files[place];
        let (mut text, paths) = (bytes.clone(), self.paths().collect::<Vec<_>>());
        for (range, header) in includes.iter().rev() {
            text.splice(range.clone(), [b"\"", paths[*header].as_os_str().as_bytes(), b"\""].concat());
        }
        text
    }
}

struct Walk {
    folders: Vec<PathBuf>,
    files: IndexMap<PathBuf, Source>,
    names: IndexSet<PathBuf>,
    /// By place. A file's neighbours are those of the name by which it was reached, which may be a link.
    first_names: Vec<PathBuf>,
    /// What stands for each header whose file cannot be told, and the folder in which it is asked for.
    unclear: Vec<(PathBuf, String)>,
}

impl Walk {
    /// Gives its place.
    fn add(&mut self, found: PathBuf) -> Result<usize> {
        let real = found.canonicalize().map_err(|cause| Error::unreadable(&found, &cause))?;
        let entry = self.files.entry(real);
        let place = entry.index();
        entry.or_default();
        self.names.insert(found.clone());
        self.first_names.extend((place == self.first_names.len()).then_some(found));
        Ok(place)
    }

    fn matches<'a>(&'a self, header: &'a Path, beside: Option<&'a Path>) -> impl Iterator<Item = PathBuf> {
        let folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        folders.map(move |folder| folder.join(header)).filter(|path| path.is_file())
    }

    /// Reads the files from this place on, and those that they name.
    fn read_from(&mut self, mut place: usize, read: fn(&Path) -> Result<Vec<u8>>) -> Result<()> {
        while let Some(name) = self.first_names.get(place).cloned() {
            let (bytes, folder, mut includes) = (read(&name)?, files::folder_of(&name), Vec::new());
            for header in Directives::of(&bytes).headers() {
                match header {
                    Header::Unclear(text) => self.unclear.push((folder.into(), text)),
                    Header::Named(range) => {
                        let header = Path::new(OsStr::from_bytes(&bytes[range.start + 1..range.end - 1]));
                        let beside = (bytes[range.start] == b'"').then_some(folder);
                        let Some(found) = self.matches(header, beside).next() else { continue };
                        includes.push((range, self.add(found)?));
                    }
                }
            }
            self.files[place] = Source { bytes, includes };
            place += 1;
        }
        Ok(())
    }

    /// Adds each file that an unclear header may be. Those can define more macros in turn.
    fn guess(&mut self, options: &Arguments) -> Result<()> {
        let (mut macros, mut known) = (Macros::default(), 0);
        // nvcc takes a quote from its command line with or without a backslash.
        let unescape = |(name, body): (String, Option<String>)| Some((name, body?.replace("\\\"", "\"")));
        options.clone().take_macros().into_iter().filter_map(unescape).for_each(|it| macros.define(it));
        while known < self.files.len() {
            for source in self.files.values().skip(known) {
                Directives::of(&source.bytes).definitions().for_each(|it| macros.define(it));
            }
            known = self.files.len();
            for (folder, text) in self.unclear.clone() {
                for name in macros.file_names(&text) {
                    for found in Vec::from_iter(self.matches(name.as_ref(), Some(&folder))) {
                        self.add(found)?;
                    }
                }
            }
            // A guess may be wrong, so its faults are for the compiler to report.
            self.read_from(known, |path| Ok(read_source(path).unwrap_or_default()))?;
        }
        Ok(())
    }
}

fn read_source(path: &Path) -> Result<Vec<u8>> {
    let bytes = files::read_source(path)?;
    // For NVRTC, the file would end there.
    if bytes.contains(&0) {
        return Err(Error::input(format!("{} has a zero byte in it, so it is not text", path.display())));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::controls::Tool;

    #[test]
    fn a_changed_header_and_one_that_shadows_it_both_change_the_hash() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("inc")).unwrap();
        let options = Arguments::parse(Tool::Nvcc, [format!("-I{}", path("inc").display())]);
        let mut seen = Vec::new();
        for (name, text) in [
            ("k.cu", "#include \"a.h\""),
            ("inc/a.h", "#include \"b.h\""),
            ("inc/b.h", "#include \"a.h\""),
            ("inc/b.h", "#include \"a.h\"\nint b;"),
            ("a.h", "#include \"b.h\""),
        ] {
            fs::write(path(name), text).unwrap();
            let hash = Sources::read(&path("k.cu"), &options).unwrap().hash();
            assert!(!seen.contains(&hash), "{name}");
            seen.push(hash);
        }
    }

    #[test]
    fn headers_that_macros_and_options_name_are_among_the_names_but_not_the_contents() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("inc")).unwrap();
        for (name, text) in [
            ("k.cu", "#include CONFIG\n#include IMPL\n#include \"both.h\"\n#define LOG \"log.txt\""),
            ("config.h", "#if A\n#define IMPL \"a.h\"\n#else\n#define IMPL <wide.h>\n#endif"),
            ("both.h", "#include_next \"both.h\""),
            ("inc/both.h", ""),
            ("a.h", "#include \"deep.h\""),
            ("inc/deep.h", ""),
            ("inc/wide.h", "w\0"),
            ("inc/forced.h", ""),
            ("log.txt", ""),
        ] {
            fs::write(path(name), text).unwrap();
        }
        let words = ["-I", path("inc").to_str().unwrap(), "-DCONFIG=\"config.h\"", "-include", "forced.h"]
            .map(String::from);
        let sources = Sources::read(&path("k.cu"), &Arguments::parse(Tool::Nvcc, words)).unwrap();
        let mut names: Vec<_> = sources.names().map(|name| name.strip_prefix(&folder).unwrap()).collect();
        names.sort();
        let all = "a.h both.h config.h inc/both.h inc/deep.h inc/forced.h inc/wide.h k.cu";
        assert_eq!(names, Vec::from_iter(all.split(' ').map(Path::new)));
        assert!(!sources.is_complete && sources.contents().count() == 2);
    }
}
