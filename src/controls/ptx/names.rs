//! Names for kernels that are the same in every build.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::text::regex;

/// A function's name in the source. It has no template arguments or parameter types, which change
/// with tuned macros, and none of the scopes that the compiler derives from paths and architectures.
pub(crate) fn kernel_name(mangled: &str) -> String {
    // With -rdc, a static function is prefixed with an id of its file, and that with its length.
    let unprefixed = regex!(r"^__nv_static_([0-9]+)_").captures(mangled).and_then(|found| {
        mangled.get(found[0].len().checked_add(found[1].parse().ok()?)?..)?.strip_prefix('_')
    });
    let mangled = unprefixed.unwrap_or(mangled);
    let demangle = || {
        Symbol::new(mangled)
            .ok()?
            .demangle_with_options(&DemangleOptions::new().no_params().no_return_type())
            .ok()
    };
    let Some(demangled) = mangled.starts_with("_Z").then(demangle).flatten() else { return mangled.into() };

    let mut depth = 0_usize;
    let outside_brackets = |character: &char| {
        let before = depth;
        depth = (depth + usize::from(*character == '<')).saturating_sub(usize::from(*character == '>'));
        before == 0 && depth == 0
    };
    let plain: String = demangled.chars().filter(outside_brackets).collect();
    let generated = regex!(r"^(?:\(anonymous namespace\)$|_GLOBAL__N_|_INTERNAL_|(?:CUB|THRUST|_V)_[0-9]+)");
    plain.split("::").filter(|scope| !generated.is_match(scope)).collect::<Vec<_>>().join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_changes_between_builds() {
        for (mangled, name) in [
            ("add_kernel", "add_kernel"),
            ("f", "f"),
            ("_Z14filter_columnsPKiPi", "filter_columns"),
            ("_ZN3img4blurILi256EfEEvPT0_", "img::blur"),
            ("_ZN29_GLOBAL__N__c2de202b_4_a_cu_c1kEPKfPfi", "k"),
            ("__nv_static_18__c2de202b_4_a_cu_c__Z1kPi", "k"),
            ("_ZN3cub17CUB_300001_SM_9006detail11EmptyKernelIvEEvv", "cub::detail::EmptyKernel"),
        ] {
            assert_eq!(kernel_name(mangled), name);
        }
    }
}
