//! A source and the user's headers that it may include, found without running a compiler.
//!
//! Conditions are ignored, so this finds every header that the preprocessor would, and perhaps more.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::Arguments;
use crate::error::{Error, Result};
use crate::files;
use crate::text::{ascii_only, regex};

/// The files as they were at one moment. Compiling these, and not the disk's, is what keeps a cache true.
#[derive(Debug)]
pub(crate) struct Sources {
    /// By real path. The first is the source itself.
    files: IndexMap<PathBuf, Source>,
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
        let real = source.canonicalize().map_err(|cause| Error::unreadable(source, &cause))?;
        let listed = ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().filter_map(files::path_from_env);
        let listed: Vec<PathBuf> =
            listed.flat_map(|list| Vec::from_iter(std::env::split_paths(&list))).collect();
        // A toolkit's own headers are many, and are the compiler's business.
        let listed = listed
            .iter()
            .map(PathBuf::as_path)
            .filter(|folder| !folder.join("cuda_runtime.h").exists() && !folder.join("stdio.h").exists());
        let folders: Vec<&Path> = options.include_folders().chain(listed).collect();
        let mut sources = Self {
            files: [(real, Source::default())].into(),
            names: [source.into()].into(),
            is_complete: options.find(&["include", "pre-include"]).is_none()
                && !options.steers_host_preprocessor(),
        };
        // A file's neighbours are those of the name by which it was reached, which may be a link.
        let mut names = vec![source.to_path_buf()];
        let mut next = 0;
        while let Some(name) = names.get(next).cloned() {
            let mut bytes = files::read(&name)?;
            if bytes.contains(&0) {
                return Err(Error::input(format!("{} has a zero byte in it", name.display()))
                    .note("if it is saved as UTF-16, save it as UTF-8"));
            }
            bytes.drain(..if bytes.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 });
            let mut includes = Vec::new();
            for named in header_names(&bytes) {
                let Some(range) = named else {
                    sources.is_complete = false;
                    continue;
                };
                let header = Path::new(std::ffi::OsStr::from_bytes(&bytes[range.start + 1..range.end - 1]));
                let beside = (bytes[range.start] == b'"').then(|| files::folder_of(&name));
                let mut places = beside.iter().chain(&folders).map(|folder| folder.join(header));
                let Some(found) = places.find(|path| path.is_file()) else { continue };
                let entry = sources
                    .files
                    .entry(found.canonicalize().map_err(|cause| Error::unreadable(&found, &cause))?);
                includes.push((range, entry.index()));
                sources.names.insert(found.clone());
                names.extend((entry.index() == names.len()).then_some(found));
                entry.or_default();
            }
            sources.files[next] = Source { bytes, includes };
            next += 1;
        }
        Ok(sources)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.names.iter().map(PathBuf::as_path)
    }

    pub fn contents(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.files.iter().map(|(path, source)| (path.as_path(), &source.bytes[..]))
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

/// Each `"name"` or `<name>` that is included or tested for, and `None` where that cannot be told.
fn header_names(bytes: &[u8]) -> Vec<Option<Range<usize>>> {
    let mut text = ascii_only(bytes);
    let tokens = regex!(
        r#"(?x) include[\ \t]*<[^>\n]*> | (//(?:\\\r?\n|.)* | /\*(?s:.*?)\*/ | R"\((?s:.*?)\)")
        | "(?:[^"\\\n]|\\\r?(?s:.))*" | '(?:[^'\\\n]|\\.)'"#
    );
    let blanked = tokens.replace_all(&text, |found: &regex::Captures<'_>| match found.get(1) {
        Some(comment) => " ".repeat(comment.len()),
        None => found[0].into(),
    });
    text = blanked.into_owned();
    let directive = regex!(
        r#"(?mx) (?: ^[\ \t]*\#[\ \t]*include(_next)?\b | \b__has_include(_next)?\s*\( ) [\ \t]* ("[^"\n]+"|<[^>\n]+>)?"#
    );
    let name = |found: regex::Captures<'_>| {
        found.get(3).filter(|_| found.get(1).or(found.get(2)).is_none()).map(|name| name.range())
    };
    directive.captures_iter(&text).map(name).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::controls::Tool;

    #[test]
    fn directives_are_told_from_comments_and_strings() {
        let names = |text: &'static str| -> Vec<&str> {
            header_names(text.as_bytes())
                .into_iter()
                .map(|range| range.map_or("?", |range| &text[range]))
                .collect()
        };
        let text = "#include \"a.h\" // \"b.h\"\r\n  #  include<c//d.h>\n/* é\n#include \"e.h\" */\nauto t = \"\\\n/*\";\n/*\n*/ #include <f>\n\
                    auto s = \"/*\";\n#if __has_include(\"g.h\")\n#include NAME\n#include_next <h>\n// #include <i>";
        assert_eq!(names(text), ["\"a.h\"", "<c//d.h>", "<f>", "\"g.h\"", "?", "?"]);
    }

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

    proptest::proptest! {
        #[test]
        fn a_name_always_has_its_quotes(text in r#"(#|include| |"|<|>|a|\n|/\*|\*/|//|\\|é|__has_include\(){0,24}"#) {
            for range in header_names(text.as_bytes()).into_iter().flatten() {
                let name = &text.as_bytes()[range];
                proptest::prop_assert!(matches!(name, [b'"', _, .., b'"'] | [b'<', _, .., b'>']));
            }
        }
    }
}
