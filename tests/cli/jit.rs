//! Loading kernels at run time. The library reads the environment, so each test runs again in a sandbox.

use std::fs;

use serde_json::json;
use warptune::{Blob, ErrorKind, Jit};

use crate::specialize::{bodies, facts};
use crate::support::{Sandbox, blob, site};

const SOURCE: &str = "\u{feff}#include \"scale.h\"\r
namespace image {
template <class T> __global__ void blur(T* out, int n) {
    for (int i = 0; i < n; ++i) out[i] = out[i + 1] * kScale;
}
}
__global__ void plain(int* out, int n) {
    for (int i = 0; i < n; ++i) out[i] = out[i + 1] * N;
}
";

/// Runs the calling test again with NVRTC and with nvcc. Only there is it true.
fn is_inside() -> bool {
    if std::env::var_os("INSIDE").is_some() {
        fs::create_dir_all("inc").unwrap();
        fs::write("k.cu", SOURCE).unwrap();
        fs::write("inc/scale.h", "#pragma once\n#include <cuda_fp16.h>\nconstexpr int kScale = 3;\n")
            .unwrap();
        return true;
    }
    for nvrtc in ["", "none"] {
        let mut sandbox = Sandbox::new();
        sandbox.set("INSIDE", "1");
        sandbox.set("WARPTUNE_NVRTC", nvrtc);
        let name = std::thread::current().name().unwrap().to_owned();
        sandbox.run(std::env::current_exe().unwrap(), &format!("--exact {name}")).ok().prints("1 passed");
    }
    false
}

fn jit() -> Jit {
    Jit::new("k.cu").include("inc").define("N", 7).arch("90".parse().unwrap())
}

#[test]
fn an_unchanged_kernel_is_cached_and_any_change_is_noticed() {
    if !is_inside() {
        return;
    }
    let mut jit = jit().instantiate("image::blur<float>");
    let first = jit.reload().unwrap().unwrap();
    assert!(first.bytes().starts_with(b"\x7fELF") && !first.was_cached() && jit.reload().is_none());
    assert_eq!(
        [first.kernel("plain").unwrap(), first.kernel("blur").unwrap()],
        ["_Z5plainPii", "_ZN5image4blurIfEEvPT_i"]
    );
    let again = jit.compile().unwrap();
    assert!(again.was_cached() && again.bytes() == first.bytes());
    assert!(!jit.clone().define("N", 8).reload().unwrap().unwrap().was_cached());
    assert!(first.kernel("blur<double>").is_err());

    for (header, scale) in [("inc/scale.h", 5), ("scale.h", 6)] {
        fs::write(header, format!("constexpr int kScale = {scale};")).unwrap();
        let changed = jit.reload().unwrap().unwrap();
        assert!(!changed.was_cached() && changed.bytes() != first.bytes());
    }
    let both = jit.instantiate("image::blur<double>").compile().unwrap();
    assert!(both.kernel("blur").unwrap_err().to_string().contains("image::blur<double>"));
    assert_eq!(both.kernel("blur<double>").unwrap(), "_ZN5image4blurIdEEvPT_i");

    fs::write(
        "k.cu",
        "#define HEADER \"scale.h\"\n#include HEADER\n__global__ void k(int* out) { *out = kScale; }",
    )
    .unwrap();
    let mut jit = self::jit();
    let before = jit.reload().unwrap().unwrap();
    assert!(!jit.compile().unwrap().was_cached() && jit.reload().is_none());
    fs::write("scale.h", "constexpr int kScale = 9;").unwrap();
    assert_ne!(jit.reload().unwrap().unwrap().bytes(), before.bytes());
}

#[test]
fn both_compilers_see_a_source_alike() {
    if !is_inside() {
        return;
    }
    let source = "#include <cstdint>
        template <class T> struct Kind { static constexpr int value = 111; };
        template <> struct Kind<long> { static constexpr int value = 222; };
        template <unsigned kSize> __global__ void k(int* out) {
        #if UINTPTR_MAX > 0xffffffff
            *out = Kind<int64_t>::value * 1000 + V + kSize;
        #endif
        }";
    fs::write("k.cu", source).unwrap();
    let jit = jit().instantiate("k<1>").instantiate("k<2>").ptx();
    for jit in [jit.clone().define("V", 70), jit.options(["-Xcompiler=-DV=70"])] {
        let module = jit.compile().unwrap();
        assert!(module.ptx().unwrap().contains("222071"));
        assert_eq!(module.kernel("k<2>").unwrap(), "_Z1kILj2EEvPi");
    }
}

