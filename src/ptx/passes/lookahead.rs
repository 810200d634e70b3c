//! Prefetching what a load in a loop will want some iterations later.
//!
//! Each load's step is taken at run time, from its last two addresses. That needs no analysis of the
//! loop, and a wrong guess costs only time, since `prefetch` writes nothing and does not fault.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::ptx::edits::Edits;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_between, values};
use crate::space::Value;

/// Loads that are this close share a prefetch.
const LINE_BYTES: i64 = 128;

pub(super) struct Lookahead;

impl Pass for Lookahead {
    fn name(&self) -> &'static str {
        "lookahead"
    }

    fn target(&self) -> Target {
        Target::Loads
    }

    fn values(&self) -> Vec<Value> {
        values([1, 2, 3, 4, 6, 8, 16, 32, 64])
    }

    fn accepts(&self, value: &Value) -> bool {
        is_between(value, 1, 1024)
    }

    fn usual_count(&self) -> f64 {
        0.5
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        let distance =
            if value.as_i64() == Some(1) { "an iteration".into() } else { format!("{value} iterations") };
        format!("prefetch the loads of {site} {distance} ahead")
    }

    /// The first load from each cache line, in the shortest loop that moves its base.
    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let mut writes: HashMap<&str, Vec<usize>> = HashMap::new();
        for instruction in scope.function.instructions().filter(|it| it.may_give_address()) {
            let register = instruction.operands.first().unwrap_or(&"");
            writes.entry(register).or_default().push(instruction.span.start);
        }
        let mut loops: Vec<Range<usize>> = scope.function.loops().into_iter().map(|(_, code)| code).collect();
        loops.sort_by_key(Range::len);
        let mut lines = HashSet::new();
        scope.accesses_where(|access| {
            let Some((base, offset)) = access.instruction.address().filter(|_| access.is_load()) else {
                return false;
            };
            let moves_base = |code: &&Range<usize>| {
                code.contains(&access.instruction.span.start)
                    && writes.get(base).is_some_and(|all| all.iter().any(|at| code.contains(at)))
            };
            let line = offset.div_euclid(LINE_BYTES);
            loops.iter().find(moves_base).is_some_and(|code| lines.insert((code.start, base, line)))
        })
    }

    fn apply(&self, scope: &Scope<'_>, place: &Place<'_>, distance: &Value, edits: &mut Edits) {
        let Some(load) = place.access.map(|access| access.instruction) else { return };
        let Some((base, offset)) = load.address() else { return };
        let own = scope.unused_name("%ahead");
        let last = format!("{own}_last{}", load.span.start);
        edits.after(scope.function.brace + 1, format!(" .reg .b32 {last}; mov.b32 {last}, 0;"));
        let prefetch = format!(
            " {{ .reg .pred {own}_known; .reg .b32 {own}_now, {own}_step; .reg .b64 {own}; \
             mov.u64 {own}, {base}; cvt.u32.u64 {own}_now, {own}; sub.s32 {own}_step, {own}_now, {last}; \
             setp.ne.u32 {own}_known, {last}, 0; mov.b32 {last}, {own}_now; \
             mad.wide.s32 {own}, {own}_step, {distance}, {own}; \
             @{own}_known prefetch.global.L2 [{own}+{offset}]; }}"
        );
        edits.after(load.span.end, prefetch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ptx::rewrite::applied;
    use crate::text::regex;

    const PTX: &str = "
.entry k(.param .u64 a, .param .u64 b)
{
    ld.param.u64 %a, [a];
    ld.param.u64 %b, [b];
    ld.global.u32 %before, [%a];
    bra $L2;
$L1:
    ld.global.L2::64B.u32 %moving, [%a+-8];
    ld.global.u32 %same_line, [%a+-4];
    @%p ld.global.u32 %next_line, [%a+0x20];
    ld.global.u32 %still, [%b];
    ld.volatile.global.u32 %ordered, [%a+1024];
    st.global.u32 [%a+2048], %stored;
    add.s64 %a, %a, 4;
    @%p bra $L1;
$L2:
    ld.global.u32 %after, [%a];
}
";

    fn edited(ptx: &str) -> String {
        applied(ptx, &Lookahead, 4).unwrap()
    }

    #[test]
    fn only_plain_loads_that_move_through_a_loop_are_prefetched_once_a_line() {
        let edited = edited(PTX);
        let pattern = regex!(
            r"u32 %(\w+), \[.*mov.u64 %ahead, %a;.*, 4, %ahead; @%ahead_known prefetch.global.L2 \[%ahead\+(.*)\]"
        );
        let found: Vec<_> = pattern.captures_iter(&edited).map(|found| found.extract().1).collect();
        assert_eq!(found, [["moving", "-8"], ["next_line", "32"]]);
    }

    #[test]
    fn a_second_edit_takes_other_names() {
        assert_eq!(edited(&edited(PTX)).matches(".reg .b32 %ahead_last").count(), 2);
    }
}
