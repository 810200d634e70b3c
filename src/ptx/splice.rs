//! Putting kernels from one compile of a source into another.

use super::syntax::Module;

impl Module<'_> {
    /// Its text, with the body from `other` for each kernel whose mangled name `is_taken`. Gives nothing if the two differ
    /// between their functions, where a name may then mean something else.
    pub fn with_kernels_from(&self, other: &Self, is_taken: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
        let (mut text, mut copied) = (Vec::new(), [0; 2]);
        for (ours, theirs) in self.functions.iter().zip(&other.functions) {
            let before = &self.text[copied[0]..ours.brace];
            if before != &other.text[copied[1]..theirs.brace] {
                return None;
            }
            let (module, body) =
                if ours.is_kernel && is_taken(ours.mangled) { (other, theirs) } else { (self, ours) };
            text.extend([before, &module.text[body.brace..body.end]].concat());
            copied = [ours.end, theirs.end];
        }
        (self.functions.len() == other.functions.len()).then(|| [&text, &self.text[copied[0]..]].concat())
    }
}
