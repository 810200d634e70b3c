//! A winner is applied, or `tune` says that it was not.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::project::cmake_sandbox;
use crate::support::{Sandbox, TOOLKIT, TUNE, blob, host_program, sealed, site};

const KERNEL: &str = "#include \"k.h\"
__global__ void k(const float* weight, const float* in, float* out, int n) {
#pragma unroll 1
    for (int i = 0; i < n; ++i) out[i] = in[i] * weight[i] * SCALE;
}";
const HEADER: &str = "#define SCALE 2";

/// Writes the kernel at `path`, and gives a blob that was tuned for it, as from the sandbox's own folder.
fn tuned(sandbox: &Sandbox, path: &str) -> Vec<u8> {
    let header = path.replace(".cu", ".h");
    sandbox.write(path, KERNEL).write(&header, HEADER);
    let version = sandbox.run(TOOLKIT.path(), "--version").stdout;
    let file =
        |path: &str, text: &str| json!({"path": path, "blake3": blake3::hash(text.as_bytes()).to_string()});
    sealed(&json!({
        "controls": [site("unroll", "k.cu:k:for(int i=0;i<n;++i)", "k.cu", 4), site("load-cache", "k:arg0", "k.cu", "cs")],
        "tuned_for": {
            "compiler": version.split_once(", V").unwrap().1.lines().next(), "arch": "sm_90", "objective": "time",
            "sources": [path], "files": [file(path, KERNEL), file(&header, HEADER)], "nvcc_options": [], "exec_args": [],
        },
    }))
}

fn define(value: i32) -> Value {
    json!({"kind": "macro", "name": "N", "value": value})
}

#[test]
fn a_stale_blob_is_not_applied_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.write("b.bin", tuned(&sandbox, "k.cu"));
    let build = |rest: &str| sandbox.tune(&format!("nvcc --apply-controls b.bin -cubin -o out {rest}")).ok();
    assert_eq!(build("-arch=sm_90 k.cu").stderr, "");
    let code = sandbox.machine_code("out");
    build("-arch=sm_80 k.cu").says("tuned for sm_90, and this builds for sm_80");
    build("k.cu").says("tuned for sm_90, and this builds for sm_");
    sandbox.tune("nvcc --apply-controls b.bin -arch=compute_90 -c k.cu").ok().says("builds only PTX");

    fs::rename(sandbox.path("k.cu"), sandbox.path("new.cu")).unwrap();
    build("-arch=sm_90 new.cu").says("tuned for k.cu, and new.cu is taken for that file");
    assert_eq!(sandbox.machine_code("out"), code);
    let shifted = KERNEL.replace("k(const", "k(const float* bias, const").replace("* SCALE", "+ *bias");
    sandbox.write("new.cu", "__global__ void other() {}");
    build("-arch=sm_90 new.cu").says("the blob was not tuned for new.cu");
    sandbox.write("k.cu", &shifted);
    build("-arch=sm_90 k.cu").says("k.cu has changed since the blob was tuned");
    sandbox.write("k.cu", KERNEL).write("k.h", "#define SCALE 3");
    build("-arch=sm_90 k.cu").says("k.h has changed since the blob was tuned");
}

#[test]
fn a_blob_does_not_fail_another_file_of_the_same_name() {
    let mut sandbox = Sandbox::new();
    let other = "__global__ void other() {}";
    sandbox.write("b.bin", tuned(&sandbox, "x/k.cu")).write("y/k.cu", other).write("y/more.cu", other);
    sandbox.set("TUNE_CONTROLS", sandbox.path("b.bin"));
    sandbox.tune("nvcc -arch=sm_90 -ptx y/k.cu").ok().says("tuned for x/k.cu, and y/k.cu is another file");
    assert_eq!(sandbox.tune("nvcc -arch=sm_90 -ptx y/more.cu").ok().stderr, "");
    sandbox.write("x/k.cu", other).tune("nvcc -arch=sm_90 -ptx x/k.cu").refuses("no longer in the program");

    // Tuned from inside x, and built from inside y.
    sandbox.write("x/b.bin", tuned(&sandbox, "k.cu")).write("x/k.cu", KERNEL).write("k.cu", other);
    sandbox.tune("nvcc --apply-controls x/b.bin -arch=sm_90 -ptx k.cu").ok().says("is another file");
}

