//! Timing in place, on a simulated GPU. gpu.rs runs the public functions here on a real one.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Ran, Sandbox, TUNE, toolkits};

pub fn planted(sandbox: Sandbox) -> Sandbox {
    sandbox.write("app.cu", include_str!("../fixtures/planted.cu"));
    sandbox.write("planted.cuh", include_str!("../fixtures/planted.cuh"));
    sandbox
}

/// Leaves VARIANT only the kernels that the program launches when it is asked for no other.
pub fn without_spare_kernels(sandbox: Sandbox) -> Sandbox {
    let kernels = sandbox.read("planted.cuh");
    let empty = "__global__ void sum(float*, float*, int, int) {}\n__global__ void raise_to(int*, int, int, int) {}\n";
    sandbox.write("planted.cuh", kernels.split_once("// Its result depends").unwrap().0.to_owned() + empty);
    sandbox
}

/// Tunes VARIANT alone. Gives the run, and how each value did, in their order.
fn try_variants(sandbox: &Sandbox, values: &str, more: &str) -> (Ran, Vec<String>) {
    try_variants_of(sandbox, &format!("app.cu {more}"), values)
}

pub fn try_variants_of(sandbox: &Sandbox, program: &str, values: &str) -> (Ran, Vec<String>) {
    let _ = fs::remove_dir_all(sandbox.path("run"));
    let line =
        format!("{program} --timing in-place --controls none --param VARIANT={values} --run-dir run --json");
    let run = sandbox.tune(&line).ok();
    let mut trials = sandbox.journal("run/in-place.jsonl");
    trials.sort_by_key(|trial| trial["params"]["VARIANT"].as_i64());
    (run, trials.iter().map(|trial| trial["invalid"]["cause"].as_str().unwrap_or("ok").into()).collect())
}

fn fields(result: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| result[name].clone()).collect()
}

pub fn planted_faults_are_caught(sandbox: Sandbox) {
    let (run, causes) = try_variants(&planted(sandbox), "1..9", "--exec-args quiet");
    let wrong = "wrong_result";
    // Fast; a wrong answer, a missing write, a stray write, a spoilt input, a NaN; an illegal access; a hang; a last bit.
    assert_eq!(causes, ["ok", wrong, wrong, wrong, wrong, wrong, "crash", "timeout", wrong]);
    let result = run.says("6 candidates differed from the baseline's").says("--rtol").json();
    assert_eq!(
        fields(&result, &["verdict", "params", "verified", "timer"]),
        json!(["improved", {"VARIANT": 1}, false, "kernels"])
    );
    // The macro changes every kernel, and only those that ran were compared.
    assert_eq!(
        fields(&result["in_place"], &["unverified", "unlaunched"]),
        json!([[], ["sum", "halve", "raise_to"]])
    );
    assert!(result["kernel_speedup"].is_f64());
}

pub fn tolerances_cover_rounding_and_no_more(sandbox: Sandbox) {
    let sandbox = planted(sandbox);
    let (run, causes) = try_variants(&sandbox, "2,6,9", "--rtol 1e-6 --cold-cache");
    assert_eq!(causes, ["wrong_result", "wrong_result", "ok"]);
    assert_eq!(run.json()["in_place"]["tolerance"], json!({"rtol": 1e-6, "atol": 0.0}));

    let (run, causes) = try_variants(&sandbox, "1,2", "--exec-args 'sum quiet'");
    assert_eq!(causes, ["ok", "wrong_result"]);
    assert_eq!(run.says("compared within rtol 1e-4").json()["in_place"]["unverified"], json!([]));
}

pub fn every_allocator_and_stream_is_followed(sandbox: Sandbox) {
    let sandbox = planted(sandbox);
    let per_thread = "async --nvcc-options '--default-stream per-thread'";
    for (allocator, toolkit) in
        [per_thread, "managed", "pitched", "pinned", "async"].into_iter().zip(toolkits().iter().cycle())
    {
        let options = format!("--nvcc '{}' --exec-args {allocator}", toolkit.path().display());
        assert_eq!(try_variants(&sandbox, "0,4", &options).1, ["ok", "wrong_result"], "{options}");
    }
}

#[test]
fn planted_faults_are_caught_in_a_program_that_prints_nothing() {
    planted_faults_are_caught(Sandbox::with_simulator());
}

#[test]
fn a_tolerance_covers_rounding_and_no_more() {
    tolerances_cover_rounding_and_no_more(Sandbox::with_simulator());
}

#[test]
fn a_stray_write_is_seen_in_memory_of_every_kind() {
    every_allocator_and_stream_is_followed(Sandbox::with_simulator());
}

