//! Which declaration a register's name means at a place in a function.

use std::collections::HashMap;

use super::integer::literal;
use super::registers::{is_name, stem};
use super::syntax::{Function, Instruction};

pub(super) struct Declarations<'f> {
    function: &'f Function<'f>,
    /// In the order of the code. `%r<9>` is there as `%r`, with its count.
    by_name: HashMap<&'f str, Vec<(&'f Instruction<'f>, Option<i128>)>>,
}

impl<'f> Declarations<'f> {
    pub fn of(function: &'f Function<'f>) -> Self {
        let mut by_name = HashMap::<&str, Vec<_>>::new();
        for declaration in function.instructions().filter(|it| it.declared_space() == Some("reg")) {
            for (place, name) in declaration.operands.iter().enumerate().filter(|(_, word)| is_name(word)) {
                let count = match declaration.operands[place + 1..] {
                    ["<", count, ..] => literal(&[count]),
                    _ => None,
                };
                by_name.entry(name).or_default().push((declaration, count));
            }
        }
        Self { function, by_name }
    }

    /// The innermost one that the code at `offset` sees.
    pub fn find(&self, name: &str, offset: usize) -> Option<&'f Instruction<'f>> {
        let innermost = |name: &str, fits: &dyn Fn(Option<i128>) -> bool| {
            let all = self.by_name.get(name)?;
            let mut earlier = all[..all.partition_point(|(it, _)| it.start < offset)].iter();
            earlier
                .rfind(|(it, count)| fits(*count) && offset < self.function.scope_ends[it.scope])
                .map(|it| it.0)
        };
        let number = name[stem(name).len()..].parse::<i128>().ok();
        let named = innermost(name, &|count| count.is_none());
        let numbered =
            innermost(stem(name), &|count| number.zip(count).is_some_and(|(number, count)| number < count));
        named.into_iter().chain(numbered).max_by_key(|it| it.start)
    }
}
