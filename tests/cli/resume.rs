//! Runs that are killed or run out of disk, and are then resumed.

use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::in_place::planted;
use crate::support::{Sandbox, TUNE, host_program, wait_until};

/// Starts `tune`, and waits for the program to say that it is stuck.
fn start_until_stuck(sandbox: &Sandbox, line: &str) -> Child {
    let mut tuner = sandbox.command(TUNE, line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !sandbox.path("stuck").exists() {
        assert!(tuner.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    tuner
}

fn kill(mut tuner: Child, sandbox: &Sandbox) {
    tuner.kill().unwrap();
    tuner.wait().unwrap();
    wait_until(|| sandbox.processes().is_empty() && fs::read_dir(sandbox.path("tmp")).unwrap().count() == 0);
}

fn values(trials: &[Value], name: &str) -> Vec<i64> {
    let mut values: Vec<i64> = trials.iter().map(|trial| trial["params"][name].as_i64().unwrap()).collect();
    values.sort();
    values
}

#[test]
fn a_killed_run_leaves_nothing_behind_and_resumes_with_its_best() {
    let sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    // It sticks once two trials are recorded, with a child that has left its process group.
    let body = r#"ms /= N;
        if (N > 1 && access("stuck", F_OK) && system("[ $(cat run/journal.jsonl | wc -l) -gt 2 ]") == 0) {
            if (!fork()) { setsid(); fclose(fopen("stuck", "w")); }
            for (;;) pause();
        }"#;
    sandbox.write("app.cu", host_program(body));
    let line = "app.cu --timing whole --controls none --param N=2..7 --pool-size 1 --run-dir run";
    kill(start_until_stuck(&sandbox, line), &sandbox);
    let before = sandbox.read("run/journal.jsonl");
    sandbox.write("run/journal.jsonl", format!("{before}{{\"trial\":9,\"gener"));
    sandbox.tune("report run").ok();
    assert!(sandbox.read("run/report.html").contains("<h1>Unfinished"));

    sandbox.tune(line).refuses("--resume");
    let result = sandbox.tune(&format!("{line} --resume --json")).ok().says("Going on from 2 trials").json();
    assert_eq!(
        [&result["params"], &result["trials"], &result["distinct"]],
        [&json!({"N": 7}), &json!(6), &json!(6)]
    );
    assert!(sandbox.read("run/journal.jsonl").starts_with(&before));
    assert_eq!(values(&sandbox.trials("run"), "N"), [2, 3, 4, 5, 6, 7]);

    let again = sandbox.tune(&format!("{line} --resume --json")).ok().json();
    assert_eq!(
        [&again["verdict"], &again["params"], &again["trials"]],
        [&json!("improved"), &result["params"], &json!(6)]
    );
}

#[test]
fn the_latest_run_is_resumed_only_under_the_same_conditions() {
    let mut sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    let source = format!("#include \"own.h\"\n{}", host_program("ms /= N;"));
    sandbox.write("app.cu", source).write("own.h", "// one\n");
    let line = "app.cu --timing whole --controls none --param N=2 --resume";
    sandbox.tune(line).ok();
    let best = sandbox.bytes("app_best_config.bin");
    sandbox.tune(&format!("{line} -D X")).refuses("the compiler's options: ");
    sandbox.tune(&format!("{line} --exec-args 1")).refuses("the program's arguments: none then, 1 now");
    sandbox.tune(&format!("{line} --objective spills")).refuses("the objective: time then");
    sandbox.tune(&format!("{line} --sum-times")).refuses("--sum-times: false then, true now");
    let other = Sandbox::with_fake_gpu(8, 0, 13010);
    sandbox.set("LD_LIBRARY_PATH", other.path("driver"));
    sandbox
        .tune(line)
        .refuses("sm_90 then, sm_80 now")
        .says("the driver: for CUDA 13.0 then, for CUDA 13.1 now");
    sandbox.write("own.h", "// two\n").tune(line).refuses("own.h has changed");
    assert_eq!(sandbox.bytes("app_best_config.bin"), best);
}

#[test]
fn a_search_in_place_is_resumed_and_its_paused_program_does_not_outlive_a_kill() {
    let sandbox = planted(Sandbox::with_simulator());
    // Variant 8 hangs, so the run cannot end by itself before it is killed.
    let line = "app.cu --timing in-place --controls none --param VARIANT=0,1,2,8 --run-dir run -j 1";
    let tuner = sandbox.command(TUNE, line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| {
        fs::read_to_string(sandbox.path("run/in-place.jsonl"))
            .is_ok_and(|text| text.matches('\n').count() > 1)
    });
    kill(tuner, &sandbox);
    let result = sandbox.tune(&format!("{line} --resume --json")).ok().says("Going on from").json();
    assert_eq!([&result["verdict"], &result["params"]], [&json!("improved"), &json!({"VARIANT": 1})]);
    assert_eq!(values(&sandbox.journal("run/in-place.jsonl"), "VARIANT"), [0, 1, 2, 8]);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_stops_the_run_and_blames_no_candidate() {
    let sandbox = Sandbox::new();
    let body = r#"if (N == 3 && system("head -c 9999 /dev/zero | dd status=none of='small disk/out'")) return 1; ms /= N;"#;
    sandbox.write("app.cu", host_program(body)).write("small disk/.keep", "");
    let mount =
        "mount -t tmpfs -o size=64k none 'small disk'; cat /dev/zero > 'small disk/filler' 2> /dev/null";
    sandbox.script("cramped", &format!("{mount}; exec \"$@\""));
    let cramped = |line: &str| sandbox.run("unshare", &format!("-m ./cramped '{TUNE}' {line}"));
    let program = "app.cu --objective time --controls none --param N=2,3 --run-dir run --resume --json";
    let command =
        r#"search --param N=3 --run-dir other --resume --json -- sh -c 'cp app.cu "small disk" && echo 1'"#;
    for line in [program, command] {
        cramped(line).exits(1).says("a disk is full").says("holds small disk").says("--resume");
        let result = sandbox.tune(line).ok().json();
        assert_eq!([&result["params"], &result["invalid"]], [&json!({"N": 3}), &json!(0)]);
    }
}

#[test]
fn a_candidate_that_only_says_that_a_disk_is_full_is_invalid() {
    let sandbox = Sandbox::new();
    let body = r#"if (N == 3) { puts("./out.bin: No space left on device"); return 1; } ms /= N;"#;
    sandbox.write("app.cu", host_program(body));
    sandbox.script(
        "try",
        "case $1 in 1) /bin/echo > /dev/full;; 3) echo Disk quota exceeded;; *) echo 1;; esac",
    );
    for line in [
        "app.cu --objective time --controls none --param N=2,3 --json",
        "search --param N=1..3 --json -- ./try {N}",
    ] {
        let result = sandbox.tune(line).ok().json();
        assert_eq!([&result["params"], &result["invalid_by_cause"]["crash"]], [&json!({"N": 2}), &json!(1)]);
    }
}

#[test]
fn a_journal_that_could_not_be_written_is_resumed_to_the_same_budget() {
    let sandbox = Sandbox::new();
    let line = "search --param N=1..999 --evaluations 60 -j 4 --run-dir run --resume -- echo {N}";
    sandbox.script("cramped", "trap '' XFSZ; ulimit -f 4; exec \"$@\"");
    sandbox
        .run(sandbox.path("cramped"), &format!("'{TUNE}' {line}"))
        .exits(1)
        .says("cannot write run/journal.jsonl");
    sandbox.tune(&line.replace("echo", "printf")).refuses("another command");
    sandbox.tune(line).ok().prints("60 candidates");
    let mut tried = values(&sandbox.trials("run"), "N");
    tried.dedup();
    assert_eq!((tried.len(), sandbox.trials("run").len()), (60, 60));
}

#[test]
fn a_run_that_is_still_going_cannot_be_resumed() {
    let sandbox = Sandbox::new();
    let line = "search --param N=1,2 --run-dir run --resume -- sh -c 'touch stuck; sleep 600'";
    let tuner = start_until_stuck(&sandbox, line);
    sandbox.tune(line).refuses("another run is writing");
    kill(tuner, &sandbox);
}

#[test]
fn a_resumed_search_takes_the_baseline_that_it_is_given_and_keeps_its_earlier_result() {
    let sandbox = Sandbox::new();
    sandbox.script("try", "[ -e stop ] && kill $PPID && sleep 600; echo $1");
    let search = |more: &str| {
        sandbox
            .tune(&format!("search --param N=1..99 --confirm 5 --run-dir run --resume {more} -- ./try {{N}}"))
    };
    search(r#"--baseline '{"N": 99}' --evaluations 3"#).ok().prints("Improved");
    search(r#"--baseline '{"N": 1}' --evaluations 4"#).ok().prints("No gain");
    let best = sandbox.read("run/best_config.json");
    sandbox.write("stop", "");
    search(r#"--baseline '{"N": 1}' --evaluations 9"#).exits(130).prints("unconfirmed_config.json");
    assert_eq!(sandbox.read("run/best_config.json"), best);
    assert!(sandbox.read("run/earlier_result.json").contains("no_gain"));
}

#[test]
fn a_timeout_ends_a_child_that_left_its_group_and_a_failed_run_has_a_report() {
    let sandbox = Sandbox::new();
    let line =
        "search --param N=1 --run-timeout 1 --run-dir run --resume -- sh -c 'setsid sleep 600 & sleep 600'";
    sandbox.tune(line).exits(1).says("tries no failure again");
    wait_until(|| sandbox.processes().is_empty());
    assert!(sandbox.read("run/report.html").contains("<h1>Failed"));
}
