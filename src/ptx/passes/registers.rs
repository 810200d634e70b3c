//! `.maxnreg` on a kernel, never above what its launch bounds allow.

use crate::ptx::edits::Edits;
use crate::ptx::occupancy::largest_block;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_between, values};
use crate::space::Value;

pub(crate) struct Registers;

impl Pass for Registers {
    fn name(&self) -> &'static str {
        "registers"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    fn values(&self) -> Vec<Value> {
        values([24, 32, 40, 48, 56, 64, 72, 80, 96, 104, 128, 168, 208, 255])
    }

    fn accepts(&self, value: &Value) -> bool {
        is_between(value, 16, 255)
    }

    fn usual_count(&self) -> f64 {
        0.6
    }

    fn overrides(&self) -> &'static [&'static str] {
        &["maxrregcount", "minnctapersm"]
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        format!("give the kernel {site} at most {value} registers a thread")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let most = |threads| (16..=255).rfind(|&registers| largest_block(registers) >= threads);
        let (ceiling, is_authors) =
            (scope.bound().and_then(most).map(u64::cast_signed), scope.limits_registers());
        Vec::from_iter(scope.kernel().map(|kernel| Place { ceiling, is_authors, ..kernel }))
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, value: &Value, edits: &mut Edits) {
        edits.before(scope.function.brace, format!(" .maxnreg {value} "));
    }
}
