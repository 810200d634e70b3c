//! Changes to the text of PTX or of a source, which are all made at once.

use std::ops::Range;

/// A pass puts in no line ends, so that what ptxas says of a line stays true.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, bool, String)>);

impl Edits {
    /// Belongs to the text that ends at `offset`, and so precedes anything that is put `before` that.
    pub fn after(&mut self, offset: usize, text: String) {
        self.0.push((offset..offset, false, text));
    }

    pub(super) fn before(&mut self, offset: usize, text: String) {
        self.0.push((offset..offset, true, text));
    }

    /// No other edit may lie inside `span`.
    pub(super) fn replace(&mut self, span: Range<usize>, text: String) {
        self.0.push((span, true, text));
    }

    pub fn print(mut self, text: &[u8]) -> Vec<u8> {
        self.0.sort_by_key(|(span, is_late, _)| (span.start, span.end, *is_late));
        let (mut printed, mut copied) = (Vec::with_capacity(text.len()), 0);
        for (span, _, inserted) in self.0 {
            printed.extend_from_slice(&text[copied..span.start]);
            printed.extend_from_slice(inserted.as_bytes());
            copied = span.end;
        }
        printed.extend_from_slice(&text[copied..]);
        printed
    }
}
