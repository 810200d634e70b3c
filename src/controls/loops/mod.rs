//! The loops in one source file, by names that survive edits elsewhere in it.

mod macros;
mod pieces;

use std::collections::HashMap;
use std::iter::successors;
use std::ops::{Range, RangeInclusive};

use tree_sitter::{Node, Parser, Tree};

use super::annotations::{code_only, comments_and_literals};
use crate::error::{Error, Result};
use crate::sys::files;
use crate::text::{ascii_only, blank, regex};
use pieces::Piece;

/// A longer header is cut to this many characters in a name, and followed by its hash.
const MAX_HEADER_CHARS: usize = 80;

/// The most bytes, less spaces, that are parsed as they are, and about how many make a piece of a larger source.
#[derive(Clone, Copy)]
struct Sizes {
    whole: usize,
    piece: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The file, the function and the header, as in `k.cu:sum:for(int i=0;i<n;i++)`.
    pub name: String,
    /// `for`, `while` or `do`.
    pub keyword: &'static str,
    /// The byte at which the keyword starts.
    pub offset: usize,
    /// How often the keyword stands earlier on its line, and later.
    neighbours: (usize, usize),
    /// Whether a call, which may be of a macro with loops of its own, stands earlier on its line.
    follows_call: bool,
    /// From 1.
    pub lines: RangeInclusive<usize>,
}

impl Loop {
    /// This loop, among all that have its keyword on its line once macros are expanded.
    pub fn among<'a, T>(&self, expanded: &'a [T]) -> Option<&'a T> {
        let (before, after) = self.neighbours;
        expanded.get(if self.follows_call { expanded.len().checked_sub(after + 1)? } else { before })
    }
}

/// Every loop that is written out in `source`, outer ones first. Those in macros are not.
pub(crate) fn find_loops(file_name: &str, source: &[u8]) -> Result<Vec<Loop>> {
    find_in_pieces(file_name, source, Sizes { whole: 1 << 20, piece: 1 << 14 })
}

/// The same at any cost in memory.
pub(super) fn find_in_one_piece(file_name: &str, source: &[u8]) -> Result<Vec<Loop>> {
    find_in_pieces(file_name, source, Sizes { whole: usize::MAX, piece: usize::MAX })
}

fn find_in_pieces(file_name: &str, source: &[u8], sizes: Sizes) -> Result<Vec<Loop>> {
    let (written, (source, pieces)) = (source, prepare(source, sizes));
    let unreadable = || Error::failed(format!("the C++ parser could not read {file_name}"));
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_cuda::LANGUAGE.into()).map_err(|_| unreadable())?;

    let mut loops: Vec<Loop> = Vec::new();
    let mut keywords_seen: HashMap<(usize, &str), usize> = HashMap::new();
    let mut names_seen: HashMap<String, usize> = HashMap::new();
    let (mut first_line, mut counted) = (1, 0);
    for Piece { before, range, after } in pieces {
        let range = range.end - source[range.clone()].trim_ascii_start().len()..range.end;
        first_line += memchr::memchr_iter(b'\n', &source[counted..range.start]).count();
        counted = range.start;
        let text = [before.as_bytes(), &source[range.clone()], after.as_bytes()].concat();
        let tree = parser.parse(&text, None).ok_or_else(unreadable)?;
        for (keyword, token) in keywords(&tree) {
            let line = first_line + token.start_position().row;
            let earlier = count(&mut keywords_seen, (line, keyword));
            let is_statement = |it: &Node<'_>| it.start_byte() == token.start_byte() && !it.is_error();
            let Some(statement) = token.parent().filter(is_statement) else { continue };
            let Some(offset) = token.start_byte().checked_sub(before.len()) else { continue };
            let name = format!("{file_name}:{}:{}", scope(statement, &text), header(statement, &text));
            let name = match count(&mut names_seen, name.clone()) {
                0 => name,
                earlier => format!("{name}#{}", earlier + 1),
            };
            let offset = range.start + offset;
            let start_of_line = memchr::memrchr(b'\n', &source[..offset]).map_or(0, |end| end + 1);
            let follows_call = regex!(r"(\w+)\s*\(")
                .captures_iter(&String::from_utf8_lossy(&written[start_of_line..offset]))
                .any(|call| !["if", "for", "while"].contains(&&call[1]));
            let lines = line..=first_line + statement.end_position().row;
            loops.push(Loop { name, keyword, offset, neighbours: (earlier, 0), follows_call, lines });
        }
    }
    for found in &mut loops {
        found.neighbours.1 = keywords_seen[&(*found.lines.start(), found.keyword)] - found.neighbours.0;
    }
    Ok(loops)
}

