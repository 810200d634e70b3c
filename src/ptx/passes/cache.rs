//! A cache operator or an eviction priority, on loads or stores that have neither.

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_one_of, values};
use crate::space::Value;
use crate::target::Arch;

const PRIORITIES: [&str; 3] = ["evict_first", "evict_last", "no_allocate"];

#[derive(PartialEq)]
pub(super) enum Cache {
    Loads,
    Stores,
}

impl Cache {
    fn pick<T>(&self, for_loads: T, for_stores: T) -> T {
        if *self == Self::Loads { for_loads } else { for_stores }
    }
}

fn hint(value: &Value) -> String {
    if is_one_of(value, &PRIORITIES) { format!(".L1::{value}") } else { format!(".{value}") }
}

impl Pass for Cache {
    fn name(&self) -> &'static str {
        self.pick("load-cache", "store-cache")
    }

    fn target(&self) -> Target {
        self.pick(Target::Loads, Target::Stores)
    }

    fn values(&self) -> Vec<Value> {
        values(self.pick(&["cg", "cs"][..], &["cg", "cs", "wt"]).iter().copied().chain(PRIORITIES))
    }

    fn accepts(&self, value: &Value) -> bool {
        is_one_of(value, &["cg", "cs", self.pick("ca", "wt")]) || is_one_of(value, &PRIORITIES)
    }

    fn suits(&self, value: &Value, arch: Arch) -> bool {
        arch >= Arch::new(7, 0) || !is_one_of(value, &PRIORITIES)
    }

    fn usual_count(&self) -> f64 {
        self.pick(0.3, 0.12)
    }

    fn overrides(&self) -> &'static [&'static str] {
        self.pick(&["def-load-cache", "force-load-cache"], &["def-store-cache", "force-store-cache"])
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        format!("mark the {} of {site} {}", self.pick("loads", "stores"), hint(value))
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let is_hint = |part: &str| {
            matches!(part, "ca" | "cg" | "cs" | "wb" | "wt") || part.contains("::") && !part.ends_with('B')
        };
        scope.accesses_where(|access| {
            access.is_load() == (*self == Self::Loads) && !access.instruction.modifiers().any(is_hint)
        })
    }

    fn apply(&self, _: &Scope<'_>, place: &Place<'_>, value: &Value, edits: &mut Edits) {
        let Some(instruction) = place.access.map(|access| access.instruction) else { return };
        let end_of = |part: &str| instruction.opcode.find(part).map(|start| start + part.len());
        // An operator goes before `.nc`, and a priority after it.
        let length = end_of(".nc").filter(|_| is_one_of(value, &PRIORITIES)).or(end_of(".global"));
        edits.after(instruction.span.start + length.unwrap_or_default(), hint(value));
    }
}