#[test]
fn a_launch_that_changes_nothing_is_verified_at_the_first_or_called_unverified() {
    let sandbox = planted(Sandbox::with_simulator());
    let (run, causes) = try_variants(&sandbox, "1,3", "--exec-args 'raise quiet'");
    assert_eq!(
        (causes, &run.json()["in_place"]["unverified"]),
        (vec!["ok".into(), "wrong_result".into()], &json!([]))
    );

    // Only the last launch of the one changes anything, and the other has only zeros to add.
    for (arguments, wrong) in [("late", 3), ("sum zeros", 2)] {
        let (run, causes) =
            try_variants(&sandbox, &format!("1,{wrong}"), &format!("--exec-args '{arguments} quiet'"));
        assert_eq!(
            (causes, &run.json()["in_place"]["unverified"]),
            (vec!["ok".into(), "wrong_result".into()], &json!([]))
        );
    }

    let idle = "app.cu --exec-args 'idle quiet' --generations 1 --pool-size 2 --json";
    let result = sandbox.tune(idle).ok().says("cannot be verified keep their code").json();
    assert_eq!(fields(&result, &["verdict", "verified", "trials"]), json!(["no_gain", false, 0]));
    assert_eq!(sandbox.tune(&format!("{idle} --no-check")).ok().json()["trials"], 2);

    let result = try_variants(&sandbox, "1", "--exec-args 'idle quiet'")
        .0
        .says("raise_to is the same before and after")
        .json();
    assert_eq!(
        [&result["verified"], &result["in_place"]["unverified"]],
        [&json!(false), &json!(["raise_to"])]
    );
}

#[test]
fn a_winner_that_breaks_a_kernel_too_small_to_score_is_dropped() {
    let (run, causes) = try_variants(&planted(Sandbox::with_simulator()), "10", "");
    assert_eq!(causes, ["ok"]);
    let result = run.says("of tiny<<<1, 32>>>, the output differs").json();
    assert_eq!([&result["verdict"], &result["shortfall"]["stage"]], ["no_gain", "race"]);
}

#[test]
fn the_baseline_is_timed_as_candidates_are_and_a_total_is_called_one() {
    let mut sandbox = planted(Sandbox::with_simulator());
    let line = "app.cu --controls none --param VARIANT=1 --generations 1 --pool-size 1 --run-dir";
    sandbox.set("SIMULATED_CROWDING", "1");
    sandbox.tune(&format!("{line} run")).ok().says("ms over all launches (baseline");
    // A quick trial, and then thorough ones, as the baseline has.
    let times = &sandbox.journal("run/in-place.jsonl")[0]["details"]["times_ms"];
    assert!((times[0].as_f64().unwrap() / times[1].as_f64().unwrap() - 1.0).abs() < 1e-3, "{times}");
    assert!(sandbox.read("run/report.html").contains("total time over all launches"));
}

#[test]
fn a_winner_is_not_trusted_on_samples_alone() {
    let sandbox = planted(Sandbox::with_simulator());
    // Only every other value of so long a list is tried beforehand, and the host reads 11.
    let (run, _) = try_variants(&sandbox, "2,11,3,4,5,6,7,9,0", "--exec-args quiet");
    assert_eq!(run.says("VARIANT = 11 changes the host's code").json()["verdict"], "no_gain");

    // The NaN comes only in a launch that is neither the first, the last nor the one that is scored.
    let (run, _) = try_variants(&sandbox, "6", "--exec-args 'growing quiet dump'");
    assert_eq!(run.says("at launch 4 of scale").json()["verdict"], "no_gain");
    let (run, causes) = try_variants(&sandbox, "6", "--exec-args 'growing quiet dump' --proof-budget 1us");
    assert_eq!(causes, ["ok"]);
    assert_eq!(run.says("and the winner does not").json()["in_place"]["unverified"], Value::Null);
    sandbox
        .tune("app.cu --exec-args 'growing quiet dump' --benchmark-only --runs 2 --apply-controls app_best_config.bin")
        .ok()
        .says("--pass-regex")
        .says("with the blob the program does not");
}

#[test]
fn the_macros_gain_stands_if_their_program_cannot_be_replayed() {
    let sandbox = planted(Sandbox::with_simulator());
    sandbox.write("app.cu", sandbox.read("app.cu").replace("asked(\"unfit\")", "BLOCK == 256"));
    let run = sandbox.tune("app.cu --timing in-place --param BLOCK=64,256 --json").ok();
    assert_eq!(
        fields(&run.says("stands alone").json(), &["verdict", "params"]),
        json!(["improved", {"BLOCK": 256}])
    );
}

#[test]
fn a_gain_that_the_programs_timer_cannot_show_is_the_kernels_and_one_that_it_denies_is_not_claimed() {
    let sandbox = planted(Sandbox::with_simulator());
    let result = try_variants(&sandbox, "1", "--exec-args 'deaf shapes'").0.says("at 2 launches").json();
    assert_eq!(fields(&result, &["verdict", "timer"]), json!(["improved", "kernels"]));
    assert_eq!(
        [&result["speedup"], &result["in_place"]["unresolved"]["speedup"]],
        [&result["kernel_speedup"], &json!(1.0)]
    );

    let result = try_variants(&sandbox, "1", "--exec-args contrary").0.json();
    assert_eq!(fields(&result, &["verdict", "params", "kernel_speedup"]), json!(["no_gain", {}, null]));
    sandbox.tune("show run/faster_kernels_config.bin").ok().prints("VARIANT = 1");
}

