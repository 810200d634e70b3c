//! Each way to build with a blob gives the device code that was timed.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::deep::{HEADER, LOOP};
use crate::support::{Sandbox, TOOLKIT, TUNE, blob, site, toolkits};

/// Leaves a copy of itself, named by its macro N, each time that it is run.
pub const APP: &str = r#"#include <cassert>
#include <cstdio>
#include <filesystem>
#include "sum.h"
#ifndef N
#define N 0
#endif
#ifndef REAL
#define REAL float
#endif
namespace {
__global__ void __launch_bounds__(256) k(const REAL* in, const int* scales, REAL* out, int n) {
    for (int row = 0; row < n; ++row) out[row] = sum(in + row, n) * scales[row];
    assert(n > 0);
}
}
int main(int argc, char** argv) {
    if (argc > 5) k<<<1, 1>>>(nullptr, nullptr, nullptr, 1);
    std::filesystem::copy_file("/proc/self/exe", "timed" + std::to_string(N), std::filesystem::copy_options::overwrite_existing);
    printf("Time = 1.000 ms\nTest passed\n");
}
"#;

fn portable_controls() -> Vec<Value> {
    vec![
        json!({"kind": "macro", "name": "N", "value": 1}),
        json!({"kind": "macro", "name": "REAL", "value": "unsigned int"}),
        json!({"kind": "option", "name": "def-store-cache", "value": "cs"}),
        site("unroll", LOOP, "app.cu", 8),
        site("unroll", "app.cu:k:for(int row=0;row<n;++row)", "app.cu", 2),
    ]
}

pub fn all_controls() -> Vec<Value> {
    [
        portable_controls(),
        vec![
            site("prefetch", "k:arg0", "app.cu", "256B"),
            site("load-cache", "k:arg1", "app.cu", "cg"),
            site("min-blocks", "k", "app.cu", 8),
        ],
    ]
    .concat()
}

/// Writes the program and the blob, and returns the machine code that the tuner times for them.
pub fn timed_code(sandbox: &Sandbox, controls: &[Value]) -> Vec<String> {
    sandbox
        .write("app.cu", APP)
        .write("my inc/sum.h", HEADER.replace('\n', "\r\n"))
        .write("b.bin", blob(controls));
    sandbox
        .tune(
            "app.cu -I 'my inc' --arch 90 --objective time --runs 1 --benchmark-only --apply-controls b.bin",
        )
        .ok();
    assert_ne!(sandbox.machine_code("timed0"), sandbox.machine_code("timed1"));
    sandbox.machine_code("timed1")
}

#[test]
fn tune_nvcc_gives_the_timed_code_however_it_is_called() {
    let mut sandbox = Sandbox::new();
    let timed = timed_code(&sandbox, &all_controls());
    let compile = "-O3 -std=c++17 -arch=sm_90 '-Imy inc' app.cu";
    let check = |sandbox: &Sandbox, program: &str, start: &str, end: &str| {
        sandbox.run(sandbox.path(program), &format!("{start} {compile} {end} -o out")).ok();
        assert_eq!(sandbox.machine_code("out"), timed, "{program} {start} {end}");
        std::fs::remove_file(sandbox.path("out")).unwrap();
    };
    check(&sandbox, TUNE, "nvcc --apply-controls b.bin", "");
    check(&sandbox, TUNE, "nvcc -Xptxas=--apply-controls=b.bin", "-cubin");
    sandbox
        .write("all.rsp", format!("--apply-controls b.bin {}", compile.replace('\'', "\"")))
        .tune("nvcc --options-file all.rsp -cubin")
        .ok();
    assert_eq!(sandbox.machine_code("app.cubin"), timed);
    symlink(TUNE, sandbox.path("nvcc")).unwrap();
    check(&sandbox, "nvcc", "--apply-controls=b.bin", "-c --threads 2");
    sandbox.set("TUNE_CONTROLS", sandbox.path("b.bin"));
    check(&sandbox, TUNE, &format!("{:?}", TOOLKIT.path()), "-cubin");
    sandbox.set("NVCC_APPEND_FLAGS", "-DREAL=double -Xptxas=-dscm=cs");
    check(&sandbox, TUNE, &format!("nvcc {:?}", TOOLKIT.path()), "-cubin");
}

#[test]
fn tune_ptxas_applies_what_is_left_once_there_is_ptx() {
    let sandbox = Sandbox::new();
    let timed = timed_code(&sandbox, &all_controls());
    sandbox
        .write("front.bin", blob(&portable_controls()))
        .tune("nvcc --apply-controls front.bin -std=c++17 -arch=sm_90 '-Imy inc' -ptx app.cu")
        .ok();
    let ptx = sandbox.read("app.ptx");
    symlink(TUNE, sandbox.path("ptxas")).unwrap();
    sandbox
        .run(sandbox.path("ptxas"), "--apply-controls b.bin -v --gpu-name=sm_90 app.ptx -o out")
        .ok()
        .says("Used")
        .says("ptxas cannot apply N, REAL, unroll:");
    assert_eq!((sandbox.machine_code("out"), sandbox.read("app.ptx")), (timed, ptx));
    sandbox.write("gone.bin", blob(&[site("registers", "gone", "app.cu", 32)]));
    sandbox.tune("ptxas --apply-controls gone.bin -arch=sm_90 app.ptx").refuses("registers:gone");
    assert_eq!(
        sandbox.tune("ptxas --version").ok().stdout,
        sandbox.run(TOOLKIT.path().with_file_name("ptxas"), "--version").stdout
    );
}