#[test]
fn ptxas_always_gives_its_version_and_that_changes_with_the_blob() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k() {}").tune("nvcc -arch=sm_90 -ptx k.cu").ok();
    let real = sandbox.tune("ptxas --version").ok().stdout;
    sandbox.set("TUNE_CONTROLS", sandbox.path("b.bin"));
    let version = || sandbox.tune("ptxas --version").ok().prints(&real).stdout;
    let mut versions = vec![real.clone(), version()];
    sandbox.tune("ptxas -arch=sm_90 k.ptx").refuses("cannot read");
    for bytes in [blob(&[]), blob(&[site("registers", "k", "k.cu", 32)]), blob(&[])[..30].into()] {
        sandbox.write("b.bin", bytes);
        assert!(!versions.contains(&version()));
        versions.push(version());
    }
    sandbox.tune("ptxas -arch=sm_90 k.ptx").refuses("damaged");
}

#[test]
fn a_triton_that_refuses_the_ptxas_is_named_as_the_cause() {
    let old =
        "echo 'RuntimeError: Triton only support CUDA 10.0 or higher, but got CUDA version: 13.0' >&2; false";
    Sandbox::new()
        .write("jit.sh", old)
        .tune("--run 'sh jit.sh'")
        .refuses("Triton before 3.5 refuses that of CUDA 13");
}

#[test]
fn tune_build_reaches_both_of_tritons_variables_and_says_what_it_missed() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k(int* p) { *p = p[1]; }").tune("nvcc -arch=sm_90 -ptx k.cu").ok();
    let hint = |kernel| json!({"kind": "site", "setting": "load-cache", "site": kernel, "unit": null, "value": "cs"});
    sandbox.write("b.bin", blob(&[hint("k"), hint("gone")])).tune("ptxas -arch=sm_90 k.ptx -o plain").ok();
    for variable in ["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"] {
        let line =
            format!("build --apply-controls b.bin -- sh -c '\"${variable}\" --gpu-name=sm_90 k.ptx -o out'");
        sandbox.tune(&line).ok().says("not applied to load-cache:gone, which");
        assert_ne!(sandbox.machine_code("out"), sandbox.machine_code("plain"));
    }
    sandbox
        .tune("build --apply-controls b.bin -- true")
        .ok()
        .says("compiled no CUDA code, so the blob was not applied");
    sandbox.tune("build --apply-controls b.bin -- sh -c 'exit 7'").exits(7);
    sandbox.tune("build --apply-controls missing.bin -- true").refuses("cannot read missing.bin");
}

#[test]
fn a_blob_that_the_project_names_gives_way_to_the_tuner_and_to_tune_build() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("ms /= N;")).write("old.bin", blob(&[define(2)]));
    let build = "TUNE_CONTROLS=old.bin nvcc --apply-controls=old.bin -arch=sm_90 app.cu -o app";
    let line = format!(
        "--build '{build}' --run ./app --objective time --controls none --param N=4 -o new.bin --json"
    );
    assert_eq!(sandbox.tune(&line).ok().json()["speedup"], 4.0);
    sandbox
        .tune(&format!("build --apply-controls new.bin -- sh -c '{build}'"))
        .ok()
        .says("in place of old.bin");
    sandbox.run(sandbox.path("app"), "").prints("0.00200000 s");
}

#[test]
fn new_parameters_are_noticed_in_ptx_that_is_made_at_run_time_whatever_hides_the_warning() {
    let sandbox = Sandbox::new();
    let write = |first: &str| {
        let source = format!(
            "__global__ void k({first} const float* a, const float* b, float* c) {{ *c = *a * *b; }}"
        );
        sandbox.write("k.cu", source).tune("nvcc -arch=sm_90 -ptx k.cu").ok();
    };
    write("");
    let jit = r#""$TRITON_PTXAS_PATH" --gpu-name=sm_90 k.ptx -o k.o 2> hidden"#;
    let hint =
        json!({"kind": "site", "setting": "load-cache", "site": "k:arg1", "unit": null, "value": "cs"});
    let origin = json!({
        "compiler": "", "arch": "sm_90", "objective": "time", "sources": [], "files": [], "nvcc_options": [], "exec_args": [],
        "kernel_parameters": {"k": ["b64, b64, b64"]},
    });
    sandbox.write("jit.sh", jit).write("b.bin", sealed(&json!({"controls": [hint], "tuned_for": origin})));
    let run = || sandbox.tune("build --apply-controls b.bin -- sh jit.sh").ok();
    assert!(!run().stderr.contains("other parameters"));
    write("int first,");
    run().says("k has other parameters than when it was tuned");
}

