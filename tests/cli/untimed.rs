//! Tuning by the compiler's figures, as on a machine with no GPU.

use serde_json::{Value, json};

use crate::support::{REDUCTION, SPILLS, Sandbox};

#[test]
fn the_main_job_does_real_work_with_no_gpu() {
    let sandbox = Sandbox::new();
    sandbox.write("reduction.cu", REDUCTION);
    let run = sandbox
        .tune("reduction.cu --arch sm_90 --generations 2 --pool-size 3")
        .ok()
        .prints("Untimed")
        .prints("reduction_untimed_config.bin");
    assert!(run.stderr.starts_with("No GPU was found"), "{}", run.stderr);
    assert!(!format!("{run:?}").contains("speedup") && !sandbox.path("reduction_best_config.bin").exists());
    sandbox
        .tune("reduction.cu --benchmark-only --nvcc-options '--apply-controls reduction_best_config.bin'")
        .refuses("reduction_untimed_config.bin");
}

#[test]
fn spills_are_removed_and_the_replay_shows_the_same_figures() {
    let sandbox = Sandbox::new();
    sandbox.write("spills.cu", SPILLS);
    let result = sandbox.tune("spills.cu --arch 90 --generations 1 --pool-size 6 --json").ok().json();
    assert_eq!(
        [&result["verdict"], &result["speedup"], &result["baseline"]],
        [&json!("untimed"), &Value::Null, &Value::Null]
    );
    assert!(result["figures"]["baseline"]["spill_bytes"].as_u64().unwrap() > 100);
    assert_eq!(result["figures"]["best"]["spill_bytes"], 0);
    let replay = sandbox
        .tune("spills.cu --benchmark-only --apply-controls spills_untimed_config.bin --json")
        .ok()
        .json();
    assert_eq!(replay["figures"], result["figures"]);
}

#[test]
fn ptx_is_tuned_alone_and_a_seed_repeats_with_any_number_of_jobs() {
    let sandbox = Sandbox::new();
    sandbox
        .write("k.cu", SPILLS.replace("__launch_bounds__(kBlock, MIN_BLOCKS)", ""))
        .tune("nvcc -ptx -arch=sm_90 k.cu")
        .ok();
    let search = |run: &str, flags: &str| {
        let result = sandbox.tune(&format!("k.ptx --arch 90 --objective registers --generations 5 --pool-size 6 --run-dir {run} --json {flags}")).ok().json();
        let mut trials = sandbox.trials(run);
        trials.sort_by_key(|trial| trial["trial"].as_u64());
        (
            result["figures"].clone(),
            result["params"].clone(),
            trials.iter().map(|trial| trial["params"].clone()).collect::<Vec<_>>(),
        )
    };
    let first = search("a", "--seed 3 --jobs 1");
    assert!(first.0["best"]["registers"].as_u64() < first.0["baseline"]["registers"].as_u64(), "{}", first.0);
    assert_eq!(first, search("b", "--seed 3 --jobs 4"));
    assert_ne!(first.2, search("c", "--seed 4").2);
    sandbox.tune("k.ptx --objective time").refuses("cannot be timed");
}

#[test]
fn a_gpu_that_cannot_run_the_architecture_is_refused_before_any_search() {
    let sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    sandbox.write("spills.cu", SPILLS);
    sandbox.tune("spills.cu --arch sm_80").refuses("--arch sm_90").says("--objective spills");
    assert!(!sandbox.path("warptune-runs").exists());
    sandbox.tune("spills.cu --arch sm_80 --objective code-size --benchmark-only").ok().prints("code bytes");
}
