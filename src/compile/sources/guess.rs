//! Which files `#include MACRO` may mean, when any of a macro's definitions may be the one in force.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;

use crate::text::regex;

/// Macros can refer to themselves, and grow without end.
const MOST_SPELLINGS: usize = 1000;
const LONGEST_SPELLING: usize = 4096;

#[derive(Default)]
pub(super) struct Macros(HashMap<String, IndexSet<String>>);

impl Macros {
    pub fn define(&mut self, (name, body): (String, String)) {
        self.0.entry(name).or_default().insert(body);
    }

    /// Each name in quotes or brackets that `text` can expand to, and each word with a dot, which `#` may quote.
    /// Names that are pasted together with `##` are missed.
    pub fn file_names(&self, text: &str) -> BTreeSet<String> {
        let (mut spellings, mut next) = (IndexSet::from([text.to_owned()]), 0);
        while let Some(text) = spellings.get_index(next).cloned() {
            for word in regex!(r#""[^"]*"|\w+"#).find_iter(&text) {
                let bodies = self.0.get(word.as_str()).into_iter().flatten();
                // The arguments of a macro that has some stay where they are.
                let expanded = bodies
                    .filter(|body| text.len() + body.len() <= LONGEST_SPELLING)
                    .map(|body| [&text[..word.start()], body, &text[word.end()..]].concat());
                spellings.extend(expanded.take(MOST_SPELLINGS - spellings.len()));
            }
            next += 1;
        }
        let names = regex!(r#""([^"]+)"|<([^>]+)>|([\w./-]*\.\w+)"#);
        let found = spellings.iter().flat_map(|text| names.captures_iter(text));
        found.filter_map(|found| Some(found.iter().flatten().nth(1)?.as_str().into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(definitions: &[(&str, &str)], text: &str) -> Vec<String> {
        let mut macros = Macros::default();
        definitions.iter().for_each(|&(name, body)| macros.define((name.into(), body.into())));
        macros.file_names(text).into_iter().collect()
    }

    #[test]
    fn every_definition_that_is_reached_counts_and_no_other() {
        let chosen =
            [("H", "\"a b.h\""), ("H", "OTHER"), ("OTHER", "<c>"), ("LOG", "\"out.txt\""), ("a", "z")];
        assert_eq!(names(&chosen, "H"), ["a b.h", "c"]);
        let quoted = [("STR", "QUOTE(x)"), ("QUOTE", "#x"), ("KIND", "fast")];
        assert_eq!(names(&quoted, "STR(impl/KIND.cuh)"), ["impl/KIND.cuh", "impl/fast.cuh"]);
    }

    #[test]
    fn macros_that_grow_without_end_are_cut_off() {
        assert_eq!(names(&[("A", "A A B"), ("B", "A \"b.h\"")], "A"), ["b.h"]);
    }
}