#[test]
fn dependency_files_list_the_blob() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k() {}").write("b.bin", blob(&[define(2)])).write("obj/keep", "");
    let listed = sandbox.path("b.bin").display().to_string().replace(' ', "\\ ");
    for (options, file) in
        [("-MM -MF a.d", "a.d"), ("-MM -o b.d", "b.d"), ("-MMD -c -o obj/c.o", "obj/c.d"), ("-MMD -c", "k.d")]
    {
        sandbox.tune(&format!("nvcc --apply-controls b.bin -arch=sm_90 k.cu {options}")).ok();
        assert!(
            sandbox.read(file).ends_with(&format!(" \\\n    {listed}\n\n{listed}:\n")),
            "{}",
            sandbox.read(file)
        );
    }
    sandbox.tune("nvcc --apply-controls b.bin -MM -MP k.cu").ok().prints(&format!("\n{listed}:\n"));
}

#[test]
#[ignore = "needs ccache; .ci/run installs it"]
fn ccache_sees_a_blob_that_is_set_changed_or_unset() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k(int* p) { *p = p[1]; }").write("bin/keep", "");
    symlink(TUNE, sandbox.path("bin/nvcc")).unwrap();
    sandbox.set("CCACHE_DIR", sandbox.path("ccache"));
    sandbox.set("CCACHE_SLOPPINESS", "include_file_mtime,include_file_ctime");
    let mut build = |hint: Option<&str>| {
        hint.inspect(|hint| _ = sandbox.write("b.bin", blob(&[site("load-cache", "k", "k.cu", *hint)])));
        sandbox.set("TUNE_CONTROLS", hint.map_or("", |_| "b.bin"));
        sandbox.run("ccache", "bin/nvcc -arch=sm_90 -c k.cu -o k.o").ok();
        sandbox.machine_code("k.o")
    };
    let [plain, first, second, first_again, plain_again] =
        [None, Some("cs"), Some("cg"), Some("cs"), None].map(&mut build);
    assert!(plain != first && first != second && second != plain);
    assert_eq!((first_again, plain_again), (first, plain));
    sandbox.run("ccache", "--print-stats").prints("preprocessed_cache_hit\t2");
}

const OWN_LAUNCHER: &str = "cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_COMPILER_LAUNCHER ccache)
project(app CUDA)
set(CMAKE_CUDA_FLAGS -O3)
add_executable(app app.cu)";

#[test]
#[ignore = "needs CMake and ccache; .ci/run installs them"]
fn the_cmake_recipe_lasts_and_follows_the_blob() {
    let mut sandbox = cmake_sandbox();
    sandbox.set("CCACHE_DIR", sandbox.path("ccache"));
    sandbox.write("CMakeLists.txt", OWN_LAUNCHER).write("app.cu", host_program("ms /= N;"));
    // A compiler's arguments are split at spaces, which the sandbox's own folder has.
    let blob_file = "../b.bin";
    sandbox.write("b.bin", blob(&[define(2)])).write("bin/keep", "");
    symlink(TUNE, sandbox.path("bin/nvcc")).unwrap();
    let compiler = sandbox.path("bin/nvcc").display().to_string();
    sandbox
        .run("cmake", &format!("-B build '-DCMAKE_CUDA_COMPILER={compiler};--apply-controls={blob_file}'"))
        .ok();
    let prints = |time: &str| {
        sandbox.run("cmake", "--build build").ok();
        sandbox.run(sandbox.path("build/app"), "").prints(time);
    };
    prints("0.00400000 s");
    sandbox.write("app.cu", host_program("ms = 16 / N;"));
    prints("0.00800000 s");
    sandbox.write("b.bin", blob(&[define(8)]));
    prints("0.00200000 s");
}

#[test]
#[ignore = "needs CMake and ccache; .ci/run installs them"]
fn a_project_with_its_own_launcher_is_tuned_and_built_after_the_cache_is_cleared() {
    let mut sandbox = cmake_sandbox();
    sandbox.set("CCACHE_DIR", sandbox.path("ccache"));
    sandbox.write("CMakeLists.txt", OWN_LAUNCHER).write("app.cu", host_program("ms /= N;"));
    let line = "--build 'cmake -B build && cmake --build build' --run build/app --objective time --controls none --param N=4";
    let result = sandbox.tune(&format!("{line} --json")).ok().json();
    assert_eq!((&result["speedup"], sandbox.path("build/app").exists()), (&json!(4.0), false));
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    let built =
        sandbox.write("ship.sh", result["commands"]["build"].as_str().unwrap()).run("sh", "ship.sh").ok();
    assert!(!built.stderr.contains("warning"), "{built:?}");
    sandbox.run(sandbox.path("build/app"), "").prints("0.00200000 s");
}
