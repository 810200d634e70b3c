//! Proving winners in the program and swapping them in, on a simulated GPU. gpu.rs runs the public functions here on a real one.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::in_place::{planted, try_variants_of};
use crate::support::{Ran, Sandbox, TUNE, blob, wait_until};

const EXEC: &str = "exec --apply-controls app_best_config.bin";

/// Has `./app`, as it is written.
fn with_app(sandbox: Sandbox) -> Sandbox {
    let sandbox = planted(sandbox);
    sandbox.write("app.cu", include_str!("../fixtures/swapped.cu"));
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    sandbox
}

fn tune(sandbox: &Sandbox, arguments: &str, variants: &str) -> Ran {
    try_variants_of(sandbox, &format!("app.cu --exec-args '{arguments}'"), variants).0
}

fn ms(run: Ran) -> f64 {
    run.ok().prints("PASS").stdout.split(' ').nth(2).unwrap().parse().unwrap()
}

pub fn a_fault_at_one_launch_or_one_shape_is_caught(sandbox: Sandbox) {
    let sandbox = with_app(sandbox);
    for (arguments, variant, place) in [
        (
            "many logged",
            12,
            "at launch 50 of scale<<<8, 64, 60000>>>, the output differs from the original's between bytes 2800 and",
        ),
        ("small logged", 13, "at launch 5 of scale<<<2, 64>>>, the output differs"),
        ("many", 14, "it crashed: at launch 50 of scale"),
    ] {
        let result = tune(&sandbox, arguments, &format!("1,{variant}")).says(place).json();
        assert_eq!([&result["verdict"], &result["params"]["VARIANT"]], [&json!("improved"), &json!(1)]);
        let launches = result["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| [&row["verified_launches"], &row["launches"]]);
        assert!(launches.into_iter().all(|[verified, all]| verified == all), "{}", result["kernels"]);
    }
    assert!(!sandbox.read("verdicts").contains('0'), "the program always has the original's result");
}

fn a_winner_shares_the_variables_and_attributes_of_its_original(sandbox: Sandbox) {
    let sandbox = with_app(sandbox);
    let result = tune(&sandbox, "", "1").json();
    assert_eq!(result["commands"]["exec"], format!("tune {EXEC} -- ./app"));
    assert_eq!([&result["program_starts"], &result["in_place"]["kernels"][0]["verified_launches"]], [6, 4]);
    let plain = ms(sandbox.run("./app", "many"));
    let swapped = sandbox
        .tune(&format!("{EXEC} --strict --count -- ./app many"))
        .says("at any shape, served 60 launches");
    assert!(ms(swapped) < plain);

    let variables = sandbox.tune(&format!("{EXEC} --count --print-env")).ok().stdout;
    sandbox.write("by-variables.sh", variables + "./app many");
    sandbox.run("sh", "by-variables.sh").ok().says("served 60 launches");

    sandbox.write("planted.cuh", sandbox.read("planted.cuh").replace("work(cycles);", "work(cycles + 1);"));
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    let line = "warptune: scale runs as it is, since its code has changed since it was tuned\n";
    assert_eq!(sandbox.tune(&format!("{EXEC} -- sh -c './app; ./app'")).ok().prints("PASS").stderr, line);
    sandbox.tune(&format!("{EXEC} --strict -- ./app")).exits(1).prints("PASS").says(line);
    sandbox.run("sh", "by-variables.sh").ok().says(line);
    sandbox.run("env", "WARPTUNE_STRICT=1 sh by-variables.sh").exits(1).says(line);
}

pub fn a_graph_gets_the_winner_at_each_change_and_shows_its_own_kernel(sandbox: Sandbox) {
    let sandbox = with_app(sandbox);
    let result = tune(&sandbox, "graph", "1").json();
    assert_eq!(
        [&result["kernels"][0]["verified_launches"], &result["kernels"][0]["verified_in_graphs"]],
        [4, 4]
    );
    let swapped = sandbox.tune(&format!("{EXEC} --count -- ./app graph")).says("served 4 launches");
    assert!(ms(swapped) < ms(sandbox.run("./app", "graph")));
}

/// The sandbox's own cache has a space in its path, which only `--print-env` minds.
fn with_plain_cache(mut sandbox: Sandbox, test: fn(Sandbox)) {
    let cache = tempfile::tempdir().unwrap();
    sandbox.set("WARPTUNE_CACHE", cache.path());
    test(sandbox);
}

pub fn variables_and_attributes_are_shared(sandbox: Sandbox) {
    with_plain_cache(sandbox, a_winner_shares_the_variables_and_attributes_of_its_original);
}

#[test]
fn a_winner_that_is_wrong_once_gives_way_to_the_next() {
    a_fault_at_one_launch_or_one_shape_is_caught(Sandbox::with_simulator());
}

#[test]
fn a_winner_is_swapped_in_until_its_kernel_is_edited() {
    variables_and_attributes_are_shared(Sandbox::with_simulator());
}

#[test]
fn winners_are_swapped_into_graphs() {
    a_graph_gets_the_winner_at_each_change_and_shows_its_own_kernel(Sandbox::with_simulator());
}

#[test]
fn a_winner_that_needs_its_constants_copied_is_kept_out_of_graphs() {
    let sandbox = planted(Sandbox::with_simulator());
    tune(&sandbox, "", "1");
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    let run = sandbox.tune(&format!("{EXEC} --count -- ./app graph")).ok().prints("PASS");
    run.says("scale runs as it is, since it is in a graph").says("served 0 launches");
}

fn guards(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let shown = sandbox.tune(&format!("show {file} --json")).ok().json();
    shown["winners"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["controls"][0]["value"], it["gpu"], it["guard"]]))
        .collect()
}

