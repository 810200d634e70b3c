//! `.minnctapersm` on a kernel. ptxas ignores that without launch bounds.

use crate::ptx::edits::Edits;
use crate::ptx::occupancy::THREADS_PER_SM;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_between, values};
use crate::space::Value;

pub(super) struct MinBlocks;

impl Pass for MinBlocks {
    fn name(&self) -> &'static str {
        "min-blocks"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    fn values(&self) -> Vec<Value> {
        values([1, 2, 3, 4, 5, 6, 8, 12, 16])
    }

    fn accepts(&self, value: &Value) -> bool {
        is_between(value, 1, 32)
    }

    fn usual_count(&self) -> f64 {
        0.3
    }

    fn overrides(&self) -> &'static [&'static str] {
        &["maxrregcount", "minnctapersm"]
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        format!("fit at least {value} blocks of the kernel {site} on an SM")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let place = |(kernel, threads): (Place<'s>, u64)| Place {
            ceiling: Some((THREADS_PER_SM / threads).cast_signed()),
            is_authors: scope.limits_registers(),
            ..kernel
        };
        Vec::from_iter(scope.kernel().zip(scope.bound()).map(place))
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, value: &Value, edits: &mut Edits) {
        edits.before(scope.function.brace, format!(" .minnctapersm {value} "));
    }
}
