//! Reading the times, scores and verdicts that programs print.

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox};

/// Prints the file that its argument names, with the macro N at the end of the name.
const PRINTER: &str = r#"#include <stdio.h>
#ifndef N
#define N 0
#endif
int main(int, char** argv) {
    char name[99];
    snprintf(name, sizeof name, "%s%d", argv[1], N);
    FILE* file = fopen(name, "r");
    for (int c; (c = getc(file)) != EOF;) putchar(c);
}"#;

fn printer() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", PRINTER);
    sandbox
}

/// Runs the baseline with each output as a workload, so that one build serves a whole table.
fn baselines(sandbox: &Sandbox, outputs: &[impl AsRef<str>], flags: &str) -> Ran {
    let mut line = format!("app.cu --objective time --benchmark-only {flags}");
    for (place, output) in outputs.iter().enumerate() {
        sandbox.write(&format!("case{place}_0"), output.as_ref());
        line += &format!(" --exec-args case{place}_");
    }
    sandbox.tune(&line)
}

#[track_caller]
fn check_times(sandbox: &Sandbox, table: &[(&str, &str)], flags: &str) {
    let outputs: Vec<String> = table.iter().map(|(output, _)| format!("{output}\nPASSED\n")).collect();
    let run = baselines(sandbox, &outputs, flags).ok();
    for (place, (output, ms)) in table.iter().enumerate() {
        assert!(run.stderr.contains(&format!("with case{place}_: {ms} ms")), "{output}\n{}", run.stderr);
    }
}

#[test]
fn a_time_is_read_whole() {
    let table = [
        ("Time: 3 ms", "3.000"),
        ("Time: 1\u{a0}100,0 us", "1.100"),
        ("Time: 1\u{202f}100\u{a0}µs", "1.100"),
        ("Time: 1\u{2009}100.0 us", "1.100"),
        ("Time: 1'100 us", "1.100"),
        ("Time: 1_100 us", "1.100"),
        ("Time: 1.100,0 us", "1.100"),
        ("Time: 11,00,000 ns", "1.100"),
        ("Time: 1.1e−3 s", "1.100"),
        ("Time: 2.000 +/- 0.400 ms", "2.000"),
        ("Time: 2.000±0.400ms", "2.000"),
        ("Time: 2.000 +- 0.400 ms", "2.000"),
        ("Time: (2.0 ± 0.4) ms", "2.000"),
        ("Time: 2.0(4) ms", "2.000"),
        ("Time (mean ± σ):   2.0 ms ±  400 us", "2.000"),
        ("Time: 2 ms (std 0.4 ms)", "2.000"),
        ("mean 2.0, stddev 0.4 ms", "2.000"),
        ("time (ms): 2.0 +/- 0.4", "2.000"),
        ("Elapsed: 1m 2.5s", "62500"),
        ("Elapsed: 1 minute and 2.5 seconds", "62500"),
        ("Kernel: 1 min 2 s", "62000"),
        ("Kernel: 1h2m3s", "3723000"),
        ("real\t0m2.500s", "2500"),
        ("Elapsed: 1.5 min", "90000"),
        ("took 1s 500ms", "1500"),
        ("Elapsed: 1:02.5", "62500"),
        ("Time: 00:01:02.5", "62500"),
        ("[12:30:01] 2D, 1M elements, 5 m apart: 3 ms", "3.000"),
        ("block=256 min 900 us", "0.9000"),
        ("Kernel time 3d (ms): 1.5\nElapsed: 0:00:02", "1.500"),
        ("Size: 1024 - 3.25 ms", "3.250"),
        ("runs 10 min 2.5 s, max unknown", "2500"),
        ("\x1b]0;9 s\x07\x1b[1mTime\x1b(B\x1b[m: 1\x1b[38:5:2m.5\x1b[K ms", "1.500"),
        ("50\x1b[2K\x1b[1G1.5 ms", "1.500"),
    ];
    check_times(&printer(), &table, "");
}

#[test]
fn a_doubtful_time_stops_at_the_baseline_and_the_flag_settles_it() {
    let sandbox = printer();
    for line in ["Time: 1 100,0 us", "Time: 1,100 us", "Time: 0.9-1.1 ms", "Time: 1:02"] {
        baselines(&sandbox, &[line], "--no-check").refuses(line).says("--time-regex");
    }
    baselines(&sandbox, &["1 100 us"], r"--no-check --time-regex '(\d+) us'").refuses("one number or two");
    let settled = [("Time: 1 100,0 us", "1.100"), ("Time: 1,100 us", "1.100"), ("Time: 0.9-1.1 ms", "1.100")];
    check_times(&sandbox, &settled, r"--time-regex 'Time: (?:\S+-)?(?<decimal_point>[0-9., ]+)'");
    let parts =
        [("1.5 us", "0.001500"), ("1,100.2 us", "1.100"), ("2 ± 1 us", "0.002000"), ("1ms 500 us", "1.500")];
    check_times(&sandbox, &parts, r"--time-regex '(\d+) us'");
}

