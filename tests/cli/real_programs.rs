//! Programs as they are: several workloads, several times, output files, and a GPU that is not ours alone.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, host_program};

const MACROS_ONLY: &str = "app.cu --objective time --controls none";

#[test]
fn several_workloads_are_tuned_together_and_none_is_made_slower() {
    let sandbox = Sandbox::new();
    // 2 has the best mean, and slows the second workload. 4 fails it.
    let body = r#"const bool is_big = argv[1][0] == 'b';
        if (argv[1][0] == 'x') return 3;
        ms = is_big ? (N == 2 ? 82 : N == 3 ? 20 : 80) : N == 2 ? 0.1 : N == 4 ? 0.01 : 8;
        passed = !is_big || N != 4;"#;
    sandbox.write("app.cu", host_program(body));
    let line = format!("{MACROS_ONLY} --param N=2..4 --exec-args small --exec-args 'big one'");
    let result = sandbox.tune(&format!("{line} --json --run-dir run")).ok().json();
    let each = result["comparison"]["workloads"].as_array().unwrap().iter().map(|part| &part["speedup"]);
    let speedups: Vec<f64> =
        each.chain([&result["speedup"]]).map(|speedup| speedup.as_f64().unwrap().round()).collect();
    assert_eq!((&result["params"], speedups), (&json!({"N": 3}), vec![1.0, 4.0, 2.0]));
    assert!(sandbox.read("run/journal.jsonl").contains("with big one, it printed"));
    let replay = result["commands"]["replay"].as_str().unwrap().strip_prefix("tune ").unwrap();
    sandbox
        .tune(replay)
        .ok()
        .prints("with big one: 80.00 ms to 20.00 ms")
        .prints("with small: 8.000 ms to 8.000 ms");
    let trade_offs = sandbox.tune(&format!("{line} --objective code-size --json")).ok().json();
    assert_eq!(trade_offs["front"][0]["params"], json!({"N": 3}));
    sandbox.tune(&format!("{line} --exec-args x")).refuses("with x, it exited with status 3");
}

#[test]
fn a_slowdown_that_only_the_confirmation_shows_drops_the_finalist() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("if (N == 2) ms = argv[1][0] == 'a' ? 1 : 8.06;"));
    let run = sandbox.tune(&format!("{MACROS_ONLY} --param N=2 --exec-args a --exec-args b")).ok();
    run.says("slower with b").prints("No gain");
}

#[test]
fn several_times_are_summed_and_one_that_is_missing_is_no_gain() {
    let sandbox = Sandbox::new();
    let body = r#"puts("CPU: 9 s"); if (N != 3) printf("copy: %d us\n", 2000 / N);"#;
    sandbox.write("app.cu", host_program(body));
    let line = format!("{MACROS_ONLY} --param N=2,3");
    sandbox.tune(&line).refuses("it printed 2 times").says("--sum-times");
    let run = sandbox.tune(&format!("{line} --sum-times")).ok().says("copy: 2000 us + Time");
    run.prints("10.00 ms").prints("N = 2").prints("it printed 1 times, and the baseline 2");
}

#[test]
fn an_output_file_stands_in_for_a_verdict() {
    let sandbox = Sandbox::new();
    let body = r#"if (N != 4) { FILE* out = fopen("out.txt", "w"); fputs(N == 3 ? "41" : "42", out); fclose(out); }
        printf("%.4f ms\n", 8.0 / N); return 0;"#;
    sandbox.write("app.cu", host_program(body)).write("input.txt", "mine");
    let line = format!("{MACROS_ONLY} --param N=2..4");
    sandbox.tune(&line).refuses("--compare-file");
    let result = sandbox.tune(&format!("{line} --compare-file out.txt --json")).ok().json();
    assert_eq!(
        [&result["params"], &result["verified"], &result["invalid_by_cause"]],
        [&json!({"N": 2}), &json!(true), &json!({"wrong_result": 2})]
    );
    let modified = || fs::metadata(sandbox.path("input.txt")).unwrap().modified().unwrap();
    let before = modified();
    sandbox.tune(&format!("{line} --compare-file input.txt")).refuses("did not write the file input.txt");
    assert_eq!((sandbox.read("input.txt").as_str(), modified()), ("mine", before));
}