#[test]
fn errors_are_values_with_a_file_a_line_and_a_text() {
    if !is_inside() {
        return;
    }
    fs::write("inc/scale.h", "\n\nconstexpr int kScale = missing;\n").unwrap();
    let mut jit = jit();
    let error = jit.reload().unwrap().unwrap_err();
    let first = &error.diagnostics()[0];
    assert!(
        first.file().ends_with("inc/scale.h") && first.is_error() && first.text().contains("missing"),
        "{error}"
    );
    assert_eq!((first.line(), error.kind()), (Some(3), ErrorKind::Input));
    assert!(jit.reload().is_none());

    fs::write(
        "inc/scale.h",
        "#include <vector>\nconstexpr int kScale = 1;\n__device__ void f() { int idle; }",
    )
    .unwrap();
    let module = jit.reload().unwrap().unwrap();
    assert!(
        module.warnings().iter().any(|warning| warning.line() == Some(3) && warning.text().contains("idle"))
    );

    assert!(Jit::new("k.cu").compile().unwrap_err().to_string().contains("there is no GPU"));
    assert!(Jit::new("gone.cu").reload().unwrap().unwrap_err().to_string().contains("cannot read gone.cu"));
    assert!(jit.arch("50".parse().unwrap()).compile().is_err());
}

#[test]
fn a_blob_applies_to_a_cubin_and_to_ptx() {
    if !is_inside() {
        return;
    }
    let controls = [
        json!({"kind": "macro", "name": "N", "value": 12345}),
        json!({"kind": "option", "name": "opt-level", "value": 1}),
        site("unroll", "k.cu:plain:for(int i=0;i<n;++i)", "k.cu", 7),
        site("registers", "plain", "k.cu", 24),
        site("registers", "gone", "k.cu", 24),
    ];
    let with = |count: usize| jit().blob(Blob::from_bytes(&blob(&controls[..count])).unwrap());
    let mut cubins: Vec<Vec<u8>> =
        (0..5).map(|count| with(count).compile().unwrap().bytes().into()).collect();
    cubins.dedup();
    assert_eq!(cubins.len(), 5);

    let module = with(5).ptx().compile().unwrap();
    let ptx = module.ptx().unwrap();
    assert!(
        ptx.contains(".maxnreg 24") && ptx.matches("12345").count() >= 7 && module.bytes().ends_with(&[0]),
        "{ptx}"
    );
    let warnings: Vec<&str> =
        module.warnings().iter().map(|warning| warning.text().split(' ').next().unwrap()).collect();
    assert_eq!(warnings, ["option:opt-level", "registers:gone"]);
}

#[test]
fn facts_reach_the_front_end_of_both_compilers() {
    if !is_inside() {
        return;
    }
    let blob = Blob::from_bytes(&blob(&facts("plain", "_Z5plainPii", &["arg1: b32 == 9"]))).unwrap();
    let module = jit().blob(blob).ptx().compile().unwrap();
    let [_, second] = bodies(module.ptx().unwrap(), "_Z5plainPii");
    assert_eq!([second.matches("st.global").count(), second.matches("bra").count()], [9, 0]);
}

#[test]
fn a_blob_s_parameters_do_not_clash_with_the_source_s_names() {
    if !is_inside() {
        return;
    }
    fs::write("scan.cu", crate::jobs::CLASHING.replace('\n', "\r")).unwrap();
    let macros = [("N", 8), ("block_size", 32), ("MODE", 2), ("ITEMS", 5)];
    fs::write(
        "best.bin",
        blob(&macros.map(|(name, value)| json!({"kind": "macro", "name": name, "value": value}))),
    )
    .unwrap();
    let jit = Jit::new("scan.cu").arch("90".parse().unwrap()).blob(Blob::read("best.bin").unwrap());
    let module = jit.instantiate("scan<float, N>").ptx().compile().unwrap();
    assert_eq!(module.kernel("scan<float, N>").unwrap(), "_Z4scanIfLi8EEvPT_PKf");
    assert!(module.ptx().unwrap().contains(&format!("0f{:08X}", 8005_f32.to_bits())));

    fs::write("inc/scale.h", b"\xff\xfei\0n\0t\0").unwrap();
    assert!(self::jit().compile().unwrap_err().to_string().contains("scale.h seems to be saved as UTF-16"));
}
