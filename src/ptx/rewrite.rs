//! The sites that the passes find in a module, and the text with values applied at them.
//!
//! A site is a function's name, which covers all of a pass's places there, or that and an argument, as in `k:arg2`,
//! or `k:arg0+8` for a pointer in a struct. A name such as `k@1f2e3d4c` is that of one instance alone.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexSet;

use super::edits::Edits;
use super::names::instance_name;
use super::pass::{Pass, Place, Scope};
use super::passes::PASSES;
use super::syntax::Module;
use crate::space::Value;

pub(crate) struct Site {
    pub pass: &'static dyn Pass,
    pub name: String,
    /// How likely it is to matter, beside others of the same pass.
    pub weight: f64,
    /// The largest number that it can take.
    pub ceiling: Option<i64>,
}

/// A value for one pass at one site.
pub(crate) struct Choice<'c> {
    pub pass: &'static dyn Pass,
    pub site: &'c str,
    pub value: &'c Value,
}

/// The numbers are places in the list of choices.
#[derive(Default)]
pub(crate) struct Rewritten {
    /// Its lines are those of the original.
    pub text: Vec<u8>,
    /// Those whose site is here, also where this architecture lacks the hint and nothing is changed.
    pub found: BTreeSet<usize>,
    /// Those of them that would have overruled the author.
    pub withheld: BTreeSet<usize>,
}

impl Place<'_> {
    /// The site of the argument that it goes through, if that is known.
    fn site_in(&self, function: &str) -> Option<String> {
        self.access?.origin.map(|origin| match origin {
            (position, 0) => format!("{function}:arg{position}"),
            (position, offset) => format!("{function}:arg{position}+{offset}"),
        })
    }
}

impl Module<'_> {
    fn scopes(&self, is_whole_program: bool) -> impl Iterator<Item = Scope<'_>> {
        let scope =
            move |function| Scope { module: self, function, is_whole_program, accesses: OnceCell::new() };
        self.functions.iter().map(scope)
    }

    /// `is_whole_program` says that ptxas compiles this alone, and not for a later link.
    /// A kernel whose mangled name `is_named_alone` gets the name of its instance.
    pub fn sites(&self, is_whole_program: bool, is_named_alone: impl Fn(&str) -> bool) -> Vec<Site> {
        let mut sites = Vec::new();
        for scope in self.scopes(is_whole_program) {
            let function = scope.function;
            let is_alone = function.is_kernel && is_named_alone(function.mangled);
            let name = &if is_alone { instance_name(function.mangled) } else { function.name.clone() };
            // A larger function is a better guess at where the time goes.
            let weight = (function.instructions().count() as f64).sqrt();
            for &pass in PASSES.iter().filter(|_| weight > 1.0) {
                let mut places = pass.places(&scope);
                places.retain(|place| !place.is_authors);
                let site =
                    |first: &Place<'_>| Site { pass, name: name.clone(), weight, ceiling: first.ceiling };
                sites.extend(places.first().map(site));
                let groups: IndexSet<_> = places.iter().map(|place| place.site_in(name)).collect();
                let (weight, are_several) = (weight / groups.len() as f64, groups.len() > 1);
                let names = groups.into_iter().flatten().filter(|_| are_several);
                sites.extend(names.map(|name| Site { pass, name, weight, ceiling: None }));
            }
        }
        sites
    }

    /// A choice for an instance wins over one for all, and then one for an argument over one for its whole function.
    pub fn rewrite(&self, choices: &[Choice<'_>], is_whole_program: bool) -> Rewritten {
        let (mut edits, mut rewritten) = (Edits::default(), Rewritten::default());
        let mut copying = BTreeMap::<usize, HashMap<&str, Value>>::new();
        for scope in self.scopes(is_whole_program) {
            let name = &scope.function.name;
            let has_instances =
                choices.iter().any(|it| it.site.strip_prefix(name).is_some_and(|it| it.starts_with('@')));
            let instance = has_instances.then(|| instance_name(scope.function.mangled));
            for (order, pass) in PASSES.iter().enumerate() {
                let is_here = |(_, it): &(usize, &Choice<'_>)| {
                    it.pass.name() == pass.name() && it.site.starts_with(name)
                };
                let own: Vec<_> = choices.iter().enumerate().filter(is_here).collect();
                for place in if own.is_empty() { Vec::new() } else { pass.places(&scope) } {
                    let at = |site: &str| own.iter().copied().find(|(_, choice)| choice.site == site);
                    let of = |name: &String| [place.site_in(name).and_then(|site| at(&site)), at(name)];
                    let matching = instance.iter().chain([name]).flat_map(of).flatten();
                    rewritten.found.extend(matching.clone().map(|(number, _)| number));
                    match matching.into_iter().find(|(_, choice)| pass.suits(choice.value, self.arch)) {
                        Some((number, _)) if place.is_authors => _ = rewritten.withheld.insert(number),
                        Some((_, Choice { value, .. })) => {
                            let cap = |most: i64| Some(value.as_i64()?.min(most.max(1)).into());
                            let value = place.ceiling.and_then(cap).unwrap_or_else(|| Value::clone(value));
                            if pass.copies_code() {
                                copying.entry(order).or_default().insert(scope.function.mangled, value);
                            } else {
                                pass.apply(&scope, &place, &value, &mut edits);
                            }
                        }
                        None => {}
                    }
                }
            }
        }
        let text = copying.into_iter().fold(edits.print(self.text), |text, (order, values)| {
            Module::parse(&text).applied(PASSES[order], &values, is_whole_program)
        });
        Rewritten { text, ..rewritten }
    }

    /// Its text with one pass applied to the kernels whose mangled names have `values`.
    fn applied(&self, pass: &dyn Pass, values: &HashMap<&str, Value>, is_whole_program: bool) -> Vec<u8> {
        let mut edits = Edits::default();
        for scope in self.scopes(is_whole_program) {
            if let Some(value) = values.get(scope.function.mangled) {
                pass.places(&scope).iter().for_each(|place| pass.apply(&scope, place, value, &mut edits));
            }
        }
        edits.print(self.text)
    }
}