#[test]
fn a_candidate_gains_nothing_by_crossing_a_group_or_a_unit_or_by_failing() {
    let sandbox = printer();
    let passed = "Passed: 2 Failed: 0";
    for (name, times) in [
        ("short", ["950,0 us", "1 100,0 us", "475,0 us", "1,0 us"]),
        ("long", ["59.0s", "1m 2.5s", "29.5s", "1.0s"]),
    ] {
        for (n, time) in times.iter().enumerate() {
            let verdict = if n == 3 { "Passed: 0 Failed: 2" } else { passed };
            sandbox.write(&format!("{name}{n}"), format!("Time: {time}\n{verdict}\n"));
        }
    }
    for (name, slower) in [("short", 1.1), ("long", 62500.0)] {
        let line = format!("app.cu --objective time --controls none --param N=1..3 --exec-args {name}");
        let result = sandbox.tune(&format!("{line} --run-dir {name}-run --json")).ok().json();
        assert_eq!(
            [&result["params"], &result["invalid_by_cause"]],
            [&json!({"N": 2}), &json!({"wrong_result": 1})]
        );
        assert!((result["speedup"].as_f64().unwrap() - 2.0).abs() < 1e-9);
        let trial = sandbox
            .trials(&format!("{name}-run"))
            .into_iter()
            .find(|trial| trial["params"]["N"] == 1)
            .unwrap();
        assert!((trial["score"].as_f64().unwrap() / slower - 1.0).abs() < 1e-9, "{trial}");
    }
}

#[test]
fn counts_of_passes_and_failures_are_read_for_what_they_say() {
    let sandbox = printer();
    let timed = |verdict: &str| format!("Time: 3 ms\n{verdict}\n");
    let passes = [
        "PASSED",
        "2 passed | 0 failed",
        "Passed: 2 Failed: 0",
        "passed=2 failures=0 errors=0",
        "max_errors = 10\nactivation: none PASS",
        "PASSED 1/3\nPASSED 2/3\nPASSED 3/3",
        "===== 3 passed, 1 skipped, 1 xfailed in 0.12s =====",
        "[       OK ] Gemm.Small (0 ms)\n[  PASSED  ] 1 test.",
        "1/1 Test #1: gemm ....   Passed    0.01 sec\n100% tests passed, 0 tests failed out of 1",
        "All tests passed (3 assertions in 2 test cases)",
        "[doctest] test cases: 2 | 2 passed | 0 failed | 0 skipped",
        "test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured",
        "Ran 3 tests in 0.001s\n\nOK (skipped=1, expected failures=1)",
    ];
    let flags = r"--time-regex '^Time: (\S+)'";
    baselines(&sandbox, &passes.map(timed), flags).ok();
    for verdict in [
        "Passed: 0 Failed: 2",
        "0 passed",
        "PASS=0",
        "PASS\nmismatches: 0.75%",
        "PASS\nzero FAILED",
        "OK\nfailures=2",
        "[  PASSED  ] 1 test.\n[  FAILED  ] 1 test, listed below:",
        "67% tests passed",
        "test cases: 2 | 1 passed | 1 failed",
        "test result: ok. 0 passed; 0 failed; 0 ignored",
        "== 3 passed, 1 error in 0.12s ==",
    ] {
        baselines(&sandbox, &[timed(verdict)], flags)
            .refuses(verdict.lines().last().unwrap())
            .says("--pass-regex");
    }
}

/// Searches over outputs, the first of them first.
fn search(sandbox: &Sandbox, outputs: &[&str], flags: &str) -> Ran {
    for (n, output) in outputs.iter().enumerate() {
        sandbox.write(&format!("out{n}"), output);
    }
    let values = (0..outputs.len()).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    sandbox.tune(&format!(
        r#"search --param N={values} --start-from '{{"N": 0}}' --json {flags} -- cat out{{N}}"#
    ))
}

