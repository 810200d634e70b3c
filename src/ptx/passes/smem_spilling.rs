//! Letting a kernel spill its registers to shared memory.

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target, values};
use crate::space::Value;
use crate::target::{Arch, ToolkitVersion};

const FIRST_ISA: [u32; 2] = [8, 7];

pub(super) struct SmemSpilling;

impl Pass for SmemSpilling {
    fn name(&self) -> &'static str {
        "smem-spilling"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    fn since(&self) -> ToolkitVersion {
        ToolkitVersion::new(13, 0)
    }

    fn values(&self) -> Vec<Value> {
        values([true])
    }

    fn accepts(&self, value: &Value) -> bool {
        value.as_bool() == Some(true)
    }

    fn suits(&self, _: &Value, arch: Arch) -> bool {
        arch >= Arch::new(7, 5)
    }

    fn usual_count(&self) -> f64 {
        0.12
    }

    fn describe(&self, site: &str, _: &Value) -> String {
        format!("let the kernel {site} spill to shared memory")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        // ptxas sizes the spill area without knowing of dynamic shared memory.
        let (dynamic, function) = (&scope.module.dynamic_shared, scope.function);
        let may_use_dynamic = !dynamic.is_empty()
            && (function.has_operation("call") || function.words().any(|word| dynamic.contains(&word)));
        Vec::from_iter(
            scope
                .kernel()
                .filter(|_| scope.is_whole_program && !may_use_dynamic && scope.module.version >= FIRST_ISA),
        )
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, _: &Value, edits: &mut Edits) {
        edits.after(scope.function.brace + 1, r#" .pragma "enable_smem_spilling";"#.into());
    }
}