/// `ptx` with one pass applied to its kernel `k`, if that has a place for it.
#[cfg(test)]
pub(super) fn applied(ptx: &str, pass: &'static dyn Pass, value: impl Into<Value>) -> Option<String> {
    let choice = Choice { pass, site: "k", value: &value.into() };
    let rewritten = Module::parse(ptx.as_bytes()).rewrite(&[choice], true);
    let text = String::from_utf8(rewritten.text).unwrap();
    assert_eq!(text.lines().count(), ptx.lines().count());
    (!rewritten.found.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PTX: &str = r#"
.target sm_90
.extern .shared .align 16 .b8 dynamic[];
.extern .func (.param .b32 r) vprintf (.param .b64 a);
// .entry ghost() { ld.global.f32 %f1, [%rd1]; }
.visible .entry _Z1k4PairPfm(.param .align 8 .b8 pair[16], .param .u64 out, .param .u64 size)
.maxntid 512, 1, 1
{
    ld.param.v2.u64 {%a, %b}, [pair];
    ld.param.u64 %c, [out];
    ld.param.u64 %n, [size];
    cvta.to.global.u64 %ga, %a;
    cvta.to.global.u64 %gc, %c;
    add.s64 %pa, %ga, %n;
$L1:
    @%p1 ld.global.nc.v4.f32 {%f1, %f2, %f3, %f4}, [%pa+16];
    { ld.global.u32 %r1, [ %b + 0 ]; }
    ld.global.cg.u32 %r2, [%b];
    ld.volatile.global.u32 %r3, [%pa];
    ld.global.acquire.gpu.u32 %r3, [%pa];
    ld.relaxed.gpu.global.u32 %r3, [%pa];
    atom.global.add.u32 %r4, [%gc], 1;
    st.release.gpu.global.u32 [%gc], %r1;
    st.global.f32 [%gc], %f1;
    st.shared.f32 [%r9], %f1;
}
.entry loose() { mov.u32 %r1, dynamic; st.shared.u32 [%r1], 0; }
"#;

    type Control = (&'static dyn Pass, &'static str, Value);

    fn control(pass: &str, site: &'static str, value: impl Into<Value>) -> Control {
        (*PASSES.iter().find(|it| it.name() == pass).unwrap(), site, value.into())
    }

    fn rewrite(ptx: &[u8], controls: &[Control]) -> Rewritten {
        let choices =
            Vec::from_iter(controls.iter().map(|(pass, site, value)| Choice { pass: *pass, site, value }));
        Module::parse(ptx).rewrite(&choices, true)
    }

    /// The lines that `controls` change, and how many of the controls found their site.
    fn changes(ptx: &str, controls: &[Control]) -> (Vec<String>, usize) {
        let Rewritten { text, found, .. } = rewrite(ptx.as_bytes(), controls);
        let edited = String::from_utf8(text).unwrap();
        assert_eq!(edited.lines().count(), ptx.lines().count());
        let changed = edited.lines().zip(ptx.lines()).filter(|(new, old)| new != old);
        (changed.map(|(new, _)| new.trim().into()).collect(), found.len())
    }

    #[test]
    fn sites_follow_what_each_kernel_allows() {
        let module = Module::parse(PTX.as_bytes());
        let describe = |site: Site| {
            let ceiling = site.ceiling.map_or(String::new(), |most| format!("<={most}"));
            format!("{}:{}{ceiling}", site.pass.name(), site.name)
        };
        let listed: Vec<_> = module.sites(true, |_| false).into_iter().map(describe).collect();
        let expected = "registers:k<=128 min-blocks:k<=4 smem-spilling:k prefetch:k prefetch:k:arg0 prefetch:k:arg0+8 \
                        load-cache:k load-cache:k:arg0 load-cache:k:arg0+8 store-cache:k registers:loose";
        assert_eq!(listed.join(" "), expected);
        assert!(module.sites(false, |_| false).iter().all(|site| site.pass.name() != "smem-spilling"));
    }

    #[test]
    fn hints_spare_ordered_accesses_and_the_authors_own_hints() {
        let controls = [
            control("prefetch", "k", "256B"),
            control("prefetch", "k:arg0+8", "64B"),
            control("load-cache", "k", "evict_last"),
            control("store-cache", "k:arg1", "cs"),
        ];
        let expected = [
            "@%p1 ld.global.nc.L1::evict_last.L2::256B.v4.f32 {%f1, %f2, %f3, %f4}, [%pa+16];",
            "{ ld.global.L1::evict_last.L2::64B.u32 %r1, [ %b + 0 ]; }",
            "ld.global.cg.L2::64B.u32 %r2, [%b];",
            "st.global.cs.f32 [%gc], %f1;",
        ];
        assert_eq!(changes(PTX, &controls), (expected.map(String::from).into(), 4));
    }

    #[test]
    fn directives_are_added_within_the_launch_bounds() {
        let controls = [
            control("registers", "k", 255),
            control("min-blocks", "k", 3),
            control("smem-spilling", "k", true),
            control("min-blocks", "loose", 3),
        ];
        let expected = r#".maxnreg 128  .minnctapersm 3 { .pragma "enable_smem_spilling";"#;
        assert_eq!(changes(PTX, &controls), (vec![expected.into()], 3));
        for own in [".minnctapersm 2", ".maxnreg 40"] {
            let ptx = PTX.replace("512, 1, 1", &format!("512, 1, 1 {own}"));
            assert_eq!(changes(&ptx, &controls[..2]), (vec![], 2));
            assert_eq!(rewrite(ptx.as_bytes(), &controls).withheld.len(), 2);
        }
    }

    #[test]
    fn a_hint_is_left_out_for_an_architecture_that_lacks_it() {
        assert_eq!(changes(&PTX.replace("sm_90", "sm_75"), &[control("prefetch", "k", "256B")]), (vec![], 1));
    }

    #[test]
    fn each_pass_has_its_own_name_and_accepts_its_own_values() {
        assert_eq!(BTreeSet::from_iter(PASSES.iter().map(|pass| pass.name())).len(), PASSES.len());
        assert!(PASSES.iter().all(|pass| pass.values().iter().all(|value| pass.accepts(value))));
    }

    proptest! {
        #[test]
        fn damaged_ptx_is_edited_only_by_adding_hints(cut in 0..PTX.len(), length in 0..40_usize, junk in prop::collection::vec(any::<u8>(), 0..4)) {
            let text = [&PTX.as_bytes()[..cut], &junk, &PTX.as_bytes()[(cut + length).min(PTX.len())..]].concat();
            let module = Module::parse(&text);
            module.sites(true, |_| false);
            let edited = rewrite(&text, &[control("prefetch", "k", "128B")]).text;
            rewrite(&text, &[control("lookahead", "k", 2)]);
            prop_assert_eq!(&rewrite(&text, &[]).text, &text);
            prop_assert_eq!(String::from_utf8_lossy(&edited).replace(".L2::128B", ""), String::from_utf8_lossy(&text));
        }
    }
}
