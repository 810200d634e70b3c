//! `.L2::64B` and the like on loads that have none.

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_one_of, values};
use crate::space::Value;
use crate::target::Arch;

const SIZES: [&str; 3] = ["64B", "128B", "256B"];

pub(super) struct Prefetch;

impl Pass for Prefetch {
    fn name(&self) -> &'static str {
        "prefetch"
    }

    fn target(&self) -> Target {
        Target::Loads
    }

    fn values(&self) -> Vec<Value> {
        values(SIZES)
    }

    fn accepts(&self, value: &Value) -> bool {
        is_one_of(value, &SIZES)
    }

    fn suits(&self, value: &Value, arch: Arch) -> bool {
        arch >= if value.as_str() == Some("256B") { Arch::new(8, 0) } else { Arch::new(7, 5) }
    }

    fn usual_count(&self) -> f64 {
        0.5
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        format!("prefetch {value} into L2 at the loads of {site}")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        scope.accesses_where(|access| {
            access.is_load() && !access.instruction.modifiers().any(|part| part.ends_with('B'))
        })
    }

    fn apply(&self, _: &Scope<'_>, place: &Place<'_>, value: &Value, edits: &mut Edits) {
        let Some(load) = place.access.map(|access| access.instruction) else { return };
        // It is the last hint, just before the vector's length or the type.
        let length = load.opcode.rfind(".v").or(load.opcode.rfind('.')).unwrap_or_default();
        edits.before(load.span.start + length, format!(".L2::{value}"));
    }
}
