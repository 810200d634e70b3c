use std::collections::HashMap;

use proptest::prelude::*;

use crate::ptx::integer::{Integer, evaluate, literal};
use crate::ptx::{Fact, Module, instance_name};

const PTX: &str = "
.global .b8 $str[2] = {65, 0};
.func helper() { mov.u32 %r1, 1; }
.entry k(.param .align 8 .b8 pair[16], .param .u32 n, .param .f32 scale)
{
    .reg .pred %p<2>; .reg .b16 %rs<2>; .reg .b32 %r<12>, count; .reg .b64 %rd<5>;
    .shared .align 4 .b8 tile[64];
    mov.b64 %rd1, pair;
    ld.param.v2.u32 {%r1, %r2}, [%rd1];
    ld.param.s8 %rs1, [pair+8];
    ld.param.s32 %rd2, [n];
    ld.param.u32 count, [n];
    ld.param.b32 %r11, [scale];
    mov.u32 %r3, %ntid.x;
    mov.u32 %r4, %tid.y;
    cvt.s32.s16 %r5, %rs1;
    mad.lo.s32 %r6, %r1, %r3, %r5;
    rem.u32 %r7, %r11, %r6;
    st.global.u32 [%rd4], %r7;
    setp.eq.b32 %p1, %r2, 0;
    @%p1 ld.param.u32 %r7, [n];
    { .reg .b32 %r10; mov.b32 %r10, %r4; st.global.u32 [%rd4], %r10; }
again:
    add.s32 count, count, 1;
    div.u32 %r8, %r11, count;
    st.global.u32 [%rd4], %r8;
    and.b32 %r9, count, 3;
    setp.eq.b32 %p1, %r9, 1;
    @%p1 bra again;
    st.global.u32 [%rd4], %r7;
    st.global.u32 [%rd4], %r2;
    st.global.u64 [%rd4], %rd2;
    call helper;
}
";
const FACTS: [&str; 6] = [
    "arg0: b32 == 7",
    "arg0+4: b32 % 4",
    "arg0+8: b8 == -2",
    "arg1: b32 == -8",
    "blockDim.x: b32 == 96",
    "blockDim.y: b32 == 1",
];

fn specialized(ptx: &str, facts: &[&str], assumed: Option<&str>) -> String {
    let (module, name) = (Module::parse(ptx.as_bytes()), instance_name("k"));
    let facts = Vec::from_iter(facts.iter().map(|it| (&*name, Fact::try_from(it.to_string()).unwrap())));
    let assumed = assumed.map(|text| Module::parse(text.as_bytes()));
    String::from_utf8(module.specialized(&module.specializations(&facts, drop), assumed.as_ref())).unwrap()
}

/// What one thread stores, and whether it came to the second body. `known` has its arguments and special registers.
fn run(ptx: &str, known: &[(&str, i128)]) -> (Vec<i128>, bool) {
    let module = Module::parse(ptx.as_bytes());
    let blocks = &module.functions[1].blocks;
    let mut values: HashMap<String, i128> =
        known.iter().map(|(name, value)| (name.to_string(), *value)).collect();
    let (mut stored, mut is_second, mut next) = (Vec::new(), false, 0);
    while let Some(block) = blocks.get(next) {
        next += 1;
        for it in block.instructions.iter().filter(|it| !it.operation().is_empty()) {
            let predicate = ptx[..it.span.start].rsplit('@').next().unwrap().trim();
            let value = |words: &[&str]| literal(words).or(values.get(words[0]).copied()).unwrap_or(0);
            let operands =
                Vec::from_iter(it.operands.split(|word| *word == ",").filter(|it| !it.is_empty()).map(value));
            let kind = || Integer::named(it.modifiers().last().unwrap()).unwrap();
            let result = match it.operation() {
                _ if it.is_predicated() && values[predicate] == 0 => continue,
                "call" => continue,
                "ret" => return (stored, is_second),
                "bra" => {
                    next = blocks.iter().position(|block| block.label == Some(it.operands[0])).unwrap();
                    is_second |= it.opcode == "bra.uni";
                    continue;
                }
                "st" => {
                    stored.push(kind().wrap(operands[1]));
                    continue;
                }
                "ld" => {
                    let (base, offset) = it.address().unwrap();
                    let base = if base.starts_with('%') { "pair" } else { base };
                    let filled = it.operands.iter().take_while(|it| **it != "[").filter(|it| it.len() > 1);
                    for (register, offset) in filled.zip([offset, offset + 4]) {
                        values.insert(register.to_string(), kind().wrap(values[&format!("{base}+{offset}")]));
                    }
                    continue;
                }
                "setp" => {
                    i128::from(kind().wrap(operands[1]) == kind().wrap(operands[2]))
                        & operands.get(3).unwrap_or(&1)
                }
                _ => evaluate(it.opcode, &operands[1..]).unwrap_or(-1),
            };
            values.insert(it.operands[0].into(), result);
        }
    }
    (stored, is_second)
}

