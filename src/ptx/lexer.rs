//! The words, strings and punctuation of PTX, less its comments.

use memchr::{memchr, memchr2, memmem};

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    /// A word has its dots, as `ld.global.L2::64B.f32` does. A string has its quotes.
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

/// Passes over whatever is not UTF-8.
pub(super) fn tokens(text: &[u8]) -> Vec<Token<'_>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while let Some(rest @ [first, after @ ..]) = text.get(offset..) {
        let (length, is_token) = match (first, after.first()) {
            (b'/', Some(b'/')) => (memchr(b'\n', rest).unwrap_or(rest.len()), false),
            (b'/', Some(b'*')) => (memmem::find(&rest[2..], b"*/").map_or(rest.len(), |end| end + 4), false),
            (b'"', _) => (memchr2(b'"', b'\n', after).map_or(1, |end| end + 2), true),
            _ if is_in_word(*first) => (word_length(rest), true),
            _ => (1, first.is_ascii_graphic()),
        };
        if is_token && let Ok(text) = str::from_utf8(&rest[..length]) {
            tokens.push(Token { text, offset });
        }
        offset += length;
    }
    tokens
}

/// The same code with no line end, and so with no comment and no `.loc`. Each token becomes what `spell` makes of it.
pub(super) fn on_one_line(text: &[u8], spell: impl Fn(&str) -> String) -> String {
    let (mut line, mut end, mut skipped_to) = (String::new(), 0, 0);
    for token in tokens(text) {
        if matches!(token.text, ".loc" | ".file") {
            skipped_to =
                memchr(b'\n', &text[token.offset..]).map_or(text.len(), |length| token.offset + length);
        } else if token.offset >= skipped_to {
            line.extend((token.offset > end).then_some(' '));
            line += &spell(token.text.trim_end());
            end = token.end();
        }
    }
    line
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match text[length..] {
            [b':', b':', ..] => 2,
            [byte, ..] if is_in_word(byte) => 1,
            _ => return length,
        };
    }
}
