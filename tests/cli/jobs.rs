//! Kernels with no `main`, on a simulated GPU. gpu.rs runs the public functions here on a real one.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, blob, site};

const COUNT: usize = 1000;

/// A job for the kernel `scale`, with `changes` made to it.
fn scale(changes: Value) -> Value {
    let mut job = json!({
        "source": "planted.cu",
        "kernel": "scale",
        "constants": {"N": COUNT, "CYCLES": "N * 400"},
        "arguments": [
            {"name": "in", "type": "f32", "count": "N", "random": [1, 2]},
            {"name": "out", "type": "float", "count": "N", "output": true},
            {"name": "n", "type": "i32", "value": "N"},
            {"name": "cycles", "type": "i32", "value": "CYCLES"},
            {"name": "factor", "type": "f32", "value": 3, "symbol": true},
        ],
        "grid": "ceil_div(N, 128)",
        "block": [128],
        "parameters": {"VARIANT": [0, 1]},
    });
    for (pointer, value) in changes.as_object().unwrap() {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        match job.pointer_mut(parent).unwrap() {
            Value::Array(items) => items[name.parse::<usize>().unwrap()] = value.clone(),
            parent => parent[name] = value.clone(),
        }
    }
    job
}

fn write_job(sandbox: &Sandbox, job: &Value) {
    let _ = fs::remove_dir_all(sandbox.path("run"));
    sandbox.write("jobs/planted.cu", "#include \"planted.cuh\"\n").write("jobs/job.json", job.to_string());
    sandbox.write("jobs/planted.cuh", include_str!("../fixtures/planted.cuh"));
}

/// Gives the result, and how each trial did, in the order of its parameters.
fn tune(sandbox: &Sandbox, job: &Value, more: &str) -> (Value, Vec<String>) {
    write_job(sandbox, job);
    let result =
        sandbox.tune(&format!("jobs/job.json --controls none --run-dir run --json {more}")).ok().json();
    let mut trials = sandbox.journal("run/in-place.jsonl");
    trials.sort_by_key(|trial| {
        trial["params"].as_object().unwrap().values().map(Value::as_i64).collect::<Vec<_>>()
    });
    (result, trials.iter().map(|trial| trial["invalid"]["cause"].as_str().unwrap_or("ok").into()).collect())
}

fn npy(values: impl Iterator<Item = f32>) -> Vec<u8> {
    let data: Vec<u8> = values.flat_map(f32::to_le_bytes).collect();
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}\n", data.len() / 4);
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

pub fn planted_faults_are_caught(sandbox: Sandbox) {
    let (result, causes) =
        tune(&sandbox, &scale(json!({"/parameters/VARIANT": [0, 1, 2, 3, 5, 6, 7, 8, 9]})), "");
    let wrong = "wrong_result";
    // A wrong answer, a missing write, a spoilt input, a NaN; an illegal access; a hang; a last bit.
    assert_eq!(causes, ["ok", "ok", wrong, wrong, wrong, wrong, "crash", "timeout", wrong]);
    assert_eq!(
        [&result["verdict"], &result["params"], &result["verified"]],
        [&json!("improved"), &json!({"VARIANT": 1}), &json!(true)]
    );
    assert!(sandbox.read("run/in-place.jsonl").contains("between out[700] and out[70"));

    let replay = result["commands"]["replay"].as_str().unwrap().strip_prefix("tune ").unwrap();
    let run = sandbox.tune(&format!("{replay} --json")).ok();
    let is_as_tuned =
        |stderr: &str| !stderr.contains("other conditions") && !stderr.contains("not the one that was tuned");
    assert!(is_as_tuned(&run.stderr) && run.json()["verified"] == true, "{run:?}");
    assert!(run.json()["speedup"].as_f64().unwrap() > 2.0);
    let run = sandbox.tune("export job_best_config.bin --out-dir tuned").ok();
    assert!(is_as_tuned(&run.stderr) && sandbox.path("tuned/planted.cubin").exists(), "{run:?}");
}

