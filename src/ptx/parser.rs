//! From the text of PTX to its parts.

use super::lexer::{Token, tokens};
use super::names::kernel_name;
use super::syntax::{Block, Function, Instruction, Line, Module};
use crate::target::Arch;

struct Parser<'a, 't> {
    text: &'a [u8],
    rest: &'t [Token<'a>],
}

impl<'a> Module<'a> {
    /// Never fails: what is not understood offers no site, and is for ptxas to judge.
    pub fn parse(text: &'a [u8]) -> Self {
        let (mut functions, mut files, mut dynamic_shared) = (Vec::new(), Vec::new(), Vec::new());
        let (mut arch, mut version) = (None, [u32::MAX; 2]);
        let mut parser = Parser { text, rest: &tokens(text) };
        while let Some(token) = parser.next() {
            match token.text {
                ".target" => arch = arch.or(parser.next().and_then(|name| name.text.parse().ok())),
                ".version" => {
                    let numbers = parser.next().and_then(|number| number.text.split_once('.'));
                    version = numbers
                        .map_or(version, |(major, minor)| [major, minor].map(|it| it.parse().unwrap_or(0)));
                }
                ".file" => files.extend(parser.file()),
                ".extern" if parser.skip(".shared") => {
                    dynamic_shared.extend(parser.until("[").and_then(|(words, _)| Some(words.last()?.text)));
                }
                word if word.ends_with(".entry") => functions.extend(parser.function(true)),
                word if word.ends_with(".func") => functions.extend(parser.function(false)),
                _ => {}
            }
        }
        Self { text, arch: arch.unwrap_or(Arch::DEFAULT), version, functions, files, dynamic_shared }
    }
}

fn words<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    tokens.iter().map(|token| token.text).collect()
}