#[test]
fn macros_for_the_host_and_controls_are_tuned_in_one_command() {
    let sandbox = planted(Sandbox::with_simulator());
    let result =
        sandbox.tune("app.cu --param BLOCK=64,256 --controls ptx --generations 3 --run-dir run --json");
    let result = result.ok().says("changes the host's code").json();
    assert_eq!(
        [&result["verdict"], &result["params"]["BLOCK"], &result["trials"]],
        [&json!("improved"), &json!(256), &json!(47)]
    );
    assert!(result["params"].as_object().unwrap().len() > 1, "{result}");
    assert!(
        (result["kernel_speedup"].as_f64().unwrap() / result["speedup"].as_f64().unwrap() - 1.0).abs() < 0.02
    );

    let trials = sandbox.journal("run/in-place.jsonl");
    assert!(trials.iter().all(|trial| !trial["params"].to_string().contains(":tiny")));
    let steps = trials.iter().flat_map(|trial| trial["details"]["build"]["steps"].as_array()).flatten();
    assert!(steps.into_iter().all(|step| step == "ptxas"));

    let replay =
        sandbox.tune("app.cu --benchmark-only --apply-controls app_best_config.bin --runs 2 --json").ok();
    assert!(!replay.stderr.contains("warning"), "{}", replay.stderr);
    assert_eq!(replay.json()["best"], result["best"]);
}

#[test]
fn a_macro_for_the_device_is_searched_in_place_beside_one_for_the_host() {
    let sandbox = planted(Sandbox::with_simulator());
    let macros = "--param BLOCK=64,256 --param VARIANT=0,1 --controls ptx --generations 2 --strategy random";
    let result = sandbox.tune(&format!("app.cu {macros} --run-dir run --json")).ok().json();
    assert_eq!([&result["params"]["BLOCK"], &result["params"]["VARIANT"]], [256, 1]);
    let trials = sandbox.journal("run/in-place.jsonl");
    assert!(
        trials.iter().all(|it| it["params"]["BLOCK"] == 256)
            && trials.iter().any(|it| it["params"]["VARIANT"] == 0)
    );
}

#[test]
fn where_it_cannot_apply_it_says_why() {
    let mut sandbox = planted(Sandbox::with_simulator());
    let short = "app.cu --controls ptx --generations 1 --pool-size 1";
    let run = sandbox.tune(&format!("{short} --exec-args unfit --json")).ok();
    assert_eq!(
        run.says("Timing whole runs, not kernels in place: the command exited with status 9").json()["in_place"],
        Value::Null
    );
    sandbox.tune(&format!("{short} --exec-args 'unfit quiet'")).refuses("exited with status 9");
    sandbox.tune(&format!("{short} --timing in-place --exec-args second-gpu")).ok().says("Timing in place");
    sandbox
        .tune(&format!("{short} --timing in-place --nvcc-options '-G --no-compress'"))
        .refuses("for debugging");

    let pointers = "__device__ int twice(int n) { return 2 * n; }\n__device__ int (*pointer)(int) = twice;\n__constant__ float factor;";
    let kernels = sandbox.read("planted.cuh").replace("__constant__ float factor;", pointers);
    sandbox
        .write("calls/app.cu", sandbox.read("app.cu"))
        .write("calls/planted.cuh", kernels.replace("work(cycles);", "work(pointer(cycles));"));
    sandbox.tune("calls/app.cu --kernel scale").refuses("left alone: it uses device function pointers");

    sandbox.set("SIMULATED_BYTES", "100000");
    sandbox.tune(&format!("{short} --timing in-place")).refuses("no room for a copy");
}

#[test]
fn bad_options_are_refused() {
    let sandbox = planted(Sandbox::with_simulator());
    sandbox
        .tune("app.cu --kernel scal")
        .refuses("no kernel of its own named scal")
        .says("it launches scale, tiny");
    sandbox.tune("app.cu --rtol -1").refuses("0 or more");
    sandbox.tune("app.cu --atol 1 --timing whole").refuses("do not go with --timing whole");
    sandbox.tune("app.cu --timing in-place --objective spills").refuses("needs a GPU");
    sandbox.tune("app.cu --param BLOCK=128 --exec-args quiet").refuses("prints no verdict");
}

#[test]
fn an_interrupt_leaves_the_best_so_far_and_no_server() {
    let sandbox = planted(Sandbox::with_simulator());
    let mut command =
        sandbox.command(TUNE, "app.cu --timing in-place --time-budget 10m --run-dir run --json");
    let mut tuner = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let servers = || sandbox.processes().iter().filter(|line| line.contains("/fd/")).count();
    while fs::read_to_string(sandbox.path("run/in-place.jsonl")).unwrap_or_default().lines().count() < 4 {
        assert!(tuner.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(servers(), 1);
    kill_process(Pid::from_child(&tuner), Signal::INT).unwrap();
    let result = Ran::from(tuner.wait_with_output().unwrap()).exits(130).json();
    assert_eq!(
        fields(&result, &["verdict", "timer", "config_path"]),
        json!(["interrupted", "kernels", "run/unconfirmed_config.bin"])
    );
    assert_eq!(servers(), 0);
}