pub fn references_tolerances_and_scratch_hold(sandbox: Sandbox) {
    sandbox.write("jobs/my in.npy", npy((0..COUNT).map(|i| i as f32)));
    sandbox.write("jobs/out.npy", npy((0..COUNT).map(|i| i as f32 * 3.000_001)));
    let job = scale(json!({
        "/arguments/0": {"name": "in", "type": "f32", "file": "my in.npy"},
        "/arguments/1": {"name": "out", "type": "f32", "reference": "out.npy"},
        "/parameters/VARIANT": [0, 2, 9],
    }));
    write_job(&sandbox, &job);
    sandbox.tune("jobs/job.json").refuses("does not give the reference").says("rtol");
    let (result, causes) = tune(&sandbox, &job, "--rtol 1e-5");
    assert_eq!(causes, ["ok", "wrong_result", "ok"]);
    assert_eq!(result["in_place"]["compared_with"], "the reference");

    let halves = scale(json!({
        "/kernel": "halve",
        "/arguments": [
            {"name": "in", "type": "f16", "count": "N", "random": [-900, -100]},
            {"name": "out", "type": "f16", "count": "N", "output": true},
            {"name": "spare", "type": "i32", "count": 1, "scratch": true},
            {"name": "n", "type": "i32", "value": "N"},
            {"name": "cycles", "type": "i32", "value": "CYCLES"},
        ],
        "/parameters/VARIANT": [0, 1, 2, 9],
        "/rtol": 2e-3,
    }));
    assert_eq!(tune(&sandbox, &halves, "").1, ["ok", "ok", "wrong_result", "ok"]);
}

pub fn the_launch_is_tuned_with_one_compile(sandbox: Sandbox) {
    let job = scale(json!({
        "/parameters": {"VARIANT": [0], "BLOCK": [64, 512, 2048], "PER_SM": [0, 1], "BYTES": [60000]},
        "/constraints": ["BLOCK * PER_SM != N + 24"],
        "/defaults": {"PER_SM": 1},
        "/grid": ["SMS * PER_SM"],
        "/block": "BLOCK",
        "/shared_memory": "BYTES",
    }));
    let (result, causes) = tune(&sandbox, &job, "");
    assert_eq!(causes, ["no_score", "ok", "no_score", "ok", "no_score", "crash"]);
    assert_eq!(result["distinct"], 1);
    assert!(!sandbox.read("run/in-place.jsonl").contains("nvrtc"));
}

#[test]
fn faults_are_caught_and_the_winner_replays() {
    planted_faults_are_caught(Sandbox::with_simulator());
}

#[test]
fn outputs_are_compared_as_the_job_says() {
    references_tolerances_and_scratch_hold(Sandbox::with_simulator());
}

#[test]
fn parameters_of_the_launch_need_no_compile() {
    the_launch_is_tuned_with_one_compile(Sandbox::with_simulator());
}

#[test]
fn controls_are_searched_with_the_macros_and_a_run_resumes() {
    let sandbox = Sandbox::with_simulator();
    write_job(&sandbox, &scale(json!({})));
    sandbox
        .tune("jobs/job.json --generations 1 --run-dir run")
        .ok()
        .says("with NVRTC")
        .says("VARIANT, 1 loop, 1 kernel");
    let result = sandbox
        .tune("jobs/job.json --generations 2 --run-dir run --resume --json")
        .ok()
        .says("Going on from 15")
        .json();
    assert_eq!([&result["params"]["VARIANT"], &result["trials"], &result["invalid"]], [1, 30, 0]);
    sandbox.write("jobs/job.json", scale(json!({"/constants/N": 999})).to_string());
    sandbox.tune("jobs/job.json --run-dir run --resume").refuses("job.json has changed");
}

#[test]
fn nvcc_takes_over_where_nvrtc_cannot_compile_and_templates_work_with_both() {
    let sandbox = Sandbox::with_simulator();
    let template =
        "template <int kSize> __global__ void scale_by(const float* in, float* out, int n, int cycles) {
        MARK(n); out[threadIdx.x % kSize] = in[0] * factor; }";
    for (header, compiler) in [
        ("#include <cstdint>\nusing Wide = std::uint64_t;", "Compiling with NVRTC"),
        ("#include <vector>", "NVRTC says"),
    ] {
        write_job(&sandbox, &scale(json!({"/kernel": "scale_by<T>", "/parameters/T": [1, 2]})));
        let source = format!("{header}\n#include \"planted.cuh\"\n{template}");
        sandbox.write("jobs/planted.cu", source);
        let result = sandbox.tune("jobs/job.json --controls none --json").ok().says(compiler).json();
        assert_eq!([&result["trials"], &result["distinct"], &result["invalid"]], [4, 3, 0]);
    }
}

