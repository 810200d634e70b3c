//! Facts about a launch, written into a kernel's source so that the front end can unroll and simplify by them.

use super::arguments::{Definition, definitions, without_comments};
use crate::ptx::{AXES, Claim, Edits, Fact, Specialization, Subject};
use crate::text::regex;

/// `source` with the facts at the start of each kernel that has the name of one of `kernels`, and as many parameters.
/// That may be more kernels than are meant, so only the code of those that are meant may be used. No line moves.
pub(crate) fn with_assumptions(source: &[u8], kernels: &[Specialization]) -> Vec<u8> {
    let names = Vec::from_iter(kernels.iter().map(Specialization::bare_name));
    if !names.iter().any(|name| memchr::memmem::find(source, name.as_bytes()).is_some()) {
        return source.into();
    }
    let (code, mut edits) = (without_comments(source), Edits::default());
    for (kernel, name) in kernels.iter().zip(&names) {
        // With a pack or a directive in the list, a parameter's place there may not be its place in the PTX.
        let is_it = |it: &Definition<'_>| {
            regex!(r"\b__global__\b|\(\(\s*global\s*\)\)").is_match(it.specifiers)
                && it.names.len() == kernel.parameters
                && !regex!(r"\.\.\.|#").is_match(it.list)
        };
        for Definition { names, body, .. } in definitions(&code, name).filter(is_it) {
            let statements = kernel
                .facts
                .iter()
                .filter_map(|fact| statement(fact, &names, kernel.floats.contains(&fact.subject)));
            edits.after(body, statements.collect());
        }
    }
    edits.print(source)
}

/// It compiles whatever the parameter's type is, as it has to in a template.
fn statement(&Fact { subject, claim }: &Fact, names: &[String], is_float: bool) -> Option<String> {
    let (position, offset) = match (subject, claim) {
        (Subject::Argument(position, offset), _) => (position, offset),
        (Subject::Block(axis), Claim::Equals { value, .. }) => {
            return Some(dimension("blockDim", "threadIdx", AXES[axis], value));
        }
        (Subject::Grid(axis), Claim::Equals { value, .. }) => {
            return Some(dimension("gridDim", "blockIdx", AXES[axis], value));
        }
        _ => return None,
    };
    let name = names.get(position).filter(|name| !name.is_empty())?;
    let (bytes, (mask, value)) = (claim.bits() / 8, claim.mask_and_value());
    let kind = ["char", "short", "int", "long long"][bytes.ilog2() as usize];
    // The front end makes no constant of a float whose bits it assumes, so that is given the value which it has already.
    let effect = if is_float && claim.is_exact() {
        format!(
            "warptune_value = {value:#x}u; memcpy((char*)warptune_at + {offset}, &warptune_value, {bytes});"
        )
    } else {
        format!(
            "memcpy(&warptune_value, (const char*)warptune_at + {offset}, {bytes}); \
             __builtin_assume((warptune_value & {mask:#x}u) == {value:#x}u);"
        )
    };
    Some(format!(
        " {{ decltype({name})* warptune_at = &{name}; if (sizeof *warptune_at >= {offset} + {bytes}) {{ \
         unsigned {kind} warptune_value; {effect} }} }}"
    ))
}

fn dimension(size: &str, index: &str, axis: &str, value: i64) -> String {
    format!(" __builtin_assume(::{size}.{axis} == {value}u); __builtin_assume(::{index}.{axis} < {value}u);")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_whose_parameters_are_certain_gets_the_facts() {
        let facts = vec![Fact::try_from("arg1: b32 == 7".to_owned()).unwrap()];
        let kernels =
            [Specialization { mangled: "_ZN3img1kEPfi".into(), parameters: 2, facts, floats: Vec::new() }];
        let assumed = |source: &str| {
            let edited = String::from_utf8(with_assumptions(source.as_bytes(), &kernels)).unwrap();
            assert_eq!(edited.lines().count(), source.lines().count());
            Vec::from_iter(regex!(r"= &(\w+);").captures_iter(&edited).map(|found| found[1].to_owned()))
        };
        for source in [
            "__global__ void k(float* p, int n) {}",
            "template <class T> __global__ void __launch_bounds__(64) k(Pair<T, T> p /* a, b */, const T n = 1) noexcept\n{}",
            "template <> __attribute__((global)) void k<float, A<2>>(float*,\n# 9 \"a.cu\" 3\nint n) { puts(\"k(int a, int b) {\"); }",
            "void k(float* p, int host) { k<<<1, 1>>>(p, host); } __global__ void k(float* p, int n) {}",
        ] {
            assert_eq!(assumed(source), ["n"], "{source}");
        }
        for source in [
            "__global__ void k(float* p, int n); void f() {}",
            "__global__ void kk(float* p, int n) {} __global__ void k(int n) {} __global__ void k(float* p, int) {}",
            "template <class... T> __global__ void k(T... p, int n) {}",
            "__global__ void k(\n#if A\nfloat* p,\n#endif\nint n) {}",
        ] {
            assert_eq!(assumed(source), [""; 0], "{source}");
        }
    }
}
