//! Which source lines became device code, from the line information of `nvcc -lineinfo`.

use std::collections::{BTreeSet, HashMap};

use super::syntax::Module;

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
        let mut by_number: HashMap<usize, LineUse> = HashMap::new();
        for function in &self.functions {
            for &(file, line) in &function.lines {
                by_number.entry(file).or_default().compiled.insert(line);
            }
            for (file, line) in function.loops().into_iter().filter_map(|(branch, _)| branch.line) {
                by_number.entry(file).or_default().branching_back.insert(line);
            }
        }
        let used = |&(number, path): &(usize, &str)| Some((path.into(), by_number.remove(&number)?));
        self.files.iter().filter_map(used).collect()
    }
}