/// Each parameter's name has another use here. Only `MODE` and `ITEMS` are read as macros would be.
pub const CLASHING: &str = r#"
template <int ITEMS> __device__ float last(const float* in) { return in[ITEMS]; }
template <typename T, int N> __global__ void scan(T* out, const float* in) {
    const int block_size = blockDim.x;
#if MODE == 2
    for (int i = 0; i < block_size; ++i) out[i] = in[i] * (N * 1000 + ITEMS) + last<1>(in);
#else
#error MODE is no macro
#endif
}"#;

fn write_clashing(sandbox: &Sandbox, source: &str, kernel: &str) {
    let job = json!({
        "source": "scan.cu", "kernel": kernel, "grid": 1, "block": "block_size",
        "arguments": [{"name": "out", "type": "f32", "count": 64, "output": true}, {"name": "in", "type": "f32", "count": 64}],
        "parameters": {"T": ["float"], "N": [4, 8], "block_size": [32], "MODE": [2], "ITEMS": [3]},
    });
    sandbox.write("scan.cu", source).write("scan.json", job.to_string());
}

#[test]
fn parameters_can_have_the_names_of_template_parameters_and_locals() {
    for (nvrtc, compiler) in [("", "with NVRTC"), ("none", "with nvcc")] {
        let mut sandbox = Sandbox::new();
        sandbox.set("WARPTUNE_NVRTC", nvrtc);
        write_clashing(&sandbox, CLASHING, "scan<T, N>");
        let run = sandbox.tune("scan.json --arch 90 --controls none --json").ok().says(compiler);
        let result = run.says("N is not made a macro, since its name may be in use: only the launch").json();
        assert_eq!([&result["trials"], &result["distinct"], &result["invalid"]], [2, 1, 0]);

        let macros = [("N", 8), ("block_size", 32), ("MODE", 2), ("ITEMS", 5)];
        let mut controls =
            Vec::from(macros.map(|(name, value)| json!({"kind": "macro", "name": name, "value": value})));
        controls.push(json!({"kind": "macro", "name": "T", "value": "float"}));
        controls.push(site("unroll", "scan.cu:scan:for(int i=0;i<block_size;++i)", "scan.cu", 2));
        sandbox.write("best.bin", blob(&controls));
        sandbox.tune("scan.json --arch 90 --benchmark-only --apply-controls best.bin").ok();
        sandbox.tune("export best.bin scan.json --arch 90 --out-dir tuned").ok();
        let ptx = sandbox.read("tuned/scan.ptx");
        assert!(
            ptx.contains("_Z4scanIfLi8EE") && ptx.contains(&format!("0f{:08X}", 8005_f32.to_bits())),
            "{ptx}"
        );
        let options = sandbox.read("tuned/nvcc.options");
        assert!(options.contains("-DMODE=2") && !options.contains("-DN="), "{options}");
    }
}

#[test]
fn a_parameter_is_kept_from_a_library_that_uses_its_name() {
    let sandbox = Sandbox::new();
    // The walk through the headers does not follow -Xcompiler, as it does not go into the toolkit's.
    sandbox
        .write("library/library.h", "inline __device__ int twice(int block_size) { return 2 * block_size; }");
    let source = "#include <library.h>\ntemplate <class U, int M> __global__ void scan(U* out, float* in) { *out = twice(block_size) + MODE + ITEMS; }";
    write_clashing(&sandbox, source, "scan<T, N>");
    let run = sandbox.tune("scan.json --arch 90 --benchmark-only -Xcompiler -Ilibrary").ok();
    run.says(
        "block_size is not made a macro, since its name may be in use: the source reads it as a constant",
    );
}

#[test]
fn a_clash_that_cannot_be_avoided_is_named() {
    let sandbox = Sandbox::new();
    write_clashing(&sandbox, CLASHING, "scan<T, 4>");
    sandbox.tune("scan.json --arch 90").refuses("the source declares N itself");
    write_clashing(&sandbox, &format!("#define BIG (N > 4)\n#if BIG\n#endif\n{CLASHING}"), "scan<T, N>");
    sandbox.tune("scan.json --arch 90").refuses("the preprocessor tests or sets N");
    write_clashing(&sandbox, &CLASHING.replace("last<1>", "lost"), "scan<T, N>");
    sandbox.tune("scan.json --arch 90").refuses("\"lost\" is undefined");
}

