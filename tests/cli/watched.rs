//! Programs whose build is known and whose launches the agent saves, on a simulated GPU. gpu.rs runs the public functions here on a real one.

use serde_json::{Value, json};

use crate::in_place::{planted, try_variants_of};
use crate::support::{Sandbox, TOOLKIT, blob, site};

const SHORT: &str = "--generations 1 --pool-size 4 --json";
/// All of planted.cu goes in a shared library, with no PTX, and by the compiler's full path.
const BUILD: &str = r#"set -e
[ -e libapp.so ] || "$CUDACXX" -gencode arch=compute_90,code=sm_90 $MORE -Dmain=run -shared -Xcompiler -fPIC app.cu -o libapp.so
g++ main.cpp -L. -lapp -Wl,-rpath,. -o app"#;

fn project(sandbox: Sandbox) -> Sandbox {
    let sandbox = planted(sandbox);
    sandbox.write(
        "main.cpp",
        "int run(int, char**);\nint main(int count, char** words) { return run(count, words), 0; }",
    );
    sandbox.write("app.cu", sandbox.read("app.cu").replace(r#""FAIL");"#, r#""FAIL"); return 0;"#));
    sandbox.write("build.sh", BUILD.replace("$MORE", "-gencode arch=compute_100,code=sm_100"));
    sandbox
}

fn fields(result: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| result[name].clone()).collect()
}

pub fn planted_faults_are_caught_in_a_shared_library(sandbox: Sandbox) {
    let sandbox = project(sandbox);
    sandbox.write("build.sh", BUILD);
    let (run, causes) = try_variants_of(&sandbox, "--build 'sh build.sh' --run './app pinned'", "1..9");
    let wrong = "wrong_result";
    assert_eq!(causes, ["ok", wrong, wrong, wrong, wrong, wrong, "crash", "timeout", wrong]);
    let result = run.json();
    assert_eq!(
        fields(&result, &["verdict", "params", "timer"]),
        json!(["improved", {"VARIANT": 1}, "program"])
    );
    assert_eq!(
        fields(&result["in_place"], &["unverified", "unlaunched"]),
        json!([[], ["sum", "halve", "raise_to"]])
    );
    assert!(!sandbox.path("libapp.so").exists());
}

pub fn a_graph_and_several_workloads_are_timed_in_place(sandbox: Sandbox) {
    let line = "app.cu --exec-args graph --exec-args 'sum quiet'";
    let (run, causes) = try_variants_of(&planted(sandbox), line, "1,2");
    assert_eq!(causes, ["ok", "wrong_result"]);
    let result = run.says("scale, 5 launches, tuned").says("sum, 5 launches, tuned").json();
    assert_eq!(result["params"], json!({"VARIANT": 1}));
    assert_eq!(result["comparison"]["workloads"].as_array().unwrap().len(), 2);
}

pub fn relocatable_code_is_linked_for_each_candidate(sandbox: Sandbox) {
    let sandbox = planted(sandbox);
    let kernels = sandbox.read("planted.cuh").replace("work(cycles);", "work(same(cycles));");
    sandbox.write("planted.cuh", format!("__device__ int same(int);\n{kernels}"));
    sandbox.write("same.cu", "__device__ int same(int n) { return n; }\n__device__ int large[1 << 20];\n__global__ void tile() { __shared__ int all[9000]; all[threadIdx.x] = large[1], __syncthreads(), large[0] = all[7]; }");
    let (run, causes) =
        try_variants_of(&sandbox, "app.cu same.cu --nvcc-options '-rdc=true --no-compress'", "1,2");
    assert_eq!(
        (causes, &run.json()["verdict"]),
        (vec!["ok".into(), "wrong_result".into()], &json!("improved"))
    );
}

#[test]
fn planted_faults_are_caught_in_a_project() {
    planted_faults_are_caught_in_a_shared_library(Sandbox::with_simulator());
}

#[test]
fn graphs_and_workloads_need_no_whole_runs() {
    a_graph_and_several_workloads_are_timed_in_place(Sandbox::with_simulator());
}

#[test]
fn relocatable_code_is_timed_in_place() {
    relocatable_code_is_linked_for_each_candidate(Sandbox::with_simulator());
}

#[test]
fn a_project_is_started_twice_for_a_search_and_a_broken_small_kernel_drops_its_winner() {
    let sandbox = project(Sandbox::with_simulator());
    let line = "--build 'sh build.sh' --run 'cat run/in-place.jsonl 2> /dev/null | wc -l >> starts; ./app'";
    let (run, causes) = try_variants_of(&sandbox, line, "10");
    let result = run.says("of tiny<<<1, 32>>>, the output differs").json();
    assert_eq!((causes, &result["verdict"]), (vec!["ok".into()], &json!("no_gain")));
    // Then one to verify the finalist, and one for the baseline's time with no agent in it.
    assert_eq!((sandbox.read("starts"), &result["program_starts"]), ("0\n0\n2\n2\n".into(), &json!(4)));
}

/// As PyTorch does for an extension, the program finds nvcc by the PATH, and builds in a cache what is not there.
#[test]
fn a_program_that_builds_its_kernels_when_it_runs_is_tuned() {
    let mut sandbox = project(Sandbox::with_simulator());
    sandbox.set("TORCH_EXTENSIONS_DIR", sandbox.path("users-cache"));
    sandbox.write(
        "model.sh",
        r#"set -e; home=${CUDA_HOME:-$(dirname "$(dirname "$(command -v nvcc)")")}; made=$TORCH_EXTENSIONS_DIR; mkdir -p "$made"
        [ -e "$made/app.o" ] || { "$home/bin/nvcc" -arch=sm_90 -c app.cu -o "$made/app.o"; sleep 3; }
        [ "$made/app" -nt "$made/app.o" ] || g++ "$made/app.o" -Ldriver -lcudart -o "$made/app"
        exec "$made/app""#,
    );
    let (run, _) = try_variants_of(&sandbox, "--run 'sh model.sh' --run-timeout 3", "1");
    let result = run.says("It compiles app.cu").json();
    assert!(result["speedup"].as_f64().unwrap() > 5.0, "{result}");
    assert!(!sandbox.path("users-cache").exists());
}

#[test]
fn an_instance_that_is_never_launched_keeps_its_code() {
    let sandbox = planted(Sandbox::with_simulator());
    let kernels =
        sandbox.read("planted.cuh").replace("__global__ void scale", "template <int> __global__ void scale");
    let app = sandbox.read("app.cu").replace("scale<<<", "scale<1><<<").replace("(scale,", "(scale<1>,");
    sandbox.write("planted.cuh", kernels).write("app.cu", app + "void* unused = (void*)scale<2>;");
    let compile = |line: &str| {
        sandbox.tune(&format!("nvcc -arch=sm_90 app.cu {line}")).ok();
        sandbox.machine_code("app")
    };
    let before = compile("-o app");
    let result = sandbox.tune("--generations 1 --pool-size 12 --json -- ./app").ok().json();
    assert_eq!(fields(&result, &["verdict", "verified"]), json!(["improved", true]));
    let after = compile("-o app --apply-controls app_best_config.bin");
    // The two instances start with the same code.
    assert!(before.iter().all(|code| after.contains(code)));
    assert_eq!(after.iter().filter(|code| !before.contains(code)).count(), 1);

    sandbox.tune(&format!("app.cu --controls ptx --run-dir run {SHORT}")).ok();
    let params = json!(Vec::from_iter(sandbox.journal("run/in-place.jsonl").iter().map(|it| &it["params"])))
        .to_string();
    assert!(
        params.contains(":scale@") && params.matches(":scale").count() == params.matches(":scale@").count(),
        "{params}"
    );
}

#[test]
fn a_program_that_never_ends_is_tuned_by_its_launches() {
    let (run, _) = try_variants_of(
        &planted(Sandbox::with_simulator()),
        "app.cu --exec-args endless --run-timeout 2",
        "1",
    );
    let result = run.says("It was stopped after 2s").json();
    assert_eq!(fields(&result, &["verdict", "timer", "verified"]), json!(["improved", "kernels", false]));
    assert_eq!(result["commands"]["replay"], Value::Null);
}

#[test]
fn a_kernel_that_cannot_be_replayed_is_named_and_the_others_are_tuned() {
    let sandbox = planted(Sandbox::with_simulator());
    // It is given memory that the driver never gave, so its replay faults.
    let more = "int* own = new int[1 << 20](); raise_to<<<8, BLOCK>>>(own, 7, 16, cycles * 9);\n    cudaLaunchConfig_t";
    sandbox.write("app.cu", sandbox.read("app.cu").replace("cudaLaunchConfig_t", more));
    let build = format!("--build '\"{}\" -arch=sm_90 app.cu -o app'", TOOLKIT.path().display());
    let result = sandbox.tune(&format!("{build} --run ./app --controls ptx {SHORT}")).ok();
    let result = result.says("a launch of raise_to cannot be replayed").json();
    let tuned = result["in_place"]["kernels"].as_array().unwrap().iter().filter(|it| it["tuned"] == true);
    assert_eq!(Vec::from_iter(tuned.map(|kernel| &kernel["name"])), ["scale"]);
}

#[test]
fn an_unroll_factor_is_kept_to_the_instances_that_are_verified() {
    let sandbox = planted(Sandbox::with_simulator());
    let kernels =
        sandbox.read("planted.cuh").replace("__global__ void scale", "template <int> __global__ void scale");
    let app = sandbox.read("app.cu").replace("scale<<<", "scale<1><<<").replace("(scale,", "(scale<1>,");
    sandbox.write("planted.cuh", kernels).write("app.cu", app + "void* unused = (void*)scale<2>;");
    let run = sandbox.tune("app.cu --strategy random --generations 2 --run-dir run --json").ok();
    let result = run
        .says("no option for a whole file is tried: sum, raise_to, halve, another instance of scale")
        .json();
    assert_eq!([&result["verdict"], &result["in_place"]["unlaunched"]], [&json!("improved"), &json!([])]);
    assert!(!sandbox.read("run/in-place.jsonl").contains("option:"));

    let trials = sandbox.journal("run/in-place.jsonl");
    let mut names = trials.iter().flat_map(|trial| trial["params"].as_object().unwrap().keys());
    let unroll = names.clone().find_map(|name| name.strip_prefix("unroll:")).unwrap();
    let instance = names.find_map(|name| name.strip_prefix("registers:")).unwrap();
    let changed_by = |controls: &[Value]| {
        sandbox.write("some.bin", blob(controls));
        let [before, after] = ["", "--apply-controls some.bin"].map(|option| {
            assert_eq!(
                sandbox.tune(&format!("nvcc -arch=sm_90 -lineinfo -cubin app.cu {option}")).ok().stderr,
                ""
            );
            sandbox.machine_code("app.cubin")
        });
        after.iter().filter(|code| !before.contains(code)).count()
    };
    let controls = [site("unroll", unroll, "app.cu", 7), site("unroll-in", instance, "app.cu", true)];
    assert!(changed_by(&controls[..1]) > 1);
    assert_eq!(changed_by(&controls), 1);
}