#[test]
fn each_shape_keeps_its_own_winner_and_a_file_grows_with_each_run() {
    let mut sandbox = with_app(Sandbox::with_simulator());
    let [large, small] = [8, 2].map(|blocks| json!([blocks, 1, 1, 64, 1, 1, 0]));
    let general = |variant, gpu| json!([variant, gpu, {"all_shapes_but": []}]);
    let result = tune(&sandbox, "raise small", "1,15").json();
    assert_eq!(
        guards(&sandbox, "app_best_config.bin"),
        [general(15, "Test GPU"), json!([1, "Test GPU", {"only_shapes": [small]}])]
    );
    assert!(result["exec_speedup"].as_f64() > result["kernel_speedup"].as_f64(), "{result}");
    let run = sandbox.tune(&format!("{EXEC} --count -- ./app raise small")).ok();
    run.says("at any shape, served 4 launches").says("at <<<2, 64>>>, served 4 launches");

    tune(&sandbox, "raise only-small", "1,15").says("Starting from what has won before");
    let both = [general(1, "Test GPU"), json!([15, "Test GPU", {"only_shapes": [large]}])];
    assert_eq!(guards(&sandbox, "app_best_config.bin"), both);

    sandbox.set("FAKE_GPUS", "Other GPU/90");
    sandbox
        .tune(&format!("{EXEC} -- ./app raise"))
        .ok()
        .says("it was tuned on Test GPU, and this is Other GPU");
    try_variants_of(&sandbox, "app.cu --exec-args raise -o other.bin", "15");
    sandbox.tune("merge other.bin app_best_config.bin -o app.cu").refuses("would replace app.cu");
    sandbox
        .tune("merge other.bin app_best_config.bin -o all.bin")
        .ok()
        .prints("3 winners, and controls for 2 GPUs");
    assert_eq!(guards(&sandbox, "all.bin"), [&both[..], &[general(15, "Other GPU")]].concat());
    let replay = "app.cu --exec-args raise --benchmark-only --runs 2 --apply-controls all.bin --json";
    assert_eq!(sandbox.tune(replay).ok().json()["params"], json!({"VARIANT": 15}));
}

#[test]
fn an_earlier_winner_that_fails_on_another_input_is_taken_out() {
    let sandbox = with_app(Sandbox::with_simulator());
    tune(&sandbox, "", "12");
    assert_eq!(guards(&sandbox, "app_best_config.bin").len(), 1);
    tune(&sandbox, "many", "12").says("the earlier winner for scale has failed in this run");
    assert_eq!(guards(&sandbox, "app_best_config.bin"), [Value::Null; 0]);
}

