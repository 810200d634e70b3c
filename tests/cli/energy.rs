//! Energy as an objective. The simulator counts a millijoule for each microsecond of a kernel, and more than that for each copy.

use serde_json::{Value, json};

use crate::support::Sandbox;

const SEARCH: &str = "app.cu --controls none --specialize auto --generations 1 --pool-size 2";

fn with_app(sandbox: Sandbox) -> Sandbox {
    sandbox.write("app.cu", include_str!("../fixtures/reshaped.cu"));
    sandbox.write("portion.cuh", include_str!("../fixtures/portion.cuh"));
    sandbox
}

fn with_counter() -> Sandbox {
    let mut sandbox = with_app(Sandbox::with_simulator());
    sandbox.write("driver/nvml.c", include_str!("../fixtures/fake_nvml.c")).write("joules", [0; 8]);
    sandbox.run("gcc", "-shared -fPIC -DANY_GPU driver/nvml.c -o driver/libnvidia-ml.so.1").ok();
    sandbox.set("SIMULATED_ENERGY", sandbox.path("joules"));
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_saving_is_confirmed_with_the_restores_left_out() {
    let sandbox = with_counter();
    let result = sandbox.tune(&format!("{SEARCH} --objective energy --json")).ok().json();
    assert_eq!([&result["verdict"], &result["verified"]], [&json!("improved"), &json!(true)], "{result}");
    let energy = &result["energy"];
    assert_eq!(energy["baseline_joules"].as_array().unwrap().len(), 10);
    // With the restores in them, the joules would be more than twice the milliseconds.
    let joules_per_ms = number(&energy["baseline"]) / number(&result["baseline"]);
    assert!((0.6..1.5).contains(&joules_per_ms) && number(&energy["interval"][0]) > 1.2, "{result}");
    assert!(
        sandbox.read(&format!("{}/report.html", result["run_dir"].as_str().unwrap())).contains("less energy")
    );
}

#[test]
fn a_front_has_the_energy_of_each_member() {
    let search = SEARCH.replace("size 2", "size 1");
    let run = with_counter().tune(&format!("{search} --objective time,energy")).ok();
    run.prints("x faster than the baseline").prints("mJ to").prints("front_1_config.bin");
}

#[test]
fn energy_is_refused_where_it_cannot_be_measured() {
    let energy = format!("{SEARCH} --objective energy");
    with_app(Sandbox::new()).tune(&energy).refuses("only on a GPU");
    with_app(Sandbox::with_simulator()).tune(&energy).refuses("energy cannot be read");
    let sandbox = with_counter();
    sandbox.tune(&format!("{energy},registers")).refuses("alone, or with time");
    sandbox.tune(&format!("{energy} --timing whole")).refuses("--timing whole");
    sandbox.write("other", "").tune(&energy).refuses("another program is using this GPU");
}