#[test]
fn diagnostics_status_and_dependency_files_stay_nvccs_own_but_for_the_blob() {
    // ptxas names a temporary file, and a line of it that unrolling moves.
    let ptx_line = regex::Regex::new(r"ptxas .*, line \d+").unwrap();
    let blob_line = regex::Regex::new(r" \\\n    /.*/b\.bin|\n/.*/b\.bin:\n").unwrap();
    for toolkit in toolkits() {
        let mut sandbox = Sandbox::new();
        sandbox.set("CUDACXX", toolkit.path());
        let source = "#include \"sum.h\"\n__global__ void k(float* p, int n) { *p = sum(p, n); }\n";
        sandbox
            .write("app.cu", source)
            .write("obj/keep", "")
            .write("b.bin", blob(&[site("unroll", LOOP, "app.cu", 8)]));
        for (fault, line) in [
            ("\nint unused;", "-c app.cu -MD -MF app.d -o obj/app.o"),
            ("\nint unused;", "-dc app.cu -MMD -MP -MT target -MF app.d"),
            ("\n#ifdef __CUDA_ARCH__\nundeclared();\n#endif", "-c app.cu"),
            ("\nasm(\"bad;\");", "-cubin app.cu"),
            ("", "-M app.cu -MF app.d"),
            ("", "-c app.cu -MD -odir obj -MF app.d"),
            ("", "-lib app.cu -o libapp.a"),
        ] {
            sandbox.write("my inc/sum.h", HEADER.replace("    return s;", &format!("{fault}\nreturn s;")));
            let outcome = |program, start: &str| {
                sandbox.write("app.d", "").write("obj/app.d", "");
                let run = sandbox.run(program, &format!("{start} -arch=sm_90 '-Imy inc' {line}"));
                let stderr = ptx_line.replace_all(&run.stderr, "").into_owned();
                let rules = ["app.d", "obj/app.d"]
                    .map(|file| blob_line.replace_all(&sandbox.read(file), "").into_owned());
                (run.status, run.stdout, stderr, rules)
            };
            assert_eq!(
                outcome(std::path::Path::new(TUNE), "nvcc --apply-controls b.bin"),
                outcome(toolkit.path(), ""),
                "nvcc {} {line}",
                toolkit.version()
            );
        }
    }
}

#[test]
fn a_portable_export_gives_the_timed_code_with_stock_nvcc() {
    let sandbox = Sandbox::new();
    let timed = timed_code(&sandbox, &portable_controls());
    let export = sandbox.tune("export b.bin app.cu -I 'my inc' --arch 90 --out-dir out").ok();
    assert!(!export.stdout.contains("cannot be given"));
    assert_eq!(sandbox.machine_code("out/app.cubin"), timed);

    let steps: Vec<&str> = export.stdout.split_once("stock nvcc:\n").unwrap().1.lines().collect();
    let script =
        format!("set -e\nPATH={:?}:$PATH\n{} -c", TOOLKIT.path().parent().unwrap(), steps.join("\n"));
    sandbox.write("build.sh", script).run("sh", "build.sh").ok();
    assert_eq!(sandbox.machine_code("app.o"), timed);
}

#[test]
fn an_export_says_what_stock_nvcc_cannot_be_given() {
    let sandbox = Sandbox::new();
    let timed = timed_code(&sandbox, &all_controls());
    sandbox
        .tune("export b.bin app.cu -I 'my inc' --arch 90 --out-dir out")
        .ok()
        .prints("cannot be given 3 controls")
        .prints("loads of k:arg0")
        .prints("--controls portable");
    assert!(
        sandbox.machine_code("out/app.cubin") == timed && sandbox.read("out/app.ptx").contains("L2::256B")
    );
}

#[test]
fn an_export_takes_its_sources_and_only_harmless_options_from_the_blob() {
    let sandbox = Sandbox::new();
    sandbox
        .write("k.cu", "#include \"sum.h\"\n__global__ void k(float* p, int n) { *p = sum(p, n); }")
        .write("inc/sum.h", HEADER.replace("unroll 1", "unroll 32"));
    let tune = |options: &str| {
        sandbox.tune(&format!("k.cu -I inc --arch 90 --objective code-size --controls portable --generations 1 --pool-size 4 {options}")).ok()
    };
    tune("");
    let export = sandbox
        .tune("export k_untimed_config.bin --out-dir out")
        .ok()
        .prints("source.patch")
        .prints("k.cubin");
    assert!(!export.stderr.contains("warning") && !export.stdout.contains("cannot be given"), "{export:?}");
    sandbox
        .write("source.patch", "mine")
        .tune("export k_untimed_config.bin --out-dir .")
        .refuses("would replace ./source.patch");
    assert!(sandbox.read("source.patch") == "mine" && !sandbox.path("nvcc.options").exists());
    sandbox.tune("export k_untimed_config.bin --out-dir out").ok();
    tune("--nvcc-options '-ccbin g++'");
    sandbox.tune("export k_untimed_config.bin --out-dir out").refuses("--nvcc-options '-ccbin g++ -Iinc'");
}