#[test]
fn a_score_may_have_a_label_a_unit_or_a_colour() {
    let sandbox = Sandbox::new();
    for output in [
        "Score: 1.5",
        "SCORE=1.5 after 3 runs",
        r#"{"Score": 1.5, "runs": 3}"#,
        "1.5 ms",
        "1.5 GB/s",
        "\x1b[32m1.5\x1b[0m\n\x1b[0m",
        "Loss: 1.5",
        "Kernel time (ms): 1.5",
        "took 1.5 ± 0.2 ms",
        "Score: 1,5",
        "score=1.5 s, size=3",
        "Score=9 score=1.5",
    ] {
        assert_eq!(search(&sandbox, &[output], "").ok().json()["best"], 1.5, "{output}");
    }
    for (output, flags, cause) in [
        ("score=1 100 us", "", "one number or two"),
        ("score=1,100", "", "decimals or thousands"),
        ("score=1.5-2.5", "", "range"),
        ("score=0x10", "", "start of a word"),
        ("time: 1 size: 2", "", "--objective"),
        ("Error: 3", "", "--objective"),
        ("size: 3", "--objective time", "time=NUMBER"),
    ] {
        search(&sandbox, &[output], flags).exits(1).says(output).says(cause);
    }
    let flags = r#"--baseline '{"N": 0}'"#;
    search(&sandbox, &["time: 1 size: 2"], flags).refuses("time: 1 size: 2").says("--objective");
    assert_eq!(
        search(&sandbox, &["time: 1 size: 2"], &format!("{flags} --objective Size")).ok().json()["best"],
        2.0
    );
}

#[test]
fn scores_are_compared_in_the_unit_of_the_first() {
    let sandbox = Sandbox::new();
    let outcome = |outputs: &[&str], flags: &str| -> Value {
        let result = search(&sandbox, outputs, flags).ok().json();
        json!([result["params"]["N"], result["best"], result["invalid"]])
    };
    assert_eq!(outcome(&["900 us", "1.5 ms"], "-j 2"), json!([0, 900.0, 0]));
    assert_eq!(outcome(&["time=1.5 ms", "time=900 us"], "--objective time"), json!([1, 0.9, 0]));
    assert_eq!(outcome(&["Elapsed: 59.0s", "Elapsed: 1m 2.5s"], "--maximize"), json!([1, 62.5, 0]));
    assert_eq!(outcome(&["score: 900 MB/s", "score: 1.5 GB/s"], "--maximize"), json!([1, 1500.0, 0]));
    assert_eq!(outcome(&["900", "1.5k"], ""), json!([0, 900.0, 0]));
    assert_eq!(outcome(&["2 s/it", "1.5 it/s", "1", "Retries: 0"], ""), json!([0, 2.0, 3]));
    assert_eq!(outcome(&["score=2 slow", "score=1 fast"], ""), json!([1, 1.0, 0]));
    for outputs in [
        ["score: 1.5 Gtokens", "score: 900 Mtokens"],
        ["score: 1.5 million", "score: 900 thousand"],
        ["score: 1.5 megabytes", "score: 900 kilobytes"],
        ["score: 1.5 V", "score: 900 mV"],
        ["score (V): 1.5", "score (mV): 900"],
    ] {
        assert_eq!(outcome(&outputs, "--maximize"), json!([0, 1.5, 1]), "{outputs:?}");
    }
    assert_eq!(outcome(&["score=2 Tiled", "score=1 Morton"], ""), json!([1, 1.0, 0]));
    assert_eq!(outcome(&["mean=1.5 std=0.2", "mean=1.5 std=0.1"], "--objective std"), json!([1, 0.1, 0]));
    search(&sandbox, &["Retries: 0", "1.5"], "").refuses("retries").says("--objective");
    assert_eq!(outcome(&["Retries: 0", "1.5"], "--objective loss"), json!([1, 1.5, 1]));

    let outputs = ["900 us", "1.5 ms"];
    assert_eq!(outcome(&outputs, "--run-dir run --evaluations 1"), json!([0, 900.0, 0]));
    assert_eq!(outcome(&outputs, "--continue-from run"), json!([0, 900.0, 0]));
    assert_eq!(outcome(&outputs, "--run-dir run --resume"), json!([0, 900.0, 0]));
    assert_eq!(sandbox.trials("run")[1]["score"], 1500.0);
    let flags = r#"--baseline '{"N": 0}' --confirm 5 --remote exec:env --shared-folder"#;
    let confirmed = search(&sandbox, &["1.5 ms", "750 us"], flags).ok().json();
    assert_eq!(confirmed["speedup"].as_f64().map(f64::round), Some(2.0));
}
