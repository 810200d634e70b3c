//! The `#include`, `#define` and `#if` lines of one file.

use std::ops::Range;

use crate::text::{ascii_only, regex};

/// A header that is included or tested for.
pub(super) enum Header {
    /// Where its `"name"` or `<name>` is.
    Named(Range<usize>),
    /// What stands for it where the file cannot be told: a macro, or the name after `#include_next`.
    Unclear(String),
}

pub(super) struct Directives<'a> {
    bytes: &'a [u8],
    /// The same with no comments, at the same offsets.
    code: String,
}

impl<'a> Directives<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let tokens = regex!(
            r#"(?x) include[\ \t]*<[^>\n]*> | //(?:\\\r?\n|.)* | /\*(?s:.*?)\*/ | R"\((?s:.*?)\)"
            | "(?:[^"\\\n]|\\\r?(?s:.))*" | '(?:[^'\\\n]|\\.)'"#
        );
        let (mut code, mut start) = (ascii_only(bytes), 0);
        while let Some(token) = tokens.find_at(&code, start).map(|token| token.range()) {
            start = token.end;
            if code[token.clone()].starts_with(['/', 'R']) {
                code.replace_range(token.clone(), &" ".repeat(token.len()));
            }
        }
        Self { bytes, code }
    }

    /// What follows each directive that expands or tests macros, but for `#define` and `#pragma`.
    pub fn conditions(&self) -> impl Iterator<Item = String> {
        let directive = regex!(r#"(?m)^[ \t]*#[ \t]*(?:(?:el)?if(?:n?def)?\b|undef\b|include[ \t]+\b)"#);
        directive.find_iter(&self.code).map(|found| self.line_from(found.end()))
    }

    pub fn headers(&self) -> impl Iterator<Item = Header> {
        let directive = regex!(
            r#"(?mx) (?: ^[\ \t]*\#[\ \t]*include(_next)?\b | \b__has_include(_next)?\s*\( ) [\ \t]* ("[^"\n]+"|<[^>\n]+>)?"#
        );
        directive.captures_iter(&self.code).map(|found| match (found.get(3), found.get(1).or(found.get(2))) {
            (Some(name), None) => Header::Named(name.range()),
            (Some(name), Some(_)) => Header::Unclear(self.line_from(name.start())),
            (None, _) => Header::Unclear(self.line_from(found.get_match().end())),
        })
    }

    /// Each macro's name and what it stands for.
    pub fn definitions(&self) -> impl Iterator<Item = (String, String)> {
        let directive = regex!(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\([^)\n]*\))?");
        directive.captures_iter(&self.code).map(|it| (it[1].into(), self.line_from(it.get_match().end())))
    }

    /// The code from here to the end of the line, and of those that continue it.
    fn line_from(&self, start: usize) -> String {
        let line = regex!(r"^(?:\\\r?\n|.)*").find(&self.code[start..]).map_or("", |line| line.as_str());
        let restore = |(code, byte): (u8, &u8)| if code == b'_' { *byte } else { code };
        let bytes: Vec<u8> = line.bytes().zip(&self.bytes[start..]).map(restore).collect();
        regex!(r"\\\r?\n").replace_all(&String::from_utf8_lossy(&bytes), "").trim().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_are_told_from_comments_and_strings() {
        let text = "#include \"a.h\" // \"b.h\"\r\n  #  include<c//d.h>\n/* é\n#include \"e.h\" */\nauto t = \"\\\n/*\";\n/*\n*/ #include <f>\n\
                    auto s = \"/*\";\n#if __has_include(\"g.h\")\n#include NAME // j.h\n#include_next <h>\n// #include <i>\n\
                    #define PICK(x) \\\r\n \"é.h\" /* k.h */\r\n// #define NO 1";
        let directives = Directives::of(text.as_bytes());
        let show = |header| match header {
            Header::Named(range) => text[range].to_owned(),
            Header::Unclear(text) => text + "?",
        };
        let expected = ["\"a.h\"", "<c//d.h>", "<f>", "\"g.h\"", "NAME?", "<h>?"];
        assert_eq!(Vec::from_iter(directives.headers().map(show)), expected);
        assert_eq!(Vec::from_iter(directives.definitions()), [("PICK".into(), "\"é.h\"".into())]);
    }

    proptest::proptest! {
        #[test]
        fn a_name_always_has_its_quotes(text in r#"(#|include|define| |"|<|>|a|\n|/\*|\*/|//|\\|é|__has_include\(){0,24}"#) {
            let directives = Directives::of(text.as_bytes());
            proptest::prop_assert!(directives.definitions().all(|(name, _)| !name.is_empty()));
            for header in directives.headers() {
                if let Header::Named(range) = header {
                    let name = &text.as_bytes()[range];
                    proptest::prop_assert!(matches!(name, [b'"', _, .., b'"'] | [b'<', _, .., b'>']));
                }
            }
        }
    }
}
