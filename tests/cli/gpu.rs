//! What only a real GPU can show. Run these with `cargo test -- --ignored`.

use serde_json::json;

use crate::support::{REDUCTION, SPILLS, Sandbox, blob, site};

#[test]
#[ignore = "needs a GPU"]
fn the_examples_are_tuned_and_replayed() {
    let sandbox = Sandbox::with_gpu();
    sandbox.write("reduction.cu", REDUCTION).write("spills.cu", SPILLS);
    let result = sandbox.tune("reduction.cu --timing whole --generations 1 --pool-size 6 --json").ok().json();
    assert_eq!(
        [&result["trials"], &result["invalid"], &result["verified"]],
        [&json!(6), &json!(0), &json!(true)]
    );
    assert!(
        result["conditions"]["gpu"].is_string() && result["best"].as_f64() <= result["baseline"].as_f64()
    );
    sandbox.tune("reduction.cu --benchmark-only --runs 2 --nvcc-options '--apply-controls reduction_best_config.bin'").ok().prints("with blob");
    sandbox.tune("spills.cu --benchmark-only --runs 1").ok().prints("Measured");
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_measures_normally_after_a_bad_access_a_hang_and_a_missing_write() {
    let sandbox = Sandbox::with_gpu();
    let faults = "if (FAULT == 1) partials[1ll << 40] = 0;
        while (FAULT == 2 && *(volatile const int*)input >= 0) {}
        if (FAULT == 3) return;
        constexpr int kLoads";
    sandbox.write("app.cu", REDUCTION.replace("// tune:", "//").replace("constexpr int kLoads", faults));
    sandbox.tune("app.cu -D FAULT=0 --param FAULT=1..4 --timing whole --controls none --run-timeout 6 --run-dir run").ok();
    let mut causes: Vec<String> = sandbox
        .trials("run")
        .iter()
        .map(|trial| format!("{} {}", trial["params"]["FAULT"], trial["invalid"]["cause"]))
        .collect();
    causes.sort();
    assert_eq!(causes, [r#"1 "crash""#, r#"2 "timeout""#, r#"3 "wrong_result""#, "4 null"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_prefetch_far_outside_every_allocation_does_no_harm() {
    let sandbox = Sandbox::with_gpu();
    sandbox
        .write("app.cu", REDUCTION)
        .write("far.bin", blob(&[site("lookahead", "partial_sums", "app.cu", 1024)]));
    let result = sandbox.tune("app.cu --benchmark-only --runs 2 --apply-controls far.bin --json").ok().json();
    assert_eq!(result["verified"], true);
}

#[test]
#[ignore = "needs a GPU"]
fn code_for_another_architecture_is_refused() {
    let sandbox = Sandbox::with_gpu();
    let own = sandbox
        .write("spills.cu", SPILLS)
        .tune("spills.cu --benchmark-only --objective spills --json")
        .ok()
        .json()["conditions"]["arch"]
        .clone();
    let own = own.as_str().unwrap();
    let other = if own.starts_with("sm_8") { "sm_90" } else { "sm_80" };
    sandbox.tune(&format!("spills.cu --arch {other}")).refuses(&format!("--arch {own}"));
}

#[test]
#[ignore = "needs a GPU, and CMake"]
fn the_cmake_example_is_tuned_through_its_own_build() {
    let mut sandbox = Sandbox::with_gpu();
    // nvcc's own -arch=native fails when TMPDIR holds a space.
    sandbox.set("TMPDIR", std::env::temp_dir());
    crate::project::write_cmake_example(&sandbox);
    let run = sandbox.tune("--build 'cmake -B build && cmake --build build' --run build/histogram --generations 1 --pool-size 6").ok();
    println!("{}{}", run.stderr, run.stdout);
    // The three values of the host's macro by whole runs, and then the pool in place.
    run.says("It compiles histogram.cu").says("Timing in place").prints("9 candidates");
}

#[test]
#[ignore = "needs a GPU, and Triton"]
fn the_triton_example_is_tuned_through_its_ptxas() {
    let mut sandbox = Sandbox::with_gpu();
    sandbox.set("TRITON_CACHE_DIR", sandbox.path("users-cache"));
    sandbox.write("softmax.py", include_str!("../../examples/triton/softmax.py"));
    let run = sandbox.tune("--run 'python3 softmax.py' --generations 1 --pool-size 1 --runs 1").ok();
    println!("{}{}", run.stderr, run.stdout);
    run.says("1 kernel").says("Timing in place").prints("1 new program").prints("bit for bit");
    assert!(!sandbox.path("users-cache").exists());
}

#[test]
#[ignore = "needs a GPU"]
fn planted_faults_are_caught_in_place() {
    crate::in_place::planted_faults_are_caught(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn tolerances_hold_in_place() {
    crate::in_place::tolerances_cover_rounding_and_no_more(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn allocators_and_streams_are_followed_in_place() {
    crate::in_place::every_allocator_and_stream_is_followed(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn thrust_cooperative_launches_and_variables_of_every_kind_run_in_place() {
    let sandbox = Sandbox::with_gpu();
    sandbox.write("app.cu", include_str!("../fixtures/launches.cu"));
    let outcomes = ["thrust", "together", "remembering"].map(|kernel| {
        let choice =
            if kernel == "thrust" { "--timing in-place".into() } else { format!("--kernel {kernel}") };
        let run =
            sandbox.tune(&format!("app.cu --exec-args {kernel} {choice} --controls ptx --generations 1"));
        println!("{}{}", run.stderr, run.stdout);
        run.stdout.contains("outputs   compared") && !run.stdout.contains("failed the check")
    });
    assert_eq!(outcomes, [true; 3]);
}

#[test]
#[ignore = "needs a GPU"]
fn planted_faults_are_caught_in_a_job() {
    crate::jobs::planted_faults_are_caught(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn references_tolerances_and_scratch_hold_in_a_job() {
    crate::jobs::references_tolerances_and_scratch_hold(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn the_launch_is_tuned_in_a_job() {
    crate::jobs::the_launch_is_tuned_with_one_compile(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_is_tuned_without_its_program() {
    crate::capture::a_capture_is_tuned_without_its_program(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_captured_kernel_is_held_to_the_code_that_ran() {
    crate::capture::the_programs_own_code_is_the_reference_and_a_compilers_gain_is_not_ours(
        Sandbox::with_gpu(),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn every_way_to_launch_is_replayed() {
    crate::capture::every_way_to_launch_is_replayed(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn planted_faults_are_caught_in_a_shared_library() {
    crate::watched::planted_faults_are_caught_in_a_shared_library(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_and_several_workloads_are_timed_in_place() {
    crate::watched::a_graph_and_several_workloads_are_timed_in_place(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn relocatable_code_is_linked_for_each_candidate() {
    crate::watched::relocatable_code_is_linked_for_each_candidate(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_at_one_launch_or_one_shape_is_caught() {
    crate::winners::a_fault_at_one_launch_or_one_shape_is_caught(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_winner_shares_variables_and_attributes() {
    crate::winners::variables_and_attributes_are_shared(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_gets_its_winner_at_each_change() {
    crate::winners::a_graph_gets_the_winner_at_each_change_and_shows_its_own_kernel(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn results_are_the_same_whether_a_guard_is_hit_or_missed() {
    crate::specialize::results_are_the_same_whether_a_guard_is_hit_or_missed(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn a_reshaped_launch_gives_the_same_results() {
    crate::variants::a_launch_is_reshaped(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn early_loads_give_the_same_results() {
    crate::variants::early_loads_give_the_same_results(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn results_are_the_same_whether_a_float_is_known_or_not() {
    crate::specialize::results_are_the_same_whether_a_float_is_known_or_not(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn loads_pass_stores_only_between_distinct_allocations() {
    crate::variants::loads_pass_stores_only_between_distinct_allocations(Sandbox::with_gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn rewritten_arithmetic_gives_the_same_bits() {
    crate::rewritten::the_bits_are_the_same(Sandbox::with_gpu());
}
