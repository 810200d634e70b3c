//! What a compiler says about a place in a source, as a value.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::text::regex;

/// One error or warning from a compiler. It displays as `file:line: error: text`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    file: PathBuf,
    line: Option<usize>,
    is_error: bool,
    text: String,
}

impl Diagnostic {
    /// The source or header that it is about.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// From 1. There is none if it is about the file as a whole.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Whether it is an error, and not a warning.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// The message, without its place.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// All that are in what nvcc, NVRTC, ptxas or a host compiler printed about `source`.
    pub(crate) fn all_in(log: &str, source: &Path) -> Vec<Self> {
        let pattern = regex!(
            r"(?mx)^
            (?: (\S.*?) (?: \(([0-9]+)\) | :([0-9]+)(?::[0-9]+)? ): | (?:ptxas|nvcc|nvrtc|tune)\b[^:\n]*?:? )
            \ (?:catastrophic\ |fatal\ )? (error|fatal|warning) [^:\n]* :\ * (.*?)\r?$"
        );
        let read = |found: regex::Captures<'_>| {
            // The prelude of macros and the list of template instances are no files of the user's.
            let file = found.get(1).map(|file| file.as_str());
            let file = file.filter(|file| !file.starts_with(['<', '_']) || Path::new(file).exists());
            Self {
                file: file.map_or(source, Path::new).into(),
                line: file.and(found.get(2).or(found.get(3))).and_then(|line| line.as_str().parse().ok()),
                is_error: &found[4] != "warning",
                text: found[5].into(),
            }
        };
        pattern.captures_iter(log).map(read).collect()
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or(String::new(), |line| format!(":{line}"));
        let kind = if self.is_error { "error" } else { "warning" };
        write!(f, "{}{line}: {kind}: {}", self.file.display(), self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tool_has_its_own_form() {
        let log = "/a (1)/h.h(2): warning #177-D: variable \"z\" was never used\n    int z; // x(3): error: no\n\
                   k.cu(7): catastrophic error: #error directive: hello\n\
                   k.cu:3:10: fatal error: no.h: No such file or directory\n\
                   __nv_name_map(2): error: identifier \"q\" is undefined\n\
                   ptxas /tmp/0.ptx, line 39; error   : Not a name of any known instruction: 'foo'\n\
                   ptxas info    : 0 bytes gmem\nptxas fatal   : Ptx assembly aborted\n\
                   nvrtc: error: unrecognized option\n2 errors detected in the compilation of \"k.cu\".";
        let all: Vec<String> =
            Diagnostic::all_in(log, "main.cu".as_ref()).iter().map(ToString::to_string).collect();
        let expected = [
            "/a (1)/h.h:2: warning: variable \"z\" was never used",
            "k.cu:7: error: #error directive: hello",
            "k.cu:3: error: no.h: No such file or directory",
            "main.cu: error: identifier \"q\" is undefined",
            "main.cu: error: Not a name of any known instruction: 'foo'",
            "main.cu: error: Ptx assembly aborted",
            "main.cu: error: unrecognized option",
        ];
        assert_eq!(all, expected);
    }
}
