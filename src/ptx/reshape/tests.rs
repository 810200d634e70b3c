use proptest::prelude::*;

use super::Layout;
use crate::ptx::Module;
use crate::ptx::interpreter::{memory_after, run, sources};

/// Each thread stores its indices and the launch's sizes. Some then end early, and the rest store once more.
const PTX: &str = "
.extern .func (.param .b32 r) vprintf (.param .b64 a);
.func (.param .b32 r) helper() { .reg .b32 %r<2>; mov.u32 %r1, 1; ret; }
.entry k(.param .u64 out)
{
    .reg .pred %p<2>; .reg .b32 %r<4>; .reg .b64 %rd<2>;
    st.global.v4.u32 [%rd1], {%tid.x, %tid.y, %tid.z, %ctaid.x};
    st.global.v4.u32 [%rd1], {%ctaid.y, %ctaid.z, %ntid.x, %ntid.y};
    st.global.v4.u32 [%rd1], {%ntid.z, %nctaid.x, %nctaid.y, %nctaid.z};
    mov.u32 %r1, %tid.x;
    setp.lt.u32 %p1, %r1, 1;
    @%p1 exit;
    mov.u32 %r2, %ctaid.x;
    setp.ge.u32 %p1, %r2, 2;
    @%p1 bra.uni done;
    { .param .b32 result; call.uni (result), helper, (); }
    st.global.u32 [%rd1], %r1;
    ret;
done:
    st.global.u32 [%rd1], 77;
}
";

/// What each original thread of a launch of `PTX` stores, in order of the values.
fn launch(ptx: &[u8], shape: [u64; 7]) -> Vec<Vec<i128>> {
    let mut stored = Vec::<Vec<i128>>::new();
    run(ptx, shape, |it, values| {
        let is_first = it.operands.iter().any(|it| it.ends_with("%tid.y") || it.ends_with("_tid_y"));
        stored.extend(is_first.then(Vec::new));
        stored.last_mut().unwrap().extend(sources(it, values));
    });
    stored.sort();
    stored
}

/// A kernel of such statements, with a label before each. A thread has three words to write, and others only to read.
fn kernel_of(statements: &[(usize, usize, usize, bool)]) -> String {
    let statement = |(place, &(kind, a, b, is_predicated)): (usize, &(usize, usize, usize, bool))| {
        let code = match kind {
            0 | 1 => format!("ld.global.u32 %r{a}, [%own+{b}];"),
            2 => format!("ld.global.nc.v2.u32 {{%r{a}, %r{b}}}, [%own+4];"),
            3 | 4 => format!("st.global.u32 [%own+{a}], %r{b};"),
            5 => format!("mad.lo.u32 %r{a}, %r{b}, 3, %r{a};"),
            6 => format!("setp.lt.u32 %p, %r{a}, %r{b};"),
            7 => format!("bra L{};", statements.len().min(place + 2 + a)),
            8 => "ret;".into(),
            _ => format!("add.u32 %n, %n, 1; setp.lt.u32 %q, %n, 3; @%q bra L{};", place.saturating_sub(a)),
        };
        format!("L{place}: {}{code}\n", if is_predicated && kind < 9 { "@%p " } else { "" })
    };
    format!(
        ".entry k() {{ .reg .pred %p, %q; .reg .b32 %r<3>, %own, %n;
        mad.lo.u32 %own, %ctaid.x, %ntid.x, %tid.x; and.b32 %r0, %own, 1; setp.lt.u32 %p, %r0, 1;
        shl.b32 %own, %own, 3; mov.u32 %r1, 1; mov.u32 %r2, 2; mov.u32 %n, 0;
        {} L{}: st.global.u32 [%own+6], %r0; st.global.u32 [%own+7], %r1; }}",
        String::from_iter(statements.iter().enumerate().map(statement)),
        statements.len()
    )
}

#[test]
fn the_loads_of_all_turns_come_first_unless_a_store_may_change_them() {
    let shape = [2, 1, 1, 1, 1, 1, 0];
    let layout = Layout { turns: 2, loads_early: true, ..Layout::of(&shape) };
    let order = |kinds: &[usize]| {
        let ptx = kernel_of(&Vec::from_iter(kinds.iter().map(|kind| (*kind, 0, 1, false))));
        let order = memory_after(&reshaped(&ptx, layout)?, layout.launch(&shape)).1;
        Some(String::from_iter(order.into_iter().map(|is_load| if is_load { 'L' } else { 's' })))
    };
    let framed = kernel_of(&[(0, 0, 0, false)]).replace(".reg .pred", ".local .b8 frame[64]; .reg .pred");
    assert_eq!(str::from_utf8(&reshaped(&framed, layout).unwrap()).unwrap().matches(".local").count(), 1);
    assert_eq!(order(&[0, 3, 2, 0]).unwrap(), "LLLLsLsssLss");
    assert_eq!([order(&[3, 0]), order(&[9, 0])], [None, None]);
}

proptest! {
    #[test]
    fn early_loads_leave_the_same_memory(
        statements in prop::collection::vec((0..10_usize, 0..3_usize, 0..3_usize, any::<bool>()), 1..14),
        sizes in prop::array::uniform3(1..5_u64),
        turns in 1..5_u64,
    ) {
        let (ptx, shape) = (kernel_of(&statements), [sizes[0], 1, 1, sizes[1], 1, 1, 0]);
        let layout = Layout { block: [sizes[2], 1, 1], turns, loads_early: true, ..Layout::of(&shape) };
        if let Some(early) = reshaped(&ptx, layout) {
            prop_assert_eq!(memory_after(&early, layout.launch(&shape)).0, memory_after(ptx.as_bytes(), shape).0);
        }
    }
}