#[test]
fn a_command_is_tuned_in_six_starts_and_its_gain_can_be_held_to_a_figure() {
    let sandbox = with_app(Sandbox::with_simulator());
    // A guided search goes by the order in which candidates end, and may find too little for the timer to show.
    let run =
        sandbox.tune("--strategy random --specialize off --generations 6 --run-dir run -- ./app raise").ok();
    run.prints("raise_to<<<8, 64>>>  100.0%")
        .prints(" 4 of 4\n")
        .prints(&format!("To use it:\n  tune {EXEC} -- ./app raise\n"));
    let result: Value = serde_json::from_slice(&sandbox.bytes("run/result.json")).unwrap();
    assert_eq!(
        [&result["program_starts"], &result["verified"], &result["timer"]],
        [&json!(6), &json!(true), &json!("program")]
    );
    assert!(sandbox.read("run/report.html").contains("registers to 32, and occupancy from"));
    let gain = ms(sandbox.run("./app", "raise")) / ms(sandbox.tune(&format!("{EXEC} -- ./app raise")));
    assert!((gain / result["speedup"].as_f64().unwrap() - 1.0).abs() < 1e-3);
    sandbox
        .tune("show app_best_config.bin")
        .ok()
        .prints("at any shape: tuned on 20")
        .prints("verified bit for bit");

    let replay = |least: f64| {
        sandbox.tune(&format!("--benchmark-only --runs 2 --apply-controls app_best_config.bin --min-speedup {least} -- ./app raise"))
    };
    replay(gain * 0.99).ok();
    replay(gain * 1.01).exits(1).prints("with blob").says("--min-speedup asks for");
    sandbox.tune("--benchmark-only --min-speedup 1 --runs 1 -- ./app").refuses("needs a blob");
}

#[test]
fn a_build_leaves_out_an_option_that_was_tuned_on_a_capture() {
    let sandbox = with_app(Sandbox::with_simulator());
    let option = r#"{"kind":"option","name":"def-load-cache","value":"cg"}"#;
    let mut text: Value = serde_json::from_str(include_str!("../fixtures/blob-2/app.json")).unwrap();
    text["controls"] = serde_json::from_str(&format!("[{option}]")).unwrap();
    sandbox.write("app.json", text.to_string());
    sandbox
        .tune("nvcc -arch=sm_90 -cubin app.cu --apply-controls app.json")
        .ok()
        .says("option:def-load-cache is left out");
    assert_eq!(sandbox.machine_code("app.cubin"), sandbox.machine_code("app"));
}

#[test]
fn launches_that_cannot_be_checked_are_counted_as_unproved() {
    let mut sandbox = with_app(Sandbox::with_simulator());
    let row = |run: Ran| run.json()["kernels"][0].clone();
    let spread = row(try_variants_of(&sandbox, "app.cu --exec-args many --proof-budget 1us", "1").0);
    assert_eq!(spread["verified_launches"], 1);
    assert_eq!(spread["unproved"], json!({"the time for checks had to be spread": 58}));
    sandbox.set("SIMULATED_BUSY", "1");
    let result = tune(&sandbox, "raise", "1").json();
    assert_eq!(result["kernels"][0]["unproved"], json!({"the device did not become idle": 4}));
    assert!(result["in_place"]["compared_with"].as_str().unwrap().contains("at none in the program"));
}

#[test]
fn the_text_form_has_a_control_to_a_line_and_builds_the_same_code() {
    let sandbox = with_app(Sandbox::with_simulator());
    let result = sandbox.tune("app.cu --exec-args '' --controls ptx --generations 3 --json").ok().json();
    assert!(!result["kernels"].to_string().contains(":arg"), "{}", result["kernels"]);
    let text = sandbox.tune("show --text app_best_config.bin").ok().stdout;
    assert!(text.contains("\n    {\"kind\":\"site\"") && text.lines().all(|line| line.len() < 400), "{text}");
    sandbox.write("app.json", format!("\u{feff}// ours\r\n{}", text.replace('\n', "\r\n")));
    let built = ["app.json", "app_best_config.bin"].map(|file| {
        assert_eq!(
            sandbox.tune(&format!("nvcc -arch=sm_90 -cubin app.cu --apply-controls {file}")).ok().stderr,
            ""
        );
        sandbox.machine_code("app.cubin")
    });
    assert!(built[0] == built[1] && built[0] != sandbox.machine_code("app"));
    sandbox.tune("exec --strict --apply-controls app.json -- true").refuses("no code to swap in");
    sandbox
        .write("app.json", text.replace("\"version\": 1", "\"version\": 2"))
        .tune("show app.json")
        .refuses("update warptune");
    sandbox
        .write("app.json", &text[..text.len() / 2])
        .tune("show app.json")
        .refuses("app.json: EOF while parsing");
}

