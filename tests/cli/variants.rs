//! Variants: code for one shape of launch, which the agent checks and reshapes. gpu.rs runs the public functions here on a real GPU.

use serde_json::{Value, json};

use crate::support::Sandbox;

const EXEC: &str = "exec --strict --count --apply-controls app_best_config.bin -- ./app";
const SEARCH: &str = "--controls none --specialize auto --generations 1 --pool-size 3 --json";
const SHAPE: [u64; 7] = [168, 151, 1, 3, 2, 1, 0];

/// Has `./app`. With `is_divided` false, its kernel has nothing to gain from facts in the simulator.
fn with_app(sandbox: Sandbox, is_divided: bool) -> Sandbox {
    let kernel = include_str!("../fixtures/portion.cuh");
    sandbox.write("app.cu", include_str!("../fixtures/reshaped.cu"));
    sandbox.write(
        "portion.cuh",
        if is_divided { kernel.into() } else { kernel.replace("/ divisor", "* divisor") },
    );
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    sandbox
}

fn variant_of(result: &Value) -> &Value {
    result["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| !row["launched_as"].is_null())
        .unwrap_or(&Value::Null)
}

/// Gives the result.
pub fn a_variant_serves_only_the_launches_that_hit_its_guard(sandbox: &Sandbox, input: &str) -> Value {
    let run = sandbox.tune(&format!("{SEARCH} {input}")).ok();
    println!("{}", run.stderr);
    let result = run.json();
    let variant = variant_of(&result);
    assert_eq!(
        [&variant["guard"]["only_shapes"], &variant["verified_launches"]],
        [&json!([SHAPE]), &json!(3)]
    );
    assert!(result["verified"] == true && result["exec_speedup"].as_f64() > Some(1.5), "{result}");
    assert!(result["program_starts"].as_u64() <= Some(6), "{result}");
    let served = |launches| format!("<<<168x151, 3x2>>>, served {launches} launches");
    sandbox.tune(EXEC).ok().prints("PASS").says(&served(3));
    sandbox.tune(&format!("{EXEC} 7 400")).ok().prints("PASS").says(&served(0));
    ["9", "7 502", "7 501 graph"]
        .iter()
        .for_each(|it| drop(sandbox.tune(&format!("{EXEC} {it}")).ok().prints("PASS")));
    result
}

pub fn a_launch_is_reshaped(sandbox: Sandbox) {
    a_variant_serves_only_the_launches_that_hit_its_guard(&with_app(sandbox, true), "app.cu");
}

pub fn early_loads_give_the_same_results(sandbox: Sandbox) {
    sandbox.write("app.cu", include_str!("../fixtures/streamed.cu"));
    sandbox.tune("nvcc -O3 -std=c++17 -arch=sm_90 app.cu -o app").ok();
    let result = sandbox.tune(&format!("{SEARCH} app.cu")).ok().json();
    println!("{}", result["kernels"]);
    assert!(variant_of(&result)["changes"].to_string().contains("first loads together"), "{result}");
    for (arguments, launches) in [("", 5), ("1000", 0)] {
        let swapped = sandbox.tune(&format!("{EXEC} {arguments}").replace("--strict", "")).ok();
        assert_eq!(swapped.stdout, sandbox.run("./app", arguments).ok().prints("hash").stdout);
        swapped.says(&format!("<<<156251, 256>>>, served {launches} launches"));
    }
}

pub fn loads_pass_stores_only_between_distinct_allocations(sandbox: Sandbox) {
    sandbox.write("app.cu", include_str!("../fixtures/running_total.cu"));
    sandbox.write("running_total.cuh", include_str!("../fixtures/running_total.cuh"));
    sandbox.tune("nvcc -O3 -arch=sm_90 app.cu -o app").ok();
    let result = sandbox.tune(&format!("{SEARCH} app.cu")).ok().json();
    println!("{}", result["kernels"]);
    let variant = variant_of(&result);
    assert_eq!(variant["guard"]["distinct"], json!({"read": [[1, 0]], "written": [[0, 0]]}), "{result}");
    assert!(result["verified"] == true && variant["speedup"].as_f64() > Some(1.3), "{result}");
    for (arguments, launches) in [("", 3), ("overlapping", 0)] {
        let run = sandbox.tune(&format!("{EXEC} {arguments}")).ok().prints("PASS");
        run.says(&format!("<<<8, 32>>>, served {launches} launches"));
    }
    let overlapping =
        sandbox.tune(&format!("{SEARCH} app.cu --exec-args overlapping -o other.bin")).ok().json();
    assert!(variant_of(&overlapping)["guard"]["distinct"].is_null(), "{overlapping}");
}

#[test]
fn the_agent_checks_that_pointers_are_distinct() {
    loads_pass_stores_only_between_distinct_allocations(Sandbox::with_simulator());
}

#[test]
fn a_layout_serves_each_large_shape_that_its_launch_stands_for() {
    let sandbox = with_app(Sandbox::with_simulator(), true);
    let result = sandbox.tune(&format!("{SEARCH} app.cu --exec-args '7 501 sizes'")).ok().json();
    let rows = result["kernels"].as_array().unwrap();
    let variants = Vec::from_iter(rows.iter().filter(|row| !row["launched_as"].is_null()));
    // At most four launches are replayed, and each shape is verified in the program.
    assert!(variants.len() > 4 && variants.iter().all(|row| row["verified_launches"] == 1), "{result}");
    assert!(variants.iter().map(|row| row["share"].as_f64().unwrap()).sum::<f64>() < 1.001, "{result}");
    assert!(result["verified"] == true && result["exec_speedup"].as_f64() > Some(1.2), "{result}");
    let run = sandbox.tune(&format!("{EXEC} 7 501 sizes")).ok().prints("PASS");
    assert_eq!(run.stderr.matches("3x2>>>, served 1 launch").count(), variants.len(), "{}", run.stderr);

    // With no program, nothing could check the shapes that were not saved.
    sandbox.tune("capture -o saved -- ./app 7 501 sizes").ok();
    let result = sandbox.tune(&format!("saved {SEARCH} -o saved.bin")).ok().json();
    assert!(variant_of(&result).is_null(), "{result}");
}

#[test]
fn the_agent_checks_the_facts_and_a_miss_gets_the_original() {
    let mut sandbox = with_app(Sandbox::with_simulator(), true);
    let result = a_variant_serves_only_the_launches_that_hit_its_guard(&sandbox, "app.cu");
    assert!(result["exec_speedup"].as_f64() > result["speedup"].as_f64(), "{result}");
    let variant = variant_of(&result);
    assert_eq!(
        [&variant["guard"]["facts"], &variant["needs_exec"]],
        [&json!(["arg1: b32 == 7"]), &json!(true)]
    );
    sandbox
        .tune("show app_best_config.bin")
        .ok()
        .prints("have tune exec check")
        .prints("launch it in blocks of");

    sandbox.set("SIMULATED_SHAPES", "1");
    let shapes = |arguments: &str| {
        let run = sandbox.tune(&format!("{EXEC} {arguments}")).ok();
        let shape = |line: &str| Some(serde_json::from_str(line.strip_prefix("shape ")?).unwrap());
        (Vec::<Value>::from_iter(run.stderr.lines().filter_map(shape)), run)
    };
    let (own, new) = (json!(SHAPE), &variant["launched_as"]);
    assert_eq!(shapes("").0, vec![new.clone(); 3]);
    assert_eq!(shapes("7 501 graph").0, [new.clone(), own.clone(), new.clone()]);
    let (missed, run) = shapes("9");
    run.says("at any shape, served 0 launches");
    assert_eq!(missed, vec![own; 3]);

    // A build gets the guard compiled in, and its launches as they are.
    sandbox.tune("nvcc --apply-controls app_best_config.bin -arch=sm_90 -ptx app.cu").ok();
    let ptx = sandbox.read("app.ptx");
    assert!(ptx.contains("%warptune_holds") && !ptx.contains("%warptune_turn"));
}

#[test]
fn a_launch_is_reshaped_where_no_control_gains() {
    let sandbox = with_app(Sandbox::with_simulator(), false);
    let result = a_variant_serves_only_the_launches_that_hit_its_guard(&sandbox, "app.cu");
    assert_eq!([&result["verdict"], &result["params"]], [&json!("no_gain"), &json!({})]);
    let timed = sandbox
        .read("app.cu")
        .replace("    return !passed;", "    puts(\"Time = 1.000 ms\");\n    return !passed;");
    let result = sandbox.write("timed.cu", timed).tune(&format!("{SEARCH} timed.cu")).ok().json();
    assert!(
        !variant_of(&result).is_null() && result["program_starts"] == 6 && result["baseline"] == 1.0,
        "{result}"
    );
    let result =
        a_variant_serves_only_the_launches_that_hit_its_guard(&sandbox, "-o app_best_config.bin -- ./app");
    assert_eq!([&result["verdict"], &result["speedup"]], [&json!("improved"), &result["exec_speedup"]]);

    sandbox.tune("capture -o saved -- ./app").ok();
    let search = SEARCH.replace("--json", "-o saved.bin");
    sandbox.tune(&format!("saved {search}")).ok().prints("No gain in a build, but under tune exec");
    let off =
        sandbox.tune("app.cu --specialize off --generations 1 --pool-size 1 -o off.bin --json").ok().json();
    assert!(variant_of(&off).is_null(), "{off}");
}

#[test]
fn a_variant_that_one_launch_of_the_program_misses_is_not_claimed() {
    let sandbox = with_app(Sandbox::with_simulator(), true);
    let result = sandbox.tune(&format!("{SEARCH} app.cu --exec-args '7 501 late'")).ok().json();
    assert!(result["verdict"] == "improved" && variant_of(&result).is_null(), "{result}");
    // The general body was proved at that launch, so it serves others too.
    sandbox.tune(&format!("{EXEC} 9")).ok().says("at any shape, served 3 launches");
}

#[test]
fn a_kernel_near_the_bandwidth_of_the_memory_is_pointed_out() {
    let sandbox = with_app(Sandbox::with_simulator(), true);
    let tune = |divisor_and_width| {
        let run = sandbox.tune(&format!(
            "--controls ptx --generations 1 --pool-size 1 --json -- ./app {divisor_and_width}"
        ));
        let result = run.ok();
        (
            result.stderr.contains("of the bandwidth of the GPU's memory"),
            result.json()["in_place"]["bandwidth"][0].clone(),
        )
    };
    // The simulated memory moves 4.2 MB in a millisecond. The kernel reads and writes 0.6 MB in about 0.3.
    let [(is_told, large), (is_told_of_small, small)] = ["7 501", "7 20"].map(tune);
    assert!(is_told && (0.8..1.0).contains(&large["share"].as_f64().unwrap()), "{large}");
    assert!(!is_told_of_small && small["share"].as_f64() < Some(0.5), "{small}");
}

#[test]
fn a_stored_variant_opens_and_survives_a_merge() {
    let (sandbox, text) = (Sandbox::new(), include_str!("../fixtures/blob-2/variant.json"));
    sandbox
        .write("variant.bin", include_bytes!("../fixtures/blob-2/variant.bin"))
        .write("variant.json", text);
    sandbox.write("other.bin", include_bytes!("../fixtures/blob-2/app_best_config.bin"));
    assert_eq!(sandbox.tune("show --text variant.bin").ok().stdout, text);
    sandbox.tune("show variant.json").ok().prints("launch it in blocks of 4x256 threads");
    sandbox.tune("merge variant.bin other.bin -o all.bin").ok();
    let line = text.lines().find(|line| line.contains("\"variant\"")).unwrap();
    sandbox.tune("show --text all.bin").ok().prints(line);

    let distinct = include_str!("../fixtures/blob-2/distinct.json");
    assert_eq!(
        sandbox.write("distinct.json", distinct).tune("show --text distinct.json").ok().stdout,
        distinct
    );

    sandbox.write("later.json", text.replace("\"variant\": {", "\"variant\": {\"condition\": 1, "));
    sandbox.tune("show later.json").refuses("cannot read");
}
