//! `tune:` comments in the user's source.

use std::borrow::Cow;
use std::path::Path;

use super::check_macro;
use crate::error::{Error, Result};
use crate::space::{Parameter, SpaceBuilder};
use crate::text::{excerpt, regex};

/// Matches each comment, and each literal that could seem to hold the start of one.
pub(super) fn comments_and_literals() -> &'static regex::Regex {
    regex!(r#"//[^\n]*|/\*(?s:.*?)\*/|R"\((?s:.*?)\)"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'"#)
}

/// The source without its comments and literals.
pub(crate) fn code_only(source: &str) -> Cow<'_, str> {
    comments_and_literals().replace_all(source, " ")
}

/// Adds the parameters and constraints that `source` declares.
pub(crate) fn read_annotations(mut space: SpaceBuilder, path: &Path, source: &str) -> Result<SpaceBuilder> {
    let (mut counted, mut first_line) = (0, 1);
    for comment in comments_and_literals().find_iter(source) {
        let (opener, text) = comment.as_str().split_at_checked(2).unwrap_or_default();
        if !["//", "/*"].contains(&opener) || !regex!(r"(?i)tune\s*:").is_match(text) {
            continue;
        }
        first_line += source[counted..comment.start()].matches('\n').count();
        counted = comment.start();
        let (text, margin) = match opener {
            "//" => (text, regex!(r"^[/!]?\s*")),
            _ => (&text[..text.len() - 2], regex!(r"^\s*[*!]*\s*")),
        };
        let mut previous: Option<&str> = None;
        for (number, line) in (first_line..).zip(text.lines()) {
            let line = line[margin.find(line).map_or(0, |margin| margin.end())..].trim_end();
            let place = || format!("{}:{number}", path.display());
            let declared = regex!(r"(?i)^tune\s*:").find(line).map(|start| &line[start.end()..]);
            // Only `// tune:` is never the start of a sentence.
            let is_certain = opener == "//" && line.starts_with("tune");
            let declared =
                declared.filter(|text| is_certain || regex!(r"^\s*(?:[\w.]+\s*=|require\b)").is_match(text));
            if let Some(text) = declared {
                space = declare(space, text, place())?;
                space.check_size().map_err(|error| error.at(path.display()))?;
            } else if previous.is_some_and(|previous| goes_on(previous, line)) {
                return Err(Error::input(format!("`{}` would be ignored", excerpt(line)))
                    .at(place())
                    .note("give each parameter or constraint one line, which starts with `tune:`"));
            }
            previous = declared;
        }
    }
    Ok(space)
}

/// Whether `line` seems to belong to the declaration before it.
fn goes_on(previous: &str, line: &str) -> bool {
    previous.ends_with(',') && !line.is_empty()
        || regex!(r"^(?:[-\d,]|\w+\s*=|(?:require|and|or)\b|&&|\|\|)").is_match(line)
}

/// Adds what follows one `tune:`.
fn declare(space: SpaceBuilder, text: &str, place: String) -> Result<SpaceBuilder> {
    let text = text[..regex!(r"/\*|#").find(text).map_or(text.len(), |comment| comment.start())].trim();
    if let Some(found) = regex!(r"^require\b\s*([^=\s].*)").captures(text) {
        return Ok(space.commented_constraint(&found[1], place));
    }
    let text = text.split("//").next().unwrap_or(text).trim_end().trim_end_matches(';');
    let parameter =
        Parameter::from_declaration(text).and_then(|parameter| check_macro(&parameter).map(|()| parameter));
    Ok(space.parameter(parameter.map_err(|error| error.at(place))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Result<crate::Space> {
        read_annotations(SpaceBuilder::default(), Path::new("k.cu"), source)?.build()
    }

    #[test]
    fn only_live_comments_declare() {
        let space = read(concat!(
            "// tune: A = 1, 2 // threads\r\n",
            "#define B 1  //tune:B=3,4;\r\n",
            "// tune: require A < B\r\n",
            "/*\n * Tune: adjust A for your GPU.\n * tune: it by hand\n */\n// Tune: see above\n",
            "// // tune: C = 1\n/*\n// tune: D = 1\n*/\nputs(\"// tune: E = 1\");\n// we tune: nothing\n",
        ))
        .unwrap();
        assert_eq!(space.config(&[Some(1), Some(1)]).to_string(), "A=2, B=4");
        assert_eq!(space.parameters().len(), 2);
    }

    #[test]
    fn two_slashes_divide_or_start_a_comment() {
        let allowed = |line: &str| {
            let space = read(&format!("// tune: require {line}\n// tune: A = 0..9\n// tune: B = 8"))?;
            Ok::<_, Error>(space.sample(99, 0).len())
        };
        for (line, count) in [
            ("A // 4 == 1", 4),
            ("A//4 == 1; // why", 4),
            ("B == 8 and A // 4 == 1 and A // 2 > 2", 2),
            ("A < (B // 4)", 2),
            ("A < 8 // 8 is too many", 8),
            ("A < 8 // A > 8 spills // badly", 8),
            ("A < 8 ///< see https://example.com", 8),
            ("A < 8 /* 2 */", 8),
            ("A < 8 # 2", 8),
            ("A // needed", 9),
        ] {
            assert_eq!(allowed(line).unwrap(), count, "{line}");
        }
        for (line, cause) in [
            ("A < B // 4", "could divide or start a comment"),
            ("A // 4 == C", "C is not a parameter"),
            ("A // C == 1", "C is not a parameter"),
            ("A // 4 = 1", "write `==`"),
            ("C < 8 // why", "C is not a parameter"),
        ] {
            let error = allowed(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_fault_gives_its_line() {
        for line in ["A", "A = $(x)", "1A = 1", "require Q > 1"] {
            let error = read(&format!("int x;\n// tune: {line}\n")).unwrap_err().to_string();
            assert!(error.starts_with("k.cu:2: "), "{error}");
        }
    }
}
