//! Parameters that stand in the program's command line.

use serde_json::json;

use crate::in_place::planted;
use crate::support::{Sandbox, host_program};

/// Its fastest choice is wrong. It would not build if `K` were a macro.
const BODY: &str = "const int K = atoi(argc > 1 ? argv[1] : getenv(\"CHOICE\")); ms /= K; passed = K != 8;";

#[test]
fn a_choice_in_the_arguments_is_checked_saved_and_replayed() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program(BODY));
    let line = "app.cu --objective time --controls none --param K=2,1,4,8 --exec-args {K} --json";
    let result = sandbox.tune(line).ok().says("the first value of each choice: {K} = 2").json();
    assert_eq!(
        [&result["params"], &result["speedup"], &result["invalid"]],
        [&json!({"K": 4}), &json!(2.0), &json!(1)]
    );
    assert_eq!(result["commands"]["run"], "./app 4");
    let rest = |command: &str| result["commands"][command].as_str().unwrap().strip_prefix("tune ").unwrap();
    assert_eq!(sandbox.tune(&format!("{} --runs 2 --json", rest("replay"))).ok().json()["speedup"], 2.0);
    assert_eq!(sandbox.tune(rest("build")).ok().stderr, "");

    sandbox.tune("app.cu --param K=2,4 --exec-args {K}").refuses("only by timing the program");
    sandbox.tune("app.cu --objective time --param 'K=2,>x' --exec-args {K}").refuses("a shell's command");
    sandbox.tune("--run 'echo {K}' --objective time --param 'K=>made,2'").refuses("a shell's command");
    assert!(!sandbox.path("made").exists());

    // The baseline's value wins, and a replay still fills the braces.
    let result = sandbox.tune(&line.replace("2,1,4,8", "4,1")).ok().json();
    let replay = result["commands"]["replay"].as_str().unwrap().replacen("tune", "--runs 2 --json", 1);
    assert_eq!(sandbox.tune(&replay).ok().json()["baseline"], result["baseline"]);
}

#[test]
fn a_choice_in_a_projects_environment_needs_no_new_build() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program(BODY));
    let commands = "--build 'echo >> builds; nvcc app.cu -o app' --run 'CHOICE={K} ./app ${K}'";
    let result = sandbox
        .tune(&format!("{commands} --objective time --controls none --param K=1,2,4 --json"))
        .ok()
        .json();
    assert_eq!([&result["params"], &result["speedup"]], [&json!({"K": 4}), &json!(4.0)]);
    assert!(sandbox.read("builds").len() <= 2, "{:?}", sandbox.read("builds"));
}

/// The program launches its kernel 60 times if it is asked for many, and otherwise 4 times.
fn with_launches() -> Sandbox {
    let sandbox = planted(Sandbox::with_simulator());
    sandbox.write("app.cu", include_str!("../fixtures/swapped.cu"));
    sandbox
}

#[test]
fn controls_are_searched_in_place_under_the_best_choice() {
    let line =
        "app.cu --param HOW=many,few --exec-args {HOW} --controls ptx --generations 1 --pool-size 8 --json";
    let run =
        with_launches().tune(line).ok().says("changes the program's command line").says("Timing in place");
    let result = run.json();
    assert_eq!([&result["params"]["HOW"], &result["verified"]], [&json!("few"), &json!(true)]);
    assert!(result["speedup"].as_f64() > Some(14.0), "{result}");
    assert!(
        result["commands"]["exec"].as_str().is_none_or(|line| line.ends_with("-- ./app few")),
        "{result}"
    );
}

#[test]
fn a_commands_choices_are_settled_before_it_is_captured() {
    let sandbox = with_launches();
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    let tune = |parameters| {
        sandbox.tune(&format!(
            "{parameters} --controls ptx --generations 1 --pool-size 4 --json -- ./app {{HOW}}"
        ))
    };
    let result = tune("--param HOW=many,few").ok().says("Going on with {HOW} = few").json();
    assert_eq!([&result["params"]["HOW"], &result["verified"]], [&json!("few"), &json!(true)]);
    assert_eq!(result["commands"]["run"], "./app few");
    let again = &result["commands"]["replay"].as_str().unwrap().replacen("tune", "--runs 2 --json", 1);
    let speedups = [&result, &sandbox.tune(again).ok().json()].map(|it| it["speedup"].as_f64().unwrap());
    assert!(speedups[0] > 14.0 && (speedups[0] / speedups[1] - 1.0).abs() < 0.01, "{speedups:?}");

    assert_eq!(tune("--param HOW=few,many").ok().json()["params"]["HOW"], "few");
    tune("--param HOW=few,many --param N=1,2").refuses("has no {N}");
}
