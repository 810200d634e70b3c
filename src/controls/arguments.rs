//! The names that a source gives the arguments of a kernel.

use super::annotations::code_only;
use crate::text::regex;

/// Those of the one definition that has this name and so many. An argument with no name has an empty one.
pub(crate) fn argument_names(source: &str, kernel: &str, count: usize) -> Option<Vec<String>> {
    let (name, code) = (kernel.rsplit("::").next()?, code_only(source));
    let calls = regex!(r"(\w+)\s*\(").captures_iter(&code).filter(|found| found[1] == *name);
    let lists =
        calls.filter_map(|found| declared(&code[found.get(0)?.end()..])).filter(|names| names.len() == count);
    let mut lists = indexmap::IndexSet::<Vec<String>>::from_iter(lists);
    lists.pop().filter(|_| lists.is_empty())
}

/// The names in the list that `text` starts inside, if a body follows that.
fn declared(text: &str) -> Option<Vec<String>> {
    let (mut names, mut depth, mut start) = (Vec::new(), 0, 0);
    for (place, character) in text.char_indices().take_while(|(_, it)| *it != ';') {
        if depth == 0 && matches!(character, ',' | ')') {
            let found = regex!(r"^[^=\[]*[\w>*&][\s*&]+(\w+)\s*(?:$|[=\[])").captures(&text[start..place]);
            names.push(found.map_or(String::new(), |found| found[1].into()));
            start = place + 1;
            if character == ')' {
                return text[start..].trim_start().starts_with('{').then_some(names);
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