#[test]
fn a_source_gives_the_same_result_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let clean = format!("// tune: N = 2, 4\n{}", host_program("ms /= N; // NOTE"));
    let windows = [&b"\xef\xbb\xbf"[..], clean.replace('\n', "\r\n").as_bytes()].concat();
    let (before, after) = clean.split_once("NOTE").unwrap();
    let latin = [before.as_bytes(), b"caf\xe9", after.as_bytes()].concat();
    for (name, source) in [("my app.cu", windows), ("latin.cu", latin)] {
        let result = sandbox
            .write(name, source)
            .tune(&format!("'{name}' --objective time --controls none --json"))
            .ok()
            .json();
        assert_eq!(result["params"], json!({"N": 4}), "{name}");
    }
}

#[test]
fn no_compiler_runs_while_the_winner_is_confirmed() {
    let sandbox = Sandbox::new();
    let names = r#"for file in $(grep -lszxF "WARPTUNE_CACHE=$WARPTUNE_CACHE" /proc/[0-9]*/environ); do cat ${file%environ}comm; done"#;
    sandbox.script("look", &format!("echo $({names} 2>/dev/null) >> seen"));
    sandbox.write("app.cu", host_program("ms /= N; passed = system(\"./look\") == 0;"));
    sandbox.tune(&format!("{MACROS_ONLY} --param N=2..6")).ok().says("in 10 interleaved pairs");
    for running in sandbox.read("seen").lines().rev().take(20) {
        let is_compiler =
            |name: &str| ["nvcc", "cicc", "ptxas", "cudafe++", "cc1plus", "gcc", "g++", "ld"].contains(&name);
        assert!(running.contains("tune") && !running.split(' ').any(is_compiler), "{running}");
    }
}

#[test]
fn a_compiler_may_print_what_is_not_utf_8() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.cu",
        [host_program("ms /= N;").as_bytes(), b"#if N == 3\n#error caf\xe9 closed\n#endif\n"].concat(),
    );
    sandbox.tune(&format!("{MACROS_ONLY} --param N=2,3")).ok().prints("1 did not build").prints("closed");
}

pub fn monitored() -> Sandbox {
    let sandbox = Sandbox::with_fake_gpu(7, 5, 13000);
    sandbox.write("driver/nvml.c", include_str!("../fixtures/fake_nvml.c"));
    sandbox.run("gcc", "-shared -fPIC driver/nvml.c -o driver/libnvidia-ml.so.1").ok();
    sandbox
}

#[test]
fn outside_load_and_lasting_throttling_are_flagged_and_a_passing_one_is_waited_out() {
    let sandbox = monitored();
    sandbox.write("app.cu", host_program("ms /= N;"));
    let warnings = || {
        let result = sandbox.tune("app.cu --timing whole --controls none --param N=2 --json").ok().json();
        assert_eq!([&result["verdict"], &result["conditions"]["driver"]], ["improved", "580.1.2"]);
        result["warnings"].to_string()
    };
    sandbox.write("hot", "...");
    assert_eq!((warnings().as_str(), sandbox.read("hot").len()), ("[]", 0));
    sandbox.write("hot", ".".repeat(1000)).write("other", "");
    let said = warnings();
    assert!(said.contains("slowed by heat") && said.contains("another program is using this GPU"), "{said}");
    assert_eq!(sandbox.read("hot").len(), 1000 - 2 * 10 - 10);
}

#[test]
fn the_doctor_says_what_is_wrong_and_how_to_mend_it() {
    let mut sandbox = Sandbox::new();
    sandbox.tune("doctor").ok().prints("builds and links").prints("nothing can be timed");
    sandbox.tune("doctor --nvcc missing").exits(1).prints("FAILED   compiler").prints("not checked");
    sandbox.write("file", "");
    sandbox.set("WARPTUNE_CACHE", "file/cache");
    sandbox.set("NVCC_PREPEND_FLAGS", "-ccbin /missing");
    sandbox.tune("doctor").exits(1).prints("set WARPTUNE_CACHE").prints("install a g++");
    let checks = Sandbox::with_fake_gpu(9, 0, 11080).tune("doctor --json").exits(1).json();
    assert!(checks["checks"][2]["detail"].as_str().unwrap().contains("update the driver"), "{checks}");
}
