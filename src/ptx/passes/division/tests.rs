use proptest::prelude::*;

use super::Division;
use crate::ptx::interpreter::{run, sources};
use crate::ptx::rewrite::applied;

const ONE_THREAD: [u64; 7] = [1, 1, 1, 1, 1, 1, 0];
const OPERATIONS: [&str; 3] = ["div.rn.T %f2, %f0, %f1;", "rcp.rn.T %f2, %f1;", "sqrt.rn.T %f2, %f0;"];

/// It loads three floats, runs `code`, and stores them. `T` stands for their type.
fn kernel_of(kind: &str, code: &str) -> String {
    let each = |form: &str| String::from_iter(["0", "1", "2"].map(|number| form.replace('N', number)));
    let (loads, stores) = (each("ld.global.T %fN, [%in+N];"), each("st.global.T [%in+N], %fN;"));
    format!(".entry k() {{ .reg .T %f<3>; .reg .pred %p; .reg .b64 %in; {loads} mov.pred %p, 0;\nstart: {code} {stores} }}")
        .replace('T', kind)
}

/// The bits that it stores, and how many loads it makes. Each estimate has so many right `bits`, and an `error` in the others.
fn results(ptx: &str, inputs: [u64; 3], bits: i32, error: f64) -> (Vec<i128>, usize) {
    let (mut stored, mut loads) = (Vec::new(), 0);
    run(ptx.as_bytes(), ONE_THREAD, |it, values| {
        let result = match (it.operation(), it.opcode.ends_with("f64")) {
            ("st", _) => return stored.extend(sources(it, values)),
            ("ld", _) => {
                loads += 1;
                inputs[it.address().unwrap().1 as usize]
            }
            (operation, is_double) => {
                let given = sources(it, values)[0];
                let flushed = |x: f64| {
                    let least = if is_double { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
                    if x.abs() < least { 0.0_f64.copysign(x) } else { x }
                };
                let x = flushed(if is_double {
                    f64::from_bits(given as u64)
                } else {
                    f32::from_bits(given as u32).into()
                });
                let estimate = flushed(
                    (1.0 + error * 0.5_f64.powi(bits)) / if operation == "rcp" { x } else { x.sqrt() },
                );
                if is_double { estimate.to_bits() } else { (estimate as f32).to_bits().into() }
            }
        };
        values.insert(it.operands[0].into(), result.into());
    });
    (stored, loads)
}

/// Any bits, or those at the ends of the ranges of exponents and of fractions.
fn floats(exponent_bits: u32, fraction_bits: u32) -> impl Strategy<Value = [u64; 3]> {
    let near_ends = |bits: u32| {
        let top = (1_u64 << bits) - 1;
        prop_oneof![0..=top, 0..3_u64, top - 2..=top, top / 2 - 2..top / 2 + 3]
    };
    let float = (0..2_u64, near_ends(exponent_bits), near_ends(fraction_bits));
    prop::array::uniform3(float.prop_map(move |(sign, exponent, fraction)| {
        (sign << exponent_bits | exponent) << fraction_bits | fraction
    }))
}

fn typed_floats() -> impl Strategy<Value = (&'static str, [u64; 3])> {
    prop_oneof![(Just("f32"), floats(8, 23)), (Just("f64"), floats(11, 52))]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8192))]

    #[test]
    fn a_result_is_exact_however_poor_the_estimate(
        (kind, inputs) in typed_floats(),
        code in prop::sample::select(&OPERATIONS),
        bits in 10..24,
        error in -1.0..1.0,
    ) {
        let ptx = kernel_of(kind, code);
        let quick = applied(&ptx, &Division, 1).unwrap();
        prop_assert_eq!(results(&quick, inputs, bits, error), results(&ptx, inputs, bits, error));
    }
}