fn reshaped(ptx: &str, layout: Layout) -> Option<Vec<u8>> {
    Module::parse(ptx.as_bytes()).reshaped("k", &layout)
}

fn halved() -> Layout {
    Layout { block: [64, 1, 1], ..Layout::of(&[100, 1, 1, 128, 1, 1, 0]) }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn each_original_thread_runs_once(
        sizes in prop::array::uniform6(1..4_u64),
        row in 1..12_u64,
        block in prop::array::uniform3(1..6_u64),
        turns in 1..5_u64,
        axis in 0..3_usize,
    ) {
        let shape = [sizes[0], sizes[1], sizes[2], row, sizes[4], sizes[5], 0];
        let expected = launch(PTX.as_bytes(), shape);
        prop_assert_eq!(expected.len() as u64, shape[..6].iter().product::<u64>());
        let same_block = Layout { turns, axis, ..Layout::of(&shape) };
        for layout in [same_block, Layout { block, ..same_block }] {
            prop_assert_eq!(&launch(&reshaped(PTX, layout).unwrap(), layout.launch(&shape)), &expected);
        }
    }

    #[test]
    fn whatever_is_offered_can_be_launched(sizes in prop::array::uniform6(0..34_u32), less in 0..2_u64) {
        let [a, b, c, d, e, f] = sizes.map(|power| (1 << power) - less);
        let own = Layout::of(&[a, b % 70000, c % 70000, d % 2000, e % 9, f % 5, 0]);
        for layout in own.with_other_blocks().into_iter().chain([own]).flat_map(|it| [vec![it], it.coarsened()].concat()) {
            prop_assert!(layout == own || layout.can_launch());
            prop_assert_eq!(reshaped(PTX, layout).is_some(), layout.can_launch() && !layout.loads_early);
        }
    }

    #[test]
    fn damaged_ptx_causes_no_panic(cut in 0..PTX.len(), length in 0..40_usize) {
        let text = [&PTX[..cut], &PTX[(cut + length).min(PTX.len())..]].concat();
        prop_assert!(reshaped(&text, halved()).is_none_or(|it| it.len() > text.len()));
        let text = text.replace("mov.u32 %r1, %tid.x;", "ld.global.nc.u32 %r1, [%rd1];");
        let layout = Layout { turns: 2, loads_early: true, ..halved() };
        prop_assert!(reshaped(&text, layout).is_none_or(|it| it.len() > text.len()));
    }
}

#[test]
fn a_kernel_that_could_tell_is_left_alone() {
    let text = String::from_utf8(reshaped(PTX, halved()).unwrap()).unwrap();
    assert!(!text.contains(".uni") && text.lines().count() == PTX.lines().count(), "{text}");
    let in_either = [
        "bar.sync 0;",
        "shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1;",
        "activemask.b32 %r1;",
        "atom.global.add.u32 %r1, [x], 1;",
        "ld.volatile.global.u32 %r1, [x];",
        "st.release.gpu.u32 [x], %r1;",
        "ldu.global.u32 %r1, [x];",
        "membar.gl;",
        "ld.shared::cta.u32 %r1, [x];",
        "cvta.shared.u64 %r1, x;",
        ".shared .b8 tile[4];",
        "griddepcontrol.wait;",
        "mov.u32 %r1, %laneid;",
        "mov.u32 %r1, %clock;",
        "mov.v4.u32 %r1, %tid;",
        "call.uni (r), vprintf, (helper);",
        "call (r), %r1, (), prototype;",
    ];
    for code in in_either {
        for place in ["mov.u32 %r1, 1;", "mov.u32 %r1, %tid.x;"] {
            assert!(reshaped(&PTX.replace(place, code), halved()).is_none(), "{code}");
        }
    }
    for code in ["exit;", "mov.u32 %r1, %tid.x;"] {
        assert!(reshaped(&PTX.replace("mov.u32 %r1, 1;", code), halved()).is_none(), "{code}");
    }
}

#[test]
fn launch_bounds_are_honoured() {
    let allows = |directive: &str, block: u64| {
        let layout = Layout { block: [block, 1, 1], turns: 2, ..halved() };
        reshaped(&PTX.replace("out)", &format!("out) {directive}")), layout).is_some()
    };
    assert_eq!([64, 128, 256].map(|block| allows(".maxntid 128, 1, 1", block)), [true, true, false]);
    assert_eq!([64, 128].map(|block| allows(".reqntid 128", block)), [false, true]);
    assert!(!allows(".reqnctapercluster 2, 1, 1", 128));
}

#[test]
fn the_blocks_that_are_tried_follow_the_launch() {
    let blocks = |shape| Vec::from_iter(Layout::of(&shape).with_other_blocks().iter().map(|it| it.block));
    assert_eq!(blocks([1000, 1, 1, 128, 1, 1, 0]), [256, 512, 64, 1024, 32].map(|size| [size, 1, 1]));
    let planar = blocks([64, 64, 1, 16, 16, 1, 0]);
    assert!(planar.contains(&[32, 8, 1]) && planar.contains(&[16, 8, 1]) && planar.contains(&[256, 1, 1]));
    assert_eq!(Layout::of(&[2, 1, 1, 32, 1, 1, 0]).coarsened().len(), 2);
}
