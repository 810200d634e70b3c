//! Names for kernels that are the same in every build.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::error::{Error, Result};
use crate::text::{excerpt, list, regex};

/// The one of these mangled names that a user means by `wanted`. If that `is_instantiated`, one of them is it, however
/// its template arguments are spelt.
pub(crate) fn find_kernel<'a>(
    kernels: impl IntoIterator<Item = &'a str>,
    wanted: &str,
    is_instantiated: bool,
) -> Result<&'a str> {
    let mut kernels: Vec<&str> = kernels.into_iter().collect();
    kernels.sort_unstable();
    let full = |mangled: &str| demangle(mangled).unwrap_or(mangled.into());
    // A number may come with its type, before it or after.
    let number = regex!(r"(?:\([\w: ]+\))?\b([0-9]+)[uUlL]*\b");
    let plain = |name: &str| number.replace_all(name.trim_start_matches("::"), "$1").replace(' ', "");
    let ends_with =
        |name: &str, end: &str| format!("::{}", plain(name)).ends_with(&format!("::{}", plain(end)));
    let bare = if is_instantiated { wanted.split('<').next().unwrap_or(wanted) } else { wanted };
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &|mangled| mangled == wanted,
        &|mangled| plain(&full(mangled)) == plain(wanted),
        &|mangled| ends_with(&full(mangled), wanted),
        &|mangled| ends_with(&kernel_name(mangled), bare),
    ];
    let passing =
        |test: &&dyn Fn(&str) -> bool| kernels.iter().copied().filter(|name| test(name)).collect::<Vec<_>>();
    let wanted = excerpt(wanted);
    match tests.iter().map(passing).find(|found| !found.is_empty()).as_deref() {
        Some([one]) => Ok(one),
        Some(several) => Err(Error::input(format!("{wanted} could be any of {} kernels", several.len()))
            .note(format!(
                "name one: {}",
                list(several.iter().map(|name| format!("{} ({name})", full(name))))
            ))),
        None if kernels.is_empty() => {
            Err(Error::input(format!("there is no kernel {wanted}, nor any other"))
                .note("a template needs its arguments, as in name<float>"))
        }
        None => Err(Error::input(format!("there is no kernel {wanted}"))
            .note(format!("there are: {}", excerpt(&list(kernels.iter().map(|name| full(name))))))),
    }
}

fn demangle(mangled: &str) -> Option<String> {
    let symbol = Symbol::new(mangled).ok().filter(|_| mangled.starts_with("_Z"))?;
    symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
}

/// With -rdc, a static function is prefixed with an id of its file, and that with its length.
fn unprefixed(mangled: &str) -> &str {
    let rest = regex!(r"^__nv_static_([0-9]+)_").captures(mangled).and_then(|found| {
        mangled.get(found[0].len().checked_add(found[1].parse().ok()?)?..)?.strip_prefix('_')
    });
    rest.unwrap_or(mangled)
}

pub(crate) fn is_template(mangled: &str) -> bool {
    demangle(unprefixed(mangled)).is_some_and(|name| name.contains('<'))
}

/// The name of one instance of a template, or of one overload: that in the source, and a hash of the mangled one without
/// what the compiler derives from paths and architectures. Blobs hold it, so it never changes.
pub(crate) fn instance_name(mangled: &str) -> String {
    format!("{}@{:.8}", kernel_name(mangled), blake3::hash(without_derived(mangled).as_bytes()).to_hex())
}

fn without_derived(mangled: &str) -> String {
    let generated = regex!(r"^(?:_GLOBAL__N_|_INTERNAL_|(?:CUB|THRUST|_V)_[0-9])");
    let (mut rest, mut kept) = (unprefixed(mangled), String::new());
    // A number, a reference to an earlier part, the length of a name, or any other character.
    while let Some(found) = regex!(r"(?s)^(?:L[a-z]n?[0-9]+E|[ST][0-9]*_|([0-9]+)|.)").captures(rest) {
        let (start, length) = (found[0].len(), found.get(1).and_then(|digits| digits.as_str().parse().ok()));
        let name = length.and_then(|length: usize| rest[start..].get(..length)).unwrap_or("");
        let (part, later) = rest.split_at(start + name.len());
        if !generated.is_match(name) {
            kept += part;
        }
        rest = later;
    }
    kept
}

/// A symbol as it is, unless the compiler has derived a part of it from the path of its source.
pub(crate) fn portable_name(symbol: &str) -> Cow<'_, str> {
    let is_derived = ["_GLOBAL__N_", "_INTERNAL_", "__nv_static_"].iter().any(|part| symbol.contains(part));
    if is_derived { without_derived(symbol.trim_start_matches('$')).into() } else { symbol.into() }
}

/// A function's name in the source. It has no template arguments or parameter types, which change
/// with tuned macros, and none of the scopes that the compiler derives from paths and architectures.
pub(crate) fn kernel_name(mangled: &str) -> String {
    let mangled = unprefixed(mangled);
    let Some(demangled) = demangle(mangled) else { return mangled.into() };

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
    fn an_instance_has_one_name_wherever_it_is_built() {
        let named =
            |scope: &str, size| instance_name(&format!("_ZN4fp16{}{scope}1kILi{size}EEEvPf", scope.len()));
        assert_eq!(named("_GLOBAL__N__c2de202b_4_a_cu_c", 4), named("_GLOBAL__N__00112233_6_app_cu_main", 4));
        assert_ne!(named("_GLOBAL__N__c2de202b_4_a_cu_c", 4), named("_GLOBAL__N__c2de202b_4_a_cu_c", 8));
        assert_eq!(
            instance_name("_Z1kILi4EEvPf"),
            format!("k@{:.8}", blake3::hash(b"_Z1kILi4EEvPf").to_hex())
        );
    }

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
