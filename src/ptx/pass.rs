//! What a rewrite of PTX has to say of itself, and what it is given to work with.

use std::cell::OnceCell;
use std::panic::RefUnwindSafe;

use memchr::memmem;

use super::access::Access;
use super::edits::Edits;
use super::occupancy::WARP;
use super::syntax::{Function, Module};
use crate::space::Value;
use crate::target::{Arch, ToolkitVersion};

/// One rewrite. Blobs last, so a name is never removed or given another meaning, and no accepted value is later refused.
pub(crate) trait Pass: Sync + RefUnwindSafe {
    /// What a blob calls it.
    fn name(&self) -> &'static str;

    fn target(&self) -> Target;

    /// The first release that can assemble what it writes.
    fn since(&self) -> ToolkitVersion {
        ToolkitVersion::new(12, 0)
    }

    /// Those that a search tries, with alike ones side by side.
    fn values(&self) -> Vec<Value>;

    /// Whether a blob may hold this value, which is then written into PTX as it is.
    fn accepts(&self, value: &Value) -> bool;

    /// Whether the PTX ISA has this value for `arch`.
    fn suits(&self, _value: &Value, _arch: Arch) -> bool {
        true
    }

    /// At how many sites a random candidate sets it, on average, however many the program has.
    fn usual_count(&self) -> f64;

    /// The long names of the compiler's options that it would defeat at its site.
    fn overrides(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it copies a kernel's code. It then has one place in a kernel, and is applied to what the passes before it
    /// have made, so that the copies have their edits too.
    fn copies_code(&self) -> bool {
        false
    }

    fn describe(&self, site: &str, value: &Value) -> String;

    /// Where it applies in one function.
    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>>;

    fn apply(&self, scope: &Scope<'_>, place: &Place<'_>, value: &Value, edits: &mut Edits);
}

/// What a pass's sites are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Kernel,
    Loads,
    Stores,
}

/// One function, in its module.
pub(crate) struct Scope<'m> {
    pub(super) module: &'m Module<'m>,
    pub(super) function: &'m Function<'m>,
    /// Whether ptxas compiles the module alone, and not for a later link.
    pub(super) is_whole_program: bool,
    pub(super) accesses: OnceCell<Vec<Access<'m>>>,
}

/// A function as a whole, or one of its loads or stores.
#[derive(Default)]
pub(crate) struct Place<'s> {
    pub(super) access: Option<&'s Access<'s>>,
    /// The largest number that it can take.
    pub(super) ceiling: Option<i64>,
    /// Whether the author has made this choice here, so that it is left alone.
    pub(super) is_authors: bool,
}

impl<'m> Scope<'m> {
    pub(super) fn accesses(&self) -> &[Access<'m>] {
        self.accesses.get_or_init(|| self.function.accesses())
    }

    /// A name that begins with `start`, and with which nothing in the module begins. The PTX may have been through the same
    /// pass before.
    pub(super) fn unused_name(&self, start: &str) -> String {
        let mut name = start.to_owned();
        while memmem::find(self.module.text, name.as_bytes()).is_some() {
            name.push('_');
        }
        name
    }

    /// A place at each plain global load or store that is wanted, in the order of the code.
    pub(super) fn accesses_where(&self, mut is_wanted: impl FnMut(&Access<'m>) -> bool) -> Vec<Place<'_>> {
        let wanted = self.accesses().iter().filter(|access| is_wanted(access));
        wanted.map(|access| Place { access: Some(access), ..Place::default() }).collect()
    }

    /// The function, if it is a kernel whose count of registers may be changed. One that moves registers between its
    /// warps hangs if it starts with another.
    pub(super) fn kernel(&self) -> Option<Place<'_>> {
        (self.function.is_kernel && !self.function.has_operation("setmaxnreg")).then(Place::default)
    }

    /// Whether the kernel has a register cap or a count of blocks of its own.
    pub(super) fn limits_registers(&self) -> bool {
        self.function.directives.iter().any(|word| matches!(*word, ".maxnreg" | ".minnctapersm"))
    }

    /// The threads of the largest block that its launch bounds allow, in whole warps.
    pub(super) fn bound(&self) -> Option<u64> {
        self.function.most_threads().map(|threads| threads.saturating_add(WARP - 1) / WARP * WARP)
    }
}

pub(super) fn values<T: Into<Value>>(all: impl IntoIterator<Item = T>) -> Vec<Value> {
    all.into_iter().map(Into::into).collect()
}

pub(super) fn is_between(value: &Value, low: i64, high: i64) -> bool {
    value.as_i64().is_some_and(|number| (low..=high).contains(&number))
}

pub(super) fn is_one_of(value: &Value, words: &[&str]) -> bool {
    value.as_str().is_some_and(|word| words.contains(&word))
}
