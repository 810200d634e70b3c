//! Which source lines became device code, from the line information of `nvcc -lineinfo`.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Module;
use crate::text::regex;

/// The lines of one source file that the PTX came from.
#[derive(Debug, Default)]
pub(crate) struct LineUse {
    pub compiled: BTreeSet<usize>,
    /// The lines of backward branches: loops that are still loops.
    pub branching_back: BTreeSet<usize>,
}

impl Module<'_> {
    /// The use of each file, by the path that the compiler gave it.
    pub fn line_use(&self) -> Vec<(String, LineUse)> {
        let mut by_number: HashMap<&str, LineUse> = HashMap::new();
        let pattern =
            regex!(r"(\.loc|inlined_at)\s+([0-9]+)\s+([0-9]+)|(?m)^\s*([\w$]+):|\bbra(?:\.uni)?\s+([\w$]+)");
        for function in &self.functions {
            let (mut labels, mut place) = (HashSet::new(), None);
            for found in pattern.captures_iter(&self.code[function.body.clone()]) {
                let group = |index| found.get(index).map(|group| group.as_str());
                if let Some((file, line)) = group(2).zip(group(3).and_then(|line| line.parse().ok())) {
                    by_number.entry(file).or_default().compiled.insert(line);
                    place = Some((file, line)).filter(|_| group(1) == Some(".loc") && line > 0).or(place);
                } else if let Some(label) = group(4) {
                    labels.insert(label);
                } else if let Some((file, line)) =
                    place.filter(|_| group(5).is_some_and(|target| labels.contains(target)))
                {
                    by_number.entry(file).or_default().branching_back.insert(line);
                }
            }
        }
        let text = String::from_utf8_lossy(self.text);
        let files = regex!(r#"(?m)^\s*\.file\s+([0-9]+)\s+"([^"]*)""#).captures_iter(&text);
        files.filter_map(|found| Some((found[2].to_owned(), by_number.remove(&found[1])?))).collect()
    }
}