proptest! {
    #[test]
    fn a_second_run_starts_from_the_same_registers(
        (kind, inputs) in typed_floats(),
        statements in prop::collection::vec((0..7_usize, prop::array::uniform3(0..3_usize), any::<bool>()), 0..10),
    ) {
        let statement = |&(choice, [a, b, c], is_predicated): &(usize, [usize; 3], bool)| {
            let predicate = if is_predicated { "@%p " } else { "" };
            match choice {
                0 | 1 => format!("{predicate}div.rn.T %f{a}, %f{b}, %f{c};\n"),
                2 => format!("{predicate}sqrt.rn.T %f{a}, %f{b}; // a root\n"),
                3 => format!("{{ .reg .T %t; mov.T %t, %f{b}; {predicate}add.rn.T %f{a}, %t, %f{c}; }}"),
                4 => format!("{predicate}setp.eq.T %p, %f{a}, %f{b};"),
                5 => format!("{predicate}ld.global.T %f{a}, [%in+{b}];"),
                _ => format!("{predicate}st.global.T [%in], %f{a};"),
            }
        };
        let ptx = kernel_of(kind, &(String::from_iter(statements.iter().map(statement)) + OPERATIONS[0]));
        let once = applied(&ptx, &Division, 1).unwrap();
        for quick in [applied(&once, &Division, 1).unwrap(), once] {
            prop_assert_eq!(results(&quick, inputs, 14, 0.7).0, results(&ptx, inputs, 14, 0.7).0);
        }
    }

    #[test]
    fn damaged_ptx_causes_no_panic(cut in 0..250_usize, length in 0..40_usize) {
        let ptx = kernel_of("f32", &OPERATIONS.concat());
        let text = [&ptx[..cut], &ptx[cut + length..]].concat();
        prop_assert!(applied(&text, &Division, 1).is_none_or(|it| it.len() > text.len()));
    }
}

#[test]
fn ordinary_numbers_and_zeros_need_no_second_run() {
    for (kind, bits) in [("f32", 22), ("f64", 20)] {
        let ptx = kernel_of(kind, &OPERATIONS.concat().replacen(';', "; ld.global.T %f2, [%in+2];", 1));
        let quick = applied(&ptx, &Division, 1).unwrap();
        let stored = |x: f64| if kind == "f64" { x.to_bits() } else { (x as f32).to_bits().into() };
        let loads = |a: f64, b: f64| results(&quick, [a, b, 0.0].map(stored), bits, 0.9).1;
        assert!((0..200).map(f64::from).all(|a| loads(a * 0.37, 100.0 - a * 1.13) == 4), "{kind}");
        assert_eq!([loads(-0.0, -2.0), loads(1.0, 0.0), loads(-1.0, 2.0)], [4, 5, 5], "{kind}");
    }
}

#[test]
fn no_load_or_store_is_made_with_an_unchecked_result() {
    let order = |between: &str, fewest: i64| {
        let quick =
            applied(&kernel_of("f32", &[OPERATIONS[0], between, OPERATIONS[2]].concat()), &Division, fewest)?;
        let marks = crate::text::regex!(r"approx|bra|\[%at\]").find_iter(&quick);
        Some(Vec::from_iter(marks.map(|it| it.as_str())).join(" "))
    };
    assert_eq!(order("ld.global.f32 %f0, [%at];", 2).unwrap(), "approx [%at] approx bra [%at]");
    for between in [
        "mov.b64 %in, {%f2, %f2}; .reg .b64 %at; add.s64 %at, %in, 4; ld.global.f32 %f0, [%at];",
        "setp.eq.f32 %p, %f2, %f2; @!%p ld.global.f32 %f0, [%at];",
        "st.global.f32 [%at], %f0;",
        "ld.volatile.global.f32 %f0, [%at];",
        "atom.global.add.f32 %f0, [%at], %f0;",
    ] {
        let order = order(between, 1).unwrap();
        assert!(order.starts_with("approx bra [%at] approx bra"), "{between}: {order}");
    }
    assert_eq!([order("addc.u32 %f0, %f0, 0;", 1), order("mov.u32 %undeclared, 0;", 1)], [None, None]);
}

#[test]
fn a_product_stays_rounded_in_both_runs_where_ptxas_would_not_have_fused_it() {
    let rounded = |before: &str, between: &str, after: &str| {
        let divide = "div.rn.T %f0, %f0, %f0;";
        let ptx = kernel_of("f64", &[before, divide, between, divide, after, "mov.T %f2, %f0;"].concat());
        applied(&ptx, &Division, 1).unwrap().matches("mul.rn.f64 %f2, %f1, %f1").count()
    };
    let (product, difference) = ("mul.T %f2, %f1, %f1;", "sub.T %f0, %f0, %f2;");
    assert_eq!([rounded(product, difference, ""), rounded("", product, difference)], [1, 2]);
    assert_eq!(rounded("", &format!("{product} mul.T %f0, %f0, %f2; {difference}"), ""), 2);
    assert_eq!(rounded("", &format!("{product} neg.T %f2, %f2;"), difference), 2);
    let fused = format!("{product} neg.T %f2, %f2; {difference}");
    assert_eq!(rounded(&fused, &fused, &fused), 0);
}