impl<'a, 't> Parser<'a, 't> {
    fn next(&mut self) -> Option<Token<'a>> {
        self.rest.split_off_first().copied()
    }

    fn skip(&mut self, word: &str) -> bool {
        self.rest.first().is_some_and(|token| token.text == word) && self.next().is_some()
    }

    /// The tokens before the next `word`, and that.
    fn until(&mut self, word: &str) -> Option<(&'t [Token<'a>], Token<'a>)> {
        let count = self.rest.iter().position(|token| token.text == word).unwrap_or(self.rest.len());
        self.rest.split_off(..count).zip(self.next())
    }

    /// What is inside the round brackets that come next, if any do.
    fn brackets(&mut self) -> &'t [Token<'a>] {
        let mut depth = 0;
        let is_last = |token: &Token<'_>| {
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            depth <= 0
        };
        if self.rest.first().is_none_or(|token| token.text != "(") {
            return &[];
        }
        let last = self.rest.iter().position(is_last).unwrap_or(self.rest.len() - 1);
        self.rest.split_off(..=last).and_then(|all| all.get(1..last)).unwrap_or_default()
    }

    fn file(&mut self) -> Option<(usize, &'a str)> {
        Some((self.next()?.text.parse().ok()?, self.next()?.text.strip_prefix('"')?.strip_suffix('"')?))
    }

    /// Gives nothing for one that is only declared.
    fn function(&mut self, is_kernel: bool) -> Option<Function<'a>> {
        if self.skip(".attribute") {
            self.brackets();
        }
        let (_returned, mangled) = (self.brackets(), self.next()?.text);
        let parameters = self.brackets().split(|token| token.text == ",").filter(|words| !words.is_empty());
        let mut directives = Vec::new();
        let brace = loop {
            match self.next()? {
                Token { text: "{", offset } => break offset,
                Token { text: ";", .. } => return None,
                Token { text: ".pragma", .. } => _ = self.until(";")?,
                token => directives.push(token.text),
            }
        };
        let (blocks, lines, scope_ends) = self.body(brace + 1)?;
        let (name, parameters, end) = (kernel_name(mangled), parameters.map(words).collect(), scope_ends[0]);
        Some(Function {
            mangled,
            name,
            is_kernel,
            parameters,
            directives,
            brace,
            end,
            blocks,
            scope_ends,
            lines,
        })
    }

    fn body(&mut self, start: usize) -> Option<(Vec<Block<'a>>, Vec<Line>, Vec<usize>)> {
        let (mut blocks, mut lines, mut line) = (Vec::new(), Vec::new(), None);
        let (mut open, mut scope_ends) = (vec![0], vec![start]);
        let empty = |label, start, scope| Block { label, scope, start, instructions: Vec::new() };
        let (mut block, mut predicate) = (empty(None, start, 0), None);
        while let Some(&scope) = open.last() {
            let first = self.next()?;
            let start = predicate.take().unwrap_or(first.offset);
            predicate = (first.text == "@").then_some(first.offset);
            let mut begin = |block: &mut Block<'a>, label, start| {
                blocks.push(std::mem::replace(block, empty(label, start, scope)));
            };
            match first.text {
                "{" => {
                    open.push(scope_ends.len());
                    scope_ends.push(first.end());
                }
                "}" => scope_ends[open.pop()?] = first.end(),
                ";" => {}
                "@" => _ = (self.skip("!"), self.next()),
                ".loc" | ".file" => {
                    let named = self.source_lines(first);
                    line = named.first().copied().filter(|(_, number)| *number > 0).or(line);
                    lines.extend(named);
                }
                label if self.skip(":") => begin(&mut block, Some(label), first.offset),
                opcode => {
                    let (operands, end) = self.until(";")?;
                    let span = first.offset..end.end();
                    let operands = words(operands);
                    let instruction = Instruction { opcode, operands, span, start, line, scope };
                    let is_last = matches!(instruction.operation(), "bra" | "brx" | "ret" | "exit");
                    block.instructions.push(instruction);
                    if is_last {
                        begin(&mut block, None, end.end());
                    }
                }
            }
        }
        blocks.push(block);
        Some((blocks, lines, scope_ends))
    }

    /// The line that a `.loc` names, and then that of the call which it was inlined at. It has no semicolon.
    fn source_lines(&mut self, directive: Token<'a>) -> Vec<Line> {
        let end = memchr::memchr(b'\n', &self.text[directive.offset..])
            .map_or(usize::MAX, |length| directive.offset + length);
        let count = self.rest.iter().take_while(|token| token.offset < end).count();
        let line = |tokens: &[Token<'_>]| {
            Some((tokens.first()?.text.parse().ok()?, tokens.get(1)?.text.parse().ok()?))
        };
        let operands = self.rest.split_off(..count).unwrap_or_default();
        operands.split(|token| token.text == "inlined_at").filter_map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_cut_into_blocks_at_labels_and_branches() {
        let text = br#".target sm_90a
.extern .func (.param .b32 r) vprintf (.param .b64 a);
.visible .entry k(.param .u64 p) .maxntid 32, 4 .pragma "nounroll"; {
    .reg .b32 %r<2>; // ret; }
    .loc 1 7 3, function_name $L__info, inlined_at 2 9 1
$L1:{ ld.global.L2::64B.v2.u32 {%r0, /* ; */ %r1}, [p+-0x10]; }
    @!%p bra.uni $L1;
    ret;
}"#;
        let module = Module::parse(text);
        let [kernel] = &module.functions[..] else { panic!("there is one body") };
        let outline = |block: &Block<'static>| {
            (block.label, Vec::from_iter(block.instructions.iter().map(|it| it.opcode)))
        };
        let expected = [
            (None, vec![".reg"]),
            (Some("$L1"), vec!["ld.global.L2::64B.v2.u32", "bra.uni"]),
            (None, vec!["ret"]),
            (None, vec![]),
        ];
        assert_eq!(Vec::from_iter(kernel.blocks.iter().map(outline)), expected);
        let load = &kernel.blocks[1].instructions[0];
        assert_eq!((load.address(), load.line), (Some(("p", -16)), Some((1, 7))));
        assert_eq!(kernel.lines, [(1, 7), (2, 9)]);
        assert_eq!(module.arch.to_string(), "sm_90a");
        assert_eq!((kernel.most_threads(), kernel.loops().len()), (Some(128), 1));
    }
}
