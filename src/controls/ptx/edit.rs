//! The sites that a PTX file offers, and the edits that apply controls at them.

use std::collections::HashSet;
use std::ops::Range;

use super::access::{Access, with_hint};
use super::{Function, Module, WARP, largest_block};
use crate::controls::{Control, Setting, Site};
use crate::space::Value;
use crate::text::regex;

/// The most threads on an SM, on the architectures that hold the most.
const THREADS_PER_SM: u64 = 2048;

impl Module<'_> {
    /// `whole_program` says that ptxas compiles this alone, and not for a later link.
    pub fn sites(&self, whole_program: bool) -> Vec<Site> {
        let arch = self.arch();
        let mut sites = Vec::new();
        for function in &self.functions {
            let accesses = self.accesses(function);
            // A larger function is a better guess at where the time goes.
            let weight = (self.code[function.body.clone()].matches(';').count() as f64).sqrt();
            if weight <= 1.0 {
                continue;
            }
            let site = |setting, name: &str, weight| Site { weight, ..Site::new(setting, name, arch) };
            let settings = self.kernel_settings(function, whole_program).into_iter();
            for (setting, ceiling) in settings.filter(|(setting, _)| !self.is_authors(function, *setting)) {
                sites.push(Site { ceiling, ..site(setting, &function.name, weight) });
            }
            for setting in Setting::OF_ACCESSES {
                let open = accesses.iter().filter(|access| access.open_to.contains(&setting));
                let groups: indexmap::IndexSet<Option<String>> = open.map(Access::argument).collect();
                if !groups.is_empty() {
                    sites.push(site(setting, &function.name, weight));
                }
                for argument in groups.iter().flatten().filter(|_| groups.len() > 1) {
                    sites.push(site(
                        setting,
                        &format!("{}:{argument}", function.name),
                        weight / groups.len() as f64,
                    ));
                }
            }
        }
        sites
    }

    /// Whether the kernel has a register cap or a count of blocks of its own, which `setting` would defeat.
    fn is_authors(&self, function: &Function, setting: Setting) -> bool {
        matches!(setting, Setting::Registers | Setting::MinBlocks)
            && regex!(r"\.(?:maxnreg|minnctapersm)\b").is_match(&self.code[function.directives.clone()])
    }

    /// A warning for each control that [`apply`](Self::apply) leaves out for that reason.
    pub fn withheld(&self, controls: &[Control]) -> Vec<String> {
        let is_withheld = |control: &&Control| {
            control.site().is_some_and(|(setting, site, _)| {
                self.functions
                    .iter()
                    .any(|function| function.name == site && self.is_authors(function, setting))
            })
        };
        let why = "since the kernel has a register cap or a count of blocks of its own";
        controls
            .iter()
            .filter(is_withheld)
            .map(|control| format!("{} is not applied, {why}", control.name()))
            .collect()
    }

    /// What can be set on a kernel, each with the largest value that its launch bounds allow.
    fn kernel_settings(&self, function: &Function, whole_program: bool) -> Vec<(Setting, Option<i64>)> {
        let body = &self.code[function.body.clone()];
        // A kernel that moves registers between its warps hangs if it starts with another number.
        if !function.is_kernel || body.contains("setmaxnreg") {
            return Vec::new();
        }
        let bound = self.bound(function).map(|threads| threads.saturating_add(WARP - 1) / WARP * WARP);
        let most_registers =
            bound.and_then(|threads| (16..=255).rfind(|&registers| largest_block(registers) >= threads));
        let mut settings = vec![(Setting::Registers, most_registers.map(u64::cast_signed))];
        settings.extend(
            bound.map(|threads| (Setting::MinBlocks, Some((THREADS_PER_SM / threads).cast_signed()))),
        );

        // ptxas sizes the spill area without knowing of dynamic shared memory.
        let mut dynamic = regex!(r"\.extern\s+\.shared[^;\[]*?([\w$]+)\s*\[").captures_iter(&self.code);
        let may_use_dynamic = dynamic.any(|found| body.contains(&found[1]) || body.contains("call"));
        settings.extend((whole_program && !may_use_dynamic).then_some((Setting::SmemSpilling, None)));
        settings
    }

    /// The text with `controls` applied, on the same lines. The name of each control whose site is
    /// here goes into `found`, also where this architecture lacks the hint and nothing is changed.
    pub fn apply(&self, controls: &[Control], whole_program: bool, found: &mut HashSet<String>) -> Vec<u8> {
        let arch = self.arch();
        let mut lookup = |setting: Setting, site: &str| {
            let control = controls.iter().find(|control| {
                control.site().is_some_and(|(its, name, _)| its == setting && name == site)
            })?;
            found.insert(control.name());
            Some(control.value()).filter(|value| setting.suits(value, arch))
        };
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        let is_named = |function: &&Function| {
            controls.iter().filter_map(Control::site).any(|(_, site, _)| site.starts_with(&function.name))
        };
        for function in self.functions.iter().filter(is_named) {
            for (setting, ceiling) in self.kernel_settings(function, whole_program) {
                let within_bounds = |value: Value| {
                    value
                        .as_i64()
                        .zip(ceiling)
                        .map_or(value, |(number, ceiling)| number.min(ceiling.max(1)).into())
                };
                edits.extend(
                    lookup(setting, &function.name)
                        .filter(|_| !self.is_authors(function, setting))
                        .map(|value| self.kernel_edit(function, setting, &within_bounds(value))),
                );
            }
            let (accesses, mut ahead) = (self.accesses(function), Vec::new());
            for access in &accesses {
                let mut opcode = self.code[access.opcode.clone()].to_owned();
                for &setting in &access.open_to {
                    let for_argument = access
                        .argument()
                        .and_then(|argument| lookup(setting, &format!("{}:{argument}", function.name)));
                    match for_argument.or(lookup(setting, &function.name)) {
                        Some(distance) if setting == Setting::Lookahead => ahead.push((access, distance)),
                        Some(hint) => opcode = with_hint(&opcode, setting, &hint),
                        None => {}
                    }
                }
                edits.push((access.opcode.clone(), opcode));
            }
            edits.extend(
                self.lookaheads(function, &ahead).into_iter().map(|(place, text)| (place..place, text)),
            );
        }

        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut edited, mut copied) = (Vec::with_capacity(self.text.len()), 0);
        for (range, text) in edits {
            edited.extend_from_slice(&self.text[copied..range.start]);
            edited.extend_from_slice(text.as_bytes());
            copied = range.end;
        }
        edited.extend_from_slice(&self.text[copied..]);
        edited
    }

    fn kernel_edit(&self, function: &Function, setting: Setting, value: &Value) -> (Range<usize>, String) {
        let (place, text) = match setting {
            Setting::Registers => (function.directives.end, format!(" .maxnreg {value} ")),
            Setting::MinBlocks => (function.directives.end, format!(" .minnctapersm {value} ")),
            _ => (function.body.start, r#" .pragma "enable_smem_spilling";"#.into()),
        };
        (place..place, text)
    }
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

    fn control(setting: Setting, site: &str, value: impl Into<Value>) -> Control {
        Control::Site { setting, site: site.into(), unit: None, value: value.into() }
    }

    /// The lines that `controls` change, and how many of the controls found their site.
    fn changes(ptx: &str, controls: &[Control]) -> (Vec<String>, usize) {
        let mut found = HashSet::new();
        let edited =
            String::from_utf8(Module::parse(ptx.as_bytes()).apply(controls, true, &mut found)).unwrap();
        assert_eq!(edited.lines().count(), ptx.lines().count());
        (
            edited
                .lines()
                .zip(ptx.lines())
                .filter(|(new, old)| new != old)
                .map(|(new, _)| new.trim().into())
                .collect(),
            found.len(),
        )
    }

    #[test]
    fn sites_follow_what_each_kernel_allows() {
        let sites = Module::parse(PTX.as_bytes()).sites(true);
        let listed: Vec<_> = sites
            .iter()
            .map(|site| {
                format!(
                    "{}:{}{}",
                    site.setting,
                    site.name,
                    site.ceiling.map_or(String::new(), |most| format!("<={most}"))
                )
            })
            .collect();
        let expected = "registers:k<=128 min-blocks:k<=4 smem-spilling:k prefetch:k prefetch:k:arg0 prefetch:k:arg0+8 \
                        load-cache:k load-cache:k:arg0 load-cache:k:arg0+8 store-cache:k registers:loose";
        assert_eq!(listed.join(" "), expected);
        assert!(
            Module::parse(PTX.as_bytes())
                .sites(false)
                .iter()
                .all(|site| site.setting != Setting::SmemSpilling)
        );
    }

    #[test]
    fn hints_spare_ordered_accesses_and_the_authors_own_hints() {
        let controls = [
            control(Setting::Prefetch, "k", "256B"),
            control(Setting::Prefetch, "k:arg0+8", "64B"),
            control(Setting::LoadCache, "k", "evict_last"),
            control(Setting::StoreCache, "k:arg1", "cs"),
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
            control(Setting::Registers, "k", 255),
            control(Setting::MinBlocks, "k", 3),
            control(Setting::SmemSpilling, "k", true),
            control(Setting::MinBlocks, "loose", 3),
        ];
        assert_eq!(
            changes(PTX, &controls),
            (vec![r#".maxnreg 128  .minnctapersm 3 { .pragma "enable_smem_spilling";"#.into()], 3)
        );
        for own in [".minnctapersm 2", ".maxnreg 40"] {
            let ptx = PTX.replace("512, 1, 1", &format!("512, 1, 1 {own}"));
            assert_eq!(changes(&ptx, &controls[..2]), (vec![], 2));
            assert_eq!(Module::parse(ptx.as_bytes()).withheld(&controls).len(), 2);
        }
    }

    #[test]
    fn a_hint_is_left_out_for_an_architecture_that_lacks_it() {
        assert_eq!(
            changes(&PTX.replace("sm_90", "sm_75"), &[control(Setting::Prefetch, "k", "256B")]),
            (vec![], 1)
        );
    }

    proptest! {
        #[test]
        fn damaged_ptx_is_edited_only_by_adding_hints(cut in 0..PTX.len(), length in 0..40_usize, junk in prop::collection::vec(any::<u8>(), 0..4)) {
            let text = [&PTX.as_bytes()[..cut], &junk, &PTX.as_bytes()[(cut + length).min(PTX.len())..]].concat();
            let module = Module::parse(&text);
            module.sites(true);
            let edited = module.apply(&[control(Setting::Prefetch, "k", "128B")], true, &mut HashSet::new());
            Module::parse(&text).apply(&[control(Setting::Lookahead, "k", 2)], true, &mut HashSet::new());
            prop_assert_eq!(String::from_utf8_lossy(&edited).replace(".L2::128B", ""), String::from_utf8_lossy(&text));
        }
    }
}