proptest! {
    #[test]
    fn a_kernel_stores_the_same_whether_a_launch_hits_its_guard_or_misses(
        taken in prop::sample::subsequence(&[0, 1, 2, 3, 4, 5], 1..=6),
        changed in 0..9_usize,
        change in 1..4_i128,
        multiple in 0..3_i128,
        data: u32,
    ) {
        let mut known =
            [("pair+0", 7), ("pair+4", 4 * multiple), ("pair+8", -2), ("n+0", -8), ("%ntid.x", 96), ("%ntid.y", 1)];
        known.get_mut(changed).into_iter().for_each(|(_, value)| *value += change);
        let known = [&known[..], &[("scale+0", data.into()), ("%tid.y", known[5].1 - 1)]].concat();
        let text = specialized(PTX, &Vec::from_iter(taken.iter().map(|it| FACTS[*it])), None);
        prop_assert_eq!(run(&text, &known), (run(PTX, &known).0, !taken.contains(&changed)));
    }

    #[test]
    fn damaged_ptx_causes_no_panic(cut in 0..PTX.len(), length in 0..40_usize) {
        let text = [&PTX[..cut], &PTX[(cut + length).min(PTX.len())..]].concat();
        prop_assert!(specialized(&text, &FACTS, None).len() >= text.len());
        prop_assert!(specialized(PTX, &FACTS, Some(&text)).len() > PTX.len());
    }
}

#[test]
fn only_a_division_by_what_the_facts_settle_is_replaced() {
    let count = |facts: &[&str], word| specialized(PTX, facts, None).matches(word).count();
    assert_eq!([count(&FACTS, "rem."), count(&FACTS[1..], "rem."), count(&FACTS, "div.")], [1, 2, 2]);
    assert_eq!(count(&FACTS, ".shared"), 1);
}

#[test]
fn a_fact_needs_a_kernel_that_reads_that_integer_and_has_one_body() {
    let unread =
        ["arg2: b64 == 0", "arg1: b64 == 1", "arg0+12: b32 == 1", "arg9: b32 == 1", "gridDim.x: b32 == 1"];
    assert_eq!(specialized(PTX, &unread, None), PTX);
    let no_slow_arithmetic = &PTX.replace("call helper;", "");
    assert_eq!(&specialized(no_slow_arithmetic, &["arg2: b32 == 0"], None), no_slow_arithmetic);
    let once = specialized(PTX, &FACTS[..1], None);
    assert_eq!(specialized(&once, &FACTS, None), once);
}

#[test]
fn the_front_ends_body_is_taken_only_if_its_names_mean_the_same() {
    let assumed = PTX.replace("call helper;", "call helper; trap;");
    let is_taken = |old, new| specialized(PTX, &FACTS, Some(&assumed.replace(old, new))).contains("trap");
    assert!(is_taken("", "") && is_taken(".global .b8 $str[2] = {65, 0};", ""));
    for (old, new) in
        [("{65, 0}", "{66, 0}"), ("%r1, 1;", "%r1, 2;"), ("tile[64]", "tile[32]"), ("pair[16]", "pair[24]")]
    {
        assert!(!is_taken(old, new), "{new}");
    }
}

#[test]
fn the_front_ends_body_is_refused_where_a_static_variable_could_be_folded() {
    let is_taken = |space: &str, old: &str| {
        let used = PTX.replace(old, &format!("{old} mov.u64 %rd3, _ZZ1kE5state;"));
        let ptx = format!(".{space} .align 4 .u32 _ZZ1kE5state;{used}");
        specialized(&ptx, &FACTS, Some(&ptx.replace("call helper;", "call helper; trap;"))).contains("trap")
    };
    assert!(!is_taken("global", "mov.u32 %r4, %tid.y;") && !is_taken("global", "mov.u32 %r1, 1;"));
    assert!(is_taken("shared", "mov.u32 %r1, 1;"));
}

#[test]
fn inline_assembly_keeps_its_meaning() {
    let with = |code: &str| PTX.replace("call helper;", code);
    let selected = specialized(&with("vadd.u32.u32.u32 %r9, count.b1, count.h0;"), &FACTS, None);
    assert!(selected.contains("$warptune_own_count.b1, $warptune_own_count.h0"), "{selected}");
    let nested = with("{ .shared .b8 more[20000]; }");
    assert_eq!(specialized(&nested, &FACTS, None), nested);
}

#[test]
fn only_the_guard_of_the_very_facts_is_left_to_the_agent() {
    let text = specialized(PTX, &FACTS[..2], None);
    let unguarded = |facts: &[&str]| {
        let facts = Vec::from_iter(facts.iter().rev().map(|it| Fact::try_from(it.to_string()).unwrap()));
        Module::parse(text.as_bytes()).unguarded("k", &facts).map(|it| String::from_utf8(it).unwrap())
    };
    assert!([&FACTS[..0], &FACTS[..1], &FACTS[..3]].iter().all(|facts| unguarded(facts).is_none()));
    let known = [("pair+0", 7), ("pair+4", 8), ("pair+8", 1), ("n+0", 2), ("scale+0", 1000)];
    let alone = unguarded(&FACTS[..2]).unwrap();
    assert_eq!(run(&alone, &known), (run(PTX, &known).0, true));
    assert!(!alone.contains("%warptune_holds"));
}