/// The source as the parser is to see it, byte for byte, and its pieces. How the parser recovers from code that it
/// cannot read depends on what is around that, and so may a name. So no more is done to a source than its size needs.
fn prepare(source: &[u8], sizes: Sizes) -> (Vec<u8>, Vec<Piece>) {
    let mut source = source.to_vec();
    files::feed_lone_returns(&mut source);
    let (mut code, directives) = (ascii_only(&source), regex!(r"(?m)^[ \t]*#(?:\\\r?\n|.)*"));
    let comments = comments_and_literals().find_iter(&code).filter(|it| it.as_str().starts_with('/'));
    let mut extras: Vec<_> = comments.map(|it| it.range()).collect();
    blank(&mut code, comments_and_literals());
    let is_large =
        |source: &[u8]| source.iter().filter(|it| !it.is_ascii_whitespace()).nth(sizes.whole).is_some();
    extras.extend(directives.find_iter(&code).map(|it| it.range()));
    blank(&mut code, directives);
    for range in macros::macro_statements(&code) {
        pieces::blank(&mut source[range.clone()]);
        code.replace_range(range.clone(), &" ".repeat(range.len()));
    }
    if is_large(&source) {
        pieces::blank_tables(&mut source, &code, sizes.piece);
    }
    if !is_large(&source) {
        let whole = Piece { before: String::new(), range: 0..source.len(), after: String::new() };
        return (source, vec![whole]);
    }
    // Comments take room in the tree too, and an `#if` would be parted from its `#endif`.
    extras.into_iter().for_each(|range| pieces::blank(&mut source[range]));
    let pieces = pieces::cut(&mut source, &code, sizes.piece);
    (source, pieces)
}

/// Each `for`, `while` and `do`, in order.
fn keywords(tree: &Tree) -> Vec<(&'static str, Node<'_>)> {
    let (mut cursor, mut found) = (tree.walk(), Vec::new());
    loop {
        let token = cursor.node();
        found.extend(["for", "while", "do"].into_iter().find(|it| *it == token.kind()).map(|it| (it, token)));
        if !cursor.goto_first_child() {
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return found;
                }
            }
        }
    }
}

/// Counts one more of `key`, and returns how many there were before.
fn count<K: std::hash::Hash + Eq>(seen: &mut HashMap<K, usize>, key: K) -> usize {
    *seen.entry(key).and_modify(|earlier| *earlier += 1).or_default()
}

/// Code without its comments, and with only the spaces that part two words.
fn compact(code: &[u8]) -> String {
    let code = String::from_utf8_lossy(code);
    let spaced = regex!(r"[\s\\\pC]+").replace_all(&code_only(&code), " ").into_owned();
    regex!(r" ?([^\w ]) ?").replace_all(spaced.trim(), "$1").into_owned()
}

/// The loop without its body.
fn header(statement: Node<'_>, source: &[u8]) -> String {
    let Range { start, end } = statement.byte_range();
    let body = statement.child_by_field_name("body").map_or(end..end, |body| body.byte_range());
    let text = compact(&[&source[start..body.start], b" ", &source[body.end..end]].concat());
    let text = text.trim_end_matches(';');
    match text.char_indices().nth(MAX_HEADER_CHARS) {
        Some((cut, _)) => format!("{}...{}", &text[..cut], &blake3::hash(text.as_bytes()).to_hex()[..6]),
        None => text.into(),
    }
}

/// The classes and the function around a node, as in `Tile::load`.
fn scope<'t>(node: Node<'t>, source: &[u8]) -> String {
    // A function's name is the innermost declarator, under any `*`, `&` and parameter list.
    let inner = |node: &Node<'t>| match node.kind() {
        "reference_declarator" => node.named_child(0),
        _ => node.child_by_field_name("declarator"),
    };
    let name_of = |outer: Node<'t>| match outer.kind() {
        "struct_specifier" | "class_specifier" | "namespace_definition" => outer.child_by_field_name("name"),
        // Inside a function, what looks like one is a macro that opens a block.
        "function_definition" if outer.parent().is_none_or(|it| it.kind() != "compound_statement") => {
            successors(inner(&outer), inner).last()
        }
        _ => None,
    };
    let names = successors(node.parent(), Node::parent).filter_map(name_of);
    let mut names: Vec<String> = names.map(|name| compact(&source[name.byte_range()])).collect();
    names.reverse();
    names.join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"