#[test]
fn stored_winners_open_and_a_damaged_file_leaves_the_program_as_it_is() {
    let sandbox = Sandbox::with_simulator();
    let (whole, text) = (
        include_bytes!("../fixtures/blob-2/app_best_config.bin"),
        include_str!("../fixtures/blob-2/app.json"),
    );
    sandbox.write("app_best_config.bin", whole).write("app.json", text);
    assert_eq!(sandbox.tune("show --text app_best_config.bin").ok().stdout, text);
    assert_eq!(guards(&sandbox, "app.json"), guards(&sandbox, "app_best_config.bin"));
    sandbox.tune("merge app_best_config.bin app.json -o app_best_config.bin").refuses("has no code");
    sandbox
        .write("app.cpp", include_str!("../fixtures/driven.cpp"))
        .write("original.cubin", include_bytes!("../fixtures/blob-2/original.cubin"));
    sandbox.run("g++", "-std=c++17 app.cpp -ldl -o app").ok();
    let line = format!("{EXEC} --count -- ./app original.cubin");
    sandbox.tune(&line).ok().says("served 5 launches");

    let mut flipped = whole.to_vec();
    flipped[whole.len() - 100] ^= 1;
    for (bytes, cause) in [
        (&flipped[..], "its checksum does not match"),
        (&whole[..9], "cut short"),
        (&blob(&[]), "has no winner"),
    ] {
        sandbox
            .write("app_best_config.bin", bytes)
            .tune(&line)
            .ok()
            .says("the program runs as it is")
            .says(cause);
        sandbox.tune(&format!("{EXEC} --strict -- touch ran")).refuses(cause);
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.tune("exec --apply-controls missing.bin -- true").refuses("missing.bin");
}

#[test]
fn a_command_keeps_its_input_its_signals_and_its_status() {
    let sandbox = Sandbox::new();
    sandbox.write("app_best_config.bin", include_bytes!("../fixtures/blob-2/app_best_config.bin"));
    let start = |script: &str| {
        let mut command = sandbox.command(TUNE, &format!("{EXEC} -- sh -c"));
        command
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut echo = start("read word; echo $word; exit 7");
    echo.stdin.take().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(Ran::from(echo.wait_with_output().unwrap()).exits(7).stdout, "hello\n");
    assert_eq!(start("kill -USR1 $$").wait().unwrap().signal(), Some(Signal::USR1.as_raw()));
    for (signal, status) in [(Signal::TERM, Some(9)), (Signal::KILL, None)] {
        let mut waiting = start("trap 'exit 9' TERM; touch ready; while :; do sleep 0.05; done");
        wait_until(|| std::fs::remove_file(sandbox.path("ready")).is_ok());
        kill_process(Pid::from_child(&waiting), signal).unwrap();
        assert_eq!(waiting.wait().unwrap().code(), status);
        wait_until(|| sandbox.processes().is_empty());
    }
    let counting = "trap 'echo once' USR1; kill -USR1 0; rm -r \"${WARPTUNE_AGENT%/*}\"; sleep 1";
    let alone =
        sandbox.command(TUNE, &format!("{EXEC} -- sh -c")).arg(counting).process_group(0).output().unwrap();
    assert_eq!(Ran::from(alone).ok().stdout, "once\n");
    sandbox.tune(&format!("{EXEC} -- true")).ok().says("no kernel that has a winner was seen");
    sandbox.tune(&format!("{EXEC} --strict -- true")).exits(1);
    sandbox.tune(&format!("{EXEC} --print-env")).refuses("WARPTUNE_CACHE");
}

#[test]
fn only_the_shapes_that_are_named_count_and_the_others_are_still_checked() {
    let sandbox = with_app(Sandbox::with_simulator());
    let line = "app.cu --exec-args 'raise small' --shape '<<<2, 64>>>'";
    // The other variant is the faster on the whole, and slow when small.
    let result = try_variants_of(&sandbox, line, "1,15").0.json();
    assert_eq!([&result["params"]["VARIANT"], &result["timer"]], [&json!(1), &json!("kernels")]);
    let rows = result["kernels"].as_array().unwrap().iter().filter(|row| row["needs_exec"] == false);
    let rows =
        Value::from_iter(rows.map(|row| json!([row["shape"][0], row["share"], row["verified_launches"]])));
    assert_eq!(rows, json!([[2, 1.0, 4], [null, 0.0, 4]]));

    let there = "there are <<<8, 64>>>, <<<2, 64>>>";
    sandbox.tune("--shape '*,128' -- ./app raise small").refuses("no launch has a shape").says(there);
    sandbox.tune("capture -o saved --shape '2,*' -- ./app raise small").ok().says("to save 1 launch");
    sandbox.tune("saved --shape 8,64").refuses("there are <<<2, 64>>>");
    sandbox.tune("app.cu --shape 64").refuses("write a grid and a block");
}
