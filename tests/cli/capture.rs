//! Capturing a command and tuning its launches, on a simulated GPU. gpu.rs runs the public functions here on a real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::in_place::planted;
use crate::support::{Sandbox, TOOLKIT, wait_until};

const SHORT: &str = "--generations 1 --pool-size 6 --json";

fn compile(sandbox: &Sandbox, options: &str) {
    let line = format!("-arch=sm_90 --no-compress kernels.cu {options}");
    sandbox.run(TOOLKIT.path(), &line).ok();
}

/// Has `./app`, and the kernels in `kernels.fatbin`.
fn with_app(sandbox: Sandbox) -> Sandbox {
    let sandbox = planted(sandbox);
    sandbox.write("kernels.cu", "#ifndef VARIANT\n#define VARIANT 0\n#endif\n#include \"planted.cuh\"\n");
    sandbox.write("app.cpp", include_str!("../fixtures/driven.cpp"));
    sandbox.run("g++", "-std=c++17 app.cpp -ldl -o app").ok();
    compile(&sandbox, "-fatbin");
    sandbox
}

fn index(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_slice(&sandbox.bytes(&format!("{folder}/capture.json"))).unwrap()
}

pub fn a_capture_is_tuned_without_its_program(sandbox: Sandbox) {
    let sandbox = with_app(sandbox);
    let run = sandbox.tune("capture -o saved -- sh -c './app kernels.fatbin fork'").ok();
    run.says("scale, 5 launches, tuned").says("tiny, 5 launches\n").prints("tune saved");
    assert_eq!(sandbox.path("saved").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let launch = &index(&sandbox, "saved")["launches"][0];
    assert_eq!(
        [&launch["shape"], &launch["function_attributes"]["8"]],
        [&json!([8, 1, 1, 64, 1, 1, 60000]), &json!(60000)]
    );
    assert_eq!(launch["cache_config"], 1);
    assert_eq!(launch["buffers"].as_array().unwrap().len(), 2, "only the input and the output are reached");
    ["app", "kernels.fatbin"].iter().for_each(|name| fs::remove_file(sandbox.path(name)).unwrap());

    for place in ["", "--remote exec:env"] {
        let _ = fs::remove_file(sandbox.path("sh_best_config.bin"));
        let result = sandbox.tune(&format!("saved {SHORT} {place}")).ok().json();
        assert_eq!(
            [&result["trials"], &result["invalid"], &result["verified"]],
            [&json!(6), &json!(0), &json!(true)]
        );
        assert_eq!(result["warnings"], json!([]));
        let names = result["params"].as_object().unwrap().keys();
        assert!(
            names.into_iter().all(|name| name.contains(":scale") || name.starts_with("option:")),
            "{}",
            result["params"]
        );
    }
    let built = sandbox.tune("nvcc --apply-controls sh_best_config.bin -arch=sm_90 -cubin kernels.cu").ok();
    assert!(
        built.stderr.lines().all(|line| line.contains("is left out, since it would reach")),
        "{}",
        built.stderr
    );
    let replay = "saved --benchmark-only --apply-controls sh_best_config.bin";
    sandbox.tune(replay).ok().prints("the program itself was not timed");
    sandbox.tune("saved --kernel tiny").exits(2).says("the capture has no launch of a kernel named tiny");
    sandbox.tune("saved --arch sm_80").exits(2).says("the capture holds code for sm_90");
    sandbox.tune("capture -o saved -- true").exits(2).says("is no empty folder");
}

/// As with Triton, the driver is given only a cubin, whose PTX is in a cache. That PTX is of another variant here.
pub fn the_programs_own_code_is_the_reference_and_a_compilers_gain_is_not_ours(mut sandbox: Sandbox) {
    sandbox.set("TRITON_CACHE_DIR", sandbox.path("triton"));
    let sandbox = with_app(sandbox);
    let kept = "triton/key/_Z5scalePKfPfii";
    sandbox.write(&format!("{kept}.cubin"), "");
    compile(&sandbox, &format!("-cubin -o {kept}.cubin"));
    let tune = |variant: u32| {
        compile(&sandbox, &format!("-ptx -DVARIANT={variant} -o {kept}.ptx"));
        let captured = sandbox.tune(&format!("capture -o {variant} -- ./app {kept}.cubin")).ok();
        captured.says("tiny, 5 launches, left alone: it has only machine code");
        sandbox.tune(&format!("{variant} {SHORT}"))
    };
    let result = tune(1).ok().says("does not make the machine code").json();
    assert!(result["speedup"].as_f64().is_none_or(|speedup| speedup < 2.0), "{result}");
    // A wrong value, a missing write, and a write through a pointer that a variable holds.
    for variant in [2, 3, 4] {
        tune(variant).exits(2).says("does not do what the program's code does");
    }
}

pub fn every_way_to_launch_is_replayed(mut sandbox: Sandbox) {
    let folders = ["lib", "lib64"].map(|name| TOOLKIT.path().ancestors().nth(2).unwrap().join(name));
    let mut files = folders.iter().flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap().path());
    sandbox.set("NVRTC", files.find(|file| file.to_string_lossy().contains("/libnvrtc.so.")).unwrap());
    let sandbox = with_app(sandbox);
    // NVRTC loads a second library by name.
    sandbox.script("start", r#"LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$(dirname "$NVRTC")" exec ./app "$@""#);
    let ways = [
        "kernels.fatbin graph",
        "kernels.fatbin packed pinned",
        "planted.cuh nvrtc",
        "planted.cuh nvrtc linked reset",
    ];
    for (number, way) in ways.iter().enumerate() {
        sandbox.tune(&format!("capture -o {number} -- ./start {way}")).ok().says(", tuned");
    }
    let input = index(&sandbox, "0")["launches"][0]["buffers"][0]["file"].as_str().unwrap().to_owned();
    assert_eq!(
        sandbox.bytes(&format!("0/{input}"))[36..40],
        2_f32.to_le_bytes(),
        "the graph's own fill comes first"
    );
    let launch = &index(&sandbox, "1")["launches"][0];
    assert_eq!([&launch["arguments"][2], &launch["arguments"][3]], ["00100000", "00093d00"]);
    assert_eq!(launch["buffers"].as_array().unwrap().iter().filter(|it| it["is_host"] == true).count(), 1);
    for folder in 0..3 {
        let run = sandbox.tune(&format!("{folder} --generations 1 --pool-size 2 --json")).ok();
        assert_eq!(
            run.stderr.contains("Search space: 1 loop"),
            folder == 2,
            "only NVRTC had a source: {}",
            run.stderr
        );
        let result = run.json();
        // The graph's last launch follows a change of its fill, and so is whole.
        assert_eq!([&result["invalid"], &result["verified"]], [&json!(0), &json!(folder != 0)], "{result}");
    }
}

#[test]
fn graphs_packed_arguments_pinned_memory_and_nvrtc_are_captured() {
    every_way_to_launch_is_replayed(Sandbox::with_simulator());
}

#[test]
fn a_capture_is_tuned_later_and_elsewhere() {
    a_capture_is_tuned_without_its_program(Sandbox::with_simulator());
}

#[test]
fn candidates_are_held_to_the_code_that_ran() {
    the_programs_own_code_is_the_reference_and_a_compilers_gain_is_not_ours(Sandbox::with_simulator());
}

/// PyTorch builds an extension with no PTX, and leaves the rules of that build beside it.
#[test]
fn an_extension_with_only_machine_code_is_compiled_again_from_its_folder() {
    let mut sandbox = planted(Sandbox::with_simulator());
    let options = "-DTORCH_EXTENSION_NAME=app -gencode=arch=compute_90,code=sm_90 app.cu";
    sandbox.tune(&format!("nvcc {options} -o app")).ok();
    sandbox.tune("capture -- ./app").refuses("scale cannot be tuned: it has only machine code");

    let command = format!("ccache '{}' {options} -c -o app.o", TOOLKIT.path().display());
    let compiles = json!([{"directory": sandbox.path(""), "command": command, "file": "app.cu"}]);
    sandbox.write("build.ninja", command).write("compiles.json", compiles.to_string());
    sandbox.script("bin/ninja", "cat compiles.json");
    sandbox.set("PATH", format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
    let result = sandbox.tune(&format!("{SHORT} -- ./app")).ok().says("scale, 5 launches, tuned").json();
    assert!(result["verified"] == true && result["program_starts"].as_u64() <= Some(6), "{result}");

    sandbox.write("planted.cuh", sandbox.read("planted.cuh").replace("in[i] * factor", "in[i] + factor"));
    sandbox.tune("capture --kernel scale -- ./app").refuses("it has only machine code");
    assert!(!sandbox.path("app.o").exists());
}

#[test]
fn a_command_that_never_ends_is_stopped_and_one_that_cannot_be_tuned_says_why() {
    let sandbox = with_app(Sandbox::with_simulator());
    sandbox
        .tune("capture --run-timeout 2 -- ./app kernels.fatbin endless")
        .ok()
        .says("It was stopped after 2s");
    wait_until(|| sandbox.processes().is_empty());
    compile(&sandbox, "-cubin");
    for (line, cause) in [
        ("-- ./app kernels.cubin", "none of the command's kernels can be tuned"),
        ("-- ./app kernels.fatbin graph enabled", "cannot be launched one by one"),
        ("-- ./app kernels.fatbin fail", "out of cheese"),
        ("-- true", "was not seen to finish a launch"),
        ("-- ./nothing", "./nothing"),
        ("--kernel scal -- ./app kernels.fatbin", "it launches scale, tiny"),
        ("--param N=1,2 -- ./app kernels.fatbin", "cannot take --param"),
        ("--resume -- ./app kernels.fatbin", "name its folder"),
    ] {
        sandbox.tune(line).exits(2).says(cause);
    }
    assert_eq!(fs::read_dir(sandbox.path("warptune-captures")).unwrap().count(), 1);
    let mut sandbox = sandbox;
    sandbox.set("SIMULATED_PEER", "1");
    sandbox.tune("-- ./app kernels.fatbin").refuses("it is given another GPU's memory");
    Sandbox::new().tune("-- true").exits(2).says("only on a GPU");
}

#[test]
fn a_capture_of_version_1_opens_and_a_damaged_one_is_refused() {
    let sandbox = Sandbox::with_simulator();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/capture-1");
    sandbox.run("cp", &format!("-r '{fixture}' saved")).ok();
    assert_eq!(sandbox.tune(&format!("saved {SHORT}")).ok().json()["verified"], true);

    let whole = index(&sandbox, "saved");
    for (place, value, cause) in [
        ("/version", json!(2), "update warptune"),
        ("/launches/0/ptx", json!("../app.ptx"), "a name that is no hash"),
        ("/launches/0/kernel", json!("k\nload"), "a name that PTX does not allow"),
        ("/launches/0/buffers/0/size", json!(u64::MAX), "buffers overlap"),
        ("/launches/0/buffers/0/size", json!(8), "has another size"),
        ("/launches/0/arguments/0", json!("00"), "its arguments are not the kernel's"),
    ] {
        let mut damaged = whole.clone();
        *damaged.pointer_mut(place).unwrap() = value;
        sandbox.write("saved/capture.json", damaged.to_string()).tune("saved").exits(2).says(cause);
    }
    let buffer = whole["launches"][0]["buffers"][0]["file"].as_str().unwrap();
    sandbox.write("saved/capture.json", whole.to_string()).write(&format!("saved/{buffer}"), [1; 16384]);
    sandbox.tune("saved").exits(2).says("has changed");
}