#[test]
fn options_reach_the_parameters_and_checks_can_be_left_out() {
    let sandbox = Sandbox::with_simulator();
    let job = scale(
        json!({"/options": ["-DVARIANT=KIND"], "/parameters": {"KIND": [0, 1, 2]}, "/arguments/1/value": "-inf"}),
    );
    let (result, causes) = tune(&sandbox, &job, "-DKIND=1");
    assert_eq!(
        (&result["verdict"], causes),
        (&json!("no_gain"), ["ok", "ok", "wrong_result"].map(String::from).into())
    );
    let (result, causes) = tune(&sandbox, &job, "--no-check");
    assert_eq!(
        (&result["verified"], &result["params"]["KIND"], &*causes[2]),
        (&json!(false), &json!(2), "ok")
    );
}

#[test]
fn the_example_is_tuned_by_its_figures_with_no_gpu() {
    let sandbox = Sandbox::new();
    sandbox.write("matmul.cu", include_str!("../../examples/matmul.cu"));
    sandbox.write("matmul.json", include_str!("../../examples/matmul.json"));
    let result = sandbox.tune("matmul.json --generations 1 --pool-size 4 --json").ok().json();
    assert_eq!([&result["verdict"], &result["invalid"]], [&json!("untimed"), &json!(0)]);
    sandbox.tune("matmul.json --objective time").refuses("only on a GPU");
}

#[test]
fn a_faulty_job_is_refused_with_its_cause() {
    let sandbox = Sandbox::with_simulator();
    sandbox.write("jobs/short.npy", npy([1.0].into_iter()));
    for (changes, cause) in [
        (json!({"/gird": 1}), "unknown field `gird`"),
        (json!({"/source": "gone.cu"}), "cannot read jobs/gone.cu"),
        (json!({"/kernel": "scales"}), "there is no kernel scales"),
        (json!({"/kernel": "a; b"}), "is not the name of a kernel"),
        (json!({"/grid": "M / 2"}), "M is not known"),
        (json!({"/grid": "N / VARIANT"}), "comes to no number"),
        (json!({"/block": [1, 1, 1, 1]}), "one to three sizes"),
        (json!({"/block": 4096}), "does not run"),
        (json!({"/parameters/TYPO": [1, 2]}), "reads TYPO"),
        (json!({"/constraints": ["VARIANT > 0"]}), "choose another with \"defaults\""),
        (json!({"/defaults": {"OTHER": 1}}), "OTHER has a default"),
        (json!({"/rtol": -1}), "0 or more"),
        (json!({"/arguments/0/count": "VARIANT"}), "the argument in: in `VARIANT`"),
        (json!({"/arguments/0/count": "1 << 60"}), "cannot have"),
        (json!({"/arguments/0/file": "short.npy"}), "only one of"),
        (json!({"/arguments/0/name": "out"}), "two arguments are named out"),
        (json!({"/arguments/1/reference": "short.npy"}), "it has 1000 elements"),
        (json!({"/arguments/1/output": false}), "the job has no output"),
        (json!({"/arguments/1/output": false, "/arguments/0/output": true}), "that is an input"),
        (json!({"/arguments/1/count": 970}), "after the end of out"),
        (json!({"/arguments/2/type": "f32"}), "takes an integer"),
        (json!({"/arguments/2/value": 0}), "leaves the output out as it was"),
        (json!({"/arguments/2/value": 1.5}), "1.5 is not a value of the type i32"),
        (json!({"/arguments/2/type": "i64"}), "of 4 bytes"),
        (json!({"/arguments/4/symbol": false}), "takes 4 arguments, and the job gives 5"),
        (json!({"/arguments/4/name": "fact"}), "no __constant__ or __device__ variable fact"),
    ] {
        write_job(&sandbox, &scale(changes));
        sandbox.tune("jobs/job.json").refuses(cause);
    }
    write_job(&sandbox, &scale(json!({})));
    sandbox.tune("jobs/job.json --exec-args 1").refuses("cannot take --exec-args");
    sandbox.write("jobs/planted.cu", "#define VARIANT 0\n#include \"planted.cuh\"\n");
    sandbox.tune("jobs/job.json").refuses("the source sets VARIANT itself");
}
