//! Projects with a build of their own.

use serde_json::json;

use crate::shipping::{all_controls, timed_code};
use crate::support::{Sandbox, TOOLKIT, TUNE, host_program};

/// Like make, it builds only what is missing or older than its source.
const BUILD: &str = "set -e
[ app.o -nt app.cu ] || { nvcc -arch=sm_90 -c app.cu; echo compiled >> log; }
[ app -nt app.o ] || \"$NVCC\" -arch=sm_90 app.o -o app";
const COMMANDS: &str = "--build 'sh build.sh' --run ./app --objective time --controls none";

pub fn write_cmake_example(sandbox: &Sandbox) {
    sandbox.write("CMakeLists.txt", include_str!("../../examples/cmake/CMakeLists.txt"));
    sandbox.write("histogram.cu", include_str!("../../examples/cmake/histogram.cu"));
    sandbox.write("histogram.h", include_str!("../../examples/cmake/histogram.h"));
    sandbox.write("main.cpp", include_str!("../../examples/cmake/main.cpp"));
}

/// Some PyPI toolkits cannot link unless they are told of their own `lib`.
pub fn cmake_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("LIBRARY_PATH", TOOLKIT.path().ancestors().nth(2).unwrap().join("lib"));
    sandbox.set("CUDAARCHS", "90");
    sandbox
}

#[test]
fn a_project_is_tuned_through_its_own_build_and_left_with_no_stale_object() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("// tune: N = 1, 4\nms /= N;")).write("build.sh", BUILD);
    let run = sandbox
        .tune(&format!("{COMMANDS} -o best.bin"))
        .ok()
        .says("It compiles app.cu")
        .prints("Improved: 4.000x")
        .prints("N = 4");
    assert!(!sandbox.path("app.o").exists() && !sandbox.path("app").exists());

    let build = run.stdout.split_once("To build with it:\n").unwrap().1.lines().next().unwrap();
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox.write("ship.sh", build).run("sh", "ship.sh").ok();
    sandbox.run(sandbox.path("app"), "").prints("Time = 0.00200000 s");
    sandbox.tune(COMMANDS).refuses("no CUDA compile went through").says("clean it first");
}

#[test]
fn a_build_that_goes_around_the_wrappers_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("// tune: N = 2\nms /= N;"));
    sandbox
        .write("build.sh", "env -i PATH=/usr/bin:/bin \"$CUDACXX\" -arch=sm_90 -c app.cu")
        .tune("--build 'sh build.sh'")
        .refuses("no CUDA compile went through");
    sandbox
        .write("build.sh", "echo no rule >&2; false")
        .tune(COMMANDS)
        .refuses("the project does not build")
        .says("no rule");
    sandbox
        .write("build.sh", "[ -e saved ] || { nvcc -arch=sm_90 app.cu -o app; gzip < app > saved; }; gunzip < saved > app; chmod +x app");
    sandbox.tune(COMMANDS).exits(1).says("app.cu again, so its object would be stale");
}

#[test]
fn a_build_may_start_from_clean_each_time() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("// tune: N = 2, 3, 4, 5\n#include \"made.h\"\nms *= N;"));
    sandbox.write("build.sh", "rm -rf build; sleep 1; mkdir build; cd build; touch made.h; nvcc -I. -arch=sm_90 ../app.cu -o ../app");
    assert_eq!(sandbox.tune(&format!("{COMMANDS} --jobs 1 --json")).ok().json()["invalid"], 0);
}

#[test]
fn a_winner_builds_in_a_project_with_two_sources_of_one_name() {
    let sandbox = Sandbox::new();
    let kernel = "__global__ void NAME(float* p, int n) {\n#pragma unroll 32\nfor (int i = 0; i < n; ++i) p[i] /= i; }";
    sandbox.write("a/k.cu", kernel.replace("NAME", "a")).write("b/k.cu", kernel.replace("NAME", "b"));
    let build = "--build 'for d in a b; do nvcc -arch=sm_90 -c $d/k.cu -o $d.o || exit; done'";
    let run = sandbox
        .tune(&format!("{build} --objective code-size --generations 1 --pool-size 4"))
        .ok()
        .prints("unroll k.cu:");
    sandbox
        .write("ship.sh", run.stdout.split_once("To build with it:\n").unwrap().1.lines().next().unwrap())
        .run("sh", "ship.sh")
        .ok();
}

#[test]
fn ptx_that_a_program_compiles_as_it_runs_is_tuned() {
    let sandbox = Sandbox::new();
    let source = crate::support::SPILLS.replace("(kBlock, MIN_BLOCKS)", "(kBlock)");
    sandbox.write("k.cu", source).tune("nvcc -arch=sm_90 -ptx k.cu").ok();
    let jit = r#"set -e; ptx=$(mktemp --suffix=.ptx); cp k.ptx "$ptx"; echo "$TRITON_CACHE_DIR" > cache-used
        used=$("$TRITON_PTXAS_PATH" -lineinfo -v --gpu-name=sm_90 "$ptx" -o "$ptx.o" 2>&1 | grep -o '[0-9]* registers')
        rm "$ptx" "$ptx.o"; echo "Time = $((${used%% *} > 40 ? 2000 : 1000)) us"; echo Test passed"#;
    let result = sandbox
        .write("jit.sh", jit)
        .tune("--run 'sh jit.sh' --objective time --generations 1 --pool-size 12 --json")
        .ok()
        .json();
    assert_eq!((&result["verdict"], &result["best"]), (&json!("improved"), &json!(1.0)));
    let [before, after] =
        ["baseline", "best"].map(|side| result["figures"][side]["registers"].as_u64().unwrap());
    assert!(before > 40 && after <= 40, "{result}");
    assert!(sandbox.read("cache-used").contains("/tmp/warptune-"));
}

#[test]
#[ignore = "needs CMake; .ci/run installs it"]
fn cmake_with_the_launcher_gives_the_timed_code() {
    let sandbox = cmake_sandbox();
    let timed = timed_code(&sandbox, &all_controls());
    let project = "cmake_minimum_required(VERSION 3.24)\nproject(app CUDA)\nset(CMAKE_CUDA_STANDARD 17)\nadd_executable(app app.cu)\ntarget_include_directories(app PRIVATE \"my inc\")";
    sandbox
        .write("CMakeLists.txt", project)
        .run(
            "cmake",
            &format!(
                "-B build '-DCMAKE_CUDA_COMPILER_LAUNCHER={TUNE};nvcc;--apply-controls={}'",
                sandbox.path("b.bin").display()
            ),
        )
        .ok();
    sandbox.run("cmake", "--build build").ok();
    assert_eq!(sandbox.machine_code("build/app"), timed);

    // The dependency file has to name the header, or this would build nothing.
    sandbox.write("my inc/sum.h", "#error seen");
    assert!(sandbox.run("cmake", "--build build").stderr.contains("seen"));
}

#[test]
#[ignore = "needs CMake; .ci/run installs it"]
fn cmake_example_is_tuned_with_no_gpu() {
    let sandbox = cmake_sandbox();
    write_cmake_example(&sandbox);
    let command = "--build 'cmake -B build -DCMAKE_CUDA_ARCHITECTURES=90 && cmake --build build' --generations 1 --pool-size 4";
    for _ in 0..2 {
        sandbox
            .tune(command)
            .ok()
            .says("It compiles histogram.cu\n")
            .says("BLOCKS_PER_SM, 3 loops, 1 kernel")
            .prints("Untimed");
    }
}
