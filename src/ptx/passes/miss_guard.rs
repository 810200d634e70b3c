//! Having every launch fail a specialised kernel's guard, so that its general body can be timed and verified.
//!
//! ptxas cannot tell, so it keeps both bodies, and the kernel has the registers that it has without this.

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target};
use crate::ptx::reads::SPECIALIZED;
use crate::ptx::specialize::failing_check;
use crate::space::Value;

pub(crate) struct MissGuard;

impl Pass for MissGuard {
    fn name(&self) -> &'static str {
        "miss-guard"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    /// It is never searched.
    fn values(&self) -> Vec<Value> {
        Vec::new()
    }

    fn accepts(&self, value: &Value) -> bool {
        value.as_bool() == Some(true)
    }

    fn usual_count(&self) -> f64 {
        0.0
    }

    fn describe(&self, site: &str, _: &Value) -> String {
        format!("run the general body of the kernel {site} at every launch")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        Vec::from_iter(scope.function.is_specialized().then(Place::default))
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, _: &Value, edits: &mut Edits) {
        for branch in
            scope.function.instructions().filter(|it| it.is_predicated() && it.operands == [SPECIALIZED])
        {
            edits.before(branch.start, failing_check());
        }
    }
}
