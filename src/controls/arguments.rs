//! The names that a source gives the arguments of a kernel.

use super::annotations::comments_and_literals;
use crate::text::{ascii_only, blank, regex};

/// A function that has a body.
pub(super) struct Definition<'c> {
    /// What stands before its name.
    pub specifiers: &'c str,
    /// Its parameters as they are written, and the name of each, which is empty if it has none.
    pub list: &'c str,
    pub names: Vec<String>,
    /// The offset after its opening brace.
    pub body: usize,
}

/// Those of the one definition that has this name and so many. An argument with no name has an empty one.
pub(crate) fn argument_names(source: &str, kernel: &str, count: usize) -> Option<Vec<String>> {
    let (name, code) = (kernel.rsplit("::").next()?, without_comments(source.as_bytes()));
    let lists = definitions(&code, name).map(|it| it.names).filter(|names| names.len() == count);
    let mut lists = indexmap::IndexSet::<Vec<String>>::from_iter(lists);
    lists.pop().filter(|_| lists.is_empty())
}

/// The source at the same offsets, with spaces for its comments, its literals and the preprocessor's line markers.
pub(super) fn without_comments(source: &[u8]) -> String {
    let mut code = ascii_only(source);
    blank(&mut code, comments_and_literals());
    blank(&mut code, regex!(r"(?m)^# [0-9][0-9 ]*$"));
    code
}

/// Each of this `name`, in `code` that is [without comments](without_comments).
pub(super) fn definitions<'c>(code: &'c str, name: &'c str) -> impl Iterator<Item = Definition<'c>> {
    code.match_indices(name).filter_map(move |(start, _)| {
        let before =
            Some(&code[..start]).filter(|it| !it.ends_with(|it: char| it.is_alphanumeric() || it == '_'))?;
        let opening = regex!(r"^\s*(?:<[^;{}()]*>\s*)?\(").find(&code[start + name.len()..])?;
        let first = start + name.len() + opening.len();
        let (names, length) = declared(&code[first..])?;
        let closing = regex!(r"^\)\s*(?:noexcept\s*)?\{").find(&code[first + length..])?;
        let specifiers = before.rsplit([';', '{', '}']).next()?;
        Some(Definition {
            specifiers,
            list: &code[first..first + length],
            names,
            body: first + length + closing.len(),
        })
    })
}

/// The names in the list that `text` starts inside, and the length of that.
fn declared(text: &str) -> Option<(Vec<String>, usize)> {
    let (mut names, mut depth, mut start) = (Vec::new(), 0, 0);
    for (place, character) in text.char_indices().take_while(|(_, it)| *it != ';') {
        if depth == 0 && matches!(character, ',' | ')') {
            let parameter = &text[start..place];
            let found = regex!(r"^[^=\[]*[\w>*&][\s*&]+(\w+)\s*(?:$|[=\[])").captures(parameter);
            let is_absent = names.is_empty() && matches!(parameter.trim(), "" | "void");
            names.extend((!is_absent).then(|| found.map_or(String::new(), |found| found[1].into())));
            start = place + 1;
            if character == ')' {
                return Some((names, place));
            }
        }
        depth += i32::from("(<[{".contains(character)) - i32::from(")>]}".contains(character));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_from_the_one_definition_that_fits() {
        let source = "__global__ void k(float* declared, int, int, int);
            __global__ void k(const float *__restrict__ weight, // k(a, b) {
                Pair<int, int> sizes, float bias[4], int n = f(1, 2)) {}
            __global__ void k(int* one) {} __global__ void k(float* other) {} __global__ void k(int, int*p) {}";
        assert_eq!(argument_names(source, "img::k", 4).unwrap(), ["weight", "sizes", "bias", "n"]);
        assert_eq!(argument_names(source, "k", 2).unwrap(), ["", "p"]);
        assert_eq!([argument_names(source, "k", 1), argument_names(source, "k", 3)], [None, None]);
    }
}