namespace img { template <int N> struct Tile {
    __device__ const float& load(int n) {
        for (int i = 0; i < n; ++i) /* for (;;) */ for (int j = 0; j < N; j++) { puts("while (1)"); }
        for (int i = 0; i < n; ++i) {}
    }
}; }
#define EACH(i) for (int i = 0; i < 4; ++i)
__global__ void __launch_bounds__(256) k(float* p) {
    do { --p; } while (*p > 0);
    while (*p) ++p;
    for (auto x : items) k<<<1, 1>>>(p);
}"#;

    fn names(source: &str) -> Vec<String> {
        find_loops("k.cu", source.as_bytes()).unwrap().into_iter().map(|found| found.name).collect()
    }

    #[test]
    fn loops_are_named_by_what_they_are() {
        let expected = [
            "k.cu:img::Tile::load:for(int i=0;i<n;++i)",
            "k.cu:img::Tile::load:for(int j=0;j<N;j++)",
            "k.cu:img::Tile::load:for(int i=0;i<n;++i)#2",
            "k.cu:k:do while(*p>0)",
            "k.cu:k:while(*p)",
            "k.cu:k:for(auto x:items)",
        ];
        assert_eq!(names(SOURCE), expected);
        let inner = &find_loops("k.cu", SOURCE.as_bytes()).unwrap()[1];
        assert_eq!((inner.neighbours, inner.lines.clone()), ((1, 0), 4..=4));
    }

    #[test]
    fn a_source_in_pieces_has_the_same_loops() {
        let more = r#"
#ifndef GUARD
static const int table[] = {1, 2, 3}; // for
extern "C" { void c(); void d() { int t[] = {1}; if (t) { c(); } else { for (;;) c(); } c(); c(); } }
namespace a::b { class C : public D<1> { int x; int y; public: C() : x{1}, y{2} { while (x) if (y) x--; else
    y--; } struct E { int z; void f() const { do z++; while (z); do { z--; } while (z); } } e; int w; }; }
struct S* g() { auto h = [] { for (int i : {1, 2}) puts("};"); }; h(); h(); for (; [] { a; b; }();) {} }
#endif"#;
        let source = [SOURCE, more, SOURCE].concat();
        let loops = |whole, piece| {
            format!("{:#?}", find_in_pieces("k.cu", source.as_bytes(), Sizes { whole, piece }).unwrap())
        };
        let expected = loops(usize::MAX, 0);
        assert!(expected.contains("a::b::C::E::f:do while(z)#2"));
        for piece in [12, 40, 300, usize::MAX] {
            assert_eq!(loops(0, piece), expected, "{piece}");
        }
    }

    #[test]
    fn macros_hide_no_loop_and_change_no_name() {
        let source = "void host() { TIME(\n for (int h = 0; h < 2; ++h) f();\n ) }
            __global__ void k(int n) {
                PRAGMA_UNROLL
                for (int a = 0; a < n; ++a) { UNROLL(4) while (n) --n; }
                EACH(t, n) { _Pragma(\"unroll\") for (int b = 0; b < n; ++b) if (n) for (;;) {} }
            }";
        let headers = ["for(int a=0;a<n;++a)", "while(n)", "for(int b=0;b<n;++b)", "for(;;)"];
        assert_eq!(names(source), headers.map(|header| format!("k.cu:k:{header}")));
    }

    #[test]
    fn names_survive_new_code_new_loops_and_reformatting() {
        let edited = format!("\u{feff}// new\nvoid other() {{ for (int i = 0; i < n; ++i); }}{SOURCE}")
            .replace("    do {", "    for (int z = 0; z < 2; ++z) p[z] = 0;\n    do { p[1] = 2;")
            .replace("j = 0; j < N;", "j=0;  // rows\n j<N;")
            .replace('\n', "\r\n");
        let after = names(&edited);
        assert!(names(SOURCE).iter().all(|name| after.contains(name)), "{after:?}");
    }
}
