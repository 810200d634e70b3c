//! A second body for a kernel, which can stand after its first.

use std::collections::HashSet;
use std::ops::Range;

use super::fold::fold;
use crate::ptx::edits::Edits;
use crate::ptx::fact::Fact;
use crate::ptx::lexer::tokens;
use crate::ptx::registers::Registers;
use crate::ptx::syntax::{Function, Instruction, Module};
use crate::text::regex;

/// A kernel, in its module.
#[derive(Clone, Copy)]
pub(super) struct Kernel<'m> {
    pub module: &'m Module<'m>,
    pub function: &'m Function<'m>,
}

impl<'m> Kernel<'m> {
    pub fn named(module: &'m Module<'m>, mangled: &str) -> Option<Self> {
        module.functions.iter().find(|it| it.mangled == mangled).map(|function| Self { module, function })
    }

    /// What is between its braces, with the `facts` folded in and its own names changed. It declares no memory that
    /// threads share, and so uses the first body's.
    pub fn second_body(self, facts: &[Fact]) -> String {
        let (Self { module, function }, mut edits) = (self, Edits::default());
        let registers = Registers::of(function);
        fold(function, &registers, facts, &mut edits);
        self.shared().for_each(|declaration| edits.replace(declaration.span.clone(), String::new()));
        edits.replace(0..function.brace + 1, String::new());
        let body = edits.print(&module.text[..function.end - 1]);

        let mut edits = Edits::default();
        for token in tokens(&body) {
            // An opcode has dots too. The part of a vector is one letter, and a video instruction selects bytes or halves.
            let (name, part) = token.text.split_once('.').unwrap_or((token.text, ""));
            if registers.has(name) && (regex!("^(.?|[bh][0-7]+)$").is_match(part) || name.starts_with('%')) {
                match name.strip_prefix('%') {
                    Some(_) => edits.before(token.offset + 1, "warptune_own_".into()),
                    None => edits.before(token.offset, "$warptune_own_".into()),
                }
            }
        }
        String::from_utf8_lossy(&edits.print(&body)).into_owned()
    }

    /// The same for a kernel of another compile, unless a name in it could mean something else to the `general` one.
    pub fn second_body_for(self, general: Self, facts: &[Fact]) -> Option<String> {
        let has_callee = |name: &&str| {
            let code = |it: Self| (&it.function.parameters, it.words(it.function.brace..it.function.end));
            let [own, other] = [self, general].map(|it| Self::named(it.module, name).map(code));
            own == other
        };
        let shared =
            |it: Self| HashSet::<Vec<&str>>::from_iter(it.shared().map(|own| it.words(own.span.clone())));
        let declared = declarations(general.module);
        let fits = self.function.parameters == general.function.parameters
            && !general.has_static_variable(&declared)
            && shared(self).is_subset(&shared(general))
            && self.module.reached_from([self.function.mangled]).iter().skip(1).all(has_callee)
            && declarations(self.module).is_subset(&declared);
        // Only the first compile has the strings that name inlined functions.
        let line = regex!(r"(?m)^(\s*\.loc\s+\d+\s+\d+\s+\d+).*$");
        let kept = if self.module.files == general.module.files { "$1" } else { "" };
        fits.then(|| line.replace_all(&self.second_body(facts), kept).into_owned())
    }

    /// Whether it or a function that it calls has a `static` variable. Where the facts rule out each write to one, the front
    /// end takes it for a constant, although a launch that missed the guard may have written it.
    fn has_static_variable(self, declared: &HashSet<Vec<&str>>) -> bool {
        let global = declared.iter().filter(|words| words.contains(&".global"));
        let statics =
            HashSet::<&str>::from_iter(global.flatten().copied().filter(|word| word.starts_with("_ZZ")));
        let reached = self.module.reached_from([self.function.mangled]).into_iter();
        let mut functions = reached.filter_map(|name| Self::named(self.module, name));
        functions.any(|it| it.function.words().any(|word| statics.contains(word)))
    }

    /// The declarations in its body of memory that threads share.
    fn shared(self) -> impl Iterator<Item = &'m Instruction<'m>> {
        self.function.instructions().filter(|it| it.declares_shared_memory())
    }

    /// The words of a part of its module.
    fn words(self, span: Range<usize>) -> Vec<&'m str> {
        tokens(&self.module.text[span]).into_iter().map(|token| token.text).collect()
    }
}

/// The words of each statement that is outside all functions.
fn declarations<'m>(module: &Module<'m>) -> HashSet<Vec<&'m str>> {
    let starts = [0].into_iter().chain(module.functions.iter().map(|function| function.end));
    let ends = module.functions.iter().map(|function| function.brace).chain([module.text.len()]);
    let mut statements = HashSet::new();
    for (start, end) in starts.zip(ends) {
        let words = Vec::from_iter(tokens(&module.text[start..end]).into_iter().map(|token| token.text));
        let whole = words.split_inclusive(|word| *word == ";").filter(|words| words.ends_with(&[";"]));
        statements.extend(whole.map(Vec::from));
    }
    statements
}
