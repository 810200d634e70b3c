//! Thinning and cutting up a large source for the parser, whose tree takes a hundred times the room of the code.

use std::ops::Range;

use crate::text::regex;

/// Whole declarations, which are parsed by themselves.
pub(super) struct Piece {
    /// Opens the namespaces and classes in which it starts, on one line.
    pub before: String,
    pub range: Range<usize>,
    /// Closes those in which it ends.
    pub after: String,
}

/// What is between a pair of braces, or the whole file.
#[derive(Default)]
struct Block {
    /// What opens it, if it is a namespace or a class with only those around it.
    head: Option<String>,
    /// Where its current statement starts, and how many round brackets are open in that.
    start: usize,
    brackets: usize,
    /// Then it may be part of a loop's header.
    is_in_brackets: bool,
    /// How many loops came before that statement, and before the one before it.
    loops_before: [usize; 2],
}

/// Blanks in `source` whatever is between braces, has no loop and is longer than `size`.
pub(super) fn blank_tables(source: &mut [u8], code: &str, size: usize) {
    // Those that are open, and have had no loop so far.
    let (mut open, mut tables) = (Vec::new(), Vec::<Range<usize>>::new());
    for token in regex!(r"(?-u:\b)(?:for|while|do)(?-u:\b)|[{}]").find_iter(code) {
        match token.as_str() {
            "{" => open.push(token.end()),
            "}" => {
                if let Some(start) = open.pop().filter(|start| token.start() - start > size) {
                    tables.truncate(tables.partition_point(|inner| inner.start < start));
                    tables.push(start..token.start());
                }
            }
            _ => open.clear(),
        }
    }
    tables.into_iter().for_each(|table| blank(&mut source[table]));
}

/// Blanks in `source` the statements that no loop's name or extent depends on, and cuts it after about every
/// `size` bytes. `code` is the same text with no comments, literals or directives.
pub(super) fn cut(source: &mut [u8], code: &str, size: usize) -> Vec<Piece> {
    let (mut blocks, mut pieces) =
        (vec![Block { head: Some(String::new()), ..Block::default() }], Vec::new());
    let (mut loops, mut before, mut start) = (0, String::new(), 0);
    for token in regex!(r"(?-u:\b)(?:for|while|do)(?-u:\b)|[(){};]").find_iter(code) {
        if token.as_str() == "}" && blocks.len() > 1 {
            blocks.pop();
        }
        let Some(block) = blocks.last_mut() else { break };
        match token.as_str() {
            "(" => block.brackets += 1,
            ")" => block.brackets = block.brackets.saturating_sub(1),
            "{" => {
                let words = &code[block.start..token.start()];
                let head = (block.head.is_some() && block.brackets == 0 && opens_scope(words))
                    .then(|| head_of(words));
                let is_in_brackets = block.is_in_brackets || block.brackets > 0;
                let (start, loops_before) = (token.end(), [loops; 2]);
                blocks.push(Block { head, start, brackets: 0, is_in_brackets, loops_before });
            }
            ";" | "}" if block.brackets == 0 && ends_statement(token.as_str(), &code[token.end()..]) => {
                // The statement after one with a loop stays, in case it is really the end of that.
                if block.loops_before[1] == loops && block.start >= start && !block.is_in_brackets {
                    blank(&mut source[block.start..token.end()]);
                }
                (block.start, block.loops_before) = (token.end(), [loops, block.loops_before[0]]);
                if block.head.is_some() && token.end() - start > size {
                    let after = "};".repeat(blocks.len() - 1);
                    pieces.push(Piece { before, range: start..token.end(), after });
                    before = blocks.iter().filter_map(|block| block.head.as_deref()).collect();
                    start = token.end();
                }
            }
            ";" | "}" => {}
            _ => loops += 1,
        }
    }
    pieces.push(Piece { before, range: start..code.len(), after: String::new() });
    pieces
}

fn opens_scope(words: &str) -> bool {
    let words = words.trim_end();
    regex!(r"\b(?:namespace|struct|class|union)\b[^()=]*$|\bextern$").is_match(words)
        && !regex!(r"\)\s*(?:const|noexcept|->)[^()]*$").is_match(words)
}

fn head_of(words: &str) -> String {
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    if words.ends_with("extern") { words + " \"C\" {" } else { words + " {" }
}

/// Whether `token` ends a statement, when `rest` follows it.
fn ends_statement(token: &str, rest: &str) -> bool {
    let rest = rest.trim_start();
    !regex!(r"^(?:else|catch)\b").is_match(rest)
        && (token == ";" || !regex!(r"^(?:while\b|[^\w}\[])").is_match(rest))
}

/// No line moves.
pub(super) fn blank(text: &mut [u8]) {
    text.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
}
